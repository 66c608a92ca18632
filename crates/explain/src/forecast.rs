//! What a change to a copy has led to, as far as a copy can tell.
//!
//! `check` and `rehearse` take a [`Baseline`], make their change, and then ask for a [`Forecast`].
//! It lets the copy settle, and diagnoses the objects that differ.

mod availability;
mod changes;
mod history;
mod losses;
mod next_pods;
mod removals;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use itertools::Itertools;
use skeg_client::resources::{NODES, PODS, RESOURCE_QUOTAS};
use skeg_egress::SkippedCall;
use skeg_object::{Str, Value};

use self::changes::Difference;
use self::history::{PREEMPTED, Recorder};
use crate::Replica;
use crate::diagnosis::{broken_links, cordon, diagnose, drain, extensions, has_links, latent};
use crate::objects::{controller_of, is_cordoned, is_terminating, is_workload, node_name};
use crate::operators::Operators;
use crate::report::{
    Availability, Basis, Change, Code, Finding, ObjectRef, Report, Severity, listed,
};
use crate::world::World;

/// A copy as it is before a change.
pub(crate) struct Baseline {
    pub world: World,
    recorder: Recorder,
    next_pod_obstacles: Vec<Finding>,
}

impl Baseline {
    pub(crate) async fn take(replica: &Replica) -> Self {
        let recorder = Recorder::start(replica);
        let world = observe(replica);
        Self {
            next_pod_obstacles: next_pods::obstacles(replica, &world).await,
            world,
            recorder,
        }
    }

    /// What has changed since, while the change goes on.
    pub(crate) fn changes_so_far(&self, replica: &Replica) -> Vec<Change> {
        let now = replica.world();
        Difference::between(&self.world, &now).describe(&self.world, &now, &HashMap::new())
    }

    /// Takes the pods on these nodes to serve no more, though their status will say so only later.
    pub(crate) fn note_failed_nodes(&mut self, replica: &Replica, names: &HashSet<String>) {
        for pod in self
            .world
            .all(PODS)
            .filter(|pod| names.contains(node_name(pod)))
        {
            self.recorder.note_failure(pod, replica.stopwatch.elapsed());
        }
    }
}

/// A copy before and after a change.
pub(crate) struct Forecast {
    pub before: World,
    pub after: World,
    pub difference: Difference,
    /// Why each evicted or preempted pod was removed, by its uid.
    disruptions: HashMap<Str, Str>,
    /// The workloads and Services that had fewer ready pods at some moment.
    availability: Vec<Availability>,
    /// What the change has put in the way of the next pod of workloads that were there before.
    next_pod_obstacles: Vec<Finding>,
    /// The webhook calls that the copy did not make during the change.
    skipped_calls: BTreeSet<SkippedCall>,
    /// Whether the copy came to rest before the timeout.
    pub has_settled: bool,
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
    let has_nodes = world.has_nodes() || world.had_nodes;
    findings.retain(|finding| is_predictive(finding, has_nodes));
    findings.extend(drain::lasting_obstacles(world, object));
    findings
}

/// Leaves out what is intended, what an operator would mend (none runs in a copy), what comes from
/// the copy's own limit, and what takes nodes if there are none.
fn is_predictive(finding: &Finding, has_nodes: bool) -> bool {
    match finding.code {
        Code::Paused | Code::NoEndpoints | Code::NoAddress | Code::RouteBroken => false,
        Code::AutoscalerInactive | Code::ConditionFailed => false,
        Code::ClaimUnbound => has_nodes && finding.severity == Severity::Error,
        Code::PodUnschedulable | Code::PodWaiting | Code::RolloutStuck => has_nodes,
        _ => !matches!(finding.basis, Some(Basis::UnreadyPods | Basis::PodLimit)),
    }
}

impl Forecast {
    /// Lets the copy settle for at most `timeout`, and compares it with `baseline`.
    pub(crate) async fn since(
        baseline: Baseline,
        replica: &mut Replica,
        timeout: Duration,
    ) -> Self {
        let has_settled = replica.settle(timeout).await;
        replica.record_skipped_calls();
        let history = baseline.recorder.finish(replica).await;
        if !history.is_complete {
            let gap =
                "Pods changed too fast to be followed, so some downtime may have gone unseen.";
            replica.source.gaps.push(gap.to_owned());
        }
        let mut after = observe(replica);
        after.had_nodes = baseline.world.has_nodes();
        let mut next_pod_obstacles = next_pods::obstacles(replica, &after).await;
        next_pod_obstacles.retain(|finding| {
            let mut earlier = baseline.next_pod_obstacles.iter();
            let is_new = baseline.world.find(&finding.object).is_none();
            let is_quota = finding.object.kind == RESOURCE_QUOTAS.kind;
            (is_quota || !is_new) && earlier.all(|earlier| earlier.object != finding.object)
        });
        let forecast = Self {
            difference: Difference::between(&baseline.world, &after),
            availability: availability::dips(&baseline.world, &after, &history.steps),
            before: baseline.world,
            after,
            disruptions: history.disruptions(),
            next_pod_obstacles,
            skipped_calls: replica.skipped_calls.clone(),
            has_settled,
        };
        let operators = replica.source.operators.as_deref();
        let gap = forecast.absent_operators(operators);
        replica.source.gaps.extend(gap);
        forecast
    }

    /// A report with the copy's notes and gaps and with the plan, but no findings yet.
    pub(crate) fn report(&self, replica: &Replica) -> Report {
        Report {
            changes: self
                .difference
                .describe(&self.before, &self.after, &self.disruptions),
            availability: self.availability.clone(),
            ..replica.report()
        }
    }

    /// Those among earlier findings whose objects the change has left as they were.
    pub(crate) fn untouched(&self, findings: &[Finding]) -> Vec<Finding> {
        let is_untouched = |finding: &&Finding| match (
            self.before.find(&finding.object),
            self.after.find(&finding.object),
        ) {
            (Some(old), Some(new)) => crate::fields::between(old, new).is_empty(),
            (old, _) => old.is_none(),
        };
        findings.iter().filter(is_untouched).cloned().collect()
    }

    /// Whether the change has touched the pod template of a workload, given as it is afterwards.
    fn has_new_template(&self, workload: &Value) -> bool {
        let old = self.before.find(&ObjectRef::of(workload));
        old.is_some_and(|old| old["spec"]["template"] != workload["spec"]["template"])
    }

    /// A gap for the custom resources that the change has touched, if nothing acts on them here.
    fn absent_operators(&self, operators: Option<&Operators>) -> Option<String> {
        let is_unattended = |object: &&Value| {
            let is_watched = |world| operators.is_some_and(|it| it.watch_kind_of(world, object));
            let worlds = [&self.before, &self.after];
            worlds.iter().any(|world| world.is_custom(object))
                && !worlds.into_iter().any(is_watched)
        };
        let written = self.difference.written.iter().map(|write| &write.new);
        let touched = written.chain(&self.difference.removed);
        let kinds = listed(touched.filter(is_unattended).map(Value::kind).unique());
        let why = match operators {
            None => "No operator runs in the copy",
            Some(_) => "No operator of this rehearsal watches them",
        };
        (!kinds.is_empty()).then(|| format!("{why}, so nothing acted on the changes to: {kinds}."))
    }

    /// The findings about an object after the change. A rollout that was still going on at the
    /// timeout does not count as stuck.
    pub(crate) fn findings_about(&self, object: &Value) -> Vec<Finding> {
        let mut findings = predicted_findings(&self.after, object);
        findings.retain(|finding| self.has_settled || finding.code != Code::RolloutStuck);
        findings
    }

    /// The problems that the cluster has now and did not have before.
    pub(crate) fn consequences(&self) -> Vec<Finding> {
        let mut findings = losses::findings(&self.before, &self.after, &self.difference);
        findings.extend(self.returning_pods());
        findings.extend(self.new_findings());
        findings.extend(self.preempted_pods());
        findings.extend(self.newly_broken_links());
        findings.extend(removals::findings(self));
        findings.extend(availability::downtimes(self));
        // A workload that fails already needs no warning about its next pod.
        let is_healthy = |finding: &&Finding| {
            let workload = self.after.find(&finding.object);
            let mut own = workload.into_iter().flat_map(|it| self.findings_about(it));
            own.all(|finding| finding.severity != Severity::Error)
        };
        let unplaceable = next_pods::newly_unplaceable(self);
        let obstacles = self.next_pod_obstacles.iter().chain(&unplaceable);
        findings.extend(obstacles.filter(is_healthy).cloned());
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
        let written = self.difference.written.iter().map(|write| &write.new);
        let workloads = written.chain(&self.difference.removed).map(|object| {
            let workload = self.after.owners(object).into_iter().rfind(is_workload);
            workload.unwrap_or_else(|| ObjectRef::of(object))
        });
        workloads.unique().collect()
    }

    /// The Services, routes and autoscalers that worked before the change and do not now, whether
    /// or not it touched them. A new one gets only a warning, as what it leads to may come later.
    fn newly_broken_links(&self) -> Vec<Finding> {
        let tables = self.after.tables.iter();
        let tables = tables.filter(|table| has_links(&table.resource.group, &table.resource.kind));
        let mut findings = Vec::new();
        for object in tables.flat_map(|table| table.objects()) {
            if let Some(old) = self.before.find(&ObjectRef::of(object)) {
                let known = latent::weak_links(&self.before, old);
                let weak = latent::weak_links(&self.after, object).into_iter();
                findings.extend(weak.filter(|it| known.iter().all(|old| old.cause != it.cause)));
            }
            let broken = broken_links(&self.after, object);
            if broken.is_empty() || is_terminating(object) {
                continue;
            }
            match self.before.find(&ObjectRef::of(object)) {
                Some(old) if broken_links(&self.before, old).is_empty() => findings.extend(broken),
                None if self.after.has_nodes() => {
                    // Pods that are not ready have findings of their own.
                    let broken = broken
                        .into_iter()
                        .filter(|it| it.basis != Some(Basis::UnreadyPods));
                    findings.extend(broken.map(|it| it.with_severity(Severity::Warning)));
                }
                _ => {}
            }
        }
        findings
    }

    /// The pods that the scheduler has removed to make room for the change's own.
    fn preempted_pods(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for pod in &self.difference.removed {
            if self
                .disruptions
                .get(pod.uid())
                .is_none_or(|why| why != PREEMPTED)
            {
                continue;
            }
            let (severity, fate) = match controller_of(pod) {
                Some(_) => (Severity::Warning, "has to start anew"),
                None => (Severity::Error, "nothing replaces it"),
            };
            let cause = format!(
                "It is preempted from {} by a pod of a higher priority, and {fate}.",
                node_name(pod)
            );
            let fix = "Add room to the cluster first, or give the new pods a PriorityClass with \
                       preemptionPolicy: Never.";
            let finding = self.before.finding(Code::PodPreempted, pod, cause);
            findings.push(finding.with_severity(severity).with_fix(fix));
        }
        findings
    }

    /// The webhooks that have refused a request because they were down, and that still are. Ask
    /// only if something has failed, as a controller may have got by without that request.
    pub(crate) fn refusing_webhooks(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for call in &self.skipped_calls {
            if let SkippedCall::Outage(name) = call {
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
