//! The devices that DRA drivers publish in ResourceSlices, and which of them a node can reach.

use std::collections::{HashMap, HashSet};

use skeg_kinds::placement::RequiredNodeAffinity;
use skeg_kinds::taints::device_taint_of;
use skeg_object::{Quantity, Str, Value, value};
use skeg_release::Minor;
use skeg_schema::View;
use skeg_schema::api::core::v1::NodeSelector;
use skeg_schema::api::resource::v1::{
    self as resource, CounterSet, DeviceTaint, DeviceTaintRuleSpec, ResourceSlice,
};

use super::DeviceId;
use super::usage::Usage;
use crate::{Host, Snapshot};

/// The scheduler's projection of a ResourceSlice.
#[derive(PartialEq)]
pub(crate) struct Slice {
    driver: Str,
    pool: Str,
    generation: i64,
    /// How many slices the pool has when it is complete.
    pool_size: i64,
    /// The node that its devices are local to. It is empty if they are not local.
    node: Str,
    node_selector: Value,
    nodes: RequiredNodeAffinity,
    /// Its `sharedCounters`, on which the devices of any slice in the pool may draw.
    counter_sets: Vec<Value>,
    devices: Vec<Published>,
}

/// One device of a slice.
#[derive(PartialEq)]
struct Published {
    spec: Value,
    /// The `device` variable that CEL selectors see.
    facts: Value,
    /// The device's own node selector, in a slice with `perDeviceNodeSelection`.
    nodes: RequiredNodeAffinity,
}

/// A counter's driver, pool, counter set and name.
pub(super) type CounterId<'a> = [&'a str; 4];

/// Splits an attribute's name into its domain and the rest. A name without a domain is in the
/// driver's.
pub(super) fn qualify<'a>(name: &'a str, driver: &'a str) -> (&'a str, &'a str) {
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
    value!({
        "driver": driver,
        "attributes": attributes,
        "capacity": capacity,
        "allowMultipleAllocations": (device.allow_multiple_allocations().get()),
    })
}

impl Slice {
    pub(crate) fn new(tree: &Value) -> Self {
        let spec = ResourceSlice::of(tree).spec();
        let driver = spec.driver().get();
        let publish = |device: resource::Device<'_>| Published {
            spec: device.to_value(),
            facts: describe(device, driver),
            nodes: RequiredNodeAffinity::new(device.node_selector()),
        };
        Self {
            driver: driver.into(),
            pool: spec.pool().name().get().into(),
            generation: spec.pool().generation().get(),
            pool_size: spec.pool().resource_slice_count().get(),
            node: spec.node_name().get().into(),
            node_selector: spec.node_selector().to_value(),
            nodes: RequiredNodeAffinity::new(spec.node_selector()),
            counter_sets: spec.shared_counters().as_slice().to_vec(),
            devices: spec.devices().iter().map(publish).collect(),
        }
    }

    fn devices(&self) -> impl Iterator<Item = Device<'_>> {
        self.devices.iter().map(move |published| {
            let name = resource::Device::of(&published.spec).name().get();
            Device {
                id: [&self.driver, &self.pool, name],
                slice: self,
                published,
            }
        })
    }
}

/// A device, with the slice that it is in.
#[derive(Clone, Copy)]
pub(super) struct Device<'a> {
    pub id: DeviceId<'a>,
    slice: &'a Slice,
    published: &'a Published,
}

impl<'a> Device<'a> {
    pub(super) fn spec(&self) -> resource::Device<'a> {
        resource::Device::of(&self.published.spec)
    }

    /// The `device` variable that CEL selectors see.
    pub(super) fn facts(&self) -> &'a Value {
        &self.published.facts
    }

    pub(super) fn attribute(&self, name: &str) -> &'a Value {
        let (domain, name) = qualify(name, self.id[0]);
        &self.facts()["attributes"][domain][name]
    }

    /// Whether several requests may each have a share of it.
    pub(super) fn is_shareable(&self) -> bool {
        self.spec().allow_multiple_allocations().get()
    }

    /// Whether an allocation of it holds only for the node that it was made for.
    pub(super) fn is_tied_to_node(&self) -> bool {
        let spec = self.spec();
        !self.slice.node.is_empty() || spec.node_name().is_set() || spec.binds_to_node().get()
    }

    /// The selector of the nodes that reach it. It is absent if all do.
    pub(super) fn node_selector(&self) -> NodeSelector<'a> {
        let own = self.spec().node_selector().present();
        own.unwrap_or(NodeSelector::of(&self.slice.node_selector))
    }

    /// How much it draws on each counter while it is in use.
    pub(super) fn counters(&self) -> impl Iterator<Item = (CounterId<'a>, Quantity)> + use<'a> {
        let [driver, pool, _] = self.id;
        self.spec().consumes_counters().iter().flat_map(move |set| {
            set.counters().iter().map(move |(name, counter)| {
                let id = [driver, pool, set.counter_set().get(), name];
                (id, counter.value().get())
            })
        })
    }

    fn is_reachable_from(&self, host: &Host) -> bool {
        let own_node = self.spec().node_name().opt();
        own_node.is_none_or(|node| node == host.name()) && host.is_in(&self.published.nodes)
    }
}

/// The latest generation of a pool.
#[derive(Clone, Copy, Default)]
struct PoolState {
    generation: i64,
    /// How many slices of that generation there are.
    slices: i64,
    has_binding_conditions: bool,
}

/// The slices of each pool's latest generation, and what is left of their devices.
#[derive(Default)]
pub(super) struct Inventory<'a> {
    /// The slices by their node. Those that are not local to one are under the empty name.
    by_node: HashMap<&'a str, Vec<&'a Slice>>,
    /// The pools by driver and name.
    pools: HashMap<(&'a str, &'a str), PoolState>,
    /// Since 1.35, nothing is allocated from a pool until its driver has published all of it.
    skips_partial_pools: bool,
    taint_rules: Vec<DeviceTaintRuleSpec<'a>>,
    /// What the devices in use have left of each counter.
    counters: HashMap<CounterId<'a>, Quantity>,
    pub usage: Usage<'a>,
}

impl<'a> Inventory<'a> {
    pub(super) fn new(snapshot: &'a Snapshot) -> Self {
        let objects = &snapshot.objects;
        let rules = objects.device_taint_rules.all();
        let mut this = Self {
            skips_partial_pools: snapshot.release.is_at_least(Minor::V1_35),
            taint_rules: rules.map(DeviceTaintRuleSpec::of).collect(),
            usage: Usage::of(snapshot),
            ..Self::default()
        };
        for slice in objects.slices.all() {
            this.add_to_pool(slice);
        }
        let mut latest: Vec<_> = objects.slices.all().collect();
        latest.retain(|slice| this.pool(slice).generation == slice.generation);
        for &slice in &latest {
            this.by_node.entry(&slice.node).or_default().push(slice);
            this.add_counters(slice);
        }
        if !this.counters.is_empty() {
            for device in latest.into_iter().flat_map(Slice::devices) {
                this.draw_on_counters(device);
            }
        }
        this
    }

    fn add_to_pool(&mut self, slice: &'a Slice) {
        let first = PoolState {
            generation: slice.generation,
            ..PoolState::default()
        };
        let pool = self
            .pools
            .entry((&slice.driver, &slice.pool))
            .or_insert(first);
        if slice.generation > pool.generation {
            *pool = first;
        }
        if slice.generation == pool.generation {
            pool.slices += 1;
            let mut devices = slice.devices();
            pool.has_binding_conditions |=
                devices.any(|device| !device.spec().binding_conditions().is_empty());
        }
    }

    fn add_counters(&mut self, slice: &'a Slice) {
        for set in slice.counter_sets.iter().map(CounterSet::of) {
            for (name, counter) in set.counters().iter() {
                let id = [&*slice.driver, &*slice.pool, set.name().get(), name];
                self.counters.insert(id, counter.value().get());
            }
        }
    }

    fn draw_on_counters(&mut self, device: Device<'a>) {
        if !self.usage.is_in_use(device.id) {
            return;
        }
        for (id, amount) in device.counters() {
            if let Some(left) = self.counters.get_mut(&id) {
                *left = *left - amount;
            }
        }
    }

    /// What is left of a counter, if its pool has it.
    pub(super) fn counter(&self, id: CounterId<'a>) -> Option<Quantity> {
        self.counters.get(&id).copied()
    }

    /// A device's own taints, and those that DeviceTaintRules add.
    pub(super) fn taints(&self, device: Device<'a>) -> impl Iterator<Item = DeviceTaint<'a>> {
        let rules = self.taint_rules.iter();
        let added = rules.filter_map(move |&rule| device_taint_of(rule, device.id));
        device.spec().taints().iter().chain(added)
    }

    fn pool(&self, slice: &'a Slice) -> PoolState {
        self.pools
            .get(&(slice.driver.as_str(), slice.pool.as_str()))
            .copied()
            .unwrap_or_default()
    }

    fn is_partial(&self, slice: &'a Slice) -> bool {
        self.pool(slice).slices != slice.pool_size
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
            .find(|slice| self.is_partial(slice))
            .map(|slice| slice.pool.as_str())
    }

    /// The devices that a node can reach, in the order in which they are tried: by pool and slice,
    /// and last those of pools that would make a pod wait for binding conditions.
    pub(super) fn devices(&self, host: &Host) -> Vec<Device<'a>> {
        let mut slices: Vec<_> = self.slices(host).collect();
        slices.retain(|slice| !(self.skips_partial_pools && self.is_partial(slice)));
        slices.sort_by_key(|&slice| {
            (
                self.pool(slice).has_binding_conditions,
                &slice.driver,
                &slice.pool,
            )
        });
        let mut seen = HashSet::new();
        let devices = slices.into_iter().flat_map(Slice::devices);
        devices
            .filter(|device| device.is_reachable_from(host) && seen.insert(device.id))
            .collect()
    }
}
