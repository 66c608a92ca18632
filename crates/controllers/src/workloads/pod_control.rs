//! Creates and deletes a workload's pods, and records an Event for each, like upstream's
//! `PodControl`. It also holds the controller's [`Expectations`], which bound those creations.

use std::time::Duration;

use skeg_client::resources::PODS;
use skeg_client::{Client, DeleteOptions, Entry, Key, Result};
use skeg_object::Value;
use skeg_runtime::{EventRecorder, Expectations, WorkQueue};

use super::controller_ref::create_dependent;
use crate::Context;
use crate::util::{is_namespace_terminating, write_all};

/// One reconcile creates or deletes at most this many pods. Their changes trigger the next one.
pub(super) const BURST_REPLICAS: usize = 500;
/// In a copy of a cluster, a workload whose pods never last must still let the copy come to rest.
const INTERVAL_IN_COPY: Duration = Duration::from_secs(10);

pub(super) struct PodControl {
    client: Client,
    recorder: EventRecorder,
    expectations: Expectations,
    queue: WorkQueue,
}

/// Makes writes in batches that grow from one, and stops after a batch with a failure. A refusal
/// that would meet them all, as from a quota, thus costs only one request.
pub(super) async fn slow_start_batch<Write: Future<Output = Result<()>>>(
    mut writes: Vec<Write>,
) -> Result<()> {
    let mut size = 1;
    while !writes.is_empty() {
        let later = writes.split_off(size.min(writes.len()));
        write_all(std::mem::replace(&mut writes, later)).await?;
        size *= 4;
    }
    Ok(())
}

impl PodControl {
    pub(super) fn new(context: &Context, recorder: EventRecorder, queue: WorkQueue) -> Self {
        let interval = if context.is_copy() {
            INTERVAL_IN_COPY
        } else {
            Expectations::UPSTREAM_INTERVAL
        };
        Self {
            client: context.client.clone(),
            recorder,
            expectations: Expectations::new(interval),
            queue,
        }
    }

    /// How many pods a workload of `size` replicas may create in this reconcile. If it may create
    /// none, it is requeued for when it may.
    pub(super) fn allowed_creations(&self, owner: &Value, size: usize) -> usize {
        match self.expectations.available_tokens(owner, size) {
            Ok(allowed) => allowed.min(BURST_REPLICAS),
            Err(delay) => {
                let message = "Its pods go as fast as they are made, so the next has to wait";
                self.recorder.warning(owner, "BackOff", message);
                self.queue.add_after(Key::of(owner), delay);
                0
            }
        }
    }

    /// Creates a pod, for a controller that words its own Events.
    pub(super) async fn create_pod_without_event(
        &self,
        owner: &Value,
        pod: Value,
    ) -> Result<Value> {
        let created = create_dependent(&self.client, owner, PODS, pod).await?;
        self.expectations.spend_token(owner);
        Ok(created)
    }

    pub(super) async fn create_pod(&self, owner: &Value, pod: Value) -> Result<()> {
        match self.create_pod_without_event(owner, pod).await {
            Ok(pod) => {
                let message = format_args!("Created pod: {}", pod.name());
                self.recorder.normal(owner, "SuccessfulCreate", message);
                Ok(())
            }
            Err(error) => {
                if !is_namespace_terminating(&error) {
                    self.recorder.warning(
                        owner,
                        "FailedCreate",
                        format_args!("Error creating: {error}"),
                    );
                }
                Err(error)
            }
        }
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
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use skeg_object::Status;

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
            let outcome = slow_start_batch((0..30).map(|_| write()).collect()).await;
            assert_eq!((tried.get(), outcome.is_ok()), (expected, allowed == 30));
        }
    }
}
