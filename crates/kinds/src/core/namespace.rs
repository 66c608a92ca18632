//! The strategy of Namespaces. A deleted Namespace turns `Terminating`, and stays until the
//! namespace controller has emptied it and cleared `spec.finalizers` through the `finalize`
//! subresource.

use skeg_object::{Errors, Path, Str, Time, Value, names};
use skeg_release::Release;
use skeg_schema::View;
use skeg_schema::api::core::v1::{Namespace, NamespaceMut};

use crate::check::Check;
use crate::metadata::{self, is_qualified_finalizer};
use crate::strategy::restore;
use crate::table::{self, Column, Row};
use crate::{Ownable, Strategy, Traits, Write};

/// The entry in `spec.finalizers` that keeps a deleted Namespace until it has been emptied.
const FINALIZER: &str = "kubernetes";

pub(crate) struct Namespaces;

impl Strategy for Namespaces {
    fn traits(&self) -> Traits {
        Traits {
            name: names::dns_label,
            returns_deleted: true,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        let name = Value::from(object.name());
        let mut namespace = NamespaceMut::of(object);
        if name != "" {
            namespace
                .metadata()
                .labels()
                .insert("kubernetes.io/metadata.name", name);
        }
        namespace.status().phase().set_if_unset("Active");
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        match (write.old, write.subresource) {
            (None, _) => {
                let mut namespace = NamespaceMut::of(object);
                if !namespace.view().spec().finalizers().contains(FINALIZER) {
                    namespace.spec().finalizers().push(FINALIZER);
                }
                self.default(object, write.release);
            }
            (Some(old), "finalize") => restore(object, old, "status"),
            (Some(old), _) => restore(object, old, "spec"),
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let namespace = Namespace::of(object);
        let finalizers = namespace.spec().finalizers();
        for finalizer in finalizers {
            let path = || {
                if write.old.is_some() {
                    finalizer.path()
                } else {
                    finalizers.path()
                }
            };
            errors.relocated(finalizer, path, |errors| {
                errors.format(finalizer, names::qualified_name);
                errors.invalid_if(
                    !is_qualified_finalizer(finalizer.get()),
                    finalizer,
                    metadata::UNQUALIFIED_FINALIZER,
                );
            });
        }
        let phase = namespace.status().phase();
        let deleted = namespace.metadata().deletion_timestamp().is_set();
        let expected = if deleted { "Terminating" } else { "Active" };
        if write.is_status() && phase != expected {
            let why = if deleted {
                "may only be 'Terminating' if `deletionTimestamp` is not empty"
            } else {
                "may only be 'Active' if `deletionTimestamp` is empty"
            };
            errors.push(Path::from("status.Phase").invalid(phase.get(), why));
        }
    }

    fn ownable(&self, subresource: &str) -> Option<Ownable> {
        (subresource == "finalize").then_some(Ownable::AllBut(&["status"]))
    }

    fn begin_termination(&self, object: &mut Value) -> bool {
        NamespaceMut::of(object).status().phase().set("Terminating");
        true
    }

    fn is_held(&self, object: &Value) -> bool {
        !Namespace::of(object).spec().finalizers().is_empty()
    }

    fn selectable<'a>(&'a self, field: &'a str) -> Option<&'a str> {
        (field == "status.phase").then_some(field)
    }

    fn fields(&self, object: &Value) -> Vec<(Str, Str)> {
        crate::strategy::fields([("status.phase", Namespace::of(object).status().phase().get())])
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("Status", "Active, or Terminating once it is deleted."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        table::row![
            object.name(),
            Namespace::of(object).status().phase().get(),
            table::age(object, now)
        ]
    }
}
