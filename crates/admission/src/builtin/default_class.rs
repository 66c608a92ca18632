//! The plugins DefaultStorageClass and DefaultIngressClass. A PVC or an Ingress that names no class
//! gets the newest class that is marked as the default.

use std::cmp::Reverse;

use async_trait::async_trait;
use skeg_kinds::core::claim::CLASS_ANNOTATION;
use skeg_object::Value;
use skeg_registry::{Admission, Attempt, Cache};
use skeg_schema::api::meta::v1::PartialObjectMetadata;

use crate::{Context, Result, creates};

/// One of the two plugins. They differ only in these names.
pub(crate) struct DefaultClass {
    /// The group and plural of the objects that have a class.
    group: &'static str,
    plural: &'static str,
    /// The field of their `spec` that names the class.
    field: &'static str,
    /// The annotation that named the class before there was that field.
    legacy_annotation: &'static str,
    classes: Cache<Value>,
    /// The annotations that mark a class as the default.
    marks: &'static [&'static str],
}

impl DefaultClass {
    pub(crate) fn of_claims(context: &Context) -> Self {
        Self {
            group: "",
            plural: "persistentvolumeclaims",
            field: "storageClassName",
            legacy_annotation: CLASS_ANNOTATION,
            classes: context.cache("storage.k8s.io", "storageclasses"),
            marks: &[
                "storageclass.kubernetes.io/is-default-class",
                "storageclass.beta.kubernetes.io/is-default-class",
            ],
        }
    }

    pub(crate) fn of_ingresses(context: &Context) -> Self {
        Self {
            group: "networking.k8s.io",
            plural: "ingresses",
            field: "ingressClassName",
            legacy_annotation: "kubernetes.io/ingress.class",
            classes: context.cache("networking.k8s.io", "ingressclasses"),
            marks: &["ingressclass.kubernetes.io/is-default-class"],
        }
    }

    fn is_default(&self, class: &Value) -> bool {
        self.marks
            .iter()
            .any(|mark| class.annotation(mark) == Some("true"))
    }
}

#[async_trait]
impl Admission for DefaultClass {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        creates(attempt, self.group, self.plural)
    }

    async fn mutate(&self, _: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        let Some(object) = object else { return Ok(()) };
        if !object["spec"][self.field].is_null()
            || object.annotation(self.legacy_annotation).is_some()
        {
            return Ok(());
        }
        let classes = self.classes.list("");
        let defaults = classes.iter().filter(|class| self.is_default(class));
        // Of equally new classes, the first by name wins.
        let newest = defaults.min_by_key(|class| {
            Reverse(
                PartialObjectMetadata::of(class)
                    .metadata()
                    .creation_timestamp()
                    .opt(),
            )
        });
        if let Some(class) = newest {
            object.entry("spec").set(self.field, class.name());
        }
        Ok(())
    }
}
