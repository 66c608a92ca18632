//! The strategy of Endpoints, the deprecated predecessor of EndpointSlices.

use skeg_object::{Errors, Time, Value, Warning, names};
use skeg_release::Release;
use skeg_schema::View;
use skeg_schema::api::core::v1::{
    EndpointAddress, EndpointPort, EndpointSubset, Endpoints, EndpointsMut,
};

use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write, net};

pub(crate) struct EndpointLists;

impl Strategy for EndpointLists {
    fn traits(&self) -> Traits {
        let deprecation =
            Some("v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice");
        Traits {
            create_on_update: true,
            deprecation,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        for mut subset in EndpointsMut::of(object).subsets().iter() {
            for mut port in subset.ports().iter() {
                port.protocol().set_if_unset("TCP");
            }
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let subsets = Endpoints::of(object).subsets();
        if write
            .old
            .is_some_and(|old| subsets.same(Endpoints::of(old).subsets()))
        {
            return;
        }
        for subset in subsets {
            let why = "must specify `addresses` or `notReadyAddresses`";
            errors.required_if(addresses(subset).next().is_none(), subset, why);
            for address in addresses(subset) {
                net::validate_routable(address.ip(), write.release, errors);
                errors.optional_format(address.hostname(), names::dns_label);
                errors.optional_format(address.node_name(), names::dns_subdomain);
            }
            for port in subset.ports().iter() {
                validate_port(port, subset.ports().len() > 1, errors);
            }
        }
    }

    fn warn(&self, object: &Value, _write: &Write<'_>, warnings: &mut Vec<Warning>) {
        if object.label("endpoints.kubernetes.io/managed-by") != Some("endpoint-controller") {
            for address in Endpoints::of(object).subsets().iter().flat_map(addresses) {
                net::warn_if_ambiguous(address.ip(), warnings);
            }
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text(
                "Endpoints",
                "The addresses that are ready, with their ports.",
            ),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let subsets = Endpoints::of(object).subsets();
        let count = subsets
            .iter()
            .map(|subset| subset.ports().len().max(1) * subset.addresses().len())
            .sum();
        let targets = subsets.iter().flat_map(|subset| {
            (0..subset.ports().len().max(1)).flat_map(move |index| {
                subset
                    .addresses()
                    .iter()
                    .map(move |address| describe(address, subset.ports().at(index)))
            })
        });
        let shown = if subsets.is_empty() {
            "<none>".to_owned()
        } else {
            table::first_of(targets, 3, count)
        };
        table::row![object.name(), shown, table::age(object, now)]
    }
}

fn addresses(subset: EndpointSubset<'_>) -> impl Iterator<Item = EndpointAddress<'_>> {
    subset
        .addresses()
        .iter()
        .chain(subset.not_ready_addresses())
}

fn describe(address: EndpointAddress<'_>, port: EndpointPort<'_>) -> String {
    match (address.ip().get(), port.port().opt()) {
        (ip, None) => ip.to_owned(),
        (ip, Some(port)) if ip.contains(':') => format!("[{ip}]:{port}"),
        (ip, Some(port)) => format!("{ip}:{port}"),
    }
}

/// Validates an endpoint's port, or the same fields of a Service's port. A port needs a name if it
/// is one of several.
pub(super) fn validate_port(port: EndpointPort<'_>, has_siblings: bool, errors: &mut Errors) {
    errors.required_if(has_siblings && !port.name().is_set(), port.name(), "");
    errors.optional_format(port.name(), names::dns_label);
    errors.within(port.port(), net::PORTS);
    errors.one_of(port.protocol(), net::PROTOCOLS);
    errors.optional_format(port.app_protocol(), names::qualified_name);
}
