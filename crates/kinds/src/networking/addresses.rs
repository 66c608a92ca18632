//! The strategies of ServiceCIDRs, the ranges that cluster IPs come from, and of IPAddresses, which
//! record the addresses in use.

use skeg_object::{Errors, GroupName, Time, Value, names};
use skeg_release::{Feature, Release};
use skeg_schema::api::networking::v1::{IPAddress, ServiceCIDR};
use skeg_schema::{List, Text, View};

use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Ownable, Strategy, Traits, Write, metadata, net};

pub(crate) struct IpAddresses;

impl Strategy for IpAddresses {
    fn traits(&self) -> Traits {
        Traits {
            name: net::canonical_ip,
            ..Traits::DEFAULT
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let parent = IPAddress::of(object).spec().parent_ref();
        if errors.required(parent) {
            errors.optional_format(parent.group(), names::dns_subdomain);
            errors.required_format(parent.resource(), names::path_segment);
            errors.required_format(parent.name(), names::path_segment);
            errors.optional_format(parent.namespace(), names::path_segment);
        }
        if let Some(old) = write.old {
            errors.immutable(parent, IPAddress::of(old).spec().parent_ref());
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("ParentRef", "The object that holds the address."),
        ]
    }

    /// Upstream sends the age too, although no column shows it.
    fn row(&self, object: &Value, now: Time) -> Row {
        let parent = IPAddress::of(object).spec().parent_ref();
        let resource = GroupName::new(parent.group().get(), parent.resource().get())
            .to_string()
            .to_lowercase();
        let parts = [
            Some(resource.as_str()),
            parent.namespace().opt(),
            parent.name().opt(),
        ];
        table::row![
            object.name(),
            table::join(parts.into_iter().flatten(), "/"),
            table::age(object, now)
        ]
    }
}

pub(crate) struct ServiceCidrs;

impl Strategy for ServiceCidrs {
    fn traits_in(&self, release: Release) -> Traits {
        let sets_status = !release.is_enabled(Feature::ServiceCIDRStatusFieldWiping);
        Traits {
            status_on_create: sets_status,
            owns_status: sets_status,
            ..Traits::DEFAULT
        }
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        if let Some(old) = write.old.filter(|_| write.is_status()) {
            metadata::reset_for_status(object, old);
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let ranges = ServiceCIDR::of(object).spec().cidrs();
        let Some(old) = write.old.map(|old| ServiceCIDR::of(old).spec().cidrs()) else {
            return validate_ranges(ranges, errors);
        };
        let gains_a_family = (old.len(), ranges.len()) == (1, 2);
        if ranges.len() != old.len() && !gains_a_family {
            return errors.immutable(ranges, old);
        }
        for (range, old) in ranges.iter().zip(old) {
            errors.immutable(range, old);
        }
        if gains_a_family {
            validate_ranges(ranges, errors);
        }
    }

    fn ownable(&self, subresource: &str) -> Option<Ownable> {
        (subresource == "status").then_some(Ownable::AllBut(&[]))
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("CIDRs", "The ranges that cluster IPs come from."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let ranges = ServiceCIDR::of(object).spec().cidrs();
        table::row![
            object.name(),
            table::join(ranges.strs(), ","),
            table::age(object, now)
        ]
    }
}

fn validate_ranges(ranges: List<'_, Text<'_>>, errors: &mut Errors) {
    errors.required_because(ranges, "at least one CIDR required");
    if ranges.len() > 2 {
        return errors.push(ranges.invalid("may only hold up to 2 values"));
    }
    for range in ranges.iter() {
        errors.format(range, net::canonical_cidr);
    }
    let readable = ranges.strs().filter(|range| net::cidr(range).is_ok());
    errors.invalid_if(
        !net::is_one_per_family(readable),
        ranges,
        "may specify no more than one IP for each IP family, i.e one IPv4 and one IPv6 range",
    );
}
