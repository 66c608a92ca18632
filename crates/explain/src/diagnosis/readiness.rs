//! Why a pod that has a node is not ready, and why a node is not.
//!
//! The answer comes from what the kubelet reported: container statuses, conditions and Events.

use skeg_client::resources::NODES;
use skeg_kinds::conditions;
use skeg_object::Value;
use skeg_schema::View;
use skeg_schema::api::core::v1::{ContainerStatus, Pod};

use super::missing_config;
use crate::objects::{condition, node_name};
use crate::report::{Basis, Code, Finding, ObjectRef, listed, shell_quoted};
use crate::world::{WarningEvent, World};

const MAX_EVENTS_SHOWN: usize = 3;

/// What holds a pod up, and what to do about it.
struct Problem {
    cause: String,
    fix: String,
}

impl Problem {
    fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            fix: fix.into(),
        }
    }
}

/// Reports a pod that has neither succeeded nor become ready.
pub(super) fn explain(world: &World, pod: &Value) -> Option<Finding> {
    let status = Pod::of(pod).status();
    let phase = status.phase().get();
    if phase == "Succeeded" || (phase == "Running" && conditions::holds(pod, "Ready")) {
        return None;
    }
    if phase != "Failed"
        && let Some(finding) = lost_node(world, pod)
    {
        return Some(finding);
    }
    let mut containers = status
        .init_container_statuses()
        .iter()
        .chain(status.container_statuses());
    let problem = match status.reason().opt() {
        Some(reason) => Problem::new(
            format!("It ended with {reason}: {}", status.message().get()),
            "",
        ),
        None => containers
            .find_map(|container| container_problem(world, pod, container))
            .unwrap_or_else(|| pod_problem(world, pod)),
    };
    let finding = if phase == "Failed" {
        world.finding(Code::PodFailed, pod, problem.cause)
    } else {
        let basis = missing_config::awaited_object(world, pod).map(Basis::MissingObject);
        world
            .finding(Code::PodNotReady, pod, problem.cause)
            .with_basis(basis)
    };
    let events = events_since_scheduling(world, pod).take(MAX_EVENTS_SHOWN);
    Some(finding.with_evidence(events).with_fix(problem.fix))
}

/// The pod's Warning Events, but for the scheduler's, which no longer matter once it has a node.
fn events_since_scheduling<'a>(
    world: &'a World,
    pod: &Value,
) -> impl Iterator<Item = WarningEvent<'a>> + use<'a> {
    world
        .warnings(pod)
        .filter(|event| event.reason != "FailedScheduling")
}

/// Reports that the pod's node is not ready, or is gone.
pub(super) fn lost_node(world: &World, pod: &Value) -> Option<Finding> {
    if let Some(node) = world.node_of(pod) {
        let evidence = format!("{} is on it.", ObjectRef::of(pod));
        return Some(unready_node(world, node)?.with_evidence([evidence]));
    }
    let node = node_name(pod);
    if node.is_empty() || !world.knows(NODES) {
        return None;
    }
    let cause = format!("Its node {node} does not exist.");
    let fix = world.commands.on(pod, "delete --force");
    Some(world.finding(Code::PodNotReady, pod, cause).with_fix(fix))
}

/// Reports a node whose `Ready` condition is false or unknown.
pub(crate) fn unready_node(world: &World, node: &Value) -> Option<Finding> {
    let ready = condition(node, "Ready").filter(|ready| ready.status() != "True")?;
    let cause = format!(
        "It has not been ready since {}: {}",
        ready.last_transition_time().to_value().text(),
        ready.message().get()
    );
    let fix = format!(
        "Bring its kubelet back. If the machine is off for good: {}",
        world.commands.out_of_service(node.name())
    );
    Some(Finding::new(Code::NodeNotReady, node, cause).with_fix(fix))
}

/// Says how this container holds its pod up, if it does.
fn container_problem(
    world: &World,
    pod: &Value,
    container: ContainerStatus<'_>,
) -> Option<Problem> {
    let name = container.name().get();
    let state = container.state();
    let is_terminated = state.terminated().is_set();
    let last_exit = if is_terminated {
        state.terminated()
    } else {
        container.last_state().terminated()
    };
    let exit_code = last_exit.exit_code().get();
    if container.ready().get() || (is_terminated && exit_code == 0) {
        return None;
    }

    let read_log = |flag: &str| {
        let logs = world.commands.on(pod, "logs");
        format!("Read its log: {logs} -c {}{flag}", shell_quoted(name))
    };
    let is_running = state.running().is_set();
    let message = state.waiting().message().get();
    Some(match state.waiting().reason().get() {
        "PodInitializing" | "ContainerCreating" => return None,
        "ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull" => {
            let image = container.image().get();
            Problem::new(
                format!("The image {image} of the container {name} cannot be pulled. {message}"),
                "Check the image's name and tag, and the pod's imagePullSecrets.",
            )
        }
        "CreateContainerConfigError" => Problem::new(
            format!("The container {name} cannot be set up: {message}"),
            "Create what is missing, or correct the reference to it.",
        ),
        "" | "CrashLoopBackOff" if !is_running && last_exit.reason() == "OOMKilled" => {
            Problem::new(
                format!("The container {name} runs out of memory."),
                "Raise its memory limit.",
            )
        }
        "" | "CrashLoopBackOff" if !is_running && last_exit.is_set() => {
            let restarts = container.restart_count().get();
            let cause = format!(
                "The container {name} exits with {exit_code}, \
                 and has been restarted {restarts} times."
            );
            Problem::new(
                cause,
                read_log(if is_terminated { "" } else { " --previous" }),
            )
        }
        "" if Pod::of(pod).status().phase() == "Pending" => Problem::new(
            format!("The init container {name} has not finished."),
            read_log(""),
        ),
        "" => Problem::new(
            format!("The container {name} runs, but does not pass its startup or readiness probe."),
            read_log(""),
        ),
        reason => Problem::new(
            format!("The container {name} waits with {reason}: {message}"),
            "",
        ),
    })
}

/// Says what holds a pod up when none of its containers does.
fn pod_problem(world: &World, pod: &Value) -> Problem {
    let gates = Pod::of(pod).spec().readiness_gates().iter();
    let gates = gates.map(|gate| gate.condition_type().get());
    let closed = listed(gates.filter(|gate| !conditions::holds(pod, gate)));
    if !closed.is_empty() && conditions::holds(pod, "ContainersReady") {
        return Problem::new(
            format!("Its containers are ready, but not its readiness gates {closed}."),
            "The controller that owns a gate has to set that condition to True.",
        );
    }
    if let Some(problem) = lingering_container(Pod::of(pod)) {
        return problem;
    }
    let latest = events_since_scheduling(world, pod).next();
    match latest.map(|event| event.reason) {
        Some("FailedMount" | "FailedAttachVolume") => Problem::new(
            "A volume cannot be mounted.",
            "Create what is missing, or correct the volume.",
        ),
        Some("FailedCreatePodSandBox") => Problem::new(
            "Its network cannot be set up.",
            "Check the node's network plugin.",
        ),
        _ => Problem::new(
            "Its node has not reported its containers as ready.",
            "If this lasts, read the log of the node's kubelet.",
        ),
    }
}

/// For a pod that runs to completion: one container is done, and another keeps the pod alive.
fn lingering_container(pod: Pod<'_>) -> Option<Problem> {
    let containers = || pod.status().container_statuses().iter();
    let done = containers().find(|it| it.state().terminated().is_set())?;
    let running = containers().find(|it| it.state().running().is_set())?;
    let cause = format!(
        "The container {} has finished, but the pod goes on while {} runs.",
        done.name().get(),
        running.name().get()
    );
    let fix = "If that is a sidecar, move it to initContainers, with restartPolicy: Always.";
    Some(Problem::new(cause, fix))
}
