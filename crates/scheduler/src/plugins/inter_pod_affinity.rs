//! The `InterPodAffinity` plugin: affinity and anti-affinity between pods.

use std::collections::HashMap;

use crate::reasons::{Reason, Verdict};
use crate::snapshot::HostView;
use crate::snapshot::family::{Family, Members, Term};
use crate::{Host, Snapshot};

/// Weighted counts of pods in each topology domain: by topology key, and then by that label's
/// value.
#[derive(Default)]
struct Tally<'a>(Vec<(&'a str, HashMap<&'a str, i64>)>);

impl<'a> Tally<'a> {
    /// Adds the pods of one family, in the domains of a term's topology key.
    fn add(&mut self, snapshot: &'a Snapshot, members: &'a Members, term: &'a Term, weight: i64) {
        let Self(by_key) = self;
        let index = by_key
            .iter()
            .position(|(key, _)| *key == term.topology)
            .unwrap_or(by_key.len());
        if index == by_key.len() {
            by_key.push((&term.topology, HashMap::new()));
        }
        let (_, by_domain) = &mut by_key[index];
        for (host, count) in snapshot.hosts_of(members) {
            if let Some(domain) = host.label(&term.topology) {
                *by_domain.entry(domain).or_default() += weight * count;
            }
        }
    }

    fn total(&self) -> i64 {
        self.0
            .iter()
            .flat_map(|(_, by_domain)| by_domain.values())
            .sum()
    }

    /// Adds the pods that `term` selects.
    fn add_selected(&mut self, snapshot: &'a Snapshot, term: &'a Term, weight: i64) {
        let selected = snapshot
            .families
            .in_reach_of(term)
            .filter(|members| snapshot.selects(term, &members.family));
        for members in selected {
            self.add(snapshot, members, term, weight);
        }
    }

    /// The sum over the domains that a node is in.
    fn near(&self, host: &Host) -> i64 {
        self.0
            .iter()
            .filter_map(|(key, sums)| sums.get(host.label(key)?))
            .sum()
    }
}

/// The plugin's state for one pending pod.
pub(crate) struct InterPodAffinity<'a> {
    snapshot: &'a Snapshot,
    own: &'a Family,
    /// For each term of the pod's required affinity, the pods that meet all of those terms.
    sought: Vec<Tally<'a>>,
    /// The total of those tallies.
    sought_anywhere: i64,
    /// The pods that this one's anti-affinity selects.
    avoided: Tally<'a>,
    /// The pods whose anti-affinity selects this one.
    avoiding: Tally<'a>,
}

impl<'a> InterPodAffinity<'a> {
    pub(crate) fn new(own: &'a Family, snapshot: &'a Snapshot) -> Self {
        let mut this = Self {
            snapshot,
            own,
            sought: Vec::new(),
            sought_anywhere: 0,
            avoided: Tally::default(),
            avoiding: Tally::default(),
        };
        for term in &own.required_affinity {
            let mut tally = Tally::default();
            let sought = snapshot
                .families
                .in_reach_of(term)
                .filter(|members| this.seeks(&members.family));
            for members in sought {
                tally.add(snapshot, members, term, 1);
            }
            this.sought_anywhere += tally.total();
            this.sought.push(tally);
        }
        for term in own.required_anti_affinity.iter() {
            this.avoided.add_selected(snapshot, term, 1);
        }
        for members in snapshot.families.with_terms() {
            let against = members
                .family
                .required_anti_affinity
                .iter()
                .filter(|term| snapshot.selects(term, own));
            for term in against {
                this.avoiding.add(snapshot, members, term, 1);
            }
        }
        this
    }

    /// Whether a family meets all terms of the pod's required affinity.
    fn seeks(&self, other: &Family) -> bool {
        self.own
            .required_affinity
            .iter()
            .all(|term| self.snapshot.selects(term, other))
    }

    pub(crate) fn filter(&self, view: HostView<'_>) -> Verdict {
        let host = view.host;
        let objections = |from: &Family, to: &Family| {
            let applying = from
                .required_anti_affinity
                .iter()
                .filter(|term| host.label(&term.topology).is_some());
            applying
                .filter(|term| self.snapshot.selects(term, to))
                .count() as i64
        };
        Reason::PodAffinity
            .unless(self.own.required_affinity.is_empty() || self.satisfies_affinity(view))?;
        let avoided =
            self.avoided.near(host) + view.change(|other| objections(self.own, &other.family));
        Reason::PodAntiAffinity.unless(avoided <= 0)?;
        let avoiding =
            self.avoiding.near(host) + view.change(|other| objections(&other.family, self.own));
        Reason::ExistingPodAntiAffinity.unless(avoiding <= 0)
    }

    fn satisfies_affinity(&self, view: HostView<'_>) -> bool {
        let mut terms = self.own.required_affinity.iter();
        if !terms.all(|term| view.host.label(&term.topology).is_some()) {
            return false;
        }
        let change = view.change(|other| i64::from(self.seeks(&other.family)));
        if self
            .sought
            .iter()
            .all(|tally| tally.near(view.host) + change > 0)
        {
            return true;
        }
        // The first of some pods that have affinity to each other has nobody to join, and may go
        // anywhere.
        let matching_pods = self.sought_anywhere + change * self.sought.len() as i64;
        matching_pods == 0 && self.seeks(self.own)
    }

    /// The raw score of each node: the weights of the pod's preferred terms that it meets, and of
    /// the terms of other pods that select this one.
    pub(crate) fn attraction(&self, hosts: &[&Host]) -> Vec<i64> {
        let snapshot = self.snapshot;
        let mut tally = Tally::default();
        for (term, weight) in self.own.preferred.iter() {
            tally.add_selected(snapshot, term, *weight);
        }
        for members in snapshot.families.with_terms() {
            let required = members
                .family
                .required_affinity
                .iter()
                .map(|term| (term, 1));
            let terms = required.chain(
                members
                    .family
                    .preferred
                    .iter()
                    .map(|(term, weight)| (term, *weight)),
            );
            for (term, weight) in terms.filter(|(term, _)| snapshot.selects(term, self.own)) {
                tally.add(snapshot, members, term, weight);
            }
        }
        hosts.iter().map(|host| tally.near(host)).collect()
    }
}
