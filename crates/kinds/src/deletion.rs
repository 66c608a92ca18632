//! Decides what a DELETE does to an object: graceful deletion, finalizers and the propagation
//! policy. The registry carries out the decision. Upstream's counterparts are `rest.BeforeDelete`
//! and the generic registry's `Store.Delete`.

use skeg_object::{Time, Value};
use skeg_schema::View;
use skeg_schema::api::meta::v1::ObjectMeta;

use crate::metadata::{FOREGROUND, ORPHAN};
use crate::{Dependents, Rules};

/// A delete's `propagationPolicy`: what the garbage collector does with the object's dependents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Propagation {
    /// Remove the object now, and its dependents afterwards.
    Background,
    /// Keep the object until its dependents are gone.
    Foreground,
    /// Keep the dependents, and remove their owner references.
    Orphan,
}

/// What the registry must do in the store for a delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeletionAction {
    /// Nothing, since an earlier delete is still in progress.
    Underway,
    /// Store the object with its new `deletionTimestamp`.
    Mark,
    /// Store the `deletionTimestamp`, so that watchers see the grace period of zero, and then
    /// remove the object.
    MarkAndRemove,
    /// Remove the object at once.
    Remove,
}

impl Rules<'_> {
    /// Decides what a delete does, and sets the deletion fields and finalizers of `object` to
    /// match. `grace` is the request's `gracePeriodSeconds`.
    pub fn dispose(
        &self,
        object: &mut Value,
        grace: Option<i64>,
        propagation: Option<Propagation>,
        now: Time,
    ) -> DeletionAction {
        let metadata = ObjectMeta::of(&object["metadata"]);
        let due = metadata.deletion_timestamp().opt();
        let period = metadata.deletion_grace_period_seconds().get();
        if due.is_none() && self.strategy.begin_termination(object) {
            object.entry("metadata").set("deletionTimestamp", now);
            self.set_policy_finalizer(object, propagation);
            return if self.has_finalizers(object) {
                DeletionAction::Mark
            } else {
                DeletionAction::MarkAndRemove
            };
        }
        if self.strategy.is_held(object) {
            return DeletionAction::Underway;
        }

        let grace = grace.map(|seconds| if seconds < 0 { 1 } else { seconds });
        let graceful = match (due, grace) {
            (None, _) => self
                .strategy
                .grace_period(object, grace)
                .map(|seconds| (now.plus_seconds(seconds), seconds)),
            (Some(_), _) if period <= 0 => None,
            // A later delete may shorten the grace period, which still counts from the first
            // delete.
            (Some(due), Some(seconds)) if seconds < period => {
                match due.plus_seconds(seconds - period) {
                    due if due < now => Some((now, seconds.min(1))),
                    due => Some((due, seconds)),
                }
            }
            (Some(_), _) => return DeletionAction::Underway,
        };
        self.set_policy_finalizer(object, propagation);
        if graceful.is_none() && !self.has_finalizers(object) {
            return DeletionAction::Remove;
        }

        let (deadline, seconds) = graceful.unwrap_or((due.map_or(now, |due| due.min(now)), 0));
        let metadata = object.entry("metadata");
        metadata.set("deletionTimestamp", deadline);
        metadata.set("deletionGracePeriodSeconds", seconds);
        if let Some(generation) = ObjectMeta::of(metadata)
            .generation()
            .opt()
            .filter(|_| due.is_none())
        {
            metadata.set("generation", generation.saturating_add(1));
        }
        if seconds > 0 || self.has_finalizers(object) {
            DeletionAction::Mark
        } else {
            DeletionAction::MarkAndRemove
        }
    }

    /// Whether an update removes the last finalizer of a deleted object whose grace period is over,
    /// so that the object must now be removed. Upstream calls this `ShouldDeleteDuringUpdate`.
    pub fn is_finalized(&self, object: &Value, old: &Value) -> bool {
        let old = ObjectMeta::of(&old["metadata"]);
        old.deletion_timestamp().is_set()
            && old.deletion_grace_period_seconds().get() == 0
            && !self.has_finalizers(object)
    }

    fn has_finalizers(&self, object: &Value) -> bool {
        !ObjectMeta::of(&object["metadata"]).finalizers().is_empty()
            || self.strategy.is_held(object)
    }

    /// Records the propagation policy for the garbage collector, as the `orphan` or
    /// `foregroundDeletion` finalizer. Background deletion has neither.
    fn set_policy_finalizer(&self, object: &mut Value, requested: Option<Propagation>) {
        let mut finalizers = ObjectMeta::of(&object["metadata"])
            .finalizers()
            .as_slice()
            .to_vec();
        let is_policy = |finalizer: &Value| *finalizer == ORPHAN || *finalizer == FOREGROUND;
        let wanted = match (self.strategy.traits().dependents, requested) {
            (Dependents::Unsupported, _) | (_, Some(Propagation::Background)) => None,
            (_, Some(Propagation::Foreground)) => Some(FOREGROUND),
            (_, None) if finalizers.iter().any(is_policy) => return,
            (_, Some(Propagation::Orphan)) | (Dependents::Orphaned, None) => Some(ORPHAN),
            (Dependents::Deleted, None) => None,
        };
        finalizers.retain(|finalizer| !is_policy(finalizer) || finalizer.as_str() == wanted);
        if wanted.is_some() && !finalizers.iter().any(is_policy) {
            finalizers.push(wanted.into());
        }
        object.entry("metadata").set("finalizers", finalizers);
    }
}
