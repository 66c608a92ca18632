//! One step in the life of a pod.

use skeg_kinds::conditions::{self, Condition};
use skeg_kinds::core::pod::is_sidecar;
use skeg_object::{Str, Time, Value, value};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Pod, PodMut};

use super::containers::{Process, Role};
use super::needs::Needs;
use crate::annotations::Script;
use crate::fleet::Machine;

const SANDBOX: &str = "PodReadyToStartContainers";
/// How soon a pod without an address asks again.
const NETWORK_RETRY_SECONDS: i64 = 10;

/// What a pod's node has to offer.
pub(super) struct Host<'a> {
    pub machine: &'a Machine,
    pub needs: &'a Needs,
    pub take_addresses: &'a (dyn Fn() -> Option<Vec<Str>> + Sync),
}

/// What a step leads to, beside a new status.
pub(super) struct Step {
    pub now: Time,
    pub wake: Option<Time>,
    /// Whether the pod waits for another object.
    pub is_blocked: bool,
    /// Events, as reasons and messages.
    pub notes: Vec<(&'static str, String)>,
    pub warnings: Vec<(&'static str, String)>,
}

impl Step {
    /// If the time has not passed, the pod is woken when it has.
    pub(super) fn has_passed(&mut self, since: Option<Time>, seconds: i64) -> bool {
        // A stored time has lost its fraction, so only one more second is surely enough.
        let due = since
            .filter(|_| seconds > 0)
            .map(|since| since.plus_seconds(seconds.saturating_add(1)));
        let pending = due.filter(|&due| due > self.now);
        self.wake = self.wake.into_iter().chain(pending).min();
        pending.is_none()
    }
}

/// For a pod that has not ended.
pub(super) fn advance(found: &Value, script: &Script, host: &Host<'_>, now: Time) -> (Value, Step) {
    let mut step = Step {
        now,
        wake: None,
        is_blocked: false,
        notes: Vec::new(),
        warnings: Vec::new(),
    };
    let view = Pod::of(found);
    let mut pod = found.clone();
    let spec = view.spec();
    let since = view.status().start_time().opt();
    let init = spec.init_containers().iter().map(|it| {
        (
            it,
            if is_sidecar(it) {
                Role::Sidecar
            } else {
                Role::Init
            },
        )
    });
    let main = spec.containers().iter().map(|it| (it, Role::Main));
    let ephemeral = spec
        .ephemeral_containers()
        .iter()
        .map(|it| (it.cast(), Role::Ephemeral));
    let mut all: Vec<_> = init
        .chain(main)
        .chain(ephemeral)
        .map(|(spec, role)| Process::new(found, script, spec, role))
        .collect();

    let mut has_sandbox = conditions::holds(found, SANDBOX);
    let deadline = spec.active_deadline_seconds().opt();
    let phase = if view.metadata().deletion_timestamp().is_set() {
        shut_down(view, script, &mut all, &mut step)
    } else if deadline.is_some_and(|seconds| since.is_some() && step.has_passed(since, seconds)) {
        let reason = "DeadlineExceeded";
        let message = "Pod was active on the node longer than the specified deadline";
        PodMut::of(&mut pod).status().reason().set(reason);
        PodMut::of(&mut pod).status().message().set(message);
        step.notes.push((reason, message.to_owned()));
        "Failed"
    } else {
        // The first step only accepts the pod.
        has_sandbox =
            has_sandbox || (since.is_some() && prepare(&mut pod, script, host, &mut step));
        if has_sandbox {
            run(&mut all, host.needs, &mut step);
        }
        phase(&all)
    };
    let has_ended = matches!(phase, "Succeeded" | "Failed");
    if has_ended {
        for process in all.iter_mut() {
            process.stop(false, &mut step);
        }
    }
    set_condition(&mut pod, SANDBOX, has_sandbox && !has_ended, "", "", now);
    report_conditions(&mut pod, &all, phase, host.machine, now);
    report(&mut pod, all, phase, host.machine, now);
    (pod, step)
}

/// Mounts the volumes and sets up the network. Returns whether containers can start.
fn prepare(pod: &mut Value, script: &Script, host: &Host<'_>, step: &mut Step) -> bool {
    let failures = host.needs.unmountable(pod);
    step.is_blocked = !failures.is_empty();
    step.warnings
        .extend(failures.into_iter().map(|why| ("FailedMount", why)));
    if step.is_blocked
        || !step.has_passed(Pod::of(pod).status().start_time().opt(), script.start_delay)
    {
        return false;
    }
    let own = || Some(host.machine.addresses.clone()).filter(|addresses| !addresses.is_empty());
    let Some(addresses) = (if Pod::of(pod).spec().host_network().get() {
        own()
    } else {
        (host.take_addresses)()
    }) else {
        step.warnings.push((
            "FailedCreatePodSandBox",
            "The node's podCIDR is unset, or has no free address".to_owned(),
        ));
        return step.has_passed(Some(step.now), NETWORK_RETRY_SECONDS);
    };
    let mut pod = PodMut::of(pod);
    pod.status().pod_ip().set(addresses.first());
    pod.status().pod_ips().set(listed(&addresses));
    true
}

/// Each init container in its turn, and then the rest together.
fn run(all: &mut [Process<'_>], needs: &Needs, step: &mut Step) {
    let mut is_held_up = false;
    for process in all {
        if !is_held_up || process.has_run() || process.role == Role::Ephemeral {
            process.advance(needs, step);
        }
        is_held_up |=
            matches!(process.role, Role::Init | Role::Sidecar) && !process.lets_others_start();
    }
}

fn phase(all: &[Process<'_>]) -> &'static str {
    let with = |role| all.iter().filter(move |process| process.role == role);
    let has_failed = |process: &Process<'_>| process.outcome().is_some_and(|code| code != 0);
    if with(Role::Init).any(has_failed) {
        "Failed"
    } else if with(Role::Main).all(|process| process.outcome().is_some()) {
        if with(Role::Main).any(has_failed) {
            "Failed"
        } else {
            "Succeeded"
        }
    } else if with(Role::Main).all(Process::has_run) {
        "Running"
    } else {
        "Pending"
    }
}

/// Containers take their time to stop, and are killed when the grace period ends.
fn shut_down(
    pod: Pod<'_>,
    script: &Script,
    all: &mut [Process<'_>],
    step: &mut Step,
) -> &'static str {
    let grace = pod.metadata().deletion_grace_period_seconds().get();
    let asked = pod
        .metadata()
        .deletion_timestamp()
        .opt()
        .map(|deadline| deadline.plus_seconds(-grace));
    let is_running = all
        .iter()
        .any(|process| process.view().state().running().is_set());
    if is_running && !step.has_passed(asked, script.stop_delay.min(grace)) {
        return if pod.status().phase() == "Running" {
            "Running"
        } else {
            "Pending"
        };
    }
    for process in all.iter_mut() {
        process.stop(script.stop_delay > grace || grace == 0, step);
    }
    let mut ends = all
        .iter()
        .filter(|process| process.role == Role::Main)
        .map(|main| main.view().state().terminated());
    if ends.all(|end| end.is_set() && end.exit_code().get() == 0) {
        "Succeeded"
    } else {
        "Failed"
    }
}

fn report_conditions(
    pod: &mut Value,
    all: &[Process<'_>],
    phase: &str,
    machine: &Machine,
    now: Time,
) {
    let names = |wanted: &dyn Fn(&Process<'_>) -> bool| {
        all.iter()
            .filter(|process| wanted(process))
            .map(Process::name)
            .collect::<Vec<_>>()
            .join(" ")
    };
    let incomplete =
        names(&|it| matches!(it.role, Role::Init | Role::Sidecar) && !it.lets_others_start());
    let unready =
        names(&|it| matches!(it.role, Role::Main | Role::Sidecar) && !it.view().ready().get());
    let gates = Pod::of(pod)
        .spec()
        .readiness_gates()
        .iter()
        .map(|gate| gate.condition_type().get());
    let closed = gates
        .filter(|gate| !conditions::holds(pod, gate))
        .collect::<Vec<_>>()
        .join(" ");

    if incomplete.is_empty()
        || all
            .iter()
            .any(|process| process.role == Role::Main && process.has_run())
    {
        set_condition(
            pod,
            "Initialized",
            true,
            if phase == "Succeeded" {
                "PodCompleted"
            } else {
                ""
            },
            "",
            now,
        );
    } else {
        let message = format!("containers with incomplete status: [{incomplete}]");
        set_condition(
            pod,
            "Initialized",
            false,
            "ContainersNotInitialized",
            &message,
            now,
        );
    }
    let containers = match phase {
        "Succeeded" => Some(("PodCompleted", String::new())),
        "Failed" => Some(("PodFailed", String::new())),
        _ if unready.is_empty() => None,
        _ => Some((
            "ContainersNotReady",
            format!("containers with unready status: [{unready}]"),
        )),
    };
    let gates = (!closed.is_empty()).then(|| {
        (
            "ReadinessGatesNotReady",
            format!("gates that are not True: [{closed}]"),
        )
    });
    let node = (machine.is_ready != Some(true)).then(|| ("", String::new()));
    for (kind, obstacle) in [
        ("Ready", containers.clone().or(gates).or(node)),
        ("ContainersReady", containers),
    ] {
        let holds = obstacle.is_none();
        let (reason, message) = obstacle.unwrap_or_default();
        set_condition(pod, kind, holds, reason, &message, now);
    }
    set_condition(pod, "PodScheduled", true, "", "", now);
}

fn set_condition(pod: &mut Value, kind: &str, holds: bool, reason: &str, message: &str, now: Time) {
    Condition {
        kind,
        holds,
        reason,
        message,
    }
    .set(pod, now);
    let generation = Pod::of(pod).metadata().generation().get();
    let mut pod = PodMut::of(pod);
    let mut status = pod.status();
    for mut condition in status
        .conditions()
        .iter()
        .filter(|condition| condition.view().r#type() == kind)
    {
        condition.observed_generation().set(generation);
    }
}

fn report(pod: &mut Value, all: Vec<Process<'_>>, phase: &str, machine: &Machine, now: Time) {
    let generation = Pod::of(pod).metadata().generation().get();
    let mut pod = PodMut::of(pod);
    let mut status = pod.status();
    status.phase().set(phase);
    status.observed_generation().set(generation);
    status.start_time().or(now);
    if let Some(first) = machine.addresses.first() {
        status.host_ip().set(first);
        status.host_ips().set(listed(&machine.addresses));
    }
    let of = |roles: &[Role]| {
        let statuses: Vec<_> = all
            .iter()
            .filter(|it| roles.contains(&it.role))
            .map(|it| &it.status)
            .collect();
        (!statuses.is_empty()).then(|| statuses.into())
    };
    status
        .init_container_statuses()
        .set_raw(of(&[Role::Init, Role::Sidecar]));
    status.container_statuses().set_raw(of(&[Role::Main]));
    status
        .ephemeral_container_statuses()
        .set_raw(of(&[Role::Ephemeral]));
}

fn listed(addresses: &[Str]) -> Value {
    addresses
        .iter()
        .map(|address| value!({"ip": address}))
        .collect()
}
