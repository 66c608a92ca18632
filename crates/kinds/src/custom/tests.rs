//! Tests of a CRD's CEL rules: compiling them when it is written, and running them on its objects.

use skeg_object::{Errors, Value, value};
use skeg_release::{Minor, Release};
use skeg_schema::yaml;

use super::CustomStrategy;
use crate::apiextensions::CustomResourceDefinitions;
use crate::{Strategy, Write};

fn parse(text: &str) -> Value {
    yaml::parse(text.replace("RULES", "x-kubernetes-validations").as_bytes()).unwrap()
}

/// A definition whose objects have a field `a` with this schema.
fn definition(schema: &str) -> Value {
    let schema =
        value!({"openAPIV3Schema": {"type": "object", "properties": {"a": (parse(schema))}}});
    let mut definition = value!({
        "metadata": {"name": "things.example.com"},
        "spec": {
            "group": "example.com",
            "scope": "Cluster",
            "names": {"plural": "things", "kind": "Thing"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
        "status": {"acceptedNames": {"kind": "Thing"}},
    });
    CustomResourceDefinitions.default(&mut definition, Release::of(Minor::V1_34));
    definition
}

fn summary(errors: &Errors) -> String {
    let lines: Vec<_> = errors
        .iter()
        .map(|error| format!("{:?} {}", error.problem, error.field()))
        .collect();
    let short = lines
        .join(", ")
        .replace("spec.validation.openAPIV3Schema", "")
        .replace(".properties[a]", "");
    short.replace(".x-kubernetes-validations", "")
}

/// The errors and warnings of a write.
fn write(schema: &str, new: &str, old: Option<&str>) -> (Errors, Vec<String>) {
    let strategy = CustomStrategy::new(&definition(schema), "v1").unwrap();
    let object = |field: &str| value!({"kind": "Thing", "a": (parse(field))});
    let new = object(new);
    let old = old.map(object);
    let write = Write {
        old: old.as_ref(),
        ..Write::create(Release::of(Minor::V1_34))
    };
    let mut errors = Vec::new();
    let mut warnings = Vec::new();
    strategy.validate(&new, &write, &mut errors);
    strategy.warn(&new, &write, &mut warnings);
    let texts = warnings.into_iter().map(|warning| warning.text);
    (errors, texts.collect())
}

#[test]
fn rules_are_checked_when_their_definition_is_written() {
    for (schema, expected) in [
        (
            "{type: integer, RULES: [{rule: self > 0, messageExpression: \
             \"'%d'.format([self])\"}]}",
            "",
        ),
        (
            "{type: integer, RULES: [{rule: 'true'}, {rule: self.size() > 0}]}",
            "Invalid [1].rule",
        ),
        ("{type: integer, RULES: [{rule: self}]}", "Invalid [0].rule"),
        (
            "{type: integer, RULES: [{rule: 'true', messageExpression: self}]}",
            "Invalid [0].messageExpression",
        ),
        (
            "{type: integer, RULES: [{rule: 'true', optionalOldSelf: true}]}",
            "Invalid [0].optionalOldSelf",
        ),
        (
            "{type: integer, RULES: [{rule: oldSelf.hasValue(), optionalOldSelf: true}]}",
            "",
        ),
        (
            "{type: integer, default: 0, RULES: [{rule: self > 0}]}",
            "Invalid .default",
        ),
        (
            "{x-kubernetes-preserve-unknown-fields: true, RULES: [{rule: 'true'}]}",
            "Internal ",
        ),
        (
            "{type: array, items: {type: integer, RULES: [{rule: self == oldSelf}]}}",
            "Invalid .items[0].rule",
        ),
        (
            "{type: array, maxItems: 9, items: {type: string, RULES: [{rule: \
             self.contains('a')}]}}",
            "",
        ),
        (
            "{type: array, maxItems: 99, items: {type: string, RULES: [{rule: \
             self.contains('a')}]}}",
            "Forbidden .items[0].rule",
        ),
        (
            "{type: array, items: {type: string, RULES: [{rule: self.contains('a')}]}}",
            "Forbidden .items[0].rule, Forbidden .items[0].rule, Forbidden ",
        ),
    ] {
        let mut errors = Errors::new();
        CustomResourceDefinitions.validate(
            &definition(schema),
            &Write::create(Release::of(Minor::V1_34)),
            &mut errors,
        );
        assert_eq!(summary(&errors), expected, "{schema}");
    }
}

const PORTS: &str =
    "{type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [k], items: {
    type: object, required: [k], properties: {k: {type: string}, v: {type: integer, RULES: [
        {rule: self < 10}, {rule: self >= oldSelf, reason: FieldValueForbidden}]}}}}";
const NUMBERS: &str = "{type: array, items: {type: integer, RULES: [{rule: self < 10}]}}";
const FIRST_ZERO: &str =
    "{type: integer, RULES: [{rule: oldSelf.hasValue() || self == 0, optionalOldSelf: true}]}";

#[test]
fn rules_hold_for_what_changes_and_only_warn_of_what_stays() {
    for (schema, new, old, expected, warnings) in [
        (
            PORTS,
            "[{k: a, v: 1}, {k: b, v: 10}]",
            None,
            "Invalid a[1].v",
            0,
        ),
        (
            PORTS,
            "[{k: b, v: 1}, {k: a, v: 1}]",
            Some("[{k: a, v: 2}]"),
            "Forbidden a[1].v",
            0,
        ),
        (
            PORTS,
            "[{k: b, v: 1}, {k: a, v: 10}]",
            Some("[{k: a, v: 10}]"),
            "",
            1,
        ),
        (
            PORTS,
            "[{v: 10}]",
            None,
            "Required a[0].k, Invalid <nil>",
            0,
        ),
        (NUMBERS, "[10]", Some("[10]"), "", 1),
        (NUMBERS, "[10, 1]", Some("[10]"), "Invalid a[0]", 0),
        (FIRST_ZERO, "1", None, "Invalid a", 0),
        (FIRST_ZERO, "1", Some("0"), "", 0),
    ] {
        let (errors, warned) = write(schema, new, old);
        assert_eq!(
            (summary(&errors).as_str(), warned.len()),
            (expected, warnings),
            "{new} after {old:?}"
        );
    }
}

#[test]
fn a_failure_is_told_in_the_words_of_its_rule() {
    for (rule, expected) in [
        (
            "{rule: self.b > 1}",
            r#"a: Invalid value: "object": failed rule: self.b > 1"#,
        ),
        (
            "{rule: 'false', message: no way, fieldPath: .b, reason: FieldValueRequired}",
            "a.b: Required value: no way",
        ),
        (
            "{rule: 'false', messageExpression: \"'b is ' + string(self.b)\"}",
            r#"a: Invalid value: "object": b is 1"#,
        ),
        (
            "{rule: 'false', message: plain, messageExpression: string(self.c)}",
            r#"a: Invalid value: "object": plain"#,
        ),
        (
            "{rule: self.c > 1}",
            r#"a: Invalid value: "object": no such key: c evaluating rule: self.c > 1"#,
        ),
    ] {
        let schema = format!(
            "{{type: object, properties: {{b: {{type: integer}}, c: {{type: integer}}}}, RULES: \
             [{rule}]}}"
        );
        assert_eq!(write(&schema, "{b: 1}", None).0[0].to_string(), expected);
    }
}

#[test]
fn the_patterns_of_all_rules_share_a_limit() {
    let rules = [r#"{rule: 'self.matches(r"\pL{500}")'}"#; 100].join(", ");
    let mut errors = Errors::new();
    CustomResourceDefinitions.validate(
        &definition(&format!("{{type: string, RULES: [{rules}]}}")),
        &Write::create(Release::of(Minor::V1_34)),
        &mut errors,
    );
    assert_eq!(summary(&errors), "Forbidden [5].rule");
}

#[test]
fn a_runaway_rule_is_named_and_ends_validation() {
    let schema = "{type: array, items: {type: integer}, RULES: [
        {rule: 'self.all(a, self.all(b, true))', message: pairs}, {rule: 'false'}]}";
    let (errors, _) = write(schema, &format!("{:?}", [1; 1000]), None);
    assert_eq!(summary(&errors), "Invalid a");
    assert!(
        errors[0].detail.contains("cost limit exceeded")
            && errors[0]
                .detail
                .contains("call cost exceeds limit for rule: pairs")
    );
}

#[test]
fn the_count_of_replicas_must_be_reachable_and_in_range() {
    let mut definition = definition("{x-kubernetes-preserve-unknown-fields: true}");
    let scale =
        value!({"scale": {"specReplicasPath": ".a.size", "statusReplicasPath": ".status.size"}});
    definition
        .entry("spec")
        .entry("versions")
        .as_list_mut()
        .unwrap()[0]
        .set("subresources", scale);
    let strategy = CustomStrategy::new(&definition, "v1").unwrap();
    for (field, expected) in [
        ("{size: 3}", ""),
        ("{}", ""),
        ("{size: -1}", "Invalid .a.size"),
        ("text", "Invalid .a.size"),
    ] {
        let mut errors = Errors::new();
        strategy.validate(
            &value!({"kind": "Thing", "a": (parse(field))}),
            &Write::create(Release::of(Minor::V1_34)),
            &mut errors,
        );
        assert_eq!(summary(&errors), expected, "{field}");
    }
}
