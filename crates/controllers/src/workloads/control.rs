//! What the controllers of all workloads share: their informers and work queue, the means to create
//! and adopt pods, and the write of a status.

use skeg_client::resources::PODS;
use skeg_client::{Client, Informer, Key, Resource, Result};
use skeg_object::Value;
use skeg_release::Release;
use skeg_runtime::{Action, Controller, EventRecorder, WorkQueue};
use skeg_schema::Schema;

use super::controller_ref::ControllerRefManager;
use super::pod_control::PodControl;
use crate::Context;
use crate::util::is_namespace_terminating;

/// The kind that a controller reconciles, with upstream's names for that controller.
pub(super) struct WorkloadKind {
    pub resource: &'static Resource,
    pub schema: &'static Schema,
    /// The `name` label of the `workqueue_*` metrics.
    pub queue_name: &'static str,
    /// The `source.component` of Events.
    pub component: &'static str,
}

/// The tools of one controller.
pub(super) struct WorkloadControl {
    pub release: Release,
    pub client: Client,
    pub recorder: EventRecorder,
    /// The workloads that the controller reconciles.
    pub owners: Informer,
    pub pods: Informer,
    pub pod_control: PodControl,
    pub controller_refs: ControllerRefManager,
    pub kind: WorkloadKind,
    pub queue: WorkQueue,
}

impl WorkloadControl {
    pub(super) fn new(context: &Context, kind: WorkloadKind) -> Self {
        let recorder = context.recorder(kind.component);
        let queue = WorkQueue::default();
        Self {
            release: context.connection.release(),
            client: context.client.clone(),
            owners: context.informer(kind.resource),
            pods: context.informer(PODS),
            pod_control: PodControl::new(context, recorder.clone(), queue.clone()),
            controller_refs: ControllerRefManager::new(context, kind.resource),
            recorder,
            kind,
            queue,
        }
    }

    /// A controller that reconciles a workload when it changes, and when one of `dependents`
    /// changes that it controls or could adopt.
    pub(super) fn controller(&self, dependents: &[&Informer]) -> Controller<'_> {
        let mut controller =
            Controller::with_queue(self.kind.queue_name, self.queue.clone()).watch(&self.owners);
        for informer in dependents {
            controller = controller
                .watch_owned(informer, self.kind.resource)
                .watch_with(informer, |change| {
                    self.controller_refs.possible_adopters(change)
                });
        }
        controller
    }

    /// The parsed workload with this key.
    pub(super) fn get(&self, key: &Key) -> Option<Value> {
        self.owners.get(key).map(|entry| entry.tree())
    }

    /// Schedules a requeue now, so that it holds even if this reconcile goes on to fail. A returned
    /// [`Action`] would then be lost, and the workload would come back only after its backoff.
    pub(super) fn requeue(&self, owner: &Value, action: Action) {
        if let Some(delay) = action.requeue_after() {
            self.queue.add_after(Key::of(owner), delay);
        }
    }

    /// Records a warning Event for a write that was refused. A conflict is only a lost race, and
    /// gets none.
    pub(super) fn warn_on_error<T>(
        &self,
        owner: &Value,
        reason: &str,
        outcome: Result<T>,
    ) -> Result<T> {
        if let Err(error) = &outcome
            && error.code != 409
            && !is_namespace_terminating(error)
        {
            self.recorder.warning(owner, reason, error);
        }
        outcome
    }

    /// Writes the status of `new` if that differs from `old`. Returns the workload as it then is.
    pub(super) async fn update_status(&self, old: &Value, new: Value) -> Result<Value> {
        if self.kind.schema.same(old, &new) {
            return Ok(new);
        }
        self.client.update_status(self.kind.resource, new).await
    }
}
