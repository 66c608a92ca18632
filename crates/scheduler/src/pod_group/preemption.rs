//! Preemption for a PodGroup, which upstream calls workload-aware preemption. It treats the whole
//! cluster as a pod's preemption treats one node: it removes every pod of lower priority, places the
//! group, and reprieves as many of those pods as it can.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use skeg_client::Key;
use skeg_object::Str;
use skeg_schema::api::core::v1 as core;

use super::Gang;
use super::trial::Trial;
use crate::preemption::{breaks_budget, importance};
use crate::snapshot::pod::Pod;
use crate::{Candidate, Failure, Placement, Snapshot};

/// Pods that are preempted or spared together, each with its node: a single pod, or all pods of a
/// group whose `disruptionMode` is `all`.
type Unit = Vec<(Pod, Str)>;

/// The outcome of a group's preemption.
pub(super) enum Preemption {
    /// Another choice of nodes has turned out to need no victim. This has each member's outcome.
    Unneeded(Vec<Result<Arc<Placement>, Failure>>),
    /// The group stays pending for now.
    Pending {
        /// Upstream's words for it.
        message: String,
        /// The nominated node of each member.
        nominations: Vec<Option<Str>>,
        victims: Vec<(Key, Str)>,
    },
}

impl Gang<'_> {
    pub(super) fn preempt(
        &self,
        snapshot: &mut Snapshot,
        random: &mut fastrand::Rng,
    ) -> Preemption {
        let without_victims = |message: &str| Preemption::Pending {
            message: message.to_owned(),
            nominations: vec![None; self.members.len()],
            victims: Vec::new(),
        };
        let never_preempts = |member: &Candidate<'_>| {
            core::Pod::of(member.tree).spec().preemption_policy() == "Never"
        };
        if !self.group.may_preempt || self.members.iter().any(never_preempts) {
            return without_victims("not eligible due to preemptionPolicy=Never.");
        }
        if let Some(nominations) = self.nominations_in_progress(snapshot) {
            return Preemption::Pending {
                message: "ongoing preemption on nominated nodes".to_owned(),
                nominations,
                victims: Vec::new(),
            };
        }
        let units = self.possible_victims(snapshot);
        if units.is_empty() {
            return without_victims("No preemption victims found for incoming preemptor");
        }
        let mut trial = Trial::new(snapshot);
        for unit in &units {
            trial.remove(unit);
        }
        let outcomes = trial.place_all(self, random);
        if let Err(shortfall) = self.check_min_count(&outcomes) {
            return without_victims(&shortfall.to_string());
        }
        let placements: Vec<_> = outcomes
            .iter()
            .map(|outcome| outcome.as_ref().ok().cloned())
            .collect();
        // A later member can break the constraints of an earlier one. No pod could then be reprieved.
        if !self.all_still_fit(&mut trial, &placements, &Unit::new()) {
            return without_victims("the group's pods do not fit beside each other");
        }
        let victims = self.reprieve(&mut trial, &placements, &units);
        if victims.is_empty() {
            return Preemption::Unneeded(outcomes);
        }
        let node_of = |placement: Option<Arc<Placement>>| Some(placement?.node.clone());
        Preemption::Pending {
            message: format!(
                "found a placement for podgroup, preempting {} victims",
                victims.len()
            ),
            nominations: placements.into_iter().map(node_of).collect(),
            victims,
        }
    }

    /// Puts back each unit that leaves the members their places, and returns the other units' pods.
    fn reprieve(
        &self,
        trial: &mut Trial<'_>,
        placements: &[Option<Arc<Placement>>],
        units: &[Unit],
    ) -> Vec<(Key, Str)> {
        let mut victims = Vec::new();
        for unit in units {
            trial.restore(unit);
            if !self.all_still_fit(trial, placements, unit) {
                trial.remove(unit);
                victims.extend(
                    unit.iter()
                        .map(|(pod, _)| (pod.key.clone(), pod.uid.clone())),
                );
            }
        }
        victims
    }

    /// The members' nominated nodes, if earlier victims are still terminating on any of them.
    fn nominations_in_progress(&self, snapshot: &Snapshot) -> Option<Vec<Option<Str>>> {
        let hosts = || {
            self.members
                .iter()
                .map(|member| snapshot.nomination(&member.pod.key))
        };
        let mut pods = hosts().flatten().flat_map(|host| &host.pods);
        pods.any(|pod| pod.is_preempted && pod.priority < self.group.priority)
            .then(|| hosts().map(|host| Some(host?.name().into())).collect())
    }

    /// The units of lower priority, in the order of their reprieve: first those that a
    /// PodDisruptionBudget protects, and then the more important. At one priority, a group counts
    /// for more than a single pod, and a larger group for more than a smaller one.
    fn possible_victims(&self, snapshot: &Snapshot) -> Vec<Unit> {
        let mut units = Vec::new();
        let mut groups = BTreeMap::<&Key, Unit>::new();
        for host in snapshot.hosts() {
            for pod in host
                .pods
                .iter()
                .filter(|pod| snapshot.is_outranked(pod, self.group.priority))
            {
                let placed = (pod.clone(), Str::from(host.name()));
                match snapshot.disruption_group(pod) {
                    Some(group) => groups.entry(group).or_default().push(placed),
                    None => units.push(vec![placed]),
                }
            }
        }
        units.extend(groups.into_values());
        units.sort_by_cached_key(|unit| {
            let (first, _) = &unit[0];
            let earliest = unit.iter().map(|(pod, _)| importance(pod)).min();
            (
                Reverse((first.priority, first.group.is_some(), unit.len())),
                earliest,
            )
        });
        let mut spent = HashMap::new();
        let mut are_protected = Vec::new();
        for unit in &units {
            let breaking = unit
                .iter()
                .filter(|(pod, _)| breaks_budget(snapshot, pod, &mut spent));
            are_protected.push(breaking.count() > 0);
        }
        let mut ranked: Vec<_> = are_protected.into_iter().zip(units).collect();
        ranked.sort_by_key(|(is_protected, _)| !is_protected);
        ranked.into_iter().map(|(_, unit)| unit).collect()
    }

    /// Whether the members keep their places now that `unit` is back. Only those are checked whom
    /// it can affect, or all if it is empty.
    fn all_still_fit(
        &self,
        trial: &mut Trial<'_>,
        placements: &[Option<Arc<Placement>>],
        unit: &Unit,
    ) -> bool {
        let reaches_other_nodes = unit.iter().any(|(pod, _)| {
            !pod.family.required_anti_affinity.is_empty() || !pod.claims.is_empty()
        });
        self.members
            .iter()
            .zip(placements)
            .all(|(member, placement)| {
                let Some(placement) = placement else {
                    return true;
                };
                let is_affected = unit.is_empty()
                    || reaches_other_nodes
                    || depends_on_other_nodes(member)
                    || unit.iter().any(|(_, node)| *node == placement.node);
                !is_affected || trial.still_fits(member, placement)
            })
    }
}

fn depends_on_other_nodes(member: &Candidate<'_>) -> bool {
    let constraints = core::Pod::of(member.tree)
        .spec()
        .topology_spread_constraints();
    !member.pod.family.required_anti_affinity.is_empty() || !constraints.is_empty()
}
