//! Checks the subject alternative names of certificates: against the host that was dialled, and
//! against the name constraints of their CAs.

use std::net::IpAddr;

use rustls::pki_types::CertificateDer;
use x509_parser::prelude::{GeneralName, GeneralSubtree, X509Certificate};

use super::{ChainError, parse};
use crate::cluster_pki::alternative_names;

/// Bounds the number of comparisons between a path's names and one CA's constraints.
const MAX_COMPARISONS: usize = 250_000;

/// Checks that a server's certificate covers a host name or an IP address. As in Go, the common
/// name is ignored.
pub fn check_host(leaf: &CertificateDer<'_>, host: &str) -> Result<(), ChainError> {
    let certificate = parse(leaf)?;
    let address = host
        .parse::<IpAddr>()
        .ok()
        .map(|address| address.to_canonical());
    let is_for_host = |name: &GeneralName<'_>| match (name, address) {
        (GeneralName::IPAddress(bytes), Some(address)) => address_of(bytes) == Some(address),
        (GeneralName::DNSName(pattern), None) => matches_host(pattern, host.trim_end_matches('.')),
        _ => false,
    };
    if names_of(&certificate)?.iter().any(is_for_host) {
        return Ok(());
    }
    Err(ChainError::WrongHost {
        wanted: host.to_owned(),
        names: Vec::from_iter(alternative_names(&certificate)),
    })
}

fn names_of<'a>(certificate: &'a X509Certificate<'a>) -> Result<&'a [GeneralName<'a>], ChainError> {
    Ok(certificate
        .subject_alternative_name()?
        .map_or(&[], |extension| &extension.value.general_names))
}

fn address_of(bytes: &[u8]) -> Option<IpAddr> {
    let address = match <[u8; 4]>::try_from(bytes) {
        Ok(v4) => IpAddr::from(v4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(address.to_canonical())
}

/// Whether a DNS name in a certificate matches a host. A leading `*` matches exactly one label.
fn matches_host(pattern: &str, host: &str) -> bool {
    match pattern.strip_prefix("*.") {
        Some(domain) => host
            .split_once('.')
            .is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain)),
        None => pattern.eq_ignore_ascii_case(host),
    }
}

/// Checks the names of all certificates `below` a CA against its name constraints.
pub(super) fn check_constraints(
    issuer: &X509Certificate<'_>,
    below: &[&X509Certificate<'_>],
) -> Result<(), ChainError> {
    let Some(constraints) = issuer.name_constraints()? else {
        return Ok(());
    };
    let constraints = constraints.value;
    let permitted = constraints
        .permitted_subtrees
        .as_deref()
        .unwrap_or_default();
    let excluded = constraints.excluded_subtrees.as_deref().unwrap_or_default();
    // Reject kinds of constraint that are not supported. Ignoring one on subjects, for example,
    // would let the CA issue certificates for users that it may not.
    let is_unhandled =
        |subtree: &GeneralSubtree<'_>| is_within(&subtree.base, &subtree.base).is_none();
    if permitted.iter().chain(excluded).any(is_unhandled) {
        return Err(ChainError::UnhandledExtension(issuer.subject().to_string()));
    }
    let mut comparisons = 0;
    for certificate in below {
        for name in names_of(certificate)? {
            comparisons += permitted.len() + excluded.len();
            if comparisons > MAX_COMPARISONS || !is_allowed(name, permitted, excluded) {
                return Err(ChainError::NameNotPermitted(issuer.subject().to_string()));
            }
        }
    }
    Ok(())
}

/// Whether a name is in no excluded subtree, and is in a permitted one if there is any of its kind.
fn is_allowed(
    name: &GeneralName<'_>,
    permitted: &[GeneralSubtree<'_>],
    excluded: &[GeneralSubtree<'_>],
) -> bool {
    if matches!(name, GeneralName::Invalid(..)) {
        return false;
    }
    if excluded
        .iter()
        .any(|subtree| is_excluded_by(name, &subtree.base))
    {
        return false;
    }
    let verdicts: Vec<bool> = permitted
        .iter()
        .filter_map(|subtree| is_within(name, &subtree.base))
        .collect();
    verdicts.is_empty() || verdicts.contains(&true)
}

fn is_excluded_by(name: &GeneralName<'_>, constraint: &GeneralName<'_>) -> bool {
    // A wildcard name could match the very host that is excluded.
    if let (GeneralName::DNSName(pattern), GeneralName::DNSName(host)) = (name, constraint)
        && matches_host(pattern, host)
    {
        return true;
    }
    is_within(name, constraint) == Some(true)
}

/// Whether a name is within a constraint's subtree. Returns `None` if they are different kinds of
/// name, or of an unsupported kind.
fn is_within(name: &GeneralName<'_>, constraint: &GeneralName<'_>) -> Option<bool> {
    Some(match (name, constraint) {
        (GeneralName::DNSName(host), GeneralName::DNSName(domain)) => is_in_domain(host, domain),
        (GeneralName::IPAddress(address), GeneralName::IPAddress(range)) => {
            is_in_range(address, range)
        }
        (GeneralName::RFC822Name(mailbox), GeneralName::RFC822Name(wanted))
            if wanted.contains('@') =>
        {
            mailbox.eq_ignore_ascii_case(wanted)
        }
        (GeneralName::RFC822Name(mailbox), GeneralName::RFC822Name(domain)) => mailbox
            .rsplit_once('@')
            .is_some_and(|(_, host)| is_in_domain(host, domain)),
        (GeneralName::URI(uri), GeneralName::URI(domain)) => uri
            .parse::<http::Uri>()
            .is_ok_and(|uri| uri.host().is_some_and(|host| is_in_domain(host, domain))),
        _ => return None,
    })
}

/// Whether a host is in a domain. A domain with a leading dot matches only its subdomains.
fn is_in_domain(host: &str, domain: &str) -> bool {
    let host = host.to_ascii_lowercase();
    let Some(start) = host.strip_suffix(&domain.to_ascii_lowercase()) else {
        return false;
    };
    domain.is_empty() || domain.starts_with('.') || start.is_empty() || start.ends_with('.')
}

/// Whether an IP address is in a range, which is encoded as an address followed by its mask.
fn is_in_range(address: &[u8], range: &[u8]) -> bool {
    // An IPv4-mapped IPv6 address matches the same host, so it must meet the IPv4 constraints.
    let address = match address_of(address) {
        Some(IpAddr::V4(address)) => address.octets().to_vec(),
        _ => address.to_vec(),
    };
    let (network, mask) = range.split_at(range.len() / 2);
    network.len() == address.len()
        && (0..address.len()).all(|at| address[at] & mask[at] == network[at] & mask[at])
}
