//! The side effects of one sync of a simulated pod (`lifecycle::advance`): Events and a requeue.

use skeg_object::Time;

pub(super) struct Step {
    pub now: Time,
    /// When the pod's next timer is due, such as the end of its start delay.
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

    /// Whether `seconds` have passed since `since`. If not, the pod is requeued for when they have.
    /// It is true at once if `since` is `None` or `seconds` is not positive.
    pub(super) fn has_passed(&mut self, since: Option<Time>, seconds: i64) -> bool {
        let Some(since) = since.filter(|_| seconds > 0) else {
            return true;
        };
        // Stored times are rounded down to whole seconds, so wait one more second to never be
        // early.
        let due = since.plus_seconds(seconds.saturating_add(1));
        if due <= self.now {
            return true;
        }
        self.requeue_at = Some(self.requeue_at.map_or(due, |earlier| earlier.min(due)));
        false
    }
}
