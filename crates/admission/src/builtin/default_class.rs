//! A claim or an Ingress that names no class gets the newest one that is marked as the default.

use std::cmp::Reverse;

use async_trait::async_trait;
use skeg_kinds::core::claim::CLASS_ANNOTATION;
use skeg_object::Value;
use skeg_registry::{Admission, Attempt, Cache};

use crate::{Context, Result, creates};

pub(crate) struct DefaultClass {
    /// The group and plural of the objects that have a class.
    subjects: (&'static str, &'static str),
    /// The field of their `spec` that names it, and the annotation that once did.
    field: &'static str,
    annotation: &'static str,
    classes: Cache<Value>,
    /// The annotations that make a class the default.
    marks: &'static [&'static str],
}

impl DefaultClass {
    pub(crate) fn of_claims(context: &Context) -> Self {
        Self {
            subjects: ("", "persistentvolumeclaims"),
            field: "storageClassName",
            annotation: CLASS_ANNOTATION,
            classes: context.cache("storage.k8s.io", "storageclasses"),
            marks: &[
                "storageclass.kubernetes.io/is-default-class",
                "storageclass.beta.kubernetes.io/is-default-class",
            ],
        }
    }

    pub(crate) fn of_ingresses(context: &Context) -> Self {
        Self {
            subjects: ("networking.k8s.io", "ingresses"),
            field: "ingressClassName",
            annotation: "kubernetes.io/ingress.class",
            classes: context.cache("networking.k8s.io", "ingressclasses"),
            marks: &["ingressclass.kubernetes.io/is-default-class"],
        }
    }
}

#[async_trait]
impl Admission for DefaultClass {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        creates(attempt, self.subjects.0, self.subjects.1)
    }

    async fn mutate(&self, _: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        let is_classless = |object: &&mut Value| {
            object["spec"][self.field].is_null() && object.annotation(self.annotation).is_none()
        };
        let Some(object) = object.filter(is_classless) else {
            return Ok(());
        };
        let classes = self.classes.list("");
        let defaults = classes.iter().filter(|class| {
            self.marks
                .iter()
                .any(|mark| class.annotation(mark) == Some("true"))
        });
        if let Some(class) =
            defaults.min_by_key(|class| Reverse(class["metadata"]["creationTimestamp"].text()))
        {
            object.entry("spec").set(self.field, class.name());
        }
        Ok(())
    }
}
