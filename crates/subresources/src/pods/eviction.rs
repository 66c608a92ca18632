//! The Eviction API, which deletes a pod only if its PodDisruptionBudget (PDB) allows that.

use async_trait::async_trait;
use skeg_kinds::conditions::{self, Condition};
use skeg_object::selector::LabelSelector;
use skeg_object::{Cause, GroupName, Status, Value};
use skeg_registry::{
    Action, Attempt, DeleteOptions, ListOptions, Registry, Result, StoreWrite, WriteOptions,
};
use skeg_schema::View;
use skeg_schema::api::core::v1::Pod;
use skeg_schema::api::policy::v1::{Eviction, PodDisruptionBudget, PodDisruptionBudgetMut};

use super::{check_name, success};

/// The most entries that a PDB's `status.disruptedPods` may have before evictions are refused. The
/// disruption controller removes an entry once it has seen the eviction.
const MAX_UNCONFIRMED: usize = 2000;
/// The most attempts at one eviction. When evictions race for one PDB, only one wins each round.
const MAX_TRIES: usize = 200;

/// The action behind `pods/eviction`.
pub struct Evictions;

/// Whether evicting a pod uses up a disruption.
enum BudgetUse {
    /// No PDB limits this eviction.
    Exempt,
    /// The eviction takes one allowed disruption from this PDB.
    Decrement(Value),
}

#[async_trait]
impl Action for Evictions {
    async fn perform(&self, attempt: &Attempt<'_>, eviction: Value) -> Result<Value> {
        check_name(attempt, &eviction)?;
        let mut options =
            DeleteOptions::from_value(&Eviction::of(&eviction).delete_options().to_value());
        if attempt.dry_run && options.dry_run.is_empty() {
            options.dry_run.push("All".to_owned());
        }
        let registry = attempt.call.registry();
        let pods = registry
            .system("v1", "pods", attempt.call.namespace(), attempt.name)?
            .bypass_admission();
        // Decide again whenever the pod or its PDB has changed before the commit.
        for _ in 0..MAX_TRIES {
            let mut pod = pods.get("").await?.object.tree()?;
            let mut writes = Vec::new();
            if let BudgetUse::Decrement(budget) =
                budget_use(&pod, &budgets_in(registry, pod.namespace()).await?)?
            {
                writes =
                    match decrement_budget(registry, budget, pod.name(), &options.dry_run).await {
                        Err(error) if matches!(error.code, 404 | 409) => continue,
                        charged => charged?,
                    };
            }
            // The DisruptionTarget condition tells the pod's controllers why it is being deleted.
            let reason = "EvictionByEvictionAPI";
            let message = "Eviction API: evicting";
            Condition {
                kind: "DisruptionTarget",
                holds: true,
                reason,
                message,
            }
            .set(&mut pod, registry.now());
            // The PDB's update and the deletion are one commit, so no disruption is spent on a pod
            // that stays.
            if pods.delete_amended(pod, writes, &options).await? {
                return Ok(success());
            }
        }
        Err(Status::timeout("the pod or its disruption budget keeps changing").retry_after(10))
    }
}

/// Returns the error that evicting `pod` would get now, given the PDBs of its namespace. It changes
/// nothing.
pub fn check_eviction<'a>(pod: &Value, budgets: impl IntoIterator<Item = &'a Value>) -> Result<()> {
    match budget_use(pod, budgets)? {
        BudgetUse::Decrement(budget) => check_disruptions_allowed(PodDisruptionBudget::of(&budget)),
        BudgetUse::Exempt => Ok(()),
    }
}

/// Whether a PDB's selector matches a pod's labels. A missing or invalid selector matches no pod.
pub fn budget_covers(budget: &Value, pod: &Value) -> bool {
    let selector = PodDisruptionBudget::of(budget)
        .spec()
        .selector()
        .value()
        .map(LabelSelector::from_value);
    matches!(selector, Some(Ok(selector)) if selector.matches(|key| pod.label(key)))
}

/// Finds the PDB, if any, from which evicting `pod` must take a disruption.
fn budget_use<'a>(pod: &Value, budgets: impl IntoIterator<Item = &'a Value>) -> Result<BudgetUse> {
    let is_terminating = Pod::of(pod).metadata().deletion_timestamp().is_set();
    let phase = Pod::of(pod).status().phase().get();
    if is_terminating || matches!(phase, "Succeeded" | "Failed" | "Pending") {
        return Ok(BudgetUse::Exempt);
    }
    let mut budgets = budgets
        .into_iter()
        .filter(|budget| budget_covers(budget, pod));
    let Some(budget) = budgets.next().cloned() else {
        return Ok(BudgetUse::Exempt);
    };
    if budgets.next().is_some() {
        return Err(Status::unclassified(
            "This pod has more than one PodDisruptionBudget, so it cannot be evicted.",
        ));
    }
    let spec = PodDisruptionBudget::of(&budget).spec();
    let status = PodDisruptionBudget::of(&budget).status();
    // A pod that is not Ready goes for free if the PDB has enough healthy pods, or always allows
    // it.
    let desired = status.desired_healthy().get();
    let is_met = desired > 0 && status.current_healthy().get() >= desired;
    let spares_unhealthy = is_met || spec.unhealthy_pod_eviction_policy() == "AlwaysAllow";
    Ok(if spares_unhealthy && !conditions::holds(pod, "Ready") {
        BudgetUse::Exempt
    } else {
        BudgetUse::Decrement(budget)
    })
}

async fn budgets_in(registry: &Registry, namespace: &str) -> Result<Vec<Value>> {
    let budgets = registry.system("policy/v1", "poddisruptionbudgets", namespace, "")?;
    budgets
        .list(&ListOptions::default())
        .await?
        .items
        .iter()
        .map(|budget| budget.tree())
        .collect()
}

/// Returns the write that takes one disruption from a PDB. It adds the pod to
/// `status.disruptedPods`, so that the disruption controller does not count it as healthy
/// meanwhile.
async fn decrement_budget(
    registry: &Registry,
    mut object: Value,
    pod: &str,
    dry_run: &[String],
) -> Result<Vec<StoreWrite>> {
    check_disruptions_allowed(PodDisruptionBudget::of(&object))?;
    if !dry_run.is_empty() {
        return Ok(Vec::new());
    }
    let status = PodDisruptionBudget::of(&object).status();
    let left = status.disruptions_allowed().get() - 1;
    let generation = status.observed_generation().get();
    let exhausted = Condition {
        kind: "DisruptionAllowed",
        holds: false,
        reason: "InsufficientPods",
        message: "",
    };
    if left == 0 {
        exhausted.set(&mut object, registry.now());
    }
    let mut budget = PodDisruptionBudgetMut::of(&mut object);
    let mut status = budget.status();
    status.disruptions_allowed().set(left);
    status.disrupted_pods().insert(pod, registry.now());
    for mut condition in status
        .conditions()
        .iter()
        .filter(|found| left == 0 && found.view().r#type() == exhausted.kind)
    {
        condition.observed_generation().set(generation);
    }
    let namespace = object.namespace().to_owned();
    let name = object.name().to_owned();
    let call = registry.system(
        "policy/v1",
        "poddisruptionbudgets/status",
        &namespace,
        &name,
    )?;
    call.stage(object, &WriteOptions::system()).await
}

/// Checks that a PDB allows a disruption now. If it does not, the usual error is 429.
fn check_disruptions_allowed(budget: PodDisruptionBudget<'_>) -> Result<()> {
    let name = budget.metadata().name().get();
    let status = budget.status();
    // Drain tools match on this message and on the type of this cause.
    let refusal = |why: String| {
        Status::new(
            429,
            "TooManyRequests",
            "Cannot evict pod as it would violate the pod's disruption budget.",
        )
        .caused_by([Cause::new(
            "DisruptionBudget",
            format!("The disruption budget {name} {why}"),
            "",
        )])
    };
    if status.observed_generation().get() < budget.metadata().generation().get() {
        return Err(
            refusal("has changed, and its status has yet to follow".to_owned()).retry_after(10),
        );
    }
    if status.disrupted_pods().len() > MAX_UNCONFIRMED {
        let why = "it lists too many evictions that its controller has not confirmed";
        return Err(Status::forbidden(
            GroupName::new("policy", "poddisruptionbudget"),
            name,
            why,
        ));
    }
    if status.disruptions_allowed().get() <= 0 {
        let desired = status.desired_healthy().get();
        let current = status.current_healthy().get();
        return Err(refusal(format!(
            "needs {desired} healthy pods and has {current} currently"
        )));
    }
    Ok(())
}
