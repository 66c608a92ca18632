//! The Deployments that run well now, and whose next rollout a ResourceQuota would stop.
//!
//! Such a Deployment starts a new pod before it stops an old one. The copy's own admission is asked
//! about that pod, in a dry run.

use itertools::Itertools;
use skeg_client::resources::{DEPLOYMENTS, PODS, RESOURCE_QUOTAS};
use skeg_kinds::amounts::{Round, scaled_value};
use skeg_object::{Refusal, Status, Value, value};
use skeg_registry::{Registry, WriteOptions};
use skeg_schema::View;
use skeg_schema::api::apps::v1::Deployment;

use crate::Replica;
use crate::report::{Code, Finding, Severity};
use crate::world::World;

pub(super) async fn blocked_rollouts(replica: &Replica, world: &World) -> Vec<Finding> {
    let mut findings = Vec::new();
    for namespace in world.all(RESOURCE_QUOTAS).map(Value::namespace).dedup() {
        for deployment in world.within(DEPLOYMENTS, namespace) {
            if is_settled_and_must_surge(Deployment::of(deployment))
                && let Err(error) = try_extra_pod(replica.registry(), deployment).await
                && error.refusal == Some(Refusal::Quota)
            {
                let cause = "Its next rollout would be stuck, as it starts with an extra pod that \
                             the quota has no room for.";
                let fix = "Raise the ResourceQuota, or set the Deployment's maxUnavailable to 1.";
                let finding = world.finding(Code::QuotaExceeded, deployment, cause);
                let finding = finding.with_severity(Severity::Warning);
                findings.push(finding.with_evidence([error.explanation()]).with_fix(fix));
            }
        }
    }
    // The dry runs are no part of the change.
    replica.forget_skipped_calls();
    findings
}

/// A Deployment that lacks pods already has a finding of its own.
fn is_settled_and_must_surge(deployment: Deployment<'_>) -> bool {
    let replicas = deployment.spec().replicas().get();
    let status = deployment.status();
    let is_settled = status.updated_replicas().get() == replicas
        && status.available_replicas().get() == replicas;
    let limits = deployment.spec().strategy().rolling_update();
    let surge = scaled_value(limits.max_surge(), replicas, Round::Up);
    let unavailable = scaled_value(limits.max_unavailable(), replicas, Round::Down);
    replicas > 0 && is_settled && surge > 0 && unavailable == 0
}

async fn try_extra_pod(registry: &Registry, deployment: &Value) -> Result<(), Status> {
    let template = Deployment::of(deployment).spec().template();
    let mut pod = value!({
        "metadata": (template.metadata().to_value()),
        "spec": (template.spec().to_value()),
    });
    let prefix = format!("{}-", deployment.name());
    pod.entry("metadata").set("generateName", prefix);
    let options = WriteOptions {
        dry_run: vec!["All".to_owned()],
        ..WriteOptions::system()
    };
    let call = registry.system("v1", &PODS.plural, deployment.namespace(), "")?;
    call.create(pod.into(), &options).await?;
    Ok(())
}
