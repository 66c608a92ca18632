//! A StatefulSet has one pod, with its own name and claims, for each of its ordinals.

mod claims;
mod order;

use std::collections::BTreeMap;
use std::time::Duration;

use skeg_client::resources::{PODS, REVISIONS, STATEFUL_SETS, VOLUME_CLAIMS};
use skeg_client::{Change, DeleteOptions, Entry, Informer, Key, Next, Result};
use skeg_object::{Value, value};
use skeg_schema::api::apps::v1::{StatefulSet, StatefulSetMut};
use skeg_schema::api::core::v1::{PodMut, PodTemplateSpec};

use self::claims::Claims;
use self::order::{Rules, State, Step};
use super::brake::Brake;
use super::history::{History, VERSION_LABEL, Version};
use super::keeper::{Keeper, is_deleted, slow_start, together};
use super::member::{Availability, Member};
use super::{count, metadata, template};
use crate::Context;

const NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";
const INDEX_LABEL: &str = "apps.kubernetes.io/pod-index";
const LONGEST_DELAY: Duration = Duration::from_secs(30);

struct Shared {
    keeper: Keeper,
    revisions: Informer,
    claims: Informer,
    brake: Brake,
}

/// One reconcile of one set.
struct Pass<'a> {
    keeper: &'a Keeper,
    claims: Claims<'a>,
    set: &'a Value,
    rules: Rules,
    history: History,
    pods: BTreeMap<i64, Member>,
    availability: Availability,
}

pub(crate) async fn run(context: Context) {
    let keeper = Keeper::new(&context, "statefulset-controller", STATEFUL_SETS, StatefulSet::schema());
    let (revisions, claims) = (context.informer(REVISIONS), context.informer(VOLUME_CLAIMS));
    let shared = Shared { keeper, revisions, claims, brake: Brake::new(LONGEST_DELAY) };
    let controller = shared.keeper.controller(&[&shared.keeper.pods, &shared.revisions]);
    controller.watch_with(&shared.claims, |change| shared.hear_claim(change)).run(|key| shared.reconcile(key)).await;
}

fn ordinal(set: &Value, pod: &Entry) -> Option<i64> {
    let digits = pod.key.name.strip_prefix(set.name())?.strip_prefix('-')?;
    digits.parse::<u32>().ok().filter(|ordinal| ordinal.to_string() == digits).map(i64::from)
}

fn pod_name(set: &Value, ordinal: i64) -> String {
    format!("{}-{ordinal}", set.name())
}

/// Records how a write to a pod or claim went.
fn announce<T>(keeper: &Keeper, set: &Value, verb: &str, what: &str, outcome: Result<T>) -> Result<()> {
    let deed = format!("{} {what} in StatefulSet {}", verb.to_lowercase(), set.name());
    match &outcome {
        Ok(_) => keeper.recorder.normal(set, &format!("Successful{verb}"), format_args!("{deed} successful")),
        Err(error) => keeper.recorder.warning(set, &format!("Failed{verb}"), format_args!("{deed} failed: {error}")),
    }
    outcome.map(drop)
}

impl Shared {
    /// A pod may be waiting for a claim to go, or need one that went to be made again.
    fn hear_claim(&self, change: &Change) -> Vec<Key> {
        let Key { namespace, name } = &change.entry().key;
        let Some((stem, _)) = name.rsplit_once('-').filter(|_| change.new.is_none()) else { return Vec::new() };
        let sets = stem.match_indices('-').map(|(dash, _)| Key::new(namespace, &stem[dash + 1..]));
        sets.filter(|key| self.keeper.owners.get(key).is_some()).collect()
    }

    async fn reconcile(&self, key: Key) -> Result<Next> {
        let Some(set) = &self.keeper.get(&key) else { return Ok(Next::Never) };
        let (keeper, spec) = (&self.keeper, StatefulSet::of(set).spec());
        let history = History::record(keeper, &self.revisions, set).await?;
        let owned = keeper.claim(set, (PODS, &keeper.pods), |pod| ordinal(set, pod).is_some()).await?;
        let pods = owned.into_iter().filter_map(|pod| Some((ordinal(set, &pod)?, Member::new(pod)))).collect();
        let (rules, availability) = (Rules::of(spec), Availability::new(spec.min_ready_seconds().get()));
        let claims = Claims { keeper, informer: &self.claims, set };
        let pass = Pass { keeper, claims, set, rules, history, pods, availability };
        keeper.wake(set, availability.next(pass.pods.values()));
        let outcome = if is_deleted(set) { Ok(Next::Never) } else { pass.advance(&self.brake).await };
        keeper.report(set, pass.with_status()).await?;
        let is_used =
            |label: &str| label == pass.current().label || pass.pods.values().any(|pod| has_version(pod, label));
        pass.history.trim(keeper, set, is_used).await?;
        outcome
    }
}

fn has_version(pod: &Member, label: &str) -> bool {
    pod.entry.labels()[VERSION_LABEL] == label
}

impl Pass<'_> {
    /// The version that the last finished rollout left.
    fn current(&self) -> &Version {
        self.history.version(StatefulSet::of(self.set).status().current_revision().get())
    }

    async fn advance(&self, brake: &Brake) -> Result<Next> {
        // A claim must belong to its pod before that is deleted, or it would be left behind.
        together(self.pods.iter().map(|(&ordinal, pod)| self.tend(ordinal, &pod.entry)).collect()).await?;
        let state = |pod: &Member| State {
            has_finished: pod.entry.has_finished(),
            is_deleted: pod.entry.is_deleted,
            is_available: self.availability.holds(pod.standing),
            is_up_to_date: self.history.is_up_to_date(&pod.entry),
        };
        let mut steps = self.rules.steps(&self.pods.iter().map(|(&ordinal, pod)| (ordinal, state(pod))).collect());
        let mut next = Next::Never;
        steps.retain(|step| {
            let Step::Replace(ordinal) = step else { return true };
            let delay = brake.hold(self.set, &ordinal.to_string());
            next = next.min(delay.map_or(Next::Never, Next::After));
            delay.is_none()
        });
        let is_creation = |step: &Step| matches!(step, Step::Create(_));
        if steps.iter().any(is_creation) {
            let mut allowed = 0..self.keeper.allowance(self.set, self.rules.ordinals.clone().count());
            steps.retain(|step| !is_creation(step) || allowed.next().is_some());
        }
        slow_start(steps.into_iter().map(|step| self.take(step)).collect()).await.map(|()| next)
    }

    /// Keeps an existing pod's labels and claims in order.
    async fn tend(&self, ordinal: i64, pod: &Entry) -> Result<()> {
        let is_wanted = self.rules.ordinals.contains(&ordinal);
        if is_wanted && !pod.is_deleted && pod.field("status.phase") == "Pending" {
            self.claims.create(ordinal).await?;
        }
        if !pod.is_deleted && pod.labels()[NAME_LABEL] != pod.key.name.as_str() {
            let labels = value!({NAME_LABEL: (&pod.key.name), INDEX_LABEL: (ordinal.to_string())});
            self.keeper.client.set_metadata(PODS, pod, value!({"labels": labels})).await?;
        }
        self.claims.assign(ordinal, pod, is_wanted).await
    }

    async fn take(&self, step: Step) -> Result<()> {
        let client = &self.keeper.client;
        let (verb, ordinal, outcome) = match step {
            Step::Create(ordinal) if self.claims.are_going(ordinal) => return Ok(()),
            Step::Create(ordinal) => {
                self.claims.create(ordinal).await?;
                ("Create", ordinal, self.keeper.create(self.set, PODS, self.pod(ordinal)).await.map(drop))
            }
            Step::Delete(ordinal) | Step::Replace(ordinal) => (
                "Delete",
                ordinal,
                client.delete_with(PODS, &self.pods[&ordinal].entry, DeleteOptions::default()).await,
            ),
        };
        announce(self.keeper, self.set, verb, &format!("Pod {}", pod_name(self.set, ordinal)), outcome)
    }

    fn pod(&self, ordinal: i64) -> Value {
        let set = StatefulSet::of(self.set);
        let (strategy, position) = (set.spec().update_strategy(), ordinal - self.rules.ordinals.start);
        let behind = match strategy.rolling_update().partition().opt() {
            None if strategy.r#type() == "RollingUpdate" => set.status().current_replicas().get(),
            partition => partition.unwrap_or(0),
        };
        let version = if position < behind { self.current() } else { &self.history.latest };
        let (name, template) = (pod_name(self.set, ordinal), PodTemplateSpec::of(&version.template));
        let mut pod = template::pod(self.set, template);
        let mut view = PodMut::of(&mut pod);
        view.metadata().name().set(name.as_str());
        for (key, text) in
            [(NAME_LABEL, name.as_str()), (INDEX_LABEL, &ordinal.to_string()), (VERSION_LABEL, &version.label)]
        {
            view.metadata().labels().insert(key, text);
        }
        view.spec().hostname().set(name);
        view.spec().subdomain().copy_from(set.spec().service_name());
        view.spec().volumes().set(self.claims.volumes(ordinal, template.spec()));
        pod
    }

    fn with_status(&self) -> Value {
        let (spec, pods) = (StatefulSet::of(self.set).spec(), self.pods.values());
        let staying = pods.clone().filter(|pod| !pod.entry.is_deleted);
        let ready = pods.clone().filter(|pod| pod.standing.is_ready && pod.entry.field("status.phase") == "Running");
        let updated = count(staying.clone().filter(|pod| self.history.is_up_to_date(&pod.entry)));
        let is_rolled_out = spec.update_strategy().r#type() == "RollingUpdate"
            && [count(pods), count(ready.clone()), updated] == [spec.replicas().get(); 3];
        let current = if is_rolled_out { &self.history.latest } else { self.current() };
        let is_latest = current.label == self.history.latest.label;
        let mut set = self.set.clone();
        let mut view = StatefulSetMut::of(&mut set);
        let mut status = view.status();
        status.observed_generation().copy_from(metadata(self.set).generation());
        status.collision_count().set(self.history.collisions);
        status.current_revision().set(&current.label);
        status.update_revision().set(&self.history.latest.label);
        status.replicas().set(self.pods.len());
        status.ready_replicas().set(count(ready.clone()));
        status.available_replicas().set(count(ready.filter(|pod| self.availability.holds(pod.standing))));
        status.updated_replicas().set(updated);
        status.current_replicas().set(if is_latest {
            updated
        } else {
            count(staying.filter(|pod| has_version(pod, &current.label)))
        });
        set
    }
}
