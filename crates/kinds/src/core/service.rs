//! The strategy of Services. `skeg-allocator` has already assigned their cluster IPs and node ports
//! when these rules run.

mod addresses;
mod spec;
mod update;

use std::collections::BTreeSet;

pub use addresses::{Family, validate_addresses};
use skeg_object::{Errors, Path, Str, Time, Value, Warning, names};
use skeg_release::{Feature, Minor, Release};
use skeg_schema::api::core::v1::{LoadBalancerIngress, Service, ServiceMut, ServiceSpec};
use skeg_schema::{List, View};

use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Decorator, Strategy, Traits, Write, net, selectors};

const TOPOLOGY_HINTS: &str = "service.kubernetes.io/topology-aware-hints";
const TOPOLOGY_MODE: &str = "service.kubernetes.io/topology-mode";

/// Whether the Service's type is `ExternalName`.
pub fn is_external_name(spec: ServiceSpec<'_>) -> bool {
    spec.r#type() == "ExternalName"
}

/// Whether the Service's type is `LoadBalancer`.
pub fn is_load_balancer(spec: ServiceSpec<'_>) -> bool {
    spec.r#type() == "LoadBalancer"
}

/// Whether the Service is headless: its cluster IP is `None`.
pub fn is_headless(spec: ServiceSpec<'_>) -> bool {
    spec.cluster_ips().strs().eq(["None"])
}

/// Whether the Service's type lets it have node ports.
pub fn takes_node_ports(spec: ServiceSpec<'_>) -> bool {
    spec.r#type() == "NodePort" || is_load_balancer(spec)
}

/// Whether the Service needs a `healthCheckNodePort`.
pub fn needs_health_check(spec: ServiceSpec<'_>) -> bool {
    is_load_balancer(spec) && spec.external_traffic_policy() == "Local"
}

/// The node ports in `spec.ports`.
pub fn node_ports(spec: ServiceSpec<'_>) -> BTreeSet<i64> {
    spec.ports()
        .iter()
        .filter_map(|port| port.node_port().opt())
        .collect()
}

/// Whether the Service takes traffic from outside the cluster.
fn is_externally_accessible(spec: ServiceSpec<'_>) -> bool {
    takes_node_ports(spec) || (spec.r#type() == "ClusterIP" && !spec.external_ips().is_empty())
}

pub(crate) struct Services;

impl Strategy for Services {
    fn traits(&self) -> Traits {
        Traits {
            name: names::dns_1035_label,
            create_on_update: true,
            returns_deleted: true,
            ..Traits::DEFAULT
        }
    }

    fn traits_in(&self, release: Release) -> Traits {
        let mut traits = self.traits();
        if release.is_enabled(Feature::RelaxedServiceNameValidation) {
            traits.name = names::dns_label;
        }
        traits
    }

    fn default(&self, object: &mut Value, _release: Release) {
        let mut service = ServiceMut::of(object);
        let mut spec = service.spec();
        spec.r#type().set_if_unset("ClusterIP");
        spec.session_affinity().set_if_unset("None");
        match spec.view().session_affinity().get() {
            "None" => spec.session_affinity_config().clear(),
            "ClientIP" => spec
                .session_affinity_config()
                .edit()
                .client_ip()
                .edit()
                .timeout_seconds()
                .set_if_unset(3 * 60 * 60),
            _ => {}
        }
        for mut port in spec.ports().iter() {
            port.protocol().set_if_unset("TCP");
            let number = port.view().port().get();
            let target = port.view().target_port();
            if target.int() == Some(0) || target.text() == Some("") {
                port.target_port().set(number);
            }
        }
        if is_externally_accessible(spec.view()) {
            spec.external_traffic_policy().set_if_unset("Cluster");
        }
        if spec.view().r#type() == "ClusterIP" || takes_node_ports(spec.view()) {
            spec.internal_traffic_policy().set_if_unset("Cluster");
        }
        if is_load_balancer(spec.view()) {
            spec.allocate_load_balancer_node_ports().set_if_unset(true);
            for mut ingress in service.status().load_balancer().ingress().iter() {
                if ingress.ip().is_set() {
                    ingress.ip_mode().set_if_unset("VIP");
                }
            }
        }
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        if let Some(old) = write.old.filter(|_| !write.is_status()) {
            update::drop_leftovers(ServiceMut::of(object), Service::of(old).spec());
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let service = Service::of(object);
        if write.is_status() {
            return validate_status(service, write.release, errors);
        }
        if let Some(old) = write.old {
            update::validate(service.spec(), Service::of(old).spec(), errors);
        }
        spec::validate(service, write.release, errors);
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        let service = Service::of(object);
        if write.is_status() {
            return warn_about_ingress(service.status().load_balancer().ingress(), warnings);
        }
        if object.annotation(TOPOLOGY_HINTS).is_some() {
            let field = Path::from("metadata.annotations").key(TOPOLOGY_HINTS);
            warnings.push(field.warning(format!("is deprecated; use {TOPOLOGY_MODE}")));
        }
        let spec = service.spec();
        let lists = [
            spec.cluster_ips(),
            spec.external_ips(),
            spec.load_balancer_source_ranges(),
        ];
        for address in lists.into_iter().flatten().chain([spec.load_balancer_ip()]) {
            net::warn_if_ambiguous(address, warnings);
        }
        let headless = is_headless(spec);
        let external = is_external_name(spec);
        let ignored = [
            (
                headless && spec.load_balancer_ip().is_set(),
                "loadBalancerIP",
                "for headless services",
            ),
            (
                headless && !spec.external_ips().is_empty(),
                "externalIPs",
                "for headless services",
            ),
            (
                headless && spec.session_affinity() != "None",
                "sessionAffinity",
                "for headless services",
            ),
            (
                external && !spec.external_ips().is_empty(),
                "externalIPs",
                "when spec.type is \"ExternalName\"",
            ),
            (
                !external && spec.external_name().is_set(),
                "externalName",
                "when spec.type is not \"ExternalName\"",
            ),
        ];
        let ignored = ignored.into_iter().filter(|(applies, ..)| *applies);
        warnings.extend(ignored.map(|(_, field, when)| {
            let text = format!("spec.{field} is ignored {when}");
            Warning::about(Path::from("spec").child(field), text)
        }));
        warn_about_deprecations(spec, write.release, warnings);
    }

    /// An ExternalName Service hides its `internalTrafficPolicy`, which shows again if a patch
    /// changes the type back.
    fn decorator(&self) -> Option<Decorator> {
        Some(Decorator {
            field: "spec.type",
            value: "ExternalName",
            apply: |object| {
                ServiceMut::of(object)
                    .spec()
                    .internal_traffic_policy()
                    .clear()
            },
        })
    }

    fn selectable<'a>(&'a self, field: &'a str) -> Option<&'a str> {
        matches!(field, "spec.clusterIP" | "spec.type").then_some(field)
    }

    fn fields(&self, object: &Value) -> Vec<(Str, Str)> {
        let spec = Service::of(object).spec();
        crate::strategy::fields([
            ("spec.clusterIP", spec.cluster_ip().get()),
            ("spec.type", spec.r#type().get()),
        ])
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("Type", "How the Service is exposed."),
            Column::text("Cluster-IP", "Its address inside the cluster."),
            Column::text("External-IP", "Its addresses outside the cluster."),
            Column::text("Port(s)", "Its ports, each with its node port."),
            Column::AGE,
            Column::text("Selector", "The labels of its pods.").wide(),
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let service = Service::of(object);
        let spec = service.spec();
        let ports = spec.ports().iter().map(|port| {
            let node_port = port
                .node_port()
                .opt()
                .map(|number| format!(":{number}"))
                .unwrap_or_default();
            format!("{}{node_port}/{}", port.port().get(), port.protocol().get())
        });
        table::row![
            object.name(),
            spec.r#type().get(),
            table::or_none(spec.cluster_ips().at(0).get()),
            describe_external_addresses(service),
            table::joined(ports, ","),
            table::age(object, now),
            selectors::describe_labels(spec.selector()),
        ]
    }
}

fn warn_about_deprecations(spec: ServiceSpec<'_>, release: Release, warnings: &mut Vec<Warning>) {
    let distribution = spec.traffic_distribution();
    if release.is_at_least(Minor::V1_35) && distribution == "PreferClose" {
        let detail = r#""PreferClose" is deprecated; use "PreferSameZone""#;
        warnings.push(distribution.path().warning(detail));
    }
    // A Service that ignores its external IPs has been told so already.
    let uses_external_ips =
        !spec.external_ips().is_empty() && !is_headless(spec) && !is_external_name(spec);
    if release.is_at_least(Minor::V1_36) && uses_external_ips {
        let text =
            "spec.externalIPs is deprecated and may no longer be implemented in some clusters";
        warnings.push(Warning::about(spec.external_ips().path(), text.to_owned()));
    }
}

fn describe_external_addresses(service: Service<'_>) -> String {
    let spec = service.spec();
    let balancers = ingress_addresses(service.status().load_balancer().ingress());
    match spec.r#type().get() {
        "ExternalName" => spec.external_name().get().to_owned(),
        "LoadBalancer" if balancers.is_empty() && spec.external_ips().is_empty() => {
            "<pending>".to_owned()
        }
        "LoadBalancer" => table::join(balancers.into_iter().chain(spec.external_ips().strs()), ","),
        _ => table::joined(spec.external_ips().strs(), ","),
    }
}

fn validate_status(service: Service<'_>, release: Release, errors: &mut Errors) {
    let entries = service.status().load_balancer().ingress();
    if !is_load_balancer(service.spec()) {
        return errors.forbidden_if(
            !entries.is_empty(),
            entries,
            "may only be used when `spec.type` is 'LoadBalancer'",
        );
    }
    validate_ingress(entries, release, errors);
    for entry in entries {
        match entry.ip().is_set() {
            true => errors.optional_one_of(entry.ip_mode(), &["Proxy", "VIP"]),
            false => errors.forbidden(entry.ip_mode(), "may not be specified when `ip` is not set"),
        }
    }
}

/// The ingress points of the load balancer of a Service or an Ingress.
type Entries<'a> = List<'a, LoadBalancerIngress<'a>>;

pub(crate) fn validate_ingress(entries: Entries<'_>, release: Release, errors: &mut Errors) {
    for entry in entries {
        if entry.ip().is_set() {
            net::validate_ip(entry.ip(), release, errors);
        }
        errors.optional_format(entry.hostname(), names::dns_subdomain);
        errors.optional_format(entry.hostname(), net::not_ip);
    }
}

pub(crate) fn warn_about_ingress(entries: Entries<'_>, warnings: &mut Vec<Warning>) {
    for entry in entries.iter() {
        net::warn_if_ambiguous(entry.ip(), warnings);
    }
}

pub(crate) fn ingress_addresses(entries: Entries<'_>) -> BTreeSet<&str> {
    entries
        .iter()
        .filter_map(|entry| entry.ip().opt().or(entry.hostname().opt()))
        .collect()
}
