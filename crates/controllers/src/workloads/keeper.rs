//! What every controller of a workload does: claim its dependents, make and delete pods, and
//! report.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use skeg_client::resources::{PODS, REPLICATION_CONTROLLERS};
use skeg_client::{Change, Client, DeleteOptions, Entry, Informer, Key, Owner, Resource, Result};
use skeg_object::selector::LabelSelector;
use skeg_object::{GroupName, Status, Value, value};
use skeg_runtime::{Action, Controller, EventRecorder, Expectations, WorkQueue};
use skeg_schema::Schema;

use super::metadata;
use crate::Context;

/// One reconcile makes or deletes at most this many pods. Their events bring the next.
pub(super) const BURST: usize = 500;
/// In a copy of a cluster, a workload whose pods never last must let the copy come to rest.
const INTERVAL_IN_COPY: Duration = Duration::from_secs(10);

pub(super) struct Keeper {
    pub client: Client,
    pub recorder: EventRecorder,
    pub owners: Informer,
    pub pods: Informer,
    /// What an adopted object is given.
    pub finalizer: Option<&'static str>,
    expectations: Expectations,
    queue: WorkQueue,
    name: &'static str,
    resource: &'static Resource,
    schema: &'static Schema,
}

/// `None` unless the workload selects some pods and not all.
pub(super) fn selector(owner: &Value) -> Option<LabelSelector> {
    let selector = &owner["spec"]["selector"];
    let compiled = match owner.kind() == REPLICATION_CONTROLLERS.kind {
        true => LabelSelector::from_value(&value!({"matchLabels": selector})),
        false => LabelSelector::from_value(selector),
    };
    compiled.ok().filter(|selector| !selector.is_empty())
}

pub(super) fn is_deleted(object: &Value) -> bool {
    metadata(object).deletion_timestamp().opt().is_some()
}

/// Those of `dependents` whose controller is `owner`.
pub(super) fn controlled(dependents: &Informer, owner: &Value) -> Vec<Arc<Entry>> {
    let mut entries = dependents.owned_by(owner.uid());
    entries.retain(|entry| is_controlled(entry, owner));
    entries
}

pub(super) fn is_controlled(dependent: &Entry, owner: &Value) -> bool {
    dependent.key.namespace == owner.namespace()
        && dependent
            .controller()
            .is_some_and(|known| known.uid == owner.uid())
}

/// A refusal that is no fault of the workload, which is about to go too.
pub(super) fn is_namespace_ending(error: &Status) -> bool {
    error.to_value()["details"]["causes"]
        .items()
        .iter()
        .any(|cause| cause["reason"] == "NamespaceTerminating")
}

/// Does all of the writes at once, and gives the first failure.
pub(super) async fn together<Write: Future<Output = Result<()>>>(writes: Vec<Write>) -> Result<()> {
    join_all(writes).await.into_iter().collect()
}

/// Does writes in growing batches, so that a refusal that would meet them all costs only one.
pub(super) async fn slow_start<Write: Future<Output = Result<()>>>(
    mut writes: Vec<Write>,
) -> Result<()> {
    let mut size = 1;
    while !writes.is_empty() {
        let later = writes.split_off(size.min(writes.len()));
        together(std::mem::replace(&mut writes, later)).await?;
        size *= 4;
    }
    Ok(())
}

impl Keeper {
    pub(super) fn new(
        context: &Context,
        source: &str,
        resource: &'static Resource,
        schema: &'static Schema,
    ) -> Self {
        let owners = context.informer(resource);
        let pods = context.informer(PODS);
        let client = context.client.clone();
        let recorder = context.recorder(source);
        Self {
            client,
            recorder,
            owners,
            pods,
            finalizer: None,
            expectations: Expectations::new(if context.settings.unseen.is_some() {
                INTERVAL_IN_COPY
            } else {
                Expectations::UPSTREAM_INTERVAL
            }),
            queue: WorkQueue::default(),
            name: match resource.kind.as_str() {
                "ReplicaSet" => "replicaset",
                "ReplicationController" => "replicationmanager",
                "Deployment" => "deployment",
                "DaemonSet" => "daemonset",
                "StatefulSet" => "statefulset",
                "Job" => "job",
                "CronJob" => "cronjob",
                _ => context.name,
            },
            resource,
            schema,
        }
    }

    /// Reconciles a workload when it changes, or an object that it controls or could adopt.
    pub(super) fn controller(&self, dependents: &[&Informer]) -> Controller<'_> {
        let controller = Controller::with_queue(self.name, self.queue.clone()).watch(&self.owners);
        dependents
            .iter()
            .fold(controller, |controller, dependents| {
                controller
                    .watch_owned(dependents, self.resource)
                    .watch_with(dependents, |change| self.adopters(change))
            })
    }

    fn adopters(&self, change: &Change) -> Vec<Key> {
        let Some(orphan) = change.new.as_ref().filter(|new| new.controller().is_none()) else {
            return Vec::new();
        };
        let is_known = change
            .old
            .as_ref()
            .is_some_and(|old| old.controller().is_none() && old.labels() == orphan.labels());
        if is_known || orphan.labels().entries().next().is_none() {
            return Vec::new();
        }
        let wants = |owner: &Arc<Entry>| {
            selector(&owner.tree()).is_some_and(|selector| orphan.matches(&selector))
        };
        self.owners
            .in_namespace(&orphan.key.namespace)
            .into_iter()
            .filter(wants)
            .map(|owner| owner.key.clone())
            .collect()
    }

    /// Sets a timer that holds even if this reconcile fails, when it would otherwise come back only
    /// after a backoff.
    pub(super) fn wake(&self, owner: &Value, next: Action) {
        if let Some(delay) = next.requeue_after() {
            self.queue.add_after(Key::of(owner), delay);
        }
    }

    pub(super) fn get(&self, key: &Key) -> Option<Value> {
        self.owners.get(key).map(|entry| entry.tree())
    }

    /// Adopts the orphans that are selected, releases what no longer is, and gives what `owner`
    /// then has. Dependents that it does not `consider` are left as they are.
    pub(super) async fn claim(
        &self,
        owner: &Value,
        (resource, dependents): (&Resource, &Informer),
        consider: impl Fn(&Entry) -> bool,
    ) -> Result<Vec<Arc<Entry>>> {
        let Some(selector) = selector(owner) else {
            return Ok(Vec::new());
        };
        let belongs = |entry: &Entry| entry.matches(&selector);
        let considered = |mut entries: Vec<Arc<Entry>>| {
            entries.retain(|entry| consider(entry));
            entries
        };
        let mut owned = considered(controlled(dependents, owner));
        let mut moving = considered(dependents.orphans(owner.namespace()));
        moving.retain(|orphan| !orphan.is_deleted && belongs(orphan));
        moving.extend(owned.extract_if(.., |entry| !belongs(entry)));
        if moving.is_empty() || is_deleted(owner) {
            return Ok(owned);
        }
        self.transfer(owner, resource, &moving, belongs).await?;
        Ok(considered(controlled(dependents, owner)))
    }

    /// Adopts those of `moving` that belong to `owner`, and releases the others.
    pub(super) async fn transfer(
        &self,
        owner: &Value,
        resource: &Resource,
        moving: &[Arc<Entry>],
        belongs: impl Fn(&Entry) -> bool,
    ) -> Result<()> {
        // Those may be orphans because their owner was deleted since it was read.
        if self
            .owners
            .get(&Key::of(owner))
            .is_none_or(|now| now.is_deleted || now.uid != owner.uid())
        {
            return Err(Status::modified(
                GroupName::new(self.resource.group(), &self.resource.plural),
                owner.name(),
            ));
        }
        let transfer = |entry: &Entry| {
            let tree = entry.tree();
            let others = metadata(&tree)
                .owner_references()
                .as_slice()
                .iter()
                .filter(|other| other["uid"] != owner.uid());
            let references: Value = others
                .cloned()
                .chain(belongs(entry).then(|| Owner::reference(owner)))
                .collect();
            let added = self
                .finalizer
                .filter(|finalizer| belongs(entry) && !entry.has_finalizer(finalizer));
            let finalizers: Value = metadata(&tree).finalizers().strs().chain(added).collect();
            value!({"ownerReferences": references, "finalizers": finalizers})
        };
        together(
            moving
                .iter()
                .map(|entry| self.client.set_metadata(resource, entry, transfer(entry)))
                .collect(),
        )
        .await
    }

    /// How many pods a workload of `size` may make in this reconcile. If none, a timer brings it
    /// back.
    pub(super) fn allowance(&self, owner: &Value, size: usize) -> usize {
        let waiting = |delay| {
            self.recorder.warning(
                owner,
                "BackOff",
                "Its pods go as fast as they are made, so the next has to wait",
            );
            self.wake(owner, Action::requeue(delay));
            0
        };
        self.expectations
            .allowed_creations(owner, size)
            .map_or_else(waiting, |left| left.min(BURST))
    }

    /// Creates a dependent, unless its owner would not select it, and so would make another without
    /// end.
    pub(super) async fn create(
        &self,
        owner: &Value,
        resource: &Resource,
        draft: Value,
    ) -> Result<Value> {
        if selector(owner).is_some_and(|selector| !selector.matches(|key| draft.label(key))) {
            let why = format!(
                "spec.selector must not name a label that the controller sets on each {}",
                resource.kind
            );
            return Err(Status::bad_request(why));
        }
        let created = self.client.create(resource, draft).await?;
        if resource == PODS {
            self.expectations.creation_observed(owner);
        }
        Ok(created)
    }

    /// Tells the owner of a refusal, but not of a lost race.
    pub(super) fn noting<T>(&self, owner: &Value, reason: &str, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|error| {
            if error.code != 409 && !is_namespace_ending(error) {
                self.recorder.warning(owner, reason, error);
            }
        })
    }

    pub(super) async fn create_pod(&self, owner: &Value, pod: Value) -> Result<()> {
        let outcome = self.create(owner, PODS, pod).await;
        match &outcome {
            Ok(pod) => self.recorder.normal(
                owner,
                "SuccessfulCreate",
                format_args!("Created pod: {}", pod.name()),
            ),
            Err(error) if is_namespace_ending(error) => {}
            Err(error) => self.recorder.warning(
                owner,
                "FailedCreate",
                format_args!("Error creating: {error}"),
            ),
        }
        outcome.map(drop)
    }

    pub(super) async fn delete_pod(&self, owner: &Value, pod: &Entry) -> Result<()> {
        let outcome = self
            .client
            .delete_with(PODS, pod, DeleteOptions::default())
            .await;
        match &outcome {
            Ok(()) => self.recorder.normal(
                owner,
                "SuccessfulDelete",
                format_args!("Deleted pod: {}", pod.key.name),
            ),
            Err(error) => self.recorder.warning(
                owner,
                "FailedDelete",
                format_args!("Error deleting: {error}"),
            ),
        }
        outcome
    }

    /// Writes the status of `new` if it differs from `old`, and gives the workload as it then is.
    pub(super) async fn report(&self, old: &Value, new: Value) -> Result<Value> {
        if self.schema.same(old, &new) {
            Ok(new)
        } else {
            self.client.update_status(self.resource, new).await
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn a_slow_start_ends_with_the_batch_in_which_a_write_fails() {
        for (allowed, expected) in [(0, 1), (1, 5), (5, 21), (30, 30)] {
            let tried = Cell::new(0);
            let write = async || {
                if tried.replace(tried.get() + 1) < allowed {
                    Ok(())
                } else {
                    Err(Status::internal("no"))
                }
            };
            let outcome = slow_start((0..30).map(|_| write()).collect()).await;
            assert_eq!((tried.get(), outcome.is_ok()), (expected, allowed == 30));
        }
    }
}
