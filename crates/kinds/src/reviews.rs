//! The strategies of TokenRequests and SubjectAccessReviews, in the `authentication.k8s.io` and
//! `authorization.k8s.io` groups. These objects are answered and never stored.

use skeg_object::{Errors, FieldError, Value, names};
use skeg_release::{Minor, Release};
use skeg_schema::View;
use skeg_schema::api::authentication::v1::{TokenRequest, TokenRequestMut};
use skeg_schema::api::authorization::v1::{
    LabelSelectorAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};

use crate::check::Check;
use crate::selectors::validate_set_operator;
use crate::{Strategy, Traits, Write, wording};

pub(crate) struct TokenRequests;

impl Strategy for TokenRequests {
    fn default(&self, object: &mut Value, _release: Release) {
        TokenRequestMut::of(object)
            .spec()
            .expiration_seconds()
            .set_if_unset(3600);
    }

    fn validate(&self, object: &Value, _: &Write<'_>, errors: &mut Errors) {
        errors.token_lifetime(TokenRequest::of(object).spec().expiration_seconds());
    }
}

/// The strategy of the three kinds that ask whether a request would be authorized.
#[derive(PartialEq, Eq)]
pub(crate) enum AccessReviews {
    /// SubjectAccessReview.
    Anyone,
    /// LocalSubjectAccessReview.
    InNamespace,
    /// SelfSubjectAccessReview.
    Oneself,
}

impl Strategy for AccessReviews {
    fn traits(&self) -> Traits {
        Traits {
            omits_kind_in_errors: true,
            ..Traits::DEFAULT
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let review = SubjectAccessReview::of(object);
        let metadata = review.metadata();
        let spec = review.spec();
        let resource = spec.resource_attributes();
        let path = spec.non_resource_attributes();
        if resource.is_set() == path.is_set() {
            errors.push(attributes_error(spec, write.release));
        }
        let lacks_subject =
            *self != Self::Oneself && spec.user().is_empty() && spec.groups().is_empty();
        errors.invalid_if(
            lacks_subject,
            spec.user(),
            "at least one of user or group must be specified",
        );
        validate_selector(resource.label_selector(), true, errors);
        validate_selector(resource.field_selector().cast(), false, errors);
        // A review is not stored, so it does not pass through `Rules`, which does this for others.
        wording::adapt(errors, write.release);

        let has_identity = object["metadata"]
            .entries()
            .any(|(key, _)| !matches!(key, "managedFields" | "namespace"));
        errors.invalid_if(
            has_identity,
            metadata,
            if *self == Self::InNamespace {
                "must be empty except for namespace"
            } else {
                "must be empty"
            },
        );
        if *self == Self::InNamespace {
            let is_elsewhere =
                resource.is_set() && resource.namespace().get() != object.namespace();
            errors.invalid_if(
                is_elsewhere,
                resource.namespace(),
                "must match metadata.namespace",
            );
            errors.invalid_if(path.is_set(), path, "disallowed on this kind of request");
        }
    }
}

/// Validates the label selector or the field selector of `resourceAttributes`. The two have the
/// same fields, so one view reads both.
fn validate_selector(
    selector: LabelSelectorAttributes<'_>,
    is_label_selector: bool,
    errors: &mut Errors,
) {
    let text = selector.raw_selector();
    let requirements = selector.requirements();
    errors.invalid_if(
        !text.is_empty() && !requirements.is_empty(),
        text,
        "may not specified at the same time as requirements",
    );
    let is_blank = selector.is_set() && text.is_empty() && requirements.is_empty();
    errors.required_if(
        is_blank,
        requirements,
        &format!(
            "when {} is specified, requirements or rawSelector is required",
            selector.path()
        ),
    );
    for requirement in requirements {
        // An unknown operator is allowed: it may come from a newer client.
        validate_set_operator(requirement.cast(), errors);
        if is_label_selector {
            errors.format(requirement.key(), names::qualified_name);
            for value in requirement.values().iter() {
                errors.format(value, wording::label_value);
            }
        } else {
            errors.required(requirement.key());
        }
    }
}

/// The error for a review that asks about both a resource and a path, or about neither.
fn attributes_error(spec: SubjectAccessReviewSpec<'_>, release: Release) -> FieldError {
    let why = "exactly one of nonResourceAttributes or resourceAttributes must be specified";
    let path = spec.non_resource_attributes();
    if release.is_at_least(Minor::V1_37) {
        spec.invalid(why)
    } else if path.is_set() {
        path.invalid("cannot be specified in combination with resourceAttributes")
    } else {
        spec.resource_attributes().invalid(why)
    }
}
