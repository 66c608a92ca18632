//! A node can attach only so many volumes of each CSI driver.

use std::collections::{HashMap, HashSet};

use skeg_kinds::storage::migration;

use crate::snapshot::Site;
use crate::snapshot::objects::Objects;
use crate::snapshot::pod::Pod;

/// A driver, and its handle for a volume. The uid of a claim stands in for a volume that is yet to
/// be made.
type Handle<'a> = (&'a str, &'a str);

pub(super) struct Limits<'a> {
    objects: &'a Objects,
    wanted: HashSet<Handle<'a>>,
    /// By node. A volume may stay attached after its pod has gone.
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
    claims.filter_map(|claim| match claim.volume.as_str() {
        "" => {
            let provisioner = &objects.classes.get("", &claim.terms.class)?.provisioner;
            Some((
                migration::driver_for(provisioner).unwrap_or(provisioner),
                claim.id.uid.as_str(),
            ))
        }
        volume => handle(volume, objects),
    })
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

    pub(super) fn allow(&self, site: Site<'_>) -> bool {
        let limits = self.objects.volume_limits.get("", site.host.name());
        let Some(limits) = limits.filter(|limits| !limits.is_empty() && !self.wanted.is_empty())
        else {
            return true;
        };
        let attached = self
            .attached
            .get(site.host.name())
            .into_iter()
            .flatten()
            .copied();
        let present: HashSet<_> = site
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
            new == 0
                || (new + present.iter().filter(|(other, _)| other == driver).count()) as i64
                    <= *limit
        })
    }
}
