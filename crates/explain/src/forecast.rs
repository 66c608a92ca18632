//! What a change to a copy has led to, as far as a copy can tell.
//!
//! `check` and `rehearse` take a world, make their change, and then ask for a [`Forecast`]. It lets
//! the copy settle, and diagnoses the objects that differ.

mod changes;

use std::collections::HashSet;
use std::time::Duration;

use itertools::Itertools;
use skeg_client::resources::{NODES, PODS, SERVICES};
use skeg_egress::SkippedCall;
use skeg_object::Value;

use self::changes::Difference;
use crate::Replica;
use crate::diagnosis::{cordon, diagnose, drain, extensions, services};
use crate::objects::{is_cordoned, is_terminating, node_name};
use crate::report::{Basis, Code, Finding, ObjectRef, Severity};
use crate::world::World;

/// A copy before and after a change.
pub(crate) struct Forecast {
    pub before: World,
    pub after: World,
    pub difference: Difference,
    /// The webhook calls that the copy did not make during the change.
    skipped_calls: Vec<SkippedCall>,
    /// Whether the copy came to rest before the timeout.
    has_settled: bool,
}

/// The world of a copy whose controllers run, with the reasons for which they were refused pods.
pub(crate) fn observe(replica: &Replica) -> World {
    let mut world = replica.world();
    world.pod_refusals = replica.cluster.pod_refusals().by_controller();
    world
}

/// Diagnoses an object of a copy, and keeps the findings that would hold in the source too.
pub(crate) fn predicted_findings(world: &World, object: &Value) -> Vec<Finding> {
    // A node's diagnosis is about a drain, which nobody has asked for.
    let mut findings = if object.kind() == NODES.kind {
        Vec::new()
    } else {
        diagnose(world, object)
    };
    let has_nodes = world.has_nodes();
    findings.retain(|finding| is_predictive(finding, has_nodes));
    findings.extend(drain::lasting_obstacles(world, object));
    findings
}

/// Leaves out what is intended, what an operator would mend (none runs in a copy), what comes from
/// the copy's own limit, and what takes nodes if there are none.
fn is_predictive(finding: &Finding, has_nodes: bool) -> bool {
    match finding.code {
        Code::Paused | Code::NoEndpoints => false,
        Code::ClaimUnbound => has_nodes && finding.severity == Severity::Error,
        Code::PodUnschedulable | Code::PodWaiting | Code::RolloutStuck => has_nodes,
        _ => !matches!(finding.basis, Some(Basis::UnreadyPods | Basis::PodLimit)),
    }
}

impl Forecast {
    /// Lets the copy settle for at most `timeout`, and compares it with `before`.
    pub(crate) async fn since(before: World, replica: &mut Replica, timeout: Duration) -> Self {
        let has_settled = replica.settle(timeout).await;
        let skipped_calls = replica.take_skipped_calls();
        let after = observe(replica);
        Self {
            difference: Difference::between(&before, &after),
            before,
            after,
            skipped_calls,
            has_settled,
        }
    }

    /// The findings about an object after the change. A rollout that was still going on at the
    /// timeout does not count as stuck.
    pub(crate) fn findings_about(&self, object: &Value) -> Vec<Finding> {
        let mut findings = predicted_findings(&self.after, object);
        findings.retain(|finding| self.has_settled || finding.code != Code::RolloutStuck);
        findings
    }

    /// The problems that the cluster has now and did not have before, and the requests that the
    /// source would refuse.
    pub(crate) fn consequences(&self) -> Vec<Finding> {
        let mut findings = self.returning_pods();
        findings.extend(self.new_findings());
        findings.extend(self.emptied_services());
        findings.extend(self.refusing_webhooks());
        findings
    }

    /// The findings about changed objects and about extensions, less those that were there before.
    fn new_findings(&self) -> Vec<Finding> {
        let mut old = Vec::new();
        let mut new = Vec::new();
        for reference in self.touched_workloads() {
            if let Some(object) = self.before.find(&reference) {
                old.extend(predicted_findings(&self.before, object));
            }
            if let Some(object) = self.after.find(&reference) {
                new.extend(self.findings_about(object));
            }
        }
        old.extend(extensions::review_all(&self.before));
        let extensions = extensions::review_all(&self.after).into_iter();
        new.extend(extensions.filter(|finding| finding.basis != Some(Basis::UnreadyPods)));

        let old: HashSet<_> = old
            .iter()
            .map(|finding| (finding.code, finding.root()))
            .collect();
        new.retain(|finding| !old.contains(&(finding.code, finding.root())));
        new
    }

    /// For each object that was written or removed, its topmost workload, or else itself.
    fn touched_workloads(&self) -> Vec<ObjectRef> {
        let is_workload = |owner: &ObjectRef| matches!(owner.group.as_str(), "apps" | "batch");
        let written = self.difference.written.iter().map(|write| &write.new);
        let workloads = written.chain(&self.difference.removed).map(|object| {
            let workload = self.after.owners(object).into_iter().rfind(is_workload);
            workload.unwrap_or_else(|| ObjectRef::of(object))
        });
        workloads.unique().collect()
    }

    /// The Services that had endpoints, were changed, and have none now. A new Service is not
    /// judged, as it may be for pods that an operator will create.
    fn emptied_services(&self) -> impl Iterator<Item = Finding> {
        self.difference
            .written
            .iter()
            .filter(|write| write.old.kind() == SERVICES.kind)
            .filter(|write| services::no_endpoints(&self.before, &write.old).is_none())
            .filter_map(|write| services::no_endpoints(&self.after, &write.new))
    }

    /// The webhooks that the copy skipped and that would have refused the change in the source,
    /// unless the change itself has repaired them.
    fn refusing_webhooks(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for call in &self.skipped_calls {
            if let SkippedCall::Admission(name) = call
                && !extensions::failing_closed(&self.before, name).is_empty()
            {
                findings.extend(extensions::failing_closed(&self.after, name));
            }
        }
        findings
    }

    /// The pods that have left a cordoned node, and whose replacements could have been put back.
    fn returning_pods(&self) -> Vec<Finding> {
        self.difference
            .removed
            .iter()
            .filter(|object| object.kind() == PODS.kind)
            .filter(|pod| self.after.node_of(pod).is_some_and(is_cordoned))
            .filter_map(|pod| self.returning_pod(pod))
            .collect()
    }

    fn returning_pod(&self, pod: &Value) -> Option<Finding> {
        let finding = cordon::returns_after_drain(&self.before, pod)?;
        let siblings = self.after.pods_of(self.after.find(finding.root())?);
        let came_back = siblings
            .iter()
            .any(|other| node_name(other) == node_name(pod) && !is_terminating(other));
        let evidence = if came_back {
            "In this rehearsal it did."
        } else {
            "In this rehearsal it did not; the scheduler's scores, and chance, decide."
        };
        Some(finding.with_evidence([evidence]))
    }
}
