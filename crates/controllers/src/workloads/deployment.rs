//! The Deployment controller. A Deployment has one ReplicaSet for each version of its pod template,
//! and a rollout moves its pods from the old ReplicaSets to the latest.
//!
//! `sizing` decides how many pods each ReplicaSet gets next, `sets` what the ReplicaSets look like,
//! and `progress` what the Deployment's status says. This file makes the writes.

mod progress;
mod rollback;
mod sets;
mod sizing;

use std::sync::Arc;

use skeg_client::resources::{DEPLOYMENTS, REPLICA_SETS};
use skeg_client::{Change, Entry, Informer, Key, Result};
use skeg_object::Value;
use skeg_runtime::{Action, Clock};
use skeg_schema::api::apps::v1::{Deployment, DeploymentMut, ReplicaSet};

use self::progress::Progress;
use self::sets::{REVISION, Sets, replicas};
use self::sizing::Goal;
use super::control::{WorkloadControl, WorkloadKind};
use super::controller_ref::{controlled_by, create_dependent};
use super::length;
use crate::Context;
use crate::util::{is_deleted, is_namespace_terminating, metadata_mut, write_all};

struct DeploymentController {
    control: WorkloadControl,
    sets: Informer,
}

pub(crate) async fn run(context: Context) {
    let kind = WorkloadKind {
        resource: DEPLOYMENTS,
        schema: Deployment::schema(),
        queue_name: "deployment",
        component: "deployment-controller",
    };
    let this = DeploymentController {
        control: WorkloadControl::new(&context, kind),
        sets: context.informer(REPLICA_SETS),
    };
    this.control
        .controller(&[&this.sets])
        .watch_with(&this.control.pods, |change| {
            Vec::from_iter(this.on_pod_change(change))
        })
        .run(|key| this.reconcile(key))
        .await;
}

impl DeploymentController {
    /// Finds the Deployment of a pod that has finished or is gone. The `Recreate` strategy waits
    /// for that, and no ReplicaSet's status shows it.
    fn on_pod_change(&self, change: &Change) -> Option<Key> {
        let pod = change.old.as_ref()?;
        if change.new.as_ref().is_some_and(|pod| !pod.has_finished()) {
            return None;
        }
        let set = self
            .sets
            .find(&pod.key.namespace, &pod.controller()?.name)?;
        Some(Key::new(&pod.key.namespace, &set.controller()?.name))
    }

    async fn reconcile(&self, key: Key) -> Result<Action> {
        let control = &self.control;
        let Some(old) = control.get(&key) else {
            return Ok(Action::await_change());
        };
        let owned = control
            .controller_refs
            .claim(&old, REPLICA_SETS, &self.sets, |_| true)
            .await?;
        let mut sets = Sets::new(&old, owned.iter().map(|set| set.tree()).collect());
        let mut deployment = old.clone();
        let goal = Goal::of(Deployment::of(&old).spec());
        let is_paused = Deployment::of(&old).spec().paused().get();
        let rollback_to = rollback::wanted_revision(&old);
        if let Some(revision) = rollback_to
            && !is_paused
            && !is_deleted(&old)
        {
            rollback::roll_back(control, deployment, &sets, revision).await?;
            return Ok(Action::await_change());
        }
        // As in upstream's `isScalingEvent`: `spec.replicas` has changed since an active ReplicaSet
        // was last scaled.
        let is_scaling_event = sets
            .sizes()
            .iter()
            .any(|size| size.wanted > 0 && size.is_for_other_than(goal.replicas));
        let rolls_out = !(is_deleted(&old) || is_paused || is_scaling_event);
        let mut outcome = Ok(());
        if !is_deleted(&old) {
            Progress::new(&mut deployment, Clock::now()).sync_paused_condition();
            outcome = self
                .sync_sets(&mut deployment, &mut sets, goal, rolls_out)
                .await;
        }
        if let Some(revision) = sets.latest().and_then(|set| set.annotation(REVISION)) {
            metadata_mut(&mut deployment)
                .annotations()
                .insert(REVISION, revision);
        }
        let mut action = Action::await_change();
        let mut progress = Progress::new(&mut deployment, Clock::now());
        if outcome.is_ok() {
            progress.sync_counts(&sets, goal, control.release);
            if rolls_out {
                action = progress.sync_rollout_status(Deployment::of(&old).status(), &sets);
            }
        }
        // A rollback that waits for the pause to end may need any of the old sets.
        let may_clean_up =
            outcome.is_ok() && rollback_to.is_none() && (is_paused || progress.is_complete());
        control.update_status(&old, deployment).await?;
        if may_clean_up && !is_deleted(&old) {
            self.clean_up(&old, &sets, &owned).await?;
        }
        outcome?;
        Ok(action)
    }

    /// Deletes the old ReplicaSets beyond the `revisionHistoryLimit`.
    async fn clean_up(&self, deployment: &Value, sets: &Sets, owned: &[Arc<Entry>]) -> Result<()> {
        let limit = Deployment::of(deployment)
            .spec()
            .revision_history_limit()
            .get();
        let surplus = sets.beyond_history_limit(length(limit));
        let deletions = owned
            .iter()
            .filter(|set| surplus.contains(&set.uid.as_str()))
            .map(|set| self.control.client.delete(REPLICA_SETS, set));
        write_all(deletions.collect()).await
    }

    /// Takes the next step of a rollout if `rolls_out`. Otherwise it only follows `spec.replicas`.
    async fn sync_sets(
        &self,
        deployment: &mut Value,
        sets: &mut Sets,
        goal: Goal,
        rolls_out: bool,
    ) -> Result<()> {
        let mut sizes = sets.sizes();
        if !rolls_out {
            goal.resize(&mut sizes, sets.latest);
        } else if !goal.is_rolling && sets.old().any(|set| self.may_have_pods(set)) {
            // `Recreate` stops all old pods before it starts a new one.
            for (index, size) in sizes.iter_mut().enumerate() {
                if Some(index) != sets.latest {
                    size.wanted = 0;
                }
            }
        } else if let Some(latest) = sets.latest {
            goal.roll(&mut sizes, latest);
        } else {
            return self.create_latest_set(deployment, sets, goal).await;
        }
        // Scaling down first keeps the total within `maxSurge` at every moment.
        let mut changes = sets.changes(deployment, &sizes, goal);
        changes.sort_by_key(|(index, _)| sizes[*index].wanted > replicas(&sets.all[*index]));
        for (index, set) in changes {
            let updated = self.control.client.update(REPLICA_SETS, set).await;
            let set = self
                .control
                .warn_on_error(deployment, "FailedUpdate", updated)?;
            self.record_scaling(deployment, &set, replicas(&sets.all[index]));
            sets.all[index] = set;
        }
        Ok(())
    }

    fn may_have_pods(&self, set: &Value) -> bool {
        let view = ReplicaSet::of(set);
        let pods = controlled_by(&self.control.pods, set);
        let has_stale_status =
            view.status().observed_generation().get() < view.metadata().generation().get();
        replicas(set) > 0
            || view.status().replicas().get() > 0
            || has_stale_status
            || pods.iter().any(|pod| !pod.has_finished())
    }

    async fn create_latest_set(
        &self,
        deployment: &mut Value,
        sets: &mut Sets,
        goal: Goal,
    ) -> Result<()> {
        let set = sets.draft(deployment, goal);
        let name = set.name().to_owned();
        match create_dependent(&self.control.client, deployment, REPLICA_SETS, set).await {
            Ok(set) => {
                self.record_scaling(deployment, &set, 0);
                let message = format!("Created new replica set {name:?}");
                Progress::new(deployment, Clock::now()).set_progressing(
                    "True",
                    "NewReplicaSetCreated",
                    &message,
                );
                sets.latest = Some(sets.all.len());
                sets.all.push(set);
                Ok(())
            }
            Err(error) if is_namespace_terminating(&error) => Err(error),
            // Another template has the same hash. A higher `collisionCount` gives the next attempt
            // a new one.
            Err(error)
                if error.code == 409 && self.sets.find(deployment.namespace(), &name).is_some() =>
            {
                let collisions = Deployment::of(deployment).status().collision_count().get();
                DeploymentMut::of(deployment)
                    .status()
                    .collision_count()
                    .set(collisions + 1);
                Err(error)
            }
            Err(error) => {
                let message = format!("Failed to create new replica set {name:?}: {error}");
                self.control
                    .recorder
                    .warning(deployment, "ReplicaSetCreateError", &message);
                Progress::new(deployment, Clock::now()).set_progressing(
                    "False",
                    "ReplicaSetCreateError",
                    &message,
                );
                Err(error)
            }
        }
    }

    fn record_scaling(&self, deployment: &Value, set: &Value, from: i64) {
        let name = set.name();
        let to = replicas(set);
        if from != to {
            let way = if to > from { "up" } else { "down" };
            let message = format_args!("Scaled {way} replica set {name} from {from} to {to}");
            self.control
                .recorder
                .normal(deployment, "ScalingReplicaSet", message);
        }
    }
}
