//! The strategies of Events. The core group and `events.k8s.io` serve the same objects under
//! different field names, and [`convert`] translates between the two.

use skeg_object::{Errors, Map, Path, Str, Time, Value, names};
use skeg_schema::api::core::v1::Event;
use skeg_schema::{Raw, View};

use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Dependents, Strategy, Traits, Write};

/// The fields that the two groups name differently: the core name, then the `events.k8s.io` one.
const RENAMED: [(&str, &str); 7] = [
    ("involvedObject", "regarding"),
    ("message", "note"),
    ("reportingComponent", "reportingController"),
    ("source", "deprecatedSource"),
    ("firstTimestamp", "deprecatedFirstTimestamp"),
    ("lastTimestamp", "deprecatedLastTimestamp"),
    ("count", "deprecatedCount"),
];
/// The selectable fields of the object reference: the core name, then the `events.k8s.io` one.
const REFERENCE_FIELDS: [[&str; 2]; 7] = [
    ["involvedObject.kind", "regarding.kind"],
    ["involvedObject.namespace", "regarding.namespace"],
    ["involvedObject.name", "regarding.name"],
    ["involvedObject.uid", "regarding.uid"],
    ["involvedObject.apiVersion", "regarding.apiVersion"],
    [
        "involvedObject.resourceVersion",
        "regarding.resourceVersion",
    ],
    ["involvedObject.fieldPath", "regarding.fieldPath"],
];
const TRAITS: Traits = Traits {
    name: names::path_segment,
    create_on_update: true,
    dependents: Dependents::Unsupported,
    expires: true,
    is_compressed_in_memory: true,
    qualified_finalizers: false,
    ..Traits::DEFAULT
};

/// Renames an Event's fields to those of `api_version`.
pub(crate) fn convert(event: Value, api_version: &str) -> Value {
    let Value::Map(fields) = event else {
        return event;
    };
    let rename = |key: Str| match RENAMED
        .iter()
        .find(|&&(core, newer)| key == core || key == newer)
    {
        Some(&(core, _)) if api_version == "v1" => core.into(),
        Some(&(_, newer)) => newer.into(),
        None => key,
    };
    fields
        .into_iter()
        .map(|(key, value)| (rename(key), value))
        .collect::<Map>()
        .into()
}

/// The strategy of Events in the core group.
pub(crate) struct CoreEvents;

impl Strategy for CoreEvents {
    fn traits(&self) -> Traits {
        TRAITS
    }

    fn validate(&self, object: &Value, _: &Write<'_>, errors: &mut Errors) {
        validate(Event::of(object), errors);
    }

    fn selectable<'a>(&'a self, field: &'a str) -> Option<&'a str> {
        let is_selectable = REFERENCE_FIELDS.iter().any(|names| names[0] == field)
            || matches!(field, "reason" | "reportingComponent" | "source" | "type");
        is_selectable.then_some(field)
    }

    fn fields(&self, object: &Value) -> Vec<(Str, Str)> {
        let event = Event::of(object);
        let named = REFERENCE_FIELDS.iter().map(|names| names[0]).chain([
            "reason",
            "reportingComponent",
            "type",
        ]);
        let values = named.map(|name| (name, object.at(name.split('.')).map_or("", Value::text)));
        let source = event
            .source()
            .component()
            .opt()
            .unwrap_or(event.reporting_component().get());
        values
            .chain([("source", source)])
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::text("Last Seen", "The time since it last happened."),
            Column::text("Type", "Normal or Warning."),
            Column::text("Reason", "What happened, in a word."),
            Column::text("Object", "What it happened to."),
            Column::text("Subobject", "The part of that object.").wide(),
            Column::text("Source", "What reported it.").wide(),
            Column::text("Message", "What happened."),
            Column::text("First Seen", "The time since it first happened.").wide(),
            Column::text("Count", "How often it happened.").wide(),
            Column::NAME.wide(),
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let event = Event::of(object);
        let involved = event.involved_object();
        let series = event.series();
        let source = event.source();
        let first = event.first_timestamp().opt().or(event.event_time().opt());
        let last = if series.is_set() {
            series.last_observed_time().opt()
        } else {
            event.last_timestamp().opt().or(first)
        };
        let component = source
            .component()
            .opt()
            .unwrap_or(event.reporting_component().get());
        let instance = source.host().opt().or(event.reporting_instance().opt());
        table::row![
            table::since(last, now),
            event.r#type().get(),
            event.reason().get(),
            table::join(
                [involved.kind().get().to_lowercase().as_str()]
                    .into_iter()
                    .chain(involved.name().opt()),
                "/"
            ),
            involved.field_path().get(),
            table::join([component].into_iter().chain(instance), ", "),
            event.message().get().trim(),
            table::since(first, now),
            if series.is_set() {
                series.count().get()
            } else {
                event.count().opt().unwrap_or(1)
            },
            object.name(),
        ]
    }
}

fn validate(event: Event<'_>, errors: &mut Errors) {
    let namespace = event.metadata().namespace();
    let involved = event.involved_object().namespace();
    let fits = match (event.event_time().is_set(), involved.opt()) {
        (false, Some(involved)) => namespace == involved,
        (false, None) => namespace == "default",
        (true, involved) => {
            involved.is_some() || matches!(namespace.get(), "default" | "kube-system")
        }
    };
    errors.invalid_if(!fits, involved, "does not match event.namespace");
    if !event.event_time().is_set() {
        return;
    }
    errors.required(event.reporting_component());
    errors.format(event.reporting_component(), names::qualified_name);
    for text in [event.reporting_instance(), event.action(), event.reason()] {
        errors.required(text);
        errors.malformed_if(
            text.get().len() > 128,
            text,
            "can have at most 128 characters",
        );
    }
    errors.malformed_if(
        event.message().get().len() > 1024,
        event.message(),
        "can have at most 1024 characters",
    );
}

/// The strategy of Events in `events.k8s.io`, whose validation is stricter. Upstream's errors
/// mostly use the core group's field names, so this validates the converted object.
pub(crate) struct Events;

impl Strategy for Events {
    fn traits(&self) -> Traits {
        Traits {
            name: names::dns_subdomain,
            qualified_finalizers: true,
            ..TRAITS
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let core = convert(object.clone(), "v1");
        let old_core = write.old.map(|old| convert(old.clone(), "v1"));
        let event = Event::of(&core);
        let old = old_core.as_ref().map(Event::of);
        errors.relocated(
            event.reporting_component(),
            || "reportingController".into(),
            |errors| validate(event, errors),
        );
        if let Some(series) = event
            .series()
            .present()
            .filter(|series| old.is_none_or(|old| !series.same(old.series())))
        {
            errors.malformed_if(
                series.count().get() < 2,
                series.count(),
                "should be at least 2",
            );
            errors.required(series.last_observed_time());
        }
        match &old_core {
            None => validate_create(event, errors),
            Some(old) => validate_update(&core, old, errors),
        }
    }

    fn selectable<'a>(&'a self, field: &'a str) -> Option<&'a str> {
        match field {
            "reason" | "type" => Some(field),
            "reportingController" => Some("reportingComponent"),
            _ => REFERENCE_FIELDS
                .iter()
                .find(|names| names[1] == field)
                .map(|names| names[0]),
        }
    }

    fn columns(&self) -> Vec<Column> {
        CoreEvents.columns()
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        CoreEvents.row(&convert(object.clone(), "v1"), now)
    }
}

/// A new `events.k8s.io` Event needs a time and a type, and may not use the deprecated fields.
fn validate_create(event: Event<'_>, errors: &mut Errors) {
    errors.required(event.event_time());
    let severity = event.r#type();
    let is_known = matches!(severity.get(), "Normal" | "Warning");
    errors.malformed_if(
        !is_known,
        severity,
        &format!("has invalid value: {}", severity.get()),
    );
    let has_source = event.source().component().is_set() || event.source().host().is_set();
    errors.malformed_if(has_source, event.source(), "needs to be unset");
    let deprecated: [Raw<'_>; 3] = [
        event.first_timestamp().cast(),
        event.last_timestamp().cast(),
        event.count().cast(),
    ];
    for field in deprecated {
        errors.malformed_if(field.is_set(), field, "needs to be unset");
    }
}

/// An update through `events.k8s.io` may change only `metadata` and `series`. Both objects are in
/// the core group's form.
fn validate_update(event: &Value, old: &Value, errors: &mut Errors) {
    for field in Event::schema().fields().iter() {
        let name = field.name.as_str();
        if matches!(name, "metadata" | "series") {
            continue;
        }
        if event[name].is_null() == old[name].is_null()
            && field.schema.same(&event[name], &old[name])
        {
            continue;
        }
        let shown = if name == "reportingComponent" {
            "reportingController"
        } else {
            name
        };
        let is_cleared_string = event[name].is_null() && old[name].as_str().is_some();
        let value = if is_cleared_string {
            &"".into()
        } else {
            &event[name]
        };
        errors.push(
            Path::from(shown)
                .invalid(value, "field is immutable")
                .immutable(),
        );
    }
}
