//! The scheduler's cache: a small projection of each object that bears on scheduling. The driver
//! keeps it current one change at a time, and the plugins only read it.

pub(crate) mod amounts;
pub(crate) mod family;
mod host;
pub(crate) mod objects;
pub(crate) mod pod;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;
use skeg_client::resources::{NODES, PODS};
use skeg_client::{Key, Resource};
use skeg_object::{Str, Value};
use skeg_release::{Feature, Minor, Release};
use skeg_schema::api::core::v1 as core;

use self::family::{Families, Family};
pub use self::host::Host;
pub(crate) use self::host::{HOSTNAME, HostView, Node, ZONE};
use self::objects::Objects;
use self::pod::Pod;
use crate::cluster_events::ClusterEvents;
use crate::pod_group::PodGroup;
use crate::scores::ScoreCache;
use crate::{Configuration, Placement};

/// What the scheduler knows of a cluster.
#[derive(Default)]
pub struct Snapshot {
    /// The release whose rules apply. It and the configuration must stay as they are once a pod has
    /// been scored, as the cached scores rest on them.
    pub(crate) release: Release,
    pub(crate) configuration: Configuration,
    /// The nodes, each in a numbered slot. A host keeps its slot while it has a Node or any pods.
    hosts: Vec<Host>,
    /// The slot of each host, by name.
    slots: HashMap<Str, usize>,
    free_slots: Vec<usize>,
    node_count: usize,
    /// How many nodes have a real kubelet. If any has, a simulated node takes only the pods that
    /// ask for it.
    pub(crate) real_nodes: usize,
    /// The slot of each pod that is bound, or is assumed to be while its binding is written.
    placed: HashMap<Key, usize>,
    /// The placed pods of each PodGroup.
    placed_in_group: HashMap<Key, BTreeSet<Key>>,
    /// The slot of each pod's nominated node.
    nominated: HashMap<Key, usize>,
    pub(crate) families: Families,
    /// How many nodes have each image.
    pub(crate) image_copies: HashMap<Str, i64>,
    /// How many placed pods use each PVC.
    pub(crate) claim_users: HashMap<Key, i64>,
    /// The volumes and devices of the assumed pods, which the objects may not show as taken yet.
    pub(crate) assumed: BTreeMap<Key, Arc<Placement>>,
    /// The placements of pods that are no longer pending, and whose tasks may still write. Their
    /// devices are not free yet.
    pub(crate) winding_down: Vec<Arc<Placement>>,
    pub(crate) objects: Objects,
    /// Scoring fills this in, though it only reads the rest.
    pub(crate) score_cache: Mutex<ScoreCache>,
}

/// Whether a pod has succeeded or failed. It then takes up no room.
pub(crate) fn is_finished(pod: &Value) -> bool {
    matches!(
        core::Pod::of(pod).status().phase().get(),
        "Succeeded" | "Failed"
    )
}

impl Snapshot {
    /// The snapshot of an empty cluster.
    pub fn new(release: Release, configuration: Configuration) -> Self {
        Self {
            release,
            configuration,
            ..Self::default()
        }
    }

    /// The resources that have a bearing on scheduling.
    pub fn resources() -> impl Iterator<Item = &'static Resource> {
        Objects::resources().into_iter().chain([NODES, PODS])
    }

    /// Adds an object, or replaces an earlier version of it. Kinds that have no bearing on
    /// scheduling are ignored.
    pub fn insert(&mut self, object: &Value) {
        self.apply(object.kind(), &Key::of(object), object);
    }

    /// Applies one change. `object` is null if it is gone. Returns which pending pods that may
    /// help.
    pub(crate) fn apply(&mut self, kind: &str, key: &Key, object: &Value) -> ClusterEvents {
        match (kind, core::Pod::of(object).spec().node_name().opt()) {
            ("Node", _) => self.set_node(&key.name, (!object.is_null()).then(|| Node::new(object))),
            ("Pod", Some(node)) if !is_finished(object) => self.place(Pod::new(object), node),
            ("Pod", _) => self.nominate(key, None) | self.unplace(key),
            _ => self.objects.apply(kind, key, object),
        }
    }

    /// All nodes.
    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.hosts_from(0)
    }

    /// All nodes, starting at a slot and wrapping around.
    pub(crate) fn hosts_from(&self, slot: usize) -> impl Iterator<Item = &Host> {
        let (before, after) = self.hosts.split_at(slot.min(self.hosts.len()));
        after.iter().chain(before).filter(|host| host.exists)
    }

    /// The node of this name.
    pub fn host(&self, name: &str) -> Option<&Host> {
        self.slots
            .get(name)
            .map(|&slot| &self.hosts[slot])
            .filter(|host| host.exists)
    }

    /// The number of nodes.
    pub fn node_count(&self) -> usize {
        self.node_count
    }

    /// All slots, including those whose Node does not exist.
    pub(crate) fn slots(&self) -> &[Host] {
        &self.hosts
    }

    /// The nodes that have pods of a family, each with their number.
    pub(crate) fn hosts_of<'a>(
        &'a self,
        members: &'a family::Members,
    ) -> impl Iterator<Item = (&'a Host, i64)> {
        members
            .by_slot
            .iter()
            .map(|(&slot, &count)| (&self.hosts[slot], count))
            .filter(|(host, _)| host.exists)
    }

    /// The slot of the host of this name, which is made if there is none.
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

    fn set_node(&mut self, name: &str, node: Option<Node>) -> ClusterEvents {
        let slot = self.slot(name);
        self.score_cache.get_mut().forget(slot);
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
        let matters = existed != host.exists || !old.filters_the_same(&host.node);
        self.release_if_unused(slot);
        ClusterEvents::ALL.when(matters)
    }

    /// Puts a pod on a node, in place of any earlier version of it and of its nomination.
    pub(crate) fn place(&mut self, mut pod: Pod, node: &str) -> ClusterEvents {
        let mut events = self.nominate(&pod.key, None);
        let old = self.take(&pod.key);
        let slot = self.slot(node);
        pod.family = self.families.join(pod.family, slot);
        match old {
            Some((old, old_slot)) if old_slot == slot => {
                events |= ClusterEvents::PODS_CHANGED.when(old.family.id != pod.family.id);
                events |= ClusterEvents::RESOURCES_FREED.when(old.requests != pod.requests);
            }
            Some(_) => events |= ClusterEvents::PODS_CHANGED | ClusterEvents::RESOURCES_FREED,
            None => events |= ClusterEvents::PODS_CHANGED,
        }
        for claim in pod.claim_keys() {
            *self.claim_users.entry(claim).or_default() += 1;
        }
        if let Some(group) = pod.group.as_deref() {
            let members = self.placed_in_group.entry(group.clone()).or_default();
            members.insert(pod.key.clone());
        }
        self.placed.insert(pod.key.clone(), slot);
        self.hosts[slot].add(pod);
        self.score_cache.get_mut().forget(slot);
        events
    }

    /// Takes a pod off its node, like upstream's `ForgetPod` for an assumed one.
    pub(crate) fn unplace(&mut self, key: &Key) -> ClusterEvents {
        (ClusterEvents::RESOURCES_FREED | ClusterEvents::PODS_CHANGED)
            .when(self.take(key).is_some())
    }

    fn take(&mut self, key: &Key) -> Option<(Pod, usize)> {
        let slot = self.placed.remove(key)?;
        let pod = self.hosts[slot].take(key)?;
        self.score_cache.get_mut().forget(slot);
        self.families.leave(&pod.family, slot);
        if let Some(group) = pod.group.as_deref()
            && let Some(members) = self.placed_in_group.get_mut(group)
        {
            members.remove(key);
            if members.is_empty() {
                self.placed_in_group.remove(group);
            }
        }
        for claim in pod.claim_keys() {
            count_down(&mut self.claim_users, &claim);
        }
        self.release_if_unused(slot);
        Some((pod, slot))
    }

    /// Whether a pod is bound, or is assumed to be.
    pub(crate) fn is_placed(&self, key: &Key) -> bool {
        self.placed.contains_key(key)
    }

    /// Whether the pods of a PodGroup are scheduled together. Before 1.37, that needs a further
    /// alpha gate.
    pub(crate) fn schedules_groups(&self) -> bool {
        self.release.is_at_least(Minor::V1_37) && self.release.is_enabled(Feature::GenericWorkload)
    }

    /// The placed pods of a PodGroup.
    pub(crate) fn members_of(&self, group: &Key) -> impl Iterator<Item = &Pod> {
        let members = self.placed_in_group.get(group).into_iter().flatten();
        members.filter_map(|key| {
            let host = &self.hosts[*self.placed.get(key)?];
            host.pods.iter().find(|pod| pod.key == *key)
        })
    }

    /// The PodGroup that a pod names, if it exists.
    pub(crate) fn group_of(&self, pod: &Pod) -> Option<&PodGroup> {
        let key = pod.group.as_deref()?;
        self.objects.pod_groups.get(&key.namespace, &key.name)
    }

    /// A pod's PodGroup, if the pods of that group may be preempted only all together.
    pub(crate) fn disruption_group<'a>(&self, pod: &'a Pod) -> Option<&'a Key> {
        let group = self.group_of(pod)?;
        pod.group.as_deref().filter(|_| group.is_disrupted_together)
    }

    /// Whether a pod of this priority may preempt `pod`, and all that would have to go with it.
    pub(crate) fn is_outranked(&self, pod: &Pod, priority: i64) -> bool {
        let is_lower = |pod: &Pod| pod.priority < priority;
        let group = self.disruption_group(pod);
        is_lower(pod) && group.is_none_or(|group| self.members_of(group).all(is_lower))
    }

    /// A pod's nominated node, on which room is kept for it while its victims terminate.
    pub(crate) fn nomination(&self, key: &Key) -> Option<&Host> {
        self.nominated.get(key).map(|&slot| &self.hosts[slot])
    }

    /// Sets or clears a pod's nominated node.
    pub(crate) fn nominate(&mut self, key: &Key, nomination: Option<(Pod, &str)>) -> ClusterEvents {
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
        ClusterEvents::RESOURCES_FREED.when(old.is_some())
    }

    /// Whether a pod affinity term selects the pods of a family.
    pub(crate) fn selects(&self, term: &family::Term, family: &Family) -> bool {
        term.selects(family, || self.objects.namespace_labels(&family.namespace))
    }
}

/// Lowers a count by one, and removes it at zero.
fn count_down<K: Eq + Hash>(counts: &mut HashMap<K, i64>, key: &K) {
    if let Some(count) = counts.get_mut(key)
        && *count > 1
    {
        *count -= 1;
    } else {
        counts.remove(key);
    }
}
