//! Validates which OpenAPI keywords a CRD's schema uses, and how it combines them. This is the
//! first step of [`check_structural`](super::check_structural).

use std::collections::HashSet;

use skeg_object::{Errors, Path, Value};

use super::{
    EMBEDDED, LIST_KEYS, LIST_TYPE, MAP_TYPE, PRESERVE, RESOURCE_FIELDS, RULES, Report,
    each_junctor, is_true, subschema,
};
use crate::place::Place;

pub(super) const TYPES: [&str; 6] = ["array", "boolean", "integer", "number", "object", "string"];
const UNSUPPORTED: [&str; 6] = [
    "$ref",
    "additionalItems",
    "definitions",
    "dependencies",
    "id",
    "patternProperties",
];
const RULE_REASONS: [&str; 4] = [
    "FieldValueDuplicate",
    "FieldValueForbidden",
    "FieldValueInvalid",
    "FieldValueRequired",
];

/// The keywords that mean the same whether `status` is validated alone or with the rest.
const SEPARABLE: [&str; 22] = [
    "description",
    "example",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "externalDocs",
    "format",
    "items",
    "maxItems",
    "maxLength",
    "maximum",
    "minItems",
    "minLength",
    "minimum",
    "multipleOf",
    "pattern",
    "properties",
    "required",
    "title",
    "type",
    "uniqueItems",
    PRESERVE,
    RULES,
];

/// Validates the root of the schema at `path`, for a version that has the status subresource.
pub fn check_status_root(schema: &Value, path: &Path) -> Errors {
    const WHEN: &str = "at the root of the schema if the status subresource is enabled";
    if let Some(ty) = schema.get("type").filter(|ty| **ty != "object") {
        let why = format!("only \"object\" is allowed as the type {WHEN}");
        return vec![path.child("type").invalid(ty, why)];
    }
    match schema
        .entries()
        .find(|(keyword, _)| !SEPARABLE.contains(keyword))
    {
        Some((keyword, _)) => vec![path.invalid(keyword, format!("may not be used {WHEN}"))],
        None => Errors::new(),
    }
}

/// Validates the keywords of a schema and of all below it. Also returns whether it is free of the
/// keywords that make it impossible to check its structure.
pub(super) fn check(root: &Value, place: &Place<'_>) -> (Report, bool) {
    let mut checker = KeywordChecker {
        report: Report::default(),
        readable: true,
    };
    if is_true(root, "nullable") {
        checker.report.forbidden(
            &place.field("nullable"),
            "nullable cannot be true at the root",
        );
    }
    checker.schema(root, place, Within::default());
    (checker.report, checker.readable)
}

struct KeywordChecker {
    report: Report,
    readable: bool,
}

/// What the checker knows about the schemas that enclose the current one.
#[derive(Clone, Copy, Default)]
struct Within {
    /// Whether this is below `apiVersion`, `kind` or `metadata` of a resource.
    resource_field: bool,
    /// Why a default is forbidden here, if it is.
    no_default: Option<&'static str>,
}

impl KeywordChecker {
    fn schema(&mut self, schema: &Value, place: &Place<'_>, within: Within) {
        self.unsupported(schema, place, within);
        self.topology(schema, place);
        for (index, rule) in schema[RULES].items().iter().enumerate() {
            self.rule(schema, rule, &place.field(RULES).index(index));
        }

        let is_root = matches!(place, Place::Root(_));
        for (name, child) in schema["properties"].entries() {
            let mut within = within;
            if (is_root || is_true(schema, EMBEDDED)) && RESOURCE_FIELDS.contains(&name) {
                within.resource_field = true;
                within.no_default = is_root
                    .then_some("must not be set in top-level apiVersion, kind or metadata")
                    .or(within.no_default);
            }
            self.schema(child, &place.field("properties").key(name), within);
        }
        if let Some(values) = subschema(schema, "additionalProperties") {
            let in_metadata = within
                .resource_field
                .then_some("must not be set for the values of a map in metadata");
            self.schema(
                values,
                &place.field("additionalProperties"),
                Within {
                    no_default: in_metadata.or(within.no_default),
                    ..within
                },
            );
        }
        if let Some(items) = subschema(schema, "items") {
            self.schema(items, &place.field("items"), within);
        }
        each_junctor(schema, place, |_, branch, place| {
            self.schema(branch, place, within)
        });
    }

    fn unsupported(&mut self, schema: &Value, place: &Place<'_>, within: Within) {
        let mut forbid = |keyword, broken: bool, why: &str| {
            if broken {
                self.report.forbidden(&place.field(keyword), why);
            }
            broken
        };
        let mut unreadable = schema.get("$schema").is_some();
        for keyword in UNSUPPORTED {
            unreadable |= forbid(
                keyword,
                schema.get(keyword).is_some(),
                &format!("{keyword} is not supported"),
            );
        }
        unreadable |= forbid(
            "items",
            schema["items"].as_list().is_some(),
            "items must be a schema object and not an array",
        );
        forbid(
            "uniqueItems",
            is_true(schema, "uniqueItems"),
            "uniqueItems cannot be set to true since the runtime complexity becomes quadratic; \
             use a list of type set",
        );
        forbid(
            "type",
            schema["type"] == "null",
            "type cannot be set to null, use nullable as an alternative",
        );
        forbid(
            "default",
            schema.get("default").is_some() && within.no_default.is_some(),
            within.no_default.unwrap_or_default(),
        );
        forbid(
            EMBEDDED,
            within.resource_field && is_true(schema, EMBEDDED),
            "must not be used inside of resource meta",
        );
        let restricts = schema
            .get("additionalProperties")
            .is_some_and(|values| values.as_bool() != Some(true));
        forbid(
            "additionalProperties",
            restricts && schema.get("properties").is_some(),
            "additionalProperties and properties are mutual exclusive",
        );
        if schema[PRESERVE].as_bool() == Some(false) {
            unreadable = true;
            self.report.invalid(
                &place.field(PRESERVE),
                &schema[PRESERVE],
                "must be true or undefined",
            );
        }
        self.readable &= !unreadable;
        self.one_of(schema, "type", &TYPES, place);
    }

    fn one_of(&mut self, holder: &Value, keyword: &str, choices: &[&str], place: &Place<'_>) {
        if let Some(choice) = holder
            .get(keyword)
            .filter(|choice| !choices.contains(&choice.text()))
        {
            self.report.add(&place.field(keyword), |path| {
                path.not_supported(choice, choices)
            });
        }
    }

    /// Validates `x-kubernetes-list-type`, `x-kubernetes-list-map-keys` and
    /// `x-kubernetes-map-type`.
    fn topology(&mut self, schema: &Value, place: &Place<'_>) {
        self.one_of(schema, MAP_TYPE, &["atomic", "granular"], place);
        self.one_of(schema, LIST_TYPE, &["atomic", "set", "map"], place);
        for (given, keyword, needed) in [
            (MAP_TYPE, "type", "object"),
            (LIST_TYPE, "type", "array"),
            (LIST_KEYS, LIST_TYPE, "map"),
        ] {
            if schema.get(given).is_some() {
                let state = if given == LIST_KEYS {
                    "non-empty"
                } else {
                    "specified"
                };
                self.report.demand(
                    schema,
                    keyword,
                    needed,
                    place,
                    &format!("must be {needed} if {given} is {state}"),
                );
            }
        }
        let items = &schema["items"];
        let at_items = place.field("items");
        match schema[LIST_TYPE].text() {
            "map" => self.keyed_list(schema, place),
            "set" => {
                let granular = match items["type"].text() {
                    "array" => items
                        .get(LIST_TYPE)
                        .is_some_and(|ty| *ty != "atomic")
                        .then_some(LIST_TYPE),
                    "object" => (items[MAP_TYPE] != "atomic").then_some(MAP_TYPE),
                    _ => None,
                };
                if let Some(keyword) = granular.filter(|_| schema["type"] == "array") {
                    self.report.invalid(
                        &at_items.field(keyword),
                        &items[keyword],
                        "must be atomic as item of a list with x-kubernetes-list-type=set",
                    );
                }
            }
            _ => return,
        }
        if is_true(items, "nullable") {
            let why = format!(
                "cannot be nullable when {LIST_TYPE} is {}",
                schema[LIST_TYPE].text()
            );
            self.report.forbidden(&at_items.field("nullable"), &why);
        }
    }

    fn keyed_list(&mut self, schema: &Value, place: &Place<'_>) {
        let keys = &schema[LIST_KEYS];
        let at_keys = place.field(LIST_KEYS);
        let items = &schema["items"];
        let at_items = place.field("items");
        if keys.items().is_empty() {
            self.report.required(
                &at_keys,
                "must not be empty if x-kubernetes-list-type is map",
            );
        }
        let of_objects = items["type"] == "object";
        match items {
            Value::Map(_) if of_objects => {}
            Value::Map(_) => self.report.invalid(
                &at_items.field("type"),
                &items["type"],
                "must be object if parent array's x-kubernetes-list-type is map",
            ),
            Value::Null => self.report.required(
                &at_items,
                "must have a schema if x-kubernetes-list-type is map",
            ),
            _ => self.report.invalid(
                &at_items,
                items,
                "must only have a single schema if x-kubernetes-list-type is map",
            ),
        }
        let required: HashSet<_> = items["required"].items().iter().map(Value::text).collect();
        let at_properties = at_items.field("properties");
        let mut seen = HashSet::new();
        for key in keys.items().iter().map(Value::text) {
            if !seen.insert(key) && of_objects {
                self.report
                    .invalid(&at_keys, &key.into(), "must not contain duplicate entries");
            }
            let Some(property) = items["properties"].get(key) else {
                if of_objects {
                    self.report.invalid(
                        &at_keys,
                        &key.into(),
                        "entries must all be names of item properties",
                    );
                }
                continue;
            };
            let at_key = at_properties.key(key);
            if of_objects && matches!(property["type"].text(), "array" | "object") {
                self.report.invalid(
                    &at_key.field("type"),
                    &property["type"],
                    "must be a scalar type if parent array's x-kubernetes-list-type is map",
                );
            }
            if !required.contains(key) && property.get("default").is_none() {
                self.report.required(
                    &at_key.field("default"),
                    "this property is in x-kubernetes-list-map-keys, so it must have a default or \
                     be required",
                );
            }
            if is_true(property, "nullable") {
                self.report.forbidden(
                    &at_key.field("nullable"),
                    "this property is in x-kubernetes-list-map-keys, so it cannot be nullable",
                );
            }
        }
    }

    fn rule(&mut self, schema: &Value, rule: &Value, place: &Place<'_>) {
        let trimmed = |key: &str| rule[key].text().trim();
        let is_blank = |key| rule.get(key).is_some() && trimmed(key).is_empty();
        let has_lines = |key| trimmed(key).contains(['\n', '\r']);
        if trimmed("rule").is_empty() {
            self.report
                .required(&place.field("rule"), "rule is not specified");
        } else if is_blank("message") {
            self.report.invalid(
                &place.field("message"),
                &rule["message"],
                "must be non-empty if specified",
            );
        } else if has_lines("message") {
            self.report.invalid(
                &place.field("message"),
                &rule["message"],
                "must not contain line breaks",
            );
        } else if has_lines("rule") && trimmed("message").is_empty() {
            self.report.required(
                &place.field("message"),
                "message must be specified if rule contains line breaks",
            );
        }
        if is_blank("messageExpression") {
            self.report.required(
                &place.field("messageExpression"),
                "messageExpression must be non-empty if specified",
            );
        }
        self.one_of(rule, "reason", &RULE_REASONS, place);
        if let Some(path) = rule
            .get("fieldPath")
            .filter(|path| rule_field_path(schema, path.text()).is_none())
        {
            self.report.invalid(
                &place.field("fieldPath"),
                path,
                "must be a valid path (e.g. .a['b.c'], to a field of this schema)",
            );
        }
    }
}

/// Resolves a CEL rule's `fieldPath` against `schema`, into the path that errors show. Returns
/// `None` if there is no such field.
pub fn rule_field_path(mut schema: &Value, mut path: &str) -> Option<Path> {
    let mut named = Path::default();
    while !path.is_empty() {
        let name;
        (name, path) = match path.strip_prefix("['") {
            Some(quoted) => quoted.split_once("']")?,
            None => path
                .strip_prefix('.')
                .map(|rest| rest.split_at(rest.find(['.', '[', ']']).unwrap_or(rest.len())))?,
        };
        let name = name.replace(r"\'", "'");
        let property = schema["properties"].get(&name);
        named = if property.is_some() {
            named.child(&name)
        } else {
            named.key(&name)
        };
        schema = property
            .or(subschema(schema, "additionalProperties"))
            .filter(|_| !name.is_empty() && !name.contains(['\n', '\r']))?;
    }
    Some(named)
}

impl Report {
    /// Reports a keyword that is missing or is not `needed`.
    pub(super) fn demand(
        &mut self,
        schema: &Value,
        keyword: &str,
        needed: &str,
        place: &Place<'_>,
        why: &str,
    ) {
        match schema.get(keyword) {
            None => self.required(&place.field(keyword), why),
            Some(found) if *found != needed => self.invalid(&place.field(keyword), found, why),
            Some(_) => {}
        }
    }
}
