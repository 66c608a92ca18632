//! The devices that drivers publish.

use std::collections::{HashMap, HashSet};

use skeg_kinds::placement::NodeChoice;
use skeg_object::{Str, Value, value};
use skeg_schema::View;
use skeg_schema::api::resource::v1::{self as resource, ResourceSlice};

use super::DeviceId;
use crate::Host;

#[derive(PartialEq)]
pub(crate) struct Slice {
    driver: Str,
    pool: Str,
    generation: i64,
    /// How many slices the pool has when it is whole.
    pool_size: i64,
    /// Empty unless its devices are local to one node.
    pub(super) node: Str,
    pub(super) node_selector: Value,
    nodes: NodeChoice,
    /// Each by its name, as selectors see it.
    devices: Vec<(Str, Value)>,
}

/// A name without a domain is in the driver's.
fn qualify<'a>(name: &'a str, driver: &'a str) -> (&'a str, &'a str) {
    name.split_once('/').unwrap_or((driver, name))
}

fn describe(device: resource::Device<'_>, driver: &str) -> Value {
    let mut attributes = Value::map();
    let mut capacity = Value::map();
    for (name, given) in device.attributes().iter() {
        let (domain, name) = qualify(name, driver);
        let plain = [
            given.int().value(),
            given.bool().value(),
            given.string().value(),
        ];
        attributes.entry(domain).set(
            name,
            plain
                .into_iter()
                .flatten()
                .next()
                .cloned()
                .unwrap_or_else(|| given.to_value()),
        );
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
            nodes: NodeChoice::new(spec.node_selector()),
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

/// The slices of each pool's latest generation.
#[derive(Default)]
pub(super) struct Inventory<'a> {
    /// Under the empty name are those that are not local to a node.
    by_node: HashMap<&'a str, Vec<&'a Slice>>,
    /// The latest generation of each pool, and how many slices it has.
    pools: HashMap<(&'a str, &'a str), (i64, i64)>,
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
            let latest = this
                .pools
                .entry((&slice.driver, &slice.pool))
                .or_insert((slice.generation, 0));
            *latest = (slice.generation, 0).max(*latest);
            latest.1 += i64::from(latest.0 == slice.generation);
        }
        for slice in slices {
            if this.pool(slice).0 == slice.generation {
                this.by_node.entry(&slice.node).or_default().push(slice);
            }
        }
        this
    }

    fn pool(&self, slice: &'a Slice) -> (i64, i64) {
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

    /// A pool that the host can reach, and that its driver has not finished publishing.
    pub(super) fn partial_pool(&self, host: &Host) -> Option<&'a str> {
        self.slices(host)
            .find(|slice| self.pool(slice).1 != slice.pool_size)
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
