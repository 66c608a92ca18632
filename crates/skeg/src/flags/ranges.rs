//! The values of the flags that give ranges.

use std::ops::RangeInclusive;

use skeg_cluster::Cidr;

/// One range, or one of each IP family with a comma between.
#[derive(Clone, Debug)]
pub(crate) struct Families(pub Vec<Cidr>);

pub(crate) fn service_ranges(text: &str) -> Result<Families, String> {
    let families = families(text)?;
    match families
        .0
        .iter()
        .find(|range| range.host_mask() > u64::MAX.into())
    {
        Some(range) => Err(format!("{range} must not be wider than /64")),
        None => Ok(families),
    }
}

pub(crate) fn families(text: &str) -> Result<Families, String> {
    let ranges = text.split(',').map(|text| {
        let range = Cidr::parse(text.trim())
            .ok_or_else(|| format!("{text:?} is not a range such as 10.96.0.0/12"))?;
        match range.host_mask() {
            ..7 => Err(format!("{range} must hold at least 8 addresses")),

            _ => Ok(range),
        }
    });
    match ranges.collect::<Result<Vec<_>, _>>()?[..] {
        [only] => Ok(Families(vec![only])),
        [first, second] if first.address.is_ipv4() != second.address.is_ipv4() => {
            Ok(Families(vec![first, second]))
        }
        _ => Err("give one range, or one of IPv4 and one of IPv6".to_owned()),
    }
}

/// `30000-32767`, `30000+2767` or a single port.
pub(crate) fn port_range(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let port = |text: &str| text.trim().parse::<u16>().ok();
    let bounds = match (text.split_once('-'), text.split_once('+')) {
        (Some((first, last)), _) => port(first).zip(port(last)),
        (_, Some((first, more))) => port(first)
            .zip(port(more))
            .and_then(|(first, more)| Some((first, first.checked_add(more)?))),
        _ => port(text).zip(port(text)),
    };
    let range = bounds
        .filter(|(first, last)| (1..=*last).contains(first))
        .map(|(first, last)| first..=last);
    range.ok_or("must be a range of ports between 1 and 65535, such as 30000-32767")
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
