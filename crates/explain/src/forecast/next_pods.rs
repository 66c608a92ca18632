//! The workloads that run well now, and whose next pod would not.
//!
//! A running pod outlives its ServiceAccount or its ConfigMap, and no new rule applies to it. So
//! such damage shows only at the next rollout or drain. The copy's own admission is asked about
//! that pod, in a dry run.

use skeg_client::resources::{CRON_JOBS, DAEMON_SETS, DEPLOYMENTS, PODS, STATEFUL_SETS};
use skeg_kinds::amounts::{Round, scaled_value};
use skeg_object::{Refusal, Status, Value, value};
use skeg_registry::{Registry, WriteOptions};
use skeg_schema::View;
use skeg_schema::api::apps::v1::{Deployment, StatefulSet};
use skeg_schema::api::batch::v1::CronJob;
use skeg_schema::api::core::v1::PodTemplateSpec;

use crate::Replica;
use crate::diagnosis::limits::name_limit_ranges;
use crate::diagnosis::missing_config::missing_for_new_pod;
use crate::report::{Basis, Code, Finding, Severity};
use crate::world::World;

/// At most one finding for each workload.
pub(super) async fn obstacles(replica: &Replica, world: &World) -> Vec<Finding> {
    let mut findings = Vec::new();
    for resource in [DEPLOYMENTS, STATEFUL_SETS, DAEMON_SETS, CRON_JOBS] {
        for workload in world.all(resource) {
            let refusal = try_extra_pod(replica.registry(), workload).await.err();
            let refusal = refusal.and_then(|error| refused(world, workload, &error));
            findings.extend(refusal.or_else(|| waiting(world, workload)));
        }
    }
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

fn waiting(world: &World, workload: &Value) -> Option<Finding> {
    let missing = missing_for_new_pod(world, workload.namespace(), template_of(workload).spec())?;
    let cause = format!("Its next pod would not start, for want of {missing}.");
    let fix = "Keep what it needs, or correct the reference to it.";
    Some(
        world
            .finding(Code::NextPodFails, workload, cause)
            .with_fix(fix),
    )
}

fn template_of(workload: &Value) -> PodTemplateSpec<'_> {
    if workload.kind() == CRON_JOBS.kind {
        CronJob::of(workload)
            .spec()
            .job_template()
            .spec()
            .template()
    } else {
        // The other kinds have their templates in the same place.
        Deployment::of(workload).spec().template()
    }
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
