//! Takes a simulated pod one step further, like the kubelet's `SyncPod`: from accepted to mounted,
//! running, finished or stopped. The step depends on the pod, its node, the time, and the pod's
//! [`Script`]: the delays and failures that its annotations ask for.

use skeg_kinds::core::pod::is_sidecar;
use skeg_object::{Str, Time, Value};
use skeg_release::Release;
use skeg_schema::View;
use skeg_schema::api::core::v1::{Pod, PodMut};

use super::containers::{Process, Role};
use super::dependencies::Dependencies;
use super::status;
use super::step::Step;
use crate::annotations::Script;
use crate::fleet::Machine;

/// How soon a pod that got no address asks again.
const NETWORK_RETRY_SECONDS: i64 = 10;

/// What a pod's node has to offer.
pub(super) struct Host<'a> {
    pub machine: &'a Machine,
    pub release: Release,
    /// The ConfigMaps, Secrets and PVCs that pods can depend on.
    pub dependencies: &'a Dependencies,
    /// The `FailedMount` messages for the pod's certificates that are not issued.
    pub unissued: &'a [String],
    /// Allocates the pod's IP addresses.
    pub take_addresses: &'a (dyn Fn() -> Option<Vec<Str>> + Sync),
}

/// Syncs a pod that has not finished. Returns the pod with its next status, and the Events and
/// requeue that go with it.
pub(super) fn advance(old: &Value, script: &Script, host: &Host<'_>, now: Time) -> (Value, Step) {
    let mut step = Step::new(now);
    let view = Pod::of(old);
    let mut pod = old.clone();
    let mut containers = containers_of(old, script);
    let started = view.status().start_time().opt();
    let mut has_sandbox = status::has_sandbox(old, host.release);
    let phase = if view.metadata().deletion_timestamp().is_set() {
        shut_down(view, script, &mut containers, &mut step)
    } else if started.is_some()
        && let Some(deadline) = view.spec().active_deadline_seconds().opt()
        && step.has_passed(started, deadline)
    {
        let reason = "DeadlineExceeded";
        let message = "Pod was active on the node longer than the specified deadline";
        PodMut::of(&mut pod).status().reason().set(reason);
        PodMut::of(&mut pod).status().message().set(message);
        step.normal_events.push((reason, message.to_owned()));
        "Failed"
    } else {
        // The first step only accepts the pod, by giving it a `startTime`.
        if !has_sandbox && started.is_some() {
            has_sandbox = create_sandbox(&mut pod, script, host, &mut step);
        }
        if has_sandbox {
            run_containers(&mut containers, host.dependencies, &mut step);
        }
        phase(&containers)
    };
    let has_finished = matches!(phase, "Succeeded" | "Failed");
    if has_finished {
        for container in &mut containers {
            container.stop(false, &mut step);
        }
    }
    let report = status::Report {
        containers: &containers,
        phase,
        has_sandbox: has_sandbox && !has_finished,
        machine: host.machine,
        release: host.release,
        now,
    };
    report.write(&mut pod);
    (pod, step)
}

/// A pod's containers in the order in which they start.
fn containers_of<'a>(pod: &'a Value, script: &'a Script) -> Vec<Process<'a>> {
    let spec = Pod::of(pod).spec();
    let mut containers = Vec::new();
    for init in spec.init_containers() {
        let role = if is_sidecar(init) {
            Role::Sidecar
        } else {
            Role::Init
        };
        containers.push(Process::new(pod, script, init, role));
    }
    for main in spec.containers() {
        containers.push(Process::new(pod, script, main, Role::Main));
    }
    for ephemeral in spec.ephemeral_containers() {
        containers.push(Process::new(pod, script, ephemeral.cast(), Role::Ephemeral));
    }
    containers
}

/// Mounts the volumes and sets up the network. Returns whether containers can start.
fn create_sandbox(pod: &mut Value, script: &Script, host: &Host<'_>, step: &mut Step) -> bool {
    let unmountable = host.dependencies.unmountable(pod);
    for why in [&unmountable, host.unissued].concat() {
        step.is_blocked = true;
        step.warnings.push(("FailedMount", why));
    }
    let started = Pod::of(pod).status().start_time().opt();
    if step.is_blocked || !step.has_passed(started, script.start_delay) {
        return false;
    }
    let addresses = if Pod::of(pod).spec().host_network().get() {
        Some(host.machine.addresses.clone()).filter(|addresses| !addresses.is_empty())
    } else {
        (host.take_addresses)()
    };
    let Some(addresses) = addresses else {
        let message = "The node's podCIDR is unset, or has no free address";
        step.warnings
            .push(("FailedCreatePodSandBox", message.to_owned()));
        // This is always false. The call requeues the pod for the retry.
        return step.has_passed(Some(step.now), NETWORK_RETRY_SECONDS);
    };
    let mut pod = PodMut::of(pod);
    pod.status().pod_ip().set(addresses.first());
    pod.status().pod_ips().set(status::ip_list(&addresses));
    true
}

/// Advances each init container in its turn, and then all the others together.
fn run_containers(containers: &mut [Process<'_>], dependencies: &Dependencies, step: &mut Step) {
    if containers.iter().any(Process::restarts_pod) {
        for container in containers {
            container.reset(step);
        }
        return;
    }
    let mut is_held_up = false;
    for container in containers {
        let is_under_way = container.has_run() && !container.is_reset();
        if !is_held_up || is_under_way || container.role == Role::Ephemeral {
            container.advance(dependencies, step);
        }
        is_held_up |= container.holds_up_others();
    }
}

/// The phase of a pod that is not being deleted, like the kubelet's `getPhase`.
fn phase(containers: &[Process<'_>]) -> &'static str {
    let with = |role| {
        containers
            .iter()
            .filter(move |container| container.role == role)
    };
    let has_failed = |container: &Process<'_>| container.outcome().is_some_and(|code| code != 0);
    if with(Role::Init).any(has_failed) {
        "Failed"
    } else if with(Role::Main).all(|container| container.outcome().is_some()) {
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

/// Stops a deleted pod, and returns its phase. Containers take the script's `stop-delay` to stop,
/// and are killed when the grace period ends.
fn shut_down(
    pod: Pod<'_>,
    script: &Script,
    containers: &mut [Process<'_>],
    step: &mut Step,
) -> &'static str {
    let grace = pod.metadata().deletion_grace_period_seconds().get();
    let deleted_at = pod
        .metadata()
        .deletion_timestamp()
        .opt()
        .map(|deadline| deadline.plus_seconds(-grace));
    let is_running = containers
        .iter()
        .any(|container| container.view().state().running().is_set());
    if is_running && !step.has_passed(deleted_at, script.stop_delay.min(grace)) {
        return if pod.status().phase() == "Running" {
            "Running"
        } else {
            "Pending"
        };
    }
    let is_killed = script.stop_delay > grace || grace == 0;
    for container in containers.iter_mut() {
        container.stop(is_killed, step);
    }
    let mut ends = containers
        .iter()
        .filter(|container| container.role == Role::Main)
        .map(|main| main.view().state().terminated());
    if ends.all(|end| end.is_set() && end.exit_code().get() == 0) {
        "Succeeded"
    } else {
        "Failed"
    }
}
