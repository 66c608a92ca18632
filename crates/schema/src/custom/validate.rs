//! Validates a custom resource against its OpenAPI schema, with the reasons and paths that upstream
//! gives.

use std::collections::HashMap;

use skeg_object::{Errors, Map, Path, Problem, Value, formats, go_float, json};

use super::{MetadataRule, NumberFormats, Report, members};
use crate::conform::whole;
use crate::model::{Bound, Checks};
use crate::place::Place;
use crate::{ListType, Schema, Type};

impl Schema {
    /// Validates the canonical `value` at `path` against this custom schema, except for CEL rules.
    /// It returns up to 1,000 errors.
    ///
    /// Given the `old` value, it ratchets: it ignores errors in the parts that have not changed.
    /// For a whole object `path` is empty, and the object's own metadata is not checked.
    pub fn validate(
        &self,
        value: &Value,
        old: Option<&Value>,
        path: &Path,
        metadata: MetadataRule,
        number_formats: NumberFormats,
    ) -> Errors {
        let root = Place::Root(path);
        let mut report = Report(check(self, value, old, path, number_formats));
        report.append(members::check_embedded(self, value, &root, metadata));
        let repeats = members::check_lists(self, value, &root);
        if !repeats.is_empty()
            && old.is_none_or(|old| members::check_lists(self, old, &root).is_empty())
        {
            report.append(repeats);
        }
        report.0
    }
}

/// Runs the checks that OpenAPI itself defines.
pub(super) fn check(
    schema: &Schema,
    value: &Value,
    old: Option<&Value>,
    root: &Path,
    number_formats: NumberFormats,
) -> Errors {
    let mut walk = Validator {
        number_formats,
        root,
        report: Report::default(),
        visited: 0,
    };
    walk.value(schema, value, old, &Place::Root(root));
    walk.report.0
}

struct Validator<'a> {
    root: &'a Path,
    number_formats: NumberFormats,
    report: Report,
    /// How many values were checked. If all alternatives of a junctor fail, the errors of the one
    /// that got furthest are reported.
    visited: usize,
}

/// Names the type that the schema expects, if `value` is not of that type.
fn expected_type(schema: &Schema, value: &Value) -> Option<&'static str> {
    let is_integer = matches!(value, Value::Int(_)) || value.as_float().and_then(whole).is_some();
    let (name, fits) = match schema.ty {
        Type::Bool => ("boolean", value.as_bool().is_some()),
        Type::Int32 | Type::Int64 => ("integer", is_integer),
        Type::Float => ("number", value.as_float().is_some()),
        Type::IntOrString => ("integer,string", is_integer || value.as_str().is_some()),
        Type::Str | Type::Bytes | Type::Time | Type::MicroTime | Type::Quantity => {
            ("string", value.as_str().is_some())
        }
        Type::List => ("array", value.as_list().is_some()),
        Type::Map | Type::Object => ("object", value.as_map().is_some()),
        Type::Any => return None,
    };
    (!(fits || value.is_null() && schema.nullable)).then_some(name)
}

/// The part of `path` below `root`. Messages name a value from where validation started, such as
/// `status` or a default.
fn below<'a>(root: &Path, path: &'a Path) -> &'a str {
    path.as_str()
        .strip_prefix(root.as_str())
        .unwrap_or(path.as_str())
        .trim_start_matches('.')
}

/// The expected and found types that upstream reports for a value that is not a string or a list,
/// under a schema with a `format`. It gives the format as the expected type, and a number's Go type
/// as the found one.
fn format_mismatch<'s>(
    schema: &'s Schema,
    value: &Value,
    number_formats: NumberFormats,
) -> Option<(&'s str, &'static str)> {
    let format = schema
        .checks
        .as_ref()
        .map(|checks| checks.format.as_str())
        .filter(|name| match number_formats {
            NumberFormats::Checked if is_numeric(schema) => number_format(schema).is_some(),
            _ => formats::is_known(name),
        })?;
    match value {
        Value::Str(_) | Value::List(_) | Value::Null => None,
        Value::Int(_) => Some((format, "int64")),
        Value::Float(_) => Some((format, "float64")),
        Value::Bool(_) | Value::Map(_) => Some((format, "")),
    }
}

fn is_numeric(schema: &Schema) -> bool {
    matches!(schema.ty, Type::Int32 | Type::Int64 | Type::Float)
}

/// A number's type and `format`, if the schema has one that suits the type.
fn number_format(schema: &Schema) -> Option<(&'static str, &str)> {
    let format = schema.checks.as_ref()?.format.as_str();
    match (&schema.ty, format) {
        (Type::Int32 | Type::Int64, "int32" | "int64") => Some(("integer", format)),
        (Type::Float, "float" | "double") => Some(("number", format)),
        _ => None,
    }
}

fn fits_format(format: &str, number: &Value) -> bool {
    let integer = || {
        number
            .as_int()
            .or_else(|| number.as_float().and_then(whole))
    };
    match format {
        "int32" => integer().is_some_and(|integer| i32::try_from(integer).is_ok()),
        "int64" => integer().is_some(),
        "float" => number
            .as_float()
            .is_some_and(|float| (float as f32).is_finite()),
        _ => true,
    }
}

fn exceeds(count: usize, max: Option<i64>) -> Option<usize> {
    max.filter(|&max| count as i64 > max)
        .map(|max| usize::try_from(max).unwrap_or(0))
}

/// Prints a bound as an integer or a float, to match the value that violates it.
fn shown_beside(value: &Value, bound: f64) -> String {
    if value.as_int().is_some() {
        bound.to_string()
    } else {
        go_float(bound)
    }
}

fn lacks(count: usize, min: Option<i64>) -> Option<i64> {
    min.filter(|&min| (count as i64) < min)
}

impl Validator<'_> {
    /// Reports an error in the form "PATH in body should…", which clients match on.
    fn fail(
        &mut self,
        problem: Problem,
        place: &Place<'_>,
        shown: impl Into<Value>,
        demand: std::fmt::Arguments<'_>,
    ) {
        let root = self.root;
        self.report.add(place, |path| {
            let detail = format!("{} in body {demand}", below(root, &path));
            path.error(problem, detail).with_value(shown)
        });
    }

    fn value(&mut self, schema: &Schema, value: &Value, old: Option<&Value>, place: &Place<'_>) {
        if old == Some(value) {
            return;
        }
        self.visited += 1;
        if let Some(expected) = expected_type(schema, value) {
            let (expected, found) = format_mismatch(schema, value, self.number_formats)
                .unwrap_or((expected, value.type_name()));
            self.fail(
                Problem::TypeInvalid,
                place,
                found,
                format_args!("must be of type {expected}: {found:?}"),
            );
        }
        match value {
            Value::Map(map) => {
                for (key, member) in map.iter() {
                    if let Some(child) = schema.declared_child(key) {
                        self.value(
                            child,
                            member,
                            old.and_then(|old| old.get(key)),
                            &place.field(key),
                        );
                    }
                }
            }
            Value::List(items) if self.items(schema, items, old, place) => return,
            _ => {}
        }
        if let Some(checks) = &schema.checks {
            self.checks(schema, checks, value, place);
        }
    }

    /// Validates a list's items, and returns whether they are the old ones in another order. Only
    /// the items of a list of type `map` can be correlated with old ones.
    fn items(
        &mut self,
        list: &Schema,
        items: &[Value],
        old: Option<&Value>,
        place: &Place<'_>,
    ) -> bool {
        let Some(schema) = &list.items else {
            return false;
        };
        let (keys, old) = match (&list.list_type, old) {
            (ListType::Map(keys), Some(old)) => (keys.as_slice(), old.items()),
            _ => (&[][..], &[][..]),
        };
        let identity = |item| json::to_vec(&members::key_of(item, keys));
        let old_items: HashMap<_, _> = old
            .iter()
            .rev()
            .map(|item| (identity(item), item))
            .collect();
        let mut unchanged = !old.is_empty() && old.len() == items.len();
        for (index, item) in items.iter().enumerate() {
            let old = if old_items.is_empty() {
                None
            } else {
                old_items.get(&identity(item)).copied()
            };
            unchanged = unchanged && old == Some(item);
            self.value(schema, item, old, &place.index(index));
        }
        unchanged
    }

    fn checks(&mut self, schema: &Schema, checks: &Checks, value: &Value, place: &Place<'_>) {
        if let Some(unknown) = &checks.unknown_type {
            let found = value.type_name();
            self.fail(
                Problem::TypeInvalid,
                place,
                found,
                format_args!("must be of type {unknown}: {found:?}"),
            );
        }
        if !checks.choices.is_empty() && (value.is_null() || !checks.choices.contains(value)) {
            let spell = |choice: &Value| {
                choice
                    .as_str()
                    .map_or_else(|| choice.to_string(), str::to_owned)
            };
            self.report.add(place, |path| {
                path.not_supported(value, &checks.choices.iter().map(spell).collect::<Vec<_>>())
            });
        }
        match value {
            Value::Null => return,
            Value::Bool(_) => {}
            Value::Int(_) | Value::Float(_) => {
                self.number_range(schema, value, place);
                self.number(checks, value, place);
            }
            Value::Str(text) => self.text(checks, text, place),
            Value::List(items) => self.count(
                items.len(),
                (checks.min_items, checks.max_items),
                "items",
                place,
            ),
            Value::Map(map) => self.object(schema, checks, map, place),
        }
        if schema.ty == Type::Any && value.as_str().is_none() && formats::is_known(&checks.format) {
            let (format, found) = format_mismatch(schema, value, self.number_formats)
                .unwrap_or((&checks.format, value.type_name()));
            self.fail(
                Problem::TypeInvalid,
                place,
                found,
                format_args!("must be of type {format}: {found:?}"),
            );
        }
        self.junctors(checks, value, place);
    }

    fn count(
        &mut self,
        count: usize,
        (min, max): (Option<i64>, Option<i64>),
        of: &str,
        place: &Place<'_>,
    ) {
        if let Some(min) = lacks(count, min) {
            self.fail(
                Problem::Invalid,
                place,
                count,
                format_args!("should have at least {min} {of}"),
            );
        }
        if let Some(max) = exceeds(count, max) {
            self.report.add(place, |path| path.too_many(count, max));
        }
    }

    fn object(&mut self, schema: &Schema, checks: &Checks, map: &Map, place: &Place<'_>) {
        self.count(
            map.len(),
            (checks.min_properties, checks.max_properties),
            "properties",
            place,
        );
        for name in checks
            .required
            .iter()
            .filter(|name| !map.contains_key(name))
        {
            self.report.required(&place.field(name), "");
        }
        for key in map
            .keys()
            .filter(|key| checks.closed && schema.field(key).is_none())
        {
            self.report.add(place, |path| {
                let detail = format!(
                    "{}.{key} in body is a forbidden property",
                    below(self.root, &path)
                );
                path.invalid(key, detail)
            });
        }
    }

    /// Checks that a number fits its format. Upstream's error names the field only in its text.
    fn number_range(&mut self, schema: &Schema, value: &Value, place: &Place<'_>) {
        if self.number_formats == NumberFormats::Checked
            && let Some((type_name, format)) = number_format(schema)
            && !fits_format(format, value)
        {
            let root = self.root;
            self.report.add(place, |path| {
                let field = below(root, &path);
                let why = format!(
                    "Checked value must be of type {type_name} with format {format} in {field}"
                );
                root.invalid("", why)
            });
        }
    }

    fn number(&mut self, checks: &Checks, value: &Value, place: &Place<'_>) {
        let number = value.as_float().unwrap_or_default();
        for (bound, side, is_minimum) in [
            (checks.minimum, "greater", true),
            (checks.maximum, "less", false),
        ] {
            let Some(Bound { limit, exclusive }) = bound else {
                continue;
            };
            // Compare as integers where possible, since large ones lose precision as floats.
            let order = value
                .as_int()
                .zip(whole(limit))
                .map_or_else(|| number.total_cmp(&limit), |(a, b)| a.cmp(&b));
            let is_violated = if order.is_eq() {
                exclusive
            } else {
                order.is_lt() == is_minimum
            };
            if is_violated {
                let or_equal = if exclusive { "" } else { " or equal to" };
                let limit = shown_beside(value, limit);
                self.fail(
                    Problem::Invalid,
                    place,
                    value,
                    format_args!("should be {side} than{or_equal} {limit}"),
                );
            }
        }
        if let Some(factor) = checks.multiple_of {
            let times = number / factor;
            let divides = match value.as_int().zip(whole(factor)) {
                _ if factor <= 0.0 => false,
                Some((number, factor)) => number % factor == 0,
                None => (times - times.round()).abs() <= 1e-9 * times.abs(),
            };
            if !divides {
                let factor = shown_beside(value, factor);
                self.fail(
                    Problem::Invalid,
                    place,
                    value,
                    format_args!("should be a multiple of {factor}"),
                );
            }
        }
    }

    fn text(&mut self, checks: &Checks, text: &str, place: &Place<'_>) {
        let length = text.chars().count();
        if let Some(max) = exceeds(length, checks.max_length) {
            self.report.add(place, |path| path.too_long(max));
        } else if let Some(min) = lacks(length, checks.min_length) {
            self.fail(
                Problem::Invalid,
                place,
                text,
                format_args!("should be at least {min} chars long"),
            );
        } else if let Some(pattern) = checks
            .pattern
            .as_ref()
            .filter(|pattern| !pattern.matches(text))
        {
            self.fail(
                Problem::Invalid,
                place,
                text,
                format_args!("should match {pattern}"),
            );
        }
        if formats::allows(&checks.format, text) == Some(false) {
            let shown = &text[..text.floor_char_boundary(Path::MAX_SHOWN_KEY)];
            self.fail(
                Problem::TypeInvalid,
                place,
                text,
                format_args!("must be of type {}: {shown:?}", checks.format),
            );
        }
    }

    /// Checks `anyOf`, `oneOf`, `allOf` and `not`. There is no ratcheting inside them.
    fn junctors(&mut self, checks: &Checks, value: &Value, place: &Place<'_>) {
        let number_formats = self.number_formats;
        let root = self.root;
        let attempt = |schema| {
            let mut walk = Validator {
                number_formats,
                root,
                report: Report::default(),
                visited: 0,
            };
            walk.value(schema, value, None, place);
            walk
        };
        let passes = |walk: &&Validator<'_>| walk.report.0.is_empty();
        let choices = [
            (&checks.any_of, usize::MAX, "at least one schema (anyOf)"),
            (&checks.one_of, 1, "one and only one schema (oneOf)"),
        ];
        for (branches, most, demand) in choices.into_iter().filter(|choice| !choice.0.is_empty()) {
            let attempts: Vec<_> = branches.iter().map(attempt).collect();
            let passed = attempts.iter().filter(passes).count();
            if passed == 0 || passed > most {
                let outcome = match passed {
                    _ if most > 1 => String::new(),
                    0 => ". Found none valid".to_owned(),
                    _ => format!(". Found {passed} valid alternatives"),
                };
                self.reject(place, &format!("must validate {demand}{outcome}"));
            }
            let rank = |walk: &Validator<'_>| (passes(&walk), walk.visited);
            if let Some(best) = attempts.into_iter().rev().max_by_key(rank) {
                self.absorb(best);
            }
        }
        let attempts: Vec<_> = checks.all_of.iter().map(attempt).collect();
        if !attempts.iter().all(|walk| passes(&walk)) {
            let outcome = if attempts.iter().any(|walk| passes(&walk)) {
                ""
            } else {
                ". None validated"
            };
            self.reject(
                place,
                &format!("must validate all the schemas (allOf){outcome}"),
            );
        }
        for walk in attempts {
            self.absorb(walk);
        }
        if checks
            .not
            .as_ref()
            .is_some_and(|schema| passes(&&attempt(schema)))
        {
            self.reject(place, "must not validate the schema (not)");
        }
    }

    fn absorb(&mut self, other: Validator<'_>) {
        self.visited += other.visited;
        self.report.append(other.report.0);
    }

    /// Reports a failed junctor. As upstream does, it puts the error at the root and names the
    /// value only in the message.
    fn reject(&mut self, place: &Place<'_>, demand: &str) {
        self.report.add(place, |path| {
            self.root
                .invalid("", format!("{:?} {demand}", below(self.root, &path)))
        });
    }
}
