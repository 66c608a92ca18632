//! Topology spread constraints, and the default ones of pods that have none.

use std::collections::HashMap;

use skeg_object::selector::{Operator, Requirement};
use skeg_schema::api::core::v1::{Pod, TopologySpreadConstraint};

use super::node::Wishes;
use crate::reasons::{Reason, Verdict};
use crate::snapshot::Site;
use crate::snapshot::family::{self, Family};
use crate::{Host, Snapshot};

const HOSTNAME: &str = "kubernetes.io/hostname";
/// Each with its `maxSkew`.
const DEFAULTS: [(&str, i64); 2] = [(HOSTNAME, 3), ("topology.kubernetes.io/zone", 5)];

struct Constraint<'a> {
    key: &'a str,
    max_skew: i64,
    min_domains: i64,
    /// Without one, no pod matches.
    selector: Option<Vec<Requirement>>,
    honours_affinity: bool,
    honours_taints: bool,
}

/// A constraint that must hold, with the pods that it counts in each domain.
struct Hard<'a> {
    constraint: Constraint<'a>,
    counts: HashMap<&'a str, i64>,
    /// The two emptiest domains, as what is tried on one node changes only one of them.
    emptiest: Vec<(i64, &'a str)>,
    counts_itself: bool,
}

pub(crate) struct Spread<'a> {
    snapshot: &'a Snapshot,
    own: &'a Family,
    hard: Vec<Hard<'a>>,
    soft: Vec<Constraint<'a>>,
    /// The defaults also work on nodes that lack one of their labels.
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

    /// These spread the pods that share the pod's Services and its controller.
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
        let all: Vec<_> = selectors
            .flat_map(|selector| selector.requirements())
            .cloned()
            .collect();
        let default = |(key, max_skew)| {
            let selector = Some(all.clone());
            Self {
                key,
                max_skew,
                min_domains: 1,
                selector,
                honours_affinity: true,
                honours_taints: false,
            }
        };
        DEFAULTS
            .into_iter()
            .filter(|_| !all.is_empty())
            .map(default)
            .collect()
    }

    fn matches(&self, family: &Family) -> bool {
        let is_met = |requirement: &Requirement| {
            requirement.accepts(family.labels[requirement.key.as_str()].as_str())
        };
        self.selector
            .as_ref()
            .is_some_and(|selector| selector.iter().all(is_met))
    }

    fn counts(&self, family: &Family) -> bool {
        !family.is_deleted
            && self.selector.as_ref().is_some_and(|all| !all.is_empty())
            && self.matches(family)
    }

    fn includes(&self, host: &Host, wishes: &Wishes<'_>) -> bool {
        (!self.honours_affinity || host.is_in(&wishes.choice))
            && (!self.honours_taints || wishes.bears_taints(host))
    }

    fn counts_by_slot(&self, snapshot: &Snapshot, namespace: &str) -> Vec<i64> {
        let mut counts = vec![0; snapshot.slots().len()];
        let counted = snapshot
            .families
            .in_namespace(namespace)
            .filter(|members| self.counts(&members.family));
        for (host, count) in counted.flat_map(|members| snapshot.homes(members)) {
            counts[host.slot] += count;
        }
        counts
    }
}

impl<'a> Spread<'a> {
    pub(crate) fn new(
        pod: Pod<'a>,
        own: &'a Family,
        wishes: &Wishes<'_>,
        snapshot: &'a Snapshot,
    ) -> Self {
        let given = pod.spec().topology_spread_constraints();
        let of_sort = |sort| {
            given
                .iter()
                .filter(move |constraint| constraint.when_unsatisfiable() == sort)
        };
        let is_labelled = |host: &Host| {
            of_sort("DoNotSchedule").all(|hard| host.label(hard.topology_key().get()).is_some())
        };
        let labelled: Vec<_> = of_sort("DoNotSchedule")
            .take(1)
            .flat_map(|_| snapshot.hosts())
            .filter(|host| is_labelled(host))
            .collect();
        let hard = of_sort("DoNotSchedule")
            .map(|given| Constraint::new(given, own))
            .map(|constraint| {
                let by_slot = constraint.counts_by_slot(snapshot, &own.namespace);
                let mut counts = HashMap::new();
                for host in labelled
                    .iter()
                    .filter(|host| constraint.includes(host, wishes))
                {
                    *counts
                        .entry(host.label(constraint.key).unwrap_or_default())
                        .or_default() += by_slot[host.slot];
                }
                let least = |except: Option<&str>| {
                    counts
                        .iter()
                        .filter(|(domain, _)| Some(**domain) != except)
                        .map(|(domain, count)| (*count, *domain))
                        .min()
                };
                let emptiest = least(None)
                    .into_iter()
                    .flat_map(|first| [Some(first), least(Some(first.1))])
                    .flatten()
                    .collect();
                Hard {
                    counts_itself: constraint.matches(own),
                    constraint,
                    counts,
                    emptiest,
                }
            });
        let soft = match given.is_empty() {
            true => Constraint::defaults(pod, own, snapshot),
            false => of_sort("ScheduleAnyway")
                .map(|given| Constraint::new(given, own))
                .collect(),
        };
        Self {
            snapshot,
            own,
            hard: hard.collect(),
            soft,
            is_default: given.is_empty(),
        }
    }

    pub(crate) fn filter(&self, site: Site<'_>) -> Verdict {
        for Hard {
            constraint,
            counts,
            emptiest,
            counts_itself,
        } in &self.hard
        {
            let Some(domain) = site.host.label(constraint.key) else {
                return Err(vec![Reason::MissingTopologyLabel]);
            };
            let is_counted =
                |other: &Family| other.namespace == self.own.namespace && constraint.counts(other);
            let here = counts.get(domain).unwrap_or(&0)
                + site.change(|other| i64::from(is_counted(&other.family)));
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

    /// From 0 to 100 for each host: the fewer of its kind a pod would have near it, the higher.
    pub(crate) fn scores(&self, hosts: &[&Host], wishes: &Wishes<'_>) -> Vec<i64> {
        if self.soft.is_empty() {
            return vec![0; hosts.len()];
        }
        let takes_part = |host: &Host| {
            self.is_default || self.soft.iter().all(|soft| host.label(soft.key).is_some())
        };
        let mut crowding: Vec<_> = hosts
            .iter()
            .map(|host| takes_part(host).then_some(0.0))
            .collect();
        let rivals: Vec<&Host> = hosts
            .iter()
            .copied()
            .filter(|host| takes_part(host))
            .collect();
        for constraint in &self.soft {
            let key = constraint.key;
            let by_slot = constraint.counts_by_slot(self.snapshot, &self.own.namespace);
            let mut by_domain = std::collections::BTreeMap::<&str, i64>::new();
            if key != HOSTNAME {
                by_domain.extend(
                    rivals
                        .iter()
                        .map(|host| (host.label(key).unwrap_or_default(), 0)),
                );
                let occupied = self
                    .snapshot
                    .slots()
                    .iter()
                    .zip(&by_slot)
                    .filter(|(_, count)| **count > 0);
                for (host, count) in occupied
                    .filter(|(host, _)| takes_part(host) && constraint.includes(host, wishes))
                {
                    by_domain
                        .entry(host.label(key).unwrap_or_default())
                        .and_modify(|sum| *sum += count);
                }
            }
            // Where there are many domains, each has few pods, and so each pod weighs more.
            let weight = ((if key == HOSTNAME {
                rivals.len()
            } else {
                by_domain.len()
            } + 2) as f64)
                .ln();
            for (host, sum) in rivals.iter().zip(crowding.iter_mut().flatten()) {
                let Some(domain) = host.label(key) else {
                    continue;
                };
                let count = by_domain.get(domain).unwrap_or(&by_slot[host.slot]);
                *sum += *count as f64 * weight + (constraint.max_skew - 1) as f64;
            }
        }
        let rounded = || crowding.iter().map(|sum| sum.map(|sum| sum.round() as i64));
        let least = rounded().flatten().min().unwrap_or(0);
        let most = rounded().flatten().max().unwrap_or(0);
        rounded()
            .map(|sum| {
                sum.map_or(0, |sum| {
                    if most == 0 {
                        100
                    } else {
                        100 * (most + least - sum) / most
                    }
                })
            })
            .collect()
    }
}
