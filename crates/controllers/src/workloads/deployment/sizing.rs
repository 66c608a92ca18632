//! The arithmetic of rolling updates within `maxSurge` and `maxUnavailable`, and of proportional
//! scaling: how many pods each ReplicaSet of a Deployment should have next. Every slice of sizes is
//! in order of age, the oldest first.

use std::cmp::Reverse;

use skeg_schema::api::apps::v1::DeploymentSpec;

use crate::workloads::{Round, scaled_value};

/// What a Deployment's spec asks for, with percentages resolved.
#[derive(Clone, Copy, Debug)]
pub(super) struct Goal {
    pub replicas: i64,
    /// Whether the strategy is `RollingUpdate` rather than `Recreate`.
    pub is_rolling: bool,
    /// `maxSurge`
    pub surge: i64,
    /// `maxUnavailable`
    pub unavailable: i64,
}

/// The numbers of one ReplicaSet.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Size {
    /// Its `spec.replicas`, which the functions here change.
    pub wanted: i64,
    pub available: i64,
    /// The Deployment's replicas when this set was last scaled.
    pub desired: Option<i64>,
    /// The same, plus `maxSurge`.
    pub max_replicas: Option<i64>,
}

impl Size {
    /// Whether the set was last scaled for a Deployment of another size.
    pub(super) fn is_for_other_than(self, replicas: i64) -> bool {
        self.desired.is_some_and(|desired| desired != replicas)
    }
}

fn total(sizes: &[Size]) -> i64 {
    sizes.iter().map(|size| size.wanted).sum()
}

impl Goal {
    pub(super) fn of(spec: DeploymentSpec<'_>) -> Self {
        let replicas = spec.replicas().get();
        let limits = spec.strategy().rolling_update();
        let is_rolling = spec.strategy().r#type() != "Recreate";
        let surge = scaled_value(limits.max_surge(), replicas, Round::Up)
            .min(i64::from(i32::MAX) - replicas);
        // Two percentages may both round to 0, which would allow no step. One pod may then be
        // unavailable.
        let least = i64::from(is_rolling && surge == 0);
        let unavailable = scaled_value(limits.max_unavailable(), replicas, Round::Down)
            .max(least)
            .min(replicas);
        Self {
            replicas,
            is_rolling,
            surge,
            unavailable,
        }
    }

    /// The size to which the latest set may grow from `size`, while all sets together have `total`.
    pub(super) fn grown(self, size: i64, total: i64) -> i64 {
        if self.is_rolling {
            self.replicas
                .min(size + (self.replicas + self.surge - total).max(0))
        } else {
            self.replicas
        }
    }

    /// One step of a rollout. It scales the latest set up, or else the others down as far as
    /// `maxUnavailable` allows.
    pub(super) fn roll(self, sizes: &mut [Size], latest: usize) {
        let grown = self.grown(sizes[latest].wanted, total(sizes));
        if std::mem::replace(&mut sizes[latest].wanted, grown) != grown {
            return;
        }
        let needed = self.replicas - self.unavailable;
        let mut room = total(sizes) - needed - (sizes[latest].wanted - sizes[latest].available);
        let mut spare = sizes.iter().map(|size| size.available).sum::<i64>() - needed;
        let old = (0..sizes.len()).filter(|&index| index != latest);
        // Unavailable pods go first, or they could block the rollout for ever.
        for index in old.clone() {
            let cut = (sizes[index].wanted - sizes[index].available)
                .min(room)
                .max(0);
            sizes[index].wanted -= cut;
            room -= cut;
        }
        for index in old {
            let cut = sizes[index].wanted.min(spare).max(0);
            sizes[index].wanted -= cut;
            spare -= cut;
        }
    }

    /// Follows a change of `spec.replicas` without advancing the rollout, like upstream's `scale`.
    pub(super) fn resize(self, sizes: &mut [Size], latest: Option<usize>) {
        let active: Vec<_> = (0..sizes.len())
            .filter(|&index| sizes[index].wanted > 0)
            .collect();
        let is_saturated = |size: Size| {
            size.wanted == self.replicas
                && size.available == self.replicas
                && size.desired == Some(self.replicas)
        };
        if active.len() <= 1 {
            let only = active
                .first()
                .copied()
                .or(latest)
                .or(sizes.len().checked_sub(1));
            if let Some(index) = only {
                sizes[index].wanted = self.replicas;
            }
        } else if latest.is_some_and(|latest| is_saturated(sizes[latest])) {
            for index in active.into_iter().filter(|&index| Some(index) != latest) {
                sizes[index].wanted = 0;
            }
        } else if self.is_rolling {
            self.scale_proportionally(sizes, active);
        }
    }

    /// Scales each active set in proportion. What rounding leaves over goes to the largest.
    fn scale_proportionally(self, sizes: &mut [Size], mut active: Vec<usize>) {
        let before = total(sizes);
        let allowed = if self.replicas > 0 {
            self.replicas + self.surge
        } else {
            0
        };
        if allowed == before {
            return;
        }
        let mut left = allowed - before;
        let grows = left > 0;
        // Among sets of one size, the newest grows first and the oldest shrinks first.
        if grows {
            active.reverse();
        }
        active.sort_by_key(|&index| Reverse(sizes[index].wanted));
        for &index in &active {
            let size = &mut sizes[index];
            let allowed_before = size.max_replicas.filter(|&max| max > 0).unwrap_or(before);
            let scaled =
                (size.wanted as f64 * allowed as f64 / allowed_before as f64).round() as i64;
            let fair = scaled - size.wanted;
            let change = if grows {
                fair.min(left)
            } else {
                fair.max(left)
            };
            size.wanted += change;
            left -= change;
        }
        sizes[active[0]].wanted = (sizes[active[0]].wanted + left).max(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOAL: Goal = Goal {
        replicas: 10,
        is_rolling: true,
        surge: 3,
        unavailable: 2,
    };

    /// The sizes after a step, from pairs of wanted and available pods. The last set is the latest.
    fn after(pairs: &[(i64, i64)], step: impl Fn(&mut [Size], usize)) -> Vec<i64> {
        let size = |&(wanted, available)| Size {
            wanted,
            available,
            desired: Some(10),
            max_replicas: Some(13),
        };
        let mut sizes: Vec<_> = pairs.iter().map(size).collect();
        step(&mut sizes, pairs.len() - 1);
        sizes.iter().map(|size| size.wanted).collect()
    }

    #[test]
    fn a_rollout_stays_within_the_surge_and_keeps_enough_pods_available() {
        for (before, expected) in [
            (&[(10, 10), (0, 0)][..], &[10, 3][..]),
            (&[(10, 10), (3, 0)], &[8, 3]),
            (&[(8, 8), (3, 0)], &[8, 5]),
            (&[(8, 8), (5, 0)], &[8, 5]),
            (&[(8, 8), (5, 5)], &[3, 5]),
            (&[(10, 0), (3, 0)], &[8, 3]),
            (&[(8, 8), (5, 0), (0, 0)], &[8, 0, 0]),
            (&[(0, 0), (12, 12)], &[0, 10]),
        ] {
            assert_eq!(
                after(before, |sizes, latest| GOAL.roll(sizes, latest)),
                expected,
                "{before:?}"
            );
        }
    }

    #[test]
    fn scaling_during_a_rollout_keeps_the_proportions() {
        for (before, replicas, expected) in [
            ([(8, 8), (5, 0)], 15, [11, 7]),
            ([(8, 8), (5, 0)], 4, [4, 3]),
            ([(8, 8), (5, 0)], 0, [0, 0]),
            ([(10, 10), (0, 0)], 7, [7, 0]),
            ([(0, 0), (0, 0)], 7, [0, 7]),
            ([(3, 3), (10, 10)], 10, [0, 10]),
        ] {
            let resize =
                |sizes: &mut [Size], latest| Goal { replicas, ..GOAL }.resize(sizes, Some(latest));
            assert_eq!(after(&before, resize), expected, "{before:?} to {replicas}");
        }
    }
}
