//! Validates requests for a pod's `log`, `exec`, `attach` and `portforward`, and translates them to
//! paths of the kubelet's API.

use skeg_egress::Security;
use skeg_kinds::simulation::answers::ExecAnswer;
use skeg_kinds::simulation::is_simulated;
use skeg_object::{FieldError, GroupName, Path, Status, Value, value};
use skeg_registry::{Call, Result};
use skeg_schema::api::core::v1::{Pod, PodExecOptions, PodLogOptions, PodPortForwardOptions};

use super::{Kubelets, Location, fetch, simulated};

/// The source of a container's log.
pub enum Log {
    /// There is no log, because the pod has not been scheduled.
    Unscheduled,
    /// The pod is on a simulated node, and this is the requested part of its log.
    Simulated(Vec<u8>),
    /// A kubelet serves the log at this location.
    At(Location),
}

/// The other end of an `exec`, `attach` or `portforward`.
pub enum Session {
    /// The pod is on a simulated node, and its annotation has this answer to the command.
    Simulated(ExecAnswer),
    /// A kubelet serves the session at this location.
    At(Location),
}

impl Kubelets {
    /// Finds the source of the log that `options`, a PodLogOptions, asks for.
    pub async fn log(&self, call: &Call<'_>, options: &Value) -> Result<Log> {
        let view = PodLogOptions::of(options);
        let errors = check(view);
        if !errors.is_empty() {
            return Err(Status::invalid(
                GroupName::new("", "PodLogOptions"),
                call.name(),
                errors,
            ));
        }
        let pod = fetch(call, "pods", call.name()).await?;
        let container = container(&pod, view.container().get())?;
        let Some(node) = node_of(call, &pod).await? else {
            return Ok(Log::Unscheduled);
        };
        if is_simulated(&node) {
            return Ok(Log::Simulated(simulated::log(&pod, container, view)));
        }
        let mut route = self.route_to(&node)?;
        if view.insecure_skip_tls_verify_backend().get() {
            route.security = Security::Unverified;
        }
        let flags = [
            ("follow", view.follow()),
            ("previous", view.previous()),
            ("timestamps", view.timestamps()),
        ];
        let numbers = [
            ("sinceSeconds", view.since_seconds()),
            ("tailLines", view.tail_lines()),
            ("limitBytes", view.limit_bytes()),
        ];
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(
                flags
                    .iter()
                    .filter(|(_, flag)| flag.get())
                    .map(|(name, _)| (name, "true")),
            )
            .extend_pairs(
                numbers
                    .iter()
                    .filter_map(|(name, number)| Some((name, number.opt()?.to_string()))),
            )
            .extend_pairs(
                view.since_time()
                    .opt()
                    .map(|time| ("sinceTime", time.to_string())),
            )
            .finish();
        let path = format!(
            "/containerLogs/{}/{}/{container}",
            pod.namespace(),
            pod.name()
        );
        Ok(Log::At(Location {
            route,
            path: with_query(path, &query),
        }))
    }

    /// Finds the other end for an `exec`, `attach` or `portforward` with these options.
    pub async fn session(&self, call: &Call<'_>, options: &Value) -> Result<Session> {
        let pod = fetch(call, "pods", call.name()).await?;
        let action = call.subresource();
        let path = match action {
            "portforward" => port_forward_path(&pod, PodPortForwardOptions::of(options)),
            // PodAttachOptions has the fields of PodExecOptions but for `command`, so one view
            // reads both.
            _ => process_path(action, &pod, PodExecOptions::of(options))?,
        };
        let unassigned = || {
            Status::bad_request(format_args!(
                "pod {} does not have a host assigned",
                pod.name()
            ))
        };
        let node = node_of(call, &pod).await?.ok_or_else(unassigned)?;
        if is_simulated(&node) {
            if action != "exec" {
                let why = simulated::location(&pod);
                let why = format!("{why}, so {action} has no process to reach");
                return Err(Status::bad_request(why));
            }
            let options = PodExecOptions::of(options);
            let container = container(&pod, options.container().get())?;
            return simulated::exec(&pod, container, options).map(Session::Simulated);
        }
        let route = self.route_to(&node)?;
        Ok(Session::At(Location { route, path }))
    }
}

/// Reads the Node that a pod is bound to, if it is bound.
pub(super) async fn node_of(call: &Call<'_>, pod: &Value) -> Result<Option<Value>> {
    match Pod::of(pod).spec().node_name().get() {
        "" => Ok(None),
        name => fetch(call, "nodes", name).await.map(Some),
    }
}

/// Validates a PodLogOptions.
fn check(options: PodLogOptions<'_>) -> Vec<FieldError> {
    let below = |name, number: Option<i64>, least, detail| {
        number
            .filter(|&number| number < least)
            .map(|number| Path::from(name).invalid(value!(number), detail))
    };
    let since = match (options.since_seconds().opt(), options.since_time().opt()) {
        (Some(_), Some(_)) => Some(
            Path::from("[]")
                .forbidden("at most one of `sinceTime` or `sinceSeconds` may be specified"),
        ),
        (seconds, _) => below("sinceSeconds", seconds, 1, "must be greater than 0"),
    };
    let errors = [
        below(
            "tailLines",
            options.tail_lines().opt(),
            0,
            "must be greater than or equal to 0",
        ),
        below(
            "limitBytes",
            options.limit_bytes().opt(),
            1,
            "must be greater than 0",
        ),
        since,
        options
            .stream()
            .opt()
            .map(|_| Path::from("stream").forbidden("may not be specified")),
    ];
    errors.into_iter().flatten().collect()
}

/// Returns the name of the requested container, which must exist. If none is named, the pod must
/// have exactly one regular container.
fn container<'a>(pod: &'a Value, named: &'a str) -> Result<&'a str> {
    let spec = Pod::of(pod).spec();
    let usual = spec
        .init_containers()
        .iter()
        .chain(spec.containers())
        .map(|container| container.name().get());
    let all: Vec<_> = usual
        .chain(spec.ephemeral_containers().iter().map(|it| it.name().get()))
        .collect();
    let mut main = spec.containers().iter();
    let refusal = match (named, main.next(), main.next()) {
        ("", Some(only), None) => return Ok(only.name().get()),
        ("", ..) => {
            format!(
                "a container name must be specified for pod {}, choose one of: [{}]",
                pod.name(),
                all.join(" ")
            )
        }
        _ if all.contains(&named) => return Ok(named),
        _ => format!("container {named} is not valid for pod {}", pod.name()),
    };
    Err(Status::bad_request(refusal))
}

/// Builds the kubelet's path for `exec` or `attach`.
fn process_path(action: &str, pod: &Value, options: PodExecOptions<'_>) -> Result<String> {
    let container = container(pod, options.container().get())?;
    let streams = [
        ("error", options.stderr()),
        ("input", options.stdin()),
        ("output", options.stdout()),
        ("tty", options.tty()),
    ];
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(options.command().strs().map(|word| ("command", word)))
        .extend_pairs(
            streams
                .iter()
                .filter(|(_, flag)| flag.get())
                .map(|(name, _)| (name, "1")),
        )
        .finish();
    Ok(with_query(
        format!("/{action}/{}/{}/{container}", pod.namespace(), pod.name()),
        &query,
    ))
}

fn port_forward_path(pod: &Value, options: PodPortForwardOptions<'_>) -> String {
    let ports: Vec<_> = options
        .ports()
        .iter()
        .map(|port| port.get().to_string())
        .collect();
    let query = if ports.is_empty() {
        String::new()
    } else {
        format!("port={}", ports.join("%2C"))
    };
    with_query(
        format!("/portForward/{}/{}", pod.namespace(), pod.name()),
        &query,
    )
}

fn with_query(path: String, query: &str) -> String {
    if query.is_empty() {
        path
    } else {
        format!("{path}?{query}")
    }
}
