//! Allocates node ports, including the health check node port of a load balancer.
//!
//! A port is free if no Service has it and the stored record (see `ledger`) does not list it.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use skeg_kinds::core::service::{needs_health_check, node_ports, takes_node_ports};
use skeg_object::{Path, Status, Str, Value};
use skeg_registry::{
    Attempt, Mirror, Object, Projection, Result, Store, StoreWrite, collection_of,
};
use skeg_schema::api::core::v1::{Service, ServiceSpecMut};

use super::allocated_values::wants_node_ports;
use super::ledger::{self, Bitmap, PortAllocations, PortSet};
use super::pick::pick;

/// The node port allocator.
pub(super) struct Ports {
    range: RangeInclusive<i64>,
    ledger: PortAllocations,
    /// The ports of the stored Services. They are checked too, because the record of allocations
    /// does not come along when a cluster moves to another kind of store.
    used: Mirror<Used>,
}

/// An index of the node ports that stored Services have.
#[derive(Default)]
struct Used {
    by_service: HashMap<(Str, Str), PortSet>,
    /// The number of Services that have each port.
    holders: HashMap<i64, usize>,
}

/// The state of assigning node ports during one write of a Service.
struct PortAssignment<'a> {
    ports: &'a Ports,
    is_taken: &'a dyn Fn(i64) -> bool,
    /// The ports of the stored Service, which it may keep.
    held: BTreeSet<i64>,
    /// The ports that the Service requests explicitly, which must not be picked for its other
    /// ports.
    named: BTreeSet<i64>,
    /// The ports that have been assigned so far.
    chosen: BTreeSet<i64>,
    dry_run: bool,
}

impl Ports {
    pub(super) fn new(store: &Store, range: RangeInclusive<u16>, ledger: PortAllocations) -> Self {
        let used = Mirror::new(vec![collection_of(store, "", "services")], Used::default());
        Self {
            range: i64::from(*range.start())..=i64::from(*range.end()),
            ledger,
            used,
        }
    }

    /// Picks the node ports that a Service needs, and checks those that it newly requests.
    pub(super) fn assign(&self, attempt: &Attempt<'_>, mut spec: ServiceSpecMut<'_>) -> Result<()> {
        if !takes_node_ports(spec.view()) {
            return Ok(());
        }
        let mut named = node_ports(spec.view());
        named.extend(spec.view().health_check_node_port().opt());
        let held = node_ports_of(attempt.old);
        let dry_run = attempt.dry_run;
        let is_recorded = self.ledger.is_allocated_fn()?;
        let is_taken = &|port| is_recorded(port) || self.used.read().holders.contains_key(&port);
        let mut assignment = PortAssignment {
            ports: self,
            is_taken,
            held,
            named,
            chosen: BTreeSet::new(),
            dry_run,
        };
        assignment.assign_to_ports(attempt, &mut spec)?;

        let had_check = attempt
            .old
            .is_some_and(|old| needs_health_check(Service::of(old).spec()));
        if needs_health_check(spec.view()) && !had_check {
            match spec.view().health_check_node_port().opt() {
                None => spec.health_check_node_port().set(assignment.find_free()?),
                Some(wanted) => assignment.take(wanted).map_err(|why| {
                    Status::internal(format_args!(
                        "failed to allocate requested HealthCheck NodePort {wanted}: {why}"
                    ))
                })?,
            }
        }
        Ok(())
    }

    /// Returns the writes that record the ports that a Service gains and releases. `service` is
    /// `None` when it is being deleted.
    pub(super) fn records(
        &self,
        attempt: &Attempt<'_>,
        service: Option<&Value>,
    ) -> Result<Vec<StoreWrite>> {
        let before = node_ports_of(attempt.old);
        let after = node_ports_of(service);
        let Some(holder) = service.or(attempt.old).filter(|_| before != after) else {
            return Ok(Vec::new());
        };
        let ranges = match &self.ledger {
            PortAllocations::Claims(claims) => {
                return ledger::claim_writes(claims, holder, &before, &after);
            }
            PortAllocations::Bitmap(ranges) => ranges,
        };
        let gained = &after - &before;
        let fresh = || Bitmap {
            revision: None,
            range: self.range.clone(),
            ports: PortSet::new(),
        };
        let mut bitmap = Bitmap::read(ranges)?.unwrap_or_else(fresh);
        if !bitmap.ports.is_disjoint(&gained) {
            // Another writer has taken a port since it was picked. Make the commit conflict, so
            // that the request is retried.
            bitmap.revision = None;
        }
        // Change the stored range only when a port needs it, because a kube-apiserver allocates
        // nothing while that range differs from its own.
        if !gained.iter().all(|port| bitmap.range.contains(port)) {
            bitmap.range = self.range.clone();
        }
        bitmap
            .ports
            .extend(self.used.read().holders.keys().chain(&gained));
        bitmap
            .ports
            .retain(|port| after.contains(port) || !before.contains(port));
        Ok(vec![bitmap.write(ranges)])
    }
}

impl Projection for Used {
    fn put(&mut self, source: usize, service: Value, _: Object) {
        self.remove(source, service.namespace(), service.name());
        let ports = node_ports_of(Some(&service));
        for &port in ports.iter() {
            *self.holders.entry(port).or_default() += 1;
        }
        self.by_service.extend(
            (!ports.is_empty())
                .then(|| ((service.namespace().into(), service.name().into()), ports)),
        );
    }

    fn remove(&mut self, _: usize, namespace: &str, name: &str) {
        for port in self
            .by_service
            .remove(&(namespace.into(), name.into()))
            .into_iter()
            .flatten()
        {
            match self.holders.get_mut(&port) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.holders.remove(&port)),
            }
        }
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

impl PortAssignment<'_> {
    /// Sets the `nodePort` of each of the Service's ports that should have one.
    fn assign_to_ports(
        &mut self,
        attempt: &Attempt<'_>,
        spec: &mut ServiceSpecMut<'_>,
    ) -> Result<()> {
        let is_new = attempt.old.is_none();
        let wants_all = wants_node_ports(spec.view());
        // In a new Service, entries with the same `port` and different protocols share a node port:
        // the first that any of them requests.
        let named = spec
            .view()
            .ports()
            .iter()
            .rev()
            .filter_map(|port| Some((port.port().get(), port.node_port().opt()?)));
        let mut shared: HashMap<_, _> = named.collect();
        let mut settled = BTreeSet::new();
        for (index, mut port) in spec.ports().iter().enumerate() {
            let number = port.view().port().get();
            let own = port.view().node_port().opt();
            if own.is_none() && !wants_all {
                continue;
            }
            let node_port = match own.or(shared.get(&number).copied().filter(|_| is_new)) {
                None => self.find_free()?,
                Some(wanted)
                    if settled.contains(&(number, wanted))
                        || (!is_new && self.chosen.contains(&wanted)) =>
                {
                    wanted
                }
                Some(wanted) => self.take(wanted).map(|()| wanted).map_err(|why| {
                    let path = Path::from("spec.ports").index(index).child("nodePort");
                    super::invalid(attempt, vec![path.invalid(wanted, why.to_string())])
                })?,
            };
            shared.entry(number).or_insert(node_port);
            settled.insert((number, node_port));
            port.node_port().set(node_port);
        }
        Ok(())
    }

    /// Assigns a requested port, if it is free. As in upstream, a dry run does not check the range.
    fn take(&mut self, port: i64) -> Result<(), PortError> {
        let range = &self.ports.range;
        let is_held = self.held.contains(&port);
        if !range.contains(&port) && !is_held && !self.dry_run {
            return Err(PortError::OutOfRange {
                start: *range.start(),
                end: *range.end(),
            });
        }
        if !self.chosen.insert(port) || (!is_held && (self.is_taken)(port)) {
            return Err(PortError::Allocated);
        }
        Ok(())
    }

    fn find_free(&mut self) -> Result<i64> {
        let start = *self.ports.range.start();
        let size = self.ports.range.clone().count() as u128;
        let is_free = |index: u128| {
            let port = start + index as i64;
            !self.named.contains(&port) && !self.chosen.contains(&port) && !(self.is_taken)(port)
        };
        let index = pick(size, (size / 32).clamp(16, 128), is_free);
        let port = start
            + index
                .ok_or_else(|| Status::internal("failed to allocate a nodePort: range is full"))?
                as i64;
        self.chosen.insert(port);
        Ok(port)
    }
}

/// Returns all node ports of a Service, including the one for health checks.
pub(super) fn node_ports_of(service: Option<&Value>) -> BTreeSet<i64> {
    let specs = service
        .into_iter()
        .map(|service| Service::of(service).spec())
        .filter(|spec| takes_node_ports(*spec));
    specs
        .flat_map(|spec| {
            node_ports(spec)
                .into_iter()
                .chain(spec.health_check_node_port().opt())
        })
        .collect()
}

/// The reason why a requested node port cannot be assigned, in upstream's words.
#[derive(Debug, thiserror::Error)]
enum PortError {
    #[error("provided port is not in the valid range. The range of valid ports is {start}-{end}")]
    OutOfRange { start: i64, end: i64 },
    #[error("provided port is already allocated")]
    Allocated,
}
