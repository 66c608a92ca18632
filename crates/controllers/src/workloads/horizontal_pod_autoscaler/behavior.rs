//! An HPA's `behavior`: the stabilization windows and scaling policies that limit how far and how
//! fast it follows its metrics. Times are in seconds since 1970.

use skeg_schema::View;
use skeg_schema::api::autoscaling::v2::{HPAScalingRules, HorizontalPodAutoscalerSpec};

/// The default stabilization window for scaling down.
const DOWN_WINDOW_SECONDS: i64 = 300;
/// No window or period can be longer than this.
const RETENTION_SECONDS: i64 = 3600;

/// What one HPA has lately recommended and done.
#[derive(Default)]
pub(super) struct ScaleHistory {
    recommendations: Timeline,
    /// Each change of size, which is negative for a scale-down.
    changes: Timeline,
}

/// Numbers, each after the time at which it was recorded.
#[derive(Default)]
struct Timeline(Vec<(i64, i64)>);

/// A size within the HPA's limits, with the reason and message of its `ScalingLimited` condition.
pub(super) struct Limited {
    pub replicas: i64,
    pub reason: &'static str,
    pub message: &'static str,
}

impl Timeline {
    fn since(&self, start: i64) -> impl Iterator<Item = i64> {
        self.0
            .iter()
            .filter(move |(time, _)| *time > start)
            .map(|(_, number)| *number)
    }

    fn record(&mut self, now: i64, number: i64) {
        self.0.retain(|(time, _)| *time > now - RETENTION_SECONDS);
        self.0.push((now, number));
    }
}

impl ScaleHistory {
    /// Counts the current size as the first recommendation, so that nothing is scaled down in haste
    /// after a restart.
    pub(super) fn begin(&mut self, now: i64, current: i64) {
        if self.recommendations.0.is_empty() {
            self.recommendations.record(now, current);
        }
    }

    pub(super) fn record_change(&mut self, now: i64, change: i64) {
        self.changes.record(now, change);
    }

    /// Records a recommendation. Returns the size that every recommendation in the stabilization
    /// window for that direction would allow.
    pub(super) fn stabilize(
        &mut self,
        spec: HorizontalPodAutoscalerSpec<'_>,
        now: i64,
        current: i64,
        recommended: i64,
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
        let lowest = self
            .recommendations
            .since(now - up)
            .fold(recommended, i64::min);
        let highest = self
            .recommendations
            .since(now - down)
            .fold(recommended, i64::max);
        self.recommendations.record(now, recommended);
        if spec.behavior().is_set() {
            current.clamp(lowest, highest)
        } else {
            highest
        }
    }

    /// Keeps a size within `minReplicas`, `maxReplicas` and the scaling policies.
    pub(super) fn limit(
        &self,
        spec: HorizontalPodAutoscalerSpec<'_>,
        now: i64,
        current: i64,
        recommended: i64,
    ) -> Limited {
        let behavior = spec.behavior();
        let min_replicas = spec.min_replicas().get();
        let max_replicas = spec.max_replicas().get();
        // Without a `behavior`, one step may double the size, and has no lower limit.
        let mut floor = 0;
        let mut ceiling = (2 * current).max(4);
        if behavior.is_set() {
            floor = current - self.room(behavior.scale_down(), now, current, -1);
            ceiling = current + self.room(behavior.scale_up(), now, current, 1);
        }
        let limited = |replicas, reason, message| Limited {
            replicas,
            reason,
            message,
        };
        if recommended > ceiling && ceiling < max_replicas {
            limited(
                ceiling,
                "ScaleUpLimit",
                "the target would grow faster than is allowed",
            )
        } else if recommended > max_replicas {
            limited(
                max_replicas,
                "TooManyReplicas",
                "the metrics ask for more than maxReplicas",
            )
        } else if recommended < floor && floor > min_replicas {
            limited(
                floor,
                "ScaleDownLimit",
                "the target would shrink faster than is allowed",
            )
        } else if recommended < min_replicas {
            limited(
                min_replicas,
                "TooFewReplicas",
                "the metrics ask for fewer than minReplicas",
            )
        } else {
            limited(
                recommended,
                "DesiredWithinRange",
                "the desired count is within the acceptable range",
            )
        }
    }

    /// By how many pods the size may still move. `sign` is 1 for up, and -1 for down.
    fn room(&self, rules: HPAScalingRules<'_>, now: i64, current: i64, sign: i64) -> i64 {
        let rooms = rules.policies().iter().map(|policy| {
            let moved: i64 = self
                .changes
                .since(now - policy.period_seconds().get())
                .sum();
            let mut allowed = policy.value().get();
            if policy.r#type() == "Percent" {
                let at_start_of_period = current - moved;
                allowed = (at_start_of_period * allowed + 99) / 100;
            }
            allowed - sign * moved
        });
        let room = match rules.select_policy().get() {
            "Disabled" => None,
            "Min" => rooms.min(),
            _ => rooms.max(),
        };
        room.unwrap_or(0).max(0)
    }
}
