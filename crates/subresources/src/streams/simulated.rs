//! The `log` and `exec` of a pod on a simulated node, which come from the pod's annotations.

use skeg_kinds::simulation::answers::{self, ExecAnswer};
use skeg_object::{Status, Value};
use skeg_registry::Result;
use skeg_schema::View;
use skeg_schema::api::core::v1::{Pod, PodExecOptions, PodLogOptions};

/// Returns the start of a message that says that a pod is on a simulated node.
pub(super) fn location(pod: &Value) -> String {
    let node = Pod::of(pod).spec().node_name().get();
    format!("pod {} is on the simulated node {node}", pod.name())
}

/// Every line counts as written when the pod started.
pub(super) fn log(pod: &Value, container: &str, options: PodLogOptions<'_>) -> Vec<u8> {
    let Some(log) = answers::log(pod, container) else {
        return format!("{}, so container {container} has no log\n", location(pod)).into();
    };
    let start = Pod::of(pod).status().start_time().opt();
    let stamp = start.filter(|_| options.timestamps().get());
    let stamp = stamp.map(|time| format!("{time} ")).unwrap_or_default();
    let limit = |number: Option<i64>| number.map_or(usize::MAX, |it| it.unsigned_abs() as usize);
    let tail = limit(options.tail_lines().opt());
    let mut bytes = Vec::new();
    for line in log.lines().skip(log.lines().count().saturating_sub(tail)) {
        bytes.extend(format!("{stamp}{line}\n").bytes());
    }
    bytes.truncate(limit(options.limit_bytes().opt()));
    bytes
}

pub(super) fn exec(
    pod: &Value,
    container: &str,
    options: PodExecOptions<'_>,
) -> Result<ExecAnswer> {
    let command: Vec<_> = options.command().strs().collect();
    let Some(answer) = answers::exec_answer(pod, container, &command) else {
        return Err(Status::bad_request(format_args!(
            "{}, so exec has no process to reach, and the annotation sim.skeg.dev/exec has no \
             answer to {:?}",
            location(pod),
            command.join(" ")
        )));
    };
    let status = Pod::of(pod).status();
    let statuses = status.init_container_statuses().iter();
    let is_running = statuses
        .chain(status.container_statuses())
        .chain(status.ephemeral_container_statuses())
        .any(|it| it.name() == container && it.state().running().is_set());
    if !is_running {
        let why = format!("container {container} of pod {} is not running", pod.name());
        return Err(Status::bad_request(why));
    }
    Ok(answer)
}
