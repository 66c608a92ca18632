//! The annotations, labels and taints that mark simulated nodes and copied objects. They are
//! defined here because the scheduler, admission, the controllers and `skeg-sim` all read them.

pub mod answers;

use std::collections::{BTreeSet, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use skeg_object::{Str, Value};
use skeg_schema::api::core::v1::{Node, NodeCondition, PodSpec};
use skeg_schema::api::meta::v1::ObjectMeta;

use crate::conditions;
use crate::net::Cidr;

/// A Node with this annotation set to `true` is simulated. It is also the key of such a node's
/// label and taint.
pub const MARK: &str = "sim.skeg.dev/node";

/// The start of a simulated container's ID, and of its node's runtime version.
pub const RUNTIME_PREFIX: &str = "simulated://";

/// The addresses that simulated load balancers get. Both ranges are reserved for documentation.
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

/// Whether a Node is simulated.
pub fn is_simulated(node: &Value) -> bool {
    node.annotation(MARK) == Some("true")
}

/// Whether a Node is not simulated and a kubelet has reported its status. A Node object that was
/// merely created runs no pods.
pub fn runs_real_pods(node: &Value) -> bool {
    let has_version = !Node::of(node)
        .status()
        .node_info()
        .kubelet_version()
        .is_empty();
    let has_readiness = conditions::find(node, "Ready")
        .is_some_and(|ready| NodeCondition::of(ready).status() != "Unknown");
    !is_simulated(node) && (has_version || has_readiness)
}

/// Whether a Node is simulated and has the taint that keeps ordinary pods away. Simulated nodes get
/// that taint once their cluster has had a real node.
pub fn is_reserved(node: &Value) -> bool {
    is_simulated(node)
        && Node::of(node)
            .spec()
            .taints()
            .iter()
            .any(|taint| taint.key() == MARK)
}

/// Whether a pod selects the label of simulated nodes or tolerates their taint by its key. A
/// toleration of every taint does not count.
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

/// An annotation on a pod or PVC that was copied from another cluster. While its value equals the
/// object's generation, the object keeps the status that it had there.
pub const AS_IS: &str = "sim.skeg.dev/as-is";

/// Whether an object's [`AS_IS`] annotation is still in force.
pub fn is_left_as_is(object: &Value) -> bool {
    object.annotation(AS_IS).is_some_and(|kept| {
        kept.parse().ok() == ObjectMeta::of(&object["metadata"]).generation().opt()
    })
}

/// What was left out when a cluster was copied. The copy must not treat these objects as missing.
#[derive(Clone, Debug, Default)]
pub struct Unseen {
    /// The kinds that were not copied.
    pub kinds: BTreeSet<Str>,
    /// The UIDs in owner references whose owners were not copied.
    pub owners: HashSet<Str>,
}
