//! Checks that a CRD's schema is structural: every value has one type, stated outside the junctors
//! `allOf`, `anyOf`, `oneOf` and `not`. Upstream's counterpart is `ValidateStructural`.

use skeg_object::{Pattern, Value};

use super::{
    EMBEDDED, INT_OR_STRING, LIST_KEYS, LIST_TYPE, MAP_TYPE, PRESERVE, RULES, Report, each_junctor,
    is_true, spells_int_or_string, subschema,
};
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

const FIELDS: &str = "for specified object fields";
const ITEMS: &str = "for specified array items";

pub(super) fn check(root: &Value, place: &Place<'_>) -> Report {
    let mut report = Report::default();
    report.outline(root, place, "at the root");
    each_junctor(root, place, |_, branch, at_branch| {
        report.covers(Some(root), place, branch, at_branch)
    });
    report
}

impl Report {
    /// Checks a schema outside any junctor. `role` says where it is, for messages.
    fn outline(&mut self, schema: &Value, place: &Place<'_>, role: &str) {
        self.typed(schema, place, role);
        if matches!(place, Place::Root(_)) || is_true(schema, EMBEDDED) {
            self.resource(schema, place);
        }
        for (keyword, role) in [("items", ITEMS), ("additionalProperties", FIELDS)] {
            if let Some(child) = subschema(schema, keyword) {
                self.outline(child, &place.field(keyword), role);
            }
        }
        for (name, child) in schema["properties"].entries() {
            self.outline(child, &place.field("properties").key(name), FIELDS);
        }
        self.pattern(schema, place);
        each_junctor(schema, place, |(keyword, index), branch, place| {
            if !(keyword == "anyOf" && spells_int_or_string(schema)) {
                let skip_any_of = (keyword, index) == ("allOf", 0) && spells_int_or_string(branch);
                self.restriction(branch, place, skip_any_of);
            }
        });
    }

    fn typed(&mut self, schema: &Value, place: &Place<'_>, role: &str) {
        if is_true(schema, EMBEDDED) {
            self.demand(
                schema,
                "type",
                "object",
                place,
                "must be object if x-kubernetes-embedded-resource is true",
            );
        } else if schema.get("type").is_none()
            && !is_true(schema, INT_OR_STRING)
            && !is_true(schema, PRESERVE)
        {
            self.required(&place.field("type"), &format!("must not be empty {role}"));
        }
        if schema["type"] == "array" && schema.get("items").is_none() {
            self.required(&place.field("items"), "must be specified");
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
        let properties = &schema["properties"];
        let at_properties = place.field("properties");
        if schema.get("additionalProperties").is_some() {
            let why = if is_true(schema, EMBEDDED) {
                "must not be used if x-kubernetes-embedded-resource is set"
            } else {
                "must not be used at the root"
            };
            self.forbidden(&place.field("additionalProperties"), why);
        }
        for (name, needed) in [
            ("apiVersion", "string"),
            ("kind", "string"),
            ("metadata", "object"),
        ] {
            if let Some(ty) = properties
                .get(name)
                .map(|field| &field["type"])
                .filter(|ty| **ty != needed)
            {
                self.invalid(
                    &at_properties.key(name).field("type"),
                    ty,
                    format!("must be {needed}"),
                );
            }
        }
        if is_true(schema, EMBEDDED) && !is_true(schema, PRESERVE) && properties.is_null() {
            self.required(
                &at_properties,
                &format!("must not be empty if {EMBEDDED} is true without {PRESERVE}"),
            );
        }
        if !matches!(place, Place::Root(_)) {
            return;
        }
        if let Some(ty) = schema.get("type").filter(|ty| **ty != "object") {
            self.invalid(&place.field("type"), ty, "must be object at the root");
        }
        let only_names = properties["metadata"]
            .entries()
            .all(|(keyword, value)| match keyword {
                "properties" => value
                    .entries()
                    .all(|(name, _)| name == "name" || name == "generateName"),
                _ => ["type", "default", "example", "externalDocs"].contains(&keyword),
            });
        if !only_names {
            self.forbidden(
                &at_properties.key("metadata"),
                "must not specify anything other than name and generateName, but metadata is \
                 always there",
            );
        }
    }

    /// Checks a schema inside a junctor.
    fn restriction(&mut self, schema: &Value, place: &Place<'_>, skip_any_of: bool) {
        // Upstream overlooks an `additionalProperties: false` here.
        let is_given = |keyword: &&str| {
            schema.get(keyword).is_some_and(|value| {
                *keyword != "additionalProperties" || value.as_bool() != Some(false)
            })
        };
        for keyword in DESCRIPTIVE.into_iter().filter(is_given) {
            let unset = match keyword {
                "description" | "title" | "type" | LIST_KEYS | RULES => "empty",
                "nullable" | EMBEDDED | INT_OR_STRING | PRESERVE => "false",
                _ => "undefined",
            };
            self.forbidden(
                &place.field(keyword),
                &format!("must be {unset} to be structural"),
            );
        }
        self.pattern(schema, place);
        if let Some(items) = subschema(schema, "items") {
            self.restriction(items, &place.field("items"), false);
        }
        let at_properties = place.field("properties");
        for (name, child) in schema["properties"].entries() {
            if name == "metadata" {
                self.forbidden(
                    &at_properties.key(name),
                    "must not be specified in a nested context",
                );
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
                format!(
                    "must be a valid regular expression, but isn't: error parsing regexp: {why}"
                ),
            );
        }
    }

    /// Checks that every field and item that `restriction` mentions inside a junctor is also
    /// described by `outline` outside it.
    fn covers(
        &mut self,
        outline: Option<&Value>,
        place: &Place<'_>,
        restriction: &Value,
        mention: &Place<'_>,
    ) {
        let Some(outline) = outline else {
            return self.required(
                place,
                &format!("because it is defined in {}", mention.path()),
            );
        };
        each_junctor(restriction, mention, |_, branch, mention| {
            self.covers(Some(outline), place, branch, mention)
        });
        if let Some(items) = subschema(restriction, "items") {
            self.covers(
                subschema(outline, "items"),
                &place.field("items"),
                items,
                &mention.field("items"),
            );
        }
        for (name, child) in restriction["properties"].entries() {
            let described = outline["properties"].get(name);
            self.covers(
                described,
                &place.field("properties").key(name),
                child,
                &mention.field("properties").key(name),
            );
        }
    }
}
