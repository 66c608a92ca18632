//! The annotations that script a node or a pod.

use skeg_object::Value;
use skeg_runtime::EventRecorder;

const PREFIX: &str = "sim.skeg.dev/";
const MAX_SECONDS: i64 = 365 * 24 * 3600;

type Parsed<T> = Result<T, &'static str>;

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
    pub never_ready: bool,
    pub missing_images: Vec<String>,
    /// The containers that exit or stay unready, if not the pod's main ones.
    pub containers: Vec<String>,
}

impl Script {
    /// With a complaint for each annotation that is ignored.
    pub(crate) fn of(pod: &Value) -> (Self, Vec<String>) {
        let mut script = Self::default();
        let mut indexes = None;
        let complaints = read(pod, |name, text| {
            match name {
                "start-delay" => script.start_delay = seconds(text)?,
                "stop-delay" => script.stop_delay = seconds(text)?,
                "run-time" if text == "forever" => script.run_time = Some(RunTime::Forever),
                "run-time" => script.run_time = Some(RunTime::Seconds(seconds(text)?)),
                "exit-code" => {
                    script.exit_code = Some(
                        text.parse::<u8>()
                            .or(Err("give a number up to 255"))?
                            .into(),
                    )
                }
                "crash-loop" => script.crash_loop = flag(text)?,
                "never-ready" => script.never_ready = flag(text)?,
                "missing-images" => {
                    script.missing_images = words(text).map(str::to_owned).collect()
                }
                "containers" => script.containers = containers(pod, text)?,
                "indexes" => indexes = Some(numbers(text)?),
                "as-is" => {}
                _ => return Err("a pod has no such annotation"),
            }
            Ok(())
        });
        let index = pod
            .label("batch.kubernetes.io/job-completion-index")
            .or(pod.label("apps.kubernetes.io/pod-index"));
        let index = index.and_then(|index| index.parse().ok());
        let applies =
            indexes.is_none_or(|indexes| index.is_some_and(|index| indexes.contains(&index)));
        (if applies { script } else { Self::default() }, complaints)
    }
}

pub(crate) fn is_silent(node: &Value) -> bool {
    node.annotation("sim.skeg.dev/silent") == Some("true")
}

pub(crate) fn check_node(node: &Value) -> Vec<String> {
    read(node, |name, text| match name {
        "node" | "silent" => flag(text).map(drop),
        _ => Err("a node has no such annotation"),
    })
}

pub(crate) fn complain(recorder: &EventRecorder, object: &Value, complaints: Vec<String>) {
    for complaint in complaints {
        recorder.warning(object, "InvalidAnnotation", complaint);
    }
}

fn read(object: &Value, mut take: impl FnMut(&str, &str) -> Parsed<()>) -> Vec<String> {
    let complaints = object["metadata"]["annotations"]
        .entries()
        .filter_map(|(key, text)| {
            let why = take(key.strip_prefix(PREFIX)?, text.text()).err()?;
            Some(format!("Ignoring {key}={text}: {why}"))
        });
    complaints.collect()
}

fn flag(text: &str) -> Parsed<bool> {
    text.parse().or(Err("give true or false"))
}

fn seconds(text: &str) -> Parsed<i64> {
    let time = text
        .parse::<jiff::SignedDuration>()
        .ok()
        .filter(|time| time.subsec_nanos() == 0);
    let seconds = time
        .map(|time| time.as_secs())
        .filter(|seconds| (0..=MAX_SECONDS).contains(seconds));
    seconds.ok_or("give whole seconds up to a year, such as 5s or 1m30s")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim)
}

fn numbers(text: &str) -> Parsed<Vec<u32>> {
    words(text)
        .map(|word| word.parse().or(Err("give numbers, separated by commas")))
        .collect()
}

fn containers(pod: &Value, text: &str) -> Parsed<Vec<String>> {
    let all =
        skeg_kinds::core::pod::all_containers(skeg_schema::api::core::v1::Pod::of(pod).spec());
    let is_known = |name| all.clone().any(|container| container.name() == name);
    words(text)
        .map(|name| {
            is_known(name)
                .then(|| name.to_owned())
                .ok_or("the pod has no such container")
        })
        .collect()
}
