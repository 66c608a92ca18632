//! The plugins that compare a pod with the Node object alone: `NodeUnschedulable`,
//! `TaintToleration` and `NodeAffinity`, and Skeg's own rule for simulated nodes.

use std::sync::LazyLock;

use skeg_kinds::placement::{RequiredNodeAffinity, Term};
use skeg_kinds::simulation::{MARK, asks_for_simulation};
use skeg_kinds::taints::{UNSCHEDULABLE, tolerates};
use skeg_object::{Value, value};
use skeg_schema::api::core::v1::{PodSpec, Taint, Toleration};

use crate::Host;
use crate::reasons::{Reason, Verdict};

static CORDON: LazyLock<Value> =
    LazyLock::new(|| value!({"key": UNSCHEDULABLE, "effect": "NoSchedule"}));

/// Finds the toleration that lets a pod onto a cordoned node, if it has one.
pub fn cordon_toleration(spec: PodSpec<'_>) -> Option<Toleration<'_>> {
    spec.tolerations()
        .iter()
        .find(|&toleration| tolerates(toleration, Taint::of(&CORDON)))
}

/// What a pod asks of a node.
pub(crate) struct NodeConstraints<'a> {
    /// Its `nodeSelector` and required node affinity.
    pub choice: RequiredNodeAffinity,
    pub cordon_toleration: Option<Toleration<'a>>,
    /// Its preferred node affinity terms, with their weights.
    preferred: Vec<(Term, i64)>,
    tolerations: Vec<Toleration<'a>>,
    asks_for_simulation: bool,
}

impl<'a> NodeConstraints<'a> {
    pub(crate) fn new(spec: PodSpec<'a>) -> Self {
        let preferred = spec
            .affinity()
            .node_affinity()
            .preferred_during_scheduling_ignored_during_execution()
            .iter();
        Self {
            choice: RequiredNodeAffinity::of_pod(spec),
            cordon_toleration: cordon_toleration(spec),
            preferred: preferred
                .map(|term| (Term::new(term.preference()), term.weight().get()))
                .collect(),
            tolerations: spec.tolerations().iter().collect(),
            asks_for_simulation: asks_for_simulation(spec),
        }
    }

    pub(crate) fn filter(&self, host: &Host) -> Verdict {
        Reason::Unschedulable.unless(!host.node.is_cordoned || self.cordon_toleration.is_some())?;
        Reason::UntoleratedTaint.unless(self.tolerates_taints(host))?;
        Reason::NodeAffinity.unless(host.is_in(&self.choice))
    }

    /// Keeps ordinary pods off simulated nodes in a cluster with real ones. It does not wait for
    /// the simulator to taint its nodes, which happens a moment after a real one has joined.
    pub(crate) fn filter_simulated(&self, host: &Host, has_real_nodes: bool) -> Verdict {
        let is_reserved = || has_real_nodes || host.node.taints().any(|taint| taint.key() == MARK);
        let fits = self.asks_for_simulation || !host.node.is_simulated || !is_reserved();
        Reason::Simulated.unless(fits)
    }

    fn toleration(&self, taint: Taint<'_>) -> Option<Toleration<'a>> {
        self.tolerations
            .iter()
            .copied()
            .find(|&toleration| tolerates(toleration, taint))
    }

    pub(crate) fn tolerates_taints(&self, host: &Host) -> bool {
        host.node.taints().all(|taint| {
            let is_asked_for = self.asks_for_simulation && taint.key() == MARK;
            is_asked_for || taint.effect() == "PreferNoSchedule" || self.toleration(taint).is_some()
        })
    }

    /// The number of `PreferNoSchedule` taints that the pod does not tolerate.
    pub(crate) fn untolerated_soft_taints(&self, host: &Host) -> i64 {
        let soft = host
            .node
            .taints()
            .filter(|taint| taint.effect() == "PreferNoSchedule");
        soft.filter(|&taint| self.toleration(taint).is_none())
            .count() as i64
    }

    /// The sum of the weights of the preferred terms that the node matches.
    pub(crate) fn preference(&self, host: &Host) -> i64 {
        let met = self
            .preferred
            .iter()
            .filter(|(term, _)| term.matches(host.name(), &host.node.labels));
        met.map(|(_, weight)| weight).sum()
    }
}
