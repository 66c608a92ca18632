//! Tests of the managed fields that creates, updates and patches record.

use skeg_object::value;

use super::owners::Object;
use super::parse;
use crate::{ScaleOwnership, Tracked, check_managed_fields, keep_times_if_unchanged};

#[test]
fn a_create_owns_what_an_empty_object_lacks() {
    let mut pod = Object::builtin("v1", "Pod");
    pod.endpoint.tracked = Tracked::Except(&["status"]);
    pod.update(
        "",
        "{'metadata':{'finalizers':['a<']},'spec':{'containers':[{'name':'a','args':['b']}]},'status':{'phase':'x'}}",
    );
    let fields = value!({
        "f:metadata": {"f:finalizers": {".": {}, r#"v:"a\u003c""#: {}}},
        "f:spec": {"f:containers": {r#"k:{"name":"a"}"#: {".": {}, "f:args": {}, "f:name": {}, "f:resources": {}}}},
    });
    let entry = value!({
        "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": fields, "manager": "unknown", "operation": "Update",
        "time": "1970-01-01T00:00:01Z",
    });
    assert_eq!(pod.entries(), [entry]);
}

#[test]
fn an_update_takes_the_fields_that_it_changes_and_one_that_changes_nothing_leaves_no_mark() {
    let mut map = Object::builtin("v1", "ConfigMap");
    map.update("bob", "{'data':{'a':'1','b':'1','c':'1'}}");
    map.update("ann", "{'data':{'a':'1','b':'2'}}");
    assert_eq!(map.owners(), ["bob: .data .data.a", "ann: .data.b"]);
    let before = map.get().clone();
    map.update("bob", "{'data':{'a':'1','b':'2'}}");
    assert_eq!(*map.get(), before);
}

#[test]
fn an_endpoint_can_track_only_some_paths() {
    let mut pod = Object::builtin("v1", "Pod");
    pod.update("ann", "{'spec':{'containers':[{'name':'a'}]}}");
    pod.endpoint.tracked = Tracked::Only(&["spec.containers.*.resources"]);
    pod.update(
        "bob",
        "{'spec':{'containers':[{'name':'a','image':'b','resources':{'claims':[{'name':'c'}]}}]}}",
    );
    let claims = ".spec.containers[name='a'].resources.claims";
    assert_eq!(
        pod.owners()[1],
        format!("bob: {claims} {claims}[name='c'] {claims}[name='c'].name")
    );
}

#[test]
fn a_client_may_replace_or_reset_the_record_but_not_through_a_subresource() {
    let entry = |fields| {
        format!(
            "[{{'manager':'x','operation':'Apply','apiVersion':'v1','fieldsType':'FieldsV1','fieldsV1':{fields}}}]"
        )
    };
    let cases: [(_, String, &[&str]); 7] = [
        (
            "",
            entry("{'f:data':{'v: 1.0':{},'z:later':{}}}"),
            &["x: .data[=1]"],
        ),
        ("", entry("{'k:[':{}}"), &["ann: .data .data.a"]),
        ("", "[{'manager':'x'}]".into(), &["ann: .data .data.a"]),
        ("", "null".into(), &["ann: .data .data.a"]),
        ("", "[{}]".into(), &[]),
        ("", "[]".into(), &[]),
        ("status", "[{}]".into(), &["ann: .data .data.a"]),
    ];
    for (subresource, supplied, expected) in cases {
        let mut map = Object::builtin("v1", "ConfigMap");
        map.update("ann", "{'data':{'a':'1'}}");
        map.endpoint.subresource = subresource;
        map.update(
            "bob",
            &format!("{{'metadata':{{'managedFields':{supplied}}},'data':{{'a':'1'}}}}"),
        );
        assert_eq!(map.owners(), expected, "{supplied}");
    }
    let invalid = parse("{'metadata':{'managedFields':[{'manager':'x'}]}}");
    assert_eq!(
        check_managed_fields(&invalid).map_err(|error| error.to_string()),
        Err("operation must be `Apply` or `Update`".into())
    );
}

#[test]
fn an_untracked_object_stays_so_until_it_is_applied_to() {
    let mut map = Object::builtin("v1", "ConfigMap");
    map.update("ann", "{}");
    map.update("ann", "{'data':{'a':'1'}}");
    assert!(map.owners().is_empty());
    map.apply("bob", "{'data':{'b':'1'}}").unwrap();
    assert_eq!(
        map.owners(),
        ["bob: .data.b", "before-first-apply: .data .data.a"]
    );
}

#[test]
fn the_oldest_of_too_many_updaters_are_merged() {
    let mut map = Object::builtin("v1", "ConfigMap");
    let mut data = value!({});
    for index in 10..22 {
        data.set(&index.to_string(), "");
        map.update(&format!("m{index}"), &format!("{{'data':{data}}}"));
    }
    assert_eq!(map.owners().len(), 10);
    assert_eq!(
        map.owners()[..2],
        [
            "ancient-changes: .data .data.10 .data.11 .data.12",
            "m13: .data.13"
        ]
    );
}

#[test]
fn a_change_that_decoding_undoes_does_not_move_the_time() {
    let config = "{'spec':{'hard':{'cpu':0.5}}}";
    let mut quota = Object::builtin("v1", "ResourceQuota");
    quota.apply("ann", config).unwrap();
    let live = quota.get().clone();
    for (config, unchanged) in [(config, true), ("{'spec':{'hard':{'cpu':1}}}", false)] {
        quota.apply("ann", config).unwrap();
        let mut new = quota.get().clone();
        assert_ne!(new["metadata"], live["metadata"]);
        keep_times_if_unchanged(&live, &mut new);
        assert_eq!(new["metadata"] == live["metadata"], unchanged);
    }
}

#[test]
fn the_replica_count_has_the_same_owners_through_scale() {
    let ownership = ScaleOwnership {
        replicas: ".spec.replicas",
        elsewhere: &[],
    };
    let mut deployment = Object::builtin("apps/v1", "Deployment");
    deployment
        .apply("ann", "{'spec':{'replicas':1,'paused':true}}")
        .unwrap();
    let mut scale = Object::builtin("autoscaling/v1", "Scale");
    scale.endpoint.subresource = "scale";
    ownership.copy_to_scale(
        deployment.get(),
        scale.live.insert(parse("{'spec':{'replicas':1}}")),
    );

    let conflict = scale.apply("bob", "{'spec':{'replicas':2}}").unwrap_err();
    assert_eq!(
        conflict.to_string(),
        r#"Apply failed with 1 conflict: conflict with "ann": .spec.replicas"#
    );
    scale.apply("bob", "{'spec':{'replicas':1}}").unwrap();
    ownership.copy_to_parent(scale.get(), deployment.live.as_mut().unwrap());
    assert_eq!(
        deployment.owners(),
        ["bob: .spec.replicas", "ann: .spec.paused .spec.replicas"]
    );

    scale.update("cy", "{'spec':{'replicas':2}}");
    ownership.copy_to_parent(scale.get(), deployment.live.as_mut().unwrap());
    assert_eq!(
        deployment.owners(),
        ["ann: .spec.paused", "cy: .spec.replicas"]
    );
    let entry = &deployment.entries()[1];
    assert_eq!(
        ["apiVersion", "subresource", "time"].map(|key| entry[key].text()),
        ["apps/v1", "scale", ""]
    );
}
