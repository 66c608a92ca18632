//! The strategy of CronJobs.

use skeg_object::{Errors, Path, Time, Value, Warning};
use skeg_release::{Feature, Release};
use skeg_schema::View;
use skeg_schema::api::batch::v1::{CronJob, CronJobMut, CronJobSpec};

use super::job;
use super::schedule::{Schedule, split_zone, time_zone};
use crate::check::Check;
use crate::core::pod;
use crate::gates::Gate;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write, metadata, selectors, workload};

/// The longest name of a CronJob. The names of its Jobs are 11 characters longer, and must fit in a
/// label.
const MAX_NAME_LENGTH: usize = 52;

const WORKLOAD_WITH_JOB: Gate = Gate(
    Feature::WorkloadWithJob,
    &["spec.jobTemplate.spec.scheduling"],
);

pub(crate) struct CronJobs;

impl Strategy for CronJobs {
    fn traits(&self) -> Traits {
        workload::TRAITS
    }

    fn default(&self, object: &mut Value, release: Release) {
        let mut cron_job = CronJobMut::of(object);
        let mut spec = cron_job.spec();
        spec.concurrency_policy().set_if_unset("Allow");
        spec.suspend().set_if_unset(false);
        spec.successful_jobs_history_limit().set_if_unset(3);
        spec.failed_jobs_history_limit().set_if_unset(1);
        job::default_template(spec.job_template().spec(), release);
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        pod::prepare_template(object, write, &["spec", "jobTemplate", "spec", "template"]);
        WORKLOAD_WITH_JOB.drop_disabled_fields(object, write.old, write.release);
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        if write.is_status() {
            return;
        }
        let spec = CronJob::of(object).spec();
        let old = write.old.map(|old| CronJob::of(old).spec());
        if old.is_none() && object.name().len() > MAX_NAME_LENGTH {
            let why = format!("must be no more than {MAX_NAME_LENGTH} characters");
            errors.push(CronJob::of(object).metadata().name().invalid(why));
        }
        validate_timing(spec, old, errors);
        errors.one_of(spec.concurrency_policy(), &["Allow", "Forbid", "Replace"]);
        errors.non_negative(spec.starting_deadline_seconds());
        errors.non_negative(spec.successful_jobs_history_limit());
        errors.non_negative(spec.failed_jobs_history_limit());

        let job = spec.job_template().spec();
        job::spec::validate(job, write, errors);
        job::scheduling::validate(job, old.map(|old| old.job_template().spec()), errors);
        errors.invalid_if(
            job.selector().is_set(),
            job.selector(),
            "`selector` will be auto-generated",
        );
        if job.manual_selector().get() {
            errors.push(job.manual_selector().not_supported(&["false"]));
        }
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        let spec = CronJob::of(object).spec();
        if write.old.is_none() {
            metadata::warn_about_name_in_hostnames(object, warnings);
        }
        if workload::is_new_generation(object, write) {
            job::warn_about_spec(spec.job_template().spec(), warnings);
        }
        if !write.is_status() && split_zone(spec.schedule().get()).0.is_some() {
            let field = Path::from("spec.schedule");
            warnings
                .push(field.warning("TZ and CRON_TZ are deprecated; use spec.timeZone instead"));
        }
    }

    fn columns(&self) -> Vec<Column> {
        workload::columns([
            Column::NAME,
            Column::text("Schedule", "When Jobs start."),
            Column::text("Timezone", "The zone that the schedule is in."),
            Column::text("Suspend", "Whether further Jobs are held back.").of_type("boolean"),
            Column::integer("Active", "How many of its Jobs are running."),
            Column::text("Last Schedule", "The time since a Job last started."),
            Column::AGE,
        ])
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let spec = CronJob::of(object).spec();
        let status = CronJob::of(object).status();
        let job = spec.job_template().spec();
        let last = status.last_schedule_time().opt();
        table::row![
            object.name(),
            spec.schedule().get(),
            table::or_none(spec.time_zone().get()),
            if spec.suspend().get() {
                "True"
            } else {
                "False"
            },
            status.active().len(),
            if last.is_some() {
                table::since(last, now)
            } else {
                table::or_none("")
            },
            table::age(object, now),
            pod::container_names(job.template().spec()),
            pod::images(job.template().spec()),
            selectors::describe(job.selector()),
        ]
    }
}

fn validate_timing(spec: CronJobSpec<'_>, old: Option<CronJobSpec<'_>>, errors: &mut Errors) {
    let schedule = spec.schedule();
    let zone = spec.time_zone();
    let (inline_zone, times) = split_zone(schedule.get());
    if errors.required(schedule)
        && let Err(why) = times.parse::<Schedule>()
    {
        errors.push(schedule.invalid(why.to_string()));
    }
    if let Some(name) = inline_zone {
        // Only a CronJob that was stored with `TZ=` in its schedule, before `timeZone` existed, may
        // keep it.
        let had_one = old.is_some_and(|old| split_zone(old.schedule().get()).0.is_some());
        if time_zone(name).is_none() {
            errors.push(schedule.invalid(format!(
                "provided bad location {name}: unknown time zone {name}"
            )));
        }
        errors.invalid_if(
            !had_one,
            schedule,
            "cannot use TZ or CRON_TZ in schedule, use timeZone field instead",
        );
        let has_both = had_one && zone.is_set();
        errors.invalid_if(
            has_both,
            schedule,
            "cannot use both timeZone field and TZ or CRON_TZ in schedule",
        );
    }
    if zone.is_set() && old.is_none_or(|old| !old.time_zone().same(zone)) {
        match zone.get() {
            "" => errors.push(zone.invalid("timeZone must be nil or non-empty string")),
            name if name.eq_ignore_ascii_case("local") => {
                errors.push(zone.invalid(
                    "timeZone must be an explicit time zone as defined in \
                         https://www.iana.org/time-zones",
                ));
            }
            name if time_zone(name).is_none() => {
                errors.push(zone.invalid(format!("unknown time zone {name}")))
            }
            _ => {}
        }
    }
}
