//! The plugins for a pod's volumes: `VolumeBinding`, `VolumeRestrictions` and `VolumeZone`, and
//! `NodeVolumeLimits` in `limits`. A node fits if it can reach each bound PersistentVolume (PV),
//! and if each unbound PVC can be bound or provisioned there.

mod limits;

use std::collections::{HashMap, HashSet};

use skeg_client::Key;
use skeg_kinds::storage::matching::{Claim, NO_PROVISIONER, Volume, claim_name};
use skeg_object::{Str, Value};
use skeg_schema::View;
use skeg_schema::api::core::v1 as core;

use self::limits::Limits;
use crate::reasons::{Reason, Verdict};
use crate::snapshot::objects::{Capacity, Class, Objects};
use crate::snapshot::pod::Pod;
use crate::snapshot::{HostView, family};
use crate::{Host, Snapshot};

/// Each label of a PV that limits where it can be used, with the newer label of a node that may
/// stand in for it.
const ZONE_LABELS: [(&str, &str); 4] = [
    ("topology.kubernetes.io/zone", ""),
    ("topology.kubernetes.io/region", ""),
    (
        "failure-domain.beta.kubernetes.io/zone",
        "topology.kubernetes.io/zone",
    ),
    (
        "failure-domain.beta.kubernetes.io/region",
        "topology.kubernetes.io/region",
    ),
];

/// How a `WaitForFirstConsumer` PVC gets its PV.
#[derive(Clone, Debug)]
pub(crate) struct Binding {
    pub claim: Claim,
    /// The existing PV to bind, or `None` to have one provisioned.
    pub volume: Option<Volume>,
}

impl Binding {
    /// Whether this is a choice for `claim` that may still be written. Once the object that is to
    /// record it has changed, that object tells what has become of the choice.
    fn is_unwritten(&self, claim: &Claim, objects: &Objects) -> bool {
        self.claim.id == claim.id
            && match &self.volume {
                Some(chosen) => objects
                    .volumes
                    .get("", &chosen.name)
                    .is_some_and(|volume| volume.version == chosen.version),
                None => self.claim.version == claim.version,
            }
    }
}

/// A PVC that waits for its first consumer.
struct Unbound<'a> {
    claim: &'a Claim,
    class: &'a Class,
    /// The PVs that it could be bound to, the smallest first.
    candidates: Vec<&'a Volume>,
    provisioning: Provisioning<'a>,
}

/// Whether a PVC may still get a new PV, and where.
#[derive(Clone, Copy)]
enum Provisioning<'a> {
    Open,
    BegunOn(&'a str),
    /// An assumed pod has chosen an existing PV for it.
    Unneeded,
}

impl<'a> Unbound<'a> {
    /// If an assumed pod has this PVC too, its choice holds, although no object shows it yet.
    fn new(claim: &'a Claim, class: &'a Class, snapshot: &'a Snapshot) -> Self {
        let chosen = snapshot.assumed.values().find_map(|placement| {
            let mut bindings = placement.volumes.iter();
            let binding =
                bindings.find(|binding| binding.is_unwritten(claim, &snapshot.objects))?;
            Some((binding.volume.as_ref(), placement.node.as_str()))
        });
        let (candidates, provisioning) = match chosen {
            Some((Some(volume), _)) => (vec![volume], Provisioning::Unneeded),
            Some((None, node)) => (Vec::new(), Provisioning::BegunOn(node)),
            None if claim.selected_node.is_empty() => {
                (candidates(claim, snapshot), Provisioning::Open)
            }
            None => (Vec::new(), Provisioning::BegunOn(&claim.selected_node)),
        };
        Self {
            claim,
            class,
            candidates,
            provisioning,
        }
    }
}

/// The plugins' state for one pending pod.
pub(crate) struct VolumeBinding<'a> {
    objects: &'a Objects,
    pod: &'a Pod,
    bound: Vec<&'a Volume>,
    /// The unbound PVCs, the smallest first.
    unbound: Vec<Unbound<'a>>,
    /// The `ReadWriteOncePod` PVCs, each with the number of other pods that use it.
    exclusive: Vec<(&'a Claim, i64)>,
    limits: Limits<'a>,
}

/// Finds one of a pod's PVCs. Fails, in upstream's words, if no node could use it.
fn usable_claim<'a>(
    tree: &Value,
    name: &str,
    is_ephemeral: bool,
    objects: &'a Objects,
) -> Result<&'a Claim, Reason> {
    let namespace = tree.namespace();
    let pod = tree.name();
    let why = match objects.claims.get(namespace, name) {
        None if is_ephemeral => format!(
            "waiting for ephemeral volume controller to create the persistentvolumeclaim {name:?}"
        ),
        None => format!("persistentvolumeclaim {name:?} not found"),
        Some(claim) if claim.is_lost => format!(
            "persistentvolumeclaim {name:?} bound to non-existent persistentvolume {:?}",
            claim.volume
        ),
        Some(claim) if claim.is_deleted => {
            format!("persistentvolumeclaim {name:?} is being deleted")
        }
        Some(claim) if is_ephemeral && claim.controller != tree.uid() => format!(
            "PVC {namespace}/{name} was not created for pod {namespace}/{pod} (pod is not owner)"
        ),
        Some(claim) => return Ok(claim),
    };
    Err(Reason::UnusableVolumeClaim(why))
}

impl<'a> VolumeBinding<'a> {
    /// Fails if a PVC rules out every node.
    pub(crate) fn new(tree: &Value, pod: &'a Pod, snapshot: &'a Snapshot) -> Result<Self, Reason> {
        let objects = &snapshot.objects;
        let unusable = Reason::UnusableVolumeClaim;
        let mut claims = Vec::<&Claim>::new();
        for volume in core::Pod::of(tree).spec().volumes() {
            let Some(name) = claim_name(tree.name(), volume) else {
                continue;
            };
            let claim = usable_claim(tree, &name, volume.ephemeral().is_set(), objects)?;
            if !claims.contains(&claim) {
                claims.push(claim);
            }
        }
        claims.sort_by_key(|claim| claim.terms.size);
        let mut bound = Vec::new();
        let mut unbound = Vec::new();
        for &claim in &claims {
            let class = objects.classes.get("", &claim.terms.class);
            match class.filter(|class| class.waits_for_pod && claim.volume.is_empty()) {
                Some(class) => unbound.push(Unbound::new(claim, class, snapshot)),
                None if claim.is_bound => {
                    let missing =
                        || unusable(format!("persistentvolume {:?} not found", claim.volume));
                    bound.push(objects.volumes.get("", &claim.volume).ok_or_else(missing)?);
                }
                None => {
                    return Err(unusable(
                        "pod has unbound immediate PersistentVolumeClaims".to_owned(),
                    ));
                }
            }
        }
        let mut exclusive = Vec::new();
        for claim in claims {
            if claim
                .terms
                .modes
                .iter()
                .any(|mode| mode == "ReadWriteOncePod")
            {
                let key = Key::new(&claim.id.namespace, &claim.id.name);
                exclusive.push((claim, snapshot.claim_users.get(&key).copied().unwrap_or(0)));
            }
        }
        Ok(Self {
            objects,
            pod,
            bound,
            unbound,
            exclusive,
            limits: Limits::new(pod, objects),
        })
    }

    pub(crate) fn filter(&self, view: HostView<'_>) -> Verdict {
        let is_free = |disk| {
            !view
                .pods()
                .flat_map(|other| &other.disks)
                .any(|taken| taken.conflicts_with(disk))
        };
        Reason::DiskConflict.unless(self.pod.disks.iter().all(is_free))?;
        if self.pod.claims.is_empty() && self.pod.migrated_disks.is_empty() {
            return Ok(());
        }
        let is_unused = |&(Claim { id, .. }, users): &(&Claim, i64)| {
            let uses_claim = |other: &Pod| {
                other.key.namespace == id.namespace && other.claims.contains(&id.name)
            };
            users + view.change(|other| i64::from(uses_claim(other))) <= 0
        };
        Reason::ReadWriteOncePodInUse.unless(self.exclusive.iter().all(is_unused))?;
        if let Some(driver) = self.limits.missing_driver(view.host) {
            let why = format!("{driver} CSI driver is not installed on the node");
            return Err(vec![Reason::MissingCsiDriver(why)]);
        }
        Reason::TooManyVolumes.unless(self.limits.allow(view))?;
        self.choose(view.host)?;
        Reason::VolumeZone.unless(
            self.bound
                .iter()
                .all(|volume| shares_zone(volume, view.host)),
        )
    }

    /// How each unbound PVC gets its PV on a node that has passed the filter.
    pub(crate) fn bindings(&self, host: &Host) -> Vec<Binding> {
        let chosen = self
            .unbound
            .iter()
            .zip(self.choose(host).unwrap_or_default());
        chosen
            .map(|(unbound, volume)| Binding {
                claim: unbound.claim.clone(),
                volume: volume.cloned(),
            })
            .collect()
    }

    /// Chooses a PV for each unbound PVC, or `None` where one is to be provisioned. This is
    /// upstream's `FindPodVolumes`.
    fn choose(&self, host: &Host) -> Verdict<Vec<Option<&'a Volume>>> {
        let mut reasons = Vec::new();
        if self.bound.iter().any(|volume| !host.is_in(&volume.nodes)) {
            reasons.push(Reason::VolumeNodeAffinity);
        }
        let mut chosen = Vec::<Option<&Volume>>::new();
        for unbound in &self.unbound {
            let is_free = |volume: &Volume| {
                !chosen
                    .iter()
                    .flatten()
                    .any(|taken| taken.name == volume.name)
            };
            let mut candidates = unbound.candidates.iter().copied();
            let volume = candidates.find(|volume| host.is_in(&volume.nodes) && is_free(volume));
            if volume.is_none()
                && let Some(obstacle) = self.provisioning_obstacle(unbound, host)
            {
                reasons.push(obstacle);
                break;
            }
            chosen.push(volume);
        }
        if reasons.is_empty() {
            Ok(chosen)
        } else {
            Err(reasons)
        }
    }

    /// Why no PV can be provisioned for a PVC on a node, if none can.
    fn provisioning_obstacle(&self, unbound: &Unbound<'_>, host: &Host) -> Option<Reason> {
        let Unbound { claim, class, .. } = unbound;
        let is_ruled_out = match unbound.provisioning {
            Provisioning::Open => false,
            Provisioning::BegunOn(node) => node != host.name(),
            Provisioning::Unneeded => true,
        };
        let is_allowed_here = class.topologies.is_empty()
            || class
                .topologies
                .iter()
                .any(|term| matches_topology(term, host));
        if class.provisioner == NO_PROVISIONER || is_ruled_out || !is_allowed_here {
            return Some(Reason::NoVolumeToBind);
        }
        // A driver that publishes no capacity is taken to have enough.
        let driver = self.objects.drivers.get("", &class.provisioner)?;
        let lacks_space = driver.publishes_capacity && self.space_for(claim, host).is_none();
        lacks_space.then_some(Reason::InsufficientStorage)
    }

    /// Finds a CSIStorageCapacity that has room for a PVC's volume on a node.
    fn space_for(&self, claim: &Claim, host: &Host) -> Option<&'a Capacity> {
        self.objects.capacities.all().find(|capacity| {
            capacity.class == claim.terms.class
                && capacity.largest_volume >= claim.terms.size
                && family::matches(&capacity.nodes, &host.node.labels)
        })
    }

    /// The percentage of storage that the unbound PVCs would leave free, on average over their
    /// classes. If any gets an existing PV, only those count.
    pub(crate) fn capacity_score(&self, host: &Host) -> i64 {
        if self.unbound.is_empty() {
            return 0;
        }
        let chosen = self.choose(host).unwrap_or_default();
        let has_existing = chosen.iter().any(Option::is_some);
        // The bytes that are requested and those that there are, by class.
        let mut classes = HashMap::<&str, (i128, i128)>::new();
        for (Unbound { claim, .. }, volume) in self.unbound.iter().zip(chosen) {
            if has_existing && volume.is_none() {
                continue;
            }
            let (requested, available) = classes.entry(&claim.terms.class).or_default();
            *requested += i128::from(claim.terms.size.units());
            if let Some(volume) = volume {
                *available += i128::from(volume.terms.size.units());
            } else if let Some(total) = self.space_for(claim, host).and_then(|space| space.total) {
                *available = total.units().into();
            }
        }
        let free = classes
            .values()
            .map(|&(requested, available)| 100 * (available - requested).max(0) / available.max(1));
        (free.sum::<i128>() / classes.len().max(1) as i128) as i64
    }
}

/// Whether a node matches one term of a StorageClass's `allowedTopologies`. An empty term matches
/// none.
fn matches_topology(term: &[(Str, Vec<Str>)], host: &Host) -> bool {
    let has_label = |(key, values): &(Str, Vec<Str>)| {
        host.label(key)
            .is_some_and(|own| values.iter().any(|value| value == own))
    };
    !term.is_empty() && term.iter().all(has_label)
}

/// The PVs that a PVC could be bound to: the one that is reserved for it, or else the free ones
/// that no assumed pod has chosen.
fn candidates<'a>(claim: &Claim, snapshot: &'a Snapshot) -> Vec<&'a Volume> {
    let volumes = snapshot.objects.volumes.all();
    if let Some(reserved) = volumes
        .clone()
        .find(|volume| volume.is_for(claim) && volume.mismatch_reason(claim).is_none())
    {
        return vec![reserved];
    }
    let assumed = snapshot
        .assumed
        .values()
        .flat_map(|placement| &placement.volumes);
    let assumed: HashSet<_> = assumed
        .filter_map(|binding| Some(&binding.volume.as_ref()?.name))
        .collect();
    let mut open: Vec<_> = volumes
        .filter(|volume| volume.is_available_for(claim) && !assumed.contains(&volume.name))
        .collect();
    open.sort_by_key(|volume| volume.terms.size);
    open
}

/// Whether a node is in a PV's zone and region. A node without such labels can use any PV.
fn shares_zone(volume: &Volume, host: &Host) -> bool {
    let agrees = |(key, successor): &(&str, &str)| {
        let own = host.label(key).or_else(|| host.label(successor));
        volume.labels[*key]
            .as_str()
            .is_none_or(|zones| zones.split("__").any(|zone| Some(zone.trim()) == own))
    };
    ZONE_LABELS.iter().all(agrees) || ZONE_LABELS.iter().all(|(key, _)| host.label(key).is_none())
}
