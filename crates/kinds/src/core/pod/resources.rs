//! Adds up a pod's requests and limits, and derives its QoS class. The scheduler, quota and
//! validation share it. Upstream's counterparts are `PodRequests`, `PodLimits` and `ComputePodQOS`.

use std::collections::BTreeMap;

use skeg_object::{Quantity, Str};
use skeg_release::{Feature, Release};
use skeg_schema::View;
use skeg_schema::api::core::v1::{PodSpec, ResourceRequirements};

use super::is_sidecar;
use crate::amounts::{HUGE_PAGES, ResourceList};

/// Total quantities by resource name.
pub type Totals = BTreeMap<Str, Quantity>;

/// Which half of a `ResourceRequirements` to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// `resources.requests`.
    Requests,
    /// `resources.limits`.
    Limits,
}

impl Side {
    /// The requests or the limits in `resources`.
    pub fn of(self, resources: ResourceRequirements<'_>) -> ResourceList<'_> {
        if self == Self::Requests {
            resources.requests()
        } else {
            resources.limits()
        }
    }
}

fn add(totals: &mut Totals, list: ResourceList<'_>) {
    for (name, amount) in list.iter() {
        let total = totals.entry(name.into()).or_default();
        *total = *total + amount.get();
    }
}

/// The most that the containers need at any one time. Each init container runs alone,
/// beside the sidecars that started before it. The regular containers then run together with all
/// sidecars.
pub fn of_containers(spec: PodSpec<'_>, side: Side) -> Totals {
    let mut running = Totals::new();
    let mut peak = Totals::new();
    let mut raise = |name: &str, amount: Quantity| {
        peak.entry(name.into())
            .and_modify(|peak| *peak = amount.max(*peak))
            .or_insert(amount);
    };
    for container in spec.init_containers() {
        let list = side.of(container.resources());
        if is_sidecar(container) {
            add(&mut running, list);
        } else {
            for (name, amount) in list.iter() {
                raise(
                    name,
                    amount.get() + running.get(name).copied().unwrap_or_default(),
                );
            }
        }
    }
    for container in spec.containers().iter() {
        add(&mut running, side.of(container.resources()));
    }
    for (name, amount) in running.iter() {
        raise(name, *amount);
    }
    peak
}

/// For each resource, the pod-level quantity if there is one, and otherwise the containers' total.
pub fn without_overhead(spec: PodSpec<'_>, side: Side) -> Totals {
    let mut totals = of_containers(spec, side);
    let pod_level = side
        .of(spec.resources())
        .iter()
        .filter(|(name, _)| is_pod_level(name));
    totals.extend(pod_level.map(|(name, amount)| (name.into(), amount.get())));
    totals
}

/// What the pod takes from a node or a quota, including its overhead.
pub fn of_pod(spec: PodSpec<'_>, side: Side) -> Totals {
    let mut totals = without_overhead(spec, side);
    for (name, overhead) in spec.overhead().iter() {
        // A resource without a limit stays unlimited, whatever its overhead.
        let total = totals.get(name).copied().unwrap_or_default();
        if side == Side::Requests || !total.is_zero() {
            totals.insert(name.into(), total + overhead.get());
        }
    }
    totals
}

/// Whether a resource may appear in pod-level `spec.resources`.
pub(super) fn is_pod_level(name: &str) -> bool {
    matches!(name, "cpu" | "memory") || name.starts_with(HUGE_PAGES)
}

/// The pod's QoS class: `Guaranteed`, `Burstable` or `BestEffort`.
pub fn qos_class(spec: PodSpec<'_>) -> &'static str {
    classify(spec, spec.resources().is_set())
}

/// The QoS class that `release` gives a pod. A fix stops an empty `spec.resources` from hiding the
/// containers' resources.
pub(super) fn qos_class_in(spec: PodSpec<'_>, release: Release) -> &'static str {
    if release.is_enabled(Feature::PodLevelResourcesFixKubeletQOSClass) {
        classify(spec, super::pod_level::has_resources(spec))
    } else {
        qos_class(spec)
    }
}

fn classify(spec: PodSpec<'_>, pod_level: bool) -> &'static str {
    let containers = spec
        .init_containers()
        .iter()
        .chain(spec.containers())
        .map(|container| container.resources());
    let mut has_resources = false;
    let mut guaranteed = true;
    // Pod-level resources, if there are any, replace those of the containers.
    for resources in containers
        .filter(|_| !pod_level)
        .chain(pod_level.then(|| spec.resources()))
    {
        for name in ["cpu", "memory"] {
            let request = resources.requests().get(name).get();
            let limit = resources.limits().get(name).get();
            has_resources |= request.max(limit) > Quantity::default();
            guaranteed &= limit > Quantity::default() && request == limit;
        }
    }
    match (has_resources, guaranteed) {
        (false, _) => "BestEffort",
        (true, true) => "Guaranteed",
        (true, false) => "Burstable",
    }
}
