//! Which of a StatefulSet's pods may be made or deleted now.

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

#[derive(Clone, Copy)]
pub(super) struct State {
    pub has_finished: bool,
    pub is_deleted: bool,
    pub is_available: bool,
    pub is_up_to_date: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Create(i64),
    Delete(i64),
    /// Deletes a pod that has finished.
    Replace(i64),
}

impl State {
    fn serves(self) -> bool {
        self.is_available && !self.is_deleted && !self.has_finished
    }
}

impl Rules {
    pub(super) fn of(spec: StatefulSetSpec<'_>) -> Self {
        let (start, strategy) = (spec.ordinals().start().get(), spec.update_strategy());
        Self {
            ordinals: start..start + spec.replicas().get(),
            is_ordered: spec.pod_management_policy() != "Parallel",
            partition: (strategy.r#type() != "OnDelete").then(|| start + strategy.rolling_update().partition().get()),
        }
    }

    pub(super) fn steps(&self, pods: &BTreeMap<i64, State>) -> Vec<Step> {
        let serves = |ordinal: &i64| pods.get(ordinal).is_some_and(|pod| pod.serves());
        let repair = |ordinal| match pods.get(&ordinal) {
            None => Some(Step::Create(ordinal)),
            Some(pod) => (pod.has_finished && !pod.is_deleted).then_some(Step::Replace(ordinal)),
        };
        let delete = |ordinal: i64| pods.get(&ordinal).filter(|pod| !pod.is_deleted).map(|_| Step::Delete(ordinal));
        let mut surplus = pods.keys().rev().copied().filter(|ordinal| !self.ordinals.contains(ordinal));
        // Updates go from the top, one at a time.
        let mut updatable = self.partition.into_iter().flat_map(|partition| (partition..self.ordinals.end).rev());
        let outdated = |ordinal: &i64| pods.get(ordinal).is_some_and(|pod| !pod.is_up_to_date && !pod.has_finished);
        let update = updatable.find(|ordinal| outdated(ordinal) || !serves(ordinal)).filter(outdated).and_then(delete);
        if !self.is_ordered {
            return surplus
                .filter_map(delete)
                .chain(update)
                .chain(self.ordinals.clone().filter_map(repair))
                .take(BURST)
                .collect();
        }
        Vec::from_iter(match (self.ordinals.clone().find(|ordinal| !serves(ordinal)), surplus.next()) {
            (Some(first), _) => repair(first),
            // A pod that is down may go only if no lower one is down too.
            (None, Some(last)) => delete(last).filter(|_| serves(&last) || surplus.all(|ordinal| serves(&ordinal))),
            (None, None) => update,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Step::{Create, Delete, Replace};
    use super::*;

    /// A letter for each ordinal: `n`ew, `o`ld, `s`tarting, `t`erminating, `f`inished, or `-` for none.
    fn steps(rules: &Rules, pods: &str) -> Vec<Step> {
        let state = |letter| State {
            has_finished: letter == 'f',
            is_deleted: letter == 't',
            is_available: "not".contains(letter),
            is_up_to_date: "nsf".contains(letter),
        };
        let pods = (0..).zip(pods.chars()).filter(|(_, letter)| *letter != '-');
        rules.steps(&pods.map(|(ordinal, letter)| (ordinal, state(letter))).collect())
    }

    #[test]
    fn pods_come_up_from_the_bottom_and_go_or_are_updated_from_the_top() {
        for (pods, ordered, parallel) in [
            ("", &[Create(0)][..], &[Create(0), Create(1), Create(2)][..]),
            ("ns", &[], &[Create(2)]),
            ("nf", &[Replace(1)], &[Replace(1), Create(2)]),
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
        ] {
            let both =
                [true, false].map(|is_ordered| steps(&Rules { ordinals: 0..3, is_ordered, partition: Some(1) }, pods));
            assert_eq!(both, [ordered, parallel], "{pods}");
        }
    }

    #[test]
    fn ordinals_may_start_above_zero_and_updates_may_be_left_to_the_user() {
        let rules = Rules { ordinals: 1..3, is_ordered: true, partition: None };
        assert_eq!(["oo", "ooo", "-oo"].map(|pods| steps(&rules, pods)), [vec![Create(2)], vec![Delete(0)], vec![]]);
    }
}
