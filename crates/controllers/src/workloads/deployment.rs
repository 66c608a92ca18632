//! A Deployment has a ReplicaSet for each version of its template, and moves its pods to the
//! latest.

mod progress;
mod rollback;
mod sets;
mod sizing;

use skeg_client::resources::{DEPLOYMENTS, REPLICA_SETS};
use skeg_client::{Change, Informer, Key, Result};
use skeg_object::Value;
use skeg_runtime::{Action, Clock};
use skeg_schema::api::apps::v1::{Deployment, DeploymentMut, ReplicaSet};

use self::progress::Progress;
use self::sets::{REVISION, Sets};
use self::sizing::Goal;
use super::keeper::{Keeper, controlled, is_deleted, is_namespace_ending, together};
use super::{length, metadata_mut};
use crate::Context;

struct Deployer {
    keeper: Keeper,
    sets: Informer,
}

pub(crate) async fn run(context: Context) {
    let keeper = Keeper::new(
        &context,
        "deployment-controller",
        DEPLOYMENTS,
        Deployment::schema(),
    );
    let deployer = Deployer {
        keeper,
        sets: context.informer(REPLICA_SETS),
    };
    let controller = deployer.keeper.controller(&[&deployer.sets]);
    let controller = controller.watch_with(&deployer.keeper.pods, |change| {
        Vec::from_iter(deployer.hear_pod(change))
    });
    controller.run(|key| deployer.reconcile(key)).await;
}

impl Deployer {
    /// The Recreate strategy waits for old pods to end, which no ReplicaSet's status shows.
    fn hear_pod(&self, change: &Change) -> Option<Key> {
        let pod = change
            .old
            .as_ref()
            .filter(|_| change.new.as_ref().is_none_or(|pod| pod.has_finished()))?;
        let set = self
            .sets
            .find(&pod.key.namespace, &pod.controller()?.name)?;
        Some(Key::new(&pod.key.namespace, &set.controller()?.name))
    }

    async fn reconcile(&self, key: Key) -> Result<Action> {
        let Some(old) = self.keeper.get(&key) else {
            return Ok(Action::await_change());
        };
        let owned = self
            .keeper
            .claim(&old, (REPLICA_SETS, &self.sets), |_| true)
            .await?;
        let mut sets = Sets::new(&old, owned.iter().map(|set| set.tree()).collect());
        let mut deployment = old.clone();
        let goal = Goal::of(Deployment::of(&old).spec());
        let is_paused = Deployment::of(&old).spec().paused().get();
        if let Some(revision) =
            rollback::wanted_revision(&old).filter(|_| !is_paused && !is_deleted(&old))
        {
            return self
                .roll_back(deployment, &sets, revision)
                .await
                .map(|()| Action::await_change());
        }
        let is_resized = sets
            .sizes()
            .iter()
            .any(|size| size.wanted > 0 && size.is_for_other_than(goal.replicas));
        let rolls = !(is_deleted(&old) || is_paused || is_resized);
        let mut outcome = Ok(());
        if !is_deleted(&old) {
            Progress::new(&mut deployment, Clock::now()).note_pause();
            outcome = self.step(&mut deployment, &mut sets, goal, rolls).await;
        }
        if let Some(revision) = sets.latest().and_then(|set| set.annotation(REVISION)) {
            metadata_mut(&mut deployment)
                .annotations()
                .insert(REVISION, revision);
        }
        let mut next = Action::await_change();
        let mut progress = Progress::new(&mut deployment, Clock::now());
        if outcome.is_ok() {
            progress.count(&sets, goal);
            if rolls {
                next = progress.judge(Deployment::of(&old).status(), &sets);
            }
        }
        // A rollback that waits for the pause to end may need any of the old sets.
        let is_settled = outcome.is_ok()
            && rollback::wanted_revision(&old).is_none()
            && (is_paused || progress.is_complete());
        self.keeper.report(&old, deployment).await?;
        if is_settled && !is_deleted(&old) {
            let surplus = sets.beyond(length(
                Deployment::of(&old).spec().revision_history_limit().get(),
            ));
            let surplus = owned
                .iter()
                .filter(|set| surplus.contains(&set.uid.as_str()));
            together(
                surplus
                    .map(|set| self.keeper.client.delete(REPLICA_SETS, set))
                    .collect(),
            )
            .await?;
        }
        outcome.map(|()| next)
    }

    /// Takes the next step of a rollout if it `rolls`, or else only keeps the number of pods right.
    async fn step(
        &self,
        deployment: &mut Value,
        sets: &mut Sets,
        goal: Goal,
        rolls: bool,
    ) -> Result<()> {
        let mut sizes = sets.sizes();
        if !rolls {
            goal.resize(&mut sizes, sets.latest);
        } else if !goal.is_rolling && sets.old().any(|set| self.has_pods(set)) {
            let old = sizes
                .iter_mut()
                .enumerate()
                .filter(|(index, _)| Some(*index) != sets.latest);
            for (_, size) in old {
                size.wanted = 0;
            }
        } else if let Some(latest) = sets.latest {
            goal.roll(&mut sizes, latest);
        } else {
            return self.create(deployment, sets, goal).await;
        }
        // Shrinking first keeps the total within the surge at every moment.
        let mut changes = sets.changes(deployment, &sizes, goal);
        changes.sort_by_key(|(index, _)| sizes[*index].wanted > replicas(&sets.all[*index]));
        for (index, set) in changes {
            let updated = self.keeper.client.update(REPLICA_SETS, set).await;
            let set = self.keeper.noting(deployment, "FailedUpdate", updated)?;
            self.announce(deployment, &set, replicas(&sets.all[index]));
            sets.all[index] = set;
        }
        Ok(())
    }

    fn has_pods(&self, set: &Value) -> bool {
        let view = ReplicaSet::of(set);
        let pods = controlled(&self.keeper.pods, set);
        let is_unseen =
            view.status().observed_generation().get() < view.metadata().generation().get();
        replicas(set) > 0
            || view.status().replicas().get() > 0
            || is_unseen
            || pods.iter().any(|pod| !pod.has_finished())
    }

    async fn create(&self, deployment: &mut Value, sets: &mut Sets, goal: Goal) -> Result<()> {
        let set = sets.draft(deployment, goal);
        let name = set.name().to_owned();
        match self.keeper.create(deployment, REPLICA_SETS, set).await {
            Ok(set) => {
                self.announce(deployment, &set, 0);
                let message = format!("Created new replica set {name:?}");
                Progress::new(deployment, Clock::now()).note(
                    "True",
                    "NewReplicaSetCreated",
                    &message,
                );
                sets.latest = Some(sets.all.len());
                sets.all.push(set);
                Ok(())
            }
            Err(error) if is_namespace_ending(&error) => Err(error),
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
                self.keeper
                    .recorder
                    .warning(deployment, "ReplicaSetCreateError", &message);
                Progress::new(deployment, Clock::now()).note(
                    "False",
                    "ReplicaSetCreateError",
                    &message,
                );
                Err(error)
            }
        }
    }

    fn announce(&self, deployment: &Value, set: &Value, from: i64) {
        let name = set.name();
        let to = replicas(set);
        if from != to {
            let way = if to > from { "up" } else { "down" };
            let message = format_args!("Scaled {way} replica set {name} from {from} to {to}");
            self.keeper
                .recorder
                .normal(deployment, "ScalingReplicaSet", message);
        }
    }
}

fn replicas(set: &Value) -> i64 {
    ReplicaSet::of(set).spec().replicas().get()
}
