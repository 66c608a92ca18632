//! Tests of the OpenAPI documents.

use skeg_object::{Value, value};
use skeg_release::{Minor, Release};

use super::{Served, v2, v2_protobuf, v3};
use crate::{builtin, yaml};

fn all_builtin() -> Vec<Served<'static>> {
    builtin::Scheme::of(Minor::NEWEST)
        .resources()
        .iter()
        .map(Served::builtin)
        .collect()
}

fn widgets() -> Value {
    let text = "spec:
      group: a.example.com
      scope: Namespaced
      names: {plural: widgets, kind: Widget, listKind: WidgetList}
      versions:
      - {name: v0, served: false}
      - name: v1
        served: true
        subresources: {status: {}, scale: {}}
        schema:
          openAPIV3Schema:
            type: object
            required: [maybe, port]
            properties:
              maybe: {type: string, nullable: true, default: a}
              port: {x-kubernetes-int-or-string: true}";
    yaml::parse(text.as_bytes()).unwrap()
}

fn references<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    found.extend(value["$ref"].as_str());
    for child in value
        .items()
        .iter()
        .chain(value.entries().map(|entry| entry.1))
    {
        references(child, found);
    }
}

#[test]
fn every_reference_leads_to_a_definition() {
    let definition = widgets();
    let custom: Vec<_> = Served::custom(&definition).collect();
    for document in [
        v2(&all_builtin(), Release::of(Minor::NEWEST)),
        v3(&all_builtin(), Release::of(Minor::NEWEST)),
        v2(&custom, Release::of(Minor::NEWEST)),
        v3(&custom, Release::of(Minor::NEWEST)),
    ] {
        let mut found = Vec::new();
        references(&document, &mut found);
        assert!(found.len() > 20);
        for reference in found {
            assert!(
                document
                    .at(reference.split('/').skip(1))
                    .is_some_and(|target| !target.is_null()),
                "{reference}"
            );
        }
    }
}

#[test]
fn every_stable_type_is_described() {
    for (name, definition) in
        v2(&all_builtin(), Release::of(Minor::NEWEST))["definitions"].entries()
    {
        let is_stable = !name.contains("alpha") && !name.contains("beta");
        assert!(
            !is_stable || !definition["description"].text().is_empty(),
            "add the kind of {name} to build/descriptions.rs"
        );
    }
}

#[test]
fn a_patch_operation_has_what_kubectl_looks_for() {
    let document = v3(&all_builtin(), Release::of(Minor::NEWEST));
    let patch =
        &document["paths"]["/apis/apps/v1/namespaces/{namespace}/deployments/{name}"]["patch"];
    assert_eq!(
        patch["x-kubernetes-group-version-kind"],
        value!({"group": "apps", "version": "v1", "kind": "Deployment"})
    );
    let names: Vec<_> = patch["parameters"]
        .items()
        .iter()
        .map(|parameter| parameter["name"].text())
        .collect();
    assert_eq!(
        names,
        ["dryRun", "fieldManager", "fieldValidation", "force"]
    );
    assert!(
        patch["requestBody"]["content"]
            .get("application/strategic-merge-patch+json")
            .is_some()
    );
}

#[test]
fn version_2_of_a_custom_kind_demands_no_more_than_it_can_say() {
    let definition = widgets();
    let served: Vec<_> = Served::custom(&definition).collect();
    assert_eq!(served.len(), 1);
    let old = v2(&served, Release::of(Minor::NEWEST));
    let new = v3(&served, Release::of(Minor::NEWEST));
    let old = &old["definitions"]["com.example.a.v1.Widget"];
    let new = &new["components"]["schemas"]["com.example.a.v1.Widget"];
    assert_eq!(
        (&old["required"], &old["properties"]["maybe"]),
        (&value!(["port"]), &Value::map())
    );
    assert_eq!(
        new["properties"]["maybe"],
        value!({"type": "string", "nullable": true, "default": "a"})
    );
    assert_eq!(
        new["properties"]["port"]["anyOf"],
        value!([{"type": "integer"}, {"type": "string"}])
    );
}

#[test]
fn the_protobuf_form_has_gnostics_tags() {
    let document = value!({"swagger": "2.0", "definitions": {"A": {"type": "a", "x-b": true}}});
    let expected = b"\x0a\x032.0\x4a\x1e\x0a\x1c\x0a\x01A\x12\x17\xb2\x01\x03\x0a\x01a\xfa\x01\x0e\x0a\x03x-b\x12\x07\x12\x05true\n";
    assert_eq!(v2_protobuf(&document), expected);
}
