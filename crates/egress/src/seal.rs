//! The seal that keeps a copy of a cluster from calling the webhooks and services of its source,
//! and records the calls that it prevented.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use skeg_object::Str;

/// A webhook call that was skipped because the cluster is sealed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkippedCall {
    /// A call to the admission webhook with this name.
    Admission(Str),
    /// A call to the conversion webhook of this kind.
    Conversion(Str),
}

/// Marks a cluster as sealed: an [`Egress`](crate::Egress) that has one opens no connection. Clones
/// share their record of skipped calls.
#[derive(Clone, Default)]
pub struct Seal(Arc<Mutex<BTreeSet<SkippedCall>>>);

impl Seal {
    /// Records a skipped call.
    pub fn note(&self, call: SkippedCall) {
        self.0.lock().insert(call);
    }

    /// Returns the skipped calls, and clears the record.
    pub fn take(&self) -> BTreeSet<SkippedCall> {
        std::mem::take(&mut self.0.lock())
    }
}
