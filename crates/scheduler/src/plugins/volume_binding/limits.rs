//! The `NodeVolumeLimits` plugin. A node can attach only as many volumes of each CSI driver as its
//! CSINode says.

use std::collections::{HashMap, HashSet};

use skeg_kinds::storage::migration;

use crate::Host;
use crate::snapshot::HostView;
use crate::snapshot::objects::Objects;
use crate::snapshot::pod::Pod;

/// A CSI driver, and its handle for a volume. A PVC's UID stands in for a volume that is yet to be
/// provisioned.
type Handle<'a> = (&'a str, &'a str);

pub(super) struct Limits<'a> {
    objects: &'a Objects,
    wanted: HashSet<Handle<'a>>,
    /// The attached volumes, by node. A volume may stay attached after its pod is gone.
    attached: HashMap<&'a str, Vec<Handle<'a>>>,
}

fn handle<'a>(volume: &str, objects: &'a Objects) -> Option<Handle<'a>> {
    objects
        .volumes
        .get("", volume)?
        .csi
        .as_ref()
        .map(|(driver, handle)| (driver.as_str(), handle.as_str()))
}

fn handles<'a>(pod: &'a Pod, objects: &'a Objects) -> impl Iterator<Item = Handle<'a>> {
    let claims = pod
        .claims
        .iter()
        .filter_map(|name| objects.claims.get(&pod.key.namespace, name));
    let inline = pod
        .migrated_disks
        .iter()
        .map(|(driver, handle)| (*driver, handle.as_str()));
    let claimed = claims.filter_map(|claim| match claim.volume.as_str() {
        "" => {
            let provisioner = &objects.classes.get("", &claim.terms.class)?.provisioner;
            Some((
                migration::driver_for(provisioner).unwrap_or(provisioner),
                claim.id.uid.as_str(),
            ))
        }
        volume => handle(volume, objects),
    });
    claimed.chain(inline)
}

impl<'a> Limits<'a> {
    pub(super) fn new(pod: &'a Pod, objects: &'a Objects) -> Self {
        let wanted = handles(pod, objects).collect::<HashSet<_>>();
        let mut attached = HashMap::<_, Vec<_>>::new();
        if !wanted.is_empty() {
            for (node, volume) in objects.attachments.all() {
                attached
                    .entry(node.as_str())
                    .or_default()
                    .extend(handle(volume, objects));
            }
        }
        Self {
            objects,
            wanted,
            attached,
        }
    }

    /// Finds a CSI driver that the pod needs, and that insists on being installed but is not yet.
    pub(super) fn missing_driver(&self, host: &Host) -> Option<&'a str> {
        let installed = self.objects.node_drivers.get("", host.name());
        let is_missing = |driver: &&str| {
            let settings = self.objects.drivers.get("", driver);
            settings.is_some_and(|settings| settings.must_be_installed)
                && !installed
                    .into_iter()
                    .flatten()
                    .any(|(name, _)| name == driver)
        };
        self.wanted
            .iter()
            .map(|(driver, _)| *driver)
            .filter(is_missing)
            .min()
    }

    pub(super) fn allow(&self, view: HostView<'_>) -> bool {
        let limits = self.objects.node_drivers.get("", view.host.name());
        let Some(limits) = limits.filter(|limits| !limits.is_empty() && !self.wanted.is_empty())
        else {
            return true;
        };
        let attached = self
            .attached
            .get(view.host.name())
            .into_iter()
            .flatten()
            .copied();
        let present: HashSet<_> = view
            .pods()
            .flat_map(|pod| handles(pod, self.objects))
            .chain(attached)
            .collect();
        limits.iter().all(|(driver, limit)| {
            let new = self
                .wanted
                .iter()
                .filter(|wanted| wanted.0 == driver && !present.contains(wanted))
                .count();
            let in_use = present.iter().filter(|(other, _)| other == driver).count();
            new == 0 || limit.is_none_or(|limit| (new + in_use) as i64 <= limit)
        })
    }
}
