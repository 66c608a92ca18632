//! The plugin RuntimeClass. A new pod takes the overhead, node selector and tolerations of its
//! RuntimeClass.

use async_trait::async_trait;
use skeg_object::Value;
use skeg_registry::{Admission, Attempt};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Pod, PodMut, Toleration};
use skeg_schema::api::node::v1::RuntimeClass;

use crate::{Result, creates, fetch};

pub(crate) struct RuntimeClasses;

#[async_trait]
impl Admission for RuntimeClasses {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        creates(attempt, "", "pods")
    }

    async fn mutate(&self, attempt: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        let Some(pod) = object else { return Ok(()) };
        let class = class_of(attempt, pod).await?;
        let class = RuntimeClass::of(&class);
        if class.overhead().is_set() {
            if Pod::of(pod).spec().overhead().is_empty() {
                PodMut::of(pod)
                    .spec()
                    .overhead()
                    .copy_from(class.overhead().pod_fixed());
            }
            check_overhead(attempt, pod, class)?;
        }
        for (key, wanted) in class.scheduling().node_selector().strs() {
            let given = Pod::of(pod).spec().node_selector().text(key);
            if let Some(given) = given
                && given != wanted
            {
                let why = format!(
                    "conflict: runtimeClass.scheduling.nodeSelector[{key}] = {wanted}; \
                     pod.spec.nodeSelector[{key}] = {given}"
                );
                return Err(attempt.forbidden(why));
            }
            PodMut::of(pod).spec().node_selector().insert(key, wanted);
        }
        if class.scheduling().is_set() {
            let own = Pod::of(pod).spec().tolerations().iter();
            let both: Vec<_> = own.chain(class.scheduling().tolerations()).collect();
            let merged = without_redundant(&both);
            PodMut::of(pod).spec().tolerations().set(merged);
        }
        Ok(())
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let Some(pod) = object else { return Ok(()) };
        let class = class_of(attempt, pod).await?;
        check_overhead(attempt, pod, RuntimeClass::of(&class))
    }
}

/// The pod's RuntimeClass, or null if it names none.
async fn class_of(attempt: &Attempt<'_>, pod: &Value) -> Result<Value> {
    let Some(name) = Pod::of(pod).spec().runtime_class_name().opt() else {
        return Ok(Value::Null);
    };
    let class = fetch(attempt, "node.k8s.io/v1", "runtimeclasses", "", name).await;
    class.map_err(|_| {
        attempt.forbidden(format_args!(
            "pod rejected: RuntimeClass {name:?} not found"
        ))
    })
}

fn check_overhead(attempt: &Attempt<'_>, pod: &Value, class: RuntimeClass<'_>) -> Result<()> {
    let overhead = Pod::of(pod).spec().overhead();
    if overhead.same(class.overhead().pod_fixed()) {
        Ok(())
    } else if class.overhead().is_set() {
        Err(attempt.forbidden(
            "pod rejected: Pod's Overhead doesn't match RuntimeClass's defined Overhead",
        ))
    } else {
        Err(attempt.forbidden(
            "pod rejected: Pod Overhead set without corresponding RuntimeClass defined Overhead",
        ))
    }
}

/// Drops each toleration that another one includes. Of two equal ones, the first stays. This
/// mirrors upstream's `MergeTolerations`.
pub(crate) fn without_redundant(tolerations: &[Toleration<'_>]) -> Vec<Value> {
    let mut kept = Vec::new();
    for (index, &toleration) in tolerations.iter().enumerate() {
        let is_repeat = tolerations[..index]
            .iter()
            .any(|earlier| earlier.same(toleration));
        let is_included = tolerations
            .iter()
            .any(|&other| !other.same(toleration) && includes(other, toleration));
        if !is_repeat && !is_included {
            kept.push(toleration.to_value());
        }
    }
    kept
}

/// Whether `wide` tolerates every taint that `narrow` does, for at least as long.
pub(crate) fn includes(wide: Toleration<'_>, narrow: Toleration<'_>) -> bool {
    let takes_any_value = wide.operator() == "Exists";
    let covers_key = wide.key().same(narrow.key()) || (takes_any_value && wide.key().is_empty());
    let covers_effect = wide.effect().is_empty() || wide.effect().same(narrow.effect());
    let covers_value =
        takes_any_value || (narrow.operator() == "Equal" && wide.value().same(narrow.value()));
    let lasts_as_long = match wide.toleration_seconds().opt() {
        Some(seconds) if wide.effect() == "NoExecute" => narrow
            .toleration_seconds()
            .opt()
            .is_some_and(|own| own <= seconds),
        _ => true,
    };
    covers_key && covers_effect && covers_value && lasts_as_long
}
