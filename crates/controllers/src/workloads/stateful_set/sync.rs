//! One reconcile of one StatefulSet: it claims the pods, takes the steps that `order` allows, and
//! writes the status.

use std::collections::BTreeSet;
use std::sync::Arc;

use skeg_client::resources::PODS;
use skeg_client::{DeleteOptions, Entry, Informer, Result};
use skeg_object::{Status, Value, value};
use skeg_schema::api::apps::v1::{StatefulSet, StatefulSetMut};
use skeg_schema::api::core::v1::{PodMut, PodTemplateSpec};

use super::claims::Claims;
use super::identity::{INDEX_LABEL, NAME_LABEL, has_identity, ordinal, pod_name, record_write};
use super::order::{Rules, State, Step};
use super::pod_cache::{Basis, PodCache, Replica};
use crate::util::{is_deleted, metadata, write_all};
use crate::workloads::control::WorkloadControl;
use crate::workloads::controller_ref::{is_controlled_by, selector};
use crate::workloads::history::{History, VERSION_LABEL, Version};
use crate::workloads::pod_control::slow_start_batch;
use crate::workloads::pod_summary::{Availability, ControlledPod};
use crate::workloads::{length, template};

pub(super) struct SetSync<'a> {
    control: &'a WorkloadControl,
    claims: Claims<'a>,
    set: &'a Value,
    rules: Rules,
    history: History,
    availability: Availability,
}

impl<'a> SetSync<'a> {
    pub(super) fn new(
        control: &'a WorkloadControl,
        claims: &'a Informer,
        set: &'a Value,
        history: History,
    ) -> Self {
        let spec = StatefulSet::of(set).spec();
        Self {
            control,
            claims: Claims {
                control,
                informer: claims,
                set,
            },
            set,
            rules: Rules::of(spec, control.release),
            history,
            availability: Availability::new(spec.min_ready_seconds().get()),
        }
    }

    /// Reconciles the set, and returns the cache for the next time. `changed_claims` are the
    /// ordinals whose PVCs have changed since the cache was made.
    pub(super) async fn run(
        &self,
        cache: PodCache,
        changed_claims: BTreeSet<i64>,
    ) -> Result<PodCache> {
        let mut cache = cache.based_on(self.basis());
        self.claim_pods(&mut cache).await?;
        self.refresh_unchanged_pods(&mut cache, changed_claims);
        let mut outcome = Ok(());
        if !is_deleted(self.set) {
            outcome = self.take_steps(&cache).await;
        }
        self.control
            .update_status(self.set, self.with_status(&cache))
            .await?;
        outcome?;
        let is_in_use = |label: &str| {
            let mut replicas = cache.replicas.values();
            label == self.current().label
                || replicas.any(|replica| replica.pod.entry.labels()[VERSION_LABEL] == label)
        };
        self.history
            .truncate(self.control, self.set, is_in_use)
            .await?;
        Ok(cache)
    }

    /// The `currentRevision`: the version that the last finished rollout left.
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

    /// Adopts and releases pods, and updates the cache with those that the set then has.
    async fn claim_pods(&self, cache: &mut PodCache) -> Result<()> {
        let Some(selector) = selector(self.set) else {
            return Ok(());
        };
        let belongs = |pod: &Entry| ordinal(self.set, pod).is_some() && pod.matches(&selector);
        let mut moving = self.control.pods.orphans(self.set.namespace());
        moving.retain(|orphan| !orphan.is_deleted && belongs(orphan));
        moving.extend(self.update_cache(cache, belongs));
        if !moving.is_empty() && !is_deleted(self.set) {
            let refs = &self.control.controller_refs;
            refs.adopt_or_release(self.set, PODS, &moving, belongs)
                .await?;
            self.update_cache(cache, belongs);
        }
        Ok(())
    }

    /// Puts the pods that have changed into the cache. Returns those among them that the set
    /// controls but must release.
    fn update_cache(
        &self,
        cache: &mut PodCache,
        belongs: impl Fn(&Entry) -> bool,
    ) -> Vec<Arc<Entry>> {
        let (outdated, mut fresh) = cache.replace(self.control.pods.owned_by(self.set.uid()));
        for pod in outdated {
            if is_controlled_by(&pod, self.set)
                && let Some(ordinal) = ordinal(self.set, &pod)
            {
                cache.replicas.remove(&ordinal);
            }
        }
        fresh.retain(|pod| is_controlled_by(pod, self.set));
        for pod in fresh.extract_if(.., |pod| belongs(pod)) {
            if let Some(ordinal) = ordinal(self.set, &pod) {
                cache.replicas.insert(ordinal, self.replica(ordinal, pod));
            }
        }
        fresh
    }

    /// Updates the cache for what can change while a pod does not: the PVCs of `ordinals`, and a
    /// ready pod's availability as time passes.
    fn refresh_unchanged_pods(&self, cache: &mut PodCache, mut ordinals: BTreeSet<i64>) {
        let mut warming_up = Vec::new();
        for (&ordinal, replica) in &cache.replicas {
            if replica.pod.summary.is_ready && !replica.state.is_available {
                warming_up.push(&replica.pod);
                if self.availability.is_available(replica.pod.summary) {
                    ordinals.insert(ordinal);
                }
            }
        }
        self.control
            .requeue(self.set, self.availability.next_requeue(warming_up));
        for ordinal in ordinals {
            if let Some(replica) = cache.replicas.get_mut(&ordinal) {
                *replica = self.replica(ordinal, replica.pod.entry.clone());
            }
        }
    }

    fn replica(&self, ordinal: i64, entry: Arc<Entry>) -> Replica {
        let is_wanted = self.rules.ordinals.contains(&ordinal);
        let has_wrong_identity =
            is_wanted && !(has_identity(&entry) && self.claims.are_mounted(ordinal, &entry));
        let phase = entry.field("status.phase");
        let pod = ControlledPod::new(entry.clone());
        let has_misowned_claims = !self.claims.to_assign(ordinal, &entry, is_wanted).is_empty();
        let is_pending = phase == "Pending" && !entry.is_deleted;
        let state = State {
            has_finished: entry.has_finished(),
            is_deleted: entry.is_deleted,
            is_running: phase == "Running",
            is_available: self.availability.is_available(pod.summary),
            is_up_to_date: self.history.is_up_to_date(&entry),
            lacks_claims: is_pending && (has_misowned_claims || self.claims.are_missing(ordinal)),
            needs_mending: has_wrong_identity || has_misowned_claims,
            has_endangered_claims: !self.claims.to_spare(ordinal, &entry, is_wanted).is_empty(),
        };
        Replica {
            pod,
            state,
            is_current: entry.labels()[VERSION_LABEL] == self.current().label.as_str(),
        }
    }

    async fn take_steps(&self, cache: &PodCache) -> Result<()> {
        let pod = |ordinal: i64| &*cache.replicas[&ordinal].pod.entry;
        // Saving a PVC from its owner waits for no order, as that owner could be deleted at any
        // time.
        for (&ordinal, replica) in &cache.replicas {
            if replica.state.has_endangered_claims {
                let is_wanted = self.rules.ordinals.contains(&ordinal);
                let spared = self.claims.to_spare(ordinal, pod(ordinal), is_wanted);
                self.claims.write(spared).await?;
            }
        }
        let mut plan = self.rules.plan(&cache.replicas, |replica| replica.state);
        let is_creation = |step: &Step| matches!(step, Step::Create(_));
        if plan.repairs.iter().any(is_creation) {
            let size = length(self.rules.ordinals.end - self.rules.ordinals.start);
            let mut allowed = 0..self.control.pod_control.allowed_creations(self.set, size);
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
            Step::Update(ordinal) => self.update_pod(ordinal, pod(ordinal)).await,
            Step::Delete(ordinal) => self.delete(pod(ordinal)).await,
        };
        for batch in plan
            .repairs
            .chunk_by(|one, other| self.rules.batch_of(*one) == self.rules.batch_of(*other))
        {
            write_all(batch.iter().copied().map(&take).collect()).await?;
        }
        // A pod must own its PVCs before it is deleted, or they would be left behind.
        let surplus = plan
            .deletions
            .iter()
            .copied()
            .filter(|ordinal| !self.rules.ordinals.contains(ordinal));
        let condemned: BTreeSet<i64> = plan.condemned.into_iter().chain(surplus).collect();
        let handovers = condemned.into_iter().map(|ordinal| {
            self.claims
                .write(self.claims.to_assign(ordinal, pod(ordinal), false))
        });
        write_all(handovers.collect()).await?;
        let deletions = plan.deletions.into_iter().map(Step::Delete).map(&take);
        slow_start_batch(deletions.collect()).await
    }

    /// Creates a pod's PVCs and then the pod, like upstream's `CreateStatefulPod`.
    async fn create(&self, ordinal: i64) -> Result<()> {
        if self.claims.are_going(ordinal) {
            return Ok(());
        }
        self.claims.create(ordinal).await?;
        let name = pod_name(self.set, ordinal);
        let pod_control = &self.control.pod_control;
        let outcome = pod_control
            .create_pod_without_event(self.set, self.pod(ordinal))
            .await;
        record_write(
            self.control,
            self.set,
            "Create",
            &format!("Pod {name}"),
            outcome,
        )?;
        match self.control.pods.find(self.set.namespace(), &name) {
            Some(pod) => {
                self.claims
                    .write(self.claims.to_assign(ordinal, &pod, true))
                    .await
            }
            None => Ok(()),
        }
    }

    /// Gives an existing pod its PVCs and its labels, like upstream's `UpdateStatefulPod`.
    async fn update_pod(&self, ordinal: i64, pod: &Entry) -> Result<()> {
        let is_mounted = self.claims.are_mounted(ordinal, pod);
        if !is_mounted {
            self.claims.create(ordinal).await?;
        }
        self.claims
            .write(self.claims.to_assign(ordinal, pod, true))
            .await?;
        if !is_mounted {
            // The pod's data is not in the set's PVCs, so only the user may decide to replace it.
            let refusal = Status::bad_request(
                "its volumes are not those of volumeClaimTemplates, and cannot be changed",
            );
            return record_write::<()>(
                self.control,
                self.set,
                "Update",
                &format!("Pod {}", pod.key.name),
                Err(refusal),
            );
        }
        if !has_identity(pod) {
            let labels = value!({NAME_LABEL: (&pod.key.name), INDEX_LABEL: (ordinal.to_string())});
            self.control
                .client
                .set_metadata(PODS, pod, value!({"labels": labels}))
                .await?;
        }
        Ok(())
    }

    async fn delete(&self, pod: &Entry) -> Result<()> {
        let outcome = self
            .control
            .client
            .delete_with(PODS, pod, DeleteOptions::default())
            .await;
        record_write(
            self.control,
            self.set,
            "Delete",
            &format!("Pod {}", pod.key.name),
            outcome,
        )
    }

    /// A new pod. Below the partition it has the current revision, and otherwise the latest.
    fn pod(&self, ordinal: i64) -> Value {
        let set = StatefulSet::of(self.set);
        let strategy = set.spec().update_strategy();
        let position = ordinal - self.rules.ordinals.start;
        let partition = match strategy.rolling_update().partition().opt() {
            Some(partition) => partition,
            None if strategy.r#type() == "RollingUpdate" => set.status().current_replicas().get(),
            None => 0,
        };
        let version = if position < partition {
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

    fn with_status(&self, cache: &PodCache) -> Value {
        let spec = StatefulSet::of(self.set).spec();
        let mut ready = 0;
        let mut available = 0;
        let mut current = 0;
        let mut updated = 0;
        for Replica {
            pod,
            state,
            is_current,
        } in cache.replicas.values()
        {
            ready += i64::from(state.is_running && pod.summary.is_ready);
            available += i64::from(state.is_running && state.is_available);
            current += i64::from(!state.is_deleted && *is_current);
            updated += i64::from(!state.is_deleted && state.is_up_to_date);
        }
        let wanted = spec.replicas().get();
        let is_rolled_out = spec.update_strategy().r#type() == "RollingUpdate"
            && cache.replicas.len() as i64 == wanted
            && ready == wanted
            && updated == wanted;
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
        status.replicas().set(cache.replicas.len());
        status.ready_replicas().set(ready);
        status.available_replicas().set(available);
        status.updated_replicas().set(updated);
        status
            .current_replicas()
            .set(if is_latest { updated } else { current });
        set
    }
}
