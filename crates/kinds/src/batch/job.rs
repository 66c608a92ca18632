//! The strategy of Jobs, with their generated selector and their update rules. `spec` and `status`
//! validate those two parts.

pub(super) mod scheduling;
pub(super) mod spec;
mod status;

use skeg_object::selector::LabelSelector;
use skeg_object::{Errors, Str, Time, Value, Warning, names};
use skeg_release::{Feature, Minor, Release};
use skeg_schema::View;
use skeg_schema::api::batch::v1::{Job, JobMut, JobSpec, JobSpecMut};
use skeg_schema::api::core::v1::{PodTemplateSpec, PodTemplateSpecMut};

use crate::check::Check;
use crate::core::pod;
use crate::gates::Gate;
use crate::table::{self, Column, Row};
use crate::{Dependents, Strategy, Traits, Write, conditions, metadata, selectors, workload};

const UID_LABEL: &str = "batch.kubernetes.io/controller-uid";
const JOB_MANAGED_BY: Gate = Gate(Feature::JobManagedBy, &["spec.managedBy"]);
const WORKLOAD_WITH_JOB: Gate = Gate(Feature::WorkloadWithJob, &["spec.scheduling"]);

pub(crate) struct Jobs;

impl Strategy for Jobs {
    fn traits(&self) -> Traits {
        let warning = "a deleted Job leaves its pods behind; set propagationPolicy to Background \
                       to remove them, or to Orphan to keep them without this warning";
        Traits {
            dependents: Dependents::Orphaned,
            propagation_warning: Some(warning),
            ..workload::TRAITS
        }
    }

    fn default(&self, object: &mut Value, release: Release) {
        let mut job = JobMut::of(object);
        let labels = job.view().spec().template().metadata().labels().value();
        if let Some(labels) = labels
            .filter(|_| job.view().metadata().labels().is_empty())
            .cloned()
        {
            job.metadata().labels().set(labels);
        }
        let mut spec = job.spec();
        if !spec.view().parallelism().is_set() {
            spec.parallelism().set(1);
            spec.completions().set_if_unset(1);
        }
        let retries = if spec.view().backoff_limit_per_index().is_set() {
            i32::MAX
        } else {
            6
        };
        spec.backoff_limit().set_if_unset(retries);
        let replaced = if spec.view().pod_failure_policy().is_set() {
            "Failed"
        } else {
            "TerminatingOrFailed"
        };
        spec.pod_replacement_policy().set_if_unset(replaced);
        spec.completion_mode().set_if_unset("NonIndexed");
        spec.suspend().set_if_unset(false);
        spec.manual_selector().set_if_unset(false);
        default_template(spec, release);
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        pod::prepare_template(object, write, workload::TEMPLATE);
        if write.old.is_none() {
            JOB_MANAGED_BY.drop_disabled_fields(object, None, write.release);
        }
        WORKLOAD_WITH_JOB.drop_disabled_fields(object, write.old, write.release);
        if write.old.is_none() && !Job::of(object).spec().manual_selector().get() {
            let labels = Job::of(object).metadata().labels();
            let template_labels = Job::of(object).spec().template().metadata().labels();
            let took_labels =
                write.sent_without_labels && !labels.is_empty() && labels.same(template_labels);
            generate_selector(object);
            // A Job that has taken its template's labels gets the generated ones too.
            if took_labels {
                let template_labels = Job::of(object)
                    .spec()
                    .template()
                    .metadata()
                    .labels()
                    .to_value();
                JobMut::of(object).metadata().labels().set(template_labels);
            }
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let job = Job::of(object);
        match write.old {
            Some(old) if write.is_status() => {
                return status::validate(object, old, write.release, errors);
            }
            Some(old) => validate_update(job.spec(), old, write.release, errors),
            None => {}
        }
        spec::validate(job.spec(), write, errors);
        scheduling::validate(job.spec(), write.old.map(|old| Job::of(old).spec()), errors);
        validate_selector(job.spec(), errors);
        // Since 1.37, only a new Job must have the selector and labels that would be generated.
        if write.old.is_none() || !write.release.is_at_least(Minor::V1_37) {
            validate_generated_selector(object, write.old, errors);
        }
        let completions = job.spec().completions().get();
        if spec::is_indexed(job.spec()) && completions > 0 {
            let last_host = format!("{}-{}", object.name(), completions - 1);
            if names::dns_label(&last_host).is_err() {
                let why =
                    format!("will not able to create pod with invalid DNS label: {last_host}");
                errors.push(job.metadata().name().invalid(why));
            }
        }
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        if write.old.is_none() {
            metadata::warn_about_name_in_hostnames(object, warnings);
        }
        if workload::is_new_generation(object, write) {
            warn_about_spec(Job::of(object).spec(), warnings);
        }
    }

    fn selectable<'a>(&'a self, field: &'a str) -> Option<&'a str> {
        (field == "status.successful").then_some(field)
    }

    fn fields(&self, object: &Value) -> Vec<(Str, Str)> {
        crate::strategy::fields([(
            "status.successful",
            &Job::of(object).status().succeeded().get().to_string(),
        )])
    }

    fn columns(&self) -> Vec<Column> {
        workload::columns([
            Column::NAME,
            Column::text("Status", "How far the Job has come."),
            Column::text(
                "Completions",
                "How many pods have succeeded, of how many that must.",
            ),
            Column::text("Duration", "How long it ran, or has been running."),
            Column::AGE,
        ])
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let job = Job::of(object);
        let spec = job.spec();
        let status = job.status();
        let first_of = |kinds: &[&'static str]| {
            kinds
                .iter()
                .copied()
                .find(|kind| conditions::holds(object, kind))
        };
        let state = first_of(&["Complete", "Failed"])
            .or(job
                .metadata()
                .deletion_timestamp()
                .is_set()
                .then_some("Terminating"))
            .or(first_of(&[
                "Suspended",
                "FailureTarget",
                "SuccessCriteriaMet",
            ]));
        let needed = match (spec.completions().opt(), spec.parallelism().get()) {
            (None, parallelism @ 2..) => format!("1 of {parallelism}"),
            (completions, _) => completions.unwrap_or(1).to_string(),
        };
        let end = status.completion_time().opt().unwrap_or(now);
        table::row![
            object.name(),
            state.unwrap_or("Running"),
            format!("{}/{needed}", status.succeeded().get()),
            status
                .start_time()
                .opt()
                .map(|start| table::since(Some(start), end))
                .unwrap_or_default(),
            table::age(object, now),
            pod::container_names(spec.template().spec()),
            pod::images(spec.template().spec()),
            selectors::describe(spec.selector()),
        ]
    }
}

/// Applies the defaults that a CronJob's job template gets. A Job gets these and more.
pub(super) fn default_template(mut spec: JobSpecMut<'_>, release: Release) {
    pod::default_template(spec.template(), release);
    if let Some(mut policy) = spec.pod_failure_policy().existing() {
        for mut rule in policy.rules().iter() {
            for mut pattern in rule.on_pod_conditions().iter() {
                pattern.status().set_if_unset("True");
            }
        }
    }
}

pub(super) fn warn_about_spec(spec: JobSpec<'_>, warnings: &mut Vec<Warning>) {
    if spec::has_high_completions(spec) && spec.parallelism().get() > spec::MAX_FOR_HIGH_COMPLETIONS
    {
        let why = "with this many completions and parallel pods, completedIndexes may outgrow the \
                   object if many fail";
        warnings.push(spec.path().warning(why));
    }
    pod::warn_about_template(spec.template(), warnings);
}

/// The labels that tie pods to their Job: two legacy keys, then the same two with a prefix.
fn identifying_labels(object: &Value) -> [(&'static str, Str); 4] {
    let name = object.name();
    let uid = object.uid();
    [
        ("job-name", name),
        ("controller-uid", uid),
        ("batch.kubernetes.io/job-name", name),
        (UID_LABEL, uid),
    ]
    .map(|(key, value)| (key, value.into()))
}

/// Adds the identifying labels to the pod template, and the UID label to the selector. A label that
/// the user has set stays, so that validation can reject a wrong value.
fn generate_selector(object: &mut Value) {
    let labels = identifying_labels(object);
    let mut job = JobMut::of(object);

    let mut spec = job.spec();
    for (key, value) in labels {
        if key == UID_LABEL && !spec.view().selector().match_labels().contains_key(key) {
            spec.selector().edit().match_labels().insert(key, &value);
        }
        if !spec.view().template().metadata().labels().contains_key(key) {
            spec.template().metadata().labels().insert(key, value);
        }
    }
}

fn validate_selector(spec: JobSpec<'_>, errors: &mut Errors) {
    let selector = spec.selector();
    let labels = spec.template().metadata().labels();
    errors.required(selector);
    selectors::validate(selector, errors);
    errors.invalid_if(
        selectors::matches(selector, labels) == Some(false),
        labels,
        workload::SELECTOR_MISMATCH,
    );
}

fn validate_generated_selector(object: &Value, old: Option<&Value>, errors: &mut Errors) {
    let spec = Job::of(object).spec();
    let selector = spec.selector();
    let labels = spec.template().metadata().labels();
    let Some(written) = selector.value().filter(|_| !spec.manual_selector().get()) else {
        return;
    };

    // A Job that was created before the prefixed labels existed need not gain them.
    let is_modern = old.is_none_or(|old| {
        Job::of(old)
            .spec()
            .template()
            .metadata()
            .labels()
            .contains_key(UID_LABEL)
    });
    let expected = identifying_labels(object);
    let expected = &expected[..if is_modern { 4 } else { 2 }];
    for (key, value) in expected {
        let label = labels.get(key);
        let why = format!("must be '{value}'");
        errors.required_if(!label.is_set(), label, &why);
        errors.invalid_if(label.opt().is_some_and(|label| label != value), label, &why);
    }
    let lookup = |wanted: &str| {
        expected
            .iter()
            .find(|(key, _)| *key == wanted)
            .map(|(_, value)| value.as_str())
    };
    let is_foreign =
        LabelSelector::from_value(written).is_ok_and(|selector| !selector.matches(lookup));
    errors.invalid_if(is_foreign, selector, "`selector` not auto-generated");
}

fn validate_update(spec: JobSpec<'_>, old: &Value, release: Release, errors: &mut Errors) {
    let before = Job::of(old).spec();
    let completions = spec.completions();
    if !spec::is_indexed(spec) {
        errors.immutable(completions, before.completions());
    } else if completions.is_set() && !completions.same(before.completions()) {
        errors.invalid_if(
            !completions.same(spec.parallelism()),
            completions,
            "can only be modified in tandem with spec.parallelism",
        );
    }
    errors.immutable(spec.selector(), before.selector());
    errors.immutable(spec.completion_mode(), before.completion_mode());
    errors.immutable(spec.pod_failure_policy(), before.pod_failure_policy());
    errors.immutable(
        spec.backoff_limit_per_index(),
        before.backoff_limit_per_index(),
    );
    errors.immutable(spec.managed_by(), before.managed_by());
    errors.immutable(spec.success_policy(), before.success_policy());
    scheduling::validate_same_variant(spec.scheduling(), before.scheduling(), errors);
    validate_template_update(spec.template(), old, release, errors);
}

/// A Job's template is immutable, except that a queueing system may change where and with which
/// resources the pods run while the Job is suspended.
fn validate_template_update(
    template: PodTemplateSpec<'_>,
    old: &Value,
    release: Release,
    errors: &mut Errors,
) {
    let before = Job::of(old).spec();
    let status = Job::of(old).status();
    if !before.suspend().get() {
        return errors.immutable(template, before.template());
    }
    let has_never_started = !status.start_time().is_set();
    let is_at_rest =
        (has_never_started || conditions::holds(old, "Suspended")) && status.active().get() == 0;
    let may_move = if release.is_enabled(Feature::MutableSchedulingDirectivesForSuspendedJobs) {
        is_at_rest
    } else {
        has_never_started
    };
    let may_resize = is_at_rest && release.is_enabled(Feature::MutablePodResourcesForSuspendedJobs);
    let [new, old] = [template, before.template()].map(|template| {
        let mut rest = template.to_value();
        if may_move {
            clear_placement(PodTemplateSpecMut::of(&mut rest));
        }
        if may_resize {
            clear_resources(PodTemplateSpecMut::of(&mut rest));
        }
        rest
    });
    let new = PodTemplateSpec::of(&new);
    let old = PodTemplateSpec::of(&old);
    let why = "field is immutable";
    if may_resize {
        errors.immutable_if(!new.spec().same(old.spec()), template.spec(), why);
    } else {
        errors.immutable_if(!new.same(old), template, why);
    }
}

/// Removes what upstream calls the mutable scheduling directives.
fn clear_placement(mut template: PodTemplateSpecMut<'_>) {
    template.metadata().labels().clear();
    template.metadata().annotations().clear();
    let mut spec = template.spec();
    spec.node_selector().clear();
    spec.tolerations().clear();
    spec.scheduling_gates().clear();
    spec.affinity().edit().node_affinity().clear();
}

fn clear_resources(mut template: PodTemplateSpecMut<'_>) {
    let mut spec = template.spec();
    for mut container in spec.init_containers().iter() {
        container.raw().remove("resources");
    }
    for mut container in spec.containers().iter() {
        container.raw().remove("resources");
    }
}
