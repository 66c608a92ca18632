//! What the scheduler knows of a cluster: a small projection of each object, kept current one
//! change at a time.

pub(crate) mod amounts;
pub(crate) mod family;
mod host;
pub(crate) mod objects;
pub(crate) mod pod;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use skeg_client::resources::{NODES, PODS};
use skeg_client::{Key, Resource};
use skeg_object::{Str, Value};
use skeg_schema::api::core::v1 as core;

use self::family::{Families, Family};
pub use self::host::Host;
pub(crate) use self::host::{Node, Site};
use self::objects::Objects;
use self::pod::Pod;
use crate::Placement;
use crate::reasons::Topics;

#[derive(Default)]
pub struct Snapshot {
    /// A host keeps its slot while it has a node or pods.
    hosts: Vec<Host>,
    slots: HashMap<Str, usize>,
    free_slots: Vec<usize>,
    node_count: usize,
    /// How many nodes have a kubelet. Beside those, a simulated node takes only pods that ask for
    /// it.
    pub(crate) real_nodes: usize,
    /// The slot of each pod that has a node, or is being bound to one.
    placed: HashMap<Key, usize>,
    nominated: HashMap<Key, usize>,
    pub(crate) families: Families,
    /// How many nodes have each image.
    pub(crate) image_copies: HashMap<Str, usize>,
    /// How many placed pods use each volume claim.
    pub(crate) claim_users: HashMap<Key, i64>,
    /// The volumes and devices of pods that are being bound, which the objects may not show yet.
    pub(crate) assumed: BTreeMap<Key, Arc<Placement>>,
    pub(crate) objects: Objects,
}

/// Finished pods take up no room.
pub(crate) fn is_finished(pod: &Value) -> bool {
    matches!(
        core::Pod::of(pod).status().phase().get(),
        "Succeeded" | "Failed"
    )
}

impl Snapshot {
    /// Those that have a bearing on scheduling.
    pub fn resources() -> impl Iterator<Item = &'static Resource> {
        Objects::resources().into_iter().chain([NODES, PODS])
    }

    /// Takes in an object, or a later state of it. Kinds that have no bearing on scheduling are
    /// ignored.
    pub fn insert(&mut self, object: &Value) {
        self.apply(object.kind(), &Key::of(object), object);
    }

    /// `object` is null if it has gone.
    pub(crate) fn apply(&mut self, kind: &str, key: &Key, object: &Value) -> Topics {
        match (kind, core::Pod::of(object).spec().node_name().opt()) {
            ("Node", _) => self.set_node(&key.name, (!object.is_null()).then(|| Node::new(object))),
            ("Pod", Some(node)) if !is_finished(object) => self.place(Pod::new(object), node),
            ("Pod", _) => self.nominate(key, None) | self.unplace(key),
            _ => self.objects.apply(kind, key, object),
        }
    }

    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.hosts_from(0)
    }

    /// Each host once, going round from a slot.
    pub(crate) fn hosts_from(&self, slot: usize) -> impl Iterator<Item = &Host> {
        let (before, after) = self.hosts.split_at(slot.min(self.hosts.len()));
        after.iter().chain(before).filter(|host| host.exists)
    }

    pub fn host(&self, name: &str) -> Option<&Host> {
        self.slots
            .get(name)
            .map(|&slot| &self.hosts[slot])
            .filter(|host| host.exists)
    }

    pub fn node_count(&self) -> usize {
        self.node_count
    }

    /// Also those that have no node.
    pub(crate) fn slots(&self) -> &[Host] {
        &self.hosts
    }

    /// The hosts that have pods of a family, with how many.
    pub(crate) fn homes<'a>(
        &'a self,
        members: &'a family::Members,
    ) -> impl Iterator<Item = (&'a Host, i64)> {
        members
            .by_slot
            .iter()
            .map(|(&slot, &count)| (&self.hosts[slot], count))
            .filter(|(host, _)| host.exists)
    }

    fn slot(&mut self, name: &str) -> usize {
        if let Some(&slot) = self.slots.get(name) {
            return slot;
        }
        let slot = self.free_slots.pop().unwrap_or(self.hosts.len());
        match self.hosts.get_mut(slot) {
            Some(host) => *host = Host::new(name, slot),
            None => self.hosts.push(Host::new(name, slot)),
        }
        self.slots.insert(name.into(), slot);
        slot
    }

    fn release_if_unused(&mut self, slot: usize) {
        let host = &self.hosts[slot];
        if !host.exists && host.pods.is_empty() && host.nominees.is_empty() {
            self.slots.remove(host.name());
            self.free_slots.push(slot);
        }
    }

    fn set_node(&mut self, name: &str, node: Option<Node>) -> Topics {
        let slot = self.slot(name);
        let host = &mut self.hosts[slot];
        let existed = std::mem::replace(&mut host.exists, node.is_some());
        let old = std::mem::replace(&mut host.node, node.unwrap_or_default());
        if old.images != host.node.images {
            for image in old.images.keys() {
                count_down(&mut self.image_copies, image);
            }
            for image in host.node.images.keys() {
                *self.image_copies.entry(image.clone()).or_default() += 1;
            }
        }
        self.node_count = self.node_count + usize::from(host.exists) - usize::from(existed);
        self.real_nodes = self.real_nodes + usize::from(host.node.runs_real_pods)
            - usize::from(old.runs_real_pods);
        let matters = existed != host.exists || !old.admits_as(&host.node);
        self.release_if_unused(slot);
        Topics::ALL.when(matters)
    }

    pub(crate) fn place(&mut self, mut pod: Pod, node: &str) -> Topics {
        let mut topics = self.nominate(&pod.key, None);
        let old = self.take(&pod.key);
        let slot = self.slot(node);
        pod.family = self.families.join(pod.family, slot);
        match old {
            Some((old, old_slot)) if old_slot == slot => {
                topics |= Topics::NEIGHBOURS.when(old.family.id != pod.family.id);
                topics |= Topics::ROOM.when(old.requests != pod.requests);
            }
            Some(_) => topics |= Topics::NEIGHBOURS | Topics::ROOM,
            None => topics |= Topics::NEIGHBOURS,
        }
        for claim in pod.claim_keys() {
            *self.claim_users.entry(claim).or_default() += 1;
        }
        self.placed.insert(pod.key.clone(), slot);
        self.hosts[slot].add(pod);
        topics
    }

    pub(crate) fn unplace(&mut self, key: &Key) -> Topics {
        (Topics::ROOM | Topics::NEIGHBOURS).when(self.take(key).is_some())
    }

    fn take(&mut self, key: &Key) -> Option<(Pod, usize)> {
        let slot = self.placed.remove(key)?;
        let pod = self.hosts[slot].take(key)?;
        self.families.leave(&pod.family, slot);
        for claim in pod.claim_keys() {
            if self
                .claim_users
                .get_mut(&claim)
                .is_some_and(|users| std::mem::replace(users, *users - 1) == 1)
            {
                self.claim_users.remove(&claim);
            }
        }
        self.release_if_unused(slot);
        Some((pod, slot))
    }

    /// The node on which room is kept for a pod while its victims leave.
    pub(crate) fn nomination(&self, key: &Key) -> Option<&Host> {
        self.nominated.get(key).map(|&slot| &self.hosts[slot])
    }

    pub(crate) fn nominate(&mut self, key: &Key, nomination: Option<(Pod, &str)>) -> Topics {
        let old = self.nominated.remove(key);
        if let Some(slot) = old {
            self.hosts[slot]
                .nominees
                .retain(|nominee| nominee.key != *key);
            self.release_if_unused(slot);
        }
        if let Some((pod, node)) = nomination {
            let slot = self.slot(node);
            self.nominated.insert(key.clone(), slot);
            self.hosts[slot].nominees.push(pod);
        }
        Topics::ROOM.when(old.is_some())
    }

    pub(crate) fn selects(&self, term: &family::Term, family: &Family) -> bool {
        term.selects(family, || self.objects.namespace_labels(&family.namespace))
    }
}

fn count_down(counts: &mut HashMap<Str, usize>, key: &Str) {
    match counts.get_mut(key) {
        Some(count) if *count > 1 => *count -= 1,
        _ => _ = counts.remove(key),
    }
}
