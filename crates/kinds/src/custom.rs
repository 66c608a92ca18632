//! The rules of a custom resource, which its definition gives.

pub(crate) mod enforce;
pub(crate) mod rules;
mod shape;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};

use skeg_object::{Errors, Path, Problem, Str, Time, Value};
use skeg_schema::api::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition,
};
use skeg_schema::{Schema, Text, View};

use self::enforce::Enforcement;
use self::rules::RuleTree;
use crate::jsonpath::JsonPath;
use crate::rules::restore;
use crate::strategy::content;
use crate::table::{self, Column, Row};
use crate::{ScalePaths, Strategy, Traits, Write, metadata};

/// The strategy of one version of a custom resource.
pub struct CustomStrategy {
    kind: Str,
    schema: Schema,
    rules: Option<RuleTree>,
    /// Whether an update was ever excused from a rule. Until one is, there is nothing to warn of.
    has_excused: AtomicBool,
    has_status: bool,
    scale: Option<ScalePaths>,
    /// Without the leading dot.
    selectable: Vec<Str>,
    /// Those after the name.
    columns: Vec<(Column, JsonPath)>,
}

impl CustomStrategy {
    /// `None` if `definition` has no such version.
    pub fn new(definition: &Value, version: &str) -> Option<Self> {
        let definition = CustomResourceDefinition::of(definition);
        let version = definition
            .spec()
            .versions()
            .iter()
            .find(|candidate| candidate.name().get() == version)?;
        let keys = |path: Text<'_>| path.get().split('.').skip(1).map(Str::from).collect();
        let scale = version
            .subresources()
            .scale()
            .present()
            .map(|scale| ScalePaths {
                desired: keys(scale.spec_replicas_path()),
                actual: keys(scale.status_replicas_path()),
                selector: keys(scale.label_selector_path()),
            });
        let mut columns: Vec<_> = version
            .additional_printer_columns()
            .iter()
            .map_while(column)
            .collect();
        if version.additional_printer_columns().is_empty() {
            columns.push((
                Column::AGE.of_type("date"),
                JsonPath::parse(".metadata.creationTimestamp")?,
            ));
        }
        let schema = version.validation_schema().open_api_v3_schema().value()?;
        Some(Self {
            kind: definition.status().accepted_names().kind().get().into(),
            schema: Schema::from_openapi(schema),
            rules: RuleTree::new(schema),
            has_excused: AtomicBool::new(false),
            has_status: version.subresources().status().is_set(),
            scale,
            selectable: version
                .selectable_fields()
                .iter()
                .map(|field| field.json_path().get().trim_start_matches('.').into())
                .collect(),
            columns,
        })
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    fn validate_rules(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        use Problem::{NotSupported, Required, TooLong, TooMany, TypeInvalid};
        let Some(rules) = &self.rules else { return };
        // Rules rely on the types and bounds that the schema promises.
        if errors.iter().any(|error| {
            matches!(
                error.problem,
                NotSupported | Required | TooLong | TooMany | TypeInvalid
            )
        }) {
            let why = "some validation rules were not checked because the object was invalid; \
                 correct the existing errors to complete validation";
            return errors.push(Path::default().invalid(Value::Null, why));
        }
        let outcome = Enforcement::of_object(rules, object, write.old);
        errors.extend(outcome.errors);
        if !outcome.excused.is_empty() {
            self.has_excused.store(true, Ordering::Relaxed);
        }
    }

    fn validate_scale(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let Some(ScalePaths {
            desired,
            actual,
            selector,
        }) = &self.scale
        else {
            return;
        };
        let mut check = |keys: &[Str], holds: fn(&Value) -> bool, why: &str| {
            let mut on_the_way = (1..keys.len()).filter_map(|depth| object.at(&keys[..depth]));
            let obstacle = on_the_way.find(|value| !value.is_null() && value.as_map().is_none());
            if let Some(value) = obstacle.or(object
                .at(keys)
                .filter(|value| !keys.is_empty() && !holds(value)))
            {
                errors.push(Path::from(format!(".{}", keys.join("."))).invalid(value, why));
            }
        };
        for keys in [desired, actual].into_iter().skip(write.is_status().into()) {
            let fits = |value: &Value| {
                value
                    .as_int()
                    .is_some_and(|count| (0..=i32::MAX.into()).contains(&count))
            };
            check(keys, fits, "should be a non-negative integer");
        }
        check(
            selector,
            |value| value.as_str().is_some(),
            "must be a label selector in the form of text",
        );
    }
}

/// `None` for a path that cannot be read. As upstream does, the table then ends before that column.
fn column(definition: CustomResourceColumnDefinition<'_>) -> Option<(Column, JsonPath)> {
    let path = definition.json_path().get();
    let column = Column {
        name: definition.name().get().to_owned().into(),
        description: definition
            .description()
            .opt()
            .map_or_else(|| format!("The value at {path}"), str::to_owned)
            .into(),
        kind: definition.r#type().get().to_owned().into(),
        format: definition.format().get().to_owned().into(),
        priority: definition.priority().get(),
    };
    Some((column, JsonPath::parse(path)?))
}

/// Text as it is, and anything else as JSON.
fn plain(value: &Value) -> Str {
    value
        .as_str()
        .map_or_else(|| value.to_string().into(), Str::from)
}

fn cell(kind: &str, value: &Value, now: Time) -> Value {
    match (kind, value) {
        ("string", _) => plain(value).into(),
        ("integer", Value::Float(number)) => (*number as i64).into(),
        ("integer" | "number", Value::Int(_) | Value::Float(_)) | ("boolean", Value::Bool(_)) => {
            value.clone()
        }
        ("date", Value::Str(text)) => match text.parse() {
            Err(_) if !text.is_empty() => "<invalid>".into(),
            time => table::since(time.ok(), now).into(),
        },
        _ => Value::Null,
    }
}

impl Strategy for CustomStrategy {
    fn traits(&self) -> Traits {
        Traits {
            generation: true,
            unconditional_update: false,
            qualified_finalizers: false,
            ..Traits::USUAL
        }
    }

    fn default(&self, object: &mut Value) {
        self.schema.apply_defaults(object);
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        if let Some(old) = write.old.filter(|_| write.is_status()) {
            let proposed = std::mem::replace(object.entry("metadata"), old["metadata"].clone());
            restore(object.entry("metadata"), &proposed, "managedFields");
        }
    }

    fn advances_generation(&self, object: &Value, old: &Value) -> bool {
        !content(object).eq(content(old))
            || (!self.has_status && object.get("status") != old.get("status"))
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        if object.kind() != self.kind {
            return errors
                .push(Path::from("kind").invalid(object.kind(), format!("must be {}", self.kind)));
        }
        let (schema, path) = match self.schema.child("status").filter(|_| write.is_status()) {
            Some(schema) => (schema, Path::from("status")),
            None => (&self.schema, Path::default()),
        };
        let part = |object| {
            if path.as_str().is_empty() {
                Some(object)
            } else {
                Value::get(object, "status")
            }
        };
        if let Some(value) = part(object) {
            errors.extend(schema.validate(
                value,
                write.old.and_then(part),
                &path,
                metadata::validate_embedded,
            ));
        }
        self.validate_scale(object, write, errors);
        self.validate_rules(object, write, errors);
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<String>) {
        if let Some(rules) = self
            .rules
            .as_ref()
            .filter(|_| write.old.is_some() && self.has_excused.load(Ordering::Relaxed))
        {
            warnings.extend(
                Enforcement::of_object(rules, object, write.old)
                    .excused
                    .iter()
                    .map(ToString::to_string),
            );
        }
        let known = write
            .old
            .into_iter()
            .flat_map(|old| old["metadata"]["finalizers"].items());
        let known: HashSet<_> = known.map(Value::text).collect();
        let finalizers = object["metadata"]["finalizers"].items().iter();
        for finalizer in finalizers
            .filter(|name| {
                !metadata::is_qualified_finalizer(name.text()) && !known.contains(name.text())
            })
            .take(10)
        {
            warnings.push(format!(
                "metadata.finalizers: {finalizer}: prefer a name with a domain, such as example.com/cleanup"
            ));
        }
    }

    fn scale(&self) -> Option<ScalePaths> {
        self.scale.clone()
    }

    fn selectable<'a>(&'a self, field: &'a str) -> Option<&'a str> {
        self.selectable
            .iter()
            .any(|known| known == field)
            .then_some(field)
    }

    fn fields(&self, object: &Value) -> Vec<(Str, Str)> {
        let value = |field: &Str| {
            object
                .at(field.split('.'))
                .filter(|value| !value.is_null())
                .map(plain)
        };
        self.selectable
            .iter()
            .filter_map(|field| Some((field.clone(), value(field)?)))
            .collect()
    }

    fn columns(&self) -> Vec<Column> {
        [Column::NAME]
            .into_iter()
            .chain(self.columns.iter().map(|(column, _)| column.clone()))
            .collect()
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let mut row = table::row![object.name()];
        for (column, path) in &self.columns {
            row.cells.push(
                path.first(object)
                    .map_or(Value::Null, |value| cell(&column.kind, value, now)),
            );
        }
        row
    }
}
