//! The strategy of RuntimeClasses, in the `node.k8s.io` group. Nodes are in [`crate::core`].

use std::collections::HashSet;

use skeg_object::{Errors, Time, Value, Warning, names};
use skeg_schema::View;
use skeg_schema::api::node::v1::RuntimeClass;

use crate::check::Check;
use crate::core::pod;
use crate::metadata::validate_labels;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write, selectors};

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
        errors.format(class.handler(), names::dns_label);
        if let Some(old) = write.old {
            errors.immutable(class.handler(), RuntimeClass::of(old).handler());
        }
        let fixed = class.overhead().pod_fixed();
        errors.relocated(
            fixed,
            || class.overhead().path(),
            |errors| pod::validate_overhead(fixed, errors),
        );

        let tolerations = class.scheduling().tolerations();
        validate_labels(class.scheduling().node_selector(), errors);
        // Upstream's path repeats the field: `scheduling.tolerations.tolerations`.
        let doubled = || tolerations.path().child("tolerations");
        errors.relocated(tolerations, doubled, |errors| {
            pod::validate_tolerations(tolerations, errors)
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
