//! The annotation by which clients older than `apps/v1` ask for a rollback.

use skeg_client::Result;
use skeg_client::resources::DEPLOYMENTS;
use skeg_object::Value;
use skeg_runtime::EventRecorder;
use skeg_schema::View;
use skeg_schema::api::apps::v1::{Deployment, ReplicaSet};
use skeg_schema::api::core::v1::PodTemplateSpec;

use super::Deployer;
use super::sets::{NOT_INHERITED, ROLLBACK_TO, Sets, revision, without_hash};
use crate::workloads::{metadata, metadata_mut};

/// 0 stands for the revision before the latest.
pub(super) fn wanted_revision(deployment: &Value) -> Option<i64> {
    deployment.annotation(ROLLBACK_TO)?.parse().ok()
}

impl Deployer {
    /// The request is taken off in any case.
    pub(super) async fn roll_back(
        &self,
        mut deployment: Value,
        sets: &Sets,
        wanted: i64,
    ) -> Result<()> {
        let recorder = &self.keeper.recorder;
        let target = match wanted {
            0 => sets.old().max_by_key(|set| revision(set)),
            _ => sets.all.iter().find(|set| revision(set) == wanted),
        };
        match target {
            Some(set) => restore(&mut deployment, set, recorder),
            None => recorder.warning(
                &deployment,
                "DeploymentRollbackRevisionNotFound",
                "Unable to find the revision to rollback to.",
            ),
        }
        metadata_mut(&mut deployment)
            .annotations()
            .remove(ROLLBACK_TO);
        self.keeper
            .client
            .update(DEPLOYMENTS, deployment)
            .await
            .map(drop)
    }
}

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
