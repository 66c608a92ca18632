//! Which of a StatefulSet's pods may be made, mended or deleted now.

use std::collections::BTreeMap;
use std::ops::Range;

use skeg_schema::api::apps::v1::StatefulSetSpec;

use crate::workloads::keeper::BURST;

pub(super) struct Rules {
    pub ordinals: Range<i64>,
    is_ordered: bool,
    /// The lowest ordinal that is updated unasked, if any is.
    partition: Option<i64>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct State {
    pub has_finished: bool,
    pub is_deleted: bool,
    pub is_running: bool,
    pub is_available: bool,
    pub is_up_to_date: bool,
    /// It is pending, and one of its claims is missing or has the wrong owner.
    pub lacks_claims: bool,
    /// Its labels, its volumes or the owners of its claims are not what the set calls for.
    pub needs_mending: bool,
    /// One of its claims would go with an owner, though the retention policy now keeps it.
    pub has_endangered_claims: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Create(i64),
    CreateClaims(i64),
    Mend(i64),
    Delete(i64),
}

/// What to do, in this order. Nothing is given up unless all the repairs succeed.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Plan {
    /// For the pods that the set wants.
    pub repairs: Vec<Step>,
    /// The surplus pods whose claims may now be handed to them, and so go with them.
    pub condemned: Vec<i64>,
    pub deletions: Vec<i64>,
}

impl State {
    fn serves(self) -> bool {
        self.is_running && self.is_available && !self.is_deleted
    }
}

impl Rules {
    pub(super) fn of(spec: StatefulSetSpec<'_>) -> Self {
        let start = spec.ordinals().start().get();
        let strategy = spec.update_strategy();
        Self {
            ordinals: start..start + spec.replicas().get(),
            is_ordered: spec.pod_management_policy() != "Parallel",
            partition: (strategy.r#type() != "OnDelete")
                .then(|| start + strategy.rolling_update().partition().get()),
        }
    }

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
            plan.repairs.extend(self.repair(ordinal, pod));
            if plan.repairs.len() >= BURST || (self.is_ordered && !pod.is_some_and(State::serves)) {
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
        if let Some(((last, pod), lower)) = surplus.split_first().filter(|_| self.is_ordered) {
            // A pod that is down may go only if no lower one is down too.
            let may_go = pod.serves() || lower.iter().all(|(_, pod)| pod.serves());
            plan.deletions
                .extend((may_go && !pod.is_deleted).then_some(*last));
            return plan;
        }
        let staying = surplus.iter().filter(|(_, pod)| !pod.is_deleted);
        plan.deletions
            .extend(staying.map(|&(ordinal, _)| ordinal).take(BURST));
        plan.deletions
            .extend(self.next_to_update(|ordinal| pods.get(&ordinal).map(&state)));
        plan
    }

    /// Repairs are made in batches of 1, 2, 4… ordinals, so that a refusal that would meet them all
    /// costs only one.
    pub(super) fn batch_of(&self, step: Step) -> u32 {
        let (Step::Create(ordinal)
        | Step::CreateClaims(ordinal)
        | Step::Mend(ordinal)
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
            (pod.needs_mending && (pod.serves() || !self.is_ordered)).then_some(Step::Mend(ordinal))
        }
    }

    /// Updates go from the top, one at a time.
    fn next_to_update(&self, state: impl Fn(i64) -> Option<State>) -> Option<i64> {
        for ordinal in (self.partition?..self.ordinals.end).rev() {
            let pod = state(ordinal)?;
            if !pod.is_up_to_date && !pod.has_finished && !pod.is_deleted {
                return Some(ordinal);
            }
            if !pod.serves() {
                break;
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::Step::{Create, Delete, Mend};
    use super::*;

    /// A letter for each ordinal: `n`ew, `o`ld, `s`tarting, `t`erminating, `f`inished, or `-` for
    /// none. A capital needs mending.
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
            ("NSN", &[Mend(0)], &[Mend(0), Mend(1), Mend(2)]),
        ] {
            let both = [true, false].map(|is_ordered| {
                steps(
                    &Rules {
                        ordinals: 0..3,
                        is_ordered,
                        partition: Some(1),
                    },
                    pods,
                )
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
        };
        assert_eq!(
            ["oo", "ooo", "-oo"].map(|pods| steps(&rules, pods)),
            [vec![Create(2)], vec![Delete(0)], vec![]]
        );
    }
}
