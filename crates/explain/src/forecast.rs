//! What a change to a copy has led to, as far as a copy can tell.

mod changes;

use std::collections::HashSet;
use std::time::Duration;

use itertools::Itertools;
use skeg_client::resources::{NODES, PODS, SERVICES};
use skeg_egress::Withheld;
use skeg_object::Value;
use skeg_schema::api::core::v1::Node;

use self::changes::Difference;
use crate::Replica;
use crate::doctor::extensions;
use crate::report::{Code, Finding, Severity, Subject};
use crate::why::{drain, services, troubles};
use crate::world::{World, is_deleted, node_name};

pub(crate) struct Forecast {
    pub before: World,
    pub after: World,
    pub difference: Difference,
    withheld: Vec<Withheld>,
    has_settled: bool,
}

pub(crate) fn is_cordoned(node: &Value) -> bool {
    node.kind() == NODES.kind && Node::of(node).spec().unschedulable().get()
}

/// What is wrong with an object. It leaves out what is meant, what the operators that do not run in
/// a copy would mend, and what takes nodes if there are none.
pub(crate) fn foreseen(world: &World, object: &Value) -> Vec<Finding> {
    let has_nodes = world.all(NODES).next().is_some();
    let is_foreseeable = |finding: &Finding| match finding.code {
        Code::Paused | Code::NoEndpoints => false,
        Code::Refused if finding.cause.contains(skeg_cluster::PodLimit::REFUSAL) => false,
        Code::ClaimUnbound => has_nodes && finding.severity == Severity::Error,
        Code::PodUnschedulable | Code::PodWaiting | Code::RolloutStuck => has_nodes,
        _ => !finding.rests_on_pods,
    };
    let own = if object.kind() == NODES.kind {
        Vec::new()
    } else {
        troubles(world, object)
    };
    own.into_iter()
        .filter(is_foreseeable)
        .chain(drain::lasting_obstacles(world, object))
        .collect()
}

impl Forecast {
    /// Lets the copy settle.
    pub(crate) async fn since(before: World, replica: &mut Replica, patience: Duration) -> Self {
        let has_settled = replica.settle(patience).await;
        let withheld = replica.withheld();
        let after = replica.world();
        Self {
            difference: Difference::between(&before, &after),
            before,
            after,
            withheld,
            has_settled,
        }
    }

    pub(crate) fn troubles_of(&self, object: &Value) -> impl Iterator<Item = Finding> {
        foreseen(&self.after, object)
            .into_iter()
            .filter(|it| self.has_settled || it.code != Code::RolloutStuck)
    }

    /// The troubles that the cluster has now and did not have before, and the requests that the
    /// source would refuse.
    pub(crate) fn consequences(&self) -> Vec<Finding> {
        let Self {
            before,
            after,
            difference,
            ..
        } = self;
        let is_workload = |subject: &Subject| ["apps", "batch"].contains(&subject.group.as_str());
        let workload_of = |object| {
            after
                .owners(object)
                .into_iter()
                .rfind(is_workload)
                .unwrap_or_else(|| Subject::of(object))
        };
        let touched = difference
            .written
            .iter()
            .map(|(_, new)| new)
            .chain(&difference.removed);
        let touched = touched.map(workload_of).unique().collect_vec();

        let likeness = |finding: &Finding| (finding.code, finding.root().clone());
        let old = touched
            .iter()
            .filter_map(|subject| before.find(subject))
            .flat_map(|object| foreseen(before, object));
        let known: HashSet<_> = old
            .chain(extensions::review_all(before))
            .map(|finding| likeness(&finding))
            .collect();
        let new = touched
            .iter()
            .filter_map(|subject| after.find(subject))
            .flat_map(|object| self.troubles_of(object));
        let new = new.chain(
            extensions::review_all(after)
                .into_iter()
                .filter(|finding| !finding.rests_on_pods),
        );
        let new = new.filter(|finding| !known.contains(&likeness(finding)));
        self.returning_pods()
            .chain(new)
            .chain(self.emptied_services())
            .chain(self.refusing_webhooks())
            .collect()
    }

    /// A new Service may be for pods that an operator will make.
    fn emptied_services(&self) -> impl Iterator<Item = Finding> {
        let changed = self
            .difference
            .written
            .iter()
            .filter(|(old, _)| old.kind() == SERVICES.kind);
        let served = changed.filter(|(old, _)| services::emptiness(&self.before, old).is_none());
        served.filter_map(|(_, new)| services::emptiness(&self.after, new))
    }

    /// Those that the copy skipped, unless the change has mended them.
    fn refusing_webhooks(&self) -> impl Iterator<Item = Finding> {
        self.withheld.iter().flat_map(|call| match call {
            Withheld::Admission(name) if !extensions::refusing(&self.before, name).is_empty() => {
                extensions::refusing(&self.after, name)
            }
            _ => Vec::new(),
        })
    }

    /// The pods that have left a cordoned node, and could have been put back.
    fn returning_pods(&self) -> impl Iterator<Item = Finding> {
        let gone = self
            .difference
            .removed
            .iter()
            .filter(|pod| pod.kind() == PODS.kind);
        gone.filter(|pod| self.after.node_of(pod).is_some_and(is_cordoned)).filter_map(|pod| {
            let finding = drain::returning(&self.before, pod)?;
            let siblings = self.after.pods_of(self.after.find(finding.root())?);
            Some(finding.shown_by([
                match siblings.iter().any(|it| node_name(it) == node_name(pod) && !is_deleted(it)) {
                    true => "In this rehearsal it did.",
                    false => "In this rehearsal it did not; the scheduler's scores, and chance, decide.",
                },
            ]))
        })
    }
}
