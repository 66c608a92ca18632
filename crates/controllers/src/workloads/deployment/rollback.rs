//! Rolls a Deployment back when its `deprecated.deployment.rollback.to` annotation asks for that.
//! Only clients older than `apps/v1` use it: `kubectl rollout undo` edits the template itself.

use skeg_client::Result;
use skeg_client::resources::DEPLOYMENTS;
use skeg_object::Value;
use skeg_runtime::EventRecorder;
use skeg_schema::View;
use skeg_schema::api::apps::v1::{Deployment, ReplicaSet};
use skeg_schema::api::core::v1::PodTemplateSpec;

use super::sets::{NOT_INHERITED, ROLLBACK_TO, Sets, revision, without_hash};
use crate::util::{metadata, metadata_mut};
use crate::workloads::control::WorkloadControl;

/// The revision that the annotation asks for. 0 stands for the one before the latest.
pub(super) fn wanted_revision(deployment: &Value) -> Option<i64> {
    deployment.annotation(ROLLBACK_TO)?.parse().ok()
}

/// Restores the template of revision `wanted`. The annotation is removed even if there is no such
/// revision.
pub(super) async fn roll_back(
    control: &WorkloadControl,
    mut deployment: Value,
    sets: &Sets,
    wanted: i64,
) -> Result<()> {
    let target = match wanted {
        0 => sets.old().max_by_key(|set| revision(set)),
        _ => sets.all.iter().find(|set| revision(set) == wanted),
    };
    match target {
        Some(set) => restore(&mut deployment, set, &control.recorder),
        None => control.recorder.warning(
            &deployment,
            "DeploymentRollbackRevisionNotFound",
            "Unable to find the revision to rollback to.",
        ),
    }
    metadata_mut(&mut deployment)
        .annotations()
        .remove(ROLLBACK_TO);
    control.client.update(DEPLOYMENTS, deployment).await?;
    Ok(())
}

/// Copies a ReplicaSet's template and annotations back to its Deployment.
fn restore(deployment: &mut Value, set: &Value, recorder: &EventRecorder) {
    let template = without_hash(ReplicaSet::of(set).spec().template());
    if PodTemplateSpec::equal(
        &template,
        &without_hash(Deployment::of(deployment).spec().template()),
    ) {
        let message = format!(
            "The rollback revision contains the same template as current deployment {:?}",
            deployment.name()
        );
        return recorder.warning(deployment, "DeploymentRollbackTemplateUnchanged", message);
    }
    deployment.entry("spec").set("template", template);
    let own = metadata(deployment)
        .annotations()
        .strs()
        .filter(|(key, _)| NOT_INHERITED.contains(key));
    let inherited = metadata(set)
        .annotations()
        .strs()
        .filter(|(key, _)| !NOT_INHERITED.contains(key));
    let annotations: skeg_object::Map = own.chain(inherited).collect();
    metadata_mut(deployment).annotations().set(annotations);
    let message = format!(
        "Rolled back deployment {:?} to revision {}",
        deployment.name(),
        revision(set)
    );
    recorder.normal(deployment, "DeploymentRollback", message);
}
