//! Parsing and validation of IP addresses, CIDRs, ports and domain names. The functions that return
//! `Result<(), &'static str>` are format rules for `Check::format`.

use std::net::{IpAddr, Ipv4Addr};

use skeg_object::names::{self, ensure};
use skeg_object::{Errors, Path, Problem, Warning};
use skeg_release::{Feature, Release};
use skeg_schema::{IntOrString, Text, View};

use crate::check::Check;

pub(crate) const PORTS: std::ops::RangeInclusive<i64> = 1..=65535;
pub(crate) const PROTOCOLS: &[&str] = &["SCTP", "TCP", "UDP"];

/// Parses an IP address leniently, like upstream's `ParseIPSloppy` for the older fields: leading
/// zeros are decimal, and `::ffff:1.2.3.4` is IPv4.
pub fn parse_ip(text: &str) -> Option<IpAddr> {
    let padded = || {
        let octets = text
            .split('.')
            .map(|octet| octet.parse().ok().filter(|_| !octet.starts_with('+')));
        <[u8; 4]>::try_from(octets.collect::<Option<Vec<_>>>()?)
            .ok()
            .map(|octets| Ipv4Addr::from(octets).into())
    };
    text.parse::<IpAddr>()
        .ok()
        .map(|address| address.to_canonical())
        .or_else(padded)
}

/// A range of IP addresses in CIDR notation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cidr {
    /// The address as it was written, which may have bits set past the prefix.
    pub address: IpAddr,
    /// The length of the prefix, in bits.
    pub prefix: u8,
}

impl Cidr {
    /// Parses a CIDR, as leniently as [`parse_ip`].
    pub fn parse(text: &str) -> Option<Self> {
        let (address, prefix) = text
            .split_once('/')
            .filter(|(_, prefix)| !prefix.starts_with('+'))?;
        let mut cidr = Self {
            address: parse_ip(address)?,
            prefix: prefix.parse().ok()?,
        };
        // An IPv4-mapped range counts its prefix from the start of the IPv6 address.
        if cidr.address.is_ipv4() && address.contains(':') {
            cidr.prefix = cidr.prefix.checked_sub(96)?;
        }
        (cidr.prefix <= cidr.width()).then_some(cidr)
    }

    fn width(self) -> u8 {
        if self.address.is_ipv4() { 32 } else { 128 }
    }

    /// A mask of the bits after the prefix, which is also the size of the range minus one.
    pub fn host_mask(self) -> u128 {
        1u128
            .checked_shl((self.width() - self.prefix).into())
            .map_or(u128::MAX, |size| size - 1)
    }

    /// The address at `offset` from the start of the range. An offset past the end wraps around.
    pub fn nth(self, offset: u128) -> IpAddr {
        let number = (bits(self.address) & !self.host_mask()) | (offset & self.host_mask());
        if self.address.is_ipv4() {
            Ipv4Addr::from_bits(number as u32).into()
        } else {
            IpAddr::V6(number.into())
        }
    }

    /// The offset of `address` from the start of the range, or `None` if it is outside the range.
    pub fn offset(self, address: IpAddr) -> Option<u128> {
        let offset = bits(address) & self.host_mask();
        (self.nth(offset) == address).then_some(offset)
    }
}

impl std::fmt::Display for Cidr {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.nth(0), self.prefix)
    }
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

pub(crate) fn ip(text: &str) -> Result<(), &'static str> {
    ensure(
        parse_ip(text).is_some(),
        "must be a valid IP address, (e.g. 10.9.8.7 or 2001:db8::ffff)",
    )
}

pub(crate) fn not_ip(text: &str) -> Result<(), &'static str> {
    ensure(
        parse_ip(text).is_none(),
        "must be a DNS name, not an IP address",
    )
}

pub(crate) fn canonical_ip(text: &str) -> Result<(), &'static str> {
    ip(text)?;
    let is_canonical = parse_ip(text).is_some_and(|address| address.to_string() == text);
    ensure(
        is_canonical,
        "must be in canonical form (e.g. 10.9.8.7 or 2001:db8::ffff)",
    )
}

pub(crate) fn cidr(text: &str) -> Result<(), &'static str> {
    ensure(
        Cidr::parse(text).is_some(),
        "must be a valid CIDR value, (e.g. 10.9.8.0/24 or 2001:db8::/64)",
    )
}

pub(crate) fn canonical_cidr(text: &str) -> Result<(), &'static str> {
    cidr(text)?;
    let range = Cidr::parse(text).filter(|range| range.nth(0) == range.address);
    let range = range.ok_or("must not have bits set beyond the prefix length")?;
    ensure(
        range.to_string() == text,
        "must be in canonical form (e.g. 10.9.8.0/24 or 2001:db8::/64)",
    )
}

/// The ratcheting category of an ambiguous address. An update may keep one that is stored.
pub(crate) const AMBIGUOUS: &str = "ambiguous address";

/// The format rule for an IP address in an older field. With `StrictIPCIDRValidation`, it refuses
/// the forms that programs read differently.
pub(crate) fn ip_rule(release: Release) -> names::Rule {
    if release.is_enabled(Feature::StrictIPCIDRValidation) {
        unambiguous_ip
    } else {
        ip
    }
}

/// As [`ip_rule`], for a CIDR.
pub(crate) fn cidr_rule(release: Release) -> names::Rule {
    if release.is_enabled(Feature::StrictIPCIDRValidation) {
        unambiguous_cidr
    } else {
        cidr
    }
}

/// Applies [`ip_rule`], but lets an update keep a stored address.
pub(crate) fn validate_ip(address: Text<'_>, release: Release, errors: &mut Errors) {
    errors.ratcheted(AMBIGUOUS, |errors| errors.format(address, ip_rule(release)));
}

/// Applies [`cidr_rule`] to `range`, which is `field` or a part of it, but lets an update keep a
/// stored range. Returns whether it passes the rule.
pub(crate) fn validate_cidr(
    field: Text<'_>,
    range: &str,
    release: Release,
    errors: &mut Errors,
) -> bool {
    let Err(why) = cidr_rule(release)(range) else {
        return true;
    };
    errors.ratcheted(AMBIGUOUS, |errors| {
        errors.push(field.path().invalid(range, why))
    });
    false
}

fn unambiguous_ip(text: &str) -> Result<(), &'static str> {
    let Ok(address) = text.parse::<IpAddr>() else {
        ip(text)?;
        return Err("must not have leading 0s");
    };
    ensure(
        address == address.to_canonical(),
        "must not be an IPv4-mapped IPv6 address",
    )
}

fn unambiguous_cidr(text: &str) -> Result<(), &'static str> {
    let Some((range, (address, prefix))) = Cidr::parse(text).zip(text.split_once('/')) else {
        return cidr(text);
    };
    let is_padded =
        address.parse::<IpAddr>().is_err() || (prefix.len() > 1 && prefix.starts_with('0'));
    ensure(
        !is_padded,
        "must not have leading 0s in IP or prefix length",
    )?;
    ensure(
        range.address.is_ipv6() || !address.contains(':'),
        "must not have an IPv4-mapped IPv6 address",
    )?;
    ensure(
        range.nth(0) == range.address,
        "must not have bits set beyond the prefix length",
    )
}

/// Checks that other machines could reach an IP address: it is not unspecified, loopback or
/// link-local.
pub fn routable_ip(text: &str) -> Result<(), &'static str> {
    ip(text)?;
    let Some(address) = parse_ip(text) else {
        return Ok(());
    };
    let (is_link_local, is_local_multicast) = match address {
        IpAddr::V4(address) => (
            address.is_link_local(),
            address.octets()[..3] == [224, 0, 0],
        ),
        IpAddr::V6(address) => (
            address.is_unicast_link_local(),
            address.segments()[0] & 0xff0f == 0xff02,
        ),
    };
    ensure(!address.is_unspecified(), "may not be unspecified")?;
    ensure(
        !address.is_loopback(),
        "may not be in the loopback range (127.0.0.0/8, ::1/128)",
    )?;
    ensure(
        !is_link_local,
        "may not be in the link-local range (169.254.0.0/16, fe80::/10)",
    )?;
    ensure(
        !is_local_multicast,
        "may not be in the link-local multicast range (224.0.0.0/24, ff02::/10)",
    )
}

pub(crate) fn validate_routable(address: Text<'_>, release: Release, errors: &mut Errors) {
    if ip_rule(release)(address.get()).is_err() {
        validate_ip(address, release, errors);
    } else if parse_ip(address.get()).is_some_and(|address| address.is_unspecified()) {
        errors.push(address.invalid(format!("may not be unspecified ({})", address.get())));
    } else {
        errors.format(address, routable_ip);
    }
}

/// Whether a list of IP addresses or CIDRs has at most one IPv4 and one IPv6 entry.
pub(crate) fn is_one_per_family<'a>(texts: impl Iterator<Item = &'a str>) -> bool {
    let families: Vec<_> = texts
        .map(|text| parse_ip(text.split('/').next()?).map(|address| address.is_ipv4()))
        .collect();
    matches!(families[..], [] | [_]) || matches!(families[..], [Some(a), Some(b)] if a != b)
}

/// Validates a dual-stack list. `texts` are the entries of `list`, and `what` is `IP` or `CIDR`.
pub(crate) fn validate_families<'a>(
    list: impl View<'a>,
    what: &str,
    texts: impl Iterator<Item = &'a str> + Clone,
    errors: &mut Errors,
) {
    if is_one_per_family(texts.clone()) {
        return;
    }
    errors.push(list.invalid(format!(
        "may specify no more than one {what} for each IP family"
    )));
    // Upstream adds an internal error when an entry does not parse.
    if texts
        .into_iter()
        .any(|text| parse_ip(text).is_none() && Cidr::parse(text).is_none())
    {
        errors.push(list.path().error(
            Problem::Internal,
            "failed to check for dual stack, as an address is invalid",
        ));
    }
}

/// Warns of an IP address or CIDR that programs may read differently, such as one with leading
/// zeros.
pub(crate) fn warn_if_ambiguous(field: Text<'_>, warnings: &mut Vec<Warning>) {
    let text = field.get();
    let canonical = parse_ip(text)
        .map(|address| address.to_string())
        .or_else(|| Cidr::parse(text).map(|cidr| cidr.to_string()));
    if let Some(canonical) = canonical.filter(|canonical| canonical != text) {
        let detail = format!("{text:?} is not in standard form; use {canonical:?}");
        warnings.push(field.path().warning(detail));
    }
}

/// Checks a port's name, which must be an IANA service name.
pub(crate) fn port_name(text: &str) -> Result<(), &'static str> {
    let is_allowed =
        |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || letter == '-';
    ensure(text.len() <= 15, "must be no more than 15 characters")?;
    ensure(
        !text.is_empty() && text.chars().all(is_allowed),
        "must contain only alpha-numeric characters (a-z, 0-9), and hyphens (-)",
    )?;
    ensure(
        text.contains(|letter: char| letter.is_ascii_lowercase()),
        "must contain at least one letter (a-z)",
    )?;
    ensure(!text.contains("--"), "must not contain consecutive hyphens")?;
    ensure(
        !text.starts_with('-') && !text.ends_with('-'),
        "must not begin or end with a hyphen",
    )
}

pub(crate) fn validate_port(port: IntOrString<'_>, errors: &mut Errors) {
    match port.text() {
        Some(_) => errors.format(port.cast(), port_name),
        None => errors.within(port.cast(), PORTS),
    }
}

/// Validates the port of the Service behind a webhook or an aggregated API.
pub(crate) fn validate_service_port(port: skeg_schema::Int<'_>, errors: &mut Errors) {
    errors.invalid_if(
        !PORTS.contains(&port.get()),
        port,
        "port is not valid: must be between 1 and 65535, inclusive",
    );
}

/// Validates a fully qualified domain name of at least `labels` parts (two or three). It may end in
/// a dot.
pub(crate) fn validate_qualified_domain(
    name: &str,
    labels: usize,
    path: impl Fn() -> Path,
    errors: &mut Errors,
) {
    let bare = name.strip_suffix('.').unwrap_or(name);
    if name.is_empty() {
        errors.push(path().required(""));
    } else if let Err(why) =
        names::dns_subdomain(bare).and_then(|()| bare.split('.').try_for_each(names::dns_label))
    {
        errors.push(path().invalid(name, why));
    } else if bare.split('.').count() < labels {
        let count = if labels == 2 { "two" } else { "three" };
        errors.push(path().invalid(
            name,
            format!("should be a domain with at least {count} segments separated by dots"),
        ));
    }
}

/// Checks a name such as `example.com/controller`.
pub(crate) fn domain_prefixed_path(text: &str) -> Result<(), &'static str> {
    let is_path = |path: &str| {
        !path.is_empty()
            && path
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "/-._~%!$&'()*+,;=:".contains(c))
    };
    let valid = text
        .split_once('/')
        .is_some_and(|(domain, path)| names::dns_subdomain(domain).is_ok() && is_path(path));
    if valid {
        Ok(())
    } else {
        Err(r#"must be a domain-prefixed path (such as "acme.io/foo")"#)
    }
}
