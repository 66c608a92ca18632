//! Parses the flags that take ranges of addresses or of ports.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail, ensure};
use skeg_cluster::Cidr;

/// One range, or one of each IP family for a dual-stack cluster.
#[derive(Clone, Debug)]
pub(crate) struct IpRanges(pub Vec<Cidr>);

/// As [`ip_ranges`], for cluster IPs, of which a range may have at most 2^64.
pub(crate) fn service_ranges(text: &str) -> Result<IpRanges> {
    let IpRanges(ranges) = ip_ranges(text)?;
    for range in &ranges {
        ensure!(
            range.host_mask() <= u64::MAX.into(),
            "{range} must not be wider than /64"
        );
    }
    Ok(IpRanges(ranges))
}

/// Parses one CIDR, or two with a comma between them.
pub(crate) fn ip_ranges(text: &str) -> Result<IpRanges> {
    let ranges = text.split(',').map(ip_range).collect::<Result<Vec<_>>>()?;
    match ranges[..] {
        [_] => {}
        [first, second] if first.address.is_ipv4() != second.address.is_ipv4() => {}
        _ => bail!("give one range, or one of IPv4 and one of IPv6"),
    }
    Ok(IpRanges(ranges))
}

fn ip_range(text: &str) -> Result<Cidr> {
    let range = Cidr::parse(text.trim())
        .with_context(|| format!("{text:?} is not a range such as 10.96.0.0/12"))?;
    ensure!(
        range.host_mask() >= 7,
        "{range} must hold at least 8 addresses"
    );
    Ok(range)
}

/// Parses `30000-32767`, `30000+2767` or a single port.
pub(crate) fn port_range(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    match port_bounds(text) {
        Some((first, last)) if 1 <= first && first <= last => Ok(first..=last),
        _ => Err("must be a range of ports between 1 and 65535, such as 30000-32767"),
    }
}

fn port_bounds(text: &str) -> Option<(u16, u16)> {
    let port = |text: &str| text.trim().parse::<u16>().ok();
    if let Some((first, last)) = text.split_once('-') {
        return Some((port(first)?, port(last)?));
    }
    let (first, more) = text.split_once('+').unwrap_or((text, "0"));
    let first = port(first)?;
    Some((first, first.checked_add(port(more)?)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn service_ranges_are_one_of_each_family_and_of_a_usable_size() {
        for text in ["10.0.0.0/29", "fd00::/64", "fd00::/112, 10.0.0.0/8"] {
            assert_eq!(
                service_ranges(text).unwrap().0.len(),
                text.split(',').count()
            );
        }
        for text in [
            "",
            "10.0.0.0",
            "10.0.0.0/30",
            "fd00::/63",
            "10.0.0.0/24,10.1.0.0/24",
        ] {
            assert!(service_ranges(text).is_err(), "{text}");
        }
    }

    #[test]
    fn port_ranges_have_three_spellings() {
        let good = [
            ("30000-30002", Some(30_000..=30_002)),
            ("80+2", Some(80..=82)),
            ("80", Some(80..=80)),
        ];
        for (text, range) in good
            .into_iter()
            .chain(["", "0-9", "9-8", "1-65536", "65535+1"].map(|text| (text, None)))
        {
            assert_eq!(port_range(text).ok(), range, "{text}");
        }
    }
}
