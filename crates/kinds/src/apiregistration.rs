//! The strategy of APIServices, in the `apiregistration.k8s.io` group. An APIService says whether a
//! group version is served locally or by an aggregated API server behind a Service.

use skeg_object::{Errors, Time, Value, names};
use skeg_release::Release;
use skeg_schema::View;
use skeg_schema::api::apiregistration::v1::{APIService, APIServiceMut, APIServiceSpec};

use crate::check::Check;
use crate::conditions::{self, Condition};
use crate::table::{self, Column, Row};
use crate::{Ownable, Strategy, Traits, Write, metadata, net};

pub(crate) struct ApiServices;

impl Strategy for ApiServices {
    fn traits(&self) -> Traits {
        Traits {
            name: names::path_segment,
            unconditional_update: false,
            qualified_finalizers: false,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        if let Some(mut service) = APIServiceMut::of(object).spec().service().existing() {
            service.port().set_if_unset(443);
        }
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        match write.old {
            None if !APIService::of(object).spec().service().is_set() => {
                let message = "Local APIServices are always available";
                Condition {
                    kind: "Available",
                    holds: true,
                    reason: "Local",
                    message,
                }
                .set(object, Time::now());
            }
            Some(old) if write.is_status() => metadata::reset_for_status(object, old),
            _ => {}
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let api = APIService::of(object);
        if write.is_status() {
            for condition in api.status().conditions() {
                errors.one_of(condition.status(), conditions::STATUSES);
            }
            return;
        }
        let expected = format!(
            "{}.{}",
            api.spec().version().get(),
            api.spec().group().get()
        );
        for name in [api.metadata().generate_name(), api.metadata().name()] {
            if name.opt().is_some_and(|name| name != expected) {
                errors.push(name.invalid(format!(
                    "must be `spec.version+\".\"+spec.group`: {expected:?}"
                )));
            }
        }
        validate_spec(api.spec(), errors);
    }

    fn ownable(&self, subresource: &str) -> Option<Ownable> {
        (subresource == "status").then_some(Ownable::AllBut(&["metadata", "spec"]))
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("Service", "The Service that answers for this API."),
            Column::text("Available", "Whether it can be reached."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let api = APIService::of(object);
        let service = api.spec().service().present();
        let service = service
            .map(|service| format!("{}/{}", service.namespace().get(), service.name().get()));
        let condition = api
            .status()
            .conditions()
            .iter()
            .find(|condition| condition.r#type() == "Available");
        let available =
            match condition.map(|condition| (condition.status().get(), condition.reason().get())) {
                None => "Unknown".to_owned(),
                Some((status @ "True", _) | (status, "")) => status.to_owned(),
                Some((status, reason)) => format!("{status} ({reason})"),
            };
        table::row![
            object.name(),
            service.as_deref().unwrap_or("Local"),
            available,
            table::age(object, now)
        ]
    }
}

fn validate_spec(spec: APIServiceSpec<'_>, errors: &mut Errors) {
    errors.required_if(
        spec.group().is_empty() && spec.version() != "v1",
        spec.group(),
        "only v1 may have an empty group and it better be legacy kube",
    );
    errors.optional_format(spec.group(), names::dns_subdomain);
    errors.format(spec.version(), names::dns_1035_label);
    for (priority, max) in [
        (spec.group_priority_minimum(), 20_000),
        (spec.version_priority(), 1000),
    ] {
        let why = format!("must be positive and less than {max}");
        errors.invalid_if(!(1..=max).contains(&priority.get()), priority, &why);
    }
    let service = spec.service();
    let has_bundle = !spec.ca_bundle().is_empty();
    let insecure = spec.insecure_skip_tls_verify();
    if service.is_set() {
        errors.required(service.namespace());
        errors.required(service.name());
        net::validate_service_port(service.port(), errors);
        errors.invalid_if(
            insecure.get() && has_bundle,
            insecure,
            "may not be true if caBundle is present",
        );
    } else {
        if has_bundle {
            let size = format!("{} bytes", spec.ca_bundle().len());
            errors.push(
                spec.ca_bundle()
                    .path()
                    .invalid(size, "local APIServices may not have a caBundle"),
            );
        }
        errors.invalid_if(
            insecure.get(),
            insecure,
            "local APIServices may not have insecureSkipTLSVerify",
        );
    }
}
