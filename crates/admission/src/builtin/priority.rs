//! The plugin Priority. It gives a pod or a PodGroup the priority and preemption policy of its
//! PriorityClass, and lets at most one class be the global default.

use std::sync::Arc;

use async_trait::async_trait;
use skeg_object::{Value, value};
use skeg_registry::{Admission, Attempt, Cache, Operation};
use skeg_release::{Feature, Minor};
use skeg_schema::api::core::v1::{Pod, PodMut};
use skeg_schema::api::scheduling::v1::PriorityClass;

use crate::{Context, Result, creates, targets};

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

    /// The class that an object's `spec` names, or else the default.
    fn class_for(&self, attempt: &Attempt<'_>, object: &Value) -> Result<Arc<Value>> {
        match object["spec"]["priorityClassName"].text() {
            "" => Ok(self
                .default_class()
                .unwrap_or_else(|| value!({"preemptionPolicy": "PreemptLowerPriority"}).into())),
            name => self.classes.get("", name).ok_or_else(|| {
                attempt.forbidden(format_args!("no PriorityClass with name {name} was found"))
            }),
        }
    }

    /// Resolves the class of a new PodGroup or CompositePodGroup, which messages call `noun`.
    fn admit_group(&self, attempt: &Attempt<'_>, group: &mut Value, noun: &str) -> Result<()> {
        let class = self.class_for(attempt, group)?;
        let priority = priority_of(&class);
        let spec = group.entry("spec");
        if let Some(given) = spec["priority"].as_int().filter(|given| *given != priority) {
            return Err(attempt.forbidden(format_args!(
                "priority set in the {noun} ({given}) must match the priority computed \
                 ({priority}) based on the priority class set in the spec"
            )));
        }
        spec.set("priority", priority);
        spec.set("priorityClassName", class.name());
        let release = attempt.call.release();
        if !release.is_enabled(Feature::PodGroupPreemptionPolicy) {
            return Ok(());
        }
        let policy = PriorityClass::of(&class).preemption_policy().get();
        if let Some(given) = spec["preemptionPolicy"]
            .as_str()
            .filter(|given| *given != policy)
        {
            return Err(attempt.forbidden(format_args!(
                "the string value of PreemptionPolicy ({given}) must not be provided in {noun} \
                 spec; its PriorityClass gives it {policy}"
            )));
        }
        spec.set("preemptionPolicy", policy);
        Ok(())
    }
}

/// The kind's name for error messages, if the attempt creates a pod group that has a priority.
fn pod_group_noun(attempt: &Attempt<'_>) -> Option<&'static str> {
    const GROUP: &str = "scheduling.k8s.io";
    let release = attempt.call.release();
    if creates(attempt, GROUP, "podgroups") {
        let has_priority = release.is_at_least(Minor::V1_37)
            || release.is_enabled(Feature::WorkloadAwarePreemption);
        return has_priority.then_some("pod group");
    }
    creates(attempt, GROUP, "compositepodgroups").then_some("composite pod group")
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
                || targets(attempt, "scheduling.k8s.io", "priorityclasses")
                || pod_group_noun(attempt).is_some())
    }

    async fn mutate(&self, attempt: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        let Some(pod) = object else { return Ok(()) };
        if pod.kind() != "Pod" {
            return match pod_group_noun(attempt) {
                Some(noun) => self.admit_group(attempt, pod, noun),
                None => Ok(()),
            };
        }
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
        let class = self.class_for(attempt, pod)?;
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
