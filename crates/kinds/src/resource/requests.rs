//! Defaults and validates `spec.devices` of a ResourceClaim: its requests, constraints and
//! configuration.

use std::collections::HashSet;

use skeg_object::{Errors, Value, names};
use skeg_release::{Feature, Minor, Release};
use skeg_schema::api::resource::v1::{
    DeviceClaim, DeviceClaimMut, DeviceConstraint, DeviceDerivedAttribute, DeviceRequest,
    DeviceSubRequest, ExactDeviceRequest, ExactDeviceRequestMut,
};
use skeg_schema::{List, Text, View};

use super::{
    MAX_COST, MAX_ITEMS, attributes, taint, validate_config, validate_expression,
    validate_selectors, validate_unique,
};
use crate::check::Check;
use crate::declarative;

pub(super) fn default(mut claim: DeviceClaimMut<'_>) {
    for mut request in claim.requests().iter() {
        if let Some(exact) = request.exactly().existing() {
            default_exact(exact);
        }
        for mut choice in request.first_available().iter() {
            default_exact(ExactDeviceRequestMut::of(choice.raw()));
        }
    }
}

/// Defaults a request's `exactly`, or a `firstAvailable` subrequest, which has the same fields.
pub(super) fn default_exact(mut request: ExactDeviceRequestMut<'_>) {
    request.allocation_mode().set_if_unset("ExactCount");
    if request.view().allocation_mode() == "ExactCount" {
        request.count().set_if_unset(1);
    }
    for mut toleration in request.tolerations().iter() {
        toleration.operator().set_if_unset("Equal");
    }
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
    validate_unique(claim.requests(), DeviceRequest::name, release, errors);
    for request in claim.requests().iter() {
        validate_request(request, release, errors);
    }
    validate_derived_attributes(claim, release, errors);

    let names = RequestNames::of(claim);
    errors.max_items(claim.constraints(), MAX_ITEMS);
    for constraint in claim.constraints() {
        names.validate_list(constraint.requests(), errors);
        match constrained_attribute(constraint) {
            Some(attribute) => attributes::validate_full_name(attribute, release, errors),
            None if release.is_enabled(Feature::DRAConsumableCapacity) => {
                let why = "exactly one of \"matchAttribute\" or \"distinctAttribute\" is required, \
                           but multiple fields are set";
                errors.push(constraint.required(why));
            }
            None => errors.push(constraint.match_attribute().required("")),
        }
    }
    errors.max_items(claim.config(), MAX_ITEMS);
    for config in claim.config() {
        names.validate_list(config.requests(), errors);
        validate_config(config.opaque(), release, errors);
    }
}

fn constrained_attribute(constraint: DeviceConstraint<'_>) -> Option<Text<'_>> {
    let matching = constraint.match_attribute().present();
    matching.or(constraint.distinct_attribute().present())
}

fn validate_request(request: DeviceRequest<'_>, release: Release, errors: &mut Errors) {
    errors.format(request.name(), names::dns_label);
    let exact = request.exactly();
    let choices = request.first_available();
    let why = "exactly one of `exactly` or `firstAvailable` is required";
    errors.required_if(!exact.is_set() && choices.is_empty(), request, why);
    if exact.is_set() && !choices.is_empty() {
        let why = format!("{why}, but multiple fields are set");
        errors.push(request.path().invalid(Value::Null, why));
        if release.is_at_least(Minor::V1_35) {
            return;
        }
    }
    errors.max_items(choices, 8);
    validate_unique(choices, DeviceSubRequest::name, release, errors);
    let class_name: names::Rule = if declarative::decides(release) {
        declarative::long_name
    } else {
        names::dns_subdomain
    };
    for choice in choices {
        errors.format(choice.name(), names::dns_label);
        errors.required_format(choice.device_class_name(), class_name);
        validate_exact(choice.cast(), release, errors);
    }
    if exact.is_set() {
        errors.required_format(exact.device_class_name(), names::dns_subdomain);
        validate_exact(exact, release, errors);
    }
}

fn validate_exact(request: ExactDeviceRequest<'_>, release: Release, errors: &mut Errors) {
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
        taint::validate_toleration(toleration, release, errors);
    }
}

/// Validates the attributes that requests compute with CEL. They share one limit on cost.
fn validate_derived_attributes(claim: DeviceClaim<'_>, release: Release, errors: &mut Errors) {
    let mut total_cost = 0_u64;
    for request in claim.requests().iter().take(MAX_ITEMS) {
        let name = request.name().get();
        let exact = (None, request.exactly().derived_attributes());
        let choices = request.first_available().iter();
        let choices = choices.map(|choice| (Some(choice.name()), choice.derived_attributes()));
        for (choice, derived) in choices.chain([exact]) {
            errors.max_items(derived, MAX_ITEMS);
            validate_unique(derived, DeviceDerivedAttribute::name, release, errors);
            for attribute in derived.iter().take(MAX_ITEMS) {
                if errors.required(attribute.name()) {
                    errors.invalid_if(
                        !is_constrained(attribute.name(), name, choice, claim),
                        attribute.name(),
                        "must be referenced by at least one matchAttribute or distinctAttribute \
                         constraint targeting this request",
                    );
                    attributes::validate_full_name(attribute.name(), release, errors);
                }
                if errors.required(attribute.expression()) {
                    let compile = skeg_cel::device::compile_attribute;
                    let cost =
                        validate_expression(attribute.expression(), compile, release, errors);
                    total_cost = total_cost.saturating_add(cost);
                }
            }
        }
    }
    errors.forbidden_if(
        total_cost > MAX_COST,
        claim,
        "too complex, total cost of derived attribute CEL expressions in the claim exceeds cost \
         limit",
    );
}

/// Whether a constraint on `attribute` applies to `request`, or to its subrequest `choice`.
fn is_constrained(
    attribute: Text<'_>,
    request: &str,
    choice: Option<Text<'_>>,
    claim: DeviceClaim<'_>,
) -> bool {
    let subrequest = choice.map(|choice| format!("{request}/{}", choice.get()));
    claim
        .constraints()
        .iter()
        .take(MAX_ITEMS)
        .any(|constraint| {
            let targets = constraint.requests();
            let applies = targets.is_empty()
                || targets.contains(request)
                || subrequest
                    .as_ref()
                    .is_some_and(|name| targets.contains(name));
            applies && constrained_attribute(constraint).is_some_and(|name| name.same(attribute))
        })
}
