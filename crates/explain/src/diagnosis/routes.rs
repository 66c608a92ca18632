//! Why traffic from outside does not arrive: load balancers, Ingresses and Gateway API routes.

use itertools::Itertools;
use skeg_client::resources::SERVICES;
use skeg_object::Value;
use skeg_schema::View;
use skeg_schema::api::core::v1::Service;
use skeg_schema::api::networking::v1::Ingress;

use super::conditions;
use crate::report::{Code, Finding, ObjectRef, listed};
use crate::world::World;

pub(super) const GATEWAY_GROUP: &str = "gateway.networking.k8s.io";
const MAX_EVENTS_SHOWN: usize = 2;

/// A port of a Service that an Ingress or a route sends traffic to.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Backend {
    service: ObjectRef,
    /// The port's number or name, or an empty text for any.
    port: String,
}

impl Backend {
    fn new(namespace: &str, name: &str, port: String) -> Self {
        let service = ObjectRef::named(SERVICES, namespace, name);
        Self { service, port }
    }

    /// Says why no traffic can go here, whatever the state of the Service's pods is.
    fn fault(&self, world: &World) -> Option<String> {
        let Self { service, port } = self;
        if world.lacks(service) {
            return Some(format!("It leads to the {service}, which does not exist."));
        }
        let spec = Service::of(world.find(service)?).spec();
        let has_port = spec
            .ports()
            .iter()
            .any(|own| own.name().get() == port || own.port().get().to_string() == *port);
        if has_port || port.is_empty() || spec.r#type() == "ExternalName" {
            return None;
        }
        let ports = listed(spec.ports().iter().map(|own| own.port().get()));
        Some(format!(
            "It leads to the port {port} of the {service}, which has only {ports}."
        ))
    }
}

fn backends(route: &Value) -> Vec<Backend> {
    let all = if route.kind() == "Ingress" {
        backends_of_ingress(route)
    } else {
        backends_of_route(route)
    };
    all.into_iter().unique().collect()
}

fn backends_of_ingress(ingress: &Value) -> Vec<Backend> {
    let spec = Ingress::of(ingress).spec();
    let paths = spec.rules().iter().flat_map(|rule| rule.http().paths());
    let mut backends = Vec::new();
    for backend in paths
        .map(|path| path.backend())
        .chain([spec.default_backend()])
    {
        let Some(service) = backend.service().present() else {
            continue;
        };
        let port = match service.port().name().get() {
            // AWS' controller reads this as the name of an action in an annotation, not of a Service.
            "use-annotation" => continue,
            "" => service.port().number().get().to_string(),
            name => name.to_owned(),
        };
        backends.push(Backend::new(
            ingress.namespace(),
            service.name().get(),
            port,
        ));
    }
    backends
}

fn backends_of_route(route: &Value) -> Vec<Backend> {
    let rules = route["spec"]["rules"].items().iter();
    let mut backends = Vec::new();
    for reference in rules.flat_map(|rule| rule["backendRefs"].items()) {
        if reference["group"].text().is_empty()
            && matches!(reference["kind"].text(), "" | "Service")
        {
            let namespace = reference["namespace"].as_str().unwrap_or(route.namespace());
            let port = reference["port"].as_int().map(|port| port.to_string());
            backends.push(Backend::new(
                namespace,
                reference["name"].text(),
                port.unwrap_or_default(),
            ));
        }
    }
    backends
}

/// The Gateways that a route is meant to be attached to.
fn gateways(route: &Value) -> impl Iterator<Item = ObjectRef> {
    let parents = route["spec"]["parentRefs"].items().iter();
    parents
        .filter(|parent| matches!(parent["kind"].text(), "" | "Gateway"))
        .map(|parent| ObjectRef {
            group: GATEWAY_GROUP.into(),
            kind: "Gateway".into(),
            namespace: parent["namespace"]
                .as_str()
                .unwrap_or(route.namespace())
                .into(),
            name: parent["name"].text().into(),
        })
}

/// The Services and Gateways that an Ingress or a route depends on, as far as they exist.
pub(super) fn dependencies<'a>(world: &'a World, route: &Value) -> Vec<&'a Value> {
    let services = backends(route).into_iter().map(|backend| backend.service);
    let references = services.chain(gateways(route)).unique();
    references
        .filter_map(|reference| world.find(&reference))
        .collect()
}

/// Reports the Services, ports and Gateways that an Ingress or a route names and that do not exist.
pub(super) fn dangling_references(world: &World, route: &Value) -> Vec<Finding> {
    let mut causes = backends(route)
        .iter()
        .filter_map(|backend| backend.fault(world))
        .collect_vec();
    for gateway in gateways(route).filter(|gateway| world.lacks(gateway)) {
        causes.push(format!(
            "It belongs to the {gateway}, which does not exist."
        ));
    }
    let finding = |cause| {
        let finding = world.finding(Code::RouteBroken, route, cause);
        finding.with_fix("Correct the reference, or create what it names.")
    };
    causes.into_iter().map(finding).collect()
}

/// Reports a Gateway API route that a Gateway has refused, or that none has taken up.
pub(super) fn unattached(world: &World, route: &Value) -> Vec<Finding> {
    let parents = route["status"]["parents"].items();
    if parents.is_empty() {
        let cause = "No Gateway's controller has taken it up.";
        let fix = "Check its parentRefs, and that the controller of the Gateway's class runs.";
        return vec![world.finding(Code::RouteBroken, route, cause).with_fix(fix)];
    }
    let mut findings = Vec::new();
    for parent in parents {
        for failure in conditions::failures(parent["conditions"].items()) {
            let gateway = parent["parentRef"]["name"].text();
            let cause = format!("For the Gateway {gateway}, its condition {failure}");
            findings.push(world.finding(Code::RouteBroken, route, cause));
        }
    }
    findings
}

/// Reports a LoadBalancer Service or an Ingress that nothing has given an address.
pub(super) fn no_address(world: &World, object: &Value) -> Option<Finding> {
    // Both kinds have this field.
    if !object["status"]["loadBalancer"]["ingress"]
        .items()
        .is_empty()
    {
        return None;
    }
    let (cause, class, fix) = if object.kind() == SERVICES.kind {
        let spec = Service::of(object).spec();
        if spec.r#type() != "LoadBalancer" {
            return None;
        }
        let fix = "Check the cloud's controller, or install one that provides load balancers.";
        (
            "No load balancer has given it an address.",
            spec.load_balancer_class().get(),
            fix,
        )
    } else {
        let class = Ingress::of(object).spec().ingress_class_name().get();
        let fix = "Check that an ingress controller runs, and that it serves this class.";
        ("No ingress controller has given it an address.", class, fix)
    };
    let class = (!class.is_empty()).then(|| format!("It asks for the class {class}."));
    let finding = world.finding(Code::NoAddress, object, cause);
    let events = world.warnings(object).take(MAX_EVENTS_SHOWN);
    Some(
        finding
            .with_evidence(class)
            .with_evidence(events)
            .with_fix(fix),
    )
}
