//! A pod that has a node, and is not ready.

use skeg_client::resources::NODES;
use skeg_kinds::conditions;
use skeg_object::Value;
use skeg_schema::View;
use skeg_schema::api::core::v1::{ContainerStatus, Pod};

use crate::report::{Code, Finding, Subject, listed, quoted};
use crate::world::{World, node_name};

pub(super) fn explain(world: &World, pod: &Value) -> Vec<Finding> {
    let status = Pod::of(pod).status();
    if status.phase() == "Succeeded"
        || (status.phase() == "Running" && conditions::holds(pod, "Ready"))
    {
        return Vec::new();
    }
    if let Some(finding) = lost_node(world, pod).filter(|_| status.phase() != "Failed") {
        return vec![finding];
    }
    let mut containers = status
        .init_container_statuses()
        .iter()
        .chain(status.container_statuses());
    let (cause, fix) = match status.reason().opt() {
        Some(reason) => (
            format!("It ended with {reason}: {}", status.message().get()),
            String::new(),
        ),
        None => containers
            .find_map(|container| trouble(pod, container))
            .unwrap_or_else(|| whole_pod(world, pod)),
    };
    let code = if status.phase() == "Failed" {
        Code::PodFailed
    } else {
        Code::PodNotReady
    };
    let events = world
        .warnings(pod)
        .filter(|(reason, _)| *reason != "FailedScheduling");
    let events = events.map(|(reason, message)| format!("{reason}: {message}"));
    vec![
        world
            .finding(code, pod, cause)
            .shown_by(events.take(3))
            .fixed_by(fix),
    ]
}

/// If the pod's node is not ready, or is gone.
pub(super) fn lost_node(world: &World, pod: &Value) -> Option<Finding> {
    match world.node_of(pod) {
        Some(node) => unready_node(node)
            .map(|finding| finding.shown_by([format!("{} is on it.", Subject::of(pod))])),
        None => (world.knows(NODES) && !node_name(pod).is_empty()).then(|| {
            let finding = world.finding(
                Code::PodNotReady,
                pod,
                format_args!("Its node {} does not exist.", node_name(pod)),
            );
            let fix = finding.subject.kubectl("delete --force");
            finding.fixed_by(fix)
        }),
    }
}

pub(crate) fn unready_node(node: &Value) -> Option<Finding> {
    let ready = conditions::find(node, "Ready").filter(|ready| ready["status"] != "True")?;
    let cause = format!(
        "It has not been ready since {}: {}",
        ready["lastTransitionTime"].text(),
        ready["message"].text()
    );
    let fix = format!(
        "Bring its kubelet back. If the machine is off for good: kubectl taint node {} node.kubernetes.io/out-of-service:NoExecute",
        quoted(node.name())
    );
    Some(Finding::new(Code::NodeNotReady, node, cause).fixed_by(fix))
}

/// The cause and the fix, if this container holds its pod up.
fn trouble(pod: &Value, container: ContainerStatus<'_>) -> Option<(String, String)> {
    let name = container.name().get();
    let state = container.state();
    let waiting = container.state().waiting();
    let logs = |flag: &str| {
        format!(
            "Read its log: {} -c {}{flag}",
            Subject::of(pod).kubectl("logs"),
            quoted(name)
        )
    };
    let has_ended = state.terminated().is_set();
    let end = if has_ended {
        state.terminated()
    } else {
        container.last_state().terminated()
    };
    Some(match waiting.reason().get() {
        _ if container.ready().get() || (has_ended && end.exit_code().get() == 0) => return None,
        "PodInitializing" | "ContainerCreating" => return None,
        "ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull" => (
            format!(
                "The image {} of the container {name} cannot be pulled. {}",
                container.image().get(),
                waiting.message().get()
            ),
            "Check the image's name and tag, and the pod's imagePullSecrets.".to_owned(),
        ),
        "CreateContainerConfigError" => (
            format!(
                "The container {name} cannot be set up: {}",
                waiting.message().get()
            ),
            "Create what is missing, or correct the reference to it.".to_owned(),
        ),
        "" | "CrashLoopBackOff" if !state.running().is_set() && end.reason() == "OOMKilled" => (
            format!("The container {name} runs out of memory."),
            "Raise its memory limit.".to_owned(),
        ),
        "" | "CrashLoopBackOff" if !state.running().is_set() && end.is_set() => (
            format!(
                "The container {name} exits with {}, and has been restarted {} times.",
                end.exit_code().get(),
                container.restart_count().get()
            ),
            logs(if has_ended { "" } else { " --previous" }),
        ),
        "" if Pod::of(pod).status().phase() == "Pending" => (
            format!("The init container {name} has not finished."),
            logs(""),
        ),
        "" => (
            format!("The container {name} runs, but does not pass its startup or readiness probe."),
            logs(""),
        ),
        reason => (
            format!(
                "The container {name} waits with {reason}: {}",
                waiting.message().get()
            ),
            String::new(),
        ),
    })
}

fn whole_pod(world: &World, pod: &Value) -> (String, String) {
    let gates = Pod::of(pod)
        .spec()
        .readiness_gates()
        .iter()
        .map(|gate| gate.condition_type().get());
    let closed = listed(gates.filter(|gate| !conditions::holds(pod, gate)));
    let (cause, fix) = match world
        .warnings(pod)
        .map(|(reason, _)| reason)
        .find(|reason| *reason != "FailedScheduling")
    {
        _ if !closed.is_empty() && conditions::holds(pod, "ContainersReady") => {
            let fix = "The controller that owns a gate has to set that condition to True.";
            return (
                format!("Its containers are ready, but not its readiness gates {closed}."),
                fix.to_owned(),
            );
        }
        Some("FailedMount" | "FailedAttachVolume") => (
            "A volume cannot be mounted.",
            "Create what is missing, or correct the volume.",
        ),
        Some("FailedCreatePodSandBox") => (
            "Its network cannot be set up.",
            "Check the node's network plugin.",
        ),
        _ => (
            "Its node has not reported its containers as ready.",
            "If this lasts, read the log of the node's kubelet.",
        ),
    };
    (cause.to_owned(), fix.to_owned())
}
