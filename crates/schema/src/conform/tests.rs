//! Tests of the canonical form of built-in types.

use skeg_object::{Path, json, value};

use crate::{Stage, builtin};

/// The canonical JSON of `text` as the struct `name`, or the path of the error.
fn conformed(name: &str, text: &str) -> Result<String, String> {
    let schema = builtin::by_name(name).unwrap();
    let mut value = json::parse(text.as_bytes()).unwrap();
    schema
        .conform(&mut value)
        .map_err(|error| error.path.to_string())?;
    Ok(String::from_utf8(schema.to_json(&value)).unwrap())
}

#[test]
fn trees_become_what_go_would_write() {
    for (name, given, expected) in [
        (
            "core.v1.Pod",
            r#"{"apiVersion":"v1","kind":"Pod"}"#,
            r#"{"kind":"Pod","apiVersion":"v1","metadata":{},"spec":{"containers":null},"status":{}}"#,
        ),
        (
            "core.v1.PodSpec",
            r#"{"containers":[null],"hostPID":false,"priority":0,"volumes":[],"os":null}"#,
            r#"{"containers":[{"name":"","resources":{}}],"priority":0}"#,
        ),
        ("core.v1.ServicePort", "{}", r#"{"port":0,"targetPort":0}"#),
        (
            "core.v1.ResourceFieldSelector",
            "{}",
            r#"{"resource":"","divisor":"0"}"#,
        ),
        (
            "core.v1.ResourceRequirements",
            r#"{"limits":{"a":0.5,"b":"1024Mi","c":null,"d":" 1 "}}"#,
            r#"{"limits":{"a":"500m","b":"1Gi","c":"0","d":"1"}}"#,
        ),
        (
            "core.v1.ContainerStateRunning",
            "{}",
            r#"{"startedAt":null}"#,
        ),
        (
            "meta.v1.ObjectMeta",
            r#"{"creationTimestamp":"0001-01-01T00:00:00Z","deletionTimestamp":"2024-01-01T01:00:00.5+01:00"}"#,
            r#"{"deletionTimestamp":"2024-01-01T00:00:00Z"}"#,
        ),
        (
            "core.v1.Secret",
            r#"{"data":{"a":"Y\nR==","b":null,"c":[104,105]}}"#,
            r#"{"metadata":{},"data":{"a":"YQ==","b":"","c":"aGk="}}"#,
        ),
        (
            "rbac.v1.Role",
            r#"{"rules":[]}"#,
            r#"{"metadata":{},"rules":null}"#,
        ),
        (
            "authentication.v1.UserInfo",
            r#"{"extra":{"a":null}}"#,
            r#"{"extra":{"a":[]}}"#,
        ),
        (
            "meta.v1.ManagedFieldsEntry",
            r#"{"fieldsV1":{"k:{\"a\":443}":{},"k:{\"a\":80}":{},".":{}}}"#,
            r#"{"fieldsV1":{".":{},"k:{\"a\":80}":{},"k:{\"a\":443}":{}}}"#,
        ),
        ("rbac.v1.RoleList", "{}", r#"{"metadata":{},"items":[]}"#),
        (
            "apiextensions.v1.JSONSchemaProps",
            r#"{"default":false,"maximum":3.0,"additionalProperties":false,"items":{"type":"","x":1}}"#,
            r#"{"default":false,"maximum":3,"items":{},"additionalProperties":false}"#,
        ),
    ] {
        assert_eq!(conformed(name, given).as_deref(), Ok(expected), "{given}");
        assert_eq!(conformed(name, expected).as_deref(), Ok(expected));
    }
}

#[test]
fn a_mistyped_value_is_named_by_its_path() {
    for (name, given, path) in [
        ("core.v1.Pod", "[]", ""),
        (
            "core.v1.PodSpec",
            r#"{"containers":[{"ports":[{"hostPort":2147483648}]}]}"#,
            "containers[0].ports[0].hostPort",
        ),
        ("core.v1.PodSpec", r#"{"priority":1.0}"#, "priority"),
        (
            "core.v1.PodSpec",
            r#"{"overhead":{"cpu":"lots"}}"#,
            "overhead.cpu",
        ),
        ("meta.v1.ObjectMeta", r#"{"labels":{"a":true}}"#, "labels.a"),
        ("core.v1.Secret", r#"{"data":{"a":"YQ"}}"#, "data.a"),
        (
            "coordination.v1.LeaseSpec",
            r#"{"renewTime":"2024-01-01T00:00:00Z"}"#,
            "renewTime",
        ),
    ] {
        assert_eq!(conformed(name, given), Err(path.to_owned()), "{given}");
    }
}

#[test]
fn unknown_fields_are_removed_and_reported_and_case_matters() {
    let mut value =
        json::parse(br#"{"Spec":{},"spec":{"containers":[{"imag":"a","name":"b"}]}}"#).unwrap();
    let unknown = builtin::by_kind("v1", "Pod")
        .unwrap()
        .conform(&mut value)
        .unwrap();
    assert_eq!(unknown, ["Spec".into(), "spec.containers[0].imag".into()]);
    assert_eq!(
        value["spec"].to_string(),
        r#"{"containers":[{"name":"b","resources":{}}]}"#
    );
}

#[test]
fn every_resource_has_schemas_for_its_stored_version_and_its_subresources() {
    for resource in builtin::resources() {
        assert!(resource.schema().field("metadata").is_some());
        let stored = resource
            .storage
            .iter()
            .map(|storage| (storage.api_version, resource.kind));
        for (api_version, kind) in stored.chain(
            resource
                .subresources
                .iter()
                .map(|sub| (sub.api_version, sub.kind)),
        ) {
            assert!(
                builtin::by_kind(api_version, kind).is_some(),
                "{api_version} {kind}"
            );
        }
    }
}

#[test]
fn only_what_is_shared_with_the_canonical_version_is_skipped() {
    let schema = crate::api::core::v1::Pod::schema();
    let container = |name| value!({"name": name, "resources": {"limits": {"cpu": "0.5"}}});
    // This is not canonical, which shows where the walk has been.
    let earlier = value!({"spec": {"containers": [(container("a")), (container("b"))]}});
    let mut pod = earlier.clone();
    let containers = pod.entry("spec").entry("containers").as_list_mut().unwrap();
    containers[1] = container("b");
    containers[1].set("imagee", "b");
    containers.push(earlier["spec"]["containers"][0].clone());

    let unknown = schema
        .conform_changes(&mut pod, &earlier, Stage::Stored)
        .unwrap();
    assert_eq!(unknown, [Path::from("spec.containers[1].imagee")]);
    let containers = pod["spec"]["containers"].items().iter();
    let limits = containers.map(|container| container["resources"]["limits"]["cpu"].text());
    assert_eq!(Vec::from_iter(limits), ["0.5", "500m", "500m"]);
}
