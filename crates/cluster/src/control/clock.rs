//! Moves a throwaway cluster's clock forward.

use std::time::Duration;

use skeg_client::resources::NODES;
use skeg_object::{Status, Value, value};
use skeg_registry::collection_of;

use super::Controls;

const MAX_SECONDS: i64 = 24 * 3600;
/// A CronJob may be due every minute.
const LONGEST_STEP: i64 = 60;
/// How long the controllers get for what has come due in one step. An operator that keeps them busy
/// must not keep the clock from moving.
const STEP_TIMEOUT: Duration = Duration::from_millis(500);

impl Controls {
    pub(super) async fn advance_clock(&self, body: &Value) -> Result<Value, Status> {
        let seconds = body["seconds"]
            .as_int()
            .filter(|it| (0..=MAX_SECONDS).contains(it));
        let refusal = || {
            Status::bad_request(format_args!(
                "give a whole number of seconds, from 0 to {MAX_SECONDS}, which is 24 hours"
            ))
        };
        let mut left = seconds.ok_or_else(refusal)?;
        let _alone = self.moving_clock.lock().await;
        while left > 0 {
            let step = left.min(self.step_seconds());
            self.registry.advance_clock(step);
            if let Some(clock) = &self.clock {
                clock
                    .advance(Duration::from_secs(step.unsigned_abs()))
                    .await;
                let idle = clock.idle(Duration::ZERO);
                tokio::time::timeout(STEP_TIMEOUT, idle)
                    .await
                    .unwrap_or_default();
            }
            left -= step;
        }
        Ok(value!({"now": (self.registry.now())}))
    }

    /// Simulated nodes have to renew their Leases on the way, or they would count as lost.
    fn step_seconds(&self) -> i64 {
        let nodes = collection_of(self.registry.store(), "", &NODES.plural).snapshot();
        if nodes.iter().next().is_none() {
            return LONGEST_STEP;
        }
        let grace = self.config.companions.node_grace_period.as_secs();
        (grace / 4).cast_signed().clamp(1, LONGEST_STEP)
    }
}
