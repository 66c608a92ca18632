//! Tests of CRD schemas, and of pruning, defaulting and validating with them.

use skeg_object::{Errors, Path, Value};

use super::{check_status_root, check_structural};
use crate::{Schema, yaml};

fn parse(text: &str) -> Value {
    yaml::parse(text.as_bytes()).unwrap()
}

/// A root schema whose one field, `a`, is `field`.
fn around(field: &str) -> Value {
    parse(&format!("{{type: object, properties: {{a: {field}}}}}"))
}

fn lowercase_name(resource: &Value, errors: &mut Errors) {
    let name = resource["metadata"]["name"].text();
    if name.contains(char::is_uppercase) {
        errors.push(Path::from("metadata.name").invalid(name, ""));
    }
}

fn summary(errors: &Errors) -> String {
    let mut pairs: Vec<_> = errors
        .iter()
        .map(|error| format!("{:?} {}", error.problem, error.field()))
        .collect();
    pairs.sort();
    pairs.join(", ")
}

fn validated(field: &str, value: &str, old: Option<&str>) -> String {
    let object = |value| parse(&format!("a: {value}"));
    let schema = Schema::from_openapi(&around(field));
    summary(&schema.validate(
        &object(value),
        old.map(object).as_ref(),
        &Path::default(),
        lowercase_name,
        crate::NumberFormats::Ignored,
    ))
}

const KEYED: &str = "{type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [k], \
    items: {type: object, required: [k], properties: {k: {type: string}, v: {type: integer, maximum: 1}}}}";
const RESOURCE: &str = "{type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}";

#[test]
fn unknown_fields_and_forbidden_nulls_are_pruned_and_defaults_applied() {
    let schema = Schema::from_openapi(&around(&format!(
        "{{type: object, properties: {{size: {{type: integer, default: 3}}, note: {{type: string}}, inner: {RESOURCE},
          maybe: {{type: string, nullable: true, default: x}}, parts: {{type: array, items: {{type: integer, default: 1}}}},
          deep: {{type: object, default: {{}}, properties: {{b: {{type: integer, default: 2}}}}}}}}}}"
    )));
    let mut object = parse(
        "{kind: K, x: 1, metadata: {x: 1, labels: {}},
          a: {size: null, note: null, maybe: null, parts: [null, 2.0], inner: {x: 1, metadata: {x: 1}}}}",
    );
    let unknown = schema.conform(&mut object).unwrap();
    assert_eq!(
        unknown,
        ["a.inner.metadata.x".into(), "metadata.x".into(), "x".into()]
    );
    schema.apply_defaults(&mut object);
    assert_eq!(
        String::from_utf8(schema.to_json(&object)).unwrap(),
        r#"{"kind":"K","metadata":{},"a":{"deep":{"b":2},"inner":{"metadata":{},"x":1},"maybe":null,"parts":[1,2],"size":3}}"#
    );
}

#[test]
fn values_get_upstreams_reasons_and_paths() {
    for (field, value, expected) in [
        ("{type: integer}", "1.5", "TypeInvalid a"),
        (
            "{type: number, maximum: 2, exclusiveMaximum: true, multipleOf: 0.3}",
            "2",
            "Invalid a, Invalid a",
        ),
        ("{type: number, minimum: 0.3, multipleOf: 0.1}", "0.3", ""),
        (
            "{type: string, maxLength: 2, pattern: '^x'}",
            "éé",
            "Invalid a",
        ),
        (
            "{type: string, maxLength: 2, pattern: '^x'}",
            "ééé",
            "TooLong a",
        ),
        (
            "{type: string, enum: [x], format: date}",
            "z",
            "NotSupported a, TypeInvalid a",
        ),
        (
            "{type: array, maxItems: 1, items: {type: string}}",
            "[x, null]",
            "TooMany a, TypeInvalid a[1]",
        ),
        (
            "{type: object, minProperties: 2, additionalProperties: {type: string}}",
            "{k: 1}",
            "Invalid a, TypeInvalid a.k",
        ),
        (
            "{x-kubernetes-int-or-string: true, anyOf: [{format: ipv4}]}",
            "1",
            "Invalid <nil>, TypeInvalid a",
        ),
        (
            "{x-kubernetes-int-or-string: true}",
            "true",
            "TypeInvalid a",
        ),
        (
            "{type: object, oneOf: [{required: [b]}, {required: [c]}]}",
            "{}",
            "Invalid <nil>, Required a.b",
        ),
        (
            "{type: object, oneOf: [{required: [b]}, {required: [c]}]}",
            "{b: 1, c: 1}",
            "Invalid <nil>",
        ),
        (
            "{type: integer, allOf: [{minimum: 2}], not: {enum: [1]}}",
            "1",
            "Invalid <nil>, Invalid <nil>, Invalid a",
        ),
        (
            "{type: array, x-kubernetes-list-type: set, items: {type: integer}}",
            "[1, 2, 1, 1]",
            "Duplicate a[2]",
        ),
        (
            KEYED,
            "[{k: x}, {k: x, v: 1}, {}]",
            "Duplicate a[1], Required a[2].k",
        ),
        (
            RESOURCE,
            "{apiVersion: a/b/c, metadata: {name: X}}",
            "Invalid a.apiVersion, Invalid a.metadata.name, Required a.kind",
        ),
    ] {
        assert_eq!(validated(field, value, None), expected, "{field} {value}");
    }
}

#[test]
fn what_was_wrong_before_is_overlooked_until_it_changes() {
    assert_eq!(
        validated(KEYED, "[{k: z}, {k: x, v: 5}]", Some("[{k: x, v: 5}]")),
        ""
    );
    assert_eq!(
        validated(KEYED, "[{k: x, v: 6}]", Some("[{k: x, v: 5}]")),
        "Invalid a[0].v"
    );
    assert_eq!(
        validated(KEYED, "[{k: z}, {k: z}]", Some("[{k: x}, {k: x}]")),
        ""
    );
    assert_eq!(
        validated(
            "{type: array, items: {type: string}}",
            "[1, x]",
            Some("[1]")
        ),
        "TypeInvalid a[0]"
    );
}

#[test]
fn definitions_get_upstreams_reasons_and_paths() {
    for (field, expected) in [
        (KEYED, ""),
        (RESOURCE, ""),
        ("{x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}]}", ""),
        ("{}", "Required .type"),
        ("{type: array, uniqueItems: true}", "Forbidden .uniqueItems, Required .items"),
        ("{$ref: x}", "Forbidden .$ref"),
        ("{type: string, pattern: '('}", "Invalid .pattern"),
        ("{type: string, anyOf: [{type: string}]}", "Forbidden .anyOf[0].type"),
        ("{type: integer, default: many}", "TypeInvalid .default"),
        ("{type: object, default: {unknown: 1}}", "Invalid .default"),
        ("{type: string, x-kubernetes-embedded-resource: true}", "Invalid .type, Required .properties"),
        ("{type: array, x-kubernetes-list-type: set, items: {type: object}}", "Invalid .items.x-kubernetes-map-type"),
        (&KEYED.replace("required: [k],", ""), "Required .items.properties[k].default"),
        (
            "{type: object, x-kubernetes-validations: [{rule: 'true', fieldPath: .b}]}",
            "Invalid .x-kubernetes-validations[0].fieldPath",
        ),
        (
            "{type: object, x-kubernetes-embedded-resource: true,
              properties: {metadata: {type: object, properties: {name: {type: string, default: X}}}}}",
            "Invalid .properties[metadata].properties[name].default",
        ),
    ] {
        let errors = check_structural(&around(field), &"s".into(), lowercase_name);
        assert_eq!(summary(&errors).replace("s.properties[a]", ""), expected, "{field}");
    }
}

#[test]
fn the_root_has_rules_of_its_own() {
    let root = parse(
        "{type: object, anyOf: [{properties: {b: {}}}], properties: {metadata: {type: object, \
         required: [c]}}}",
    );
    let errors = check_structural(&root, &"s".into(), lowercase_name);
    assert_eq!(
        summary(&errors),
        "Forbidden s.properties[metadata], Required s.properties[b]"
    );
    assert_eq!(summary(&check_status_root(&root, &"s".into())), "Invalid s");
}

#[test]
fn the_deepest_schema_and_value_fit_on_the_stack() {
    let levels = skeg_object::json::MAX_DEPTH - 4;
    let lists = format!(
        "{}{{type: string}}{}",
        "{type: array, items: ".repeat(levels),
        "}".repeat(levels)
    );
    assert_eq!(
        check_structural(&around(&lists), &"s".into(), lowercase_name),
        []
    );
    let value = format!("{}1{}", "[".repeat(levels), "]".repeat(levels));
    assert_eq!(
        validated(&lists, &value, None),
        format!("TypeInvalid a{}", "[0]".repeat(levels))
    );
    let negations = format!(
        "{{type: integer, not: {}{{}}{}}}",
        "{not: ".repeat(levels),
        "}".repeat(levels)
    );
    assert_eq!(validated(&negations, "1", None), "Invalid <nil>");
}
