//! How to tell what is simulated.

use std::collections::{BTreeSet, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use skeg_kinds::net::Cidr;
use skeg_object::{Str, Value};

/// A Node with this annotation set to `true` is simulated.
pub const MARK: &str = "sim.skeg.dev/node";

/// The addresses of simulated load balancers. Both ranges are set aside for documentation.
pub const BALANCER_RANGES: [Cidr; 2] = [
    Cidr { address: IpAddr::V4(Ipv4Addr::new(203, 0, 113, 0)), prefix: 24 },
    Cidr { address: IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0)), prefix: 120 },
];

pub fn is_simulated(node: &Value) -> bool {
    node.annotation(MARK) == Some("true")
}

/// A copied pod or claim keeps the state that it had in its source while this annotation equals its generation.
pub const AS_IS: &str = "sim.skeg.dev/as-is";

pub fn is_left_as_is(object: &Value) -> bool {
    object.annotation(AS_IS).is_some_and(|kept| kept.parse().ok() == object["metadata"]["generation"].as_int())
}

/// What a copy of a cluster does not know of its source, and so must not take for missing.
#[derive(Clone, Debug, Default)]
pub struct Unseen {
    pub kinds: BTreeSet<Str>,
    /// The uids of owners that objects name, and that were not copied.
    pub owners: HashSet<Str>,
}
