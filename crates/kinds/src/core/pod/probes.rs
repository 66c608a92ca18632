//! Validates a container's probes and lifecycle hooks.

use std::collections::BTreeSet;

use skeg_object::Errors;
use skeg_schema::api::core::v1::{Container, HTTPGetAction, LifecycleHandler, PodSpec, Probe};
use skeg_schema::{Text, View};

use crate::check::Check;
use crate::net;

pub(super) fn validate(container: Container<'_>, spec: PodSpec<'_>, errors: &mut Errors) {
    let lifecycle = container.lifecycle();
    for hook in [lifecycle.post_start(), lifecycle.pre_stop()]
        .into_iter()
        .filter(|hook| hook.is_set())
    {
        validate_handler(hook, spec, errors);
    }
    validate_stop_signal(lifecycle.stop_signal(), spec, errors);
    let readiness = container.readiness_probe();
    for probe in [
        container.liveness_probe(),
        readiness,
        container.startup_probe(),
    ]
    .into_iter()
    .filter(|probe| probe.is_set())
    {
        validate_handler(probe.cast(), spec, errors);
        let counts = [
            probe.initial_delay_seconds(),
            probe.timeout_seconds(),
            probe.period_seconds(),
            probe.success_threshold(),
            probe.failure_threshold(),
        ];
        for count in counts {
            errors.non_negative(count);
        }
        errors.optional_at_least(
            probe.termination_grace_period_seconds(),
            1,
            "must be greater than 0",
        );
    }
    for probe in [container.liveness_probe(), container.startup_probe()]
        .into_iter()
        .filter(|probe| probe.is_set())
    {
        errors.invalid_if(
            probe.success_threshold().get() != 1,
            probe.success_threshold(),
            "must be 1",
        );
    }
    let grace = readiness.termination_grace_period_seconds();
    errors.invalid_if(grace.is_set(), grace, "must not be set for readinessProbes");
}

fn validate_stop_signal(signal: Text<'_>, spec: PodSpec<'_>, errors: &mut Errors) {
    if !signal.is_set() {
        return;
    }
    match spec.os().name().get() {
        _ if !spec.os().is_set() => errors.forbidden(
            signal,
            "may not be set for containers with empty `spec.os.name`",
        ),
        "windows" => errors.one_of(signal, &["SIGKILL", "SIGTERM"]),
        "linux" => {
            let signals = linux_signals();
            errors.one_of(signal, &Vec::from_iter(signals.iter().map(String::as_str)));
        }
        _ => {}
    }
}

/// The names of all signals, sorted.
fn linux_signals() -> BTreeSet<String> {
    let named = "ABRT ALRM BUS CHLD CLD CONT FPE HUP ILL INT IO IOT KILL PIPE POLL PROF PWR QUIT \
                 RTMAX RTMIN SEGV STKFLT STOP SYS TERM TRAP TSTP TTIN TTOU URG USR1 USR2 VTALRM \
                 WINCH XCPU XFSZ";
    let named = named.split(' ').map(|name| format!("SIG{name}"));
    let above_min = (1..=15).map(|offset| format!("SIGRTMIN+{offset}"));
    let below_max = (1..=14).map(|offset| format!("SIGRTMAX-{offset}"));
    named.chain(above_min).chain(below_max).collect()
}

/// Validates the action of a hook or a probe. They have the same fields, except that only a probe
/// has `grpc` and only a hook has `sleep`.
fn validate_handler(handler: LifecycleHandler<'_>, spec: PodSpec<'_>, errors: &mut Errors) {
    let exec = handler.exec();
    let http = handler.http_get();
    let tcp = handler.tcp_socket();
    let grpc = handler.cast::<Probe<'_>>().grpc();
    let sleep = handler.sleep();
    let actions = [
        exec.cast(),
        http.cast(),
        tcp.cast(),
        grpc.cast(),
        sleep.cast(),
    ];
    match errors.first_of(actions, "may not specify more than 1 handler type") {
        Some(0) => {
            errors.required(exec.command());
        }
        Some(1) => validate_http_get(http, errors),
        Some(2) => net::validate_port(tcp.port(), errors),
        Some(3) => {
            errors.within(grpc.port(), net::PORTS);
            errors.optional_one_of(grpc.mode(), &["Plaintext", "TLS"]);
        }
        Some(_) => {
            let grace = spec.termination_grace_period_seconds().get();
            if !(0..=grace).contains(&sleep.seconds().get()) {
                let why = format!(
                    "must be non-negative and less than terminationGracePeriodSeconds ({grace})"
                );
                errors.push(sleep.seconds().invalid(why).at(sleep.path()));
            }
        }
        None => errors.push(handler.required("must specify a handler type")),
    }
}

fn validate_http_get(request: HTTPGetAction<'_>, errors: &mut Errors) {
    net::validate_port(request.port(), errors);
    errors.one_of(request.scheme(), &["HTTP", "HTTPS"]);
    let protocol = request.protocol();
    errors.optional_one_of(protocol, &["HTTP1", "HTTP2"]);
    if protocol == "HTTP2" && request.scheme() != "HTTP" {
        errors.push(protocol.invalid("is only supported with HTTP (H2C)"));
    } else if protocol == "HTTP2" {
        errors.invalid_if(
            request.host().is_set(),
            request.host(),
            r#"must be empty when `protocol` is "HTTP2""#,
        );
    }
    for name in request.http_headers().iter().map(|header| header.name()) {
        if name.is_empty()
            || !name
                .get()
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || c == '-')
        {
            errors.push(
                name.invalid("a valid HTTP header must consist of alphanumeric characters or '-'")
                    .at(request.http_headers().path()),
            );
        }
    }
}
