//! The responders in an Eviction's status. `targetResponders` has the state of each, and
//! `responders` what each reports.
//!
//! They take turns, from the highest priority down. Each goes from `Inactive` to `Active`, and then
//! to a final state. Only the active one may change its report.

use std::cmp::Reverse;

use skeg_object::{Errors, Time};
use skeg_schema::api::lifecycle::v1alpha1::{EvictionStatus, ResponderStatus, TargetResponder};
use skeg_schema::{List, Text, Timestamp, View};

use super::UNSET;
use crate::check::Check;
use crate::declarative::{self, Declarative};
use crate::table;

/// A pod's ten responders, and the built-in one.
const MAX_RESPONDERS: usize = 11;
const BUILT_IN_RESPONDER: &str = "imperative-eviction.k8s.io/evictor";
const STATES: [&str; 5] = ["Active", "Canceled", "Completed", "Inactive", "Interrupted"];
const FINAL_STATES: [&str; 3] = ["Canceled", "Completed", "Interrupted"];
/// How many seconds a client's clock may be off.
const SKEW: i64 = 30;
/// After how many seconds without a heartbeat a responder can lose its turn.
const HEARTBEAT_DEADLINE: i64 = 20 * 60;
const TEN_YEARS: i64 = 10 * 365 * 24 * 3600;

fn target_named<'a>(status: EvictionStatus<'a>, name: Text<'_>) -> Option<TargetResponder<'a>> {
    let mut targets = status.target_responders().iter();
    targets.find(|target| target.name().get() == name.get())
}

fn report_named<'a>(status: EvictionStatus<'a>, name: Text<'_>) -> Option<ResponderStatus<'a>> {
    let mut reports = status.responders().iter();
    reports.find(|report| report.name().get() == name.get())
}

/// Validates both lists. `is_over` says whether the eviction has succeeded or failed.
pub(super) fn validate<'a>(
    status: EvictionStatus<'a>,
    old: EvictionStatus<'a>,
    is_over: bool,
    errors: &mut Errors,
) {
    let targets = status.target_responders();
    let reports = status.responders();
    errors.max_items(targets, MAX_RESPONDERS);
    errors.max_items(reports, MAX_RESPONDERS);
    if targets.len().max(reports.len()) > MAX_RESPONDERS {
        return;
    }
    let mut duplicates = Errors::new();
    duplicates.unique_by(targets, |target| target.name().get());
    let has_unique_targets = duplicates.is_empty();
    duplicates.unique_by(reports, |report| report.name().get());

    let old_targets = old.target_responders();
    if !old_targets.is_empty() && targets.len() != old_targets.len() {
        errors.push(targets.invalid("must preserve the same length and the same keys"));
    } else if old_targets
        .iter()
        .any(|old| target_named(status, old.name()).is_none())
    {
        errors.push(targets.invalid("must preserve the same keys"));
    } else if has_unique_targets {
        validate_turns(status, old, is_over, errors);
    }
    if targets.len() != reports.len() {
        let why = "must be the same length as status.targetResponders and contain the same keys";
        errors.push(reports.invalid(why));
    } else if targets
        .iter()
        .any(|target| report_named(status, target.name()).is_none())
    {
        errors.push(reports.invalid("must contain the same keys as status.targetResponders"));
    } else if duplicates.is_empty() {
        for report in reports {
            let is_active = target_named(status, report.name())
                .is_some_and(|target| target.state() == "Active");
            validate_report(report, report_named(old, report.name()), is_active, errors);
        }
    }
    errors.append(&mut duplicates);
    validate_formats(status, old, errors);
}

/// Validates what each field must be, whatever the others are.
fn validate_formats<'a>(status: EvictionStatus<'a>, old: EvictionStatus<'a>, errors: &mut Errors) {
    for target in status.target_responders() {
        errors.required_format(target.name(), declarative::prefixed_label_key);
        errors.required(target.priority());
        errors.minimum(target.priority(), 0);
        errors.maximum(target.priority(), 100_000);
        errors.required_one_of(target.state(), &STATES);
        if let Some(old) = target_named(old, target.name()) {
            errors.no_unset(target.priority(), old.priority());
            errors.no_modify(target.priority(), old.priority());
        }
    }
    for report in status.responders() {
        errors.required_format(report.name(), declarative::prefixed_label_key);
        errors.max_characters(report.message(), 4000);
        if let Some(old) = report_named(old, report.name()) {
            for time in [
                ResponderStatus::start_time,
                ResponderStatus::completion_time,
            ] {
                errors.no_unset(time(report), time(old));
                errors.no_modify(time(report), time(old));
            }
        }
    }
}

/// The responders in the order of their turns: by priority, then by domain from its last label on.
fn in_turn<'a>(targets: List<'a, TargetResponder<'a>>) -> Vec<TargetResponder<'a>> {
    let mut targets: Vec<_> = targets.iter().collect();
    targets.sort_by_cached_key(|target| {
        let name = target.name().get();
        let (domain, key) = name.split_once('/').unwrap_or((name, ""));
        let labels: Vec<_> = domain.rsplit('.').collect();
        (Reverse(target.priority().opt()), labels, key)
    });
    targets
}

fn validate_turns<'a>(
    status: EvictionStatus<'a>,
    old: EvictionStatus<'a>,
    is_over: bool,
    errors: &mut Errors,
) {
    const OVER: &str = "the eviction request has finished processing";
    let targets = in_turn(status.target_responders());
    let before = in_turn(old.target_responders());
    let active = before.iter().position(|target| target.state() == "Active");
    let turn_ends = active.is_some_and(|active| targets[active].state() != "Active");
    // How many responders had their final state already, and whose turn begins with this write.
    let (settled, next) = match (active, before.last()) {
        (Some(active), _) => (active, turn_ends.then_some(active + 1)),
        (None, None) => (0, Some(0)),
        (None, Some(last)) if is_over || FINAL_STATES.contains(&last.state().get()) => {
            (before.len(), None)
        }
        (None, Some(_)) => (0, None),
    };
    for (turn, &target) in targets.iter().enumerate() {
        let Some(report) = report_named(status, target.name()) else {
            let name = target.name().get();
            let why = format!("{name:?} has to be tracked in status.responders first");
            errors.push(target.invalid(why));
            continue;
        };
        validate_priority(target, errors);
        let (allowed, because) = match (Some(turn) == active, Some(turn) == next) {
            _ if turn < settled => (vec![before[turn].state().get()], "final state is immutable"),
            (true, _) if turn_ends => (
                FINAL_STATES.to_vec(),
                "this responder must reach a final state",
            ),
            (true, _) if is_over => (FINAL_STATES.to_vec(), OVER),
            (true, _) => (vec!["Active"], "the eviction request stays active"),
            (_, true) if is_over => (vec!["Inactive"], OVER),
            (_, true) => (vec!["Active"], "this responder is next in line"),
            _ => (
                vec!["Inactive"],
                "the previously active has not finished processing",
            ),
        };
        if allowed.contains(&target.state().get()) {
            validate_end_of_turn(target.state(), report, is_over, errors);
        } else {
            let why = format!("must be one of: {}, because {because}", allowed.join(", "));
            errors.push(target.state().invalid(why));
        }
    }
}

fn validate_priority(target: TargetResponder<'_>, errors: &mut Errors) {
    let field = target.priority();
    let Some(priority) = field.opt().filter(|priority| *priority >= 0) else {
        return;
    };
    if target.name() == BUILT_IN_RESPONDER {
        let why = "core k8s responder is expected to have priority: 100";
        errors.invalid_if(priority != 100, field, why);
    } else {
        let why = "priorities 0-999 are reserved for responders with *.k8s.io suffix";
        errors.invalid_if(priority < 1000, field, why);
    }
}

fn seconds(time: Timestamp<'_>) -> Option<i64> {
    time.opt().map(Time::unix)
}

/// Checks that a responder loses its turn only when it is done, or has gone silent.
fn validate_end_of_turn(
    state: Text<'_>,
    report: ResponderStatus<'_>,
    is_over: bool,
    errors: &mut Errors,
) {
    if report.completion_time().is_set() {
        return;
    }
    let last_heard = seconds(report.heartbeat_time()).or(seconds(report.start_time()));
    let is_alive =
        last_heard.is_some_and(|time| Time::now().unix() < time + HEARTBEAT_DEADLINE - SKEW);
    errors.forbidden_if(
        state != "Active" && is_alive && !is_over,
        state,
        "must stay Active because the responder is in progress and it should report \
         status.responders.heartbeatTime or status.responders.completionTime",
    );
    errors.invalid_if(
        state == "Completed",
        state,
        "cannot become Completed because the responder didn't report \
         status.responders.completionTime",
    );
}

fn validate_report<'a>(
    report: ResponderStatus<'a>,
    old: Option<ResponderStatus<'a>>,
    is_active: bool,
    errors: &mut Errors,
) {
    const NOT_NOW: &str = "must be set to the present time";
    if !is_active && let Some(old) = old {
        return errors.immutable(report, old);
    }
    let now = Time::now().unix();
    let is_off = |time: i64| (time - now).abs() >= SKEW;
    let stored = |field: fn(ResponderStatus<'a>) -> Timestamp<'a>| old.map(field).and_then(seconds);
    let start = report.start_time();
    if stored(ResponderStatus::start_time).is_none() {
        let why = "is required for an active responder";
        errors.required_if(is_active && !start.is_set(), start, why);
        errors.invalid_if(seconds(start).is_some_and(is_off), start, NOT_NOW);
    }
    let heartbeat = report.heartbeat_time();
    let last_heartbeat = stored(ResponderStatus::heartbeat_time);
    let is_cleared = last_heartbeat.is_some() && !heartbeat.is_set();
    errors.required_if(is_cleared, heartbeat, "is required once set");
    if let Some(time) = seconds(heartbeat).filter(|time| Some(*time) != last_heartbeat) {
        if Some(time) < last_heartbeat {
            errors.push(heartbeat.invalid("cannot be decreased"));
        } else if validate_after(start, heartbeat, errors) {
            errors.invalid_if(is_off(time), heartbeat, NOT_NOW);
        }
    }
    let expected = report.expected_completion_time();
    if let Some(time) = seconds(expected)
        && Some(time) != stored(ResponderStatus::expected_completion_time)
        && validate_after(start, expected, errors)
    {
        errors.invalid_if(
            time < now - SKEW,
            expected,
            "cannot be set to the past time",
        );
        errors.invalid_if(
            time > now + TEN_YEARS,
            expected,
            "must complete within 10 years",
        );
    }
    let completion = report.completion_time();
    if let Some(time) = seconds(completion)
        && stored(ResponderStatus::completion_time).is_none()
        && validate_after(start, completion, errors)
    {
        errors.invalid_if(is_off(time), completion, NOT_NOW);
    }
}

/// Checks that `start` is set, and that `time` is not before it. Returns whether both hold.
fn validate_after(start: Timestamp<'_>, time: Timestamp<'_>, errors: &mut Errors) -> bool {
    let why = if !start.is_set() {
        format!("cannot be set before {} is set", start.path())
    } else if time.opt() < start.opt() {
        format!("must occur after {}", start.path())
    } else {
        return true;
    };
    errors.push(time.invalid(why));
    false
}

/// The table's cells about the responder whose turn it is, or was last.
pub(super) struct Progress {
    pub responder: String,
    pub state: String,
    pub finish: String,
    pub heartbeat: String,
    pub message: String,
}

impl Progress {
    pub(super) fn of(status: EvictionStatus<'_>, now: Time) -> Self {
        let targets = status.target_responders();
        let begun: Vec<_> = targets
            .iter()
            .filter(|one| one.state() != "Inactive")
            .collect();
        let active = begun.iter().find(|one| one.state() == "Active");
        let current = active.or(begun.last());
        let name = current.map_or(UNSET, |one| one.name().get());
        let mut progress = Self {
            responder: format!("{name} ({}/{})", begun.len(), targets.len()),
            state: UNSET.to_owned(),
            finish: "<unknown>".to_owned(),
            heartbeat: UNSET.to_owned(),
            message: UNSET.to_owned(),
        };
        if let Some(current) = current
            && let Some(report) = report_named(status, current.name())
        {
            progress.add_report(current.state().get(), report, now);
        }
        progress
    }

    fn add_report(&mut self, state: &str, report: ResponderStatus<'_>, now: Time) {
        let ago = |time: Time| format!("{} ago", table::since(Some(time), now));
        self.state = match (
            state,
            report.start_time().opt(),
            report.completion_time().opt(),
        ) {
            ("Active", Some(start), _) => format!("Started ({})", ago(start)),
            ("Completed", _, Some(end)) => format!("Completed ({})", ago(end)),
            _ => state.to_owned(),
        };
        match report.expected_completion_time().opt() {
            _ if state != "Active" => self.finish = "-".to_owned(),
            Some(time) if time > now => {
                self.finish = format!("in {}", table::since(Some(now), time))
            }
            Some(time) => self.finish = ago(time),
            None => {}
        }
        if let Some(time) = report.heartbeat_time().opt() {
            self.heartbeat = ago(time);
        }
        let message = report.message().get().trim();
        if !message.is_empty() {
            self.message = message.to_owned();
        }
    }
}
