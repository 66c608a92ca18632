//! Collects what follows from one step of a pod besides its new status: Events and a requeue.

use skeg_object::Time;

pub(super) struct Step {
    pub now: Time,
    /// The first time at which the pod has something to do by itself.
    pub requeue_at: Option<Time>,
    /// Whether the pod waits for a ConfigMap, a Secret or a PVC.
    pub is_blocked: bool,
    /// The reason and message of each `Normal` Event to record.
    pub normal_events: Vec<(&'static str, String)>,
    /// The same for `Warning` Events.
    pub warnings: Vec<(&'static str, String)>,
}

impl Step {
    pub(super) fn new(now: Time) -> Self {
        Self {
            now,
            requeue_at: None,
            is_blocked: false,
            normal_events: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// Whether `seconds` have passed since a time. If not, the pod is requeued for when they have.
    pub(super) fn has_passed(&mut self, since: Option<Time>, seconds: i64) -> bool {
        let Some(since) = since.filter(|_| seconds > 0) else {
            return true;
        };
        // A stored time has lost its fraction of a second, so only one more second is surely
        // enough.
        let due = since.plus_seconds(seconds.saturating_add(1));
        if due <= self.now {
            return true;
        }
        self.requeue_at = Some(self.requeue_at.map_or(due, |earlier| earlier.min(due)));
        false
    }
}
