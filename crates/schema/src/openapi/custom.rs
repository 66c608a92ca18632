//! Publishes a CRD's schema as OpenAPI definitions of its kind and its list kind.

use skeg_object::{Value, split_api_version, value};

use super::definitions::{common_description, list_description};
use super::{Dialect, Document, KIND_EXTENSION, Served, group_version_kind};
use crate::View;
use crate::api::apiextensions::v1::CustomResourceDefinitionVersion;
use crate::custom::{
    EMBEDDED, INT_OR_STRING, PRESERVE, int_or_string, is_true, spells_int_or_string,
};

const JUNCTORS: [&str; 4] = ["allOf", "anyOf", "oneOf", "not"];

impl Document {
    /// Defines a custom kind and its list kind, and returns a reference to each.
    pub(super) fn custom(
        &mut self,
        resource: &Served<'_>,
        version: CustomResourceDefinitionVersion<'_>,
    ) -> (Value, Value) {
        let mut object = version.validation_schema().open_api_v3_schema().to_value();
        if self.dialect == Dialect::V2 && is_true(&object, PRESERVE) {
            // Older clients would reject every field that the v2 schema does not list.
            object = value!({"type": "object"});
        } else {
            self.publish(&mut object);
            self.add_type_fields(
                &mut object,
                "meta.v1.ObjectMeta",
                common_description("metadata"),
            );
        }
        let object = self.define_custom(resource, version, resource.kind, object);

        let describe = |field| list_description(resource.kind, field);
        let mut list = value!({
            "description": (describe("")),
            "type": "object",
            "required": ["items"],
            "properties": {
                "items": {"description": (describe("items")), "type": "array", "items": (&object)}
            }
        });
        self.add_type_fields(&mut list, "meta.v1.ListMeta", describe("metadata"));
        (
            object,
            self.define_custom(resource, version, &resource.list_kind, list),
        )
    }

    fn define_custom(
        &mut self,
        resource: &Served<'_>,
        version: CustomResourceDefinitionVersion<'_>,
        kind: &str,
        mut definition: Value,
    ) -> Value {
        definition.set(
            KIND_EXTENSION,
            vec![group_version_kind(&resource.api_version, kind)],
        );
        let selectable = version
            .selectable_fields()
            .iter()
            .map(|field| field.json_path().get().trim_start_matches('.'));
        if selectable.len() > 0 {
            definition.set(
                "x-kubernetes-selectable-fields",
                Value::from_iter(selectable.map(|path| value!({"fieldPath": path}))),
            );
        }
        let (group, version) = split_api_version(&resource.api_version);
        let name = group
            .rsplit('.')
            .chain([version, kind])
            .collect::<Vec<_>>()
            .join(".");
        let reference = self.reference(&name);
        self.definitions.insert(name, definition);
        reference
    }

    fn add_type_fields(&mut self, schema: &mut Value, metadata: &str, description: Value) {
        let reference = self.builtin(metadata);
        let mut metadata = self.extensible(reference);
        metadata.set("description", description);
        let properties = schema.entry("properties");
        properties.set("metadata", metadata);
        for name in ["apiVersion", "kind"] {
            properties.set(
                name,
                value!({"type": "string", "description": (common_description(name))}),
            );
        }
    }

    /// Turns a CRD's schema into one that clients of this dialect understand.
    fn publish(&mut self, schema: &mut Value) {
        if schema.as_map().is_none() {
            return;
        }
        remove(schema, &["example", "externalDocs"]);
        match self.dialect {
            Dialect::V2 => simplify(schema),
            Dialect::V3 => spell_out_int_or_string(schema),
        }
        for (keyword, child) in schema.make_map().iter_mut() {
            match (keyword, child) {
                ("properties", Value::Map(properties)) => {
                    for (_, child) in properties.iter_mut() {
                        self.publish(child);
                    }
                }
                ("items" | "additionalProperties", child) => self.publish(child),
                _ => {}
            }
        }
        if is_true(schema, EMBEDDED) && !(self.dialect == Dialect::V2 && is_true(schema, PRESERVE))
        {
            self.add_type_fields(schema, "meta.v1.ObjectMeta", common_description("metadata"));
            let mut required = schema["required"].items().to_vec();
            for name in ["kind", "apiVersion"] {
                if !required.iter().any(|listed| *listed == name) {
                    required.push(name.into());
                }
            }
            schema.set("required", required);
        }
    }
}

fn remove(schema: &mut Value, keywords: &[&str]) {
    schema
        .make_map()
        .retain(|keyword, _| !keywords.contains(&keyword));
}

fn spell_out_int_or_string(schema: &mut Value) {
    if !is_true(schema, INT_OR_STRING)
        || spells_int_or_string(schema)
        || spells_int_or_string(&schema["allOf"][0])
    {
        return;
    }
    if schema.get("anyOf").is_none() {
        return schema.set("anyOf", int_or_string());
    }
    let others = schema["allOf"].items().iter().cloned();
    let all: Value = [value!({"anyOf": (int_or_string())})]
        .into_iter()
        .chain(others)
        .collect();
    schema.set("allOf", all);
}

/// Drops the keywords that OpenAPI v2 lacks, and with them any that would then make a client reject
/// a valid object.
fn simplify(schema: &mut Value) {
    let may_be_null = |name: &str| {
        is_true(&schema["properties"][name], "nullable")
            || is_true(&schema["additionalProperties"], "nullable")
    };
    let required: Vec<_> = schema["required"]
        .items()
        .iter()
        .filter(|name| !may_be_null(name.text()))
        .cloned()
        .collect();
    schema.remove("required");
    if !required.is_empty() {
        schema.set("required", required);
    }
    if is_true(schema, "nullable") || is_true(schema, PRESERVE) {
        remove(schema, &["items", "properties"]);
        if is_true(schema, "nullable") || matches!(schema["type"].text(), "object" | "array") {
            schema.remove("type");
        }
    }
    remove(schema, &["default", "nullable"]);
    remove(schema, &JUNCTORS);
}
