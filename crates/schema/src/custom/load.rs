//! Builds a [`Schema`] from a CRD's `openAPIV3Schema`.

use skeg_object::{Pattern, Str, Value};

use super::keywords::TYPES;
use super::{
    EMBEDDED, INT_OR_STRING, LIST_KEYS, LIST_TYPE, MAP_TYPE, PRESERVE, RESOURCE_FIELDS, is_true,
};
use crate::api::meta::v1::PartialObjectMetadata;
use crate::conform::normalize_numbers;
use crate::model::{Bound, Checks};
use crate::{Field, Link, ListType, Schema, Type};

impl Schema {
    /// Builds the schema of a custom kind. Anything that
    /// [`check_structural`](crate::check_structural) would reject is left out.
    pub fn from_openapi(root: &Value) -> Self {
        load(root, true)
    }
}

fn names(list: &Value) -> Vec<Str> {
    list.items().iter().map(|name| name.text().into()).collect()
}

fn load(source: &Value, is_root: bool) -> Schema {
    let child = |source| Link::from(load(source, false));
    let mut schema = Schema {
        fields: source["properties"]
            .entries()
            .map(|(name, source)| Field::new(name, child(source)))
            .collect(),
        items: super::subschema(source, "items").map(child),
        values: source
            .get("additionalProperties")
            .map(|values| match values {
                Value::Map(_) => child(values),
                _ => Schema {
                    nullable: true,
                    ..Schema::default()
                }
                .into(),
            }),
        list_type: match source[LIST_TYPE].text() {
            "map" => ListType::Map(names(&source[LIST_KEYS])),
            "set" => ListType::Set,
            _ => ListType::Atomic,
        },
        atomic: source[MAP_TYPE] == "atomic",
        nullable: is_true(source, "nullable"),
        preserve_unknown_fields: is_true(source, PRESERVE),
        embedded_resource: is_root || is_true(source, EMBEDDED),
        default: source
            .get("default")
            .filter(|default| !default.is_null())
            .map(normalized),
        checks: checks(source),
        ..Schema::default()
    };
    schema.ty = match source["type"].text() {
        _ if is_true(source, INT_OR_STRING) => Type::IntOrString,
        _ if schema.embedded_resource => Type::Object,
        "object" if schema.values.is_some() && schema.fields.is_empty() => Type::Map,
        "object" => Type::Object,
        "array" => Type::List,
        "string" => Type::Str,
        "integer" => Type::Int64,
        "number" => Type::Float,
        "boolean" => Type::Bool,
        _ => Type::Any,
    };
    let mut children = schema
        .fields
        .iter()
        .map(|field| &field.schema)
        .chain(&schema.items)
        .chain(&schema.values);
    schema.defaults_below = children.any(|child| child.default.is_some() || child.defaults_below);
    if schema.embedded_resource {
        add_resource_fields(&mut schema);
    }
    schema
}

fn normalized(value: &Value) -> Value {
    let mut value = value.clone();
    normalize_numbers(&mut value);
    value
}

fn add_resource_fields(schema: &mut Schema) {
    let declared: Vec<_> = schema
        .fields
        .extract_if(.., |field| RESOURCE_FIELDS.contains(&&*field.name))
        .collect();
    if !declared.is_empty() {
        schema.checks.get_or_insert_default().resource_fields = declared;
    }
    let builtin = PartialObjectMetadata::schema().fields();
    schema.fields.extend(
        builtin
            .iter()
            .map(|field| Field::new(&field.name, Link::Shared(&field.schema))),
    );
    schema.fields.sort_by(|a, b| a.name.cmp(&b.name));
}

fn checks(source: &Value) -> Option<Box<Checks>> {
    let mut checks: Option<Box<Checks>> = None;
    for (keyword, value) in source.entries() {
        let bound = |exclusive| {
            value.as_float().map(|limit| Bound {
                limit,
                exclusive: is_true(source, exclusive),
            })
        };
        let branches = || {
            value
                .items()
                .iter()
                .map(|branch| load(branch, false))
                .collect()
        };
        // `Checks` is allocated only for a schema that has one of these keywords.
        macro_rules! set {
            ($field:ident, $value:expr) => {
                checks.get_or_insert_default().$field = $value
            };
        }
        match keyword {
            "type" if !TYPES.contains(&value.text()) => {
                set!(unknown_type, Some(value.text().into()))
            }
            "format" => set!(format, value.text().into()),
            "enum" => set!(choices, value.items().iter().map(normalized).collect()),
            "required" => set!(required, names(value)),
            "maxLength" => set!(max_length, value.as_int()),
            "minLength" => set!(min_length, value.as_int()),
            "maxItems" => set!(max_items, value.as_int()),
            "minItems" => set!(min_items, value.as_int()),
            "maxProperties" => set!(max_properties, value.as_int()),
            "minProperties" => set!(min_properties, value.as_int()),
            "pattern" => set!(pattern, Some(Pattern::new(value.text()))),
            "minimum" => set!(minimum, bound("exclusiveMinimum")),
            "maximum" => set!(maximum, bound("exclusiveMaximum")),
            "multipleOf" => set!(multiple_of, value.as_float()),
            "additionalProperties" if value.as_bool() == Some(false) => set!(closed, true),
            "allOf" => set!(all_of, branches()),
            "anyOf" => set!(any_of, branches()),
            "oneOf" => set!(one_of, branches()),
            "not" => set!(not, Some(load(value, false))),
            _ => {}
        }
    }
    checks
}
