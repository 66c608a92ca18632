//! Resources and host ports.

use crate::Host;
use crate::reasons::{Reason, Verdict};
use crate::snapshot::Site;
use crate::snapshot::amounts::Amounts;
use crate::snapshot::pod::Pod;

pub(crate) fn filter(pod: &Pod, site: Site<'_>) -> Verdict {
    let is_free = |port| {
        !site
            .pods()
            .flat_map(|other| &other.ports)
            .any(|taken| taken.clashes(port))
    };
    Reason::HostPortInUse.unless(pod.ports.iter().all(is_free))?;

    let host = site.host;
    let mut reasons = Vec::new();
    if host.pods.len() as i128 + site.change(|_| 1) >= host.node.max_pods {
        reasons.push(Reason::TooManyPods);
    }
    for (name, wanted) in pod.requests.iter() {
        let allocatable = host.node.allocatable.get(name);
        if wanted
            > allocatable - host.requested.get(name) - site.change(|other| other.requests.get(name))
        {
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

/// How much CPU and memory would be in use, each with how much there is. What the node lacks is
/// left out.
fn usage(host: &Host, used: &Amounts, wanted: &Amounts) -> impl Iterator<Item = (f64, f64)> {
    let all = &host.node.allocatable;
    let pairs = [
        (used.cpu + wanted.cpu, all.cpu),
        (used.memory + wanted.memory, all.memory),
    ];
    pairs
        .into_iter()
        .filter(|(_, all)| *all > 0)
        .map(|(used, all)| (used.min(all) as i64 as f64, all as i64 as f64))
}

/// The percentage that would stay free.
pub(crate) fn free_share(pod: &Pod, host: &Host) -> i64 {
    let shares = usage(host, &host.presumed, &pod.presumed)
        .map(|(used, all)| ((all - used) * 100.0 / all) as i64);
    let (sum, count) = shares.fold((0, 0), |(sum, count), share| (sum + share, count + 1));
    sum / count.max(1)
}

/// 100 if CPU and memory would be used in equal shares. A pod that requests neither has no say.
pub(crate) fn balance(pod: &Pod, host: &Host) -> i64 {
    let mut shares = usage(host, &host.requested, &pod.requests).map(|(used, all)| used / all);
    match (shares.next(), shares.next()) {
        _ if pod.requests.cpu == 0 && pod.requests.memory == 0 => 0,
        (Some(cpu), Some(memory)) => ((1.0 - (cpu - memory).abs() / 2.0) * 100.0) as i64,
        _ => 100,
    }
}
