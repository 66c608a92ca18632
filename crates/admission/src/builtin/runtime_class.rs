//! A pod takes the overhead, node selector and tolerations of its RuntimeClass.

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
            if let Some(given) = Pod::of(pod)
                .spec()
                .node_selector()
                .text(key)
                .filter(|&given| given != wanted)
            {
                let why = format!(
                    "conflict: runtimeClass.scheduling.nodeSelector[{key}] = {wanted}; pod.spec.nodeSelector[{key}] = {given}"
                );
                return Err(attempt.forbidden(why));
            }
            PodMut::of(pod).spec().node_selector().insert(key, wanted);
        }
        if class.scheduling().is_set() {
            let all = Pod::of(pod)
                .spec()
                .tolerations()
                .iter()
                .chain(class.scheduling().tolerations());
            let merged = without_redundant(&all.collect::<Vec<_>>());
            PodMut::of(pod).spec().tolerations().set(merged);
        }
        Ok(())
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let Some(pod) = object else { return Ok(()) };
        check_overhead(
            attempt,
            pod,
            RuntimeClass::of(&class_of(attempt, pod).await?),
        )
    }
}

/// Null if the pod names none.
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
    if Pod::of(pod)
        .spec()
        .overhead()
        .same(class.overhead().pod_fixed())
    {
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

/// Drops each toleration that another one includes. Of two equal ones, the first stays.
fn without_redundant(all: &[Toleration<'_>]) -> Vec<Value> {
    let is_redundant = |index: usize| {
        let includes = |(at, &other): (usize, &Toleration<'_>)| {
            if other.same(all[index]) {
                at < index
            } else {
                includes(other, all[index])
            }
        };
        all.iter().enumerate().any(includes)
    };
    (0..all.len())
        .filter(|&index| !is_redundant(index))
        .map(|index| all[index].to_value())
        .collect()
}

fn includes(wide: Toleration<'_>, narrow: Toleration<'_>) -> bool {
    let any_value = wide.operator() == "Exists";
    let lasts = match wide
        .toleration_seconds()
        .opt()
        .filter(|_| wide.effect() == "NoExecute")
    {
        Some(seconds) => narrow
            .toleration_seconds()
            .opt()
            .is_some_and(|own| own <= seconds),
        None => true,
    };
    (wide.key().same(narrow.key()) || (any_value && wide.key().is_empty()))
        && (wide.effect().is_empty() || wide.effect().same(narrow.effect()))
        && (any_value || (narrow.operator() == "Equal" && wide.value().same(narrow.value())))
        && lasts
}
