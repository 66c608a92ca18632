//! What a pod as a whole requests, and is limited to.

use std::collections::BTreeMap;

use skeg_object::{Quantity, Str};
use skeg_schema::View;
use skeg_schema::api::core::v1::{PodSpec, ResourceRequirements};

use super::is_sidecar;
use crate::amounts::{HUGE_PAGES, ResourceList};

/// Amounts by resource name.
pub type Totals = BTreeMap<Str, Quantity>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Requests,
    Limits,
}

impl Side {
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

/// The most that the containers need at any one time: each init container runs with only the
/// sidecars before it.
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

/// The pod's own amounts, or else its containers'.
pub fn without_overhead(spec: PodSpec<'_>, side: Side) -> Totals {
    let mut totals = of_containers(spec, side);
    let own = side
        .of(spec.resources())
        .iter()
        .filter(|(name, _)| is_pod_level(name));
    totals.extend(own.map(|(name, amount)| (name.into(), amount.get())));
    totals
}

/// What the pod takes of a node or a quota.
pub fn of_pod(spec: PodSpec<'_>, side: Side) -> Totals {
    let mut totals = without_overhead(spec, side);
    for (name, overhead) in spec.overhead().iter() {
        // No limit stays no limit.
        let total = totals.get(name).copied().unwrap_or_default();
        if side == Side::Requests || !total.is_zero() {
            totals.insert(name.into(), total + overhead.get());
        }
    }
    totals
}

/// Whether `spec.resources` can name a resource.
pub(super) fn is_pod_level(name: &str) -> bool {
    matches!(name, "cpu" | "memory") || name.starts_with(HUGE_PAGES)
}

/// `Guaranteed`, `Burstable` or `BestEffort`.
pub fn quality_of_service(spec: PodSpec<'_>) -> &'static str {
    let own = spec.resources().is_set();
    let containers = spec
        .init_containers()
        .iter()
        .chain(spec.containers())
        .map(|container| container.resources());
    let mut any = false;
    let mut guaranteed = true;
    for resources in containers
        .filter(|_| !own)
        .chain(own.then(|| spec.resources()))
    {
        for name in ["cpu", "memory"] {
            let request = resources.requests().get(name).get();
            let limit = resources.limits().get(name).get();
            any |= request.max(limit) > Quantity::default();
            guaranteed &= limit > Quantity::default() && request == limit;
        }
    }
    match (any, guaranteed) {
        (false, _) => "BestEffort",
        (true, true) => "Guaranteed",
        (true, false) => "Burstable",
    }
}
