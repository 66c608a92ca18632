//! How to tell what is simulated.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use skeg_kinds::net::Cidr;
use skeg_object::Value;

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
