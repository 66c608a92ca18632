//! A StatefulSet has one pod, with its own name and claims, for each of its ordinals.

mod claims;
mod order;
mod roster;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use skeg_client::resources::{CONTROLLER_REVISIONS, PERSISTENT_VOLUME_CLAIMS, PODS, STATEFUL_SETS};
use skeg_client::{Change, DeleteOptions, Entry, Informer, Key, Result};
use skeg_object::{Status, Value, value};
use skeg_runtime::Action;
use skeg_schema::api::apps::v1::{StatefulSet, StatefulSetMut};
use skeg_schema::api::core::v1::{PodMut, PodTemplateSpec};

use self::claims::Claims;
use self::order::{Rules, State, Step};
use self::roster::{Basis, Replica, Roster};
use super::history::{History, VERSION_LABEL, Version};
use super::keeper::{Keeper, is_controlled, is_deleted, selector, slow_start, together};
use super::member::{Availability, Member};
use super::{length, metadata, template};
use crate::Context;

const NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";
const INDEX_LABEL: &str = "apps.kubernetes.io/pod-index";

struct Shared {
    keeper: Keeper,
    revisions: Informer,
    claims: Informer,
    rosters: Mutex<HashMap<Key, Roster>>,
    /// For each set, the ordinals whose claims have changed since its last reconcile.
    changed_claims: Mutex<HashMap<Key, BTreeSet<i64>>>,
}

/// One reconcile of one set.
struct Pass<'a> {
    keeper: &'a Keeper,
    claims: Claims<'a>,
    set: &'a Value,
    rules: Rules,
    history: History,
    availability: Availability,
}

pub(crate) async fn run(context: Context) {
    let shared = Shared {
        keeper: Keeper::new(
            &context,
            "statefulset-controller",
            STATEFUL_SETS,
            StatefulSet::schema(),
        ),
        revisions: context.informer(CONTROLLER_REVISIONS),
        claims: context.informer(PERSISTENT_VOLUME_CLAIMS),
        rosters: Mutex::default(),
        changed_claims: Mutex::default(),
    };
    let keeper = &shared.keeper;
    keeper
        .controller(&[&keeper.pods, &shared.revisions])
        .watch_with(&keeper.pods, |change| {
            Vec::from_iter(shared.on_pod_change(change))
        })
        .watch_with(&shared.claims, |change| shared.on_claim_change(change))
        .run(|key| shared.reconcile(key))
        .await;
}

fn ordinal(set: &Value, pod: &Entry) -> Option<i64> {
    let digits = pod.key.name.strip_prefix(set.name())?.strip_prefix('-')?;
    digits
        .parse::<u32>()
        .ok()
        .filter(|ordinal| ordinal.to_string() == digits)
        .map(i64::from)
}

fn has_identity(pod: &Entry) -> bool {
    pod.labels()[NAME_LABEL] == pod.key.name.as_str()
}

fn pod_name(set: &Value, ordinal: i64) -> String {
    format!("{}-{ordinal}", set.name())
}

/// Records how a write to a pod or claim went.
fn announce<T>(
    keeper: &Keeper,
    set: &Value,
    verb: &str,
    what: &str,
    outcome: Result<T>,
) -> Result<()> {
    let deed = format!(
        "{} {what} in StatefulSet {}",
        verb.to_lowercase(),
        set.name()
    );
    match &outcome {
        Ok(_) => keeper.recorder.normal(
            set,
            &format!("Successful{verb}"),
            format_args!("{deed} successful"),
        ),
        Err(error) => keeper.recorder.warning(
            set,
            &format!("Failed{verb}"),
            format_args!("{deed} failed: {error}"),
        ),
    }
    outcome.map(drop)
}

impl Shared {
    /// A pod that was not the set's own may have held one of its names.
    fn on_pod_change(&self, change: &Change) -> Option<Key> {
        let Key { namespace, name } = &change.entry().key;
        let (set, _) = name.rsplit_once('-').filter(|_| change.new.is_none())?;
        self.keeper
            .owners
            .find(namespace, set)
            .map(|set| set.key.clone())
    }

    /// A pod may be waiting for a claim to go, or need one that went to be made again.
    fn on_claim_change(&self, change: &Change) -> Vec<Key> {
        // A claim's name is that of its template, that of the set, and the ordinal. Both names may
        // have dashes.
        let Key { namespace, name } = &change.entry().key;
        let Some((stem, Ok(ordinal))) = name
            .rsplit_once('-')
            .map(|(stem, digits)| (stem, digits.parse()))
        else {
            return Vec::new();
        };
        let mut sets: Vec<_> = stem
            .match_indices('-')
            .map(|(dash, _)| Key::new(namespace, &stem[dash + 1..]))
            .collect();
        sets.retain(|key| self.keeper.owners.get(key).is_some());
        for set in &sets {
            self.changed_claims
                .lock()
                .entry(set.clone())
                .or_default()
                .insert(ordinal);
        }
        if change.new.is_none() {
            sets
        } else {
            Vec::new()
        }
    }

    async fn reconcile(&self, key: Key) -> Result<Action> {
        let roster = self.rosters.lock().remove(&key).unwrap_or_default();
        let changed_claims = self.changed_claims.lock().remove(&key).unwrap_or_default();
        let Some(set) = &self.keeper.get(&key) else {
            return Ok(Action::await_change());
        };
        let keeper = &self.keeper;
        let spec = StatefulSet::of(set).spec();
        let pass = Pass {
            keeper,
            claims: Claims {
                keeper,
                informer: &self.claims,
                set,
            },
            set,
            rules: Rules::of(spec),
            history: History::record(keeper, &self.revisions, set).await?,
            availability: Availability::new(spec.min_ready_seconds().get()),
        };
        let mut roster = roster.based_on(pass.basis());
        pass.claim_pods(&mut roster).await?;
        pass.look_again(&mut roster, changed_claims);
        let advanced = if is_deleted(set) {
            Ok(())
        } else {
            pass.advance(&roster).await
        };
        keeper.report(set, pass.with_status(&roster)).await?;
        advanced?;
        let has_version = |label: &str| {
            roster
                .replicas
                .values()
                .any(|it| it.pod.entry.labels()[VERSION_LABEL] == label)
        };
        pass.history
            .trim(keeper, set, |label| {
                label == pass.current().label || has_version(label)
            })
            .await?;
        self.rosters.lock().insert(key, roster);
        Ok(Action::await_change())
    }
}

impl Pass<'_> {
    /// The version that the last finished rollout left.
    fn current(&self) -> &Version {
        self.history
            .version(StatefulSet::of(self.set).status().current_revision().get())
    }

    fn basis(&self) -> Basis {
        Basis {
            uid: self.set.uid().into(),
            generation: metadata(self.set).generation().get(),
            current_version: self.current().label.clone(),
            latest_versions: self.history.equivalents.clone(),
        }
    }

    /// Adopts and releases pods, and brings the roster up to date with those that the set then has.
    async fn claim_pods(&self, roster: &mut Roster) -> Result<()> {
        let Some(selector) = selector(self.set) else {
            return Ok(());
        };
        let belongs = |pod: &Entry| ordinal(self.set, pod).is_some() && pod.matches(&selector);
        let mut moving = self.keeper.pods.orphans(self.set.namespace());
        moving.retain(|orphan| !orphan.is_deleted && belongs(orphan));
        moving.extend(self.update(roster, belongs));
        if !moving.is_empty() && !is_deleted(self.set) {
            self.keeper
                .transfer(self.set, PODS, &moving, belongs)
                .await?;
            self.update(roster, belongs);
        }
        Ok(())
    }

    /// Gives the changed pods that the set controls, and that do not belong to it.
    fn update(&self, roster: &mut Roster, belongs: impl Fn(&Entry) -> bool) -> Vec<Arc<Entry>> {
        let (outdated, mut fresh) = roster.replace(self.keeper.pods.owned_by(self.set.uid()));
        for pod in outdated.iter().filter(|pod| is_controlled(pod, self.set)) {
            roster
                .replicas
                .remove(&ordinal(self.set, pod).unwrap_or(-1));
        }
        fresh.retain(|pod| is_controlled(pod, self.set));
        for pod in fresh.extract_if(.., |pod| belongs(pod)) {
            roster.replicas.extend(
                ordinal(self.set, &pod).map(|ordinal| (ordinal, self.replica(ordinal, pod))),
            );
        }
        fresh
    }

    /// For what changes without its pod: claims, and availability as time passes.
    fn look_again(&self, roster: &mut Roster, mut ordinals: BTreeSet<i64>) {
        let is_warming_up =
            |replica: &Replica| replica.pod.standing.is_ready && !replica.state.is_available;
        let warming_up = || {
            roster
                .replicas
                .iter()
                .filter(|(_, replica)| is_warming_up(replica))
        };
        self.keeper.wake(
            self.set,
            self.availability
                .next(warming_up().map(|(_, replica)| &replica.pod)),
        );
        ordinals.extend(
            warming_up()
                .filter(|(_, it)| self.availability.holds(it.pod.standing))
                .map(|(ordinal, _)| ordinal),
        );
        for ordinal in ordinals {
            if let Some(replica) = roster.replicas.get_mut(&ordinal) {
                *replica = self.replica(ordinal, replica.pod.entry.clone());
            }
        }
    }

    fn replica(&self, ordinal: i64, entry: Arc<Entry>) -> Replica {
        let is_wanted = self.rules.ordinals.contains(&ordinal);
        let is_misshapen =
            is_wanted && !(has_identity(&entry) && self.claims.are_mounted(ordinal, &entry));
        let phase = entry.field("status.phase");
        let pod = Member::new(entry.clone());
        let has_misowned_claims = !self.claims.to_assign(ordinal, &entry, is_wanted).is_empty();
        let is_pending = phase == "Pending" && !entry.is_deleted;
        let state = State {
            has_finished: entry.has_finished(),
            is_deleted: entry.is_deleted,
            is_running: phase == "Running",
            is_available: self.availability.holds(pod.standing),
            is_up_to_date: self.history.is_up_to_date(&entry),
            lacks_claims: is_pending && (has_misowned_claims || self.claims.are_missing(ordinal)),
            needs_mending: is_misshapen || has_misowned_claims,
            has_endangered_claims: !self.claims.to_spare(ordinal, &entry, is_wanted).is_empty(),
        };
        Replica {
            pod,
            state,
            is_current: entry.labels()[VERSION_LABEL] == self.current().label.as_str(),
        }
    }

    async fn advance(&self, roster: &Roster) -> Result<()> {
        let pod = |ordinal: i64| &*roster.replicas[&ordinal].pod.entry;
        // Sparing a claim waits for nothing, as its owner could go at any time.
        for (&ordinal, _) in roster
            .replicas
            .iter()
            .filter(|(_, replica)| replica.state.has_endangered_claims)
        {
            let is_wanted = self.rules.ordinals.contains(&ordinal);
            self.claims
                .write(self.claims.to_spare(ordinal, pod(ordinal), is_wanted))
                .await?;
        }
        let mut plan = self.rules.plan(&roster.replicas, |replica| replica.state);
        let is_creation = |step: &Step| matches!(step, Step::Create(_));
        if plan.repairs.iter().any(is_creation) {
            let size = length(self.rules.ordinals.end - self.rules.ordinals.start);
            let mut allowed = 0..self.keeper.allowance(self.set, size);
            plan.repairs
                .retain(|step| !is_creation(step) || allowed.next().is_some());
        }
        let take = async |step| match step {
            Step::Create(ordinal) => self.create(ordinal).await,
            Step::CreateClaims(ordinal) => {
                self.claims.create(ordinal).await?;
                self.claims
                    .write(self.claims.to_assign(ordinal, pod(ordinal), true))
                    .await
            }
            Step::Mend(ordinal) => self.mend(ordinal, pod(ordinal)).await,
            Step::Delete(ordinal) => self.delete(pod(ordinal)).await,
        };
        for batch in plan
            .repairs
            .chunk_by(|one, other| self.rules.batch_of(*one) == self.rules.batch_of(*other))
        {
            together(batch.iter().copied().map(&take).collect()).await?;
        }
        // A claim must belong to its pod before that is deleted, or it would be left behind.
        let surplus = plan
            .deletions
            .iter()
            .copied()
            .filter(|ordinal| !self.rules.ordinals.contains(ordinal));
        let condemned: BTreeSet<i64> = plan.condemned.into_iter().chain(surplus).collect();
        let handovers = condemned
            .into_iter()
            .map(|it| self.claims.write(self.claims.to_assign(it, pod(it), false)));
        together(handovers.collect()).await?;
        slow_start(
            plan.deletions
                .into_iter()
                .map(Step::Delete)
                .map(&take)
                .collect(),
        )
        .await
    }

    async fn create(&self, ordinal: i64) -> Result<()> {
        if self.claims.are_going(ordinal) {
            return Ok(());
        }
        self.claims.create(ordinal).await?;
        let name = pod_name(self.set, ordinal);
        let outcome = self.keeper.create(self.set, PODS, self.pod(ordinal)).await;
        announce(
            self.keeper,
            self.set,
            "Create",
            &format!("Pod {name}"),
            outcome,
        )?;
        match self.keeper.pods.find(self.set.namespace(), &name) {
            Some(pod) => {
                self.claims
                    .write(self.claims.to_assign(ordinal, &pod, true))
                    .await
            }
            None => Ok(()),
        }
    }

    async fn mend(&self, ordinal: i64, pod: &Entry) -> Result<()> {
        let is_mounted = self.claims.are_mounted(ordinal, pod);
        if !is_mounted {
            self.claims.create(ordinal).await?;
        }
        self.claims
            .write(self.claims.to_assign(ordinal, pod, true))
            .await?;
        if !is_mounted {
            // Its data is elsewhere than in the set's claims, so only the user may decide to
            // replace it.
            let refusal = Status::bad_request(
                "its volumes are not those of volumeClaimTemplates, and cannot be changed",
            );
            return announce::<()>(
                self.keeper,
                self.set,
                "Update",
                &format!("Pod {}", pod.key.name),
                Err(refusal),
            );
        }
        if !has_identity(pod) {
            let labels = value!({NAME_LABEL: (&pod.key.name), INDEX_LABEL: (ordinal.to_string())});
            self.keeper
                .client
                .set_metadata(PODS, pod, value!({"labels": labels}))
                .await?;
        }
        Ok(())
    }

    async fn delete(&self, pod: &Entry) -> Result<()> {
        let outcome = self
            .keeper
            .client
            .delete_with(PODS, pod, DeleteOptions::default())
            .await;
        announce(
            self.keeper,
            self.set,
            "Delete",
            &format!("Pod {}", pod.key.name),
            outcome,
        )
    }

    fn pod(&self, ordinal: i64) -> Value {
        let set = StatefulSet::of(self.set);
        let strategy = set.spec().update_strategy();
        let position = ordinal - self.rules.ordinals.start;
        let behind = match strategy.rolling_update().partition().opt() {
            None if strategy.r#type() == "RollingUpdate" => set.status().current_replicas().get(),
            partition => partition.unwrap_or(0),
        };
        let version = if position < behind {
            self.current()
        } else {
            &self.history.latest
        };
        let name = pod_name(self.set, ordinal);
        let template = PodTemplateSpec::of(&version.template);
        let mut pod = template::pod(self.set, template);
        let mut view = PodMut::of(&mut pod);
        view.metadata().name().set(name.as_str());
        for (key, text) in [
            (NAME_LABEL, name.as_str()),
            (INDEX_LABEL, &ordinal.to_string()),
            (VERSION_LABEL, &version.label),
        ] {
            view.metadata().labels().insert(key, text);
        }
        view.spec().hostname().set(name);
        view.spec().subdomain().copy_from(set.spec().service_name());
        view.spec()
            .volumes()
            .set(self.claims.volumes(ordinal, template.spec()));
        pod
    }

    fn with_status(&self, roster: &Roster) -> Value {
        let spec = StatefulSet::of(self.set).spec();
        let [mut ready, mut available, mut current, mut updated] = [0; 4];
        for Replica {
            pod,
            state,
            is_current,
        } in roster.replicas.values()
        {
            ready += i64::from(state.is_running && pod.standing.is_ready);
            available += i64::from(state.is_running && state.is_available);
            current += i64::from(!state.is_deleted && *is_current);
            updated += i64::from(!state.is_deleted && state.is_up_to_date);
        }
        let is_rolled_out = spec.update_strategy().r#type() == "RollingUpdate"
            && [roster.replicas.len() as i64, ready, updated] == [spec.replicas().get(); 3];
        let current_version = if is_rolled_out {
            &self.history.latest
        } else {
            self.current()
        };
        let is_latest = current_version.label == self.history.latest.label;
        let mut set = self.set.clone();
        let mut view = StatefulSetMut::of(&mut set);
        let mut status = view.status();
        status
            .observed_generation()
            .copy_from(metadata(self.set).generation());
        status.collision_count().set(self.history.collisions);
        status.current_revision().set(&current_version.label);
        status.update_revision().set(&self.history.latest.label);
        status.replicas().set(roster.replicas.len());
        status.ready_replicas().set(ready);
        status.available_replicas().set(available);
        status.updated_replicas().set(updated);
        status
            .current_replicas()
            .set(if is_latest { updated } else { current });
        set
    }
}
