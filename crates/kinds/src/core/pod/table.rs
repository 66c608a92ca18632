//! The row that `kubectl get pods` prints, like upstream's `printPod`.

use skeg_object::{Time, Value, value};
use skeg_schema::View;
use skeg_schema::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodSpec};

use super::is_sidecar;
use crate::conditions;
use crate::table::{self, Column, Row, or_none};

pub(super) fn columns() -> Vec<Column> {
    vec![
        Column::NAME,
        Column::text("Ready", "How many containers are ready, of how many."),
        Column::text("Status", "The phase, or what the pod is waiting for."),
        Column::text(
            "Restarts",
            "How often containers have restarted, and when one last did.",
        ),
        Column::AGE,
        Column::text("IP", "The pod's address.").wide(),
        Column::text("Node", "The node that runs the pod.").wide(),
        Column::text(
            "Nominated Node",
            "The node on which room is being made for the pod.",
        )
        .wide(),
        Column::text(
            "Readiness Gates",
            "How many extra conditions hold, of how many.",
        )
        .wide(),
    ]
}

/// The wide columns of a kind that has a pod template.
pub(crate) fn container_columns() -> [Column; 2] {
    [
        Column::text("Containers", "The template's containers.").wide(),
        Column::text("Images", "The containers' images.").wide(),
    ]
}

pub(crate) fn container_names(spec: PodSpec<'_>) -> String {
    spec.containers()
        .iter()
        .map(|container| container.name().get())
        .collect::<Vec<_>>()
        .join(",")
}

pub(crate) fn images(spec: PodSpec<'_>) -> String {
    spec.containers()
        .iter()
        .map(|container| container.image().get())
        .collect::<Vec<_>>()
        .join(",")
}

/// What the `Ready`, `Status` and `Restarts` columns are computed from.
struct Progress<'a> {
    /// How many containers and sidecars are ready.
    ready: usize,
    /// The text of the `Status` column.
    summary: String,
    /// The containers whose restarts are shown.
    counted: Vec<ContainerStatus<'a>>,
}

/// While a pod initializes, its row describes the init containers up to the one that blocks. After
/// that it describes the sidecars and the regular containers.
fn progress(object: &Value) -> Progress<'_> {
    let pod = Pod::of(object);
    let spec = pod.spec();
    let status = pod.status();
    let is_running_sidecar = |status: ContainerStatus<'_>| {
        spec.init_containers()
            .iter()
            .any(|container| container.name().same(status.name()) && is_sidecar(container))
    };
    let inits = status.init_container_statuses();
    let is_done = |status: ContainerStatus<'_>| {
        status
            .state()
            .terminated()
            .present()
            .is_some_and(|ended| ended.exit_code().get() == 0)
            || (is_running_sidecar(status) && status.started().get())
    };
    let blocking = inits.iter().position(|status| !is_done(status));
    let reached: Vec<_> = inits
        .iter()
        .take(blocking.map_or(inits.len(), |index| index + 1))
        .collect();
    let sidecars = reached
        .iter()
        .copied()
        .filter(|status| is_running_sidecar(*status));
    let mut ready = sidecars
        .clone()
        .filter(|status| status.started().get() && status.ready().get())
        .count();

    let mut summary = blocking.map_or_else(
        || phase(pod),
        |index| initializing(inits.at(index), index, spec),
    );
    let mut counted = reached.clone();
    if blocking.is_none() || conditions::holds(object, "Initialized") {
        counted = sidecars.chain(status.container_statuses()).collect();
        let serving = status
            .container_statuses()
            .iter()
            .filter(|status| status.ready().get() && status.state().running().is_set())
            .count();
        ready += serving;
        summary = summarize(object, summary, serving > 0);
    }
    Progress {
        ready,
        summary,
        counted,
    }
}

pub(super) fn row(object: &Value, now: Time) -> Row {
    let pod = Pod::of(object);
    let spec = pod.spec();
    let status = pod.status();
    let Progress {
        ready,
        mut summary,
        counted,
    } = progress(object);
    let is_over = matches!(status.phase().get(), "Succeeded" | "Failed");
    match pod.metadata().deletion_timestamp().is_set() {
        true if status.reason() == "NodeLost" => summary = "Unknown".to_owned(),
        true if !is_over => summary = "Terminating".to_owned(),
        _ => {}
    }

    let count: i64 = counted
        .iter()
        .map(|status| status.restart_count().get())
        .sum();
    let last = counted
        .iter()
        .filter_map(|status| status.last_state().terminated().finished_at().opt())
        .max();
    let restarts = last.filter(|_| count != 0).map_or_else(
        || count.to_string(),
        |last| format!("{count} ({} ago)", table::since(Some(last), now)),
    );
    let total = spec.containers().len()
        + spec
            .init_containers()
            .iter()
            .filter(|container| is_sidecar(*container))
            .count();
    let gates = spec.readiness_gates();
    let open = gates
        .iter()
        .filter(|gate| conditions::holds(object, gate.condition_type().get()))
        .count();
    let mut row = table::row![
        object.name(),
        format!("{ready}/{total}"),
        summary,
        restarts,
        table::age(object, now),
        or_none(status.pod_ip().get()),
        or_none(spec.node_name().get()),
        or_none(status.nominated_node_name().get()),
        or_none(if gates.is_empty() {
            String::new()
        } else {
            format!("{open}/{}", gates.len())
        }),
    ];
    if is_over {
        let message = if status.phase() == "Failed" {
            "The pod failed."
        } else {
            "The pod has completed successfully."
        };
        row.conditions.push(value!({
            "type": "Completed",
            "status": "True",
            "reason": (status.phase().get()),
            "message": message,
        }));
    }
    row
}

fn phase(pod: Pod<'_>) -> String {
    let status = pod.status();
    let gated = status.conditions().iter().any(|condition| {
        condition.r#type() == "PodScheduled" && condition.reason() == "SchedulingGated"
    });
    if gated {
        "SchedulingGated"
    } else {
        status.reason().opt().unwrap_or(status.phase().get())
    }
    .to_owned()
}

fn termination_reason(ended: ContainerStateTerminated<'_>) -> String {
    match (ended.reason().opt(), ended.signal().opt()) {
        (Some(reason), _) => reason.to_owned(),
        (None, Some(signal)) => format!("Signal:{signal}"),
        (None, None) => format!("ExitCode:{}", ended.exit_code().get()),
    }
}

fn initializing(status: ContainerStatus<'_>, index: usize, spec: PodSpec<'_>) -> String {
    let state = status.state();
    match (state.terminated().present(), state.waiting().reason().opt()) {
        (Some(ended), _) => format!("Init:{}", termination_reason(ended)),
        (None, Some(reason)) if reason != "PodInitializing" => format!("Init:{reason}"),
        _ => format!("Init:{index}/{}", spec.init_containers().len()),
    }
}

/// The reason of the first container that is waiting or has terminated, or else `usual`. A pod
/// shows `Completed` only if none of its containers has failed or is still serving.
fn summarize(object: &Value, usual: String, any_serves: bool) -> String {
    let states = || {
        Pod::of(object)
            .status()
            .container_statuses()
            .iter()
            .map(|status| status.state())
    };
    let stopped = states().find_map(|state| {
        state
            .waiting()
            .reason()
            .opt()
            .map(str::to_owned)
            .or_else(|| state.terminated().present().map(termination_reason))
    });
    let failure = states()
        .map(|state| state.terminated())
        .find(|ended| ended.exit_code().get() != 0)
        .map(termination_reason);
    match stopped.unwrap_or(usual) {
        summary if summary != "Completed" => summary,
        _ if any_serves && conditions::holds(object, "Ready") => "Running".to_owned(),
        summary => failure.unwrap_or(if any_serves {
            "NotReady".to_owned()
        } else {
            summary
        }),
    }
}
