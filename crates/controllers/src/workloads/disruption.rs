//! A PodDisruptionBudget says how many of its pods may be evicted now. A pod marked for an eviction
//! that never came loses the mark.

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

use super::keeper::Keeper;
use super::member::{Standing, at};
use super::{Round, count, scale, share};
use crate::Context;

const ALLOWED: &str = "DisruptionAllowed";
/// A pod that is not deleted within this many seconds of its eviction is taken to stay.
const EVICTION_SECONDS: i64 = 120;

struct Accountant<'a> {
    context: &'a Context,
    keeper: Keeper,
    workloads: [(&'static Resource, Informer); 4],
}

/// A budget without a selector has no pods.
#[derive(Clone)]
struct Coverage(Option<Arc<LabelSelector>>);

impl From<&Value> for Coverage {
    fn from(budget: &Value) -> Self {
        let selector = PodDisruptionBudget::of(budget).spec().selector().value();
        Self(
            selector
                .and_then(|selector| LabelSelector::from_value(selector).ok())
                .map(Arc::new),
        )
    }
}

impl Coverage {
    fn has(&self, pod: &Entry) -> bool {
        self.0
            .as_ref()
            .is_some_and(|selector| pod.matches(selector))
    }
}

pub(crate) async fn run(context: Context) {
    let keeper = Keeper::new(
        &context,
        "controllermanager",
        POD_DISRUPTION_BUDGETS,
        PodDisruptionBudget::schema(),
    );
    let workloads = [
        DEPLOYMENTS,
        REPLICA_SETS,
        REPLICATION_CONTROLLERS,
        STATEFUL_SETS,
    ]
    .map(|it| (it, context.informer(it)));
    let accountant = Accountant {
        context: &context,
        keeper,
        workloads,
    };
    let Keeper { owners, pods, .. } = &accountant.keeper;
    let budgets = Controller::new("disruption")
        .watch(owners)
        .watch_with(pods, |change| accountant.hear_pod(change));
    let marks = Controller::new("stale_pod_disruption").watch_with(pods, |change| {
        Vec::from_iter(
            change
                .new
                .as_deref()
                .and_then(doomed_since)
                .map(|_| change.entry().key.clone()),
        )
    });
    tokio::join!(
        budgets.run(|key| accountant.reconcile(key)),
        marks.run(|key| accountant.unmark(key))
    );
}

fn doomed_since(pod: &Entry) -> Option<i64> {
    (!pod.is_deleted && pod.mentions("DisruptionTarget"))
        .then(|| pod.digest::<Standing>().doomed_since)?
}

impl Accountant<'_> {
    fn hear_pod(&self, change: &Change) -> Vec<Key> {
        let budgets = self
            .keeper
            .owners
            .in_namespace(&change.entry().key.namespace)
            .into_iter();
        let covering = budgets.filter(|budget| {
            change
                .entries()
                .any(|pod| budget.digest::<Coverage>().has(pod))
        });
        covering.map(|budget| budget.key.clone()).collect()
    }

    async fn unmark(&self, key: Key) -> Result<Action> {
        let Some(entry) = self.keeper.pods.get(&key) else {
            return Ok(Action::await_change());
        };
        match doomed_since(&entry).map(|since| since + EVICTION_SECONDS) {
            Some(stale) if stale <= Clock::now().unix() => {
                let mut pod = entry.tree();
                Condition {
                    kind: "DisruptionTarget",
                    holds: false,
                    reason: "",
                    message: "",
                }
                .set(&mut pod, Clock::now());
                self.keeper
                    .client
                    .update_status(PODS, pod)
                    .await
                    .map(|_| Action::await_change())
            }
            stale => Ok(stale.map_or(Action::await_change(), at)),
        }
    }

    /// The budget is read before its pods, so an eviction in between makes the write fail.
    async fn reconcile(&self, key: Key) -> Result<Action> {
        let Some(entry) = self.keeper.owners.get(&key) else {
            return Ok(Action::await_change());
        };
        let old = &entry.tree();
        let coverage = entry.digest::<Coverage>();
        let now = Clock::now();
        let pods = coverage
            .0
            .map(|selector| self.keeper.pods.selected(&key.namespace, &selector))
            .unwrap_or_default();
        if pods.is_empty() {
            self.keeper
                .recorder
                .normal(old, "NoPods", "No matching pods found");
        }
        let mut budget = old.clone();
        let (expected, desired) = match self.demands(old, &pods).await {
            Ok(demands) => demands,
            Err(error) => {
                self.keeper.recorder.warning(
                    old,
                    "CalculateExpectedPodCountFailed",
                    format_args!("Cannot tell how many pods to expect: {error}"),
                );
                allow(&mut budget, 0, Some(&error), now);
                self.keeper.report(old, budget).await?;
                return Err(error);
            }
        };
        let evicted = self.evicted(old, &pods, now);
        let is_healthy = |pod: &&Arc<Entry>| {
            !pod.is_deleted
                && !evicted.contains_key(&*pod.key.name)
                && pod.digest::<Standing>().is_ready
        };
        let healthy = count(pods.iter().filter(is_healthy));
        let mut view = PodDisruptionBudgetMut::of(&mut budget);
        let mut status = view.status();
        status
            .observed_generation()
            .copy_from(PodDisruptionBudget::of(old).metadata().generation());
        status.expected_pods().set(expected);
        status.desired_healthy().set(desired);
        status.current_healthy().set(healthy);
        status
            .disrupted_pods()
            .edit()
            .retain(|name, _| evicted.contains_key(name));
        allow(
            &mut budget,
            if expected > 0 {
                (healthy - desired).max(0)
            } else {
                0
            },
            None,
            now,
        );
        self.keeper.report(old, budget).await?;
        Ok(evicted
            .into_values()
            .min()
            .map_or(Action::await_change(), Action::requeue_at))
    }

    /// The pods whose eviction was granted and is still to show, each with when that lapses.
    fn evicted<'a>(
        &self,
        budget: &Value,
        pods: &'a [Arc<Entry>],
        now: Time,
    ) -> HashMap<&'a str, Time> {
        let granted = PodDisruptionBudget::of(budget).status().disrupted_pods();
        let mut evicted = HashMap::new();
        for pod in pods.iter().filter(|pod| !pod.is_deleted) {
            match granted
                .get(&pod.key.name)
                .opt()
                .map(|time| time.plus_seconds(EVICTION_SECONDS))
            {
                Some(lapse) if lapse > now => _ = evicted.insert(pod.key.name.as_str(), lapse),
                Some(_) => self.keeper.recorder.warning(
                    &pod.tree(),
                    "NotDeleted",
                    format_args!(
                        "Its eviction under budget {} was not carried out",
                        budget.name()
                    ),
                ),
                None => {}
            }
        }
        evicted
    }

    /// How many pods there should be, and how many of them must be healthy.
    async fn demands(&self, budget: &Value, pods: &[Arc<Entry>]) -> Result<(i64, i64)> {
        let spec = PodDisruptionBudget::of(budget).spec();
        let least = spec.min_available();
        let most = spec.max_unavailable();
        if !most.is_set() && least.text().is_none() {
            return Ok((
                if least.is_set() { count(pods) } else { 0 },
                share(least, 0, Round::Up),
            ));
        }
        let mut seen = HashSet::new();
        let mut sizes = HashMap::new();
        for pod in pods {
            match pod.controller() {
                Some(owner) if seen.insert(&owner.uid) => sizes.extend([self.size(&pod.key.namespace, owner).await?]),
                Some(_) => {}
                None => self.keeper.recorder.warning(
                    budget,
                    "UnmanagedPods",
                    "Some pods have no controller, so only a whole number in minAvailable can count them",
                ),
            }
        }
        let expected = sizes.values().sum();
        let desired = if most.is_set() {
            expected - share(most, expected, Round::Up)
        } else {
            share(least, expected, Round::Up)
        };
        Ok((expected, desired.max(0)))
    }

    /// The uid and replicas of a pod's workload. A Deployment stands for all of its ReplicaSets.
    async fn size(&self, namespace: &str, owner: &Owner) -> Result<(String, i64)> {
        let informer = |owner: &Owner| {
            let group = split_api_version(&owner.api_version).0;
            self.workloads
                .iter()
                .find(|(it, _)| it.kind == owner.kind && it.group() == group)
                .map(|(_, informer)| informer)
        };
        let find = |owner: &Owner| {
            informer(owner)?
                .find(namespace, &owner.name)
                .filter(|found| found.uid == owner.uid)
        };
        let workload = if informer(owner).is_some() {
            let is_deployment = |parent: &&Owner| {
                owner.kind == REPLICA_SETS.kind && parent.kind == DEPLOYMENTS.kind
            };
            find(owner).map(|found| {
                found
                    .controller()
                    .filter(is_deployment)
                    .and_then(find)
                    .unwrap_or(found)
                    .tree()
            })
        } else {
            let (_, scale) = scale::get(
                self.context,
                &owner.api_version,
                &owner.kind,
                &Key::new(namespace, &owner.name),
            )
            .await
            .map_err(|error| {
                Status::unclassified(format_args!(
                    "cannot get the scale of {} {}: {error}",
                    owner.kind, owner.name
                ))
            })?;
            Some(scale).filter(|scale| scale.uid() == owner.uid)
        };
        let workload = workload.ok_or_else(|| {
            Status::unclassified(format_args!(
                "the workload behind {} {} has gone",
                owner.kind, owner.name
            ))
        })?;
        Ok((
            workload.uid().to_owned(),
            Scale::of(&workload).spec().replicas().get(),
        ))
    }
}

fn allow(budget: &mut Value, disruptions: i64, failure: Option<&Status>, now: Time) {
    let (reason, message) = match failure {
        Some(error) => ("SyncFailed", error.message.as_ref()),
        None => (
            if disruptions > 0 {
                "SufficientPods"
            } else {
                "InsufficientPods"
            },
            "",
        ),
    };
    Condition {
        kind: ALLOWED,
        holds: disruptions > 0,
        reason,
        message,
    }
    .set(budget, now);
    let generation = PodDisruptionBudget::of(budget)
        .status()
        .observed_generation()
        .get();
    let mut view = PodDisruptionBudgetMut::of(budget);
    let mut status = view.status();
    status.disruptions_allowed().set(disruptions);
    let written = status
        .conditions()
        .iter()
        .filter(|known| known.view().r#type() == ALLOWED);
    for mut written in written {
        written.observed_generation().set(generation);
    }
}
