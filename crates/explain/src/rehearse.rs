//! `skeg rehearse`: what a command does to a copy of a cluster.

mod changes;
mod guard;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::time::Duration;

use itertools::Itertools;
use skeg_client::resources::{API_SERVICES, NODES, PODS};
use skeg_kinds::conditions;
use skeg_object::{Str, Value, value};
use skeg_registry::{Object, collection_of};
use skeg_scheduler::cordon_toleration;
use skeg_schema::api::core::v1::{Node, Pod};
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::changes::Difference;
pub use self::guard::check_arguments;
pub(crate) use self::guard::isolated;
use crate::Replica;
use crate::doctor::extensions;
use crate::report::{Code, Finding, Report, Subject};
use crate::why::{deletion, drain, folded, troubles};
use crate::world::{World, is_deleted, node_name};

pub struct Rehearsal {
    replica: Replica,
    before: World,
    /// The uid of each pod that has been disrupted, and the reason. A pod that is gone cannot tell.
    disruptions: mpsc::UnboundedReceiver<(Str, Str)>,
    _watcher: JoinSet<()>,
}

impl Rehearsal {
    pub fn on(replica: Replica) -> Self {
        let (store, (sender, disruptions)) = (replica.registry().store(), mpsc::unbounded_channel());
        let (changes, mut watcher) =
            (collection_of(store, "", "pods").watch(store.revision(), Default::default()), JoinSet::new());
        watcher.spawn(async move {
            let Ok(mut changes) = changes else { return };
            while let Ok(batch) = changes.next_batch().await {
                let gone = batch.iter().filter(|change| change.current.is_none());
                for pod in gone.filter_map(|change| Object::from(&**change.record()).tree().ok()) {
                    let reason = conditions::find(&pod, "DisruptionTarget").map(|it| it["reason"].text().into());
                    reason.into_iter().for_each(|reason| sender.send((pod.uid().into(), reason)).unwrap_or_default());
                }
            }
        });
        Self { before: replica.world(), replica, disruptions, _watcher: watcher }
    }

    /// A command that can find no cluster but the copy.
    pub fn command(&self, program: &OsStr) -> Command {
        isolated(program, self.replica.cluster.kubeconfig())
    }

    /// Lets the copy settle, and stops it. `failure` says how the command went wrong, if it did.
    pub async fn finish(mut self, command: &str, failure: Option<String>, patience: Duration) -> Report {
        self.replica.settle(patience).await;
        let (withheld, after) = (self.replica.withheld(), self.replica.world());
        let disruptions: HashMap<_, _> = std::iter::from_fn(|| self.disruptions.try_recv().ok()).collect();
        let (difference, mut report) = (Difference::between(&self.before, &after), self.replica.report());
        report.changes = difference.describe(&self.before, &after, &disruptions);
        report.notes.extend(report.changes.is_empty().then(|| "The command changed nothing.".to_owned()));
        report.notes.extend(unreachable_apis(&after));

        let subject = value!({"kind": "Command", "metadata": {"name": command}});
        let mut findings = Vec::from_iter(failure.as_ref().map(|why| Finding::new(Code::CommandFailed, &subject, why)));
        findings.extend(crate::check::refusing_webhooks(&self.before, &withheld));
        findings.extend(consequences(&self.before, &after, &difference));
        if failure.is_some() {
            let is_cordoned = |node: &&Value| Node::of(node).spec().unschedulable().get();
            let cordoned =
                difference.written.iter().map(|(_, new)| new).filter(|it| it.kind() == NODES.kind).filter(is_cordoned);
            findings.extend(cordoned.flat_map(|node| drain::explain(&after, node)));
        }
        report.findings = folded(findings);
        self.replica.cluster.stop().await;
        report.tidied()
    }
}

fn unreachable_apis(world: &World) -> impl Iterator<Item = String> {
    let aggregated = world.all(API_SERVICES).filter(|api| !api["spec"]["service"].is_null());
    aggregated.map(|api| {
        format!("The aggregated API {} is not reachable from the copy, so any request to it failed.", api.name())
    })
}

/// The troubles that the cluster has now, and did not have before.
fn consequences(before: &World, after: &World, difference: &Difference) -> Vec<Finding> {
    let touched = difference.written.iter().map(|(_, new)| new).chain(&difference.removed);
    let is_workload = |subject: &Subject| ["apps", "batch"].contains(&subject.group.as_str());
    let subjects = touched
        .filter(|object| object.kind() != NODES.kind)
        .map(|object| after.owners(object).into_iter().rfind(is_workload).unwrap_or_else(|| Subject::of(object)));
    let subjects = subjects.unique().collect_vec();
    let review = |world: &World| {
        let objects = subjects.iter().filter_map(|subject| world.find(subject));
        let own =
            objects.flat_map(|it| if is_deleted(it) { deletion::explain(world, it) } else { troubles(world, it) });
        own.filter(|finding| is_foreseeable(world, finding)).chain(extensions::review_all(world)).collect_vec()
    };
    let likeness = |finding: &Finding| (finding.code, finding.root().clone());
    let known = review(before).iter().map(likeness).collect_vec();
    let new = review(after).into_iter().filter(|finding| !known.contains(&likeness(finding)));

    let drained = difference.removed.iter().filter(|pod| pod.kind() == PODS.kind);
    let drained = drained
        .filter(|pod| after.get(NODES, "", node_name(pod)).is_some_and(|it| Node::of(it).spec().unschedulable().get()));
    let tolerant = drained.filter(|pod| cordon_toleration(Pod::of(pod).spec()).is_some());
    let returning = tolerant.filter_map(|pod| {
        let mut finding = drain::returning(before, pod)?;
        let owner = after.find(finding.root())?;
        let is_back = after.pods_of(owner).iter().any(|other| node_name(other) == node_name(pod) && !is_deleted(other));
        finding.evidence.push(
            if is_back {
                "In this rehearsal it did."
            } else {
                "In this rehearsal it did not; the scheduler's scores, and chance, decide."
            }
            .to_owned(),
        );
        Some(finding)
    });
    new.chain(returning).collect()
}

/// Leaves out what is meant, what operators that do not run in a copy would mend, and what takes nodes if there are none.
pub(crate) fn is_foreseeable(world: &World, finding: &Finding) -> bool {
    match finding.code {
        Code::Paused | Code::NoEndpoints => false,
        Code::ClaimUnbound => finding.severity == crate::report::Severity::Error && world.all(NODES).next().is_some(),
        Code::PodUnschedulable | Code::PodWaiting | Code::RolloutStuck => world.all(NODES).next().is_some(),
        _ => true,
    }
}
