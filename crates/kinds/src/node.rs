//! The strategy of RuntimeClasses, in the `node.k8s.io` group. Nodes are in [`crate::core`].

use std::collections::HashSet;

use skeg_object::{Errors, Time, Value, Warning, names};
use skeg_release::Minor;
use skeg_schema::api::node::v1::RuntimeClass;
use skeg_schema::{Text, View};

use crate::check::Check;
use crate::core::pod::{self, Comparisons};
use crate::metadata::validate_labels;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write, declarative, selectors};

pub(crate) struct RuntimeClasses;

impl Strategy for RuntimeClasses {
    fn traits(&self) -> Traits {
        Traits {
            create_on_update: true,
            unconditional_update: false,
            qualified_finalizers: false,
            ..Traits::DEFAULT
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let class = RuntimeClass::of(object);
        validate_handler(class.handler(), write, errors);
        let fixed = class.overhead().pod_fixed();
        errors.relocated(
            fixed,
            || class.overhead().path(),
            |errors| pod::validate_overhead(fixed, errors),
        );

        let tolerations = class.scheduling().tolerations();
        validate_labels(class.scheduling().node_selector(), errors);
        let path = || {
            if write.release.is_at_least(Minor::V1_35) {
                tolerations.path()
            } else {
                tolerations.path().child("tolerations")
            }
        };
        errors.relocated(tolerations, path, |errors| {
            pod::validate_tolerations(tolerations, Comparisons::Refused, write.release, errors)
        });
        let mut seen = HashSet::new();
        for toleration in tolerations {
            let identity = [
                toleration.key(),
                toleration.operator(),
                toleration.value(),
                toleration.effect(),
            ];
            if !seen.insert(identity.map(|text| text.get())) {
                errors.push(toleration.duplicate());
            }
        }
    }

    fn warn(&self, object: &Value, _write: &Write<'_>, warnings: &mut Vec<Warning>) {
        let selector = RuntimeClass::of(object).scheduling().node_selector();
        for key in selector.keys() {
            selectors::warn_about_node_label(key, || selector.path(), warnings);
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text(
                "Handler",
                "The name of the runtime's configuration on each node.",
            ),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        table::row![
            object.name(),
            RuntimeClass::of(object).handler().get(),
            table::age(object, now)
        ]
    }
}

fn validate_handler(handler: Text<'_>, write: &Write<'_>, errors: &mut Errors) {
    let is_declarative = declarative::decides_everywhere(write.release);
    if is_declarative {
        errors.required_format(handler, crate::wording::short_name);
    } else if write.release.is_at_least(Minor::V1_36) {
        errors.required_format(handler, names::dns_label);
    } else {
        errors.format(handler, names::dns_label);
    }
    let Some(old) = write.old.map(|old| RuntimeClass::of(old).handler()) else {
        return;
    };
    if !is_declarative {
        errors.immutable(handler, old);
    } else if !handler.same(old) {
        let error = handler.path().invalid(Value::Null, "field is immutable");
        errors.push(error.immutable());
    }
}
