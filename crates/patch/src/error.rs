use itertools::Itertools;
use skeg_object::{Cause, FieldOwner, FieldRefusal, Status};
use thiserror::Error;

/// Why a JSON, merge or strategic patch failed. Converts to the `Status` that upstream gives.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum PatchError {
    /// 400: it is not a patch of its type.
    #[error("{0}")]
    Malformed(String),
    /// 413: it has too many operations, or would take too much work.
    #[error("{0}")]
    TooLarge(String),
    /// 422: it does not fit the object.
    #[error("{0}")]
    Inapplicable(String),
    /// 500: a mistake in a strategic patch that upstream does not classify.
    #[error("{0}")]
    Unmergeable(String),
}

impl From<PatchError> for Status {
    fn from(error: PatchError) -> Self {
        match error {
            PatchError::Malformed(why) => Self::bad_request(why),
            PatchError::TooLarge(why) => Self::too_large(why),
            PatchError::Inapplicable(why) => Self::new(422, "Invalid", why).caused_by([]),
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
    /// 409: it would change fields that others own. Those of one manager are adjacent.
    #[error("{}", summarize(.0))]
    Conflicts(Vec<Conflict>),
    /// 500: the configuration has an unknown field, a wrong type, or a list item with a missing or
    /// repeated key.
    #[error("failed to create typed patch object ({object}): {path}: {why}")]
    Mistyped {
        /// Such as `shop/web; apps/v1, Kind=Deployment`.
        object: String,
        path: String,
        why: String,
    },
    /// 500: the live object cannot be merged with, or a conversion failed.
    #[error("{0}")]
    Failed(String),
}

/// A field that an apply would take from its owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// The entry of `managedFields` that owns the field.
    pub owner: FieldOwner,
    /// Such as `.spec.containers[name="web"].image`.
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
            owned.iter().map(|it| &it.field).join("\n- ")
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
