//! The plugin Priority. It gives a pod the priority and preemption policy of its PriorityClass, and
//! lets at most one class be the global default.

use std::sync::Arc;

use async_trait::async_trait;
use skeg_object::{Value, value};
use skeg_registry::{Admission, Attempt, Cache, Operation};
use skeg_schema::api::core::v1::{Pod, PodMut};
use skeg_schema::api::scheduling::v1::PriorityClass;

use crate::{Context, Result, targets};

pub(crate) struct Priority {
    classes: Cache<Value>,
}

impl Priority {
    pub(crate) fn new(context: &Context) -> Self {
        Self {
            classes: context.cache("scheduling.k8s.io", "priorityclasses"),
        }
    }

    /// The class that is the global default. A race can leave two, and then the lower one is the
    /// safer guess.
    fn default_class(&self) -> Option<Arc<Value>> {
        let classes = self.classes.list("").into_iter();
        classes
            .filter(|class| is_default(class))
            .min_by_key(|class| priority_of(class))
    }
}

fn is_default(class: &Value) -> bool {
    PriorityClass::of(class).global_default().get()
}

/// The `value` of a PriorityClass. It is read by key, since on a typed view `value()` returns the
/// whole object.
fn priority_of(class: &Value) -> i64 {
    class["value"].as_int().unwrap_or(0)
}

#[async_trait]
impl Admission for Priority {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        attempt.operation != Operation::Delete
            && (targets(attempt, "", "pods")
                || targets(attempt, "scheduling.k8s.io", "priorityclasses"))
    }

    async fn mutate(&self, attempt: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        let Some(pod) = object.filter(|object| object.kind() == "Pod") else {
            return Ok(());
        };
        // An update that leaves these fields out keeps them.
        if let Some(old) = attempt.old.map(|old| Pod::of(old).spec()) {
            PodMut::of(pod)
                .spec()
                .priority()
                .set_if_unset(old.priority().opt());
            PodMut::of(pod)
                .spec()
                .preemption_policy()
                .set_if_unset(old.preemption_policy().opt());
            return Ok(());
        }
        let spec = Pod::of(pod).spec();
        let class = match spec.priority_class_name().opt() {
            Some(name) => self.classes.get("", name).ok_or_else(|| {
                attempt.forbidden(format_args!("no PriorityClass with name {name} was found"))
            })?,
            None => self
                .default_class()
                .unwrap_or_else(|| value!({"preemptionPolicy": "PreemptLowerPriority"}).into()),
        };
        let priority = priority_of(&class);
        let policy = PriorityClass::of(&class).preemption_policy().get();
        if let Some(given) = spec.priority().opt()
            && given != priority
        {
            return Err(attempt.forbidden(format_args!(
                "the integer value of priority ({given}) must not be provided in pod spec; \
                 its PriorityClass gives it {priority}"
            )));
        }
        if let Some(given) = spec.preemption_policy().opt()
            && given != policy
        {
            return Err(attempt.forbidden(format_args!(
                "the string value of PreemptionPolicy ({given}) must not be provided in pod spec; \
                 its PriorityClass gives it {policy}"
            )));
        }
        let mut pod = PodMut::of(pod);
        pod.spec().priority_class_name().set(class.name());
        pod.spec().priority().set(priority);
        pod.spec().preemption_policy().set(policy);
        Ok(())
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        if !object.is_some_and(|class| class.kind() == "PriorityClass" && is_default(class)) {
            return Ok(());
        }
        let Some(current) = self.default_class() else {
            return Ok(());
        };
        if attempt.old.is_some() && current.name() == attempt.name {
            return Ok(());
        }
        Err(attempt.forbidden(format_args!(
            "PriorityClass {} is already marked as default. Only one default can exist",
            current.name()
        )))
    }
}
