//! Follows the cluster, decides for one pod at a time, and leaves the writes to tasks, which share
//! their fsyncs.

mod promises;
mod queue;
mod writes;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::select_all;
use futures_util::{FutureExt, StreamExt};
use skeg_client::resources::{NODES, PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, PODS};
use skeg_client::{Change, Connection, Identity, Informer, Key, Recorder, Resource};
use skeg_object::{Str, User, Value};
use skeg_schema::View;
use skeg_schema::api::core::v1 as core;
use tokio::sync::oneshot;
use tokio::task::{JoinError, JoinSet};
use tokio::time::Instant;

use self::queue::Queue;
use self::writes::Writer;
use crate::reasons::Topics;
use crate::snapshot::is_finished;
use crate::snapshot::pod::Pod;
use crate::{Candidate, Failure, Placement, Profile, Snapshot, decide};

const NAME: &str = "default-scheduler";
/// How many pods' writes may be under way.
const MAX_WRITING: usize = 256;
/// How long it decides before it looks at changes again and lets other tasks run.
const STINT: Duration = Duration::from_millis(1);

/// How the writes for a pod ended, unless they bound it.
enum Outcome {
    Pending(Topics),
    Failed,
}

struct Scheduler {
    profile: Profile,
    pods: Informer,
    snapshot: Snapshot,
    queue: Queue,
    /// What has changed since the queue was last told.
    news: Topics,
    writer: Arc<Writer>,
    writing: JoinSet<Option<(Key, Str, Outcome)>>,
    /// The pods whose tasks wait for their volumes.
    waiting: HashMap<Key, oneshot::Sender<Result<(), String>>>,
    random: fastrand::Rng,
}

/// Schedules the pods of `default-scheduler` until it is dropped.
pub async fn run(connection: Connection, profile: Profile) {
    let user = User::new("system:kube-scheduler", &["system:authenticated"]);
    let client = connection.client(Identity {
        user,
        field_manager: "kube-scheduler",
    });
    let informers: Vec<_> = Snapshot::resources()
        .map(|resource| (resource, connection.informer(resource)))
        .collect();
    for (_, informer) in &informers {
        informer.filled().await;
    }
    let streams = informers.iter().map(|&(resource, ref informer)| {
        informer
            .changes()
            .map(move |change| (resource, change))
            .boxed()
    });
    let mut changes = select_all(streams.collect::<Vec<_>>());
    let writer = Arc::new(Writer {
        recorder: Recorder::new(client.clone(), NAME, ""),
        client,
    });
    let (snapshot, queue, news, writing, waiting, random) = Default::default();
    let pods = connection.informer(PODS);
    let mut scheduler = Scheduler {
        profile,
        pods,
        snapshot,
        queue,
        news,
        writer,
        writing,
        waiting,
        random,
    };
    loop {
        // The snapshot shows what a task has written before that task's pod gives up its promises.
        let finished: Vec<_> = std::iter::from_fn(|| scheduler.writing.try_join_next()).collect();
        for writes in finished {
            scheduler.join(writes);
        }
        for (_, informer) in informers.iter() {
            informer.catch_up();
        }
        while let Some(Some((resource, change))) =
            tokio::task::unconstrained(changes.next()).now_or_never()
        {
            scheduler.hear(resource, &change);
        }
        scheduler.work();
        let has_room = scheduler.has_room();
        let retry = scheduler.queue.next_retry();
        tokio::select! {
            biased;
            () = tokio::task::yield_now(), if has_room && scheduler.queue.has_ready() => {}
            Some(writes) = scheduler.writing.join_next() => scheduler.join(writes),
            Some((resource, change)) = changes.next() => scheduler.hear(resource, &change),
            () = tokio::time::sleep_until(retry.unwrap_or_else(Instant::now)), if has_room && retry.is_some() => {}
        }
    }
}

fn is_ours_to_place(tree: &Value) -> bool {
    let metadata = core::Pod::of(tree).metadata();
    let spec = core::Pod::of(tree).spec();
    spec.scheduler_name() == NAME
        && spec.node_name().is_empty()
        && spec.scheduling_gates().is_empty()
        && !metadata.deletion_timestamp().is_set()
        && !is_finished(tree)
}

fn asks_the_same(old: core::Pod<'_>, new: core::Pod<'_>) -> bool {
    old.spec().value() == new.spec().value()
        && old.metadata().labels().same(new.metadata().labels())
        && old
            .status()
            .resource_claim_statuses()
            .same(new.status().resource_claim_statuses())
}

impl Scheduler {
    fn hear(&mut self, resource: &'static Resource, change: &Change) {
        let key = &change.entry().key;
        let tree = change.new_tree();
        let is = |other: &Resource| resource.kind == other.kind;
        if is(PODS) && is_ours_to_place(tree) {
            return self.hear_pending(key, change);
        }
        if is(PODS) && self.queue.contains(key) {
            self.queue.remove(key);
            self.drop_promise(key);
        }
        self.news |= self.snapshot.apply(&resource.kind, key, tree);
        if is(PERSISTENT_VOLUME_CLAIMS) || is(PERSISTENT_VOLUMES) {
            self.check_volumes(|placement| promises::involves(placement, key));
        } else if is(NODES) && tree.is_null() {
            self.check_volumes(|placement| placement.node == key.name);
        }
    }

    fn hear_pending(&mut self, key: &Key, change: &Change) {
        let pod = core::Pod::of(change.new_tree());
        if !self.queue.contains(key) {
            self.queue.add(key.clone(), pod.spec().priority().get());
            let nomination = pod
                .status()
                .nominated_node_name()
                .opt()
                .map(|node| (Pod::new(change.new_tree()), node));
            self.news |= self.snapshot.nominate(key, nomination);
        } else if !asks_the_same(core::Pod::of(change.old_tree()), pod) {
            self.queue.wake(key);
        }
    }

    fn check_volumes(&mut self, is_affected: impl Fn(&Placement) -> bool) {
        for (key, placement) in self
            .snapshot
            .promises
            .iter()
            .filter(|(_, placement)| is_affected(placement))
        {
            let ready = promises::volumes_ready(placement, &self.snapshot);
            if ready != Ok(false)
                && let Some(task) = self.waiting.remove(key)
            {
                task.send(ready.map(drop)).unwrap_or_default();
            }
        }
    }

    fn drop_promise(&mut self, key: &Key) {
        self.waiting.remove(key);
        self.news |=
            (Topics::STORAGE | Topics::DEVICES).when(self.snapshot.promises.remove(key).is_some());
    }

    fn join(&mut self, writes: Result<Option<(Key, Str, Outcome)>, JoinError>) {
        match writes.map_err(JoinError::try_into_panic) {
            Ok(Some(outcome)) => self.finish(outcome),
            // Its pod would stay assumed for ever, so the scheduler starts afresh.
            Err(Ok(panic)) => resume_unwind(panic),
            Ok(None) | Err(Err(_)) => {}
        }
    }

    fn finish(&mut self, (key, uid, outcome): (Key, Str, Outcome)) {
        if !self.queue.contains(&key) || self.pods.get(&key).is_none_or(|pod| pod.uid != uid) {
            return;
        }
        match outcome {
            Outcome::Pending(awaits) => self.queue.park(key, awaits),
            Outcome::Failed => {
                self.drop_promise(&key);
                self.news |= self.snapshot.unplace(&key);
                self.queue.retry(key);
            }
        }
    }

    fn has_room(&self) -> bool {
        self.writing.len() < MAX_WRITING + self.waiting.len()
    }

    fn work(&mut self) {
        let start = Instant::now();
        self.queue.hear(std::mem::take(&mut self.news));
        while self.has_room()
            && start.elapsed() < STINT
            && let Some(key) = self.queue.pop()
        {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.schedule(&key))) {
                skeg_supervisor::report_caught(&*panic);
                tracing::warn!(pod = %key, "scheduling panicked");
                self.queue.retry(key);
            }
        }
        self.queue.hear(std::mem::take(&mut self.news));
    }

    fn schedule(&mut self, key: &Key) {
        // If it is no longer pending, the change that says so is on its way.
        let Some(tree) = self
            .pods
            .get(key)
            .map(|pod| pod.tree())
            .filter(is_ours_to_place)
        else {
            return;
        };
        let candidate = Candidate::new(&tree);
        let decision = decide(&candidate, &self.snapshot, self.profile, &mut self.random);
        let pod = candidate.pod;
        match decision {
            Ok(placement) if promises::is_contested(&placement, &self.snapshot) => {
                self.queue
                    .park(key.clone(), Topics::STORAGE | Topics::DEVICES);
            }
            Ok(placement) => self.place(pod, tree, Arc::new(placement)),
            Err(failure) => self.refuse(pod, tree, failure),
        }
    }

    /// The snapshot has the pod on its node at once, so that the next decision need not wait for
    /// the write.
    fn place(&mut self, pod: Pod, tree: Value, placement: Arc<Placement>) {
        let key = pod.key.clone();
        let uid = pod.uid.clone();
        let writer = self.writer.clone();
        self.news |= self.snapshot.place(pod, &placement.node);
        if !(placement.volumes.is_empty() && placement.devices.is_empty()) {
            self.snapshot
                .promises
                .insert(key.clone(), placement.clone());
        }
        let volumes =
            (!placement.volumes.is_empty())
                .then(oneshot::channel)
                .map(|(sender, receiver)| {
                    self.waiting.insert(key.clone(), sender);
                    receiver
                });
        self.writing.spawn(async move {
            let error = writer.bind(&tree, &placement, volumes).await.err()?;
            // A lost race is tried again at once, and is nothing to report.
            if error.code != 409 {
                drop(
                    writer
                        .report(&tree, "SchedulerError", &error.message, None)
                        .await,
                );
            }
            Some((key, uid, Outcome::Failed))
        });
    }

    fn refuse(&mut self, pod: Pod, tree: Value, failure: Failure) {
        let key = pod.key.clone();
        let uid = pod.uid.clone();
        let writer = self.writer.clone();
        let node = failure.nominated.as_deref();
        if self.snapshot.nomination(&key).map(|host| host.name()) != node {
            let rivals = node
                .and_then(|node| self.snapshot.host(node))
                .into_iter()
                .flat_map(|host| &host.nominees);
            let outranked: Vec<_> = rivals
                .filter(|rival| rival.priority < pod.priority)
                .map(|rival| rival.key.clone())
                .collect();
            for rival in outranked.iter() {
                self.news |= self.snapshot.nominate(rival, None);
            }
            self.news |= self.snapshot.nominate(&key, node.map(|node| (pod, node)));
        }
        self.writing.spawn(async move {
            let written = writer.fail(&tree, &failure).await;
            Some((
                key,
                uid,
                written.map_or(Outcome::Failed, |()| Outcome::Pending(failure.awaits)),
            ))
        });
    }
}
