//! Writes a pod's status from the states of its containers, as the kubelet's status manager does.

use skeg_kinds::conditions::{self, Condition};
use skeg_kinds::core::pod::resources::{self, Side};
use skeg_object::{Str, Time, Value, value};
use skeg_release::{Feature, Release};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Pod, PodMut};

use super::containers::{Process, Role};
use crate::fleet::Machine;

/// The condition that says that a pod's volumes and network are set up.
const SANDBOX: &str = "PodReadyToStartContainers";

/// Whether an earlier step has set up the pod's volumes and network.
pub(super) fn has_sandbox(pod: &Value, release: Release) -> bool {
    if release.is_enabled(Feature::PodReadyToStartContainersCondition) {
        conditions::holds(pod, SANDBOX)
    } else {
        Pod::of(pod).status().pod_ip().is_set()
    }
}

/// The state of a pod after one step.
pub(super) struct Report<'a> {
    pub containers: &'a [Process<'a>],
    pub phase: &'static str,
    pub has_sandbox: bool,
    pub machine: &'a Machine,
    pub release: Release,
    pub now: Time,
}

/// The reason and message of a condition that is false.
type Obstacle = (&'static str, String);

impl Report<'_> {
    pub(super) fn write(&self, pod: &mut Value) {
        if self
            .release
            .is_enabled(Feature::PodReadyToStartContainersCondition)
        {
            self.set_condition(pod, SANDBOX, self.has_sandbox, "", "");
        }
        self.set_initialized(pod);
        self.set_readiness(pod);
        self.set_condition(pod, "PodScheduled", true, "", "");
        self.set_restarting(pod);
        let gate = Feature::InPlacePodLevelResourcesVerticalScaling;
        if self.has_sandbox && self.release.is_enabled(gate) {
            report_pod_resources(pod);
        }

        let generation = Pod::of(pod).metadata().generation().get();
        let mut pod = PodMut::of(pod);
        let mut status = pod.status();
        status.phase().set(self.phase);
        status.observed_generation().set(generation);
        status.start_time().set_if_unset(self.now);
        if let Some(first) = self.machine.addresses.first() {
            status.host_ip().set(first);
            status.host_ips().set(ip_list(&self.machine.addresses));
        }
        status
            .init_container_statuses()
            .set_raw(self.statuses(&[Role::Init, Role::Sidecar]));
        status
            .container_statuses()
            .set_raw(self.statuses(&[Role::Main]));
        status
            .ephemeral_container_statuses()
            .set_raw(self.statuses(&[Role::Ephemeral]));
    }

    /// The statuses of the containers with these roles, or `None` if there are none.
    fn statuses(&self, roles: &[Role]) -> Option<Value> {
        let containers = self
            .containers
            .iter()
            .filter(|container| roles.contains(&container.role));
        let statuses: Vec<_> = containers.map(|container| &container.status).collect();
        (!statuses.is_empty()).then(|| statuses.into())
    }

    /// The names of the containers that `filter` accepts, separated by spaces.
    fn names(&self, filter: impl Fn(&Process<'_>) -> bool) -> String {
        let containers = self.containers.iter().filter(|container| filter(container));
        containers.map(Process::name).collect::<Vec<_>>().join(" ")
    }

    /// Only a pod that has restarted all its containers has this condition.
    fn set_restarting(&self, pod: &mut Value) {
        const KIND: &str = "AllContainersRestarting";
        let runs = |container: &Process<'_>| container.view().state().running().is_set();
        if self.containers.iter().any(Process::is_reset) && !self.containers.iter().any(runs) {
            let message = "container exited with restart policy rule";
            self.set_condition(pod, KIND, true, "RestartAllContainersStarted", message);
        } else if conditions::find(pod, KIND).is_some() {
            self.set_condition(pod, KIND, false, "", "");
        }
    }

    fn set_initialized(&self, pod: &mut Value) {
        let incomplete = self.names(|container| container.holds_up_others());
        // A pod stays initialized when a sidecar restarts later.
        let has_started = self
            .containers
            .iter()
            .any(|container| container.role == Role::Main && container.has_run());
        if incomplete.is_empty() || has_started {
            let reason = if self.phase == "Succeeded" {
                "PodCompleted"
            } else {
                ""
            };
            self.set_condition(pod, "Initialized", true, reason, "");
        } else {
            let message = format!("containers with incomplete status: [{incomplete}]");
            self.set_condition(
                pod,
                "Initialized",
                false,
                "ContainersNotInitialized",
                &message,
            );
        }
    }

    /// Sets `Ready` and `ContainersReady`. The first also needs the readiness gates and a ready
    /// node.
    fn set_readiness(&self, pod: &mut Value) {
        let containers = self.container_obstacle();
        let node = (self.machine.is_ready != Some(true)).then(|| ("", String::new()));
        let overall = containers.clone().or(readiness_gate_obstacle(pod)).or(node);
        for (kind, obstacle) in [("Ready", overall), ("ContainersReady", containers)] {
            match obstacle {
                Some((reason, message)) => self.set_condition(pod, kind, false, reason, &message),
                None => self.set_condition(pod, kind, true, "", ""),
            }
        }
    }

    fn container_obstacle(&self) -> Option<Obstacle> {
        let unready = self.names(|container| {
            matches!(container.role, Role::Main | Role::Sidecar) && !container.view().ready().get()
        });
        match self.phase {
            "Succeeded" => Some(("PodCompleted", String::new())),
            "Failed" => Some(("PodFailed", String::new())),
            _ if unready.is_empty() => None,
            _ => Some((
                "ContainersNotReady",
                format!("containers with unready status: [{unready}]"),
            )),
        }
    }

    /// Sets a condition with its `observedGeneration`.
    fn set_condition(&self, pod: &mut Value, kind: &str, holds: bool, reason: &str, message: &str) {
        let condition = Condition {
            kind,
            holds,
            reason,
            message,
        };
        condition.set_observing(pod, self.now);
    }
}

/// Reports the whole pod's resources as allocated, so a resize of them takes effect at once.
fn report_pod_resources(pod: &mut Value) {
    let [requests, limits] = [Side::Requests, Side::Limits].map(|side| {
        let totals = resources::of_pod(Pod::of(pod).spec(), side);
        (!totals.is_empty()).then(|| Value::Map(totals.into_iter().collect()))
    });
    let mut pod = PodMut::of(pod);
    let mut status = pod.status();
    status.allocated_resources().set_raw(requests.clone());
    status.resources().edit().requests().set_raw(requests);
    status.resources().edit().limits().set_raw(limits);
}

fn readiness_gate_obstacle(pod: &Value) -> Option<Obstacle> {
    let gates = Pod::of(pod)
        .spec()
        .readiness_gates()
        .iter()
        .map(|gate| gate.condition_type().get());
    let closed: Vec<_> = gates.filter(|gate| !conditions::holds(pod, gate)).collect();
    if closed.is_empty() {
        return None;
    }
    Some((
        "ReadinessGatesNotReady",
        format!("gates that are not True: [{}]", closed.join(" ")),
    ))
}

/// Addresses in the form of `podIPs` and `hostIPs`.
pub(super) fn ip_list(addresses: &[Str]) -> Value {
    addresses
        .iter()
        .map(|address| value!({"ip": address}))
        .collect()
}
