//! Publishes the built-in types as OpenAPI definitions, from their rows in the facts table.

use std::collections::HashMap;
use std::sync::LazyLock;

use skeg_object::{Value, json, value};
use skeg_release::{Feature, Minor};

use super::{Dialect, Document, KIND_EXTENSION, group_version_kind};
use crate::builtin::Scheme;
use crate::custom::int_or_string;
use crate::facts::{self, Block, Row, Scope};

const META: &str = "io.k8s.apimachinery.pkg.apis.meta.v1";

/// Upstream's description of `field` in the type that OpenAPI calls `name`, or of the type itself
/// if `field` is empty.
fn description(name: &str, field: &str) -> Option<Value> {
    static LINES: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
        include_str!(concat!(env!("OUT_DIR"), "/descriptions.txt"))
            .lines()
            .filter_map(|line| line.split_once('\t'))
            .collect()
    });
    let find = |name: &str| LINES.get(format!("{name} {field}").as_str());
    // Only a kind's most mature version has descriptions, which its others share.
    let in_other_version = || {
        let (package, own) = name.rsplit_once('.')?;
        let (group, _) = package.rsplit_once('.')?;
        ["v1", "v1beta1"]
            .iter()
            .find_map(|version| find(&format!("{group}.{version}.{own}")))
    };
    json::parse(find(name).or_else(in_other_version)?.as_bytes()).ok()
}

/// What OpenAPI calls the struct that the facts table calls `name`.
fn published_name(name: &str) -> String {
    static PREFIXES: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
        facts::blocks("package", Scope::Union)
            .map(|block| (block.name(), block.head.word(2)))
            .collect()
    });
    let (package, own) = name.rsplit_once('.').unwrap_or_default();
    format!("{}.{own}", PREFIXES[package])
}

fn literal(text: &str) -> Value {
    json::parse(text.as_bytes()).expect("the table holds valid JSON")
}

/// The rows of a struct's fields, with those of the structs that it inlines.
pub(super) fn field_rows(scheme: &Scheme, block: Block) -> Vec<Row> {
    let flatten = |row: Row| {
        if row.word(0) == "inline" {
            field_rows(scheme, scheme.block(row.word(2)))
        } else {
            vec![row]
        }
    };
    block.rows().flat_map(flatten).collect()
}

impl Document {
    /// Returns a reference to a built-in type, given as the facts table spells it, and defines the
    /// type if it is new.
    pub(super) fn builtin(&mut self, spelling: &str) -> Value {
        let (name, opaque) = self.opaque(spelling).map_or_else(
            || (published_name(spelling), None),
            |(name, schema)| (name, Some(schema)),
        );
        if !self.definitions.contains_key(&name) {
            // Insert a placeholder first, since some types contain themselves.
            self.definitions.insert(name.clone(), Value::Null);
            let mut definition =
                opaque.unwrap_or_else(|| self.structure(self.scheme.block(spelling), &name));
            if let Some(text) = description(&name, "") {
                definition.set("description", text);
            }
            self.definitions.insert(name.clone(), definition);
        }
        self.reference(&name)
    }

    /// The name and schema of a type that has its own JSON encoding, such as `Quantity`.
    fn opaque(&self, spelling: &str) -> Option<(String, Value)> {
        let v3 = self.dialect == Dialect::V3;
        let (package, schema) = match spelling {
            "Time" | "MicroTime" => (META, value!({"type": "string", "format": "date-time"})),
            "FieldsV1" | "Patch" => (META, value!({"type": "object"})),
            "RawExtension" => (
                "io.k8s.apimachinery.pkg.runtime",
                value!({"type": "object"}),
            ),
            "Quantity" => (
                "io.k8s.apimachinery.pkg.api.resource",
                if v3 {
                    value!({"oneOf": [{"type": "string"}, {"type": "number"}]})
                } else {
                    value!({"type": "string"})
                },
            ),
            "IntOrString" => {
                let (keyword, types) = if v3 {
                    ("oneOf", int_or_string())
                } else {
                    ("type", "string".into())
                };
                (
                    "io.k8s.apimachinery.pkg.util.intstr",
                    value!({"format": "int-or-string", keyword: types}),
                )
            }
            _ if spelling.starts_with("JSON") => (
                "io.k8s.apiextensions-apiserver.pkg.apis.apiextensions.v1",
                Value::map(),
            ),
            _ => return None,
        };
        Some((format!("{package}.{spelling}"), schema))
    }

    fn structure(&mut self, block: Block, name: &str) -> Value {
        let kind = name.rsplit('.').next().unwrap_or_default();
        let rows = field_rows(self.scheme, block);
        let item_kind = kind
            .strip_suffix("List")
            .filter(|_| rows.iter().any(|row| row.word(1) == "items"));
        let mut definition = value!({"type": "object"});
        for row in &rows {
            let mut property = self.property(*row);
            let text = description(name, row.word(1))
                .or_else(|| Some(list_description(item_kind?, row.word(1))));
            if let Some(text) = text {
                property.set("description", text);
            }
            definition.entry("properties").set(row.word(1), property);
        }
        let required: Value = rows
            .iter()
            .filter(|row| row.has("required"))
            .map(|row| row.word(1))
            .collect();
        if !required.items().is_empty() {
            definition.set("required", required);
        }
        if let Some(item_kind) = item_kind {
            definition.set("description", list_description(item_kind, ""));
        }
        for (key, value) in block.head.options() {
            match key {
                "map" => definition.set("x-kubernetes-map-type", value),
                "unions" => definition.set("x-kubernetes-unions", literal(value)),
                "published" => definition.set(KIND_EXTENSION, self.published_kinds(value, kind)),
                _ => {}
            }
        }
        definition
    }

    /// The group versions in which a kind exists. `DeleteOptions` and `WatchEvent` are in all of
    /// them, and since 1.36 a document of OpenAPI v3 names only the core group and its own.
    fn published_kinds(&self, api_versions: &str, kind: &str) -> Value {
        let is_narrowed = self.dialect == Dialect::V3
            && self.release.is_at_least(Minor::V1_36)
            && api_versions.contains(',');
        api_versions
            .split(',')
            .filter(|&version| {
                !is_narrowed || version == "v1" || self.api_versions.contains(version)
            })
            .map(|version| group_version_kind(version, kind))
            .collect()
    }

    fn property(&mut self, row: Row) -> Value {
        let spelling = row.word(2).trim_start_matches('*');
        let has_enums = self.release.is_enabled(Feature::OpenAPIEnums);
        let mut property = self.member(spelling, row.get("enum").filter(|_| has_enums));
        if property.get("$ref").is_some() && !row.has("bare-ref") {
            property = self.extensible(property);
        }
        if !row.word(2).starts_with('*') {
            self.default_struct(spelling, &mut property);
        }
        for (key, value) in row.options() {
            match key {
                "list" => property.set("x-kubernetes-list-type", value),
                "keys" => property.set(
                    "x-kubernetes-list-map-keys",
                    Value::from_iter(value.split(',')),
                ),
                "map" => property.set("x-kubernetes-map-type", value),
                "patch" => property.set("x-kubernetes-patch-strategy", value),
                "merge-key" => property.set("x-kubernetes-patch-merge-key", value),
                "default" if self.dialect == Dialect::V3 => property.set("default", literal(value)),
                _ => {}
            }
        }
        property
    }

    /// In OpenAPI v3, a struct that is not a pointer defaults to `{}`.
    fn default_struct(&self, spelling: &str, schema: &mut Value) {
        if self.dialect == Dialect::V3 && spelling.contains('.') && !spelling.contains(':') {
            if schema.get("$ref").is_some() {
                *schema = self.extensible(schema.take());
            }
            schema.set("default", Value::map());
        }
    }

    /// The schema of a field's type. `choices` is the `enum` of the innermost string, inside any
    /// lists and maps.
    fn member(&mut self, spelling: &str, choices: Option<&str>) -> Value {
        let Some((container, inner)) = spelling.split_once(':') else {
            let mut schema = scalar(spelling).unwrap_or_else(|| self.builtin(spelling));
            if let Some(choices) = choices {
                schema.set("enum", literal(choices));
            }
            return schema;
        };
        let mut member = self.member(inner, choices);
        // Until 1.36, OpenAPI v3 gives the members of a list or map their zero value as a default.
        if self.dialect == Dialect::V3 && !self.release.is_at_least(Minor::V1_37) {
            self.default_struct(inner, &mut member);
            match inner {
                "string" => member.set("default", ""),
                "int32" | "int64" => member.set("default", 0),
                "bool" => member.set("default", false),
                _ => {}
            }
        }
        if container == "map" {
            value!({"type": "object", "additionalProperties": member})
        } else {
            value!({"type": "array", "items": member})
        }
    }
}

pub(super) fn scalar(spelling: &str) -> Option<Value> {
    Some(match spelling {
        "string" => value!({"type": "string"}),
        "bool" => value!({"type": "boolean"}),
        "int32" | "int64" => value!({"type": "integer", "format": spelling}),
        "float64" => value!({"type": "number", "format": "double"}),
        "bytes" => value!({"type": "string", "format": "byte"}),
        _ => return None,
    })
}

/// Describes `apiVersion`, `kind` or `metadata` of any object.
pub(super) fn common_description(field: &str) -> Value {
    description("io.k8s.api.core.v1.Pod", field).into()
}

/// Describes a field of a list of `kind`, or with an empty `field` the list itself.
pub(super) fn list_description(kind: &str, field: &str) -> Value {
    match field {
        "" => format!("A list of {kind} objects.").into(),
        "items" => format!("The {kind} objects.").into(),
        "metadata" => "The list's resource version, and the token that continues it.".into(),
        _ => common_description(field),
    }
}
