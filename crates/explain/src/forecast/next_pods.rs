//! The workloads that run well now, and whose next pod would not.
//!
//! A running pod outlives its ServiceAccount or its ConfigMap, and no new rule applies to it. So
//! such damage shows only at the next rollout or drain. The copy's own admission is asked about
//! that pod, in a dry run.

use skeg_client::resources::{
    CRON_JOBS, DAEMON_SETS, DEPLOYMENTS, NODES, PODS, RESOURCE_QUOTAS, STATEFUL_SETS,
};
use skeg_kinds::amounts::{Round, scaled_value};
use skeg_object::{Refusal, Status, Value, value};
use skeg_registry::{Registry, WriteOptions};
use skeg_schema::View;
use skeg_schema::api::apps::v1::{Deployment, StatefulSet};
use skeg_schema::api::core::v1::ResourceQuota;

use super::Forecast;
use crate::Replica;
use crate::diagnosis::latent::{self, template_of};
use crate::diagnosis::limits::name_limit_ranges;
use crate::report::{Basis, Code, Finding, Severity, listed};
use crate::world::World;

/// At most one finding for each workload and each quota.
pub(super) async fn obstacles(replica: &Replica, world: &World) -> Vec<Finding> {
    let mut findings = Vec::new();
    for resource in [DEPLOYMENTS, STATEFUL_SETS, DAEMON_SETS, CRON_JOBS] {
        for workload in world.all(resource) {
            let refusal = try_extra_pod(replica.registry(), workload).await.err();
            let refusal = refusal.and_then(|error| refused(world, workload, &error));
            findings.extend(refusal.or_else(|| latent::unmet_need(world, workload)));
        }
    }
    findings.extend(
        world
            .all(RESOURCE_QUOTAS)
            .filter_map(|quota| overdrawn(world, quota)),
    );
    name_limit_ranges(world, &mut findings);
    // The dry runs are no part of the change.
    replica.forget_skipped_calls();
    findings
}

fn refused(world: &World, workload: &Value, error: &Status) -> Option<Finding> {
    match error.refusal {
        Some(Refusal::Quota) => return blocked_rollout(world, workload, error),
        // The one is the copy's own, and the other has a finding on its webhook.
        Some(Refusal::PodLimit | Refusal::WebhookOutage) => return None,
        _ => {}
    }
    let cause = format!("Its next pod would be refused: {}", error.explanation());
    let finding = world.finding(Code::NextPodFails, workload, cause);
    let fix = Code::of_refusal(error.refusal).usual_fix();
    Some(
        finding
            .with_fix(fix)
            .with_basis(Basis::of_refusal(error.refusal)),
    )
}

/// A full quota has room for a pod that replaces another, but not for one that starts beside it.
fn blocked_rollout(world: &World, workload: &Value, error: &Status) -> Option<Finding> {
    if workload.kind() != DEPLOYMENTS.kind || !is_settled_and_must_surge(Deployment::of(workload)) {
        return None;
    }
    let cause = "Its next rollout would be stuck, as it starts with an extra pod that the quota has \
                 no room for.";
    let fix = "Raise the ResourceQuota, or set the Deployment's maxUnavailable to 1.";
    let finding = world.finding(Code::QuotaExceeded, workload, cause);
    let finding = finding.with_severity(Severity::Warning);
    Some(finding.with_evidence([error.explanation()]).with_fix(fix))
}

/// A quota that is exceeded has no room even for a pod that replaces another.
fn overdrawn(world: &World, quota: &Value) -> Option<Finding> {
    let status = ResourceQuota::of(quota).status();
    let exceeded = status
        .hard()
        .keys()
        .filter(|name| status.used().get(name).get() > status.hard().get(name).get());
    let exceeded = listed(exceeded);
    if exceeded.is_empty() {
        return None;
    }
    let cause = format!(
        "The namespace uses more than its limit on {exceeded}, so what goes cannot be replaced."
    );
    let finding = world
        .finding(Code::QuotaExceeded, quota, cause)
        .with_fix("Raise the limit, or scale down first.");
    Some(finding.with_severity(Severity::Warning))
}

/// The workloads whose next pod fits on no node since the change. That takes a change to a node, or
/// a new template that has not been rolled out, as with `OnDelete`.
pub(super) fn newly_unplaceable(forecast: &Forecast) -> Vec<Finding> {
    let Forecast {
        before,
        after,
        difference,
        ..
    } = forecast;
    let mut touched = difference
        .written
        .iter()
        .map(|write| &write.new)
        .chain(&difference.removed);
    let has_touched_nodes = touched.any(|object| object.kind() == NODES.kind);
    let mut findings = Vec::new();
    for workload in after.all(DEPLOYMENTS).chain(after.all(STATEFUL_SETS)) {
        if (has_touched_nodes || forecast.has_new_template(workload))
            && let Some(finding) = latent::unplaceable(after, workload)
            && let Some(old) = before.find(&finding.object)
            && latent::unplaceable(before, old).is_none()
        {
            findings.push(finding);
        }
    }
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

async fn try_extra_pod(registry: &Registry, workload: &Value) -> Result<(), Status> {
    let template = template_of(workload);
    let mut pod = value!({
        "metadata": (template.metadata().to_value()),
        "spec": (template.spec().to_value()),
    });
    for claim in StatefulSet::of(workload).spec().volume_claim_templates() {
        let name = claim.metadata().name().get();
        let volume = value!({"name": name, "persistentVolumeClaim": {"claimName": name}});
        let volumes = pod.entry("spec").entry("volumes");
        let others = volumes.items().iter().filter(|other| other["name"] != name);
        *volumes = others.cloned().chain([volume]).collect();
    }
    let prefix = format!("{}-", workload.name());
    pod.entry("metadata").set("generateName", prefix);
    let options = WriteOptions {
        dry_run: vec!["All".to_owned()],
        ..WriteOptions::system()
    };
    let call = registry.system("v1", &PODS.plural, workload.namespace(), "")?;
    call.create(pod.into(), &options).await?;
    Ok(())
}
