//! Keeps Helm from waiting for a hook that will never finish.
//!
//! Helm waits for each hook that is a Job or a pod. If the copy comes to rest with one unfinished,
//! this module says why, and marks it as finished. So Helm goes on, and shows its other problems.

use futures_util::StreamExt;
use futures_util::stream::select;
use skeg_client::Informer;
use skeg_client::resources::{JOBS, PODS};
use skeg_kinds::conditions;
use skeg_object::{Status, Time, Value, value};
use skeg_registry::{PatchType, WriteOptions};
use skeg_schema::api::batch::v1::Job;
use skeg_schema::api::core::v1::Pod;

use crate::Replica;
use crate::diagnosis::missing_config::missing_for_new_pod;
use crate::forecast::{observe, predicted_findings};
use crate::objects::{controller_of, has_ended, is_terminating};
use crate::report::{Basis, Code, Finding, ObjectRef, Severity, fold_sibling_pods};
use crate::world::World;

pub(super) const RUNS_FIRST: &str =
    "It is a hook that runs before the other templates are applied.";
pub(super) const IS_AWAITED: &str = "It is a hook, so Helm waits for it.";

/// A hook that had not finished when the copy came to rest.
pub(super) struct StuckHook {
    pub hook: ObjectRef,
    /// Empty if nothing is wrong with it, as when its pod only takes long.
    pub findings: Vec<Finding>,
}

/// Runs `helm` to its end.
pub(super) async fn watch<T>(
    replica: &Replica,
    before: &World,
    helm: impl Future<Output = T>,
) -> (T, Vec<StuckHook>) {
    let mut stuck = Vec::new();
    let mut helm = std::pin::pin!(helm);
    let result = tokio::select! {
        result = &mut helm => result,
        () = finish_stuck_hooks(replica, before, &mut stuck) => helm.await,
    };
    (result, stuck)
}

async fn finish_stuck_hooks(replica: &Replica, before: &World, stuck: &mut Vec<StuckHook>) {
    let informers = [JOBS, PODS].map(|resource| replica.connection().informer(resource));
    let mut changes = select(informers[0].changes(), informers[1].changes());
    while let Some(change) = changes.next().await {
        if !change.entry().mentions("helm.sh/hook") {
            continue;
        }
        let running = unfinished_hooks(&informers, before);
        if running.is_empty() {
            continue;
        }
        replica.settled().await;
        let world = observe(replica);
        // A hook that Helm has created only now has not had its time.
        for hook in unfinished_hooks(&informers, before) {
            if !running.iter().any(|earlier| earlier.uid() == hook.uid()) {
                continue;
            }
            stuck.push(StuckHook {
                hook: ObjectRef::of(&hook),
                findings: fold_sibling_pods(why_unfinished(&world, &hook)),
            });
            if let Err(error) = mark_as_finished(replica, &hook).await {
                tracing::debug!(%error, "Helm will wait for a hook until its timeout");
            }
        }
    }
}

fn why_unfinished(world: &World, hook: &Value) -> Vec<Finding> {
    let is_job = hook.kind() == JOBS.kind;
    if is_job && Job::of(hook).spec().suspend().get() {
        let finding = world.finding(Code::Paused, hook, "It is suspended.");
        return vec![finding.with_severity(Severity::Error)];
    }
    let mut findings = predicted_findings(world, hook);
    // Without a node, no pod gets as far as to miss its Secret.
    let spec = if is_job {
        Job::of(hook).spec().template().spec()
    } else {
        Pod::of(hook).spec()
    };
    if !world.has_nodes()
        && let Some(missing) = missing_for_new_pod(world, hook.namespace(), spec)
    {
        let cause = format!("It cannot start, for want of {missing}.");
        let finding = world.finding(Code::PodNotReady, hook, cause);
        findings.push(finding.with_basis(Some(Basis::MissingObject(missing.object))));
    }
    findings
}

fn unfinished_hooks(informers: &[Informer], before: &World) -> Vec<Value> {
    let entries = informers.iter().flat_map(Informer::all);
    let marked = entries.filter(|entry| entry.mentions("helm.sh/hook"));
    let objects = marked.map(|entry| entry.tree());
    objects
        .filter(|it| is_unfinished_hook(it) && is_new(it, before))
        .collect()
}

fn is_unfinished_hook(object: &Value) -> bool {
    // A Job's pods may carry its annotations.
    let is_hook = object.annotation("helm.sh/hook").is_some() && controller_of(object).is_none();
    let is_finished = if object.kind() == JOBS.kind {
        conditions::holds(object, "Complete") || conditions::holds(object, "Failed")
    } else {
        has_ended(object)
    };
    is_hook && !is_finished && !is_terminating(object)
}

fn is_new(object: &Value, before: &World) -> bool {
    let namesake = before.find(&ObjectRef::of(object));
    namesake.is_none_or(|namesake| namesake.uid() != object.uid())
}

async fn mark_as_finished(replica: &Replica, hook: &Value) -> Result<(), Status> {
    let (subresource, status) = if hook.kind() == JOBS.kind {
        ("jobs/status", status_of_complete_job(hook))
    } else {
        ("pods/status", value!({"phase": "Succeeded"}))
    };
    let registry = replica.registry();
    let call = registry.system(
        hook.api_version(),
        subresource,
        hook.namespace(),
        hook.name(),
    )?;
    let patch = value!({"status": status});
    call.patch(PatchType::Merge, patch.into(), &WriteOptions::system())
        .await?;
    Ok(())
}

/// All that validation asks of a Job that is complete.
fn status_of_complete_job(job: &Value) -> Value {
    let now = Time::now();
    let start_time = Job::of(job).status().start_time().opt().unwrap_or(now);
    let holding = |r#type: &str| value!({"type": r#type, "status": "True"});
    value!({
        "startTime": start_time,
        "completionTime": now,
        "active": 0,
        "ready": 0,
        "terminating": 0,
        "uncountedTerminatedPods": (Value::Null),
        "conditions": [(holding("SuccessCriteriaMet")), (holding("Complete"))],
    })
}
