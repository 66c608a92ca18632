//! Reads the `sim.skeg.dev/` annotations, with which a user scripts how a simulated node or pod
//! behaves. An annotation that cannot be used is ignored, with a warning Event.

use skeg_kinds::core::pod::all_containers;
use skeg_kinds::simulation::answers::{self, InvalidAnswer};
use skeg_object::Value;
use skeg_runtime::EventRecorder;
use skeg_schema::api::core::v1::Pod;
use skeg_schema::api::meta::v1::ObjectMeta;

const PREFIX: &str = "sim.skeg.dev/";
const MAX_SECONDS: i64 = 365 * 24 * 3600;

/// Why an annotation is ignored.
#[derive(Debug, thiserror::Error)]
enum InvalidAnnotation {
    #[error("a {0} has no such annotation")]
    UnknownName(&'static str),
    #[error("give a number up to 255")]
    NotAnExitCode,
    #[error("give true or false")]
    NotAFlag,
    #[error("give whole seconds up to a year, such as 5s or 1m30s")]
    NotADuration,
    #[error("give numbers, separated by commas")]
    NotNumbers,
    #[error("the pod has no such container")]
    UnknownContainer,
    #[error(transparent)]
    Answer(#[from] InvalidAnswer),
}

type Parsed<T> = Result<T, InvalidAnnotation>;

/// How long a container runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RunTime {
    Seconds(i64),
    Forever,
}

/// What a pod's annotations ask for. Times are in seconds.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Script {
    pub start_delay: i64,
    pub stop_delay: i64,
    pub run_time: Option<RunTime>,
    pub exit_code: Option<i64>,
    pub crash_loop: bool,
    pub oom_kill: bool,
    pub never_ready: bool,
    pub missing_images: Vec<String>,
    /// The containers that exit or stay unready. If this is empty, the pod's main ones do.
    pub containers: Vec<String>,
}

impl Script {
    /// Reads a pod's script. Also returns a warning for each annotation that is ignored.
    pub(crate) fn of(pod: &Value) -> (Self, Vec<String>) {
        let mut script = Self::default();
        let warnings = read_each(pod, |name, text| {
            match name {
                "start-delay" => script.start_delay = seconds(text)?,
                "stop-delay" => script.stop_delay = seconds(text)?,
                "run-time" if text == "forever" => script.run_time = Some(RunTime::Forever),
                "run-time" => script.run_time = Some(RunTime::Seconds(seconds(text)?)),
                "exit-code" => script.exit_code = Some(exit_code(text)?),
                "crash-loop" => script.crash_loop = flag(text)?,
                "never-ready" => script.never_ready = flag(text)?,
                "missing-images" => {
                    script.missing_images = words(text).map(str::to_owned).collect()
                }
                "containers" => script.containers = containers(pod, text)?,
                "oom-kill" => script.oom_kill = flag(text)?,
                _ => check_other(pod, name, text)?,
            }
            Ok(())
        });
        if !answers::is_script_for(pod) {
            script = Self::default();
        }
        (script, warnings)
    }
}

/// Checks one of a pod's annotations that are read elsewhere.
fn check_other(pod: &Value, name: &str, text: &str) -> Parsed<()> {
    match name {
        "as-is" | "log" => {}
        "exec" => drop(answers::parse_exec(text)?),
        "usage" => drop(answers::parse_usage(text)?),
        "indexes" => drop(answers::parse_indexes(text).ok_or(InvalidAnnotation::NotNumbers)?),
        _ => {
            let container = name.strip_prefix("log.");
            containers(pod, container.ok_or(InvalidAnnotation::UnknownName("pod"))?)?;
        }
    }
    Ok(())
}

/// Whether a node is scripted to send no heartbeats, as if it had died.
pub(crate) fn is_silent(node: &Value) -> bool {
    node.annotation("sim.skeg.dev/silent") == Some("true")
}

/// Returns a warning for each annotation of a node that is ignored.
pub(crate) fn check_node(node: &Value) -> Vec<String> {
    read_each(node, |name, text| {
        if !["node", "silent"].contains(&name) {
            return Err(InvalidAnnotation::UnknownName("node"));
        }
        flag(text)?;
        Ok(())
    })
}

pub(crate) fn record_warnings(recorder: &EventRecorder, object: &Value, warnings: Vec<String>) {
    for warning in warnings {
        recorder.warning(object, "InvalidAnnotation", warning);
    }
}

/// Calls `read` with the name and the value of each of the simulator's annotations. Returns a
/// warning for each that it rejects.
fn read_each(object: &Value, mut read: impl FnMut(&str, &str) -> Parsed<()>) -> Vec<String> {
    let mut warnings = Vec::new();
    for (key, text) in ObjectMeta::of(&object["metadata"]).annotations().strs() {
        if let Some(name) = key.strip_prefix(PREFIX)
            && let Err(why) = read(name, text)
        {
            warnings.push(format!("Ignoring {key}={}: {why}", Value::from(text)));
        }
    }
    warnings
}

fn flag(text: &str) -> Parsed<bool> {
    text.parse().or(Err(InvalidAnnotation::NotAFlag))
}

fn exit_code(text: &str) -> Parsed<i64> {
    text.parse::<u8>()
        .map(i64::from)
        .or(Err(InvalidAnnotation::NotAnExitCode))
}

fn seconds(text: &str) -> Parsed<i64> {
    match text.parse::<jiff::SignedDuration>() {
        Ok(time) if time.subsec_nanos() == 0 && (0..=MAX_SECONDS).contains(&time.as_secs()) => {
            Ok(time.as_secs())
        }
        _ => Err(InvalidAnnotation::NotADuration),
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim)
}

fn containers(pod: &Value, text: &str) -> Parsed<Vec<String>> {
    let mut names = Vec::new();
    for name in words(text) {
        if !all_containers(Pod::of(pod).spec()).any(|container| container.name() == name) {
            return Err(InvalidAnnotation::UnknownContainer);
        }
        names.push(name.to_owned());
    }
    Ok(names)
}
