//! Node ports. Each one in use has a claim, in a collection that the API does not serve.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use skeg_kinds::core::service::{needs_health_check, node_ports, takes_node_ports};
use skeg_object::{Path, Status, Value, value};
use skeg_registry::{Attempt, Collection, Encoded, Object, Store, StoreWrite};
use skeg_schema::api::core::v1::{Service, ServiceSpecMut};
use skeg_schema::api::meta::v1::PartialObjectMetadata;

use super::carry::wants_node_ports;
use super::pick::pick;
use crate::Result;

pub(super) const CLAIMS: &str = "/skeg/nodeports";

pub(super) struct Ports {
    range: RangeInclusive<i64>,
    /// Under each port's number, the name and uid of its Service.
    claims: Collection,
}

/// The ports that one write has settled on so far.
struct Choice<'a> {
    ports: &'a Ports,
    /// What the Service had before.
    held: BTreeSet<i64>,
    /// What it names anywhere, which must not be picked for it as well.
    named: BTreeSet<i64>,
    chosen: BTreeSet<i64>,
    dry_run: bool,
}

impl Ports {
    pub(super) fn new(store: &Store, range: RangeInclusive<u16>) -> Self {
        Self { range: i64::from(*range.start())..=i64::from(*range.end()), claims: store.collection(CLAIMS) }
    }

    /// Finds the node ports that are wanted, and checks those that the Service newly asks for.
    pub(super) fn assign(&self, attempt: &Attempt<'_>, mut spec: ServiceSpecMut<'_>) -> Result<()> {
        if !takes_node_ports(spec.view()) {
            return Ok(());
        }
        let mut named = node_ports(spec.view());
        named.extend(spec.view().health_check_node_port().opt());
        let (held, dry_run) = (held_by(attempt.old), attempt.dry_run);
        let mut choice = Choice { ports: self, held, named, chosen: BTreeSet::new(), dry_run };
        choice.assign_to_ports(attempt, &mut spec)?;

        let had_check = attempt.old.is_some_and(|old| needs_health_check(Service::of(old).spec()));
        if needs_health_check(spec.view()) && !had_check {
            match spec.view().health_check_node_port().opt() {
                None => spec.health_check_node_port().set(choice.find_free()?),
                Some(wanted) => choice.take(wanted).map_err(|why| {
                    Status::internal(format_args!("failed to allocate requested HealthCheck NodePort {wanted}: {why}"))
                })?,
            }
        }
        Ok(())
    }

    /// Makes the claims that the Service gains, and removes those that it gives up.
    pub(super) fn records(&self, attempt: &Attempt<'_>, service: Option<&Value>) -> Result<Vec<StoreWrite>> {
        let (before, after, mut writes) = (held_by(attempt.old), held_by(service), Vec::new());
        let Some(holder) = service.or(attempt.old) else { return Ok(writes) };
        for &port in after.difference(&before) {
            let claim = value!({
                "apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata",
                "metadata": {"name": (holder.name()), "namespace": (holder.namespace()), "uid": (holder.uid())},
            });
            writes.push(StoreWrite::create(
                &self.claims,
                key(port),
                Encoded::new(PartialObjectMetadata::schema(), &claim),
            ));
        }
        for claim in before.difference(&after).filter_map(|&port| self.claims.get(&key(port))) {
            if Object::from(&*claim).tree()?.uid() == holder.uid() {
                writes.push(StoreWrite::delete(&self.claims, claim.key.clone(), claim.revision));
            }
        }
        Ok(writes)
    }
}

impl Choice<'_> {
    fn assign_to_ports(&mut self, attempt: &Attempt<'_>, spec: &mut ServiceSpecMut<'_>) -> Result<()> {
        let (is_new, wants_all) = (attempt.old.is_none(), wants_node_ports(spec.view()));
        // In a new Service, the protocols of one port share a node port: the first that any of them names.
        let named =
            spec.view().ports().iter().rev().filter_map(|port| Some((port.port().get(), port.node_port().opt()?)));
        let mut shared: HashMap<_, _> = named.collect();
        let mut settled = BTreeSet::new();
        for (index, mut port) in spec.ports().iter().enumerate() {
            let (number, own) = (port.view().port().get(), port.view().node_port().opt());
            if own.is_none() && !wants_all {
                continue;
            }
            let node_port = match own.or(shared.get(&number).copied().filter(|_| is_new)) {
                None => self.find_free()?,
                Some(wanted) if settled.contains(&(number, wanted)) || (!is_new && self.chosen.contains(&wanted)) => {
                    wanted
                }
                Some(wanted) => self.take(wanted).map(|()| wanted).map_err(|why| {
                    let path = Path::from("spec.ports").index(index).child("nodePort");
                    super::invalid(attempt, vec![path.invalid(wanted, why)])
                })?,
            };
            shared.entry(number).or_insert(node_port);
            settled.insert((number, node_port));
            port.node_port().set(node_port);
        }
        Ok(())
    }

    /// As upstream's does, a dry run overlooks that a port is out of range.
    fn take(&mut self, port: i64) -> Result<(), String> {
        let (range, is_held) = (&self.ports.range, self.held.contains(&port));
        if !range.contains(&port) && !is_held && !self.dry_run {
            let (start, end) = (range.start(), range.end());
            return Err(format!("provided port is not in the valid range. The range of valid ports is {start}-{end}"));
        }
        if !self.chosen.insert(port) || (!is_held && self.ports.claims.get(&key(port)).is_some()) {
            return Err("provided port is already allocated".to_owned());
        }
        Ok(())
    }

    fn find_free(&mut self) -> Result<i64> {
        let (start, size) = (*self.ports.range.start(), self.ports.range.clone().count() as u128);
        let is_free = |index: u128| {
            let port = start + index as i64;
            !self.named.contains(&port) && !self.chosen.contains(&port) && self.ports.claims.get(&key(port)).is_none()
        };
        let index = pick(size, (size / 32).clamp(16, 128), is_free);
        let port =
            start + index.ok_or_else(|| Status::internal("failed to allocate a nodePort: range is full"))? as i64;
        self.chosen.insert(port);
        Ok(port)
    }
}

fn key(port: i64) -> String {
    format!("{CLAIMS}/{port}")
}

fn held_by(service: Option<&Value>) -> BTreeSet<i64> {
    let specs = service.into_iter().map(|service| Service::of(service).spec()).filter(|spec| takes_node_ports(*spec));
    specs.flat_map(|spec| node_ports(spec).into_iter().chain(spec.health_check_node_port().opt())).collect()
}
