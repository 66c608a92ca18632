//! The device taint eviction controller. It deletes the pods that use a device with a `NoExecute`
//! taint, from its ResourceSlice or from a DeviceTaintRule, and reports the progress on each rule.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use skeg_client::resources::{DEVICE_TAINT_RULES, PODS, RESOURCE_CLAIMS, RESOURCE_SLICES};
use skeg_client::{Change, DeleteOptions, Entry, Informer, Key, Result, unless_gone};
use skeg_kinds::conditions::{self, Condition};
use skeg_kinds::devices::{ConsumerKind, is_reserved_for};
use skeg_kinds::taints::{device_taint_of, tolerates};
use skeg_object::{Str, Time, Value, value};
use skeg_release::Minor;
use skeg_runtime::{Action, Clock, Controller, EventRecorder, WorkQueue};
use skeg_schema::View;
use skeg_schema::api::meta::v1 as meta;
use skeg_schema::api::resource::v1::{
    DeviceRequestAllocationResult, DeviceTaint, DeviceTaintRule, ResourceClaim, ResourceSlice,
};

use crate::Context;
use crate::nodes::mark_disrupted;
use crate::pod_group_protection::active_pods_of;
use crate::util::metadata;

const NO_EXECUTE: &str = "NoExecute";
const IN_PROGRESS: &str = "EvictionInProgress";

struct DeviceTaintEviction<'a> {
    context: &'a Context,
    recorder: EventRecorder,
    claims: Informer,
    slices: Informer,
    rules: Informer,
    pods: Informer,
    /// The rules whose status is to be reconciled.
    rule_queue: WorkQueue,
    /// How many pods have been evicted for each rule, by its UID.
    evicted: Mutex<HashMap<Str, usize>>,
}

pub(crate) async fn run(context: Context) {
    let this = DeviceTaintEviction {
        context: &context,
        recorder: context.recorder(context.name),
        claims: context.informer(RESOURCE_CLAIMS),
        slices: context.informer(RESOURCE_SLICES),
        rules: context.informer(DEVICE_TAINT_RULES),
        pods: context.informer(PODS),
        rule_queue: WorkQueue::default(),
        evicted: Mutex::default(),
    };
    let all_claims_if_it_evicts = |change: &Change| {
        if change.is_removal() || !change.entry().mentions(NO_EXECUTE) {
            return Vec::new();
        }
        let claims = this.claims.all();
        claims.iter().map(|claim| claim.key.clone()).collect()
    };
    let for_claims = Controller::new("device-taint-eviction-controller")
        .watch(&this.claims)
        .watch_with(&this.slices, all_claims_if_it_evicts)
        .watch_with(&this.rules, all_claims_if_it_evicts)
        .watch_with(&this.pods, |change| this.claims_of_new_pod(change));
    let for_rules = Controller::with_queue("device-taint-rules", this.rule_queue.clone())
        .watch_with(&this.rules, |change| {
            if change.is_removal() {
                this.evicted.lock().remove(&change.entry().uid);
            }
            vec![change.entry().key.clone()]
        });
    tokio::join!(
        for_claims.run(|key| this.reconcile_claim(key)),
        for_rules.run(|key| this.reconcile_rule(key))
    );
}

fn results(claim: &Value) -> impl Iterator<Item = DeviceRequestAllocationResult<'_>> {
    let allocation = ResourceClaim::of(claim).status().allocation();
    allocation.devices().results().iter()
}

fn device_of(result: DeviceRequestAllocationResult<'_>) -> [&str; 3] {
    [result.driver(), result.pool(), result.device()].map(|part| part.get())
}

/// When a taint would evict the users of an allocated device if its effect were `NoExecute`, or
/// `None` if they tolerate it for ever.
fn eviction_time(
    taint: DeviceTaint<'_>,
    result: DeviceRequestAllocationResult<'_>,
) -> Option<Time> {
    /// Keeps a deadline within what the clock can count.
    const LONGEST_TOLERATION: i64 = 100 * 365 * 24 * 3600;
    let mut evicting = taint.to_value();
    evicting.set("effect", NO_EXECUTE);
    let mut seconds = Vec::new();
    for toleration in result.tolerations() {
        // A toleration without an effect lets a device be allocated, but does not stop an eviction.
        if toleration.effect() == NO_EXECUTE
            && tolerates(toleration.cast(), DeviceTaint::of(&evicting).cast())
        {
            seconds.push(toleration.toleration_seconds().opt()?);
        }
    }
    let seconds = seconds.into_iter().min().unwrap_or(0);
    let added = taint.time_added().opt().unwrap_or_else(Clock::now);
    Some(added.plus_seconds(seconds.clamp(0, LONGEST_TOLERATION)))
}

/// When a rule's taint would evict a claim's pods, if it ever would.
fn eviction_time_by_rule(rule: &Value, claim: &Value) -> Option<Time> {
    let spec = DeviceTaintRule::of(rule).spec();
    results(claim)
        .filter_map(|result| eviction_time(device_taint_of(spec, device_of(result))?, result))
        .min()
}

fn evicts(rule: &Value) -> bool {
    DeviceTaintRule::of(rule).spec().taint().effect() == NO_EXECUTE
}

impl DeviceTaintEviction<'_> {
    /// A claim is reserved for a pod before that has its node, and only then can it be evicted.
    fn claims_of_new_pod(&self, change: &Change) -> Vec<Key> {
        let pod = change.entry();
        let was_bound = change
            .old
            .as_ref()
            .is_some_and(|old| !old.node().is_empty());
        if was_bound
            || pod.node().is_empty()
            || !pod.mentions_any(&["resourceClaims", "extendedResourceClaimStatus"])
        {
            return Vec::new();
        }
        let nearby = self.claims.in_namespace(&pod.key.namespace);
        let reserved = nearby
            .iter()
            .filter(|claim| claim.mentions_any(&[&pod.uid, "podgroups"]));
        reserved.map(|claim| claim.key.clone()).collect()
    }

    /// The pods that run with a claim, and are not being deleted.
    fn users_of(&self, claim: &Value) -> Vec<Arc<Entry>> {
        let mut pods = Vec::new();
        for consumer in ResourceClaim::of(claim).status().reserved_for() {
            let key = Key::new(claim.namespace(), consumer.name().get());
            match ConsumerKind::of(consumer) {
                Some(ConsumerKind::Pod) => pods.extend(self.pods.get(&key)),
                Some(ConsumerKind::PodGroup) => pods.extend(active_pods_of(&self.pods, &key)),
                None => {}
            }
        }
        pods.retain(|pod| {
            !pod.is_deleted && !pod.node().is_empty() && is_reserved_for(claim, &pod.tree())
        });
        pods
    }

    /// When the taints in ResourceSlices evict a claim's pods, if they ever do.
    fn eviction_time_by_slices(&self, claim: &Value) -> Option<Time> {
        let slices = self.slices.all();
        let mut times = Vec::new();
        for tainted in slices.iter().filter(|slice| slice.mentions(NO_EXECUTE)) {
            let tainted = tainted.tree();
            let spec = ResourceSlice::of(&tainted).spec();
            let pool = [spec.driver().get(), spec.pool().name().get()];
            let is_in_pool = |result: &_| device_of(*result)[..2] == pool;
            if !results(claim).any(|result| is_in_pool(&result)) || is_outdated(&tainted, &slices) {
                continue;
            }
            for result in results(claim).filter(is_in_pool) {
                let devices = spec.devices().iter();
                let own = devices.filter(|device| device.name().same(result.device()));
                let taints = own.flat_map(|device| device.taints());
                let evicting = taints.filter(|taint| taint.effect() == NO_EXECUTE);
                times.extend(evicting.filter_map(|taint| eviction_time(taint, result)));
            }
        }
        times.into_iter().min()
    }

    async fn reconcile_claim(&self, key: Key) -> Result<Action> {
        let claim = self
            .claims
            .get(&key)
            .map(|claim| claim.tree())
            .unwrap_or_default();
        let mut rules = Vec::new();
        for rule in self.rules.all() {
            let tree = rule.tree();
            if evicts(&tree) {
                // Whatever has become of the claim may change the rule's count of pods.
                self.rule_queue.add(rule.key.clone());
                rules.extend(eviction_time_by_rule(&tree, &claim).map(|time| (time, rule)));
            }
        }
        let pods = self.users_of(&claim);
        if pods.is_empty() {
            return Ok(Action::await_change());
        }
        let times = rules.iter().map(|(time, _)| *time);
        match times.chain(self.eviction_time_by_slices(&claim)).min() {
            None => return Ok(Action::await_change()),
            Some(time) if time > Clock::now() => return Ok(Action::requeue_at(time)),
            Some(_) => {}
        }
        for pod in pods {
            self.evict(&pod).await?;
            for (_, rule) in &rules {
                *self.evicted.lock().entry(rule.uid.clone()).or_default() += 1;
                self.rule_queue.add(rule.key.clone());
            }
        }
        Ok(Action::await_change())
    }

    async fn evict(&self, entry: &Entry) -> Result<()> {
        let client = &self.context.client;
        let mut pod = entry.tree();
        self.recorder
            .normal(&pod, "DeviceTaintManagerEviction", "Marking for deletion");
        let message = "Device Taint manager: deleting due to NoExecute taint";
        mark_disrupted(&mut pod, "DeletionByDeviceTaintManager", message);
        unless_gone(client.update_status(PODS, pod).await)?;
        client
            .delete_with(PODS, entry, DeleteOptions::default())
            .await
    }

    /// Keeps a rule's `EvictionInProgress` condition. A rule that does not evict is told once for
    /// each generation what it would do if it did.
    async fn reconcile_rule(&self, key: Key) -> Result<Action> {
        let has_status = self.context.connection.release().is_at_least(Minor::V1_35);
        let Some(entry) = self.rules.get(&key).filter(|_| has_status) else {
            return Ok(Action::await_change());
        };
        let mut rule = entry.tree();
        let generation = metadata(&rule).generation().get();
        let old = conditions::find(&rule, IN_PROGRESS)
            .cloned()
            .unwrap_or_default();
        let is_current = meta::Condition::of(&old).observed_generation().get() == generation;
        if !evicts(&rule) && is_current {
            return Ok(Action::await_change());
        }
        let mut pods = BTreeSet::new();
        for claim in self.claims.all() {
            let claim = claim.tree();
            if eviction_time_by_rule(&rule, &claim).is_some() {
                pods.extend(self.users_of(&claim).iter().map(|pod| pod.key.clone()));
            }
        }
        let pending = pods.len();
        let evicted = self.evicted.lock().get(&entry.uid).copied().unwrap_or(0);
        let progress = format!("Pods to evict: {pending}. Pods evicted: {evicted}.");
        let forecast = format!("Pods that the effect NoExecute would evict: {pending}.");
        let (holds, reason, message) = match (evicts(&rule), pending, evicted) {
            (false, ..) => (false, "NoEffect", &forecast),
            (true, 0, 0) => (false, "NotStarted", &progress),
            (true, 0, _) => (false, "Completed", &progress),
            (true, ..) => (true, "PodsPendingEviction", &progress),
        };
        let condition = Condition {
            kind: IN_PROGRESS,
            holds,
            reason,
            message,
        };
        let new = condition.set_observing(&mut rule, Clock::now());
        if new != old {
            let patch =
                value!({"metadata": {"uid": (&entry.uid)}, "status": {"conditions": [new]}});
            let resource = self.context.served(DEVICE_TAINT_RULES).await?;
            unless_gone(
                self.context
                    .client
                    .patch(&resource, &key, "status", patch)
                    .await,
            )?;
        }
        Ok(Action::await_change())
    }
}

/// Whether one of `slices` has a later generation of this slice's pool.
fn is_outdated(slice: &Value, slices: &[Arc<Entry>]) -> bool {
    let spec = ResourceSlice::of(slice).spec();
    let related = slices
        .iter()
        .filter(|other| other.mentions(spec.pool().name().get()));
    related.map(|other| other.tree()).any(|other| {
        let other = ResourceSlice::of(&other).spec();
        other.driver().same(spec.driver())
            && other.pool().name().same(spec.pool().name())
            && other.pool().generation().get() > spec.pool().generation().get()
    })
}
