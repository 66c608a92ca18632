//! The strategy of IngressClasses.

use skeg_object::{Errors, GroupName, Time, Value, names};
use skeg_release::Release;
use skeg_schema::View;
use skeg_schema::api::networking::v1::{IngressClass, IngressClassMut};

use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write, net};

pub(crate) struct IngressClasses;

impl Strategy for IngressClasses {
    fn traits(&self) -> Traits {
        Traits {
            generation: true,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        if let Some(mut parameters) = IngressClassMut::of(object).spec().parameters().existing() {
            parameters.scope().set_if_unset("Cluster");
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let spec = IngressClass::of(object).spec();
        errors.max_length(spec.controller(), 250);
        errors.required_format(spec.controller(), net::domain_prefixed_path);
        if let Some(old) = write.old {
            errors.immutable(spec.controller(), IngressClass::of(old).spec().controller());
        }
        let Some(parameters) = spec.parameters().present() else {
            return;
        };
        super::ingress::validate_reference(parameters.cast(), errors);
        let namespace = parameters.namespace();
        match parameters.scope().get() {
            "Cluster" => errors.forbidden(namespace, "`parameters.scope` is set to 'Cluster'"),
            "Namespace" if namespace.is_set() => errors.format(namespace, names::dns_label),
            "Namespace" => {
                errors.push(namespace.required("`parameters.scope` is set to 'Namespace'"))
            }
            _ => errors.push(parameters.scope().not_supported(&["Cluster", "Namespace"])),
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text(
                "Controller",
                "The controller that serves Ingresses of this class.",
            ),
            Column::text("Parameters", "The object that configures it."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let spec = IngressClass::of(object).spec();
        let parameters = spec.parameters().present().map(|parameters| {
            let kind = GroupName::new(parameters.api_group().get(), parameters.kind().get());
            format!("{kind}/{}", parameters.name().get())
        });
        table::row![
            object.name(),
            spec.controller().get(),
            table::joined(parameters, ""),
            table::age(object, now)
        ]
    }
}
