//! Definitions in the Kubernetes project's own groups must say who approved them.

use skeg_object::{Errors, Path, Value};

use crate::url::Url;

const ANNOTATION: &str = "api-approved.kubernetes.io";

/// What a definition's annotation says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Approval {
    Approved,
    /// It admits to being unapproved, which is allowed.
    Unapproved,
    Invalid,
    Missing,
}

impl Approval {
    /// `None` if the definition's group needs no approval.
    pub fn of(definition: &Value) -> Option<Self> {
        let group = definition["spec"]["group"].text();
        let is_within = |domain| {
            group
                .strip_suffix(domain)
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        (is_within("k8s.io") || is_within("kubernetes.io")).then(|| {
            match definition.annotation(ANNOTATION).unwrap_or_default() {
                "" => Self::Missing,
                text if text.starts_with("unapproved") => Self::Unapproved,
                text if Url::parse(text)
                    .is_some_and(|url| !url.scheme.is_empty() && !url.host.is_empty()) =>
                {
                    Self::Approved
                }
                _ => Self::Invalid,
            }
        })
    }

    /// The reason and message of the condition that reports it.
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
