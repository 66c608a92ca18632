//! What keeps a copy of a cluster from reaching the services of its source.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use skeg_object::Str;

/// A call that was not made.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Withheld {
    /// To the admission webhook of this name.
    Admission(Str),
    /// To the webhook that converts this kind.
    Conversion(Str),
}

/// An [`Egress`](crate::Egress) that has one opens no connection. Clones share their record.
#[derive(Clone, Default)]
pub struct Seal(Arc<Mutex<BTreeSet<Withheld>>>);

impl Seal {
    pub fn note(&self, call: Withheld) {
        self.0.lock().insert(call);
    }

    /// The calls since the last time.
    pub fn take(&self) -> BTreeSet<Withheld> {
        std::mem::take(&mut self.0.lock())
    }
}
