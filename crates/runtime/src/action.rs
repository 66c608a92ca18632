//! The result of a reconcile that succeeded, which tells the controller whether to requeue its key.

use std::time::Duration;

use skeg_object::Time;

use crate::Clock;

/// When to reconcile a key again if nothing changes. A change always brings the key back at once.
///
/// Actions are ordered by urgency, so the `min` of two is the one that requeues sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Action(Requeue);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Requeue {
    After(Duration),
    Never,
}

impl Action {
    /// Reconciles the key again after a delay.
    pub const fn requeue(after: Duration) -> Self {
        Self(Requeue::After(after))
    }

    /// Reconciles the key again just after the [`Clock`] has passed `time`.
    pub fn requeue_at(time: Time) -> Self {
        Self::requeue(Clock::until(time) + Duration::from_millis(1))
    }

    /// Leaves the key alone until a watched object changes.
    pub const fn await_change() -> Self {
        Self(Requeue::Never)
    }

    /// The delay before the requeue, or `None` if there is no requeue.
    pub fn requeue_after(self) -> Option<Duration> {
        match self.0 {
            Requeue::After(delay) => Some(delay),
            Requeue::Never => None,
        }
    }
}
