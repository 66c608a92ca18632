//! The devices that DRA drivers publish in ResourceSlices, and which of them a node can reach.

use std::collections::{HashMap, HashSet};

use skeg_kinds::placement::RequiredNodeAffinity;
use skeg_object::{Str, Value, value};
use skeg_schema::View;
use skeg_schema::api::resource::v1::{self as resource, ResourceSlice};

use super::DeviceId;
use crate::Host;

/// The scheduler's projection of a ResourceSlice.
#[derive(PartialEq)]
pub(crate) struct Slice {
    driver: Str,
    pool: Str,
    generation: i64,
    /// How many slices the pool has when it is complete.
    pool_size: i64,
    /// The node that its devices are local to. It is empty if they are not local.
    pub(super) node: Str,
    pub(super) node_selector: Value,
    nodes: RequiredNodeAffinity,
    /// Each device's name, and the `device` variable that CEL selectors see.
    devices: Vec<(Str, Value)>,
}

/// Splits an attribute's name into its domain and the rest. A name without a domain is in the
/// driver's.
fn qualify<'a>(name: &'a str, driver: &'a str) -> (&'a str, &'a str) {
    name.split_once('/').unwrap_or((driver, name))
}

fn describe(device: resource::Device<'_>, driver: &str) -> Value {
    let mut attributes = Value::map();
    let mut capacity = Value::map();
    for (name, given) in device.attributes().iter() {
        let (domain, name) = qualify(name, driver);
        // A version stays wrapped, which tells it from a string.
        let plain = given
            .int()
            .value()
            .or(given.bool().value())
            .or(given.string().value());
        let value = plain.cloned().unwrap_or_else(|| given.to_value());
        attributes.entry(domain).set(name, value);
    }
    for (name, given) in device.capacity().iter() {
        let (domain, name) = qualify(name, driver);
        capacity.entry(domain).set(name, given.value().get());
    }
    value!({"driver": driver, "attributes": attributes, "capacity": capacity})
}

impl Slice {
    pub(crate) fn new(tree: &Value) -> Self {
        let spec = ResourceSlice::of(tree).spec();
        let driver = spec.driver().get();
        Self {
            driver: driver.into(),
            pool: spec.pool().name().get().into(),
            generation: spec.pool().generation().get(),
            pool_size: spec.pool().resource_slice_count().get(),
            node: spec.node_name().get().into(),
            node_selector: spec.node_selector().to_value(),
            nodes: RequiredNodeAffinity::new(spec.node_selector()),
            devices: spec
                .devices()
                .iter()
                .map(|device| (device.name().get().into(), describe(device, driver)))
                .collect(),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Device<'a> {
    pub id: DeviceId<'a>,
    pub slice: &'a Slice,
    pub facts: &'a Value,
    pub is_taken: bool,
}

impl<'a> Device<'a> {
    pub(super) fn attribute(&self, name: &str) -> &'a Value {
        let (domain, name) = qualify(name, self.id[0]);
        &self.facts["attributes"][domain][name]
    }
}

/// The latest generation of a pool, and how many slices of that generation there are.
#[derive(Clone, Copy, Default)]
struct PoolState {
    generation: i64,
    slices: i64,
}

/// The slices of each pool's latest generation, and the devices that are taken.
#[derive(Default)]
pub(super) struct Inventory<'a> {
    /// The slices by their node. Those that are not local to one are under the empty name.
    by_node: HashMap<&'a str, Vec<&'a Slice>>,
    /// The pools by driver and name.
    pools: HashMap<(&'a str, &'a str), PoolState>,
    taken: HashSet<DeviceId<'a>>,
}

impl<'a> Inventory<'a> {
    pub(super) fn new(
        slices: impl Iterator<Item = &'a Slice> + Clone,
        taken: HashSet<DeviceId<'a>>,
    ) -> Self {
        let mut this = Self {
            taken,
            ..Self::default()
        };
        for slice in slices.clone() {
            let first = PoolState {
                generation: slice.generation,
                slices: 0,
            };
            let pool = this
                .pools
                .entry((&slice.driver, &slice.pool))
                .or_insert(first);
            if slice.generation > pool.generation {
                *pool = first;
            }
            if slice.generation == pool.generation {
                pool.slices += 1;
            }
        }
        for slice in slices {
            if this.pool(slice).generation == slice.generation {
                this.by_node.entry(&slice.node).or_default().push(slice);
            }
        }
        this
    }

    fn pool(&self, slice: &'a Slice) -> PoolState {
        self.pools
            .get(&(slice.driver.as_str(), slice.pool.as_str()))
            .copied()
            .unwrap_or_default()
    }

    fn slices(&self, host: &Host) -> impl Iterator<Item = &'a Slice> {
        let near = [host.name(), ""]
            .into_iter()
            .filter_map(|node| self.by_node.get(node))
            .flatten();
        near.copied().filter(|slice| host.is_in(&slice.nodes))
    }

    /// Finds a pool that the node can reach, and that its driver has not finished publishing.
    pub(super) fn partial_pool(&self, host: &Host) -> Option<&'a str> {
        self.slices(host)
            .find(|slice| self.pool(slice).slices != slice.pool_size)
            .map(|slice| slice.pool.as_str())
    }

    pub(super) fn devices(&self, host: &Host) -> Vec<Device<'a>> {
        let mut seen = HashSet::new();
        let all = self.slices(host).flat_map(|slice| {
            slice.devices.iter().map(move |(name, facts)| {
                let id = [slice.driver.as_str(), slice.pool.as_str(), name.as_str()];
                Device {
                    id,
                    slice,
                    facts,
                    is_taken: self.taken.contains(&id),
                }
            })
        });
        all.filter(|device| seen.insert(device.id)).collect()
    }
}
