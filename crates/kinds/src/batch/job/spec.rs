//! Validates a Job's spec, whether it is in a Job or in a CronJob's template.

use std::collections::HashSet;

use skeg_object::Errors;
use skeg_schema::api::batch::v1::{
    JobSpec, PodFailurePolicyOnExitCodesRequirement, PodFailurePolicyRule,
};
use skeg_schema::api::core::v1::PodSpec;
use skeg_schema::{Int, View};

use crate::batch::indexes::Indexes;
use crate::check::Check;
use crate::core::pod;
use crate::{Write, net};

/// These limits keep the lists of indexes in a Job's status small enough to store.
const MAX_FOR_INDEXED: i64 = 100_000;
pub(super) const MAX_FOR_HIGH_COMPLETIONS: i64 = 10_000;

const MAX_RULES: usize = 20;
const NEEDS_INDEXES: &str = "requires indexed completion mode";

pub(super) fn is_indexed(spec: JobSpec<'_>) -> bool {
    spec.completion_mode() == "Indexed"
}

pub(super) fn has_high_completions(spec: JobSpec<'_>) -> bool {
    is_indexed(spec) && spec.completions().get() > MAX_FOR_INDEXED
}

pub(crate) fn validate(spec: JobSpec<'_>, write: &Write<'_>, errors: &mut Errors) {
    for number in [
        spec.parallelism(),
        spec.completions(),
        spec.active_deadline_seconds(),
        spec.backoff_limit(),
        spec.ttl_seconds_after_finished(),
        spec.backoff_limit_per_index(),
        spec.max_failed_indexes(),
    ] {
        errors.non_negative(number);
    }
    if let Some(manager) = spec.managed_by().present() {
        errors.required_format(manager, net::domain_prefixed_path);
        errors.max_length(manager, 63);
    }
    validate_indexing(spec, errors);
    validate_success_policy(spec, errors);

    let failures = spec.pod_failure_policy();
    errors.max_items(failures.rules(), MAX_RULES);
    for rule in failures.rules().iter().take(MAX_RULES) {
        validate_failure_rule(rule, spec, errors);
    }
    let replacements: &[_] = if failures.is_set() {
        &["Failed"]
    } else {
        &["Failed", "TerminatingOrFailed"]
    };
    errors.optional_one_of(spec.pod_replacement_policy(), replacements);

    pod::validate_template(spec.template(), write, errors);
    let restarts = spec.template().spec().restart_policy();
    match restarts.get() {
        // `Always` is the default for pods, so most likely the field was left out.
        "Always" => errors.push(restarts.required(r#"valid values: "OnFailure", "Never""#)),
        "OnFailure" => errors.invalid_if(
            failures.is_set(),
            restarts,
            "only \"Never\" is supported when podFailurePolicy is specified",
        ),
        _ => errors.one_of(restarts, &["OnFailure", "Never"]),
    }
}

fn at_most(number: Int<'_>, max: i64, limit: std::fmt::Arguments<'_>, errors: &mut Errors) {
    if number.opt().is_some_and(|number| number > max) {
        errors.push(number.invalid(format!("must be less than or equal to {limit}")));
    }
}

fn validate_indexing(spec: JobSpec<'_>, errors: &mut Errors) {
    let retries = spec.backoff_limit_per_index();
    let failures = spec.max_failed_indexes();
    errors.required_if(
        failures.is_set() && !retries.is_set(),
        retries,
        "when maxFailedIndexes is specified",
    );
    match spec.completion_mode().opt() {
        None | Some("NonIndexed") => {
            errors.invalid_if(retries.is_set(), retries, NEEDS_INDEXES);
            errors.invalid_if(failures.is_set(), failures, NEEDS_INDEXES);
        }
        Some("Indexed") => {
            if errors.required_because(spec.completions(), "when completion mode is Indexed") {
                at_most(
                    failures,
                    spec.completions().get(),
                    format_args!("completions"),
                    errors,
                );
            }
            let has_lower_limits = has_high_completions(spec) && retries.is_set();
            errors.required_if(
                has_lower_limits && !failures.is_set(),
                failures,
                "must be specified when completions is above 100000",
            );
            for number in [spec.parallelism(), failures] {
                at_most(
                    number,
                    MAX_FOR_INDEXED,
                    format_args!("{MAX_FOR_INDEXED} when completion mode is Indexed"),
                    errors,
                );
                if has_lower_limits {
                    let when =
                        "when completions are above 100000 and there is a backoffLimitPerIndex";
                    at_most(
                        number,
                        MAX_FOR_HIGH_COMPLETIONS,
                        format_args!("{MAX_FOR_HIGH_COMPLETIONS} {when}"),
                        errors,
                    );
                }
            }
        }
        Some(_) => errors.push(
            spec.completion_mode()
                .not_supported(&["NonIndexed", "Indexed"]),
        ),
    }
}

fn validate_success_policy(spec: JobSpec<'_>, errors: &mut Errors) {
    let Some(policy) = spec.success_policy().present() else {
        return;
    };
    if !is_indexed(spec) {
        return errors.push(policy.invalid(NEEDS_INDEXES));
    }
    errors.required_because(
        policy.rules(),
        "at least one rules must be specified when the successPolicy is specified",
    );
    errors.max_items(policy.rules(), MAX_RULES);
    let completions = spec.completions().get();
    for rule in policy.rules() {
        let count = rule.succeeded_count();
        let indexes = rule.succeeded_indexes();
        errors.required_if(
            !count.is_set() && !indexes.is_set(),
            rule,
            "at least one of succeededCount or succeededIndexes must be specified",
        );
        errors.non_negative(count);
        at_most(
            count,
            completions,
            format_args!("{completions} (the number of specified completions)"),
            errors,
        );
        errors.max_length(indexes, 64 * 1024);
        if let Some(text) = indexes.opt() {
            let parsed = Indexes::parse(text, completions);
            if let Err(why) = &parsed {
                errors.push(indexes.invalid(format!("error parsing succeededIndexes: {why}")));
            }
            let listed = parsed.unwrap_or_default().count();
            at_most(
                count,
                listed,
                format_args!("{listed} (the number of indexes in succeededIndexes)"),
                errors,
            );
        }
    }
}

fn validate_failure_rule(rule: PodFailurePolicyRule<'_>, spec: JobSpec<'_>, errors: &mut Errors) {
    let action = rule.action();
    let codes = rule.on_exit_codes();
    let patterns = rule.on_pod_conditions();
    if errors.required_because(
        action,
        r#"valid values: ["Count" "FailIndex" "FailJob" "Ignore"]"#,
    ) {
        errors.one_of(action, &["Count", "FailIndex", "FailJob", "Ignore"]);
    }
    let lacks_limit = action == "FailIndex" && !spec.backoff_limit_per_index().is_set();
    errors.invalid_if(
        lacks_limit,
        action,
        "requires the backoffLimitPerIndex to be set",
    );
    match (codes.is_set(), patterns.is_empty()) {
        (false, true) => errors
            .push(rule.invalid("specifying one of OnExitCodes and OnPodConditions is required")),
        (true, false) => errors
            .push(rule.invalid("specifying both OnExitCodes and OnPodConditions is not supported")),
        _ => {}
    }
    if codes.is_set() {
        validate_exit_codes(codes, spec.template().spec(), errors);
    }
    errors.max_items(patterns, 20);
    for pattern in patterns {
        errors.format(pattern.r#type(), skeg_object::names::qualified_name);
        errors.one_of(pattern.status(), &["False", "True", "Unknown"]);
    }
}

fn validate_exit_codes(
    codes: PodFailurePolicyOnExitCodesRequirement<'_>,
    pod: PodSpec<'_>,
    errors: &mut Errors,
) {
    if errors.required_because(codes.operator(), r#"valid values: ["In" "NotIn"]"#) {
        errors.one_of(codes.operator(), &["In", "NotIn"]);
    }
    if let Some(name) = codes.container_name().present() {
        let is_in_template = pod
            .containers()
            .iter()
            .chain(pod.init_containers())
            .any(|container| container.name() == name.get());
        errors.invalid_if(
            !is_in_template,
            name,
            "must be one of the container or initContainer names in the pod template",
        );
    }
    let values = codes.values();
    errors.invalid_if(values.is_empty(), values, "at least one value is required");
    errors.invalid_if(
        !values.iter().map(Int::get).is_sorted(),
        values,
        "must be ordered",
    );
    errors.max_items(values, 255);
    let mut seen = HashSet::new();
    for code in values {
        errors.invalid_if(
            code.get() == 0 && codes.operator() == "In",
            code,
            "must not be 0 for the In operator",
        );
        if !seen.insert(code.get()) {
            errors.push(code.duplicate());
        }
    }
}
