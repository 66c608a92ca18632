//! Whether a schema is structural: every value has one type, stated outside `allOf`, `anyOf`, `oneOf` and `not`.

use skeg_object::{Pattern, Value};

use super::{EMBEDDED, INT_OR_STRING, LIST_KEYS, LIST_TYPE, MAP_TYPE, PRESERVE, RULES};
use super::{Report, each_junctor, is_true, spells_int_or_string, subschema};
use crate::place::Place;

/// Keywords that describe a value rather than restrict it.
const DESCRIPTIVE: [&str; 13] = [
    "additionalProperties",
    "default",
    "description",
    "nullable",
    "title",
    "type",
    EMBEDDED,
    INT_OR_STRING,
    LIST_KEYS,
    LIST_TYPE,
    MAP_TYPE,
    PRESERVE,
    RULES,
];

pub(super) fn check(root: &Value, place: &Place<'_>) -> Report {
    let mut report = Report::default();
    report.outline(root, place);
    each_junctor(root, place, |_, branch, _| report.covers(Some(root), branch, place));
    report
}

impl Report {
    /// Checks a schema outside any junctor.
    fn outline(&mut self, schema: &Value, place: &Place<'_>) {
        self.typed(schema, place);
        if matches!(place, Place::Root(_)) || is_true(schema, EMBEDDED) {
            self.resource(schema, place);
        }
        for keyword in ["items", "additionalProperties"] {
            if let Some(child) = subschema(schema, keyword) {
                self.outline(child, &place.field(keyword));
            }
        }
        for (name, child) in schema["properties"].entries() {
            self.outline(child, &place.field("properties").key(name));
        }
        self.pattern(schema, place);
        each_junctor(schema, place, |position, branch, place| {
            if !(position.0 == "anyOf" && spells_int_or_string(schema)) {
                self.restriction(branch, place, position == ("allOf", 0) && spells_int_or_string(branch));
            }
        });
    }

    fn typed(&mut self, schema: &Value, place: &Place<'_>) {
        if is_true(schema, EMBEDDED) {
            self.demand(schema, "type", "object", place, "must be object for an embedded resource");
        } else if schema.get("type").is_none() && !is_true(schema, INT_OR_STRING) && !is_true(schema, PRESERVE) {
            self.required(&place.field("type"), "every field, item and root needs a type");
        }
        if schema["type"] == "array" && schema.get("items").is_none() {
            self.required(&place.field("items"), "an array needs a schema for its items");
        }
        for keyword in [PRESERVE, EMBEDDED] {
            if is_true(schema, INT_OR_STRING) && is_true(schema, keyword) {
                self.invalid(
                    &place.field(keyword),
                    &schema[keyword],
                    format!("must be false if {INT_OR_STRING} is true"),
                );
            }
        }
    }

    fn resource(&mut self, schema: &Value, place: &Place<'_>) {
        let (properties, at_properties) = (&schema["properties"], place.field("properties"));
        if schema.get("additionalProperties").is_some() {
            self.forbidden(
                &place.field("additionalProperties"),
                "must not be used at the root or in an embedded resource",
            );
        }
        for (name, needed) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
            if let Some(ty) = properties.get(name).map(|field| &field["type"]).filter(|ty| **ty != needed) {
                self.invalid(&at_properties.key(name).field("type"), ty, format!("must be {needed}"));
            }
        }
        if is_true(schema, EMBEDDED) && !is_true(schema, PRESERVE) && properties.is_null() {
            self.required(&at_properties, "an embedded resource needs properties, unless it preserves unknown fields");
        }
        if !matches!(place, Place::Root(_)) {
            return;
        }
        if let Some(ty) = schema.get("type").filter(|ty| **ty != "object") {
            self.invalid(&place.field("type"), ty, "must be object at the root");
        }
        let only_names = properties["metadata"].entries().all(|(keyword, value)| match keyword {
            "properties" => value.entries().all(|(name, _)| name == "name" || name == "generateName"),
            _ => ["type", "default", "example", "externalDocs"].contains(&keyword),
        });
        if !only_names {
            self.forbidden(&at_properties.key("metadata"), "may restrict only name and generateName");
        }
    }

    /// Checks a schema inside a junctor.
    fn restriction(&mut self, schema: &Value, place: &Place<'_>, skip_any_of: bool) {
        // Upstream overlooks an `additionalProperties: false` here.
        let is_given = |keyword: &&str| {
            schema
                .get(keyword)
                .is_some_and(|value| *keyword != "additionalProperties" || value.as_bool() != Some(false))
        };
        for keyword in DESCRIPTIVE.into_iter().filter(is_given) {
            self.forbidden(&place.field(keyword), "must not be used inside allOf, anyOf, oneOf or not");
        }
        self.pattern(schema, place);
        if let Some(items) = subschema(schema, "items") {
            self.restriction(items, &place.field("items"), false);
        }
        let at_properties = place.field("properties");
        for (name, child) in schema["properties"].entries() {
            if name == "metadata" {
                self.forbidden(&at_properties.key(name), "must not be restricted inside allOf, anyOf, oneOf or not");
            }
            self.restriction(child, &at_properties.key(name), false);
        }
        each_junctor(schema, place, |(keyword, _), branch, place| {
            if !(skip_any_of && keyword == "anyOf") {
                self.restriction(branch, place, false);
            }
        });
    }

    fn pattern(&mut self, schema: &Value, place: &Place<'_>) {
        if let Some(Err(why)) = schema["pattern"].as_str().map(Pattern::measure) {
            self.invalid(
                &place.field("pattern"),
                &schema["pattern"],
                format!("must be a valid regular expression: {why}"),
            );
        }
    }

    /// Checks that `outline`, at `place`, describes all that `restriction` mentions.
    fn covers(&mut self, outline: Option<&Value>, restriction: &Value, place: &Place<'_>) {
        let Some(outline) = outline else {
            return self.required(place, "must be described, as allOf, anyOf, oneOf or not mentions it");
        };
        each_junctor(restriction, place, |_, branch, _| self.covers(Some(outline), branch, place));
        if let Some(items) = subschema(restriction, "items") {
            self.covers(subschema(outline, "items"), items, &place.field("items"));
        }
        for (name, child) in restriction["properties"].entries() {
            self.covers(outline["properties"].get(name), child, &place.field("properties").key(name));
        }
    }
}
