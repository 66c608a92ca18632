//! The values of the IP address and CIDR libraries, and how they are parsed.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// A CIDR: an address, which may have bits set past the prefix, and the prefix's length.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Network {
    pub address: IpAddr,
    pub bits: u32,
}

/// Parses an IP address, rejecting an IPv4-mapped IPv6 address such as `::ffff:1.2.3.4`.
pub(crate) fn parse_address(text: &str) -> Option<IpAddr> {
    text.parse()
        .ok()
        .filter(|address: &IpAddr| address.to_canonical() == *address)
}

impl Network {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (address, digits) = text.split_once('/')?;
        let address = parse_address(address)?;
        let bits = digits.parse::<u32>().ok()?;
        let width = if address.is_ipv4() { 32 } else { 128 };
        (bits.to_string() == digits && bits <= width).then_some(Self { address, bits })
    }

    pub(crate) fn masked(self) -> Self {
        let address = match self.address {
            IpAddr::V4(address) => {
                (address & Ipv4Addr::from_bits(!u32::MAX.unbounded_shr(self.bits))).into()
            }
            IpAddr::V6(address) => {
                (address & Ipv6Addr::from_bits(!u128::MAX.unbounded_shr(self.bits))).into()
            }
        };
        Self { address, ..self }
    }

    pub(crate) fn contains(self, address: IpAddr) -> bool {
        Self { address, ..self }.masked() == self.masked()
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.bits)
    }
}
