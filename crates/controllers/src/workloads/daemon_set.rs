//! A DaemonSet has one pod on each node that suits it.

mod pods;
mod rollout;

use std::collections::HashMap;
use std::time::Duration;

use skeg_client::resources::{CONTROLLER_REVISIONS, DAEMON_SETS, NODES, PODS};
use skeg_client::{Change, Entry, Informer, Key, Result};
use skeg_object::{Str, Value};
use skeg_runtime::{Action, Backoff, BackoffByKey};
use skeg_schema::View;
use skeg_schema::api::apps::v1::{DaemonSet, DaemonSetMut};
use skeg_schema::api::core::v1::Node;

use self::pods::Blueprint;
use self::rollout::{Daemon, Limits, Place, Plan};
use super::history::{History, VERSION_LABEL};
use super::keeper::{BURST, Keeper, is_deleted, slow_start, together};
use super::member::{Availability, Member};
use super::{count, metadata};
use crate::Context;

const LONGEST_DELAY: Duration = Duration::from_secs(15 * 60);

struct Shared {
    keeper: Keeper,
    revisions: Informer,
    nodes: Informer,
    /// By the UID and generation of a DaemonSet, and the name of a node.
    failed_pods_backoff: BackoffByKey<(Str, i64, Str)>,
}

pub(crate) async fn run(context: Context) {
    let keeper = Keeper::new(
        &context,
        "daemonset-controller",
        DAEMON_SETS,
        DaemonSet::schema(),
    );
    let revisions = context.informer(CONTROLLER_REVISIONS);
    let nodes = context.informer(NODES);
    let shared = Shared {
        keeper,
        revisions,
        nodes,
        failed_pods_backoff: BackoffByKey::new(Backoff::new(Duration::from_secs(1), LONGEST_DELAY)),
    };
    let controller = shared
        .keeper
        .controller(&[&shared.keeper.pods, &shared.revisions]);
    controller
        .watch_with(&shared.nodes, |change| shared.hear_node(change))
        .run(|key| shared.reconcile(key))
        .await;
}

impl Shared {
    fn hear_node(&self, change: &Change) -> Vec<Key> {
        let sets: Vec<_> = self
            .keeper
            .owners
            .all()
            .iter()
            .map(|set| set.key.clone())
            .collect();
        let taints = |node| Node::of(node).spec().taints();
        let is_same = |(old, new): (&_, &_)| {
            Entry::labels(old) == Entry::labels(new)
                && taints(change.old_tree()).same(taints(change.new_tree()))
        };
        if sets.is_empty()
            || change
                .old
                .as_deref()
                .zip(change.new.as_deref())
                .is_some_and(is_same)
        {
            Vec::new()
        } else {
            sets
        }
    }

    async fn reconcile(&self, key: Key) -> Result<Action> {
        let Some(set) = &self.keeper.get(&key).filter(|set| !is_deleted(set)) else {
            return Ok(Action::await_change());
        };
        let keeper = &self.keeper;
        let spec = DaemonSet::of(set).spec();
        let history = History::record(keeper, &self.revisions, set).await?;
        let owned = keeper.claim(set, (PODS, &keeper.pods), |_| true).await?;
        let mut pods: Vec<_> = owned.iter().cloned().map(Member::new).collect();
        pods.retain(|pod| !(pod.entry.is_deleted && pod.entry.has_finished()));
        pods.sort_by_key(|pod| (pod.entry.node().is_empty(), pod.standing.created));
        let blueprint = Blueprint::new(set, &history);
        let availability = Availability::new(spec.min_ready_seconds().get());

        let mut by_node = HashMap::<Str, Vec<Daemon>>::new();
        for (index, Member { entry, standing }) in pods.iter().enumerate() {
            by_node
                .entry(pods::node_of(entry))
                .or_default()
                .push(Daemon {
                    index,
                    is_deleted: entry.is_deleted,
                    has_finished: entry.has_finished(),
                    is_ready: standing.is_ready,
                    is_available: availability.holds(*standing),
                    is_up_to_date: history.is_up_to_date(entry) || blueprint.has_generation(entry),
                });
        }
        // An adopted pod that names no node yet is left until it has one.
        by_node.remove("");
        let nodes = self.nodes.all();
        let place = |node: &Entry| Place {
            fit: blueprint.fit(node),
            pods: by_node.remove(&node.key.name).unwrap_or_default(),
        };
        let places: Vec<_> = nodes.iter().map(|node| &**node).map(place).collect();
        let Plan { create, mut delete } =
            Limits::of(spec, count(places.iter().filter(|place| place.wants_one()))).plan(&places);
        // Those that were bound to a node that has gone are the pod collector's.
        let homeless = by_node
            .values()
            .flatten()
            .filter(|pod| !pod.is_deleted && pods[pod.index].entry.node().is_empty());
        delete.extend(homeless.map(|pod| pod.index));

        keeper.wake(set, availability.next(&pods));
        delete.retain(|&index| {
            let delay = self.delay(set, &pods[index].entry);
            keeper.wake(set, delay.map_or(Action::await_change(), Action::requeue));
            delay.is_none()
        });
        let creations = create
            .iter()
            .take(if create.is_empty() {
                0
            } else {
                keeper.allowance(set, nodes.len())
            })
            .map(|&index| keeper.create_pod(set, blueprint.pod(&nodes[index].key.name)));
        let deletions = delete
            .iter()
            .take(BURST)
            .map(|&index| keeper.delete_pod(set, &pods[index].entry));
        let (created, deleted) = tokio::join!(
            slow_start(creations.collect()),
            together(deletions.collect())
        );
        keeper
            .report(set, with_status(set, &places, history.collisions))
            .await?;
        history
            .trim(keeper, set, |label| {
                owned.iter().any(|pod| pod.labels()[VERSION_LABEL] == label)
            })
            .await?;
        created.and(deleted).map(|()| Action::await_change())
    }

    /// How long to keep a pod that has failed, so that a node that rejects each new one is not
    /// flooded.
    fn delay(&self, set: &Value, pod: &Entry) -> Option<Duration> {
        let delay = match pod.field("status.phase") {
            "Failed" => self.failed_pods_backoff.delay_or_attempt((
                set.uid().into(),
                super::metadata(set).generation().get(),
                pod.node().into(),
            )),
            "Succeeded" => None,
            _ => return None,
        };
        let message = format_args!(
            "Replacing pod {}, which has ended on node {}",
            pod.key,
            pod.node()
        );
        match (delay, pod.field("status.phase")) {
            (Some(_), _) => {}
            (None, "Failed") => self
                .keeper
                .recorder
                .warning(set, "FailedDaemonPod", message),
            (None, _) => self
                .keeper
                .recorder
                .normal(set, "SucceededDaemonPod", message),
        }
        delay
    }
}

fn with_status(set: &Value, places: &[Place], collisions: i64) -> Value {
    let wanting = places.iter().filter(|place| place.wants_one());
    let firsts = wanting.clone().filter_map(|place| place.pods.first());
    let desired = count(wanting);
    let available = count(firsts.clone().filter(|pod| pod.is_available));
    let mut new = set.clone();
    let mut view = DaemonSetMut::of(&mut new);
    let mut status = view.status();
    status
        .observed_generation()
        .copy_from(metadata(set).generation());
    status.desired_number_scheduled().set(desired);
    status.current_number_scheduled().set(count(firsts.clone()));
    status.number_misscheduled().set(count(
        places
            .iter()
            .filter(|place| !place.wants_one() && !place.pods.is_empty()),
    ));
    status
        .number_ready()
        .set(count(firsts.clone().filter(|pod| pod.is_ready)));
    status
        .updated_number_scheduled()
        .set(count(firsts.filter(|pod| pod.is_up_to_date)));
    status.number_available().set(available);
    status.number_unavailable().set(desired - available);
    if collisions > 0 {
        status.collision_count().set(collisions);
    }
    new
}
