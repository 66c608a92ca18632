//! The lowest number of ready pods that each workload and each Service has during a change, and the
//! cause where that is zero.

use std::collections::HashSet;
use std::time::Duration;

use itertools::Itertools;
use skeg_client::resources::{DEPLOYMENTS, PODS, SERVICES, STATEFUL_SETS};
use skeg_object::Value;
use skeg_schema::api::apps::v1::Deployment;
use skeg_schema::api::core::v1::Service;

use super::Forecast;
use super::history::{Step, is_serving};
use crate::diagnosis::latent;
use crate::diagnosis::services::selected_pods;
use crate::objects::{is_terminating, is_workload, node_name};
use crate::report::{Availability, Code, Finding, ObjectRef, counted, in_words, listed};
use crate::world::World;

/// Counts the ready pods of one workload or Service, step by step.
struct Tally<'a> {
    ready: HashSet<&'a str>,
    before: usize,
    lowest: usize,
    down_since: Option<Duration>,
    downtime: Duration,
}

impl<'a> Tally<'a> {
    fn of(pods: Vec<&'a Value>) -> Self {
        let ready: HashSet<_> = pods
            .into_iter()
            .filter(|pod| is_serving(pod))
            .map(Value::uid)
            .collect();
        Self {
            before: ready.len(),
            lowest: ready.len(),
            ready,
            down_since: None,
            downtime: Duration::ZERO,
        }
    }

    fn count(&mut self, step: &'a Step, is_member: bool) {
        if is_member && step.is_serving {
            self.ready.insert(step.pod.uid());
        } else {
            self.ready.remove(step.pod.uid());
        }
        self.lowest = self.lowest.min(self.ready.len());
        if self.ready.is_empty() {
            self.down_since.get_or_insert(step.time);
        } else if let Some(since) = self.down_since.take() {
            self.downtime += step.time.saturating_sub(since);
        }
    }

    /// There is nothing to say if no pod was ever missing.
    fn finish(self, object: &Value) -> Option<Availability> {
        (self.lowest < self.before).then(|| Availability {
            object: ObjectRef::of(object),
            before: self.before,
            lowest: self.lowest,
            after: self.ready.len(),
            downtime: self.down_since.is_none().then_some(self.downtime),
        })
    }
}

/// For each workload and Service that was there before the change, still is, and has had fewer pods.
pub(super) fn dips(before: &World, after: &World, steps: &[Step]) -> Vec<Availability> {
    let survives = |object: &&Value| {
        after
            .find(&ObjectRef::of(object))
            .is_some_and(|it| !is_terminating(it))
    };
    let mut dips = Vec::new();
    let by_workload = steps
        .iter()
        .into_group_map_by(|step| workload_of(before, after, &step.pod));
    for (reference, steps) in by_workload {
        let Some(workload) = reference.and_then(|it| before.find(&it)).filter(survives) else {
            continue;
        };
        let mut tally = Tally::of(before.pods_of(workload));
        for step in steps {
            tally.count(step, true);
        }
        dips.extend(tally.finish(workload));
    }
    for (namespace, steps) in steps.iter().into_group_map_by(|step| step.pod.namespace()) {
        for service in before.within(SERVICES, namespace).filter(survives) {
            dips.extend(dip_of_service(before, after, service, &steps));
        }
    }
    dips.sort_by(|one, other| one.object.cmp(&other.object));
    dips
}

/// A pod's topmost workload, unless that is a Job, whose pods are meant to end.
fn workload_of(before: &World, after: &World, pod: &Value) -> Option<ObjectRef> {
    let owners = [before.owners(pod), after.owners(pod)]
        .into_iter()
        .max_by_key(Vec::len)?;
    owners
        .into_iter()
        .rfind(is_workload)
        .filter(|workload| workload.group != "batch")
}

fn dip_of_service(
    before: &World,
    after: &World,
    service: &Value,
    steps: &[&Step],
) -> Option<Availability> {
    let latest = after.find(&ObjectRef::of(service))?;
    let old_selector = Service::of(service).spec().selector();
    let new_selector = Service::of(latest).spec().selector();
    if old_selector.is_empty() || new_selector.is_empty() {
        return None;
    }
    let mut tally = Tally::of(selected_pods(before, service));
    if old_selector.as_slice() != new_selector.as_slice() {
        // A tool changes a Service before the new pods are ready, so only existing ones can serve it.
        tally.ready = Tally::of(selected_pods(before, latest)).ready;
        tally.lowest = tally.lowest.min(tally.ready.len());
    }
    for step in steps {
        let is_selected = new_selector
            .strs()
            .all(|(key, value)| step.pod.label(key) == Some(value));
        tally.count(step, is_selected);
    }
    tally.finish(service)
}

/// Reports each workload that has no ready pod for a while, and each Service that has none for a
/// reason of its own.
pub(super) fn downtimes(forecast: &Forecast) -> Vec<Finding> {
    let before = &forecast.before;
    let outages = forecast.availability.iter().filter(|dip| dip.lowest == 0);
    let outages = outages.filter_map(|dip| Some((dip, before.find(&dip.object)?)));
    let (mut services, workloads): (Vec<_>, Vec<_>) =
        outages.partition(|(dip, _)| dip.object.kind == SERVICES.kind);
    let all_services = services.clone();
    let mut findings = Vec::new();
    for (dip, workload) in workloads {
        let pods = before.pods_of(workload);
        let is_served = |service: &Value| {
            let selected = selected_pods(before, service);
            pods.iter()
                .any(|pod| selected.iter().any(|other| other.uid() == pod.uid()))
        };
        services.retain(|(_, service)| !is_served(service));
        let Some(latest) = forecast.after.find(&dip.object) else {
            continue;
        };
        let served = all_services
            .iter()
            .filter(|(_, service)| is_served(service));
        let names = listed(served.map(|(_, service)| service.name()));
        let (why, fix) = cause_of(forecast, latest, &pods, dip);
        let finding = before.finding(
            Code::Downtime,
            latest,
            format_args!("{}, as {why}.", outage(dip)),
        );
        let evidence = (!names.is_empty()).then(|| format!("The Service {names} is down with it."));
        findings.push(finding.with_evidence(evidence).with_fix(fix));
    }
    // One that stays without endpoints has a finding for that.
    for (dip, service) in services.into_iter().filter(|(dip, _)| dip.after > 0) {
        let cause = format!(
            "{}, as its old pods go before its new ones are ready.",
            outage(dip)
        );
        let fix = "Start the new pods in one change, and switch to them in the next.";
        findings.push(before.finding(Code::Downtime, service, cause).with_fix(fix));
    }
    findings
}

fn outage(dip: &Availability) -> String {
    // A copy starts a pod at once, so a shorter time says nothing about the source.
    const WAIT: Duration = Duration::from_secs(10);
    match dip.downtime {
        None => "It is left without a ready pod".to_owned(),
        Some(time) if time < WAIT => "It has no ready pod until a new one has started".to_owned(),
        Some(time) => format!("It has no ready pod for {}", in_words(time)),
    }
}

/// Why a workload has gone down, as the end of a sentence, and what to do about it. `pods` are those
/// that it had.
fn cause_of(
    forecast: &Forecast,
    workload: &Value,
    pods: &[&Value],
    dip: &Availability,
) -> (String, &'static str) {
    if let Some(why) = latent::wants_no_pod(workload) {
        return (why.to_owned(), "");
    }
    let is_taken = |pod: &&Value| {
        let has_lost_node = forecast
            .after
            .node_of(pod)
            .is_none_or(|node| !skeg_kinds::conditions::holds(node, "Ready"));
        has_lost_node || forecast.disruptions.contains_key(pod.uid())
    };
    let mut serving = pods.iter().copied().filter(|pod| is_serving(pod));
    if forecast.after.knows(PODS) && serving.clone().all(|pod| is_taken(&pod)) {
        let nodes = listed(serving.by_ref().map(node_name).sorted().dedup());
        if dip.before == 1 {
            return (
                format!("its only pod was on {nodes}"),
                "Run two replicas or more, on different nodes.",
            );
        }
        let why = format!(
            "its {} were on {nodes}, and went together",
            counted(dip.before, "pod")
        );
        return (
            why,
            "Spread them with topologySpreadConstraints, and give them a PodDisruptionBudget.",
        );
    }
    let is_deployment = workload.kind() == DEPLOYMENTS.kind;
    let is_rolled_out = forecast.has_new_template(workload);
    if is_deployment && is_rolled_out {
        if Deployment::of(workload).spec().strategy().r#type() == "Recreate" {
            let fix =
                "Use RollingUpdate, unless its pods share a volume that only one node can hold.";
            return ("its strategy is Recreate".to_owned(), fix);
        }
        let why = "its maxUnavailable lets every pod go before a new one is ready";
        return (
            why.to_owned(),
            "Lower maxUnavailable, and leave room for maxSurge.",
        );
    }
    if dip.before == 1 {
        let is_set = workload.kind() == STATEFUL_SETS.kind;
        let why = if is_set && is_rolled_out {
            "it replaces its only replica in place"
        } else {
            "it has only one pod"
        };
        return (why.to_owned(), "Run two replicas or more.");
    }
    (
        "all its pods go at once".to_owned(),
        "Replace them one at a time.",
    )
}
