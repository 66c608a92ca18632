//! What a delete does to an object: grace periods, finalizers and propagation.

use skeg_object::{Time, Value};
use skeg_schema::View;
use skeg_schema::api::meta::v1::ObjectMeta;

use crate::{Dependents, Rules};

pub(crate) const ORPHAN: &str = "orphan";
pub(crate) const FOREGROUND: &str = "foregroundDeletion";

/// What becomes of the objects that a deleted one owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Propagation {
    Background,
    Foreground,
    Orphan,
}

/// What the store is to do for a delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposal {
    /// Nothing: an earlier delete is taking its course.
    Underway,
    /// Keep the object, marked as being deleted.
    Mark,
    /// Store the mark, so that watchers learn of the grace period of zero, and then remove the
    /// object.
    MarkAndRemove,
    Remove,
}

impl Rules<'_> {
    /// Decides what a delete does, and marks `object` accordingly.
    pub fn dispose(
        &self,
        object: &mut Value,
        grace: Option<i64>,
        propagation: Option<Propagation>,
        now: Time,
    ) -> Disposal {
        let metadata = ObjectMeta::of(&object["metadata"]);
        let due = metadata.deletion_timestamp().opt();
        let period = metadata.deletion_grace_period_seconds().get();
        if due.is_none() && self.strategy.begin_termination(object) {
            object.entry("metadata").set("deletionTimestamp", now);
            self.propagate(object, propagation);
            return if self.is_kept(object) {
                Disposal::Mark
            } else {
                Disposal::MarkAndRemove
            };
        }
        if self.strategy.is_held(object) {
            return Disposal::Underway;
        }

        let grace = grace.map(|seconds| if seconds < 0 { 1 } else { seconds });
        let graceful = match (due, grace) {
            (None, _) => self
                .strategy
                .grace_period(object, grace)
                .map(|seconds| (now.plus_seconds(seconds), seconds)),
            (Some(_), _) if period <= 0 => None,
            // A later delete may shorten the period, which still counts from the first.
            (Some(due), Some(seconds)) if seconds < period => {
                match due.plus_seconds(seconds - period) {
                    due if due < now => Some((now, seconds.min(1))),
                    due => Some((due, seconds)),
                }
            }
            (Some(_), _) => return Disposal::Underway,
        };
        self.propagate(object, propagation);
        if graceful.is_none() && !self.is_kept(object) {
            return Disposal::Remove;
        }

        let (deadline, seconds) = graceful.unwrap_or((due.map_or(now, |due| due.min(now)), 0));
        let metadata = object.entry("metadata");
        metadata.set("deletionTimestamp", deadline);
        metadata.set("deletionGracePeriodSeconds", seconds);
        if let Some(generation) = metadata["generation"].as_int().filter(|_| due.is_none()) {
            metadata.set("generation", generation.saturating_add(1));
        }
        if seconds > 0 || self.is_kept(object) {
            Disposal::Mark
        } else {
            Disposal::MarkAndRemove
        }
    }

    /// Whether an update takes away the last thing that kept a deleted object.
    pub fn is_finalized(&self, object: &Value, old: &Value) -> bool {
        let old = ObjectMeta::of(&old["metadata"]);
        old.deletion_timestamp().is_set()
            && old.deletion_grace_period_seconds().get() == 0
            && !self.is_kept(object)
    }

    fn is_kept(&self, object: &Value) -> bool {
        !object["metadata"]["finalizers"].items().is_empty() || self.strategy.is_held(object)
    }

    /// Leaves on the object the one finalizer, if any, that tells the garbage collector of the
    /// policy.
    fn propagate(&self, object: &mut Value, requested: Option<Propagation>) {
        let mut finalizers = object["metadata"]["finalizers"].items().to_vec();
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
