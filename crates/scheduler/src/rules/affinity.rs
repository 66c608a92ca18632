//! Affinity and anti-affinity between pods.

use std::collections::HashMap;

use crate::reasons::{Reason, Verdict};
use crate::snapshot::Site;
use crate::snapshot::family::{Family, Members, Term};
use crate::{Host, Snapshot};

/// Sums by node label and its value.
#[derive(Default)]
struct Tally<'a>(Vec<(&'a str, HashMap<&'a str, i64>)>);

impl<'a> Tally<'a> {
    fn add(&mut self, snapshot: &'a Snapshot, members: &'a Members, term: &'a Term, weight: i64) {
        let index = self
            .0
            .iter()
            .position(|(key, _)| *key == term.topology)
            .unwrap_or_else(|| {
                self.0.push((&term.topology, HashMap::new()));
                self.0.len() - 1
            });
        for (host, count) in snapshot.homes(members) {
            if let Some(domain) = host.label(&term.topology) {
                *self.0[index].1.entry(domain).or_default() += weight * count;
            }
        }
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

    fn near(&self, host: &Host) -> i64 {
        self.0
            .iter()
            .filter_map(|(key, sums)| sums.get(host.label(key)?))
            .sum()
    }
}

pub(crate) struct Neighbours<'a> {
    snapshot: &'a Snapshot,
    own: &'a Family,
    /// For each term of the pod's affinity, the pods that meet all of them.
    sought: Vec<Tally<'a>>,
    sought_anywhere: i64,
    /// The pods that this one avoids, and those that avoid it.
    avoided: Tally<'a>,
    avoiding: Tally<'a>,
}

impl<'a> Neighbours<'a> {
    pub(crate) fn new(own: &'a Family, snapshot: &'a Snapshot) -> Self {
        let (sought, avoided, avoiding) = Default::default();
        let mut this = Self {
            snapshot,
            own,
            sought,
            sought_anywhere: 0,
            avoided,
            avoiding,
        };
        for term in &own.attracted {
            let mut tally = Tally::default();
            let sought = snapshot
                .families
                .in_reach_of(term)
                .filter(|members| this.seeks(&members.family));
            for members in sought {
                tally.add(snapshot, members, term, 1);
            }
            this.sought_anywhere += tally
                .0
                .iter()
                .flat_map(|(_, sums)| sums.values())
                .sum::<i64>();
            this.sought.push(tally);
        }
        for term in own.repelled.iter() {
            this.avoided.add_selected(snapshot, term, 1);
        }
        for members in snapshot.families.with_terms() {
            let against = members
                .family
                .repelled
                .iter()
                .filter(|term| snapshot.selects(term, own));
            for term in against {
                this.avoiding.add(snapshot, members, term, 1);
            }
        }
        this
    }

    fn seeks(&self, other: &Family) -> bool {
        self.own
            .attracted
            .iter()
            .all(|term| self.snapshot.selects(term, other))
    }

    pub(crate) fn filter(&self, site: Site<'_>) -> Verdict {
        let host = site.host;
        let objections = |from: &Family, to: &Family| {
            let applying = from
                .repelled
                .iter()
                .filter(|term| host.label(&term.topology).is_some());
            applying
                .filter(|term| self.snapshot.selects(term, to))
                .count() as i64
        };
        Reason::PodAffinity.unless(self.own.attracted.is_empty() || self.finds_company(site))?;
        let avoided =
            self.avoided.near(host) + site.change(|other| objections(self.own, &other.family));
        Reason::PodAntiAffinity.unless(avoided <= 0)?;
        let avoiding =
            self.avoiding.near(host) + site.change(|other| objections(&other.family, self.own));
        Reason::ExistingPodAntiAffinity.unless(avoiding <= 0)
    }

    fn finds_company(&self, site: Site<'_>) -> bool {
        let change = site.change(|other| i64::from(self.seeks(&other.family)));
        // The first of pods that seek each other has nobody to join.
        let is_first = || {
            self.sought_anywhere + change * self.sought.len() as i64 == 0 && self.seeks(self.own)
        };
        self.own
            .attracted
            .iter()
            .all(|term| site.host.label(&term.topology).is_some())
            && (self
                .sought
                .iter()
                .all(|tally| tally.near(site.host) + change > 0)
                || is_first())
    }

    /// The weights of the pod's preferences, and of other pods' for it, that each host would meet.
    pub(crate) fn attraction(&self, hosts: &[&Host]) -> Vec<i64> {
        let snapshot = self.snapshot;
        let mut tally = Tally::default();
        for (term, weight) in self.own.preferred.iter() {
            tally.add_selected(snapshot, term, *weight);
        }
        for members in snapshot.families.with_terms() {
            let required = members.family.attracted.iter().map(|term| (term, 1));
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
