//! The scheduling loop, like upstream's `ScheduleOne` with its event handlers.
//!
//! It keeps the [`Snapshot`] current, pops one pod at a time from the [`SchedulingQueue`], and asks
//! [`decide`] for a node. The pod is *assumed* to be on that node at once, while a task of its own
//! binds it. Many such tasks run together, and so share their flushes to disk.

mod assumed;
mod groups;
mod queue;
mod writes;

use std::collections::{HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::SelectAll;
use futures_util::{FutureExt, StreamExt};
use skeg_client::resources::{
    NODES, PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, PODS, RESOURCE_CLAIMS,
};
use skeg_client::{Change, Connection, Identity, Informer, Key, Resource, pod_group_of};
use skeg_object::{Str, User, Value};
use skeg_runtime::{EventRecorder, PendingWork, track};
use skeg_schema::View;
use skeg_schema::api::core::v1 as core;
use tokio::sync::oneshot;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep_until};

use self::assumed::PreBindError;
use self::queue::SchedulingQueue;
use self::writes::Writer;
use crate::cluster_events::ClusterEvents;
use crate::metrics::PendingPods;
use crate::snapshot::is_finished;
use crate::snapshot::pod::Pod;
use crate::{
    Candidate, Configuration, Failure, Metrics, Placement, Profile, SCHEDULER_NAME, Snapshot,
    decide,
};

/// How many pods may have writes in flight, apart from those that wait for volumes or devices.
const MAX_WRITING: usize = 256;
/// How long the loop decides before it handles changes again and lets other tasks run.
const TIME_SLICE: Duration = Duration::from_millis(1);

/// A pod whose writes have ended without binding it.
struct Unbound {
    key: Key,
    uid: Str,
    cause: UnboundCause,
}

enum UnboundCause {
    /// The pod fits nowhere, until one of these events happens.
    Unschedulable(ClusterEvents),
    WriteFailed,
}

struct Scheduler {
    profile: Profile,
    pods: Informer,
    snapshot: Snapshot,
    queue: SchedulingQueue,
    /// The pods that would be in the queue but for their scheduling gates.
    gated: HashSet<Key>,
    /// What has happened in the cluster since the queue was last told.
    events: ClusterEvents,
    writer: Arc<Writer>,
    /// A task for each pod whose decision is being written.
    writing: JoinSet<Option<Unbound>>,
    /// Tells each task that waits for a pod's volumes or devices whether they are ready.
    prebinding: HashMap<Key, oneshot::Sender<Result<(), PreBindError>>>,
    random: fastrand::Rng,
    metrics: Arc<Metrics>,
}

/// Schedules the pods whose `schedulerName` is `default-scheduler`, until it is dropped.
pub async fn run(
    connection: Connection,
    profile: Profile,
    configuration: Configuration,
    metrics: Arc<Metrics>,
) {
    let informers: Vec<_> = Snapshot::resources()
        .map(|resource| (resource, connection.informer(resource)))
        .collect();
    for (_, informer) in &informers {
        informer.filled().await;
    }
    let mut changes = SelectAll::new();
    for &(resource, ref informer) in &informers {
        changes.push(
            informer
                .changes()
                .map(move |change| (resource, change))
                .boxed(),
        );
    }
    let mut scheduler = Scheduler::new(&connection, profile, configuration, metrics);
    loop {
        // Tasks are joined before the informers catch up, so that the snapshot shows what a task
        // has written before the next decision.
        while let Some(ended) = scheduler.writing.try_join_next() {
            scheduler.on_writes_ended(ended);
        }
        scheduler.finish_winding_down();
        for (_, informer) in &informers {
            informer.catch_up();
        }
        while let Some(Some((resource, change))) =
            tokio::task::unconstrained(changes.next()).now_or_never()
        {
            scheduler.on_change(resource, &change);
        }
        scheduler.schedule_for_a_time_slice();

        let has_room = scheduler.has_room();
        let can_go_on = has_room && scheduler.queue.has_active();
        let retry = scheduler.queue.next_retry().filter(|_| has_room);
        let _pending = if can_go_on || scheduler.writes_in_flight() > 0 {
            Some(PendingWork::in_flight())
        } else {
            retry.map(PendingWork::due_at)
        };
        tokio::select! {
            biased;
            () = tokio::task::yield_now(), if can_go_on => {}
            Some(ended) = scheduler.writing.join_next() => scheduler.on_writes_ended(ended),
            Some((resource, change)) = changes.next() => scheduler.on_change(resource, &change),
            () = sleep_until(retry.unwrap_or_else(Instant::now)), if retry.is_some() => {}
        }
    }
}

/// Whether a pod is this scheduler's, and has no node yet.
fn is_pending(tree: &Value) -> bool {
    let pod = core::Pod::of(tree);
    pod.spec().scheduler_name() == SCHEDULER_NAME
        && pod.spec().node_name().is_empty()
        && !pod.metadata().deletion_timestamp().is_set()
        && !is_finished(tree)
}

fn is_gated(tree: &Value) -> bool {
    !core::Pod::of(tree).spec().scheduling_gates().is_empty()
}

fn belongs_in_queue(tree: &Value) -> bool {
    is_pending(tree) && !is_gated(tree)
}

/// A pod's binding task shares its placement with the snapshot, until that task ends.
fn is_held_by_task(placement: &Arc<Placement>) -> bool {
    Arc::strong_count(placement) > 1
}

/// Whether an update to a pending pod may change where it fits.
fn is_relevant_update(old: core::Pod<'_>, new: core::Pod<'_>) -> bool {
    let old_claims = old.status().resource_claim_statuses();
    old.spec().value() != new.spec().value()
        || !old.metadata().labels().same(new.metadata().labels())
        || !old_claims.same(new.status().resource_claim_statuses())
}

impl Scheduler {
    fn new(
        connection: &Connection,
        profile: Profile,
        configuration: Configuration,
        metrics: Arc<Metrics>,
    ) -> Self {
        let client = connection.client(Identity {
            user: User::new("system:kube-scheduler", &["system:authenticated"]),
            field_manager: "kube-scheduler",
        });
        let writer = Writer {
            recorder: EventRecorder::new(client.clone(), SCHEDULER_NAME, ""),
            client,
            release: connection.release(),
        };
        Self {
            profile,
            pods: connection.informer(PODS),
            snapshot: Snapshot::new(connection.release(), configuration),
            queue: SchedulingQueue::default(),
            gated: HashSet::new(),
            events: ClusterEvents::NONE,
            writer: Arc::new(writer),
            writing: JoinSet::new(),
            prebinding: HashMap::new(),
            random: fastrand::Rng::new(),
            metrics,
        }
    }

    fn on_change(&mut self, resource: &'static Resource, change: &Change) {
        let key = &change.entry().key;
        let tree = change.new_tree();
        let is_kind = |other: &Resource| resource.kind == other.kind;
        if is_kind(PODS) {
            self.gated.remove(key);
            if is_pending(tree) {
                if !is_gated(tree) {
                    return self.on_pending_pod_change(key, change);
                }
                self.gated.insert(key.clone());
            }
            if self.queue.contains(key) {
                // Without this pod, the others of its group may fit.
                self.events |= ClusterEvents::POD_GROUPS.when(self.queue.has_group(key));
                self.queue.remove(key);
                self.forget_assumed_claims(key);
            }
        }
        self.events |= self.snapshot.apply(&resource.kind, key, tree);
        if is_kind(PERSISTENT_VOLUME_CLAIMS)
            || is_kind(PERSISTENT_VOLUMES)
            || is_kind(RESOURCE_CLAIMS)
        {
            self.check_prebinding(|placement| assumed::waits_for(placement, key));
        } else if is_kind(NODES) && change.is_removal() {
            self.check_prebinding(|placement| placement.node == key.name);
        }
    }

    fn on_pending_pod_change(&mut self, key: &Key, change: &Change) {
        let pod = core::Pod::of(change.new_tree());
        if !self.queue.contains(key) {
            let group = pod_group_of(change.new_tree());
            self.queue
                .add(key.clone(), pod.spec().priority().get(), group);
            let nominated_node = pod.status().nominated_node_name().opt();
            let nomination = nominated_node.map(|node| (Pod::new(change.new_tree()), node));
            self.events |= self.snapshot.nominate(key, nomination);
        } else if is_relevant_update(core::Pod::of(change.old_tree()), pod) {
            self.queue.on_pod_update(key);
        }
    }

    /// Lets the task of each affected pod go on, if its volumes and devices are now ready or never
    /// will be.
    fn check_prebinding(&mut self, is_affected: impl Fn(&Placement) -> bool) {
        for (key, placement) in &self.snapshot.assumed {
            if !is_affected(placement) {
                continue;
            }
            let outcome = match assumed::is_ready_to_bind(placement, &self.snapshot) {
                Ok(false) => continue,
                Ok(true) => Ok(()),
                Err(error) => Err(error),
            };
            if let Some(task) = self.prebinding.remove(key) {
                // A task that has failed or timed out no longer listens.
                drop(task.send(outcome));
            }
        }
    }

    /// Frees the volumes and devices that were set aside for an assumed pod.
    fn forget_assumed_claims(&mut self, key: &Key) {
        self.prebinding.remove(key);
        if let Some(placement) = self.snapshot.assumed.remove(key) {
            self.events |= ClusterEvents::STORAGE | ClusterEvents::DEVICES;
            if !placement.devices.is_empty() {
                self.snapshot.winding_down.push(placement);
            }
        }
    }

    /// Frees the devices of forgotten pods whose tasks have ended.
    fn finish_winding_down(&mut self) {
        let placements = &mut self.snapshot.winding_down;
        let before = placements.len();
        placements.retain(is_held_by_task);
        self.events |= ClusterEvents::DEVICES.when(placements.len() < before);
    }

    fn on_writes_ended(&mut self, ended: Result<Option<Unbound>, JoinError>) {
        match ended.map_err(JoinError::try_into_panic) {
            Ok(Some(unbound)) => self.requeue(unbound),
            // The task's pod would stay assumed for ever, so the whole scheduler restarts.
            Err(Ok(panic)) => resume_unwind(panic),
            // The pod is bound, or the task was cancelled.
            Ok(None) | Err(Err(_)) => {}
        }
    }

    fn requeue(&mut self, Unbound { key, uid, cause }: Unbound) {
        if !self.queue.contains(&key) || self.pods.get(&key).is_none_or(|pod| pod.uid != uid) {
            return;
        }
        match cause {
            UnboundCause::Unschedulable(awaits) => self.queue.add_unschedulable(key, awaits),
            UnboundCause::WriteFailed => {
                self.forget_assumed_claims(&key);
                self.events |= self.snapshot.unplace(&key);
                self.queue.retry(key);
            }
        }
    }

    fn writes_in_flight(&self) -> usize {
        self.writing.len().saturating_sub(self.prebinding.len())
    }

    fn has_room(&self) -> bool {
        self.writes_in_flight() < MAX_WRITING
    }

    fn schedule_for_a_time_slice(&mut self) {
        let start = Instant::now();
        self.queue
            .on_cluster_events(std::mem::take(&mut self.events));
        while self.has_room()
            && start.elapsed() < TIME_SLICE
            && let Some(key) = self.queue.pop()
        {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.schedule_one(&key))) {
                skeg_supervisor::report_caught(&*panic);
                tracing::warn!(pod = %key, "scheduling panicked");
                self.queue.retry(key);
            }
        }
        self.queue
            .on_cluster_events(std::mem::take(&mut self.events));
        self.metrics.set_pending(&PendingPods {
            gated: self.gated.len(),
            ..self.queue.pending_pods()
        });
    }

    /// A pod of the queue. It is `None` if the pod is no longer pending, and the change that says so
    /// is then on its way.
    fn pending_pod(&self, key: &Key) -> Option<Value> {
        self.pods
            .get(key)
            .map(|pod| pod.tree())
            .filter(belongs_in_queue)
    }

    fn schedule_one(&mut self, key: &Key) {
        let started = Instant::now();
        let Some(tree) = self.pending_pod(key) else {
            return;
        };
        if self.snapshot.schedules_groups()
            && let Some(group) = pod_group_of(&tree)
        {
            return self.schedule_group(key, &group);
        }
        let candidate = Candidate::new(&tree);
        let decision = decide(&candidate, &self.snapshot, self.profile, &mut self.random);
        let pod = candidate.pod;
        match decision {
            Ok(placement) => self.assume_and_bind(pod, tree, Arc::new(placement), started),
            Err(failure) => {
                self.metrics.unschedulable.observe(started.elapsed());
                self.handle_failure(pod, tree, failure);
            }
        }
    }

    /// Puts the pod on its node in the snapshot at once, so that the next decision need not wait
    /// for the write, and starts the task that binds it.
    fn assume_and_bind(
        &mut self,
        pod: Pod,
        tree: Value,
        placement: Arc<Placement>,
        started: Instant,
    ) {
        let key = pod.key.clone();
        let uid = pod.uid.clone();
        self.events |= self.snapshot.place(pod, &placement.node);
        let must_wait = !placement.volumes.is_empty() || placement.awaits_devices();
        if must_wait || !placement.devices.is_empty() {
            self.snapshot.assumed.insert(key.clone(), placement.clone());
        }
        let mut ready = None;
        if must_wait {
            let (sender, receiver) = oneshot::channel();
            self.prebinding.insert(key.clone(), sender);
            ready = Some(receiver);
        }
        let attempts = self.queue.attempts(&key);
        let writer = self.writer.clone();
        let metrics = self.metrics.clone();
        let bind = async move {
            let tree = writer.announce(tree, &placement).await;
            let Err(error) = writer.bind(&tree, &placement, ready).await else {
                metrics.scheduled.observe(started.elapsed());
                metrics.pod_scheduling_attempts.observe(attempts.into());
                return None;
            };
            metrics.error.observe(started.elapsed());
            writer.report_error(&tree, &error).await;
            let cause = UnboundCause::WriteFailed;
            Some(Unbound { key, uid, cause })
        };
        if must_wait {
            // This task is not among the writes in flight, so it reports its own activity.
            self.writing.spawn(track(bind));
        } else {
            self.writing.spawn(bind);
        }
    }

    /// Starts the task that reports why the pod is pending, and that preempts for it.
    fn handle_failure(&mut self, pod: Pod, tree: Value, failure: Failure) {
        if self.snapshot.node_count() > 0 {
            self.metrics.preemption_attempts.inc();
        }
        if !failure.victims.is_empty() {
            self.metrics
                .preemption_victims
                .observe(failure.victims.len() as f64);
        }
        let key = pod.key.clone();
        let uid = pod.uid.clone();
        self.nominate(pod, failure.nominated.as_deref());
        let writer = self.writer.clone();
        self.writing.spawn(async move {
            let cause = match writer.report_and_preempt(&tree, &failure).await {
                Ok(()) => UnboundCause::Unschedulable(failure.awaits),
                Err(_) => UnboundCause::WriteFailed,
            };
            Some(Unbound { key, uid, cause })
        });
    }

    /// Sets or clears a pod's nominated node. Pods of lower priority lose their nomination there.
    fn nominate(&mut self, pod: Pod, node: Option<&str>) {
        let key = pod.key.clone();
        if self.snapshot.nomination(&key).map(|host| host.name()) == node {
            return;
        }
        if let Some(host) = node.and_then(|node| self.snapshot.host(node)) {
            let outranked = host
                .nominees
                .iter()
                .filter(|rival| rival.priority < pod.priority);
            let outranked: Vec<_> = outranked.map(|rival| rival.key.clone()).collect();
            for rival in &outranked {
                self.events |= self.snapshot.nominate(rival, None);
            }
        }
        self.events |= self.snapshot.nominate(&key, node.map(|node| (pod, node)));
    }
}

impl Drop for Scheduler {
    /// A replica that is no longer the leader has no pending pods to show.
    fn drop(&mut self) {
        self.metrics.set_pending(&PendingPods::default());
    }
}
