//! The life of one container: waiting, running, terminated, and perhaps waiting again.

use skeg_object::{Time, Value, value};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Container, ContainerStatus, ContainerStatusMut, Pod};

use super::lifecycle::Step;
use super::needs::Needs;
use crate::annotations::{RunTime, Script};

const MAX_BACKOFF_SECONDS: i64 = 300;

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

impl<'a> Process<'a> {
    /// With the status that the pod shows, or as one that has yet to start.
    pub(super) fn new(pod: &'a Value, script: &'a Script, spec: Container<'a>, role: Role) -> Self {
        let status = Pod::of(pod).status();
        let known = match role {
            Role::Init | Role::Sidecar => status.init_container_statuses(),
            Role::Main => status.container_statuses(),
            Role::Ephemeral => status.ephemeral_container_statuses(),
        };
        let status = known.iter().find(|known| known.name().same(spec.name())).map_or_else(
            || {
                let has_init = !Pod::of(pod).spec().init_containers().is_empty();
                value!({
                    "name": (spec.name().get()), "image": (spec.image().get()), "started": false,
                    "state": {"waiting": {"reason": (if has_init { "PodInitializing" } else { "ContainerCreating" })}},
                })
            },
            View::to_value,
        );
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

    /// Its exit code, once it has ended for good.
    pub(super) fn outcome(&self) -> Option<i64> {
        let code = self
            .view()
            .state()
            .terminated()
            .present()?
            .exit_code()
            .get();
        let restarts = match (self.role, Pod::of(self.pod).spec().restart_policy().get()) {
            (Role::Sidecar, _) | (Role::Main, "Always") => true,
            (Role::Ephemeral, _) | (_, "Never") => false,
            _ => code != 0,
        };
        (!restarts).then_some(code)
    }

    /// Whether the containers after this init container may start.
    pub(super) fn lets_others_start(&self) -> bool {
        if self.role == Role::Sidecar {
            self.view().started().get()
        } else {
            self.outcome() == Some(0)
        }
    }

    pub(super) fn advance(&mut self, needs: &Needs, step: &mut Step) {
        let state = self.view().state();
        if let Some(since) = state
            .running()
            .present()
            .map(|running| running.started_at().opt())
        {
            self.keep_running(since, step);
        } else if !state.terminated().is_set() {
            self.try_to_start(needs, step);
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

    fn is_scripted(&self) -> bool {
        let named = &self.script.containers;
        if named.is_empty() {
            self.role == Role::Main
        } else {
            named.iter().any(|name| name == self.name())
        }
    }

    /// After how many seconds it exits by itself, and with which code.
    fn exit(&self) -> Option<(i64, i64)> {
        let unscripted = Script::default();
        let script = if self.is_scripted() {
            self.script
        } else {
            &unscripted
        };
        let code = script.exit_code.or(script.crash_loop.then_some(1));
        match script.run_time {
            Some(RunTime::Forever) => None,
            Some(RunTime::Seconds(seconds)) => Some((seconds, code.unwrap_or(0))),
            None => code.or(self.is_task().then_some(0)).map(|code| (0, code)),
        }
    }

    /// Whether it is meant to end, unlike a server.
    fn is_task(&self) -> bool {
        self.role == Role::Init
            || (self.role == Role::Main && Pod::of(self.pod).spec().restart_policy() != "Always")
    }

    fn backoff(&self) -> i64 {
        ((1 << self.view().restart_count().get().clamp(0, 10)) / 2).min(MAX_BACKOFF_SECONDS)
    }

    fn try_to_start(&mut self, needs: &Needs, step: &mut Step) {
        let reason = self.view().state().waiting().reason().get();
        let image = self.spec.image().get();
        let last_exit = self.view().last_state().terminated().finished_at().opt();
        if reason == "CrashLoopBackOff" && !step.has_passed(last_exit, self.backoff()) {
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
        if let Err(why) = needs.environment(self.pod.namespace(), self.spec) {
            step.is_blocked = true;
            step.warnings.push(("Failed", format!("Error: {why}")));
            return self.wait("CreateContainerConfigError", &why);
        }
        let restarts = self.view().restart_count().get() + i64::from(self.has_run());
        let id = format!("simulated://{}-{}-{restarts}", self.pod.uid(), self.name());
        let is_ready = !self.spec.readiness_probe().is_set() && self.passes_probes();
        let mut status = self.edit();
        status
            .state()
            .raw()
            .clone_from(&value!({"running": {"startedAt": (step.now)}}));
        status.restart_count().set(restarts);
        status.container_id().set(id);
        status.image().set(image);
        status.image_id().set(format!("simulated://{image}"));
        status.started().set(true);
        status.ready().set(is_ready);
        self.report_resources();
        step.notes
            .push(("Started", format!("Started container {}", self.name())));
    }

    /// One that is about to crash never gets as far.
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
            step.notes.push((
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
        } else {
            let is_ready = self.passes_probes();
            self.edit().ready().set(is_ready);
            self.report_resources();
        }
    }

    /// A resize takes effect at once.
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

    /// A server shuts down cleanly when it is asked to. A task is cut short.
    pub(super) fn stop(&mut self, is_killed: bool, step: &mut Step) {
        if self.view().state().running().is_set() {
            step.notes
                .push(("Killing", format!("Stopping container {}", self.name())));
            self.terminate(
                if is_killed {
                    137
                } else if self.is_task() {
                    143
                } else {
                    0
                },
                step.now,
            );
        }
    }

    fn terminate(&mut self, code: i64, now: Time) {
        let state = value!({"terminated": {
            "exitCode": code, "reason": (if code == 0 { "Completed" } else { "Error" }), "finishedAt": now,
            "startedAt": (self.view().state().running().started_at().value()),
            "containerID": (self.view().container_id().get()),
        }});
        let is_ready = self.role == Role::Init && code == 0;
        *self.edit().state().raw() = state;
        self.edit().started().set(false);
        self.edit().ready().set(is_ready);
    }

    fn await_restart(&mut self, reason: &str, message: &str) {
        *self.edit().last_state().raw() = self.view().state().to_value();
        self.edit().ready().set(false);
        self.wait(reason, message);
    }

    fn wait(&mut self, reason: &str, message: &str) {
        *self.edit().state().raw() = value!({"waiting": {"reason": reason, "message": message}});
    }
}
