//! A container's own `restartPolicy` and `restartPolicyRules`: their validation, and what they mean
//! for a container that has exited.

use skeg_object::Errors;
use skeg_release::{Feature, Minor, Release};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Container, ContainerRestartRule, PodSpec};

use super::is_sidecar;
use crate::check::Check;

/// The action of a rule that restarts every container of the pod.
pub const RESTART_ALL: &str = "RestartAllContainers";
const MAX_RULES: usize = 20;
const MAX_EXIT_CODES: usize = 255;
const NEEDS_RESTART_ALL: &str = "gate RestartAllContainersOnContainerExits";

/// The first of a container's rules that applies to an exit code.
pub fn matching_rule(container: Container<'_>, exit_code: i64) -> Option<ContainerRestartRule<'_>> {
    container.restart_policy_rules().iter().find(|rule| {
        let codes = rule.exit_codes();
        let is_listed = codes.values().iter().any(|code| code.get() == exit_code);
        codes.operator() == if is_listed { "In" } else { "NotIn" }
    })
}

/// Whether a container runs again after it has exited. Its rules decide first, then its own restart
/// policy, and then the pod's.
pub fn should_restart(container: Container<'_>, spec: PodSpec<'_>, exit_code: i64) -> bool {
    let policy = container
        .restart_policy()
        .opt()
        .unwrap_or(spec.restart_policy().get());
    matching_rule(container, exit_code).is_some() || policy_restarts(policy, exit_code)
}

pub(super) fn policy_restarts(policy: &str, exit_code: i64) -> bool {
    match policy {
        "Never" => false,
        "OnFailure" => exit_code != 0,
        _ => true,
    }
}

/// Whether some container has a rule that restarts them all.
pub(super) fn may_restart_all(spec: PodSpec<'_>) -> bool {
    let containers = spec.init_containers().iter().chain(spec.containers());
    containers
        .flat_map(Container::restart_policy_rules)
        .any(|rule| rule.action() == RESTART_ALL)
}

pub(super) fn validate(spec: PodSpec<'_>, release: Release, errors: &mut Errors) {
    let allows_restart_all = release.is_enabled(Feature::RestartAllContainersOnContainerExits);
    for container in spec.init_containers() {
        let rules = container.restart_policy_rules();
        if is_sidecar(container) && !allows_restart_all {
            let why =
                "restartPolicyRules are not allowed for init containers with restart policy Always";
            errors.ratcheted(NEEDS_RESTART_ALL, |errors| errors.forbidden(rules, why));
        } else {
            validate_container(container, release, errors);
        }
    }
    for container in spec.containers() {
        validate_container(container, release, errors);
    }
}

fn validate_container(container: Container<'_>, release: Release, errors: &mut Errors) {
    let policy = container.restart_policy();
    let rules = container.restart_policy_rules();
    errors.optional_one_of(policy, &["Always", "Never", "OnFailure"]);
    errors.required_if(
        !rules.is_empty() && !policy.is_set(),
        policy,
        "must specify restartPolicy when restart rules are used",
    );
    validate_count(rules, rules.len(), MAX_RULES, release, errors);
    for rule in rules {
        let action = rule.action();
        if release.is_enabled(Feature::RestartAllContainersOnContainerExits) {
            errors.one_of(action, &["Restart", RESTART_ALL]);
        } else if action == RESTART_ALL {
            errors.ratcheted(NEEDS_RESTART_ALL, |errors| {
                errors.one_of(action, &["Restart"])
            });
        } else {
            errors.one_of(action, &["Restart"]);
        }
        let codes = rule.exit_codes();
        if errors.required_because(codes, "must be specified") {
            errors.one_of(codes.operator(), &["In", "NotIn"]);
            validate_count(
                codes.values(),
                codes.values().len(),
                MAX_EXIT_CODES,
                release,
                errors,
            );
        }
    }
}

/// Before 1.36, a list with too many items is reported as if it were a long string.
fn validate_count<'a>(
    list: impl View<'a>,
    count: usize,
    max: usize,
    release: Release,
    errors: &mut Errors,
) {
    if count <= max {
        return;
    }
    errors.push(if release.is_at_least(Minor::V1_36) {
        list.too_many(max)
    } else {
        list.too_long(max)
    });
}
