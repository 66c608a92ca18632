//! How to tell what is simulated.

use std::collections::{BTreeSet, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use skeg_object::{Str, Value};
use skeg_schema::api::core::v1::{Node, PodSpec};

use crate::conditions;
use crate::net::Cidr;

/// A Node with this annotation set to `true` is simulated. It is also the key of such a node's
/// label and taint.
pub const MARK: &str = "sim.skeg.dev/node";

/// The addresses of simulated load balancers. Both ranges are set aside for documentation.
pub const BALANCER_RANGES: [Cidr; 2] = [
    Cidr {
        address: IpAddr::V4(Ipv4Addr::new(203, 0, 113, 0)),
        prefix: 24,
    },
    Cidr {
        address: IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0)),
        prefix: 120,
    },
];

pub fn is_simulated(node: &Value) -> bool {
    node.annotation(MARK) == Some("true")
}

/// Whether it is a real node that a kubelet has reported on, and not just an object.
pub fn runs_real_pods(node: &Value) -> bool {
    let has_version = !Node::of(node)
        .status()
        .node_info()
        .kubelet_version()
        .is_empty();
    let has_readiness =
        conditions::find(node, "Ready").is_some_and(|ready| ready["status"] != "Unknown");
    !is_simulated(node) && (has_version || has_readiness)
}

/// Whether it has the taint that a simulated node gets once its cluster has had a real one.
pub fn is_reserved(node: &Value) -> bool {
    is_simulated(node)
        && Node::of(node)
            .spec()
            .taints()
            .iter()
            .any(|taint| taint.key() == MARK)
}

/// Whether a pod names the label or the taint of simulated nodes. Tolerating every taint is not
/// enough.
pub fn asks_for_simulation(spec: PodSpec<'_>) -> bool {
    let required = spec
        .affinity()
        .node_affinity()
        .required_during_scheduling_ignored_during_execution();
    let mut expressions = required
        .node_selector_terms()
        .iter()
        .flat_map(|term| term.match_expressions());
    let has_affinity = expressions.any(|expression| {
        let selects_true = expression.operator() == "In"
            && expression.values().strs().any(|value| value == "true");
        expression.key() == MARK && (selects_true || expression.operator() == "Exists")
    });
    has_affinity
        || spec.node_selector().text(MARK) == Some("true")
        || spec
            .tolerations()
            .iter()
            .any(|toleration| toleration.key() == MARK)
}

/// A copied pod or claim keeps the state that it had in its source while this annotation equals its
/// generation.
pub const AS_IS: &str = "sim.skeg.dev/as-is";

pub fn is_left_as_is(object: &Value) -> bool {
    object
        .annotation(AS_IS)
        .is_some_and(|kept| kept.parse().ok() == object["metadata"]["generation"].as_int())
}

/// What a copy of a cluster does not know of its source, and so must not take for missing.
#[derive(Clone, Debug, Default)]
pub struct Unseen {
    pub kinds: BTreeSet<Str>,
    /// The uids of owners that objects name, and that were not copied.
    pub owners: HashSet<Str>,
}
