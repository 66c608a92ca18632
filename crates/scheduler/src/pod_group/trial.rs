//! Changes to the snapshot that are only tried. They are undone when the [`Trial`] is dropped.

use std::collections::BTreeMap;
use std::sync::Arc;

use skeg_client::Key;
use skeg_object::Str;

use super::Gang;
use crate::snapshot::pod::Pod;
use crate::{Attempt, Candidate, Failure, Placement, Snapshot, decide};

pub(super) struct Trial<'a> {
    snapshot: &'a mut Snapshot,
    /// The members that have been placed, each with the nomination that it had.
    placed: Vec<(Pod, Option<Str>)>,
    /// The pods that have been taken off their nodes.
    removed: BTreeMap<Key, (Pod, Str)>,
}

impl<'a> Trial<'a> {
    pub(super) fn new(snapshot: &'a mut Snapshot) -> Self {
        Self {
            snapshot,
            placed: Vec::new(),
            removed: BTreeMap::new(),
        }
    }

    /// Puts each member that fits on its node.
    pub(super) fn place_all(
        &mut self,
        gang: &Gang<'_>,
        random: &mut fastrand::Rng,
    ) -> Vec<Result<Arc<Placement>, Failure>> {
        let mut outcomes = Vec::new();
        for member in gang.members {
            let outcome = decide(member, self.snapshot, gang.profile, random).map(Arc::new);
            if let Ok(placement) = &outcome {
                let nominated = self.snapshot.nomination(&member.pod.key);
                self.placed
                    .push((member.pod.clone(), nominated.map(|host| host.name().into())));
                self.assume(member, placement);
            }
            outcomes.push(outcome);
        }
        outcomes
    }

    fn assume(&mut self, member: &Candidate<'_>, placement: &Arc<Placement>) {
        self.snapshot.place(member.pod.clone(), &placement.node);
        self.snapshot
            .assumed
            .insert(member.pod.key.clone(), placement.clone());
    }

    fn forget(&mut self, key: &Key) {
        self.snapshot.unplace(key);
        self.snapshot.assumed.remove(key);
    }

    /// Whether a member that has been placed would fit on its node now.
    pub(super) fn still_fits(
        &mut self,
        member: &Candidate<'_>,
        placement: &Arc<Placement>,
    ) -> bool {
        self.forget(&member.pod.key);
        let host = self.snapshot.host(&placement.node);
        let fits = Attempt::new(member, self.snapshot)
            .is_ok_and(|attempt| host.is_some_and(|host| attempt.filter(host).is_ok()));
        self.assume(member, placement);
        fits
    }

    /// Takes pods off their nodes.
    pub(super) fn remove(&mut self, pods: &[(Pod, Str)]) {
        for (pod, node) in pods {
            self.snapshot.unplace(&pod.key);
            self.removed
                .insert(pod.key.clone(), (pod.clone(), node.clone()));
        }
    }

    /// Puts pods back that have been removed.
    pub(super) fn restore(&mut self, pods: &[(Pod, Str)]) {
        for (pod, _) in pods {
            if let Some((pod, node)) = self.removed.remove(&pod.key) {
                self.snapshot.place(pod, &node);
            }
        }
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        for (pod, nominated) in std::mem::take(&mut self.placed) {
            let key = pod.key.clone();
            self.forget(&key);
            self.snapshot
                .nominate(&key, nominated.as_deref().map(|node| (pod, node)));
        }
        for (pod, node) in std::mem::take(&mut self.removed).into_values() {
            self.snapshot.place(pod, &node);
        }
    }
}
