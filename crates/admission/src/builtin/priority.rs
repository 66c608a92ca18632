//! A pod's priority comes from its class, and one class at most is the default.

use std::sync::Arc;

use async_trait::async_trait;
use skeg_object::{Value, value};
use skeg_registry::{Admission, Attempt, Cache, Operation};
use skeg_schema::api::core::v1::{Pod, PodMut};
use skeg_schema::api::scheduling::v1::PriorityClass;

use crate::{Result, targets};

pub(crate) struct Priority(pub Cache<Value>);

impl Priority {
    /// A race can leave two. The lower one is the safer guess.
    fn default_class(&self) -> Option<Arc<Value>> {
        let defaults = self
            .0
            .list("")
            .into_iter()
            .filter(|class| PriorityClass::of(class).global_default().get());
        defaults.min_by_key(|class| priority_of(class))
    }
}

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
        if let Some(old) = attempt.old.map(|old| Pod::of(old).spec()) {
            PodMut::of(pod).spec().priority().or(old.priority().opt());
            PodMut::of(pod)
                .spec()
                .preemption_policy()
                .or(old.preemption_policy().opt());
            return Ok(());
        }
        let spec = Pod::of(pod).spec();
        let class = match spec.priority_class_name().opt() {
            Some(name) => self.0.get("", name).ok_or_else(|| {
                attempt.forbidden(format_args!("no PriorityClass with name {name} was found"))
            })?,
            None => self
                .default_class()
                .unwrap_or_else(|| value!({"preemptionPolicy": "PreemptLowerPriority"}).into()),
        };
        let priority = priority_of(&class);
        let policy = PriorityClass::of(&class).preemption_policy().get();
        if let Some(given) = spec.priority().opt().filter(|given| *given != priority) {
            return Err(attempt.forbidden(format_args!(
                "the integer value of priority ({given}) must not be provided in pod spec; \
                 its PriorityClass gives it {priority}"
            )));
        }
        if let Some(given) = spec
            .preemption_policy()
            .opt()
            .filter(|given| *given != policy)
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
        let claims_default = |class: &&Value| {
            class.kind() == "PriorityClass" && PriorityClass::of(class).global_default().get()
        };
        match object
            .filter(claims_default)
            .and_then(|_| self.default_class())
        {
            Some(rival) if attempt.old.is_none() || rival.name() != attempt.name => Err(attempt
                .forbidden(format_args!(
                    "PriorityClass {} is already marked as default. Only one default can exist",
                    rival.name()
                ))),
            _ => Ok(()),
        }
    }
}
