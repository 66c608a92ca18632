//! Tests of Jobs and CronJobs.

use skeg_release::Minor;

use crate::harness::Subject;

const TEMPLATE: &str =
    "template: {spec: {restartPolicy: Never, containers: [{name: app, image: shop}]}}";
const STARTED: &str = "startTime: '2024-01-01T00:01:00Z'";

fn job() -> Subject {
    Subject::namespaced("batch/v1 Job", &format!("spec: {{{TEMPLATE}}}"))
}

fn indexed() -> Subject {
    job().with("spec: {completionMode: Indexed, completions: 5, parallelism: 2}")
}

fn cron_job() -> Subject {
    Subject::namespaced(
        "batch/v1 CronJob",
        &format!("spec: {{schedule: '@daily', jobTemplate: {{spec: {{{TEMPLATE}}}}}}}"),
    )
}

fn conditions(kinds: &[&str]) -> String {
    let conditions: Vec<_> = kinds
        .iter()
        .map(|kind| format!("{{type: {kind}, status: 'True'}}"))
        .collect();
    format!("conditions: [{}]", conditions.join(", "))
}

#[test]
fn a_job_runs_once_unless_told_otherwise() {
    job().at("spec").becomes(&[
        ("{}", "{completions: 1, parallelism: 1, backoffLimit: 6, podReplacementPolicy: TerminatingOrFailed}"),
        ("parallelism: 3", "completions: null"),
        ("{completionMode: Indexed, backoffLimitPerIndex: 1}", "backoffLimit: 2147483647"),
        (
            "podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: \
             DisruptionTarget}]}]}",
            "{podReplacementPolicy: Failed, podFailurePolicy: {rules: [{onPodConditions: \
             [{status: 'True'}]}]}}",
        ),
    ]);
}

#[test]
fn a_job_selects_its_pods_by_its_uid() {
    let spec = job().at("spec");
    spec.becomes(&[
        (
            "{}",
            "selector: {matchLabels: {batch.kubernetes.io/controller-uid: '1234'}}",
        ),
        (
            "{}",
            "template: {metadata: {labels: {job-name: sample, controller-uid: '1234'}}}",
        ),
    ]);
    spec.creates(&[
        (
            "{manualSelector: true, selector: {matchLabels: {a: b}}}",
            "Invalid .template.metadata.labels",
        ),
        (
            "manualSelector: true",
            "Required .selector, Invalid .template.metadata.labels",
        ),
        (
            "selector: {matchLabels: {a: b}}",
            "Invalid .selector, Invalid .template.metadata.labels",
        ),
        (
            "template: {metadata: {labels: {job-name: other}}}",
            "Invalid .template.metadata.labels[job-name]",
        ),
    ]);
}

#[test]
fn what_concerns_indexes_needs_an_indexed_job() {
    job().at("spec").creates(&[
        ("backoffLimitPerIndex: 1", "Invalid .backoffLimitPerIndex"),
        (
            "maxFailedIndexes: 1",
            "Required .backoffLimitPerIndex, Invalid .maxFailedIndexes",
        ),
        (
            "successPolicy: {rules: [{succeededCount: 1}]}",
            "Invalid .successPolicy",
        ),
        (
            "{completionMode: Indexed, parallelism: 2}",
            "Required .completions",
        ),
    ]);
    indexed().creates(&[("metadata: {name: a.b}", "Invalid metadata.name")]);
    indexed().at("spec").creates(&[
        (
            "{backoffLimitPerIndex: 1, maxFailedIndexes: 6}",
            "Invalid .maxFailedIndexes",
        ),
        (
            "{backoffLimitPerIndex: 1, completions: 100001}",
            "Required .maxFailedIndexes",
        ),
        ("parallelism: 100001", "Invalid .parallelism"),
    ]);
    indexed()
        .with("spec: {successPolicy: {rules: [{succeededCount: 2}]}}")
        .at("spec.successPolicy.rules[0]")
        .creates(&[
            ("succeededIndexes: 0-1,4", ""),
            ("succeededIndexes: '4'", "Invalid .succeededCount"),
            (
                "{succeededIndexes: 1-5, succeededCount: null}",
                "Invalid .succeededIndexes",
            ),
            (
                "succeededCount: null",
                "Required spec.successPolicy.rules[0]",
            ),
        ]);
}

#[test]
fn a_failure_rule_matches_either_exit_codes_or_conditions() {
    let rule = "{action: FailJob, onExitCodes: {operator: In, values: [1]}}";
    let job = job()
        .at("spec")
        .with(&format!("podFailurePolicy: {{rules: [{rule}]}}"));
    job.creates(&[
        (
            "template: {spec: {restartPolicy: OnFailure}}",
            "Invalid .template.spec.restartPolicy",
        ),
        (
            "template: {spec: {restartPolicy: null}}",
            "Required .template.spec.restartPolicy",
        ),
        (
            "podReplacementPolicy: TerminatingOrFailed",
            "NotSupported .podReplacementPolicy",
        ),
    ]);
    job.at("spec.podFailurePolicy.rules[0]").creates(&[
        ("action: FailIndex", "Invalid .action"),
        (
            "onPodConditions: [{type: Ready}]",
            "Invalid spec.podFailurePolicy.rules[0]",
        ),
        (
            "onExitCodes: {containerName: other}",
            "Invalid .onExitCodes.containerName",
        ),
        (
            "onExitCodes: {values: [2, 1]}",
            "Invalid .onExitCodes.values",
        ),
        (
            "onExitCodes: {values: [0, 1, 1]}",
            "Invalid .onExitCodes.values[0], Duplicate .onExitCodes.values[2]",
        ),
    ]);
}

#[test]
fn a_jobs_placement_can_change_only_before_it_starts() {
    let placement = "template: {spec: {nodeSelector: {zone: east}}}";
    let waiting = job().with("spec: {suspend: true}");
    job().at("spec").updates(&[
        ("parallelism: 4", ""),
        ("completions: 2", "Invalid .completions"),
        (placement, "Invalid .template"),
    ]);
    waiting.at("spec").updates(&[
        (placement, ""),
        ("template: {spec: {hostPID: true}}", "Invalid .template"),
    ]);
    waiting
        .at("status")
        .with(STARTED)
        .at("spec")
        .updates(&[(placement, "Invalid .template")]);
    indexed().at("spec").updates(&[
        ("{completions: 3, parallelism: 3}", ""),
        ("completions: 3", "Invalid .completions"),
    ]);
}

#[test]
fn a_job_announces_its_outcome_and_keeps_it() {
    let running = job()
        .at("status")
        .with(&format!("{{{STARTED}, failed: 1}}"));
    let ended = "completionTime: '2024-01-01T00:02:00Z'";
    let complete = conditions(&["SuccessCriteriaMet", "Complete"]);
    running.updates_through(
        "status",
        &[
            (&format!("{{{complete}, {ended}}}"), ""),
            (&complete, "Required .completionTime"),
            (ended, "Invalid .completionTime"),
            (
                &format!("{{{complete}, {ended}, active: 1}}"),
                "Invalid .active",
            ),
            (&conditions(&["Failed"]), "Invalid .conditions"),
            (
                &conditions(&["SuccessCriteriaMet", "FailureTarget"]),
                "Invalid .conditions",
            ),
            ("failed: 0", "Invalid .failed"),
            ("{active: 1, ready: 2}", "Invalid .ready"),
            ("startTime: null", "Required .startTime"),
            (
                "uncountedTerminatedPods: {succeeded: [a], failed: [a]}",
                "Duplicate .uncountedTerminatedPods.failed[0]",
            ),
            ("completedIndexes: '0'", "Invalid .completedIndexes"),
        ],
    );
    running
        .with(&conditions(&["FailureTarget"]))
        .updates_through("status", &[("conditions: null", "Invalid .conditions")]);
    indexed()
        .with("spec: {backoffLimitPerIndex: 1}")
        .at("status")
        .updates_through(
            "status",
            &[
                ("{completedIndexes: 0-2, failedIndexes: '4'}", ""),
                (
                    "{completedIndexes: 0-2, failedIndexes: '2'}",
                    "Invalid .failedIndexes",
                ),
                ("completedIndexes: '5'", "Invalid .completedIndexes"),
            ],
        );
}

#[test]
fn a_jobs_row_shows_its_progress() {
    let wide = "app|shop|batch.kubernetes.io/controller-uid=1234";
    job().shows(&[
        (
            "spec: {completions: null, parallelism: 3}",
            &format!("Running|0/1 of 3||5m|{wide}"),
        ),
        (
            &format!(
                "status: {{{STARTED}, succeeded: 1, {}}}",
                conditions(&["Complete"])
            ),
            &format!("Complete|1/1|4m|5m|{wide}"),
        ),
    ]);
    assert_eq!(
        job()
            .with("status: {succeeded: 2}")
            .field("status.successful")
            .as_deref(),
        Some("2")
    );
}

#[test]
fn a_cron_job_needs_a_schedule_and_a_known_zone() {
    cron_job().at("spec").creates(&[
        (
            "{schedule: '*/5 9-17 * * mon-fri', timeZone: Asia/Tokyo}",
            "",
        ),
        ("schedule: ''", "Required .schedule"),
        ("schedule: '* * * *'", "Invalid .schedule"),
        ("schedule: TZ=UTC 0 0 * * *", "Invalid .schedule"),
        ("timeZone: Mars/Olympus", "Invalid .timeZone"),
        ("timeZone: ''", "Invalid .timeZone"),
        (
            "concurrencyPolicy: Queue",
            "NotSupported .concurrencyPolicy",
        ),
        (
            "jobTemplate: {spec: {selector: {}}}",
            "Invalid .jobTemplate.spec.selector",
        ),
    ]);
    cron_job().creates(&[(
        &format!("metadata: {{name: {}}}", "a".repeat(53)),
        "Invalid metadata.name",
    )]);
}

#[test]
fn a_cron_job_leaves_its_jobs_defaults_for_later() {
    cron_job().at("spec").becomes(&[(
        "{}",
        "{concurrencyPolicy: Allow, jobTemplate: {spec: {backoffLimit: null}}}",
    )]);
    cron_job().shows(&[(
        "status: {lastScheduleTime: '2024-01-01T00:04:00Z'}",
        "@daily|<none>|False|0|60s|5m|app|shop|<none>",
    )]);
}

#[test]
fn a_job_that_was_suspended_after_its_start_can_be_resized_since_1_36() {
    let status = format!("status: {{{STARTED}, {}}}", conditions(&["Suspended"]));
    let suspended = job().with("spec: {suspend: true}").with(&status);
    let container = suspended.at("spec.template.spec.containers[0]");
    let larger = "resources: {requests: {cpu: '2'}}";
    container
        .on(Minor::V1_35)
        .updates(&[(larger, "Invalid spec.template")]);
    container
        .on(Minor::V1_36)
        .updates(&[(larger, ""), ("image: other", "Invalid spec.template.spec")]);
    let still_running = suspended
        .with("status: {active: 1}")
        .at("spec.template.spec.containers[0]");
    still_running
        .on(Minor::V1_36)
        .updates(&[(larger, "Invalid spec.template")]);
}

#[test]
fn a_gang_is_no_larger_than_its_job() {
    let gang =
        |count: i64| format!("scheduling: {{schedulingPolicy: {{gang: {{minCount: {count}}}}}}}");
    let spec = indexed().on(Minor::V1_37).at("spec");
    spec.keeps_only_if_stored(&[&gang(2)]);
    spec.gated("AllAlpha=true,AllBeta=true")
        .with(&gang(2))
        .updates(&[
            (&gang(1), ""),
            (
                &gang(3),
                "Invalid .scheduling.schedulingPolicy.gang.minCount",
            ),
            ("scheduling: null", "Invalid .scheduling"),
        ]);
}
