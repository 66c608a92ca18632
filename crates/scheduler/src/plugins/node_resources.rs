//! The plugins for a node's resources and host ports: `NodePorts`, `NodeResourcesFit` with the
//! `LeastAllocated` strategy, and `NodeResourcesBalancedAllocation`.

use crate::Host;
use crate::reasons::{Reason, Verdict};
use crate::snapshot::HostView;
use crate::snapshot::amounts::Amounts;
use crate::snapshot::pod::Pod;

pub(crate) fn filter(pod: &Pod, view: HostView<'_>) -> Verdict {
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
        if wanted > allocatable - requested {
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

/// The percentage of CPU and memory that would stay free, on average.
pub(crate) fn least_allocated_score(pod: &Pod, host: &Host) -> i64 {
    let shares = usage(host, &host.presumed, &pod.presumed)
        .map(|(used, allocatable)| ((allocatable - used) * 100.0 / allocatable) as i64);
    let (sum, count) = shares.fold((0, 0), |(sum, count), share| (sum + share, count + 1));
    sum / count.max(1)
}

/// 100 if CPU and memory would be used in equal shares, and less the more they differ. A pod that
/// requests neither gives every node 0.
pub(crate) fn balanced_allocation_score(pod: &Pod, host: &Host) -> i64 {
    let mut shares =
        usage(host, &host.requested, &pod.requests).map(|(used, allocatable)| used / allocatable);
    match (shares.next(), shares.next()) {
        _ if pod.requests.cpu == 0 && pod.requests.memory == 0 => 0,
        (Some(cpu), Some(memory)) => ((1.0 - (cpu - memory).abs() / 2.0) * 100.0) as i64,
        _ => 100,
    }
}
