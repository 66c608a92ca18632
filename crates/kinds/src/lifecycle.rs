//! The `lifecycle.k8s.io` group. Anyone who wants a pod gone makes an EvictionRequest, and the one
//! Eviction of that pod tracks the responders that work on it in turn.

mod responders;

use skeg_object::{Errors, Time, Value};
use skeg_release::Release;
use skeg_schema::api::lifecycle::v1alpha1::{
    Eviction, EvictionRequest, EvictionStatus, EvictionTarget,
};
use skeg_schema::{Text, View};

use crate::check::Check;
use crate::declarative::{self, Declarative};
use crate::table::{self, Column, Row};
use crate::{Ownable, Strategy, Traits, Write, conditions, metadata};

const INTENTS: [&str; 2] = ["Eviction", "Withdrawn"];
/// The conditions that end an eviction. A table shows the first that holds.
const OUTCOMES: [&str; 2] = ["TargetEvicted", "Failed"];
const UNSET: &str = "<unset>";

const TRAITS: Traits = Traits {
    name: declarative::long_name,
    checks_generate_name: false,
    generation: true,
    unconditional_update: false,
    ..Traits::DEFAULT
};

pub(crate) struct EvictionRequests;

impl Strategy for EvictionRequests {
    fn traits(&self) -> Traits {
        TRAITS
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        prepare(object, write);
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        validate_shared_fields(object, write, errors);
        let spec = EvictionRequest::of(object).spec();
        let old = write.old.map(|old| EvictionRequest::of(old).spec());
        let requester = spec.requester();
        errors.required(requester);
        if errors.write_once(requester, old.map(|old| old.requester())) && !requester.is_empty() {
            validate_requester(requester, errors);
        }
        errors.required_one_of(spec.intent(), &INTENTS);
    }

    fn ownable(&self, subresource: &str) -> Option<Ownable> {
        (subresource == "status").then_some(Ownable::AllBut(&["metadata", "spec"]))
    }

    fn columns(&self) -> Vec<Column> {
        let mut columns = shared_columns();
        columns.extend([
            Column::text("Requester", "Who asks."),
            Column::text("Intent", "Whether the request still stands."),
            Column::AGE,
        ]);
        columns
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let spec = EvictionRequest::of(object).spec();
        let mut row = shared_cells(object);
        let own = table::row![
            spec.requester().get(),
            spec.intent().get(),
            table::age(object, now)
        ];
        row.cells.extend(own.cells);
        row
    }
}

pub(crate) struct Evictions;

impl Strategy for Evictions {
    fn traits(&self) -> Traits {
        TRAITS
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        prepare(object, write);
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        validate_shared_fields(object, write, errors);
        let Some(old) = write.old.filter(|_| write.is_status()) else {
            return;
        };
        let status = Eviction::of(object).status();
        let requesters = status.requesters();
        errors.max_items(requesters, 100);
        errors.unique_by(requesters, |requester| requester.name().get());
        for requester in requesters {
            errors.required_format(requester.name(), declarative::prefixed_label_key);
            errors.required_one_of(requester.intent(), &INTENTS);
        }
        validate_outcome_stays(object, old, errors);
        let has_outcome = |object| OUTCOMES.iter().any(|kind| conditions::holds(object, kind));
        let is_over = has_outcome(object) || has_outcome(old);
        responders::validate(status, Eviction::of(old).status(), is_over, errors);
    }

    fn ownable(&self, subresource: &str) -> Option<Ownable> {
        (subresource == "status").then_some(Ownable::AllBut(&["metadata", "spec"]))
    }

    fn columns(&self) -> Vec<Column> {
        let mut columns = shared_columns();
        columns.extend([
            Column::text("Active Responder", "Whose turn it is, or was last."),
            Column::text("Responder Status", "How far that responder has come."),
            Column::text("Responder Expected Finish", "When it expects to be done."),
            Column::text("Requesters", "Who still asks for the eviction."),
            Column::AGE,
            Column::text("Responder Heartbeat", "When the responder last reported.").wide(),
            Column::text("Responder Status Message", "What it reported.").wide(),
        ]);
        columns
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let status = Eviction::of(object).status();
        let progress = responders::Progress::of(status, now);
        let mut row = shared_cells(object);
        let own = table::row![
            progress.responder,
            progress.state,
            progress.finish,
            requesters_cell(status),
            table::age(object, now),
            progress.heartbeat,
            progress.message,
        ];
        row.cells.extend(own.cells);
        row
    }
}

fn prepare(object: &mut Value, write: &Write<'_>) {
    if let Some(old) = write.old.filter(|_| write.is_status()) {
        metadata::reset_for_status(object, old);
    }
}

/// Validates the fields that both kinds have, and which this reads through an Eviction's views.
fn validate_shared_fields(object: &Value, write: &Write<'_>, errors: &mut Errors) {
    let eviction = Eviction::of(object);
    let old = write.old.map(Eviction::of);
    if object.name().is_empty() {
        errors.format(eviction.metadata().name(), declarative::long_name);
    }
    let target = eviction.spec().target();
    if errors.write_once(target, old.map(|old| old.spec().target())) {
        validate_target(target, errors);
    }
    if let Some(old) = old.filter(|_| write.is_status()) {
        validate_observations(eviction.status(), old.status(), write.release, errors);
    }
}

fn validate_target(target: EvictionTarget<'_>, errors: &mut Errors) {
    errors.union(target, &[("pod", target.pod().is_set())]);
    if let Some(pod) = target.pod().present() {
        errors.required_format(pod.name(), declarative::long_name);
        errors.required_format(pod.uid(), declarative::uuid);
    }
}

fn validate_observations<'a>(
    status: EvictionStatus<'a>,
    old: EvictionStatus<'a>,
    release: Release,
    errors: &mut Errors,
) {
    errors.max_items(status.conditions(), 100);
    conditions::validate(status.conditions(), release, errors);
    let generation = status.observed_generation();
    errors.minimum(generation, 1);
    errors.no_unset(generation, old.observed_generation());
    if let Some(before) = old.observed_generation().opt()
        && generation.opt().is_some_and(|now| now < before)
    {
        errors.push(generation.invalid(format!("may not be decreased from {before}")));
    }
}

fn validate_requester(requester: Text<'_>, errors: &mut Errors) {
    errors.format(requester, declarative::prefixed_label_key);
    let domain = requester.get().split('/').next().unwrap_or_default();
    let domain = format!(".{domain}");
    errors.invalid_if(
        domain.ends_with(".k8s.io") || domain.ends_with(".kubernetes.io"),
        requester,
        "domain names *.k8s.io, *.kubernetes.io are reserved",
    );
}

fn validate_outcome_stays(object: &Value, old: &Value, errors: &mut Errors) {
    for kind in OUTCOMES
        .into_iter()
        .filter(|kind| conditions::holds(old, kind))
    {
        let stays = conditions::find(object, kind)
            .zip(conditions::find(old, kind))
            .is_some_and(|(now, before)| {
                now["status"] != "False" && now["reason"] == before["reason"]
            });
        if !stays {
            let list = Eviction::of(object).status().conditions();
            errors.push(list.invalid(format!("{kind} condition status cannot be reverted")));
        }
    }
}

fn shared_columns() -> Vec<Column> {
    vec![
        Column::NAME,
        Column::text("Target", "What is to be evicted."),
        Column::text("Target Type", "The kind of the target."),
        Column::text("Status", "How far the eviction has come."),
    ]
}

fn shared_cells(object: &Value) -> Row {
    let eviction = Eviction::of(object);
    let pod = eviction.spec().target().pod().present();
    let outcome = OUTCOMES
        .into_iter()
        .find(|kind| conditions::holds(object, kind));
    let state = match outcome.and_then(|kind| conditions::find(object, kind)) {
        Some(outcome) => format!("{} ({})", outcome["type"].text(), outcome["reason"].text()),
        None if eviction.status().observed_generation().get() > 0 => "Progressing".to_owned(),
        None => "Pending".to_owned(),
    };
    table::row![
        object.name(),
        pod.map_or(UNSET, |pod| pod.name().get()),
        pod.map_or(UNSET, |_| "Pod"),
        state,
    ]
}

fn requesters_cell(status: EvictionStatus<'_>) -> String {
    let standing = status
        .requesters()
        .iter()
        .filter(|one| one.intent() != "Withdrawn");
    let mut names: Vec<_> = standing.map(|one| one.name().get().to_owned()).collect();
    names.sort();
    if names.is_empty() && !status.requesters().is_empty() {
        return "<withdrawn>".to_owned();
    }
    table::or_none(table::abridged(&names, 1))
}
