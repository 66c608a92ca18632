//! What is remembered of each attachment, like upstream's actual state of the world. The objects
//! are not enough, as they may be deleted while a machine still writes to its disk.

use std::collections::{BTreeMap, HashMap};

use skeg_client::Key;
use skeg_object::Str;
use tokio::time::Instant;

use super::disk::Disk;

/// One disk on one node.
#[derive(Clone, Default)]
pub(super) struct Attached {
    /// The pods that last needed the disk, with their UIDs. It stays attached for them even if
    /// their PVC or PV is deleted.
    pub pods: Vec<(Key, Str)>,
    /// Whether the Node has been deleted, and did not have the disk in use at that moment.
    pub was_unmounted_at_removal: bool,
    /// Since when no pod has needed the disk here.
    pub unwanted_since: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Memory {
    /// The nodes that have each disk, by name.
    by_disk: HashMap<Disk, BTreeMap<Str, Attached>>,
    /// The disk of each VolumeAttachment, by that one's name.
    pub by_attachment: HashMap<Str, Disk>,
    by_node: HashMap<Str, Vec<Disk>>,
}

impl Memory {
    pub(super) fn get(&self, disk: &Disk) -> BTreeMap<Str, Attached> {
        self.by_disk.get(disk).cloned().unwrap_or_default()
    }

    pub(super) fn set(&mut self, disk: &Disk, nodes: BTreeMap<Str, Attached>) {
        for node in self.by_disk.remove(disk).unwrap_or_default().into_keys() {
            self.by_attachment
                .remove(disk.attachment_name(&node).as_str());
            let disks = self.by_node.entry(node.clone()).or_default();
            disks.retain(|other| other != disk);
            if disks.is_empty() {
                self.by_node.remove(&node);
            }
        }
        for node in nodes.keys() {
            self.by_attachment
                .insert(disk.attachment_name(node).into(), disk.clone());
            self.by_node
                .entry(node.clone())
                .or_default()
                .push(disk.clone());
        }
        if !nodes.is_empty() {
            self.by_disk.insert(disk.clone(), nodes);
        }
    }

    /// Records the last word of a deleted Node on which of its disks were in use.
    pub(super) fn on_node_removed(&mut self, node: &str, in_use: &[Disk]) {
        for disk in self.by_node.get(node).into_iter().flatten() {
            if let Some(state) = self
                .by_disk
                .get_mut(disk)
                .and_then(|nodes| nodes.get_mut(node))
            {
                state.was_unmounted_at_removal = !in_use.contains(disk);
            }
        }
    }

    /// The disks that are on a node for one pod.
    pub(super) fn disks_on(&self, node: &str, pod_uid: &str) -> Vec<Disk> {
        let is_for_pod = |disk: &&Disk| {
            self.by_disk[*disk][node]
                .pods
                .iter()
                .any(|(_, uid)| uid == pod_uid)
        };
        self.by_node
            .get(node)
            .into_iter()
            .flatten()
            .filter(is_for_pod)
            .cloned()
            .collect()
    }
}
