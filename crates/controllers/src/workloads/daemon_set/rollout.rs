//! Decides which nodes get a pod of a DaemonSet now, and which pods are deleted, within the limits
//! of the update strategy. It is a pure function of the nodes and their pods.

use skeg_schema::api::apps::v1::DaemonSetSpec;

use crate::workloads::{Round, count, length, scaled_value};

/// Whether a node should run a daemon pod.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    /// The node must not have a pod.
    None,
    /// The node gets no new pod, but keeps one that it has.
    MayStay,
    /// The node should have a pod.
    Wanted,
}

/// A node, with its daemon pods in order of age.
pub(super) struct NodeState {
    pub fit: Fit,
    pub pods: Vec<DaemonPod>,
}

#[derive(Clone, Copy)]
pub(super) struct DaemonPod {
    /// How a [`Plan`] names this pod.
    pub index: usize,
    pub is_deleted: bool,
    pub has_finished: bool,
    pub is_ready: bool,
    pub is_available: bool,
    pub is_up_to_date: bool,
}

/// A DaemonSet's `updateStrategy`, with percentages resolved.
#[derive(Clone, Copy)]
pub(super) enum UpdateStrategy {
    OnDelete,
    /// `maxUnavailable`: this many nodes may be without an available pod.
    Unavailable(i64),
    /// `maxSurge`: this many nodes may have a new pod beside an available old one.
    Surge(i64),
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Plan {
    /// The indexes of the nodes that get a pod.
    pub create: Vec<usize>,
    /// The indexes of the pods to delete.
    pub delete: Vec<usize>,
}

impl NodeState {
    pub(super) fn wants_one(&self) -> bool {
        self.fit == Fit::Wanted
    }

    /// The active pods, if the node may have any.
    fn running(&self) -> impl Iterator<Item = &DaemonPod> {
        self.pods
            .iter()
            .filter(|pod| self.fit != Fit::None && !pod.is_deleted && !pod.has_finished)
    }
}

impl UpdateStrategy {
    pub(super) fn of(spec: DaemonSetSpec<'_>, nodes: i64) -> Self {
        let limits = spec.update_strategy().rolling_update();
        if spec.update_strategy().r#type() == "OnDelete" {
            return Self::OnDelete;
        }
        match scaled_value(limits.max_surge(), nodes.max(1), Round::Up) {
            0 => Self::Unavailable(scaled_value(limits.max_unavailable(), nodes, Round::Up).max(1)),
            surge => Self::Surge(surge),
        }
    }

    pub(super) fn plan(self, node_states: &[NodeState]) -> Plan {
        let mut plan = Plan::default();
        for state in node_states {
            let useless = state
                .pods
                .iter()
                .filter(|pod| !pod.is_deleted && (pod.has_finished || state.fit == Fit::None));
            plan.delete.extend(useless.map(|pod| pod.index));
        }
        match self {
            Self::OnDelete => plan.keep_one_each(node_states),
            Self::Unavailable(limit) => {
                plan.keep_one_each(node_states);
                plan.replace(node_states, limit);
            }
            Self::Surge(limit) => plan.surge(node_states, limit),
        }
        plan
    }
}

impl Plan {
    fn keep_one_each(&mut self, node_states: &[NodeState]) {
        for (index, state) in node_states.iter().enumerate() {
            if state.wants_one() && state.pods.is_empty() {
                self.create.push(index);
            }
            self.delete
                .extend(state.running().skip(1).map(|pod| pod.index));
        }
    }

    /// A rolling update without surge. It deletes all old pods that are unavailable, and available
    /// ones while `limit` allows.
    fn replace(&mut self, node_states: &[NodeState], limit: i64) {
        let is_down = |state: &&NodeState| {
            state
                .running()
                .next()
                .map_or(state.wants_one(), |pod| !pod.is_available)
        };
        let room = limit - count(node_states.iter().filter(is_down));
        let old = node_states
            .iter()
            .filter_map(|state| state.running().next())
            .filter(|pod| !pod.is_up_to_date);
        let (available, unavailable): (Vec<&DaemonPod>, Vec<_>) =
            old.partition(|pod| pod.is_available);
        self.delete.extend(unavailable.iter().map(|pod| pod.index));
        self.delete
            .extend(available.iter().take(length(room)).map(|pod| pod.index));
    }

    /// A rolling update with surge. It starts new pods beside old ones, and deletes an old pod once
    /// its successor is available.
    fn surge(&mut self, node_states: &[NodeState], limit: i64) {
        let mut room = limit;
        // The nodes that get a new pod if there is room to surge.
        let mut waiting = Vec::new();
        // The available old pods on nodes that may keep a pod, but get no new one.
        let mut stranded = Vec::new();
        for (index, state) in node_states.iter().enumerate() {
            let (new, old): (Vec<&DaemonPod>, Vec<_>) =
                state.running().partition(|pod| pod.is_up_to_date);
            self.delete.extend(
                new.iter()
                    .skip(1)
                    .chain(old.iter().skip(1))
                    .map(|pod| pod.index),
            );
            let may_get_pod = state.wants_one() && !state.pods.iter().any(|pod| pod.has_finished);
            match (new.first(), old.first()) {
                (Some(new), Some(old)) if new.is_available || !old.is_ready => {
                    self.delete.push(old.index)
                }
                (Some(_), Some(_)) => room -= 1,
                (None, Some(old)) if !state.wants_one() && old.is_available => {
                    stranded.push(old.index)
                }
                (None, Some(old)) if !state.wants_one() => self.delete.push(old.index),
                (None, Some(old)) if may_get_pod && old.is_available => waiting.push(index),
                (None, Some(_)) if !may_get_pod => room -= 1,
                (None, _) if may_get_pod => self.create.push(index),
                _ => {}
            }
        }
        self.create.extend(waiting.into_iter().take(length(room)));
        let has_available_pod = |state: &&NodeState| state.running().any(|pod| pod.is_available);
        let available = count(node_states.iter().filter(has_available_pod));
        let desired = count(node_states.iter().filter(|state| state.wants_one()));
        self.delete
            .extend(stranded.into_iter().take(length(available - desired)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A word for each node: `+` if it wants a pod, `=` if one may stay or `!`, then a letter for
    /// each pod: `n`ew, `s`tarting, `o`ld, `b`roken and old, `t`erminating, `f`inished. A pod's
    /// index is ten times its node's, onward.
    fn node_states(text: &str) -> Vec<NodeState> {
        let pod = |(index, letter)| DaemonPod {
            index,
            is_deleted: letter == 't',
            has_finished: letter == 'f',
            is_ready: "not".contains(letter),
            is_available: "not".contains(letter),
            is_up_to_date: "nsf".contains(letter),
        };
        let state = |(node, word): (usize, &str)| NodeState {
            fit: [Fit::None, Fit::MayStay, Fit::Wanted]["!=+".find(&word[..1]).unwrap()],
            pods: (node * 10..).zip(word[1..].chars()).map(pod).collect(),
        };
        text.split(' ').enumerate().map(state).collect()
    }

    #[test]
    fn each_node_comes_to_have_one_new_pod_within_the_limits() {
        for (limits, text, create, delete) in [
            (
                UpdateStrategy::OnDelete,
                "+ = ! +o =o !o +t",
                &[0][..],
                &[50][..],
            ),
            (UpdateStrategy::OnDelete, "+f +nn", &[], &[0, 11]),
            (UpdateStrategy::Unavailable(2), "+o +o +o", &[], &[0, 10]),
            (UpdateStrategy::Unavailable(2), "+t +o +o", &[], &[10]),
            (UpdateStrategy::Unavailable(2), "+s + +o", &[1], &[]),
            (UpdateStrategy::Unavailable(1), "+o +b +b", &[], &[10, 20]),
            (UpdateStrategy::Surge(1), "+o +o +b +t", &[2, 3, 0], &[]),
            (UpdateStrategy::Surge(1), "+os +o", &[], &[]),
            (UpdateStrategy::Surge(1), "+of +o", &[], &[1]),
            (UpdateStrategy::Surge(1), "+on +o +bs", &[1], &[0, 20]),
            (UpdateStrategy::Surge(1), "+n =o =b", &[], &[20, 10]),
            (UpdateStrategy::Surge(1), "+s =o", &[], &[]),
        ] {
            assert_eq!(
                limits.plan(&node_states(text)),
                Plan {
                    create: create.into(),
                    delete: delete.into()
                },
                "{text}"
            );
        }
    }
}
