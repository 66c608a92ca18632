//! The `api-approved.kubernetes.io` annotation, which a CRD needs if its group is under `k8s.io` or
//! `kubernetes.io`. Validation checks it, and the CRD controller reports it in a condition.

use skeg_object::url::Url;
use skeg_object::{Errors, Path, Value};
use skeg_schema::api::apiextensions::v1::CustomResourceDefinition;

const ANNOTATION: &str = "api-approved.kubernetes.io";

/// The state of a CRD's approval annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Approval {
    /// The annotation is the URL of an API review.
    Approved,
    /// The annotation starts with `unapproved`, which is allowed.
    Unapproved,
    /// The annotation has any other value.
    Invalid,
    /// There is no annotation.
    Missing,
}

impl Approval {
    /// Reads a CRD's annotation. Returns `None` if its group needs no approval.
    pub fn of(definition: &Value) -> Option<Self> {
        let group = CustomResourceDefinition::of(definition)
            .spec()
            .group()
            .get();
        let is_within = |domain| {
            group
                .strip_suffix(domain)
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        if !is_within("k8s.io") && !is_within("kubernetes.io") {
            return None;
        }
        let is_url = |text| {
            Url::parse(text).is_some_and(|url| !url.scheme.is_empty() && !url.host.is_empty())
        };
        Some(
            match definition.annotation(ANNOTATION).unwrap_or_default() {
                "" => Self::Missing,
                text if text.starts_with("unapproved") => Self::Unapproved,
                text if is_url(text) => Self::Approved,
                _ => Self::Invalid,
            },
        )
    }

    /// The reason and message of the CRD's condition for this state.
    pub fn describe(self, definition: &Value) -> (&'static str, String) {
        let text = definition.annotation(ANNOTATION).unwrap_or_default();
        let needed = format!("protected groups must have approval annotation {ANNOTATION:?}");
        let see = "see https://github.com/kubernetes/enhancements/pull/1111";
        match self {
            Self::Approved => ("ApprovedAnnotation", format!("approved in {text}")),
            Self::Unapproved => ("UnapprovedAnnotation", format!("not approved: {text:?}")),
            Self::Invalid => (
                "InvalidAnnotation",
                format!(
                    "{needed} with either a URL or a reason starting with \"unapproved\", {see}"
                ),
            ),
            Self::Missing => ("MissingAnnotation", format!("{needed}, {see}")),
        }
    }
}

pub(super) fn validate(definition: &Value, old: Option<&Value>, errors: &mut Errors) {
    let Some(approval) =
        Approval::of(definition).filter(|&approval| old.and_then(Approval::of) != Some(approval))
    else {
        return;
    };
    let path = Path::from("metadata.annotations").key(ANNOTATION);
    let (_, why) = approval.describe(definition);
    match approval {
        Approval::Missing => errors.push(path.required(why)),
        Approval::Invalid => errors.push(path.invalid(definition.annotation(ANNOTATION), why)),
        Approval::Approved | Approval::Unapproved => {}
    }
}
