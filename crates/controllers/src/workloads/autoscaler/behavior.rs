//! How far and how fast an autoscaler follows its metrics. Times are in seconds since 1970.

use skeg_schema::View;
use skeg_schema::api::autoscaling::v2::{HPAScalingRules, HorizontalPodAutoscalerSpec};

const DOWN_WINDOW_SECONDS: i64 = 300;
/// No window or period is longer.
const RETENTION_SECONDS: i64 = 3600;

/// Recent recommendations and changes of size, each with its time.
#[derive(Default)]
pub(super) struct Memory {
    wishes: Vec<(i64, i64)>,
    changes: Vec<(i64, i64)>,
}

fn since(notes: &[(i64, i64)], start: i64) -> impl Iterator<Item = i64> {
    notes
        .iter()
        .filter(move |(time, _)| *time > start)
        .map(|(_, number)| *number)
}

fn note(notes: &mut Vec<(i64, i64)>, now: i64, number: i64) {
    notes.retain(|(time, _)| *time > now - RETENTION_SECONDS);
    notes.push((now, number));
}

impl Memory {
    /// The size that is found counts as a recommendation, so that a restart shrinks nothing in
    /// haste.
    pub(super) fn begin(&mut self, now: i64, current: i64) {
        if self.wishes.is_empty() {
            self.wishes.push((now, current));
        }
    }

    pub(super) fn note_change(&mut self, now: i64, change: i64) {
        note(&mut self.changes, now, change);
    }

    /// Moves only as far as every recommendation within the window for that direction would.
    pub(super) fn stabilize(
        &mut self,
        spec: HorizontalPodAutoscalerSpec<'_>,
        now: i64,
        current: i64,
        wish: i64,
    ) -> i64 {
        let up = spec
            .behavior()
            .scale_up()
            .stabilization_window_seconds()
            .get();
        let down = spec
            .behavior()
            .scale_down()
            .stabilization_window_seconds()
            .opt()
            .unwrap_or(DOWN_WINDOW_SECONDS);
        let lowest = since(&self.wishes, now - up).fold(wish, i64::min);
        let highest = since(&self.wishes, now - down).fold(wish, i64::max);
        note(&mut self.wishes, now, wish);
        if spec.behavior().is_set() {
            current.clamp(lowest, highest)
        } else {
            highest
        }
    }

    /// The size within the bounds and rates, with the reason and message of the ScalingLimited
    /// condition.
    pub(super) fn limit(
        &self,
        spec: HorizontalPodAutoscalerSpec<'_>,
        now: i64,
        current: i64,
        wish: i64,
    ) -> (i64, &'static str, &'static str) {
        let behavior = spec.behavior();
        let least = spec.min_replicas().get();
        let most = spec.max_replicas().get();
        let (floor, ceiling) = match behavior.is_set() {
            true => (
                current - self.room(behavior.scale_down(), now, current, -1),
                current + self.room(behavior.scale_up(), now, current, 1),
            ),
            false => (0, (2 * current).max(4)),
        };
        if wish > ceiling && ceiling < most {
            (
                ceiling,
                "ScaleUpLimit",
                "the target would grow faster than is allowed",
            )
        } else if wish > most {
            (
                most,
                "TooManyReplicas",
                "the metrics ask for more than maxReplicas",
            )
        } else if wish < floor && floor > least {
            (
                floor,
                "ScaleDownLimit",
                "the target would shrink faster than is allowed",
            )
        } else if wish < least {
            (
                least,
                "TooFewReplicas",
                "the metrics ask for fewer than minReplicas",
            )
        } else {
            (
                wish,
                "DesiredWithinRange",
                "the desired count is within the acceptable range",
            )
        }
    }

    /// By how many pods the size may still move in the direction of `sign`.
    fn room(&self, rules: HPAScalingRules<'_>, now: i64, current: i64, sign: i64) -> i64 {
        let rooms = rules.policies().iter().map(|policy| {
            let moved: i64 = since(&self.changes, now - policy.period_seconds().get()).sum();
            let allowed = policy.value().get();
            (if policy.r#type() == "Percent" {
                ((current - moved) * allowed + 99) / 100
            } else {
                allowed
            }) - sign * moved
        });
        let room = match rules.select_policy().get() {
            "Disabled" => None,
            "Min" => rooms.min(),
            _ => rooms.max(),
        };
        room.unwrap_or(0).max(0)
    }
}
