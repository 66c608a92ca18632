//! Which nodes get a pod of a DaemonSet now, and which pods go.

use skeg_schema::api::apps::v1::DaemonSetSpec;

use crate::workloads::{Round, count, length, share};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    None,
    /// It gets no new pod, but keeps one that it has.
    MayStay,
    Wanted,
}

/// A node, with its pods in order of age.
pub(super) struct Place {
    pub fit: Fit,
    pub pods: Vec<Daemon>,
}

#[derive(Clone, Copy)]
pub(super) struct Daemon {
    pub index: usize,
    pub is_deleted: bool,
    pub has_finished: bool,
    pub is_ready: bool,
    pub is_available: bool,
    pub is_up_to_date: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Limits {
    OnDelete,
    /// So many nodes may be without an available pod.
    Unavailable(i64),
    /// So many nodes may have a new pod beside an available old one.
    Surge(i64),
}

/// The indexes of places and of pods.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Plan {
    pub create: Vec<usize>,
    pub delete: Vec<usize>,
}

impl Place {
    pub(super) fn wants_one(&self) -> bool {
        self.fit == Fit::Wanted
    }

    /// The pods that have a reason to be there, apart from being up to date.
    fn running(&self) -> impl Iterator<Item = &Daemon> {
        self.pods
            .iter()
            .filter(|pod| self.fit != Fit::None && !pod.is_deleted && !pod.has_finished)
    }
}

impl Limits {
    pub(super) fn of(spec: DaemonSetSpec<'_>, nodes: i64) -> Self {
        let limits = spec.update_strategy().rolling_update();
        match share(limits.max_surge(), nodes.max(1), Round::Up) {
            _ if spec.update_strategy().r#type() == "OnDelete" => Self::OnDelete,
            0 => Self::Unavailable(share(limits.max_unavailable(), nodes, Round::Up).max(1)),
            surge => Self::Surge(surge),
        }
    }

    pub(super) fn plan(self, places: &[Place]) -> Plan {
        let mut plan = Plan::default();
        for place in places {
            let useless = place
                .pods
                .iter()
                .filter(|pod| !pod.is_deleted && (pod.has_finished || place.fit == Fit::None));
            plan.delete.extend(useless.map(|pod| pod.index));
        }
        match self {
            Self::OnDelete => plan.keep_one_each(places),
            Self::Unavailable(limit) => {
                plan.keep_one_each(places);
                plan.replace(places, limit);
            }
            Self::Surge(limit) => plan.overlap(places, limit),
        }
        plan
    }
}

impl Plan {
    fn keep_one_each(&mut self, places: &[Place]) {
        for (index, place) in places.iter().enumerate() {
            self.create
                .extend((place.wants_one() && place.pods.is_empty()).then_some(index));
            self.delete
                .extend(place.running().skip(1).map(|pod| pod.index));
        }
    }

    /// Deletes old pods: all that do not serve, and others while the limit allows.
    fn replace(&mut self, places: &[Place], limit: i64) {
        let is_down = |place: &&Place| {
            place
                .running()
                .next()
                .map_or(place.wants_one(), |pod| !pod.is_available)
        };
        let room = limit - count(places.iter().filter(is_down));
        let old = places
            .iter()
            .filter_map(|place| place.running().next())
            .filter(|pod| !pod.is_up_to_date);
        let (serving, idle): (Vec<&Daemon>, Vec<_>) = old.partition(|pod| pod.is_available);
        self.delete.extend(
            idle.into_iter()
                .chain(serving.into_iter().take(length(room)))
                .map(|pod| pod.index),
        );
    }

    /// Starts new pods beside old ones, which go once those are available.
    fn overlap(&mut self, places: &[Place], limit: i64) {
        let mut room = limit;
        let mut waiting = Vec::new();
        let mut stranded = Vec::new();
        for (index, place) in places.iter().enumerate() {
            let (new, old): (Vec<&Daemon>, Vec<_>) =
                place.running().partition(|pod| pod.is_up_to_date);
            self.delete.extend(
                new.iter()
                    .skip(1)
                    .chain(old.iter().skip(1))
                    .map(|pod| pod.index),
            );
            let is_open = place.wants_one() && !place.pods.iter().any(|pod| pod.has_finished);
            match (new.first(), old.first()) {
                (Some(new), Some(old)) if new.is_available || !old.is_ready => {
                    self.delete.push(old.index)
                }
                (Some(_), Some(_)) => room -= 1,
                (None, Some(old)) if !place.wants_one() && old.is_available => {
                    stranded.push(old.index)
                }
                (None, Some(old)) if !place.wants_one() => self.delete.push(old.index),
                (None, Some(old)) if is_open && old.is_available => waiting.push(index),
                (None, Some(_)) if !is_open => room -= 1,
                (None, _) if is_open => self.create.push(index),
                _ => {}
            }
        }
        self.create.extend(waiting.into_iter().take(length(room)));
        let serving = count(
            places
                .iter()
                .filter(|place| place.running().any(|pod| pod.is_available)),
        );
        self.delete.extend(stranded.into_iter().take(length(
            serving - count(places.iter().filter(|place| place.wants_one())),
        )));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A word for each node: `+` if it wants a pod, `=` if one may stay or `!`, then a letter for
    /// each pod: `n`ew, `s`tarting, `o`ld, `b`roken and old, `t`erminating, `f`inished. A pod's
    /// index is ten times its node's, onward.
    fn places(text: &str) -> Vec<Place> {
        let pod = |(index, letter)| Daemon {
            index,
            is_deleted: letter == 't',
            has_finished: letter == 'f',
            is_ready: "not".contains(letter),
            is_available: "not".contains(letter),
            is_up_to_date: "nsf".contains(letter),
        };
        let place = |(node, word): (usize, &str)| Place {
            fit: [Fit::None, Fit::MayStay, Fit::Wanted]["!=+".find(&word[..1]).unwrap()],
            pods: (node * 10..).zip(word[1..].chars()).map(pod).collect(),
        };
        text.split(' ').enumerate().map(place).collect()
    }

    #[test]
    fn each_node_comes_to_have_one_new_pod_within_the_limits() {
        for (limits, text, create, delete) in [
            (Limits::OnDelete, "+ = ! +o =o !o +t", &[0][..], &[50][..]),
            (Limits::OnDelete, "+f +nn", &[], &[0, 11]),
            (Limits::Unavailable(2), "+o +o +o", &[], &[0, 10]),
            (Limits::Unavailable(2), "+t +o +o", &[], &[10]),
            (Limits::Unavailable(2), "+s + +o", &[1], &[]),
            (Limits::Unavailable(1), "+o +b +b", &[], &[10, 20]),
            (Limits::Surge(1), "+o +o +b +t", &[2, 3, 0], &[]),
            (Limits::Surge(1), "+os +o", &[], &[]),
            (Limits::Surge(1), "+of +o", &[], &[1]),
            (Limits::Surge(1), "+on +o +bs", &[1], &[0, 20]),
            (Limits::Surge(1), "+n =o =b", &[], &[20, 10]),
            (Limits::Surge(1), "+s =o", &[], &[]),
        ] {
            assert_eq!(
                limits.plan(&places(text)),
                Plan {
                    create: create.into(),
                    delete: delete.into()
                },
                "{text}"
            );
        }
    }
}
