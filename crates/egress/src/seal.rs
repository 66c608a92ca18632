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
    /// A call to the admission webhook with this name, which fails closed and is down. The request
    /// was refused.
    Outage(Str),
}

/// Marks a cluster as sealed: an [`Egress`](crate::Egress) that has one opens no connection. Clones
/// share their record of skipped calls.
#[derive(Clone, Default)]
pub struct Seal {
    skipped: Arc<Mutex<BTreeSet<SkippedCall>>>,
    followed_webhooks: Arc<BTreeSet<Str>>,
}

impl Seal {
    /// A seal under which the admission webhooks of these names are down while their Services have
    /// no ready pod. Any other webhook is taken to be up.
    pub fn following(webhooks: BTreeSet<Str>) -> Self {
        Self {
            skipped: Arc::default(),
            followed_webhooks: Arc::new(webhooks),
        }
    }

    /// Whether the copy's pods tell if this webhook is up.
    pub fn follows(&self, webhook: &str) -> bool {
        self.followed_webhooks.contains(webhook)
    }

    /// Records a skipped call.
    pub fn note(&self, call: SkippedCall) {
        self.skipped.lock().insert(call);
    }

    /// Returns the skipped calls, and clears the record.
    pub fn take(&self) -> BTreeSet<SkippedCall> {
        std::mem::take(&mut self.skipped.lock())
    }
}
