//! Finds free ports on loopback for the servers that tests start.

use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Context, Result};

/// Finds three consecutive free ports, as upstream needs, and returns the first. They are below the
/// range for outgoing connections, so they stay free across a restart.
pub fn free_ports() -> Result<u16> {
    let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    std::iter::repeat_with(|| fastrand::u16(20_000..30_000))
        .take(100)
        .find(|&first| (first..first + 3).all(is_free))
        .context("found no free port on loopback")
}

/// Like [`free_ports`], for `count` ranges that do not overlap. Nothing holds a range until its
/// process starts, so separate calls of `free_ports` could return the same ports.
pub fn free_port_ranges(count: usize) -> Result<Vec<u16>> {
    let mut ranges = Vec::<u16>::new();
    while ranges.len() < count {
        let first = free_ports()?;
        if ranges.iter().all(|other| other.abs_diff(first) >= 3) {
            ranges.push(first);
        }
    }
    Ok(ranges)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn port_ranges_do_not_overlap() {
        let mut ranges = free_port_ranges(300).unwrap();
        ranges.sort_unstable();
        assert!(ranges.windows(2).all(|pair| pair[1] - pair[0] >= 3));
    }
}
