//! Typed causes: why a request was refused or warned of, for callers in the same process.
//!
//! A client learns why from a message in upstream's words. `skeg check` calls the registry directly
//! and matches on these enums, so that it never has to parse such a message. None is serialized.

use std::fmt::Display;

use crate::{Path, Str};

/// The rule that refused a request as a whole. It rides on a [`Status`](crate::Status).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The pod violates the Pod Security Standard that its namespace enforces.
    PodSecurity,
    /// The object exceeds a ResourceQuota.
    Quota,
    /// The pod lacks a request or limit that a ResourceQuota demands.
    QuotaUnspecified,
    /// A ValidatingAdmissionPolicy denied the request.
    Policy,
    /// A copy of a cluster holds as many pods as it may. Its source might have admitted the pod.
    PodLimit,
    /// A CRD's conversion webhook could not be called, or its answer was not usable.
    ConversionWebhook,
    /// A pod or a claim is outside the bounds of a LimitRange.
    LimitRange,
    /// An admission webhook fails closed, and nothing is there to answer it.
    WebhookOutage,
    /// The user may not make the request, or would grant permissions that they do not hold.
    Authorization,
}

/// Why one field was refused. It rides on a [`Cause`](crate::Cause).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FieldRefusal {
    /// An update changed a field that can only be set when the object is created.
    Immutable,
    /// A server-side apply would change a field that another field manager owns.
    OwnedBy(FieldOwner),
}

/// The entry of `managedFields` that owns a contested field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldOwner {
    /// The field manager's name.
    pub manager: Str,
    /// The subresource through which it wrote the field, or empty.
    pub subresource: Str,
    /// How messages name the entry, such as `"kubectl-edit" using apps/v1`.
    pub description: String,
}

/// A remark on a request, which a client gets in a `Warning` header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    /// The text of the header.
    pub text: String,
    /// Set for the warnings that a caller in the same process treats apart from the others.
    pub cause: Option<WarningCause>,
    /// The field that the warning is about, if it is about one.
    pub field: Option<Path>,
}

impl Warning {
    /// A warning about `field`, whose text names the field in its own way.
    pub fn about(field: Path, text: String) -> Self {
        Self {
            text,
            cause: None,
            field: Some(field),
        }
    }
}

impl Path {
    /// A warning about this field. By Kubernetes' convention, its text starts with the path.
    pub fn warning(self, detail: impl Display) -> Warning {
        let text = format!("{self}: {detail}");
        Warning::about(self, text)
    }
}

/// What a [`Warning`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WarningCause {
    /// The pod or pod template violates the Pod Security Standard that its namespace warns of.
    PodSecurity,
    /// An admission webhook was not called, as this cluster is a sealed copy of another, or only
    /// simulated pods serve it.
    WebhookSkipped,
}

impl WarningCause {
    /// A warning that has this cause.
    pub fn warning(self, text: String) -> Warning {
        Warning {
            text,
            cause: Some(self),
            field: None,
        }
    }
}

impl From<String> for Warning {
    fn from(text: String) -> Self {
        Self {
            text,
            cause: None,
            field: None,
        }
    }
}
