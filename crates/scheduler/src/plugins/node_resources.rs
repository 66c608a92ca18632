//! The plugins for a node's resources and host ports: `NodePorts`, `NodeResourcesFit` and
//! `NodeResourcesBalancedAllocation`.

use skeg_release::{Minor, Release};

use super::dynamic_resources::DynamicResources;
use crate::Host;
use crate::configuration::{Preference, ScoringStrategy};
use crate::reasons::{Reason, Verdict};
use crate::snapshot::HostView;
use crate::snapshot::amounts::Amounts;
use crate::snapshot::pod::Pod;

pub(crate) fn filter(pod: &Pod, view: HostView<'_>, devices: &DynamicResources<'_>) -> Verdict {
    let is_free = |port| {
        !view
            .pods()
            .flat_map(|other| &other.ports)
            .any(|taken| taken.conflicts_with(port))
    };
    Reason::HostPortInUse.unless(pod.ports.iter().all(is_free))?;

    let host = view.host;
    let mut reasons = Vec::new();
    if host.pods.len() as i128 + view.change(|_| 1) >= host.node.max_pods {
        reasons.push(Reason::TooManyPods);
    }
    for (name, wanted) in pod.requests.iter() {
        let allocatable = host.node.allocatable.get(name);
        let requested = host.requested.get(name) + view.change(|other| other.requests.get(name));
        if wanted > allocatable - requested && !devices.provides(name, host) {
            reasons.push(Reason::Insufficient {
                resource: name.into(),
                exceeds_allocatable: wanted > allocatable,
            });
        }
    }
    if reasons.is_empty() {
        Ok(())
    } else {
        Err(reasons)
    }
}

/// For CPU and then memory, how much would be in use and how much is allocatable. A resource that
/// the node lacks is left out.
fn usage(host: &Host, used: &Amounts, wanted: &Amounts) -> impl Iterator<Item = (f64, f64)> {
    let allocatable = &host.node.allocatable;
    let pairs = [
        (used.cpu + wanted.cpu, allocatable.cpu),
        (used.memory + wanted.memory, allocatable.memory),
    ];
    pairs
        .into_iter()
        .filter(|(_, allocatable)| *allocatable > 0)
        .map(|(used, allocatable)| {
            (
                used.min(allocatable) as i64 as f64,
                allocatable as i64 as f64,
            )
        })
}

/// The weighted average of the percentages that would stay free of the strategy's resources, or for
/// `MostAllocated` of those that would be in use.
pub(crate) fn fit_score(pod: &Pod, host: &Host, strategy: &ScoringStrategy) -> i64 {
    let mut sum = 0;
    let mut weights = 0;
    for resource in &strategy.resources {
        let name = resource.name.as_str();
        let allocatable = host.node.allocatable.get(name);
        let wanted = pod.presumed.get(name);
        // An extended resource counts only for a pod that asks for it.
        let is_basic = matches!(name, "cpu" | "memory" | "ephemeral-storage");
        if allocatable <= 0 || (wanted == 0 && !is_basic) {
            continue;
        }
        let used = (host.presumed.get(name) + wanted).min(allocatable);
        let amount = match strategy.r#type {
            Preference::LeastAllocated => allocatable - used,
            Preference::MostAllocated => used,
        };
        let percentage = amount as i64 as f64 * 100.0 / allocatable as i64 as f64;
        sum += percentage as i64 * i64::from(resource.weight);
        weights += i64::from(resource.weight);
    }
    sum / weights.max(1)
}

/// Prefers a node whose CPU and memory would be used in equal shares. Since 1.36 it counts how much
/// the pod improves that balance. A pod that requests neither gives every node 0.
pub(crate) fn balanced_allocation_score(pod: &Pod, host: &Host, release: Release) -> i64 {
    if pod.requests.cpu == 0 && pod.requests.memory == 0 {
        return 0;
    }
    let with_pod = balance(host, &pod.requests);
    if !release.is_at_least(Minor::V1_36) {
        return with_pod;
    }
    let gain = with_pod - balance(host, &Amounts::default());
    50 + (50 + gain) / 2
}

/// 100 if CPU and memory would be used in equal shares, and down to 50 the more they differ.
fn balance(host: &Host, wanted: &Amounts) -> i64 {
    let mut shares =
        usage(host, &host.requested, wanted).map(|(used, allocatable)| used / allocatable);
    match (shares.next(), shares.next()) {
        (Some(cpu), Some(memory)) => ((1.0 - (cpu - memory).abs() / 2.0) * 100.0) as i64,
        _ => 100,
    }
}
