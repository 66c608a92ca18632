//! The ordering guarantees of a StatefulSet: which pods may be created, updated or deleted now. It
//! is a pure function of the pods' states.

use std::collections::BTreeMap;
use std::ops::Range;

use skeg_release::{Feature, Release};
use skeg_schema::api::apps::v1::StatefulSetSpec;

use crate::workloads::pod_control::BURST_REPLICAS;
use crate::workloads::{Round, length, scaled_value};

/// What a StatefulSet's spec says about order.
pub(super) struct Rules {
    /// The ordinals that should have a pod.
    pub ordinals: Range<i64>,
    /// Whether the `podManagementPolicy` is `OrderedReady` rather than `Parallel`.
    is_ordered: bool,
    /// The lowest ordinal that a rolling update replaces. It is `None` for `OnDelete`.
    partition: Option<i64>,
    /// How many pods a rolling update may leave unavailable. It is `None` while the feature gate
    /// MaxUnavailableStatefulSet is off.
    max_unavailable: Option<usize>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct State {
    pub has_finished: bool,
    pub is_deleted: bool,
    pub is_running: bool,
    pub is_available: bool,
    pub is_up_to_date: bool,
    /// The pod is pending, and one of its PVCs is missing or has the wrong owner.
    pub lacks_claims: bool,
    /// The pod's labels, its volumes or the owners of its PVCs are not what the set calls for.
    pub needs_mending: bool,
    /// One of its PVCs would be deleted with an owner, though the retention policy now keeps it.
    pub has_endangered_claims: bool,
}

/// One thing to do for the pod with an ordinal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Create(i64),
    CreateClaims(i64),
    Update(i64),
    Delete(i64),
}

/// What to do, in the order of the fields. Nothing is scaled down unless all repairs succeed.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Plan {
    /// The steps for the ordinals that should have a pod.
    pub repairs: Vec<Step>,
    /// The surplus pods that may now be made the owners of their PVCs, which then go with them.
    pub condemned: Vec<i64>,
    /// The pods to delete, for a scale-down or a rolling update.
    pub deletions: Vec<i64>,
}

impl State {
    fn is_healthy(self) -> bool {
        self.is_running && self.is_available && !self.is_deleted
    }
}

impl Rules {
    pub(super) fn of(spec: StatefulSetSpec<'_>, release: Release) -> Self {
        let start = spec.ordinals().start().get();
        let strategy = spec.update_strategy();
        let limit = strategy.rolling_update().max_unavailable();
        let limit = length(scaled_value(limit, spec.replicas().get(), Round::Down)).max(1);
        Self {
            ordinals: start..start + spec.replicas().get(),
            is_ordered: spec.pod_management_policy() != "Parallel",
            partition: (strategy.r#type() != "OnDelete")
                .then(|| start + strategy.rolling_update().partition().get()),
            max_unavailable: release
                .is_enabled(Feature::MaxUnavailableStatefulSet)
                .then_some(limit),
        }
    }

    /// Plans one reconcile, like upstream's `updateStatefulSet`. `pods` is keyed by ordinal.
    pub(super) fn plan<Pod>(
        &self,
        pods: &BTreeMap<i64, Pod>,
        state: impl Fn(&Pod) -> State,
    ) -> Plan {
        let mut plan = Plan::default();
        let mut existing = pods.range(self.ordinals.clone()).peekable();
        for ordinal in self.ordinals.clone() {
            let pod = existing
                .next_if(|(found, _)| **found == ordinal)
                .map(|(_, pod)| state(pod));
            if let Some(step) = self.repair(ordinal, pod) {
                plan.repairs.push(step);
            }
            let blocks_the_rest = self.is_ordered && !pod.is_some_and(State::is_healthy);
            if plan.repairs.len() >= BURST_REPLICAS || blocks_the_rest {
                return plan;
            }
        }
        let outside = pods
            .range(..self.ordinals.start)
            .chain(pods.range(self.ordinals.end..));
        let surplus: Vec<_> = outside
            .rev()
            .map(|(&ordinal, pod)| (ordinal, state(pod)))
            .collect();
        plan.condemned = surplus
            .iter()
            .filter(|(_, pod)| pod.needs_mending)
            .map(|&(ordinal, _)| ordinal)
            .collect();
        if self.is_ordered
            && let Some(((highest, pod), lower)) = surplus.split_first()
        {
            // An unhealthy pod may be deleted only if no lower surplus pod is unhealthy too.
            let may_go = pod.is_healthy() || lower.iter().all(|(_, pod)| pod.is_healthy());
            if may_go && !pod.is_deleted {
                plan.deletions.push(*highest);
            }
            return plan;
        }
        let staying = surplus.iter().filter(|(_, pod)| !pod.is_deleted);
        plan.deletions
            .extend(staying.map(|&(ordinal, _)| ordinal).take(BURST_REPLICAS));
        let state_of = |ordinal| pods.get(&ordinal).map(&state);
        match self.max_unavailable {
            Some(limit) => plan
                .deletions
                .extend(self.to_update_within(limit, state_of)),
            None => plan.deletions.extend(self.next_to_update(state_of)),
        }
        plan
    }

    /// The batch in which a repair is made. Batches have 1, 2, 4… ordinals, so that a refusal that
    /// would meet all repairs costs only one request.
    pub(super) fn batch_of(&self, step: Step) -> u32 {
        let (Step::Create(ordinal)
        | Step::CreateClaims(ordinal)
        | Step::Update(ordinal)
        | Step::Delete(ordinal)) = step;
        (ordinal - self.ordinals.start + 1).ilog2()
    }

    fn repair(&self, ordinal: i64, pod: Option<State>) -> Option<Step> {
        let Some(pod) = pod else {
            return Some(Step::Create(ordinal));
        };
        if pod.has_finished {
            (!pod.is_deleted).then_some(Step::Delete(ordinal))
        } else if pod.lacks_claims {
            Some(Step::CreateClaims(ordinal))
        } else {
            (pod.needs_mending && (pod.is_healthy() || !self.is_ordered))
                .then_some(Step::Update(ordinal))
        }
    }

    /// The pod that a rolling update replaces next. It goes from the highest ordinal down, one
    /// healthy pod at a time.
    fn next_to_update(&self, state: impl Fn(i64) -> Option<State>) -> Option<i64> {
        for ordinal in (self.partition?..self.ordinals.end).rev() {
            let pod = state(ordinal)?;
            if !pod.is_up_to_date && !pod.has_finished && !pod.is_deleted {
                return Some(ordinal);
            }
            if !pod.is_healthy() {
                break;
            }
        }
        None
    }

    /// The pods that a rolling update replaces now, from the highest ordinal down, if `limit` pods
    /// may be unavailable. An outdated pod that is unavailable anyway costs nothing, and goes first.
    fn to_update_within(&self, limit: usize, state: impl Fn(i64) -> Option<State>) -> Vec<i64> {
        let Some(partition) = self.partition else {
            return Vec::new();
        };
        let is_healthy = |ordinal: &i64| state(*ordinal).is_some_and(State::is_healthy);
        let is_outdated = |ordinal: &i64| {
            state(*ordinal)
                .is_some_and(|pod| !pod.is_up_to_date && !pod.has_finished && !pod.is_deleted)
        };
        let unavailable = self
            .ordinals
            .clone()
            .filter(|ordinal| !is_healthy(ordinal))
            .count();
        let outdated = (partition..self.ordinals.end).rev().filter(is_outdated);
        let (mut healthy, mut chosen): (Vec<_>, Vec<_>) = outdated.partition(is_healthy);
        healthy.truncate(limit.saturating_sub(unavailable));
        chosen.append(&mut healthy);
        chosen
    }
}

#[cfg(test)]
mod tests {
    use super::Step::{Create, Delete, Update};
    use super::*;

    /// A letter for each ordinal: `n`ew, `o`ld, `s`tarting, `t`erminating, `f`inished, old and
    /// `b`roken, or `-` for none. A capital needs mending.
    fn plan(rules: &Rules, pods: &str) -> Plan {
        let state = |letter: &char| {
            let is = |letters: &str| letters.contains(letter.to_ascii_lowercase());
            State {
                has_finished: is("f"),
                is_deleted: is("t"),
                is_running: !is("f"),
                is_available: is("not"),
                is_up_to_date: is("nsf"),
                needs_mending: letter.is_uppercase(),
                ..State::default()
            }
        };
        rules.plan(
            &(0..)
                .zip(pods.chars())
                .filter(|(_, letter)| *letter != '-')
                .collect(),
            state,
        )
    }

    fn steps(rules: &Rules, pods: &str) -> Vec<Step> {
        let plan = plan(rules, pods);
        plan.repairs
            .into_iter()
            .chain(plan.deletions.into_iter().map(Delete))
            .collect()
    }

    #[test]
    fn pods_come_up_from_the_bottom_and_go_or_are_updated_from_the_top() {
        for (pods, ordered, parallel) in [
            ("", &[Create(0)][..], &[Create(0), Create(1), Create(2)][..]),
            ("ns", &[], &[Create(2)]),
            ("nf", &[Delete(1)], &[Delete(1), Create(2)]),
            ("nnnnn", &[Delete(4)], &[Delete(4), Delete(3)]),
            ("nnnnt", &[], &[Delete(3)]),
            ("nnnns", &[Delete(4)], &[Delete(4), Delete(3)]),
            ("nnnss", &[], &[Delete(4), Delete(3)]),
            ("ooo", &[Delete(2)], &[Delete(2)]),
            ("oot", &[], &[]),
            ("oos", &[], &[]),
            ("oon", &[Delete(1)], &[Delete(1)]),
            ("son", &[], &[Delete(1)]),
            ("onn", &[], &[]),
            ("NSN", &[Update(0)], &[Update(0), Update(1), Update(2)]),
        ] {
            let both = [true, false].map(|is_ordered| {
                steps(
                    &Rules {
                        ordinals: 0..3,
                        is_ordered,
                        partition: Some(1),
                        max_unavailable: None,
                    },
                    pods,
                )
            });
            assert_eq!(both, [ordered, parallel], "{pods}");
        }
    }

    #[test]
    fn a_rolling_update_leaves_at_most_max_unavailable_pods_unavailable() {
        for (pods, ordered, parallel) in [
            (
                "oooo",
                &[Delete(3), Delete(2)][..],
                &[Delete(3), Delete(2)][..],
            ),
            ("ooos", &[], &[Delete(2)]),
            ("oost", &[], &[]),
            ("obss", &[], &[Delete(1)]),
            ("oonn", &[Delete(1)], &[Delete(1)]),
            ("bonn", &[], &[Delete(1)]),
        ] {
            let both = [true, false].map(|is_ordered| {
                let rules = Rules {
                    ordinals: 0..4,
                    is_ordered,
                    partition: Some(1),
                    max_unavailable: Some(2),
                };
                steps(&rules, pods)
            });
            assert_eq!(both, [ordered, parallel], "{pods}");
        }
    }

    #[test]
    fn a_scale_down_that_has_to_wait_condemns_no_claim() {
        let rules = Rules {
            ordinals: 0..1,
            is_ordered: true,
            partition: None,
            max_unavailable: None,
        };
        assert_eq!(plan(&rules, "sNN"), Plan::default());
        assert_eq!(
            plan(&rules, "nNN"),
            Plan {
                repairs: vec![],
                condemned: vec![2, 1],
                deletions: vec![2]
            }
        );
    }

    #[test]
    fn ordinals_may_start_above_zero_and_updates_may_be_left_to_the_user() {
        let rules = Rules {
            ordinals: 1..3,
            is_ordered: true,
            partition: None,
            max_unavailable: None,
        };
        assert_eq!(
            ["oo", "ooo", "-oo"].map(|pods| steps(&rules, pods)),
            [vec![Create(2)], vec![Delete(0)], vec![]]
        );
    }
}
