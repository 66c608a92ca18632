//! The `PodTopologySpread` plugin. A `DoNotSchedule` constraint is a filter and a `ScheduleAnyway`
//! one is a score. A pod without constraints is scored by upstream's default ones.

use std::collections::{BTreeMap, HashMap};

use skeg_object::selector::{Operator, Requirement};
use skeg_schema::api::core::v1::{Pod, TopologySpreadConstraint};

use super::node_constraints::NodeConstraints;
use crate::reasons::{Reason, Verdict};
use crate::snapshot::family::{self, Family};
use crate::snapshot::{HOSTNAME, HostView, ZONE};
use crate::{Host, Snapshot};

/// The topology key and `maxSkew` of each default constraint.
const DEFAULTS: [(&str, i64); 2] = [(HOSTNAME, 3), (ZONE, 5)];

struct Constraint<'a> {
    /// The topology key.
    key: &'a str,
    max_skew: i64,
    min_domains: i64,
    /// The label selector, with `matchLabelKeys`. Without one, no pod matches.
    selector: Option<Vec<Requirement>>,
    honours_affinity: bool,
    honours_taints: bool,
}

/// A `DoNotSchedule` constraint, with the number of matching pods in each domain.
struct Hard<'a> {
    constraint: Constraint<'a>,
    counts: HashMap<&'a str, i64>,
    /// The count and name of the two emptiest domains, which upstream calls critical paths. Two are
    /// enough, as what is tried on one node changes only one domain.
    emptiest: Vec<(i64, &'a str)>,
    /// Whether the pending pod matches the constraint's own selector.
    counts_itself: bool,
}

/// The plugin's state for one pending pod.
pub(crate) struct PodTopologySpread<'a> {
    snapshot: &'a Snapshot,
    own: &'a Family,
    hard: Vec<Hard<'a>>,
    soft: Vec<Constraint<'a>>,
    /// Whether `soft` has the default constraints, which also score nodes that lack one of their
    /// labels.
    is_default: bool,
}

impl<'a> Constraint<'a> {
    fn new(given: TopologySpreadConstraint<'a>, own: &Family) -> Self {
        let same_labels = given.match_label_keys().strs().filter_map(|key| {
            Some(Requirement {
                key: key.into(),
                operator: Operator::In,
                values: vec![own.labels[key].as_str()?.into()],
            })
        });
        let selector = family::selector(given.label_selector());
        Self {
            key: given.topology_key().get(),
            max_skew: given.max_skew().get(),
            min_domains: given.min_domains().opt().unwrap_or(1),
            selector: selector.map(|selector| {
                selector
                    .requirements()
                    .iter()
                    .cloned()
                    .chain(same_labels)
                    .collect()
            }),
            honours_affinity: given.node_affinity_policy() != "Ignore",
            honours_taints: given.node_taints_policy() == "Honor",
        }
    }

    /// The default constraints, which spread the pods that share this pod's Services and its
    /// controller.
    fn defaults(pod: Pod<'_>, own: &Family, snapshot: &Snapshot) -> Vec<Self> {
        let objects = &snapshot.objects;
        let services = objects
            .services
            .in_namespace(&own.namespace)
            .map(|(_, selector)| selector);
        let controller = pod
            .metadata()
            .owner_references()
            .iter()
            .find(|owner| owner.controller().get());
        let controller = controller.and_then(|owner| {
            let table = match (owner.api_version().get(), owner.kind().get()) {
                ("v1", "ReplicationController") => &objects.replication_controllers,
                ("apps/v1", "ReplicaSet") => &objects.replica_sets,
                ("apps/v1", "StatefulSet") => &objects.stateful_sets,
                _ => return None,
            };
            table.get(&own.namespace, owner.name().get())
        });
        let selectors = services
            .filter(|selector| family::matches(selector, &own.labels))
            .chain(controller);
        let requirements: Vec<_> = selectors
            .flat_map(|selector| selector.requirements())
            .cloned()
            .collect();
        if requirements.is_empty() {
            return Vec::new();
        }
        let default = |(key, max_skew)| Self {
            key,
            max_skew,
            min_domains: 1,
            selector: Some(requirements.clone()),
            honours_affinity: true,
            honours_taints: false,
        };
        DEFAULTS.into_iter().map(default).collect()
    }

    fn matches(&self, family: &Family) -> bool {
        let is_met = |requirement: &Requirement| {
            requirement.accepts(family.labels[requirement.key.as_str()].as_str())
        };
        self.selector
            .as_ref()
            .is_some_and(|selector| selector.iter().all(is_met))
    }

    /// Whether a family's pods count toward the skew. Terminating pods do not, and an empty
    /// selector counts none.
    fn counts(&self, family: &Family) -> bool {
        !family.is_deleted
            && self.selector.as_ref().is_some_and(|all| !all.is_empty())
            && self.matches(family)
    }

    /// Whether a node is eligible, by the `nodeAffinityPolicy` and `nodeTaintsPolicy`.
    fn includes(&self, host: &Host, node_constraints: &NodeConstraints<'_>) -> bool {
        (!self.honours_affinity || host.is_in(&node_constraints.choice))
            && (!self.honours_taints || node_constraints.tolerates_taints(host))
    }

    fn counts_by_slot(&self, snapshot: &Snapshot, namespace: &str) -> Vec<i64> {
        let mut counts = vec![0; snapshot.slots().len()];
        let counted = snapshot
            .families
            .in_namespace(namespace)
            .filter(|members| self.counts(&members.family));
        for (host, count) in counted.flat_map(|members| snapshot.hosts_of(members)) {
            counts[host.slot] += count;
        }
        counts
    }
}

impl<'a> Hard<'a> {
    /// `hosts` are the nodes that have the topology keys of all the pod's hard constraints.
    fn new(
        constraint: Constraint<'a>,
        hosts: &[&'a Host],
        own: &Family,
        node_constraints: &NodeConstraints<'_>,
        snapshot: &Snapshot,
    ) -> Self {
        let by_slot = constraint.counts_by_slot(snapshot, &own.namespace);
        let mut counts = HashMap::<&str, i64>::new();
        for host in hosts
            .iter()
            .filter(|host| constraint.includes(host, node_constraints))
        {
            let domain = host.label(constraint.key).unwrap_or_default();
            *counts.entry(domain).or_default() += by_slot[host.slot];
        }
        let domains = || counts.iter().map(|(domain, count)| (*count, *domain));
        let first = domains().min();
        let second = domains().filter(|&domain| Some(domain) != first).min();
        Self {
            counts_itself: constraint.matches(own),
            emptiest: first.into_iter().chain(second).collect(),
            constraint,
            counts,
        }
    }
}

impl<'a> PodTopologySpread<'a> {
    pub(crate) fn new(
        pod: Pod<'a>,
        own: &'a Family,
        node_constraints: &NodeConstraints<'_>,
        snapshot: &'a Snapshot,
    ) -> Self {
        let given = pod.spec().topology_spread_constraints();
        let with_action = |action| -> Vec<_> {
            let matching = given
                .iter()
                .filter(|constraint| constraint.when_unsatisfiable() == action);
            matching
                .map(|constraint| Constraint::new(constraint, own))
                .collect()
        };
        let required = with_action("DoNotSchedule");
        let mut labelled = Vec::new();
        if !required.is_empty() {
            let has_all_keys =
                |host: &&Host| required.iter().all(|hard| host.label(hard.key).is_some());
            labelled.extend(snapshot.hosts().filter(has_all_keys));
        }
        let hard = required
            .into_iter()
            .map(|constraint| Hard::new(constraint, &labelled, own, node_constraints, snapshot));
        let soft = if given.is_empty() {
            Constraint::defaults(pod, own, snapshot)
        } else {
            with_action("ScheduleAnyway")
        };
        Self {
            snapshot,
            own,
            hard: hard.collect(),
            soft,
            is_default: given.is_empty(),
        }
    }

    pub(crate) fn filter(&self, view: HostView<'_>) -> Verdict {
        for Hard {
            constraint,
            counts,
            emptiest,
            counts_itself,
        } in &self.hard
        {
            let Some(domain) = view.host.label(constraint.key) else {
                return Err(vec![Reason::MissingTopologyLabel]);
            };
            let is_counted =
                |other: &Family| other.namespace == self.own.namespace && constraint.counts(other);
            let here = counts.get(domain).unwrap_or(&0)
                + view.change(|other| i64::from(is_counted(&other.family)));
            let elsewhere = emptiest
                .iter()
                .find(|(_, other)| *other != domain)
                .map_or(here, |(count, _)| *count);
            let least = if (counts.len() as i64) < constraint.min_domains {
                0
            } else {
                here.min(elsewhere)
            };
            let skew = here + i64::from(*counts_itself) - least;
            Reason::TopologySpread.unless(skew <= constraint.max_skew)?;
        }
        Ok(())
    }

    /// Whether a node has the labels that it needs to be scored.
    fn is_scored(&self, host: &Host) -> bool {
        self.is_default || self.soft.iter().all(|soft| host.label(soft.key).is_some())
    }

    /// From 0 to 100 for each node. The fewer matching pods are in a node's domains, the higher it
    /// scores.
    pub(crate) fn scores(
        &self,
        hosts: &[&Host],
        node_constraints: &NodeConstraints<'_>,
    ) -> Vec<i64> {
        if self.soft.is_empty() {
            return vec![0; hosts.len()];
        }
        // A node that is not scored has no sum, and gets 0.
        let mut crowding: Vec<_> = hosts
            .iter()
            .map(|host| self.is_scored(host).then_some(0.0))
            .collect();
        let scored: Vec<&Host> = hosts
            .iter()
            .copied()
            .filter(|host| self.is_scored(host))
            .collect();
        for constraint in &self.soft {
            let by_slot = constraint.counts_by_slot(self.snapshot, &self.own.namespace);
            // Each node is its own domain for the hostname, which needs no map.
            let mut by_domain = BTreeMap::new();
            let mut domains = scored.len();
            if constraint.key != HOSTNAME {
                by_domain = self.counts_by_domain(constraint, &scored, &by_slot, node_constraints);
                domains = by_domain.len();
            }
            // Where there are many domains, each has few pods, and so each pod weighs more.
            let weight = ((domains + 2) as f64).ln();
            for (host, sum) in scored.iter().zip(crowding.iter_mut().flatten()) {
                let Some(domain) = host.label(constraint.key) else {
                    continue;
                };
                let count = by_domain.get(domain).unwrap_or(&by_slot[host.slot]);
                *sum += *count as f64 * weight + (constraint.max_skew - 1) as f64;
            }
        }
        let rounded = || crowding.iter().map(|sum| sum.map(|sum| sum.round() as i64));
        let least = rounded().flatten().min().unwrap_or(0);
        let most = rounded().flatten().max().unwrap_or(0);
        let normalize = |sum| match sum {
            None => 0,
            Some(_) if most == 0 => 100,
            Some(sum) => 100 * (most + least - sum) / most,
        };
        rounded().map(normalize).collect()
    }

    /// The number of matching pods in the domain of each of `hosts`, on all of its eligible nodes.
    fn counts_by_domain<'h>(
        &self,
        constraint: &Constraint<'_>,
        hosts: &[&'h Host],
        by_slot: &[i64],
        node_constraints: &NodeConstraints<'_>,
    ) -> BTreeMap<&'h str, i64> {
        let mut by_domain = BTreeMap::new();
        for host in hosts {
            by_domain.insert(host.label(constraint.key).unwrap_or_default(), 0);
        }
        for (host, &count) in self.snapshot.slots().iter().zip(by_slot) {
            if count > 0
                && self.is_scored(host)
                && constraint.includes(host, node_constraints)
                && let Some(sum) = by_domain.get_mut(host.label(constraint.key).unwrap_or_default())
            {
                *sum += count;
            }
        }
        by_domain
    }
}
