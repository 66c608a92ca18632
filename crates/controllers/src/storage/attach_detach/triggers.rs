//! The event handlers of the attach/detach controller, which say which disks a change concerns.

use std::collections::BTreeSet;

use skeg_client::{Change, Entry};
use skeg_kinds::conditions;
use skeg_runtime::Controller;
use skeg_schema::api::core::v1::PersistentVolumeClaim;

use super::disk::Disk;
use super::{
    AttachDetachController, is_managed, is_out_of_service, listed_disks, mounted_disks, volume_of,
};
use crate::storage::{claim_keys, has_claims};

impl AttachDetachController {
    pub(super) fn controller(&self) -> Controller<'_, Disk> {
        Controller::new("attachdetach")
            .watch_with(&self.volumes, |change| {
                change
                    .entries()
                    .filter_map(|volume| Disk::of(volume))
                    .collect()
            })
            .watch_with(&self.claims, |change| {
                change
                    .entries()
                    .filter_map(|claim| self.claimed_disk(claim))
                    .collect()
            })
            .watch_with(&self.attachments, |change| {
                Vec::from_iter(self.attached_disk(change.entry()))
            })
            .watch_with(&self.drivers, |_| {
                self.volumes
                    .all()
                    .iter()
                    .filter_map(|volume| Disk::of(volume))
                    .collect()
            })
            .watch_with(&self.nodes, |change| self.on_node_change(change))
            .watch_with(&self.pods, |change| self.on_pod_change(change))
    }

    fn disk_behind(&self, volume_name: &str) -> Option<Disk> {
        Disk::of(&*self.volumes.find("", volume_name)?)
    }

    fn claimed_disk(&self, claim: &Entry) -> Option<Disk> {
        self.disk_behind(
            PersistentVolumeClaim::of(&claim.tree())
                .spec()
                .volume_name()
                .get(),
        )
    }

    fn attached_disk(&self, attachment: &Entry) -> Option<Disk> {
        let remembered = self
            .memory
            .lock()
            .by_attachment
            .get(&attachment.key.name)
            .cloned();
        remembered
            .or_else(|| self.disk_behind(&volume_of(attachment)))
            .or_else(|| Disk::of_inline_attachment(attachment))
    }

    fn disks_of(&self, pod: &Entry) -> Vec<Disk> {
        let mut disks = Disk::inline_in(pod);
        if pod.node().is_empty() || !has_claims(pod) {
            return disks;
        }
        disks.extend(self.memory.lock().disks_on(pod.node(), &pod.uid));
        disks.extend(
            claim_keys(&pod.tree()).filter_map(|key| self.claimed_disk(&*self.claims.get(&key)?)),
        );
        disks
    }

    fn on_pod_change(&self, change: &Change) -> Vec<Disk> {
        if let (Some(old), Some(new)) = (&change.old, &change.new)
            && old.node() == new.node()
            && old.has_finished() == new.has_finished()
            && !new.is_deleted
        {
            return Vec::new();
        }
        self.disks_of(change.entry())
    }

    fn on_node_change(&self, change: &Change) -> Vec<Disk> {
        let old = change.old_tree();
        let new = change.new_tree();
        let name = &change.entry().key.name;
        // No reconcile may have seen the last version of the Node, so it is taken from the change.
        if change.is_removal() {
            let in_use: Vec<_> = mounted_disks(old).collect();
            self.memory.lock().on_node_removed(name, &in_use);
        }
        let mut disks = Vec::new();
        disks.extend(differing(listed_disks(old), listed_disks(new)));
        disks.extend(differing(mounted_disks(old), mounted_disks(new)));
        let health = |node| {
            is_managed(node).then(|| (is_out_of_service(node), conditions::holds(node, "Ready")))
        };
        if health(old) == health(new) {
            return disks;
        }
        disks.extend(listed_disks(new));
        disks.extend(
            self.pods
                .on_node(name)
                .iter()
                .flat_map(|pod| self.disks_of(pod)),
        );
        disks.extend(
            self.attachments
                .by_index(&super::BY_NODE, name)
                .iter()
                .filter_map(|attachment| self.attached_disk(attachment)),
        );
        disks
    }
}

fn differing(old: impl Iterator<Item = Disk>, new: impl Iterator<Item = Disk>) -> Vec<Disk> {
    old.collect::<BTreeSet<_>>()
        .symmetric_difference(&new.collect())
        .cloned()
        .collect()
}
