//! The errors of patches and of server-side apply, and the HTTP status that each becomes.

use itertools::Itertools;
use skeg_object::{Cause, FieldOwner, FieldRefusal, Status, Str};
use skeg_schema::Mistyped;
use thiserror::Error;

/// Why a JSON, merge or strategic patch failed. Converts to the `Status` that upstream gives.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum PatchError {
    /// 400: the body is not a well-formed patch of its type.
    #[error("{0}")]
    Malformed(String),
    /// 413: the patch has too many operations, or would take too much work.
    #[error("{0}")]
    TooLarge(String),
    /// 422: the patch does not fit the object.
    #[error("{0}")]
    Inapplicable(String),
    /// 422: a `test` operation of a JSON patch found another value.
    #[error("{0}")]
    TestFailed(String),
    /// 500: a strategic merge patch has a mistake that upstream gives no status of its own.
    #[error("{0}")]
    Unmergeable(String),
}

impl From<PatchError> for Status {
    fn from(error: PatchError) -> Self {
        match error {
            PatchError::Malformed(why) => Self::bad_request(why),
            PatchError::TooLarge(why) => Self::too_large(why),
            PatchError::Inapplicable(why) | PatchError::TestFailed(why) => {
                Self::new(422, "Invalid", why).caused_by([])
            }
            PatchError::Unmergeable(why) => Self::unclassified(why),
        }
    }
}

/// Why a server-side apply failed. Converts to the `Status` that upstream gives.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum ApplyError {
    /// 400: the configuration is of another kind or version, or has managed fields.
    #[error("{0}")]
    Malformed(String),
    /// 409: the apply would change fields that other managers own. The conflicts with one manager
    /// are adjacent.
    #[error("{}", summarize(.0))]
    Conflicts(Vec<Conflict>),
    /// 500: the configuration has an unknown field, a wrong type, or a list item with a missing or
    /// repeated key.
    #[error("failed to create typed patch object ({object}): {path}: {why}")]
    Mistyped {
        /// The object's identity, such as `shop/web; apps/v1, Kind=Deployment`.
        object: String,
        /// The path of the field at fault, such as `.spec.replicas`.
        path: String,
        /// What is wrong with the field.
        why: String,
    },
    /// 500: the live object or its managed fields cannot be read, or a conversion failed.
    #[error(transparent)]
    Failed(#[from] ManagedFieldsError),
}

/// Why the ownership of an object's fields cannot be read or computed.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum ManagedFieldsError {
    /// An entry has an unknown `operation`.
    #[error("operation must be `Apply` or `Update`")]
    InvalidOperation,
    /// An entry has no `apiVersion`.
    #[error("apiVersion must not be empty")]
    MissingApiVersion,
    /// An entry has an unknown `fieldsType`.
    #[error("fieldsType must be `FieldsV1`")]
    InvalidFieldsType,
    /// An entry's `fieldsV1` holds a value of the named type.
    #[error("fieldsV1 may hold only objects, not {0}")]
    InvalidFieldSet(&'static str),
    /// A key in `fieldsV1` does not parse.
    #[error("{0:?} is not a path element")]
    InvalidPathElement(Str),
    /// An item of a list cannot be told apart from the others.
    #[error("element {index}: {error}")]
    IdentifyItem {
        /// The item's index in its list.
        index: usize,
        /// What the item lacks.
        error: ListItemError,
    },
    /// The object cannot be converted to the version of an entry.
    #[error(transparent)]
    Convert(#[from] ConversionError),
}

/// Why [`Versions`](crate::Versions) cannot convert an object.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum ConversionError {
    /// The CRD no longer has this API version.
    #[error("request to convert CR to an invalid group/version: {0}")]
    UnknownVersion(Str),
    /// The conversion needs a webhook. The caller must call it, and run the field manager again.
    #[error("the conversion webhook has yet to be called")]
    AwaitsWebhook,
    /// The conversion webhook could not be called, or its answer was not usable.
    #[error("{}", .0.message)]
    CallWebhook(Status),
    /// The converted object does not fit the schema of its new version.
    #[error(transparent)]
    Conform(#[from] Mistyped),
}

/// Why an item of a list of type `set` or `map` has no identity.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum ListItemError {
    /// An item of a set is of the named type.
    #[error("an item of a set must be a scalar, not {0}")]
    NotAScalar(&'static str),
    /// An item of a keyed list is of the named type.
    #[error("an item of a keyed list must be an object, not {0}")]
    NotAnObject(&'static str),
    /// An item of a keyed list has none of these key fields.
    #[error("the item omits all key fields {0:?}")]
    MissingKeys(Vec<Str>),
}

/// A field that an apply would take from its owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// The entry of `managedFields` that owns the field.
    pub owner: FieldOwner,
    /// The field's path, such as `.spec.containers[name="web"].image`.
    pub field: String,
}

impl From<&Conflict> for Cause {
    fn from(Conflict { owner, field }: &Conflict) -> Self {
        let message = format!("conflict with {}", owner.description);
        Self {
            refusal: Some(FieldRefusal::OwnedBy(owner.clone())),
            ..Self::new("FieldManagerConflict", message, field)
        }
    }
}

fn summarize(conflicts: &[Conflict]) -> String {
    if let [Conflict { owner, field }] = conflicts {
        let owner = &owner.description;
        return format!("Apply failed with 1 conflict: conflict with {owner}: {field}");
    }
    let mut owners = conflicts.chunk_by(|a, b| a.owner == b.owner).map(|owned| {
        format!(
            "conflicts with {}:\n- {}",
            owned[0].owner.description,
            owned.iter().map(|conflict| &conflict.field).join("\n- ")
        )
    });
    format!(
        "Apply failed with {} conflicts: {}",
        conflicts.len(),
        owners.join("\n")
    )
}

impl From<ApplyError> for Status {
    fn from(error: ApplyError) -> Self {
        match &error {
            ApplyError::Malformed(_) => Self::bad_request(error),
            ApplyError::Conflicts(conflicts) => {
                Self::new(409, "Conflict", &error).caused_by(conflicts.iter().map(Cause::from))
            }
            ApplyError::Mistyped { .. } | ApplyError::Failed(_) => Self::unclassified(error),
        }
    }
}
