//! Why a HorizontalPodAutoscaler does not scale.

use skeg_object::{Value, split_api_version};
use skeg_schema::api::autoscaling::v2::HorizontalPodAutoscaler;

use crate::objects::condition;
use crate::report::{Code, Finding, ObjectRef, Severity};
use crate::world::World;

/// Reports an autoscaler whose target does not exist.
pub(super) fn missing_target(world: &World, autoscaler: &Value) -> Option<Finding> {
    let target = HorizontalPodAutoscaler::of(autoscaler)
        .spec()
        .scale_target_ref();
    let target = ObjectRef {
        group: split_api_version(target.api_version().get()).0.into(),
        kind: target.kind().get().into(),
        namespace: autoscaler.namespace().into(),
        name: target.name().get().into(),
    };
    world.lacks(&target).then(|| {
        let cause = format!("It scales the {target}, which does not exist.");
        let finding = world.finding(Code::AutoscalerInactive, autoscaler, cause);
        finding.with_fix("Correct its scaleTargetRef, or delete it.")
    })
}

/// Reports a missing target, or else the first of its conditions that holds it back.
pub(super) fn explain(world: &World, autoscaler: &Value) -> Option<Finding> {
    if let Some(finding) = missing_target(world, autoscaler) {
        return Some(finding);
    }
    let finding = |cause: String| world.finding(Code::AutoscalerInactive, autoscaler, cause);
    for r#type in ["AbleToScale", "ScalingActive"] {
        let Some(failure) = condition(autoscaler, r#type).filter(|it| it.status() == "False")
        else {
            continue;
        };
        let finding = finding(format!("It does not scale: {}", failure.message().get()));
        return Some(match failure.reason().get() {
            "ScalingDisabled" => finding
                .with_severity(Severity::Warning)
                .with_fix("Scale its target to at least one pod."),
            "FailedGetResourceMetric" | "FailedGetContainerResourceMetric" => finding.with_fix(
                "Check that metrics-server runs, and that every container requests that resource.",
            ),
            _ => finding,
        });
    }
    let limit = condition(autoscaler, "ScalingLimited")?;
    (limit.status() == "True" && limit.reason() == "TooManyReplicas").then(|| {
        finding("It wants more pods than its maxReplicas.".to_owned())
            .with_severity(Severity::Warning)
            .with_fix("Raise its maxReplicas, or its target for the metric.")
    })
}
