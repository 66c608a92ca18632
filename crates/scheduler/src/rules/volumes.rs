//! A pod's volumes: where the bound ones can be reached, and how the others can be had.

mod limits;

use std::collections::HashSet;

use skeg_client::Key;
use skeg_kinds::storage::matching::{Claim, NO_PROVISIONER, Volume, claim_name};
use skeg_object::Value;
use skeg_schema::View;
use skeg_schema::api::core::v1 as core;

use self::limits::Limits;
use crate::reasons::{Reason, Verdict};
use crate::snapshot::objects::{Class, Objects};
use crate::snapshot::pod::Pod;
use crate::snapshot::{Site, family};
use crate::{Host, Snapshot};

/// Each label of a volume that limits where it is used, with the label of a node that may stand in
/// for it.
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

/// How a claim that has waited for its pod gets a volume: this one, or else a new one.
#[derive(Clone, Debug)]
pub(crate) struct Binding {
    pub claim: Claim,
    pub volume: Option<Volume>,
}

struct Unbound<'a> {
    claim: &'a Claim,
    class: &'a Class,
    /// The smallest first.
    candidates: Vec<&'a Volume>,
}

pub(crate) struct Storage<'a> {
    objects: &'a Objects,
    pod: &'a Pod,
    bound: Vec<&'a Volume>,
    /// The smallest first.
    unbound: Vec<Unbound<'a>>,
    /// The ReadWriteOncePod claims, with how many other pods use each.
    exclusive: Vec<(&'a Claim, i64)>,
    limits: Limits<'a>,
}

fn usable_claim<'a>(
    tree: &Value,
    name: &str,
    is_ephemeral: bool,
    objects: &'a Objects,
) -> Result<&'a Claim, String> {
    let namespace = tree.namespace();
    let pod = tree.name();
    Err(match objects.claims.get(namespace, name) {
        None if is_ephemeral => {
            format!(
                "waiting for ephemeral volume controller to create the persistentvolumeclaim {name:?}"
            )
        }
        None => format!("persistentvolumeclaim {name:?} not found"),
        Some(Claim {
            is_lost: true,
            volume,
            ..
        }) => {
            format!(
                "persistentvolumeclaim {name:?} bound to non-existent persistentvolume {volume:?}"
            )
        }
        Some(claim) if claim.is_deleted => {
            format!("persistentvolumeclaim {name:?} is being deleted")
        }
        Some(claim) if is_ephemeral && claim.controller != tree.uid() => {
            format!(
                "PVC {namespace}/{name} was not created for pod {namespace}/{pod} (pod is not owner)"
            )
        }
        Some(claim) => return Ok(claim),
    })
}

impl<'a> Storage<'a> {
    /// Fails if no node can do.
    pub(crate) fn new(tree: &Value, pod: &'a Pod, snapshot: &'a Snapshot) -> Result<Self, Reason> {
        let objects = &snapshot.objects;
        let wait = Reason::UnusableVolumeClaim;
        let mut claims = Vec::<&Claim>::new();
        for volume in core::Pod::of(tree).spec().volumes() {
            let Some(name) = claim_name(tree.name(), volume) else {
                continue;
            };
            let claim =
                usable_claim(tree, &name, volume.ephemeral().is_set(), objects).map_err(wait)?;
            claims.extend(Some(claim).filter(|claim| !claims.contains(claim)));
        }
        claims.sort_by_key(|claim| claim.terms.size);
        let mut bound = Vec::new();
        let mut unbound = Vec::new();
        for &claim in &claims {
            let class = objects.classes.get("", &claim.terms.class);
            match class.filter(|class| class.waits_for_pod && claim.volume.is_empty()) {
                Some(class) => unbound.push(Unbound {
                    claim,
                    class,
                    candidates: candidates(claim, snapshot),
                }),
                None if claim.is_bound => {
                    let missing = || wait(format!("persistentvolume {:?} not found", claim.volume));
                    bound.push(objects.volumes.get("", &claim.volume).ok_or_else(missing)?);
                }
                None => {
                    return Err(wait(
                        "pod has unbound immediate PersistentVolumeClaims".to_owned(),
                    ));
                }
            }
        }
        let users = |claim: &Claim| {
            snapshot
                .claim_users
                .get(&Key::new(&claim.id.namespace, &claim.id.name))
        };
        let exclusive = claims.iter().filter(|claim| {
            claim
                .terms
                .modes
                .iter()
                .any(|mode| mode == "ReadWriteOncePod")
        });
        let exclusive = exclusive
            .map(|&claim| (claim, *users(claim).unwrap_or(&0)))
            .collect();
        Ok(Self {
            objects,
            pod,
            bound,
            unbound,
            exclusive,
            limits: Limits::new(pod, objects),
        })
    }

    pub(crate) fn filter(&self, site: Site<'_>) -> Verdict {
        let is_free = |disk| {
            !site
                .pods()
                .flat_map(|other| &other.disks)
                .any(|taken| taken.clashes(disk))
        };
        Reason::DiskConflict.unless(self.pod.disks.iter().all(is_free))?;
        if self.pod.claims.is_empty() {
            return Ok(());
        }
        let is_unused = |&(Claim { id, .. }, users): &(&Claim, i64)| {
            users
                + site.change(|other| {
                    i64::from(
                        other.key.namespace == id.namespace && other.claims.contains(&id.name),
                    )
                })
                <= 0
        };
        Reason::ReadWriteOncePodInUse.unless(self.exclusive.iter().all(is_unused))?;
        Reason::TooManyVolumes.unless(self.limits.allow(site))?;
        self.choose(site.host)?;
        Reason::VolumeZone.unless(
            self.bound
                .iter()
                .all(|volume| shares_zone(volume, site.host)),
        )
    }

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

    /// A volume for each unbound claim, or none where one is to be provisioned.
    fn choose(&self, host: &Host) -> Verdict<Vec<Option<&'a Volume>>> {
        let mut chosen = Vec::<Option<&Volume>>::new();
        let obstacle = self.unbound.iter().find_map(|unbound| {
            let is_free = |volume: &Volume| {
                !chosen
                    .iter()
                    .flatten()
                    .any(|taken| taken.name == volume.name)
            };
            let volume = unbound
                .candidates
                .iter()
                .find(|volume| host.is_in(&volume.nodes) && is_free(volume));
            chosen.push(volume.copied());
            volume.map_or_else(|| self.provisioning_obstacle(unbound, host), |_| None)
        });
        let unreachable = self
            .bound
            .iter()
            .any(|volume| !host.is_in(&volume.nodes))
            .then_some(Reason::VolumeNodeAffinity);
        let reasons: Vec<_> = unreachable.into_iter().chain(obstacle).collect();
        if reasons.is_empty() {
            Ok(chosen)
        } else {
            Err(reasons)
        }
    }

    fn provisioning_obstacle(
        &self,
        Unbound { claim, class, .. }: &Unbound<'_>,
        host: &Host,
    ) -> Option<Reason> {
        let is_in = |labels: &Vec<(_, Vec<skeg_object::Str>)>| {
            let has = |key: &skeg_object::Str, values: &[_]| {
                host.label(key)
                    .is_some_and(|own| values.contains(&own.into()))
            };
            !labels.is_empty() && labels.iter().all(|(key, values)| has(key, values))
        };
        if class.provisioner == NO_PROVISIONER
            || !(claim.selected_node.is_empty() || claim.selected_node == host.name())
            || !(class.topologies.is_empty() || class.topologies.iter().any(is_in))
        {
            return Some(Reason::NoVolumeToBind);
        }
        self.objects.metered_drivers.get("", &class.provisioner)?;
        let has_space = self.objects.capacities.all().any(|capacity| {
            capacity.class == claim.terms.class
                && capacity.largest_volume >= claim.terms.size
                && family::matches(&capacity.nodes, &host.node.labels)
        });
        (!has_space).then_some(Reason::InsufficientStorage)
    }
}

fn candidates<'a>(claim: &Claim, snapshot: &'a Snapshot) -> Vec<&'a Volume> {
    let volumes = snapshot
        .objects
        .volumes
        .all()
        .filter(|_| claim.selected_node.is_empty());
    if let Some(kept) = volumes
        .clone()
        .find(|volume| volume.is_for(claim) && volume.shortcoming(claim).is_none())
    {
        return vec![kept];
    }
    let promised = snapshot
        .assumed
        .values()
        .flat_map(|placement| &placement.volumes);
    let promised: HashSet<_> = promised
        .filter_map(|binding| Some(&binding.volume.as_ref()?.name))
        .collect();
    let mut open: Vec<_> = volumes
        .filter(|volume| volume.is_open_to(claim) && !promised.contains(&volume.name))
        .collect();
    open.sort_by_key(|volume| volume.terms.size);
    open
}

/// A node that is in no zone can use any volume.
fn shares_zone(volume: &Volume, host: &Host) -> bool {
    let agrees = |(key, successor): &(&str, &str)| {
        let own = host.label(key).or_else(|| host.label(successor));
        volume.labels[*key]
            .as_str()
            .is_none_or(|zones| zones.split("__").any(|zone| Some(zone.trim()) == own))
    };
    ZONE_LABELS.iter().all(agrees) || ZONE_LABELS.iter().all(|(key, _)| host.label(key).is_none())
}
