//! Why a webhook gave no usable answer.
//!
//! For an admission webhook, its `failurePolicy` then decides. A denial is an answer, and so is not
//! among these.

use skeg_egress::EgressError;
use skeg_object::json::SyntaxError;
use skeg_object::{FieldError, Str};

/// A failed call to an admission or a conversion webhook.
#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    #[error(transparent)]
    Send(#[from] EgressError),
    #[error("the answer is not JSON: {0}")]
    Parse(#[from] SyntaxError),
    #[error("webhook response was absent")]
    NoResponse,
    #[error("expected webhook response of {api_version}, Kind={kind}")]
    WrongKind {
        api_version: Str,
        kind: &'static str,
    },
    /// `given` is JSON.
    #[error("expected response.uid={expected:?}, got {given}")]
    WrongUid { expected: String, given: String },
    #[error("response.{field} must be {expected}, not {given}")]
    WrongType {
        field: &'static str,
        expected: &'static str,
        given: &'static str,
    },

    #[error("validating webhook may not return response.patch or response.patchType")]
    PatchFromValidatingWebhook,
    #[error("webhook returned response.patch but not response.patchType")]
    NoPatchType,
    #[error("webhook returned response.patchType but not response.patch")]
    NoPatch,
    #[error("unsupported patch type {0:?}")]
    UnsupportedPatchType(String),
    #[error("response.patch is not base64")]
    PatchNotBase64,
    #[error("received undecodable patch in webhook response: it is not a JSON patch")]
    NotAJsonPatch,

    /// A conversion webhook reported a failure, with this message.
    #[error("{0}")]
    ConversionFailed(String),
    /// A conversion webhook gave this status, and no message.
    #[error("response.result.status is {0:?}, not \"Success\"")]
    ConversionStatus(String),
    #[error("it returned {given} objects, expected {expected}")]
    WrongCount { given: usize, expected: usize },
    #[error("the converted {name:?} must have the {field} {expected:?}, not {given:?}")]
    ChangedIdentity {
        name: String,
        field: &'static str,
        expected: String,
        given: String,
    },
    #[error("the converted {name:?} is invalid: {error}")]
    InvalidMetadata {
        name: String,
        error: Box<FieldError>,
    },
}
