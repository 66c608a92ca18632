//! Applies the defaults of a CRD's schema to custom resources, and validates them when the CRD is
//! written.

use skeg_object::{Errors, Value, value};

use super::{MetadataRule, RESOURCE_FIELDS, Report, members, validate};
use crate::Schema;
use crate::api::meta::v1::PartialObjectMetadata;
use crate::place::Place;

const MAX_ADDED_BYTES: usize = 2 << 20;

impl Schema {
    /// Applies a custom schema's defaults: to each absent field, and to each null that is not
    /// nullable.
    ///
    /// Defaults within defaults can multiply, so this stops once it has added more bytes than any
    /// stored object may have.
    pub fn apply_defaults(&self, value: &mut Value) {
        let mut room = MAX_ADDED_BYTES;
        self.fill_in(value, &mut room);
    }

    fn fill_in(&self, value: &mut Value, room: &mut usize) {
        match value {
            _ if !self.defaults_below || *room == 0 => {}
            Value::List(items) => {
                if let Some(schema) = &self.items {
                    for item in items.iter_mut() {
                        schema.default_member(item, room);
                    }
                }
            }
            Value::Map(map) => {
                let absent = self.declared_fields().filter_map(|field| {
                    let default = field
                        .schema
                        .default
                        .as_ref()
                        .filter(|_| !map.contains_key(&field.name))?;
                    *room = room.saturating_sub(field.name.len() + least_bytes(default));
                    Some((field.name.clone(), default.clone()))
                });
                let absent: Vec<_> = absent.collect();
                if !absent.is_empty() {
                    map.extend(absent);
                }
                for (key, member) in map.iter_mut() {
                    if let Some(schema) = self.declared_child(key) {
                        schema.default_member(member, room);
                    }
                }
            }
            _ => {}
        }
    }

    fn default_member(&self, value: &mut Value, room: &mut usize) {
        if let Some(default) = self
            .default
            .as_ref()
            .filter(|_| value.is_null() && !self.nullable && *room > 0)
        {
            *room = room.saturating_sub(least_bytes(default));
            *value = default.clone();
        }
        self.fill_in(value, room);
    }
}

/// A lower bound on the length of a value's JSON.
fn least_bytes(value: &Value) -> usize {
    let entries = value
        .entries()
        .map(|(key, member)| key.len() + least_bytes(member));
    2 + value.text().len()
        + value
            .items()
            .iter()
            .map(least_bytes)
            .chain(entries)
            .sum::<usize>()
}

/// Validates every `default` in a schema.
pub(super) fn check(root: &Schema, place: &Place<'_>, metadata: MetadataRule) -> Report {
    let mut checker = DefaultsChecker {
        report: Report::default(),
        metadata,
    };
    checker.schema(root, place, None);
    checker.report
}

struct DefaultsChecker {
    report: Report,
    metadata: MetadataRule,
}

/// Set while the checker is inside `apiVersion`, `kind` or `metadata`. The function wraps a value
/// in a resource that holds it at the current position, so that it can be validated as metadata.
type Surround<'a> = Option<&'a dyn Fn(Value) -> Value>;

impl DefaultsChecker {
    fn schema(&mut self, schema: &Schema, place: &Place<'_>, surround: Surround<'_>) {
        if let Some(default) = &schema.default {
            self.default(schema, default, &place.field("default"), surround);
        }
        if let Some(items) = &schema.items {
            let in_list = surround.map(|outer| move |item| outer(Value::List(vec![item])));
            self.schema(
                items,
                &place.field("items"),
                in_list.as_ref().map(|inner| inner as _),
            );
        }
        for field in schema.declared_fields() {
            let name = field.name.as_str();
            let in_field = |member| {
                let Some(outer) = surround else {
                    let mut resource = value!({"apiVersion": "example.com/v1", "kind": "Example"});
                    resource.set(name, member);
                    return resource;
                };
                outer(value!({name: member}))
            };
            let inside =
                surround.is_some() || schema.embedded_resource && RESOURCE_FIELDS.contains(&name);
            self.schema(
                &field.schema,
                &place.field("properties").key(name),
                inside.then_some(&in_field),
            );
        }
    }

    fn default(
        &mut self,
        schema: &Schema,
        default: &Value,
        place: &Place<'_>,
        surround: Surround<'_>,
    ) {
        let path = place.path();
        let mut errors = Errors::new();
        if let Some(surround) = surround {
            let mut resource = surround(default.clone());
            let mistyped = PartialObjectMetadata::schema()
                .conform(&mut resource)
                .err()
                .map(|error| error.to_string());
            let invalid = || {
                members::resource_errors(&resource, self.metadata)
                    .first()
                    .map(ToString::to_string)
            };
            errors.extend(
                mistyped.or_else(invalid).map(|why| {
                    path.invalid(default, format!("must result in valid metadata: {why}"))
                }),
            );
        } else {
            match schema.conform(&mut default.clone()) {
                Ok(unknown) => {
                    if let Some(first) = unknown.first() {
                        self.report.invalid(
                            place,
                            default,
                            format!("must not have unknown fields (e.g. {first})"),
                        );
                    }
                    errors = members::check_embedded(schema, default, place, self.metadata);
                }
                Err(mistyped) if mistyped.path.as_str().is_empty() => {}
                Err(mistyped) => errors.push(path.invalid(default, mistyped.to_string())),
            }
        }
        self.report.append(if errors.is_empty() {
            validate::check(schema, default, None, &path, super::NumberFormats::Ignored)
        } else {
            errors
        });
    }
}
