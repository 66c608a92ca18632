//! Validates a Service's cluster IPs and IP families. The allocator also calls this, before it
//! assigns addresses.

use std::net::IpAddr;

use skeg_object::Errors;
use skeg_schema::View;
use skeg_schema::api::core::v1::ServiceSpec;

use super::{is_external_name, is_headless};
use crate::check::Check;
use crate::net;

/// An IP family, as in `spec.ipFamilies`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// IPv4.
    V4,
    /// IPv6.
    V6,
}

impl Family {
    /// The family of an address.
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() {
            Self::V4
        } else {
            Self::V6
        }
    }

    /// Parses `IPv4` or `IPv6`.
    pub fn named(name: &str) -> Option<Self> {
        [Self::V4, Self::V6]
            .into_iter()
            .find(|family| family.name() == name)
    }

    /// The name that the API uses.
    pub fn name(self) -> &'static str {
        if self == Self::V4 { "IPv4" } else { "IPv6" }
    }

    /// The other family of a dual-stack pair.
    pub fn other(self) -> Self {
        if self == Self::V4 { Self::V6 } else { Self::V4 }
    }
}

/// Checks `clusterIP`, `clusterIPs`, `ipFamilies` and `ipFamilyPolicy` against each other.
pub fn validate_addresses(spec: ServiceSpec<'_>, errors: &mut Errors) {
    if is_external_name(spec) {
        return;
    }
    let addresses = spec.cluster_ips();
    let families = spec.ip_families();
    match spec.cluster_ip().opt() {
        Some(_) if addresses.is_empty() => errors.push(addresses.required("")),
        Some(first) => errors.invalid_if(
            addresses.at(0) != first,
            addresses,
            "first value must match `clusterIP`",
        ),
        None => errors.invalid_if(
            !addresses.is_empty(),
            addresses,
            "must be empty when `clusterIP` is not specified",
        ),
    }
    for family in families.iter() {
        errors.one_of(family, &["IPv4", "IPv6"]);
    }
    errors.unique(families);
    errors.optional_one_of(
        spec.ip_family_policy(),
        &["PreferDualStack", "RequireDualStack", "SingleStack"],
    );
    if is_headless(spec) {
        return;
    }

    let errors_before = errors.len();
    let starts_with_none = addresses.at(0) == "None";
    errors.invalid_if(
        starts_with_none,
        addresses,
        "'None' must be the first and only value",
    );
    for address in addresses.iter().skip(starts_with_none.into()) {
        errors.format(address, net::ip);
    }
    if errors.len() > errors_before {
        return errors.invalid_if(
            addresses.len() > 2,
            addresses,
            "may only hold up to 2 values",
        );
    }
    errors.invalid_if(
        !net::is_one_per_family(addresses.strs()),
        addresses,
        "may specify no more than one IP for each IP family",
    );
    for (index, (address, family)) in addresses.iter().zip(families).enumerate() {
        if Family::named(family.get()).map(Family::other)
            == net::parse_ip(address.get()).map(Family::of)
        {
            errors.push(address.invalid(format!(
                "expected an {} value as indicated by `ipFamilies[{index}]`",
                family.get()
            )));
        }
    }
}
