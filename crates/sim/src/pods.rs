//! The simulated kubelet, which runs the pods of all simulated nodes. A pod's status holds all of
//! its state, and each reconcile takes it one step further with `lifecycle`.

mod certificates;
mod consent;
mod containers;
mod dependencies;
mod lifecycle;
mod status;
mod step;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use skeg_client::resources::PODS;
use skeg_client::{Change, DeleteOptions, Entry, Informer, Key, Operation, Result};
use skeg_kinds::net::parse_ip;
use skeg_kinds::simulation::is_left_as_is;
use skeg_object::Str;
use skeg_runtime::{Action, Clock, Controller, EventRecorder, WorkQueue};
use skeg_schema::View;
use skeg_schema::api::core::v1::Pod;
use tokio::time::Instant;

use self::certificates::PodCertificates;
use self::dependencies::Dependencies;
use self::lifecycle::Host;
use crate::Simulator;
use crate::annotations::{Script, record_warnings};
use crate::fleet::{Machine, changes_census};
use crate::pool::Pool;

/// How long a StatefulSet's deleted pod stays after it has stopped. See
/// [`Kubelet::time_to_linger`].
const LINGERING: Duration = Duration::from_millis(300);
/// How long after that its entry in [`Kubelet::lingering`] is dropped.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(10);

struct Kubelet {
    simulator: Simulator,
    recorder: EventRecorder,
    queue: WorkQueue,
    pods: Informer,
    dependencies: Dependencies,
    certificates: PodCertificates,
    /// The pod addresses of each node, by its name.
    pools: Mutex<HashMap<Str, Pool>>,
    /// The pods that wait for a ConfigMap, a Secret, a PVC, a ClusterTrustBundle or a certificate.
    blocked: Mutex<BTreeSet<Key>>,
    /// The pods that are left as they are, because they may be real work.
    refused: Mutex<BTreeSet<Key>>,
    /// When each deleted pod whose name will be used again may be removed, by UID.
    lingering: Mutex<HashMap<Str, Instant>>,
}

pub(crate) async fn run(simulator: Simulator) {
    // A cluster of real nodes pays for none of this.
    simulator.fleet.wait_for_simulated().await;
    simulator.fleet.read_all().await;
    let kubelet = Kubelet {
        recorder: simulator.recorder("kubelet"),
        queue: WorkQueue::default(),
        pods: simulator.informer(PODS),
        dependencies: Dependencies::new(&simulator),
        certificates: PodCertificates::new(&simulator).await,
        simulator,
        pools: Mutex::default(),
        blocked: Mutex::default(),
        refused: Mutex::default(),
        lingering: Mutex::default(),
    };
    let mut controller = Controller::with_queue("simulated-pods", kubelet.queue.clone())
        .watch_with(&kubelet.simulator.fleet.nodes, |change| {
            kubelet.on_node_change(change)
        })
        .watch_with(&kubelet.pods, |change| kubelet.on_pod_change(change));
    let dependencies = kubelet.dependencies.informers().into_iter();
    for needed in dependencies.chain([&kubelet.certificates.requests]) {
        controller = controller.watch_with(needed, |change| {
            let namespace = &change.entry().key.namespace;
            let blocked = kubelet.blocked.lock();
            blocked
                .range(Key::new(namespace, "")..)
                .take_while(|pod| namespace.is_empty() || pod.namespace == namespace)
                .cloned()
                .collect()
        });
    }
    controller.run(|key| kubelet.reconcile(key)).await;
}

impl Kubelet {
    /// A pod that is under way goes ahead of those that have just arrived. Its steps then follow each
    /// other while its tree is still in the cache, however many pods wait.
    fn on_pod_change(&self, change: &Change) -> Vec<Key> {
        let pod = change.entry();
        if pod.node().is_empty() {
            return Vec::new();
        }
        let was_on_node = change
            .old
            .as_ref()
            .is_some_and(|old| !old.node().is_empty());
        if was_on_node {
            self.queue.add_urgent(pod.key.clone());
            return Vec::new();
        }
        vec![pod.key.clone()]
    }

    /// Finds the pods that a change to a node concerns: its own, and those refused because of real
    /// nodes.
    fn on_node_change(&self, change: &Change) -> Vec<Key> {
        let name = &change.entry().key.name;
        if change.new.is_none() {
            self.pools.lock().remove(name);
        }
        let mut keys = Vec::new();
        if changes_census(change) {
            // This brings the fleet's census up to date.
            self.simulator.fleet.machine(name);
            keys.extend(self.refused.lock().iter().cloned());
        }
        if Machine::of(change.old_tree()) != Machine::of(change.new_tree()) {
            keys.extend(self.pods.on_node(name).iter().map(|pod| pod.key.clone()));
        }
        keys
    }

    async fn reconcile(&self, key: Key) -> Result<Action> {
        self.blocked.lock().remove(&key);
        self.refused.lock().remove(&key);
        let Some(entry) = self.pods.get(&key) else {
            return Ok(Action::await_change());
        };
        let machine = self.simulator.fleet.machine(entry.node());
        let Some(machine) =
            machine.filter(|machine| !machine.is_silent && machine.is_ready.is_some())
        else {
            return Ok(Action::await_change());
        };
        if entry.has_finished() {
            return self.remove_if_deleted(&entry).await;
        }
        let is_beside_real = machine.is_reserved || self.simulator.fleet.runs_real_pods();
        // The managers are half of the parse, and matter only where a real kubelet is involved.
        let mut old = if is_beside_real || entry.mentions("\"kubelet\"") {
            entry.tree_with_managers()
        } else {
            entry.tree()
        };
        if is_left_as_is(&old) {
            return Ok(Action::await_change());
        }
        // Nothing in a copy of a cluster is real.
        if !self.simulator.is_in_copy()
            && let Some(why) = consent::refusal(&old, is_beside_real)
        {
            self.recorder.warning(&old, "NotSimulated", why);
            self.refused.lock().insert(key);
            return Ok(Action::await_change());
        }
        old.entry("metadata").remove("managedFields");
        let (script, warnings) = Script::of(&old);
        record_warnings(&self.recorder, &old, warnings);
        let unissued = self.certificates.ask_for(&old).await?;
        let take_addresses = || self.take_addresses(&entry, &machine);
        let host = Host {
            machine: &machine,
            release: self.simulator.connection.release(),
            dependencies: &self.dependencies,
            unissued: &unissued,
            take_addresses: &take_addresses,
        };
        let (pod, step) = lifecycle::advance(&old, &script, &host, Clock::now());
        if step.is_blocked {
            self.blocked.lock().insert(key);
        }
        if !Pod::of(&pod).status().same(Pod::of(&old).status()) {
            self.simulator
                .client
                .submit(PODS, &entry.key, "status", Operation::Update(pod))
                .await?;
        }
        for (reason, message) in step.warnings {
            self.recorder.warning(&old, reason, message);
        }
        for (reason, message) in step.normal_events {
            self.recorder.normal(&old, reason, message);
        }
        Ok(step
            .requeue_at
            .map_or(Action::await_change(), Action::requeue_at))
    }

    /// Removes a finished pod that is being deleted, as a kubelet does once its containers have
    /// stopped.
    async fn remove_if_deleted(&self, pod: &Entry) -> Result<Action> {
        if pod.is_deleted
            && Pod::of(&pod.tree())
                .metadata()
                .deletion_grace_period_seconds()
                .get()
                > 0
        {
            if let Some(time) = self.time_to_linger(pod) {
                return Ok(Action::requeue(time));
            }
            let options = DeleteOptions {
                grace_period_seconds: Some(0),
                ..DeleteOptions::default()
            };
            self.simulator
                .client
                .delete_with(PODS, pod, options)
                .await?;
        }
        Ok(Action::await_change())
    }

    /// How much longer a StatefulSet's deleted pod must stay. `kubectl delete` waits for ever if
    /// the replacement takes the name before kubectl has begun to watch. A real kubelet is too slow
    /// for that to happen.
    fn time_to_linger(&self, pod: &Entry) -> Option<Duration> {
        pod.controller()
            .filter(|owner| owner.kind == "StatefulSet")?;
        let now = Instant::now();
        let mut lingering = self.lingering.lock();
        lingering.retain(|uid, until| *uid == pod.uid || now < *until + FORGOTTEN_AFTER);
        lingering
            .entry(pod.uid.clone())
            .or_insert(now + LINGERING)
            .checked_duration_since(now)
            .filter(|left| !left.is_zero())
    }

    /// Allocates a pod's addresses, at the same offset in each of its node's pod CIDRs. The first
    /// address of a CIDR is the node's own.
    fn take_addresses(&self, pod: &Entry, machine: &Machine) -> Option<Vec<Str>> {
        let first = machine.ranges.first()?;
        let last = machine.ranges.iter().map(|range| range.host_mask()).min()?;
        let mut pools = self.pools.lock();
        let neighbours = self.pods.on_node(pod.node());
        let holders = neighbours
            .iter()
            .filter(|other| !other.has_finished())
            .map(|other| {
                (
                    other.uid.as_str(),
                    parse_ip(other.field("status.podIP")).and_then(|address| first.offset(address)),
                )
            });
        let place = pools
            .entry(pod.node().into())
            .or_default()
            .take(&pod.uid, 2..last, holders)?;
        Some(
            machine
                .ranges
                .iter()
                .map(|range| range.nth(place).to_string().into())
                .collect(),
        )
    }
}
