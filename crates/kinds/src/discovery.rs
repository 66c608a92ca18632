//! The strategy of EndpointSlices, in the `discovery.k8s.io` group.

use skeg_object::{Errors, Path, Time, Value, Warning, names};
use skeg_release::Release;
use skeg_schema::api::discovery::v1::{
    Endpoint, EndpointPort, EndpointSlice, EndpointSliceMut, ForZone,
};
use skeg_schema::{List, View};

use crate::check::Check;
use crate::core::service::Family;
use crate::strategy::content;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write, declarative, net};

const MAX_ENDPOINTS: usize = 1000;
const MAX_PORTS: usize = 20_000;
const MAX_HINTS: usize = 8;
/// The controllers that copy addresses from other objects. Their slices get no warnings about
/// addresses, since nobody who could act on one would see it.
const CONTROLLERS: [&str; 2] = [
    "endpointslice-controller.k8s.io",
    "endpointslicemirroring-controller.k8s.io",
];

pub(crate) struct EndpointSlices;

impl Strategy for EndpointSlices {
    fn traits(&self) -> Traits {
        Traits {
            generation: true,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        for mut port in EndpointSliceMut::of(object).ports().iter() {
            port.name().set_if_unset("");
            port.protocol().set_if_unset("TCP");
        }
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        if changes_endpoints(object, write) {
            let mut slice = EndpointSliceMut::of(object);
            for mut endpoint in slice.endpoints().iter() {
                endpoint.deprecated_topology().clear();
            }
        }
    }

    fn advances_generation(&self, object: &Value, old: &Value) -> bool {
        let labels = |slice| EndpointSlice::of(slice).metadata().labels();
        !content(object).eq(content(old)) || !labels(object).same(labels(old))
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let slice = EndpointSlice::of(object);
        errors.required_one_of(slice.address_type(), &["FQDN", "IPv4", "IPv6"]);
        if let Some(old) = write.old {
            errors.immutable(slice.address_type(), EndpointSlice::of(old).address_type());
        }
        validate_ports(slice.ports(), errors);
        if slice.endpoints().len() > MAX_ENDPOINTS {
            errors.push(slice.endpoints().too_many(MAX_ENDPOINTS));
        } else if changes_endpoints(object, write) {
            for endpoint in slice.endpoints().iter() {
                validate_endpoint(endpoint, slice.address_type().get(), write.release, errors);
            }
        }
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        let slice = EndpointSlice::of(object);
        if write.old.is_none() && slice.address_type() == "FQDN" {
            let field = Path::from("addressType");
            warnings.push(field.warning("FQDN endpoints are deprecated"));
        }
        let manager = object.label("endpointslice.kubernetes.io/managed-by");
        if !manager.is_some_and(|manager| CONTROLLERS.contains(&manager)) {
            let addresses = slice.endpoints().iter().flat_map(Endpoint::addresses);
            for address in addresses {
                net::warn_if_ambiguous(address, warnings);
            }
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("AddressType", "The type of every address in the slice."),
            Column::text("Ports", "The ports of each endpoint."),
            Column::text("Endpoints", "The addresses."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let slice = EndpointSlice::of(object);
        let describe = |texts: Vec<String>| match table::abridged(&texts, 3) {
            nothing if nothing.is_empty() => "<unset>".to_owned(),
            text => text,
        };
        let ports = slice.ports().iter().map(|port| match port.port().opt() {
            Some(number) => number.to_string(),
            None => port.name().get().to_owned(),
        });
        let addresses = slice
            .endpoints()
            .iter()
            .flat_map(|endpoint| endpoint.addresses().strs())
            .map(str::to_owned);
        table::row![
            object.name(),
            slice.address_type().get(),
            describe(ports.collect()),
            describe(addresses.collect()),
            table::age(object, now),
        ]
    }
}

fn changes_endpoints(object: &Value, write: &Write<'_>) -> bool {
    write.old.is_none_or(|old| {
        !EndpointSlice::of(object)
            .endpoints()
            .same(EndpointSlice::of(old).endpoints())
    })
}

fn validate_ports(ports: List<'_, EndpointPort<'_>>, errors: &mut Errors) {
    if ports.len() > MAX_PORTS {
        return errors.push(ports.too_many(MAX_PORTS));
    }
    errors.unique(ports.iter().map(EndpointPort::name));
    for port in ports {
        if !port.name().is_empty() {
            errors.format(port.name(), names::dns_label);
        }
        errors.one_of(port.protocol(), net::PROTOCOLS);
        errors.optional_format(port.app_protocol(), names::qualified_name);
    }
}

fn validate_endpoint(
    endpoint: Endpoint<'_>,
    address_type: &str,
    release: Release,
    errors: &mut Errors,
) {
    let addresses = endpoint.addresses();
    let why = if declarative::decides_everywhere(release) {
        ""
    } else {
        "must contain at least 1 address"
    };
    errors.required_because(addresses, why);
    errors.max_items(addresses, 100);
    for address in addresses {
        if let Some(family) = Family::named(address_type) {
            let format_rule = if family == Family::V4 {
                net::ip_rule(release)
            } else {
                net::canonical_ip
            };
            if let Err(why) = format_rule(address.get()) {
                errors.push(address.invalid(why));
                continue;
            }
            if net::parse_ip(address.get()).map(Family::of) != Some(family) {
                errors.push(
                    address
                        .invalid(format!("must be an {address_type} address"))
                        .at(addresses.path()),
                );
            }
            net::validate_routable(address, release, errors);
        } else if address_type == "FQDN" {
            net::validate_qualified_domain(address.get(), 2, || address.path(), errors);
        }
    }
    errors.optional_format(endpoint.node_name(), names::dns_subdomain);
    errors.optional_format(endpoint.hostname(), names::dns_label);
    if validate_hints(
        endpoint.hints().for_zones(),
        crate::wording::label_value,
        errors,
    ) {
        validate_hints(
            endpoint.hints().for_nodes().cast(),
            names::dns_subdomain,
            errors,
        );
    }
}

/// Validates topology hints. Returns false, without looking at each, if there are too many.
fn validate_hints(hints: List<'_, ForZone<'_>>, rule: names::Rule, errors: &mut Errors) -> bool {
    errors.max_items(hints, MAX_HINTS);
    if hints.len() <= MAX_HINTS {
        errors.unique(hints.iter().map(ForZone::name));
        for hint in hints.iter() {
            errors.format(hint.name(), rule);
        }
    }
    hints.len() <= MAX_HINTS
}
