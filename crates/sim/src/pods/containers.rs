//! The states of one simulated container: waiting, running, terminated, and perhaps waiting again.

use skeg_kinds::simulation::RUNTIME_PREFIX;
use skeg_object::{Time, Value, value};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Container, ContainerStatus, ContainerStatusMut, Pod};

use super::dependencies::Dependencies;
use super::step::Step;
use crate::annotations::{RunTime, Script};

const MAX_BACKOFF_SECONDS: i64 = 300;
/// The exit codes of a process that SIGKILL or SIGTERM has ended.
const KILLED: i64 = 137;
const TERMINATED: i64 = 143;
/// Why a container waits while its whole pod starts again.
const RESTARTING_ALL: &str = "RestartingAllContainers";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Init,
    Sidecar,
    Main,
    Ephemeral,
}

/// A container, with the status that is being worked out for it.
pub(super) struct Process<'a> {
    pub role: Role,
    pub status: Value,
    spec: Container<'a>,
    pod: &'a Value,
    script: &'a Script,
}

/// The status of a container that has yet to start.
fn initial_status(pod: Pod<'_>, spec: Container<'_>) -> Value {
    let reason = if pod.spec().init_containers().is_empty() {
        "ContainerCreating"
    } else {
        "PodInitializing"
    };
    value!({
        "name": (spec.name().get()),
        "image": (spec.image().get()),
        "started": false,
        "state": {"waiting": {"reason": reason}},
    })
}

impl<'a> Process<'a> {
    /// The container with the status that the pod shows for it.
    pub(super) fn new(pod: &'a Value, script: &'a Script, spec: Container<'a>, role: Role) -> Self {
        let status = Pod::of(pod).status();
        let statuses = match role {
            Role::Init | Role::Sidecar => status.init_container_statuses(),
            Role::Main => status.container_statuses(),
            Role::Ephemeral => status.ephemeral_container_statuses(),
        };
        let status = match statuses
            .iter()
            .find(|status| status.name().same(spec.name()))
        {
            Some(status) => status.to_value(),
            None => initial_status(Pod::of(pod), spec),
        };
        Self {
            role,
            status,
            spec,
            pod,
            script,
        }
    }

    pub(super) fn view(&self) -> ContainerStatus<'_> {
        ContainerStatus::of(&self.status)
    }

    fn edit(&mut self) -> ContainerStatusMut<'_> {
        ContainerStatusMut::of(&mut self.status)
    }

    pub(super) fn name(&self) -> &'a str {
        self.spec.name().get()
    }

    pub(super) fn has_run(&self) -> bool {
        self.view().container_id().is_set()
    }

    /// The exit code, once the container has ended and will not be restarted.
    pub(super) fn outcome(&self) -> Option<i64> {
        let code = self.exit_code()?;
        let restarts = match (self.role, self.restart_policy()) {
            _ if self.rule_for(code).is_some() => true,
            (Role::Sidecar, _) | (Role::Main, "Always") => true,
            (Role::Ephemeral, _) | (_, "Never") => false,
            _ => code != 0,
        };
        (!restarts).then_some(code)
    }

    fn exit_code(&self) -> Option<i64> {
        let terminated = self.view().state().terminated().present()?;
        Some(terminated.exit_code().get())
    }

    /// The container's own restart policy, or else its pod's.
    fn restart_policy(&self) -> &'a str {
        let of_pod = Pod::of(self.pod).spec().restart_policy();
        self.spec.restart_policy().opt().unwrap_or(of_pod.get())
    }

    /// The action of the first of its `restartPolicyRules` that an exit code meets.
    fn rule_for(&self, code: i64) -> Option<&'a str> {
        let rule = self.spec.restart_policy_rules().iter().find(|rule| {
            let is_listed = rule
                .exit_codes()
                .values()
                .iter()
                .any(|value| value.get() == code);
            is_listed == (rule.exit_codes().operator() == "In")
        });
        rule.map(|rule| rule.action().get())
    }

    /// Whether it has ended in a way that makes the whole pod start again.
    pub(super) fn restarts_pod(&self) -> bool {
        self.exit_code().and_then(|code| self.rule_for(code)) == Some("RestartAllContainers")
    }

    /// Kills the container if it runs, and makes it wait for its turn as when the pod was new.
    pub(super) fn reset(&mut self, step: &mut Step) {
        if self.has_run() && self.role != Role::Ephemeral {
            self.stop(true, step);
            self.await_restart(
                RESTARTING_ALL,
                "The container is removed because RestartAllContainers in place",
            );
        }
    }

    /// Whether it has not started again since [`Self::reset`].
    pub(super) fn is_reset(&self) -> bool {
        self.view().state().waiting().reason() == RESTARTING_ALL
    }

    /// Whether this is an init container or a sidecar for which the later containers still wait.
    pub(super) fn holds_up_others(&self) -> bool {
        match self.role {
            Role::Sidecar => !self.view().started().get(),
            Role::Init => self.outcome() != Some(0),
            Role::Main | Role::Ephemeral => false,
        }
    }

    /// Takes the container to its next state, if it is time for that.
    pub(super) fn advance(&mut self, dependencies: &Dependencies, step: &mut Step) {
        let state = self.view().state();
        if state.running().is_set() {
            let since = state.running().started_at().opt();
            self.keep_running(since, step);
        } else if !state.terminated().is_set() {
            self.try_to_start(dependencies, step);
        } else if self.outcome().is_none() {
            let message = format!(
                "back-off {}s restarting failed container={}",
                self.backoff(),
                self.name()
            );
            step.warnings.push((
                "BackOff",
                format!("Back-off restarting failed container {}", self.name()),
            ));
            self.await_restart("CrashLoopBackOff", &message);
        }
    }

    /// Whether the script's exits and readiness are meant for this container.
    fn is_scripted(&self) -> bool {
        let named = &self.script.containers;
        if named.is_empty() {
            self.role == Role::Main
        } else {
            named.iter().any(|name| name == self.name())
        }
    }

    /// After how many seconds the container exits by itself, and with which code. It is `None` for
    /// one that runs until it is stopped.
    fn exit(&self) -> Option<(i64, i64)> {
        let unscripted = Script::default();
        let script = if self.is_scripted() {
            self.script
        } else {
            &unscripted
        };
        let killed = script.oom_kill.then_some(KILLED);
        let code = killed
            .or(script.exit_code)
            .or(script.crash_loop.then_some(1));
        match script.run_time {
            Some(RunTime::Forever) => None,
            Some(RunTime::Seconds(seconds)) => Some((seconds, code.unwrap_or(0))),
            None if code.is_some() || self.is_task() => Some((0, code.unwrap_or(0))),
            None => None,
        }
    }

    /// Whether the container is meant to end by itself, unlike a server.
    fn is_task(&self) -> bool {
        self.role == Role::Init || (self.role == Role::Main && self.restart_policy() != "Always")
    }

    /// The seconds of `CrashLoopBackOff` before the next restart: 0, 1, 2, 4 and so on.
    fn backoff(&self) -> i64 {
        ((1 << self.view().restart_count().get().clamp(0, 10)) / 2).min(MAX_BACKOFF_SECONDS)
    }

    fn try_to_start(&mut self, dependencies: &Dependencies, step: &mut Step) {
        let reason = self.view().state().waiting().reason().get();
        let image = self.spec.image().get();
        let last_exit = self.view().last_state().terminated().finished_at().opt();
        let is_backing_off = matches!(reason, "CrashLoopBackOff" | RESTARTING_ALL);
        if is_backing_off && !step.has_passed(last_exit, self.backoff()) {
            return;
        }
        if self
            .script
            .missing_images
            .iter()
            .any(|missing| missing == "*" || missing == image)
        {
            if matches!(reason, "ErrImagePull" | "ImagePullBackOff") {
                return self.wait(
                    "ImagePullBackOff",
                    &format!("Back-off pulling image {image:?}"),
                );
            }
            let message = format!(
                "Failed to pull image {image:?}: the pod's annotations say that it is missing"
            );
            self.wait("ErrImagePull", &message);
            return step.warnings.push(("Failed", message));
        }
        if let Err(why) = dependencies.environment(self.pod.namespace(), self.spec) {
            step.is_blocked = true;
            step.warnings.push(("Failed", format!("Error: {why}")));
            return self.wait("CreateContainerConfigError", &why.to_string());
        }
        let restarts = self.view().restart_count().get() + i64::from(self.has_run());
        let id = format!(
            "{RUNTIME_PREFIX}{}-{}-{restarts}",
            self.pod.uid(),
            self.name()
        );
        let is_ready = !self.spec.readiness_probe().is_set() && self.passes_probes();
        let mut status = self.edit();
        status
            .state()
            .raw()
            .clone_from(&value!({"running": {"startedAt": (step.now)}}));
        status.restart_count().set(restarts);
        status.container_id().set(id);
        status.image().set(image);
        status.image_id().set(format!("{RUNTIME_PREFIX}{image}"));
        status.started().set(true);
        status.ready().set(is_ready);
        self.report_resources();
        step.normal_events
            .push(("Started", format!("Started container {}", self.name())));
    }

    /// Whether the container becomes ready. One that is about to crash never gets that far.
    fn passes_probes(&self) -> bool {
        let is_doomed = self
            .exit()
            .is_some_and(|(seconds, code)| seconds == 0 && (code != 0 || !self.is_task()));
        matches!(self.role, Role::Main | Role::Sidecar)
            && !is_doomed
            && !(self.script.never_ready && self.is_scripted())
    }

    fn keep_running(&mut self, since: Option<Time>, step: &mut Step) {
        if !self.view().image().same(self.spec.image()) {
            step.normal_events.push((
                "Killing",
                format!(
                    "Container {} definition changed, will be restarted",
                    self.name()
                ),
            ));
            self.terminate(0, step.now);
            self.await_restart("ContainerCreating", "");
        } else if let Some((_, code)) = self
            .exit()
            .filter(|&(seconds, _)| step.has_passed(since, seconds))
        {
            self.terminate(code, step.now);
            if self.script.oom_kill && self.is_scripted() {
                self.edit()
                    .state()
                    .terminated()
                    .edit()
                    .reason()
                    .set("OOMKilled");
            }
        } else {
            let is_ready = self.passes_probes();
            self.edit().ready().set(is_ready);
            self.report_resources();
        }
    }

    /// Reports the container's resources as allocated, so an in-place resize takes effect at once.
    fn report_resources(&mut self) {
        let resources = self.spec.resources();
        self.edit()
            .allocated_resources()
            .copy_from(resources.requests());
        self.edit()
            .resources()
            .edit()
            .requests()
            .copy_from(resources.requests());
        self.edit()
            .resources()
            .edit()
            .limits()
            .copy_from(resources.limits());
    }

    /// Stops the container if it runs. A server then exits with 0, and a task is cut short.
    pub(super) fn stop(&mut self, is_killed: bool, step: &mut Step) {
        if self.view().state().running().is_set() {
            step.normal_events
                .push(("Killing", format!("Stopping container {}", self.name())));
            let code = if is_killed {
                KILLED
            } else if self.is_task() {
                TERMINATED
            } else {
                0
            };
            self.terminate(code, step.now);
        }
    }

    fn terminate(&mut self, code: i64, now: Time) {
        let state = value!({"terminated": {
            "exitCode": code,
            "reason": (if code == 0 { "Completed" } else { "Error" }),
            "finishedAt": now,
            "startedAt": (self.view().state().running().started_at().value()),
            "containerID": (self.view().container_id().get()),
        }});
        let is_ready = self.role == Role::Init && code == 0;
        *self.edit().state().raw() = state;
        self.edit().started().set(false);
        self.edit().ready().set(is_ready);
    }

    fn await_restart(&mut self, reason: &str, message: &str) {
        // One that waits already keeps how it last ended.
        if !self.view().state().waiting().is_set() {
            *self.edit().last_state().raw() = self.view().state().to_value();
        }
        self.edit().ready().set(false);
        self.wait(reason, message);
    }

    fn wait(&mut self, reason: &str, message: &str) {
        *self.edit().state().raw() = value!({"waiting": {"reason": reason, "message": message}});
    }
}
