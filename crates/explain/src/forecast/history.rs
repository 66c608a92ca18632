//! What happens to a copy's pods during a change: when each becomes ready or stops being so, and why
//! each evicted one was removed. The end state shows neither.

use std::collections::HashMap;
use std::time::Duration;

use skeg_kinds::conditions;
use skeg_object::{Str, Value};
use skeg_registry::{Object, collection_of};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::Replica;
use crate::objects::{condition, is_active};
use crate::world::decode;

/// The reason of a pod that the scheduler has removed to make room for another.
pub(super) const PREEMPTED: &str = "PreemptionByScheduler";

/// Whether a pod takes requests. One that is terminating gets no new ones.
pub(super) fn is_serving(pod: &Value) -> bool {
    is_active(pod) && conditions::holds(pod, "Ready")
}

/// One write to a pod.
pub(super) struct Step {
    pub revision: u64,
    /// In cluster time.
    pub time: Duration,
    /// The pod with only its kind and its metadata.
    pub pod: Value,
    pub is_serving: bool,
    /// The reason of its `DisruptionTarget` condition, once it is being deleted.
    disruption: Option<Str>,
}

/// A watch of the copy's pods.
pub(super) struct Recorder {
    /// `None` says that the watch has failed.
    steps: mpsc::UnboundedReceiver<Option<Step>>,
    /// The steps that no write shows.
    unseen: Vec<Step>,
    /// The revision at which it began.
    start: u64,
    /// Dropping this ends the watch.
    _watcher: JoinSet<()>,
}

pub(super) struct History {
    pub steps: Vec<Step>,
    pub is_complete: bool,
}

impl Recorder {
    pub(super) fn start(replica: &Replica) -> Self {
        let store = replica.registry().store();
        let (sender, steps) = mpsc::unbounded_channel();
        let start = store.revision();
        let watch = collection_of(store, "", "pods").watch(start, Default::default());
        let stopwatch = replica.stopwatch.clone();
        let mut watcher = JoinSet::new();
        watcher.spawn(async move {
            if let Ok(mut watch) = watch {
                while let Ok(batch) = watch.next_batch().await {
                    for change in &batch {
                        let pod = decode(&Object::from(&**change.record()));
                        let step = Step::of(
                            pod,
                            change.current.is_some(),
                            change.revision,
                            stopwatch.elapsed(),
                        );
                        // Nobody reads once the change has ended.
                        sender.send(Some(step)).unwrap_or_default();
                    }
                }
            }
            sender.send(None).unwrap_or_default();
        });
        Self {
            steps,
            unseen: Vec::new(),
            start,
            _watcher: watcher,
        }
    }

    /// Call this before the first write.
    pub(super) fn note_failure(&mut self, pod: &Value, time: Duration) {
        self.unseen
            .push(Step::of(pod.clone(), false, self.start, time));
    }

    /// Waits until the watch has seen the latest write.
    pub(super) async fn finish(mut self, replica: &Replica) -> History {
        let latest = collection_of(replica.registry().store(), "", "pods").changed_at();
        let mut steps = self.unseen;
        while steps.last().map_or(self.start, |step| step.revision) < latest
            || !self.steps.is_empty()
        {
            let Some(Some(step)) = self.steps.recv().await else {
                return History {
                    steps,
                    is_complete: false,
                };
            };
            steps.push(step);
        }
        History {
            steps,
            is_complete: true,
        }
    }
}

impl Step {
    fn of(mut pod: Value, exists: bool, revision: u64, time: Duration) -> Self {
        let is_serving = exists && is_serving(&pod);
        let target = condition(&pod, "DisruptionTarget").filter(|_| !exists || !is_active(&pod));
        let disruption = target.map(|target| target.reason().get().into());
        pod.remove("spec");
        pod.remove("status");
        pod.entry("metadata").remove("managedFields");
        Self {
            revision,
            time,
            pod,
            is_serving,
            disruption,
        }
    }
}

impl History {
    /// Why each evicted or preempted pod was removed, by its uid.
    pub(super) fn disruptions(&self) -> HashMap<Str, Str> {
        let reasons = self
            .steps
            .iter()
            .filter_map(|step| Some((step.pod.uid().into(), step.disruption.clone()?)));
        reasons.collect()
    }
}
