//! The disruption controller, which works out how many pods each PodDisruptionBudget (PDB) allows
//! to be evicted now. The `eviction` subresource reads and spends that number.
//!
//! It also resets the `DisruptionTarget` condition of a pod whose disruption never came.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use skeg_client::resources::{
    DEPLOYMENTS, POD_DISRUPTION_BUDGETS, PODS, REPLICA_SETS, REPLICATION_CONTROLLERS, STATEFUL_SETS,
};
use skeg_client::{Change, Entry, Informer, Key, Owner, Resource, Result};
use skeg_kinds::conditions::Condition;
use skeg_object::selector::LabelSelector;
use skeg_object::{Status, Time, Value, split_api_version};
use skeg_runtime::{Action, Clock, Controller};
use skeg_schema::View;
use skeg_schema::api::autoscaling::v1::Scale;
use skeg_schema::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetMut};

use super::control::{WorkloadControl, WorkloadKind};
use super::pod_summary::PodSummary;
use super::{Round, count, requeue_at_second, scale, scaled_value};
use crate::Context;

const DISRUPTION_ALLOWED: &str = "DisruptionAllowed";
/// A pod that is not deleted within this many seconds of its eviction is taken to stay.
const DELETION_TIMEOUT_SECONDS: i64 = 120;

struct DisruptionController<'a> {
    context: &'a Context,
    control: WorkloadControl,
    /// The kinds whose size is read from an informer. Others are asked for their `scale`.
    workloads: [(&'static Resource, Informer); 4],
}

/// A PDB's selector, which is cached with the informer's entry. Without one, it has no pods.
#[derive(Clone)]
struct BudgetSelector(Option<Arc<LabelSelector>>);

/// A PDB's `expectedPods` and `desiredHealthy`.
struct PodCounts {
    expected: i64,
    desired_healthy: i64,
}

impl From<&Value> for BudgetSelector {
    fn from(budget: &Value) -> Self {
        let selector = PodDisruptionBudget::of(budget).spec().selector().value();
        let selector = selector.and_then(|selector| LabelSelector::from_value(selector).ok());
        Self(selector.map(Arc::new))
    }
}

impl BudgetSelector {
    fn matches(&self, pod: &Entry) -> bool {
        self.0
            .as_ref()
            .is_some_and(|selector| pod.matches(selector))
    }
}

pub(crate) async fn run(context: Context) {
    let kind = WorkloadKind {
        resource: POD_DISRUPTION_BUDGETS,
        schema: PodDisruptionBudget::schema(),
        queue_name: "disruption",
        component: "controllermanager",
    };
    let workloads = [
        DEPLOYMENTS,
        REPLICA_SETS,
        REPLICATION_CONTROLLERS,
        STATEFUL_SETS,
    ];
    let this = DisruptionController {
        context: &context,
        control: WorkloadControl::new(&context, kind),
        workloads: workloads.map(|resource| (resource, context.informer(resource))),
    };
    let pods = &this.control.pods;
    let budgets = this
        .control
        .controller(&[])
        .watch_with(pods, |change| this.on_pod_change(change));
    let stale_conditions = Controller::new("stale_pod_disruption").watch_if(pods, |change| {
        change
            .new
            .as_deref()
            .and_then(disruption_target_since)
            .is_some()
    });
    tokio::join!(
        budgets.run(|key| this.reconcile(key)),
        stale_conditions.run(|key| this.reset_stale_condition(key))
    );
}

fn disruption_target_since(pod: &Entry) -> Option<i64> {
    if pod.is_deleted || !pod.mentions("DisruptionTarget") {
        return None;
    }
    pod.digest::<PodSummary>().disruption_target_since
}

impl DisruptionController<'_> {
    /// Finds the PDBs that select a pod, before or after its change.
    fn on_pod_change(&self, change: &Change) -> Vec<Key> {
        let mut keys = Vec::new();
        for budget in self
            .control
            .owners
            .in_namespace(&change.entry().key.namespace)
        {
            let selector = budget.digest::<BudgetSelector>();
            if change.entries().any(|pod| selector.matches(pod)) {
                keys.push(budget.key.clone());
            }
        }
        keys
    }

    async fn reset_stale_condition(&self, key: Key) -> Result<Action> {
        let Some(entry) = self.control.pods.get(&key) else {
            return Ok(Action::await_change());
        };
        let Some(since) = disruption_target_since(&entry) else {
            return Ok(Action::await_change());
        };
        let stale_at = since + DELETION_TIMEOUT_SECONDS;
        if stale_at > Clock::now().unix() {
            return Ok(requeue_at_second(stale_at));
        }
        let mut pod = entry.tree();
        let reset = Condition {
            kind: "DisruptionTarget",
            holds: false,
            reason: "",
            message: "",
        };
        reset.set(&mut pod, Clock::now());
        self.control.client.update_status(PODS, pod).await?;
        Ok(Action::await_change())
    }

    /// The PDB is read before its pods, so an eviction in between makes the status write conflict.
    async fn reconcile(&self, key: Key) -> Result<Action> {
        let control = &self.control;
        let Some(entry) = control.owners.get(&key) else {
            return Ok(Action::await_change());
        };
        let old = &entry.tree();
        let now = Clock::now();
        let pods = match entry.digest() {
            BudgetSelector(Some(selector)) => control.pods.selected(&key.namespace, &selector),
            BudgetSelector(None) => Vec::new(),
        };
        if pods.is_empty() {
            control
                .recorder
                .normal(old, "NoPods", "No matching pods found");
        }
        let mut budget = old.clone();
        let counts = match self.expected_pod_counts(old, &pods).await {
            Ok(counts) => counts,
            Err(error) => {
                // When in doubt, no eviction is allowed.
                let message = format!("Cannot tell how many pods to expect: {error}");
                control
                    .recorder
                    .warning(old, "CalculateExpectedPodCountFailed", message);
                set_disruptions_allowed(&mut budget, 0, Some(&error), now);
                control.update_status(old, budget).await?;
                return Err(error);
            }
        };
        let disrupted = self.disrupted_pods(old, &pods, now);
        let is_healthy = |pod: &&Arc<Entry>| {
            !pod.is_deleted
                && !disrupted.contains_key(&*pod.key.name)
                && pod.digest::<PodSummary>().is_ready
        };
        let healthy = count(pods.iter().filter(is_healthy));
        let mut view = PodDisruptionBudgetMut::of(&mut budget);
        let mut status = view.status();
        status
            .observed_generation()
            .copy_from(PodDisruptionBudget::of(old).metadata().generation());
        status.expected_pods().set(counts.expected);
        status.desired_healthy().set(counts.desired_healthy);
        status.current_healthy().set(healthy);
        status
            .disrupted_pods()
            .edit()
            .retain(|name, _| disrupted.contains_key(name));
        let allowed = if counts.expected > 0 {
            (healthy - counts.desired_healthy).max(0)
        } else {
            0
        };
        set_disruptions_allowed(&mut budget, allowed, None, now);
        control.update_status(old, budget).await?;
        let first_timeout = disrupted.into_values().min();
        Ok(first_timeout.map_or(Action::await_change(), Action::requeue_at))
    }

    /// The pods whose eviction was granted and that are not being deleted yet, each with the time
    /// at which it is taken to stay.
    fn disrupted_pods<'a>(
        &self,
        budget: &Value,
        pods: &'a [Arc<Entry>],
        now: Time,
    ) -> HashMap<&'a str, Time> {
        let granted = PodDisruptionBudget::of(budget).status().disrupted_pods();
        let mut disrupted = HashMap::new();
        for pod in pods.iter().filter(|pod| !pod.is_deleted) {
            let Some(granted_at) = granted.get(&pod.key.name).opt() else {
                continue;
            };
            let timeout = granted_at.plus_seconds(DELETION_TIMEOUT_SECONDS);
            if timeout > now {
                disrupted.insert(pod.key.name.as_str(), timeout);
            } else {
                let message = format!(
                    "Its eviction under budget {} was not carried out",
                    budget.name()
                );
                self.control
                    .recorder
                    .warning(&pod.tree(), "NotDeleted", message);
            }
        }
        disrupted
    }

    /// A whole number in `minAvailable` needs only the pods. A percentage, or `maxUnavailable`,
    /// refers to the size of the pods' workloads.
    async fn expected_pod_counts(&self, budget: &Value, pods: &[Arc<Entry>]) -> Result<PodCounts> {
        let spec = PodDisruptionBudget::of(budget).spec();
        let min_available = spec.min_available();
        let max_unavailable = spec.max_unavailable();
        if !max_unavailable.is_set() && min_available.text().is_none() {
            return Ok(PodCounts {
                expected: if min_available.is_set() {
                    count(pods)
                } else {
                    0
                },
                desired_healthy: scaled_value(min_available, 0, Round::Up),
            });
        }
        let mut seen_owners = HashSet::new();
        let mut replicas_by_uid = HashMap::new();
        for pod in pods {
            let Some(owner) = pod.controller() else {
                let message = "Some pods have no controller, \
                    so only a whole number in minAvailable can count them";
                self.control
                    .recorder
                    .warning(budget, "UnmanagedPods", message);
                continue;
            };
            if seen_owners.insert(&owner.uid) {
                let workload = self.workload_of(&pod.key.namespace, owner).await?;
                let replicas = Scale::of(&workload).spec().replicas().get();
                replicas_by_uid.insert(workload.uid().to_owned(), replicas);
            }
        }
        let expected = replicas_by_uid.values().sum();
        let desired = if max_unavailable.is_set() {
            expected - scaled_value(max_unavailable, expected, Round::Up)
        } else {
            scaled_value(min_available, expected, Round::Up)
        };
        Ok(PodCounts {
            expected,
            desired_healthy: desired.max(0),
        })
    }

    fn informer_for(&self, owner: &Owner) -> Option<&Informer> {
        let group = split_api_version(&owner.api_version).0;
        let mut workloads = self.workloads.iter();
        let (_, informer) = workloads
            .find(|(resource, _)| resource.kind == owner.kind && resource.group() == group)?;
        Some(informer)
    }

    fn find_owner(&self, namespace: &str, owner: &Owner) -> Option<Arc<Entry>> {
        let entry = self.informer_for(owner)?.find(namespace, &owner.name)?;
        (entry.uid == owner.uid).then_some(entry)
    }

    /// The workload behind a pod's controller, or its `Scale`. Either has a UID and
    /// `spec.replicas`. A Deployment stands for all of its ReplicaSets.
    async fn workload_of(&self, namespace: &str, owner: &Owner) -> Result<Value> {
        let Owner {
            api_version,
            kind,
            name,
            ..
        } = owner;
        let gone =
            || Status::unclassified(format_args!("the workload behind {kind} {name} has gone"));
        if self.informer_for(owner).is_some() {
            let workload = self.find_owner(namespace, owner).ok_or_else(gone)?;
            if *kind == REPLICA_SETS.kind
                && let Some(parent) = workload.controller()
                && parent.kind == DEPLOYMENTS.kind
                && let Some(deployment) = self.find_owner(namespace, parent)
            {
                return Ok(deployment.tree());
            }
            return Ok(workload.tree());
        }
        match scale::get(self.context, api_version, kind, &Key::new(namespace, name)).await {
            Ok((_, scale)) if scale.uid() == owner.uid => Ok(scale),
            Ok(_) => Err(gone()),
            Err(error) => Err(Status::unclassified(format_args!(
                "cannot get the scale of {kind} {name}: {error}"
            ))),
        }
    }
}

/// Sets `disruptionsAllowed`, and the `DisruptionAllowed` condition that explains it.
fn set_disruptions_allowed(budget: &mut Value, allowed: i64, failure: Option<&Status>, now: Time) {
    let (reason, message) = match failure {
        Some(error) => ("SyncFailed", error.message.as_ref()),
        None if allowed > 0 => ("SufficientPods", ""),
        None => ("InsufficientPods", ""),
    };
    let condition = Condition {
        kind: DISRUPTION_ALLOWED,
        holds: allowed > 0,
        reason,
        message,
    };
    condition.set(budget, now);
    let generation = PodDisruptionBudget::of(budget)
        .status()
        .observed_generation()
        .get();
    let mut view = PodDisruptionBudgetMut::of(budget);
    let mut status = view.status();
    status.disruptions_allowed().set(allowed);
    for mut condition in status.conditions().iter() {
        if condition.view().r#type() == DISRUPTION_ALLOWED {
            condition.observed_generation().set(generation);
        }
    }
}
