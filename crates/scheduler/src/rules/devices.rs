//! A pod's resource claims: where the allocated ones can be reached, and which devices the others
//! get.

mod requests;
mod search;
mod slices;

use std::collections::HashSet;

use skeg_client::Key;
use skeg_kinds::placement::NodeChoice;
use skeg_object::{Str, Value};
use skeg_schema::View;
use skeg_schema::api::core::v1::Pod;
use skeg_schema::api::resource::v1::{AllocationResult, ResourceClaim};

use self::requests::Wanted;
use self::slices::Inventory;
pub(crate) use self::slices::Slice;
use crate::reasons::{Reason, Verdict};
use crate::{Host, Snapshot};

/// The most pods that one claim can be reserved for.
const MAX_USERS: usize = 256;

/// A driver, a pool and a name.
type DeviceId<'a> = [&'a str; 3];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DeviceClaim {
    pub key: Key,
    pub uid: Str,
    pub version: Str,
    /// Its `spec.devices`, until it is allocated.
    wanted: Value,
    /// Where it can be used, once it is allocated.
    nodes: Option<NodeChoice>,
    held: Vec<[Str; 3]>,
    pub users: Vec<Str>,
    controller: Str,
    is_deleted: bool,
}

/// The devices that an allocation keeps from others.
fn held(allocation: AllocationResult<'_>) -> impl Iterator<Item = DeviceId<'_>> {
    let exclusive = allocation
        .devices()
        .results()
        .iter()
        .filter(|result| !result.admin_access().get());
    exclusive.map(|result| {
        [
            result.driver().get(),
            result.pool().get(),
            result.device().get(),
        ]
    })
}

impl DeviceClaim {
    pub(crate) fn new(tree: &Value) -> Self {
        let claim = ResourceClaim::of(tree);
        let allocation = claim.status().allocation();
        let mut owners = claim.metadata().owner_references().iter();
        Self {
            key: Key::of(tree),
            uid: tree.uid().into(),
            version: tree.resource_version().into(),
            wanted: if allocation.is_set() {
                Value::Null
            } else {
                claim.spec().devices().to_value()
            },
            nodes: allocation
                .is_set()
                .then(|| NodeChoice::new(allocation.node_selector())),
            held: held(allocation).map(|id| id.map(Str::from)).collect(),
            users: claim
                .status()
                .reserved_for()
                .iter()
                .map(|user| user.uid().get().into())
                .collect(),
            controller: owners
                .find(|owner| owner.controller().get())
                .map_or("", |owner| owner.uid().get())
                .into(),
            is_deleted: claim.metadata().deletion_timestamp().is_set(),
        }
    }
}

/// A claim to reserve for a pod, with its allocation if it has none yet.
#[derive(Clone, Debug)]
pub(crate) struct Reservation {
    pub claim: DeviceClaim,
    pub allocation: Option<Value>,
}

#[derive(Default)]
pub(crate) struct Devices<'a> {
    pod_uid: &'a str,
    allocated: Vec<&'a DeviceClaim>,
    wanted: Vec<Wanted<'a>>,
    inventory: Inventory<'a>,
}

fn claims<'a>(tree: &Value, snapshot: &'a Snapshot) -> Result<Vec<&'a DeviceClaim>, String> {
    let pod = Pod::of(tree);
    let key = Key::of(tree);
    let mut claims = Vec::new();
    for entry in pod.spec().resource_claims() {
        let generated = pod
            .status()
            .resource_claim_statuses()
            .iter()
            .find(|status| status.name().same(entry.name()));
        let name = match (
            entry.resource_claim_name().opt(),
            generated.map(|status| status.resource_claim_name().opt()),
        ) {
            (Some(name), _) | (None, Some(Some(name))) => name,
            (None, Some(None)) => continue,
            (None, None) => return Err(format!("pod \"{key}\": ResourceClaim not created yet")),
        };
        match snapshot.objects.device_claims.get(&key.namespace, name) {
            None => {
                return Err(format!(
                    "could not find ResourceClaim \"{}/{name}\"",
                    key.namespace
                ));
            }
            Some(claim) if claim.is_deleted => {
                return Err(format!("resourceclaim {name:?} is being deleted"));
            }
            Some(claim)
                if !entry.resource_claim_name().is_set() && claim.controller != tree.uid() =>
            {
                return Err(format!(
                    "ResourceClaim {} was not created for pod {key} (pod is not owner)",
                    claim.key
                ));
            }
            Some(claim)
                if claim.users.len() >= MAX_USERS && !claim.users.contains(&tree.uid().into()) =>
            {
                return Err("resourceclaim in use".to_owned());
            }
            Some(claim) => claims.extend(Some(claim).filter(|claim| !claims.contains(claim))),
        }
    }
    Ok(claims)
}

impl<'a> Devices<'a> {
    /// Fails if no node can do.
    pub(crate) fn new(tree: &'a Value, snapshot: &'a Snapshot) -> Result<Self, Reason> {
        let (allocated, open): (Vec<_>, Vec<_>) = claims(tree, snapshot)
            .map_err(Reason::UnusableResourceClaim)?
            .into_iter()
            .partition(|claim| claim.nodes.is_some());
        let mut devices = Self {
            pod_uid: tree.uid(),
            allocated,
            ..Self::default()
        };
        if !open.is_empty() {
            let wanted = open
                .into_iter()
                .map(|claim| Wanted::new(claim, &snapshot.objects));
            devices.wanted = wanted
                .collect::<Result<_, _>>()
                .map_err(Reason::UnusableResourceClaim)?;
            let promised = snapshot
                .assumed
                .values()
                .flat_map(|placement| &placement.devices);
            let promised = promised
                .flat_map(|reservation| &reservation.allocation)
                .map(AllocationResult::of)
                .flat_map(held);
            let stored = snapshot
                .objects
                .device_claims
                .all()
                .flat_map(|claim| &claim.held);
            let taken: HashSet<_> = stored
                .map(|id| id.each_ref().map(Str::as_str))
                .chain(promised)
                .collect();
            devices.inventory = Inventory::new(snapshot.objects.slices.all(), taken);
        }
        Ok(devices)
    }

    pub(crate) fn is_needed(&self) -> bool {
        !(self.allocated.is_empty() && self.wanted.is_empty())
    }

    pub(crate) fn filter(&self, host: &Host) -> Verdict {
        self.allocate(host)?;
        let is_reachable = self
            .allocated
            .iter()
            .flat_map(|claim| &claim.nodes)
            .all(|nodes| host.is_in(nodes));
        Reason::DevicesElsewhere.unless(is_reachable)
    }

    fn allocate(&self, host: &Host) -> Verdict<Vec<Value>> {
        match self.wanted.is_empty() {
            true => Ok(Vec::new()),
            false => search::allocate(&self.wanted, &self.inventory, host)
                .map_err(|why| vec![Reason::UnusableResourceClaim(why)]),
        }
    }

    pub(crate) fn reservations(&self, host: &Host) -> Vec<Reservation> {
        let new = self
            .wanted
            .iter()
            .map(|wanted| wanted.claim)
            .zip(self.allocate(host).into_iter().flatten().map(Some));
        let unreserved = self
            .allocated
            .iter()
            .filter(|claim| !claim.users.iter().any(|user| user == self.pod_uid));
        let all = unreserved.map(|&claim| (claim, None)).chain(new);
        all.map(|(claim, allocation)| Reservation {
            claim: claim.clone(),
            allocation,
        })
        .collect()
    }

    /// A claim that ties the pod to some nodes, and that no other pod uses, so that it can be
    /// allocated anew.
    pub(crate) fn releasable(&self, hosts: &[&Host]) -> Option<&'a DeviceClaim> {
        let unshared = self
            .allocated
            .iter()
            .filter(|claim| claim.users.iter().all(|user| user == self.pod_uid));
        unshared.copied().find(|claim| {
            claim
                .nodes
                .iter()
                .any(|nodes| hosts.iter().any(|host| !host.is_in(nodes)))
        })
    }
}
