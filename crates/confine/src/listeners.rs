//! Finds the TCP ports that listen on the host's loopback. Go programs, such as Helm, never use a
//! proxy for those, so each needs a counterpart in the command's namespace.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// The value of `TCP_LISTEN` in the column `st`.
const LISTENING: &str = "0A";

/// The loopback addresses at which something listens now.
pub(crate) fn on_loopback() -> BTreeSet<SocketAddr> {
    // A system without IPv6 lacks the second table.
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(std::fs::read_to_string);
    let tables = tables.iter().flatten();
    tables.flat_map(|table| in_table(table)).collect()
}

fn in_table(table: &str) -> Vec<SocketAddr> {
    let mut addresses = Vec::new();
    for listener in table.lines().filter_map(listener_in) {
        let ip = listener.ip().to_canonical();
        let mut add = |ip: IpAddr| addresses.push(SocketAddr::new(ip, listener.port()));
        if ip.is_loopback() {
            add(ip);
        }
        if ip.is_unspecified() {
            add(Ipv4Addr::LOCALHOST.into());
        }
        if ip == Ipv6Addr::UNSPECIFIED {
            add(Ipv6Addr::LOCALHOST.into());
        }
    }
    addresses
}

/// The local address in a row such as `0: 0100007F:1F90 00000000:0000 0A …`, if it listens.
fn listener_in(row: &str) -> Option<SocketAddr> {
    let columns: Vec<_> = row.split_whitespace().collect();
    let [_, local, _, LISTENING, ..] = columns[..] else {
        return None;
    };
    let (address, port) = local.split_once(':')?;
    // The kernel prints each four bytes of the address as a number in the host's byte order.
    let mut bytes = Vec::new();
    for start in (0..address.len()).step_by(8) {
        let word = u32::from_str_radix(address.get(start..start + 8)?, 16).ok()?;
        bytes.extend(word.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(bytes) {
        Ok(bytes) => IpAddr::from(bytes),
        Err(bytes) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_port_is_found_while_it_listens() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        assert!(on_loopback().contains(&listener.local_addr().unwrap()));
    }

    #[test]
    fn a_wildcard_listens_on_loopback_too_and_a_connection_does_not() {
        let table = "  sl  local_address rem_address   st
            0: 00000000:0050 00000000:0000 0A
            1: 0A0A0A0A:0051 00000000:0000 0A
            2: 00000000:0052 00000000:0000 01
            3: 00000000000000000000000000000000:0053 00000000000000000000000000000000:0000 0A";
        let found: Vec<_> = in_table(table).iter().map(ToString::to_string).collect();
        assert_eq!(found, ["127.0.0.1:80", "127.0.0.1:83", "[::1]:83"]);
    }
}
