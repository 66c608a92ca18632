//! The strategy of Ingresses.

use skeg_object::{Errors, Path, Time, Value, Warning, names};
use skeg_release::{Feature, Release};
use skeg_schema::View;
use skeg_schema::api::core::v1::TypedLocalObjectReference;
use skeg_schema::api::networking::v1::{HTTPIngressPath, Ingress, IngressBackend, IngressSpec};

use crate::check::Check;
use crate::core::service;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write, net};

const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";

pub(crate) struct Ingresses;

impl Strategy for Ingresses {
    fn traits(&self) -> Traits {
        Traits {
            generation: true,
            ..Traits::DEFAULT
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let ingress = Ingress::of(object);
        if write.is_status() {
            return service::validate_ingress(
                ingress.status().load_balancer().ingress().cast(),
                write.release,
                errors,
            );
        }
        validate_spec(ingress.spec(), write.release, errors);
        let classes = object
            .annotation(CLASS_ANNOTATION)
            .zip(ingress.spec().ingress_class_name().opt());
        if let Some((annotated, _)) =
            classes.filter(|(annotated, named)| write.old.is_none() && annotated != named)
        {
            let why = "must match `ingressClassName` when both are specified";
            errors.push(
                Path::from("annotations")
                    .child(CLASS_ANNOTATION)
                    .invalid(annotated, why),
            );
        }
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        let ingress = Ingress::of(object);
        let only_annotated = object.annotation(CLASS_ANNOTATION).is_some()
            && !ingress.spec().ingress_class_name().is_set();
        if write.is_status() {
            service::warn_about_ingress(
                ingress.status().load_balancer().ingress().cast(),
                warnings,
            );
        } else if write.old.is_none() && only_annotated {
            let field = Path::from("metadata.annotations").key(CLASS_ANNOTATION);
            warnings.push(field.warning("is deprecated; use spec.ingressClassName"));
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("Class", "The IngressClass."),
            Column::text("Hosts", "The hosts that its rules are for."),
            Column::text("Address", "Where its load balancer takes traffic."),
            Column::text("Ports", "The ports that are open there."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let spec = Ingress::of(object).spec();
        let status = Ingress::of(object).status();
        table::row![
            object.name(),
            table::or_none(spec.ingress_class_name().get()),
            describe_hosts(spec),
            table::join(
                service::ingress_addresses(status.load_balancer().ingress().cast()),
                ","
            ),
            if spec.tls().is_empty() {
                "80"
            } else {
                "80, 443"
            },
            table::age(object, now),
        ]
    }
}

/// Prints the first three hosts. If any rule is left out, rules without a host count towards "N
/// more" too.
fn describe_hosts(spec: IngressSpec<'_>) -> String {
    let mut rules = spec.rules().iter();
    let hosts: Vec<_> = rules
        .by_ref()
        .filter_map(|rule| rule.host().opt())
        .take(3)
        .collect();
    let count = if rules.len() > 0 {
        spec.rules().len()
    } else {
        hosts.len()
    };
    if hosts.is_empty() {
        "*".to_owned()
    } else {
        table::first_of(hosts, 3, count)
    }
}

fn validate_spec(spec: IngressSpec<'_>, release: Release, errors: &mut Errors) {
    if spec.default_backend().is_set() {
        validate_backend(spec.default_backend(), release, errors);
    } else {
        errors.invalid_if(
            spec.rules().is_empty(),
            spec,
            "either `defaultBackend` or `rules` must be specified",
        );
    }
    for rule in spec.rules() {
        errors.optional_format(rule.host(), net::not_ip);
        errors.optional_format(rule.host(), host_pattern);
        let validate_routes = |errors: &mut Errors| {
            if let Some(http) = rule.http().present() {
                errors.required(http.paths());
                for route in http.paths() {
                    validate_route(route, release, errors);
                }
            }
        };
        if rule.host().get().contains('*') {
            errors.ratcheted("rule for a wildcard host", validate_routes);
        } else {
            validate_routes(errors);
        }
    }
    for tls in spec.tls() {
        for host in tls.hosts().iter() {
            errors.format(host, host_pattern);
        }
        errors.ratcheted("name of a TLS Secret", |errors| {
            errors.optional_format(tls.secret_name(), names::dns_subdomain)
        });
    }
    errors.optional_format(spec.ingress_class_name(), names::dns_subdomain);
}

/// Checks a host name, whose first label may be `*`.
fn host_pattern(host: &str) -> Result<(), &'static str> {
    match host.strip_prefix("*.") {
        Some(domain) => names::dns_subdomain(&format!("a.{domain}")),
        None if host.contains('*') => Err(
            "a wildcard DNS-1123 subdomain must start with '*.', followed by a valid DNS subdomain",
        ),
        None => names::dns_subdomain(host),
    }
}

fn validate_route(route: HTTPIngressPath<'_>, release: Release, errors: &mut Errors) {
    let path = route.path();
    let absolute: names::Rule = |path| {
        if path.starts_with('/') {
            Ok(())
        } else {
            Err("must be an absolute path")
        }
    };
    match route.path_type().opt() {
        None => return errors.push(route.path_type().required("pathType must be specified")),
        Some("Exact" | "Prefix") => {
            errors.format(path, absolute);
            for part in ["//", "/./", "/../", "%2f", "%2F"]
                .into_iter()
                .filter(|part| path.get().contains(part))
            {
                errors.push(path.invalid(format!("must not contain '{part}'")));
            }
            for end in ["/.", "/.."]
                .into_iter()
                .filter(|end| path.get().ends_with(end))
            {
                errors.push(path.invalid(format!("cannot end with '{end}'")));
            }
        }
        Some("ImplementationSpecific") => errors.optional_format(path, absolute),
        Some(_) => errors.push(route.path_type().not_supported(&[
            "Exact",
            "ImplementationSpecific",
            "Prefix",
        ])),
    }
    validate_backend(route.backend(), release, errors);
}

fn validate_backend(backend: IngressBackend<'_>, release: Release, errors: &mut Errors) {
    let service = backend.service();
    let port = backend.service().port();
    if service.is_set() == backend.resource().is_set() {
        let why = if service.is_set() {
            "cannot set both resource and service backends"
        } else {
            "resource or service backend is required"
        };
        return errors.push(backend.path().invalid("", why));
    }
    if !service.is_set() {
        return validate_reference(backend.resource(), errors);
    }
    let validate_name =
        |errors: &mut Errors| errors.required_format(service.name(), names::dns_1035_label);
    if release.is_enabled(Feature::RelaxedServiceNameValidation) {
        errors.required_format(service.name(), names::dns_label);
    } else if names::dns_label(service.name().get()).is_ok() {
        errors.ratcheted("gate RelaxedServiceNameValidation", validate_name);
    } else {
        validate_name(errors);
    }
    match (port.name().is_set(), port.number().is_set()) {
        (true, true) => errors.push(
            backend
                .path()
                .invalid("", "cannot set both port name & port number"),
        ),
        (true, false) => errors.format(port.name(), net::port_name),
        (false, true) => errors.within(port.number(), net::PORTS),
        (false, false) => errors.push(backend.required("port name or number is required")),
    }
}

pub(super) fn validate_reference(reference: TypedLocalObjectReference<'_>, errors: &mut Errors) {
    errors.optional_format(reference.api_group(), names::dns_subdomain);
    errors.required_format(reference.kind(), names::path_segment);
    errors.required_format(reference.name(), names::path_segment);
}
