//! Topology Aware Routing: with the annotation `topology-mode: Auto`, each zone is given a share of
//! a Service's ready endpoints that follows its share of the cluster's processors.

use std::collections::BTreeMap;

use skeg_kinds::conditions;
use skeg_object::{Str, Value};
use skeg_schema::api::core::v1::Node;

/// Of these annotations, the first that is set counts.
const ANNOTATIONS: [&str; 2] = [
    "service.kubernetes.io/topology-aware-hints",
    "service.kubernetes.io/topology-mode",
];
const CONTROL_PLANE_LABELS: [&str; 2] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
];
/// No endpoint may be expected to get more than this multiple of an even share of the traffic.
const MAX_LOAD: f64 = 1.2;

/// Why a Service gets no topology hints. The texts are upstream's.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum NoHints {
    #[error(
        "Insufficient Node information: allocatable CPU or zone not specified on one or more nodes"
    )]
    UnknownNodes,
    #[error("Nodes only ready in one zone")]
    OneZone,
    #[error("Insufficient number of endpoints")]
    FewEndpoints,
    #[error("One or more endpoints do not have a zone specified")]
    EndpointWithoutZone,
}

pub(super) fn is_auto(service: &Value) -> bool {
    matches!(
        ANNOTATIONS.iter().find_map(|key| service.annotation(key)),
        Some("Auto" | "auto")
    )
}

/// What a node that runs workloads adds to its zone.
#[derive(Clone, PartialEq)]
pub(super) struct Capacity {
    zone: Str,
    millicores: i64,
}

impl Capacity {
    pub(super) fn of(node: &Value) -> Option<Self> {
        let is_worker = CONTROL_PLANE_LABELS
            .iter()
            .all(|label| node.label(label).is_none());
        (is_worker && conditions::holds(node, "Ready")).then(|| Self {
            zone: node.label(super::ZONE_LABEL).unwrap_or_default().into(),
            millicores: Node::of(node)
                .status()
                .allocatable()
                .get("cpu")
                .get()
                .millis(),
        })
    }
}

/// Chooses the zone that each ready endpoint is to serve. `homes` are the endpoints' own zones.
pub(super) fn assign<'a>(
    nodes: impl Iterator<Item = &'a Capacity>,
    homes: &[&str],
) -> Result<Vec<Str>, NoHints> {
    let shares = shares(nodes, homes.len())?;
    if homes.contains(&"") {
        return Err(NoHints::EndpointWithoutZone);
    }
    // How many endpoints each zone has beyond its share. One whose nodes are all down has no share.
    let mut surplus: BTreeMap<&str, f64> =
        shares.iter().map(|(zone, share)| (*zone, -share)).collect();
    for home in homes {
        *surplus.entry(home).or_default() += 1.0;
    }
    let mut zones = Vec::new();
    for &home in homes {
        let neediest = surplus.iter().min_by(|a, b| a.1.total_cmp(b.1));
        let zone = match neediest {
            Some((&zone, &need)) if need <= -1.0 && surplus[home] >= 1.0 => zone,
            _ => home,
        };
        *surplus.entry(home).or_default() -= 1.0;
        *surplus.entry(zone).or_default() += 1.0;
        zones.push(zone.into());
    }
    Ok(zones)
}

/// How many of `endpoints` each zone should have.
fn shares<'a>(
    nodes: impl Iterator<Item = &'a Capacity>,
    endpoints: usize,
) -> Result<BTreeMap<&'a str, f64>, NoHints> {
    let mut millicores = BTreeMap::<&str, f64>::new();
    for node in nodes {
        if node.zone.is_empty() || node.millicores == 0 {
            return Err(NoHints::UnknownNodes);
        }
        *millicores.entry(&node.zone).or_default() += node.millicores as f64;
    }
    if millicores.len() < 2 {
        return Err(NoHints::OneZone);
    }
    let total: f64 = millicores.values().sum();
    let mut needed = 0.0;
    let mut shares = BTreeMap::new();
    for (zone, own) in millicores {
        let fair = own / total * endpoints as f64;
        let least = (fair / MAX_LOAD).ceil();
        needed += least;
        shares.insert(zone, fair.max(least));
    }
    if needed > endpoints as f64 {
        Err(NoHints::FewEndpoints)
    } else {
        Ok(shares)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter for each node of one processor, and for each endpoint: its zone.
    fn hints(nodes: &str, endpoints: &str) -> Result<String, NoHints> {
        let capacity = |zone: char| Capacity {
            zone: zone.to_string().trim().into(),
            millicores: 1000,
        };
        let nodes: Vec<_> = nodes.chars().map(capacity).collect();
        let homes: Vec<_> = (0..endpoints.len())
            .map(|index| endpoints[index..=index].trim())
            .collect();
        assign(nodes.iter(), &homes).map(|zones| zones.concat())
    }

    #[test]
    fn zones_with_endpoints_to_spare_lend_them() {
        assert_eq!(hints("ab", "aabb"), Ok("aabb".into()));
        assert_eq!(hints("ab", "aaaa"), Ok("bbaa".into()));
        assert_eq!(hints("aab", "bbb"), Ok("aab".into()));
    }

    #[test]
    fn there_are_no_hints_where_they_could_overload_an_endpoint() {
        assert_eq!(hints("ab", "aab"), Err(NoHints::FewEndpoints));
        assert_eq!(hints("aa", "aaaa"), Err(NoHints::OneZone));
        assert_eq!(hints("ab ", "aabb"), Err(NoHints::UnknownNodes));
        assert_eq!(hints("ab", "aab "), Err(NoHints::EndpointWithoutZone));
    }
}
