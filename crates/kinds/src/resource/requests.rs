//! Defaults and validates `spec.devices` of a ResourceClaim: its requests, constraints and
//! configuration.

use std::collections::HashSet;

use skeg_object::{Errors, names};
use skeg_release::Release;
use skeg_schema::api::resource::v1::{
    DeviceClaim, DeviceClaimMut, DeviceRequest, DeviceToleration, ExactDeviceRequest,
    ExactDeviceRequestMut,
};
use skeg_schema::{List, Text, View};

use super::{MAX_ITEMS, attribute_name_errors, validate_config, validate_selectors};
use crate::check::Check;

/// Calls `edit` on each request's `exactly`, and on each `firstAvailable` subrequest, which has the
/// same fields.
fn edit_each(mut claim: DeviceClaimMut<'_>, edit: impl Fn(ExactDeviceRequestMut<'_>)) {
    for mut request in claim.requests().iter() {
        if let Some(exact) = request.exactly().existing() {
            edit(exact);
        }
        for mut choice in request.first_available().iter() {
            edit(ExactDeviceRequestMut::of(choice.raw()));
        }
    }
}

pub(super) fn default(claim: DeviceClaimMut<'_>) {
    edit_each(claim, |mut request| {
        request.allocation_mode().set_if_unset("ExactCount");
        if request.view().allocation_mode() == "ExactCount" {
            request.count().set_if_unset(1);
        }
        for mut toleration in request.tolerations().iter() {
            toleration.operator().set_if_unset("Equal");
        }
    });
}

/// The names by which other fields can refer to a claim's requests: `request` and
/// `request/alternative`.
pub(super) struct RequestNames<'a>(HashSet<(&'a str, Option<&'a str>)>);

impl<'a> RequestNames<'a> {
    pub(super) fn of(claim: DeviceClaim<'a>) -> Self {
        let names = claim.requests().iter().flat_map(|request| {
            let alternatives = request
                .first_available()
                .iter()
                .map(|choice| Some(choice.name().get()));
            alternatives
                .chain([None])
                .map(move |alternative| (request.name().get(), alternative))
        });
        Self(names.collect())
    }

    pub(super) fn validate(&self, reference: Text<'_>, errors: &mut Errors) {
        let text = reference.get();
        let name = text
            .split_once('/')
            .map_or((text, None), |(request, choice)| (request, Some(choice)));
        errors.format(reference, |text| {
            text.split('/').try_for_each(names::dns_label)
        });
        let why = "must be the name of a request in the claim or the names of one and its \
                   subrequest, joined by '/'";
        errors.invalid_if(!self.0.contains(&name), reference, why);
    }

    pub(super) fn validate_list(&self, references: List<'_, Text<'_>>, errors: &mut Errors) {
        errors.max_items(references, MAX_ITEMS);
        errors.unique(references);
        for reference in references.iter() {
            self.validate(reference, errors);
        }
    }
}

pub(super) fn validate(claim: DeviceClaim<'_>, release: Release, errors: &mut Errors) {
    errors.max_items(claim.requests(), MAX_ITEMS);
    errors.unique(claim.requests().iter().map(DeviceRequest::name));
    for request in claim.requests().iter() {
        validate_request(request, release, errors);
    }

    let names = RequestNames::of(claim);
    errors.max_items(claim.constraints(), MAX_ITEMS);
    for constraint in claim.constraints() {
        names.validate_list(constraint.requests(), errors);
        let Some(attribute) = constraint
            .match_attribute()
            .present()
            .or(constraint.distinct_attribute().present())
        else {
            errors.push(constraint.match_attribute().required(""));
            continue;
        };
        errors.extend(attribute_name_errors(attribute.get(), || attribute.path()));
        errors.invalid_if(
            !attribute.is_empty() && !attribute.get().contains('/'),
            attribute,
            "must include a domain",
        );
    }
    errors.max_items(claim.config(), MAX_ITEMS);
    for config in claim.config() {
        names.validate_list(config.requests(), errors);
        validate_config(config.opaque(), errors);
    }
}

fn validate_request(request: DeviceRequest<'_>, release: Release, errors: &mut Errors) {
    errors.format(request.name(), names::dns_label);
    let exact = request.exactly();
    let choices = request.first_available();
    let why = "exactly one of `exactly` or `firstAvailable` is required";
    errors.required_if(!exact.is_set() && choices.is_empty(), request, why);
    errors.invalid_if(exact.is_set() && !choices.is_empty(), request, why);
    errors.max_items(choices, 8);
    errors.unique(choices.iter().map(|choice| choice.name()));
    for choice in choices {
        errors.format(choice.name(), names::dns_label);
        validate_exact(choice.cast(), release, errors);
    }
    if exact.is_set() {
        validate_exact(exact, release, errors);
    }
}

fn validate_exact(request: ExactDeviceRequest<'_>, release: Release, errors: &mut Errors) {
    errors.required_format(request.device_class_name(), names::dns_subdomain);
    validate_selectors(request.selectors(), release, errors);
    match request.allocation_mode().get() {
        "All" => errors.invalid_if(
            request.count().is_set(),
            request.count(),
            "must not be specified when allocationMode is 'All'",
        ),
        "ExactCount" => errors.positive(request.count()),
        _ => errors.push(
            request
                .allocation_mode()
                .not_supported(&["All", "ExactCount"]),
        ),
    }
    for toleration in request.tolerations().iter() {
        validate_toleration(toleration, errors);
    }
}

fn validate_toleration(toleration: DeviceToleration<'_>, errors: &mut Errors) {
    let value = toleration.value();
    errors.optional_format(toleration.key(), names::qualified_name);
    match toleration.operator().get() {
        "Exists" => errors.invalid_if(value.is_set(), value, "must be empty for operator `Exists`"),
        "Equal" => errors.format(value, names::label_value),
        _ => errors.push(toleration.operator().not_supported(&["Equal", "Exists"])),
    }
    errors.optional_one_of(toleration.effect(), &["NoExecute", "NoSchedule"]);
}
