//! The strategy of custom resources, built from one version of their CRD.
//!
//! `skeg-schema` applies the OpenAPI schema. This module adds the CEL rules in
//! `x-kubernetes-validations`, the scale subresource, selectable fields and printer columns.

pub(crate) mod enforce;
pub(crate) mod rules;
mod shape;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};

use skeg_object::{Errors, Path, Problem, Str, Time, Value, Warning};
use skeg_release::{Minor, Release};
use skeg_schema::api::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition,
};
use skeg_schema::api::meta::v1::ObjectMeta;
use skeg_schema::{NumberFormats, Schema, Text, View};

use self::enforce::Enforcement;
use self::rules::RuleTree;
use crate::jsonpath::JsonPath;
use crate::strategy::{content, restore};
use crate::table::{self, Column, Row};
use crate::{Ownable, ScalePaths, Strategy, Traits, Write, metadata};

/// The strategy of one version of a custom resource.
pub struct CustomStrategy {
    kind: Str,
    schema: Schema,
    rules: Option<RuleTree>,
    /// Whether ratcheting has ever let an update pass a CEL rule that it fails. Until then `warn`
    /// has nothing to report, and need not evaluate the rules a second time.
    has_ratcheted: AtomicBool,
    has_status: bool,
    scale: Option<ScalePaths>,
    /// The paths in `selectableFields`, without the leading dot.
    selectable: Vec<Str>,
    /// The printer columns that follow the name.
    columns: Vec<(Column, JsonPath)>,
}

impl CustomStrategy {
    /// Builds the strategy for `version` of a CRD. Returns `None` if the CRD has no such version.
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
            has_ratcheted: AtomicBool::new(false),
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

    /// The version's OpenAPI schema.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    fn validate_rules(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        use Problem::{NotSupported, Required, TooLong, TooMany, TypeInvalid};
        let Some(rules) = &self.rules else { return };
        // CEL rules rely on the schema's types and bounds, so they do not run if those are
        // violated.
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
        let outcome = Enforcement::of_object(rules, object, write);
        errors.extend(outcome.errors);
        if !outcome.ratcheted.is_empty() {
            self.has_ratcheted.store(true, Ordering::Relaxed);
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
        // A write to `status` cannot change the desired replicas.
        if !write.is_status() {
            validate_replica_count(object, desired, errors);
        }
        validate_replica_count(object, actual, errors);
        let is_string = |value: &Value| value.as_str().is_some();
        let why = "must be a label selector in the form of text";
        validate_scale_field(object, selector, is_string, why, errors);
    }
}

fn validate_replica_count(object: &Value, keys: &[Str], errors: &mut Errors) {
    let is_count = |value: &Value| {
        value
            .as_int()
            .is_some_and(|count| (0..=i32::MAX.into()).contains(&count))
    };
    validate_scale_field(
        object,
        keys,
        is_count,
        "should be a non-negative integer",
        errors,
    );
}

/// Checks the field that one of the scale subresource's paths leads to. The field may be missing,
/// but each of its parents that exists must be an object.
fn validate_scale_field(
    object: &Value,
    keys: &[Str],
    is_valid: fn(&Value) -> bool,
    why: &str,
    errors: &mut Errors,
) {
    let mut parents = (1..keys.len()).filter_map(|depth| object.at(&keys[..depth]));
    let bad_parent = parents.find(|value| !value.is_null() && value.as_map().is_none());
    let bad_field = object
        .at(keys)
        .filter(|value| !keys.is_empty() && !is_valid(value));
    if let Some(value) = bad_parent.or(bad_field) {
        errors.push(Path::from(format!(".{}", keys.join("."))).invalid(value, why));
    }
}

/// Reads one of `additionalPrinterColumns`. Returns `None` if its JSONPath does not parse. The
/// table then ends before that column, as upstream's does.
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
        releases: crate::Releases::All,
    };
    Some((column, JsonPath::parse(path)?))
}

/// Renders a string without quotes, and any other value as JSON.
fn unquoted(value: &Value) -> Str {
    value
        .as_str()
        .map_or_else(|| value.to_string().into(), Str::from)
}

/// Renders a value for a column of the type `kind`. A value of another type gives an empty cell.
fn cell(kind: &str, value: &Value, now: Time) -> Value {
    match (kind, value) {
        ("string", _) => unquoted(value).into(),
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
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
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
        let number_formats = if write.release.is_at_least(Minor::V1_36) {
            NumberFormats::Checked
        } else {
            NumberFormats::Ignored
        };
        if let Some(value) = part(object) {
            errors.extend(schema.validate(
                value,
                write.old.and_then(part),
                &path,
                metadata::embedded_rule(write.release),
                number_formats,
            ));
        }
        self.validate_scale(object, write, errors);
        self.validate_rules(object, write, errors);
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        let may_be_ratcheted = write.old.is_some() && self.has_ratcheted.load(Ordering::Relaxed);
        if may_be_ratcheted && let Some(rules) = &self.rules {
            for error in Enforcement::of_object(rules, object, write).ratcheted {
                warnings.push(Warning::about(error.path.clone(), error.to_string()));
            }
        }
        let old = write.old.unwrap_or(&Value::Null);
        let old_finalizers: HashSet<_> = ObjectMeta::of(&old["metadata"])
            .finalizers()
            .strs()
            .collect();
        let finalizers = ObjectMeta::of(&object["metadata"])
            .finalizers()
            .as_slice()
            .iter();
        for finalizer in finalizers
            .filter(|name| {
                !metadata::is_qualified_finalizer(name.text())
                    && !old_finalizers.contains(name.text())
            })
            .take(10)
        {
            let field = Path::from("metadata.finalizers");
            warnings.push(field.warning(format!(
                "{finalizer}: prefer a name with a domain, such as \
                 example.com/cleanup"
            )));
        }
    }

    fn ownable_in(&self, subresource: &str, release: Release) -> Option<Ownable> {
        let leaves_metadata = subresource == "status" && release.is_at_least(Minor::V1_36);
        leaves_metadata.then_some(Ownable::AllBut(&["metadata", "spec"]))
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
                .map(unquoted)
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
