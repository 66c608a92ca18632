//! Tests of server-side apply: merging, pruning and conflicts.

use skeg_object::{Status, Value, value};
use skeg_schema::Schema;

use super::owners::Object;
use super::parse;
use crate::{ConversionError, Versions};

fn widget(properties: &str) -> Schema {
    Schema::from_openapi(&parse(&format!(
        "{{'type':'object','properties':{properties}}}"
    )))
}

#[test]
fn appliers_share_equal_values_conflict_on_others_and_remove_what_nobody_owns() {
    let mut map = Object::builtin("v1", "ConfigMap");
    map.apply(
        "ann",
        "{'metadata':{'labels':{'a':'1'}},'data':{'shared':'1','own':'1','dropped':'1'}}",
    )
    .unwrap();
    map.apply("bob", "{'data':{'shared':'1'}}").unwrap();
    assert_eq!(map.entries()[0].get("time"), None);

    let conflict = Status::from(
        map.apply("cy", "{'data':{'shared':'2','own':'2'}}")
            .unwrap_err(),
    );
    let message = "Apply failed with 3 conflicts: conflicts with \"ann\":\n- .data.own\n- \
                   .data.shared\nconflicts with \"bob\":\n- .data.shared";
    assert_eq!((conflict.code, &*conflict.message), (409, message));
    let cause = parse(
        r"{'reason':'FieldManagerConflict','message':'conflict with \'ann\'','field':'.data.own'}",
    );
    assert_eq!(conflict.to_value()["details"]["causes"][0], cause);

    map.apply_with("cy", "{'data':{'own':'2'}}", true).unwrap();
    map.apply("ann", "{}").unwrap();
    assert_eq!(
        (&map.get()["data"], map.get().label("a")),
        (&parse("{'shared':'1','own':'2'}"), None)
    );
    assert_eq!(map.owners(), ["bob: .data.shared", "cy: .data.own"]);
}

#[test]
fn an_apply_that_changes_nothing_returns_the_live_object() {
    let config = "{'spec':{'containers':[{'name':'a','ports':[{'containerPort':80}]}]}}";
    let mut pod = Object::builtin("v1", "Pod");
    pod.apply("ann", config).unwrap();
    let live = pod.get().clone();
    pod.apply("ann", config).unwrap();
    assert_eq!(*pod.get(), live);
    assert!(pod.owners()[0].contains(".ports[containerPort=80,protocol='TCP']"));
}

#[test]
fn a_bad_configuration_is_refused_with_its_place() {
    let cases = [
        ("{'kind':'Node'}", 400, "invalid object type"),
        ("{'apiVersion':'v2'}", 400, "invalid object type"),
        (
            "{'metadata':{'managedFields':[]}}",
            400,
            "managedFields must be nil",
        ),
        (
            "{'spec':{'frob':1}}",
            500,
            ".spec.frob: field not declared in schema",
        ),
        (
            "{'spec':{'tolerations':[{'key':1}]}}",
            500,
            ".spec.tolerations[0].key: expected string",
        ),
        (
            "{'spec':{'containers':[{'name':'a','env':{}}]}}",
            500,
            ".spec.containers[name=\"a\"].env: expected list",
        ),
        (
            "{'spec':{'containers':[{'name':'a'},{'name':'a'}]}}",
            500,
            "duplicate entries for key [name=\"a\"]",
        ),
        (
            "{'spec':{'containers':[null]}}",
            500,
            ".spec.containers: element 0",
        ),
    ];
    for (config, code, message) in cases {
        let status = Status::from(
            Object::builtin("v1", "Pod")
                .apply("ann", config)
                .unwrap_err(),
        );
        assert!(
            status.code == code && status.message.contains(message),
            "{status:?}"
        );
    }
}

#[test]
fn a_list_takes_the_applied_order_around_the_items_of_others() {
    let list = |letters: &str| Value::from_iter(letters.chars().map(String::from));
    let body = |letters| value!({"metadata": {"finalizers": (list(letters))}}).to_string();
    let cases = [
        ("abc", "d", "abcd"),
        ("abc", "db", "adbc"),
        ("abc", "bd", "abcd"),
        ("abc", "ca", "bca"),
        ("abab", "b", "aba"),
    ];
    for (live, applied, expected) in cases {
        let mut map = Object::builtin("v1", "ConfigMap");
        map.update("ann", &body(live));
        map.apply_with("bob", &body(applied), true).unwrap();
        assert_eq!(
            map.get()["metadata"]["finalizers"],
            list(expected),
            "{live} {applied}"
        );
    }
}

#[test]
fn items_that_repeat_a_key_are_owned_and_replaced_together() {
    let mut pod = Object::builtin("v1", "Pod");
    pod.update(
        "ann",
        "{'spec':{'hostAliases':[{'ip':'a','hostnames':['x']},{'ip':'a'}]}}",
    );
    assert_eq!(
        pod.owners(),
        ["ann: .spec.hostAliases .spec.hostAliases[ip='a']"]
    );
    pod.apply("bob", "{'spec':{'hostAliases':[{'ip':'a'}]}}")
        .unwrap_err();
    pod.apply_with("bob", "{'spec':{'hostAliases':[{'ip':'a'}]}}", true)
        .unwrap();
    assert_eq!(pod.get()["spec"]["hostAliases"], parse("[{'ip':'a'}]"));
}

#[test]
fn a_dropped_struct_takes_its_unowned_fields_along() {
    let mut pod = Object::builtin("v1", "Pod");
    pod.apply(
        "ann",
        "{'spec':{'hostname':'a','securityContext':{'runAsUser':1}}}",
    )
    .unwrap();
    pod.live
        .as_mut()
        .unwrap()
        .entry("spec")
        .entry("securityContext")
        .set("runAsGroup", 2);
    pod.apply("ann", "{'spec':{'hostname':'a'}}").unwrap();
    assert_eq!(pod.get()["spec"].get("securityContext"), None);
}

#[test]
fn untyped_maps_merge_by_entry_and_untyped_lists_are_atomic() {
    let schema = widget("{'free':{'x-kubernetes-preserve-unknown-fields':true}}");
    let mut widget = Object::new(&schema, "a/v1", "Widget");
    widget
        .apply("ann", "{'free':{'map':{'a':1},'list':[1]}}")
        .unwrap();
    widget
        .apply("bob", "{'free':{'map':{'a':1.0,'b':2}}}")
        .unwrap();
    assert_eq!(
        widget.owners(),
        [
            "ann: .free.list .free.map .free.map.a",
            "bob: .free.map .free.map.a .free.map.b"
        ]
    );
    assert!(
        widget
            .apply("bob", "{'free':{'list':[1,2]}}")
            .unwrap_err()
            .to_string()
            .ends_with(": .free.list")
    );
}

#[test]
fn the_owner_of_a_part_owns_the_whole_once_it_is_atomic() {
    let granular = widget("{'map':{'type':'object','additionalProperties':{'type':'string'}}}");
    let atomic = widget(
        "{'map':{'type':'object','additionalProperties':{'type':'string'},'x-kubernetes-map-type':'atomic'}}",
    );
    let mut widget = Object::new(&granular, "a/v1", "Widget");
    widget.apply("ann", "{'map':{'a':''}}").unwrap();
    widget.endpoint.schema = &atomic;
    widget.apply("bob", "{'map':{'b':''}}").unwrap_err();
    widget.apply_with("bob", "{'map':{'b':''}}", true).unwrap();
    assert_eq!(
        (&widget.get()["map"], widget.owners()),
        (&parse("{'b':''}"), vec!["bob: .map".into()])
    );
}

#[test]
fn kubectl_takes_over_what_it_applied_from_the_client_and_keeps_the_annotation() {
    const ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";
    let last = parse("{'apiVersion':'v1','kind':'ConfigMap','data':{'same':'1','edited':'1'}}")
        .to_string();
    let mut map = Object::builtin("v1", "ConfigMap");
    let live = value!({"metadata": {"annotations": {ANNOTATION: last}}, "data": {"same": "1", "edited": "2"}});
    map.update("client", &live.to_string());

    map.apply("other", "{'data':{'same':'3'}}").unwrap_err();
    let conflict = map
        .apply("kubectl", "{'data':{'same':'3','edited':'3'}}")
        .unwrap_err();
    assert_eq!(
        conflict.to_string(),
        r#"Apply failed with 1 conflict: conflict with "client" using v1: .data.edited"#
    );
    map.apply("kubectl", "{'data':{'same':'3'}}").unwrap();
    let expected =
        parse("{'apiVersion':'v1','kind':'ConfigMap','metadata':{'name':'a'},'data':{'same':'3'}}");
    assert_eq!(
        map.get().annotation(ANNOTATION),
        Some(&*format!("{expected}\n"))
    );

    map.apply(
        "kubectl",
        &value!({"data": {"large": ("x".repeat(256 << 10))}}).to_string(),
    )
    .unwrap();
    assert_eq!(map.get().annotation(ANNOTATION), None);
}

/// Calls a field `size` in `a/v1` and `scale` in `a/v2`.
struct Renaming(Schema);

impl Versions for Renaming {
    fn schema(&self, api_version: &str) -> Option<&Schema> {
        (api_version != "a/v0").then_some(&self.0)
    }

    fn convert(&self, object: &Value, api_version: &str) -> Result<Value, ConversionError> {
        let (from, to) = if api_version == "a/v1" {
            ("scale", "size")
        } else {
            ("size", "scale")
        };
        let mut converted = object.clone();
        converted.set("apiVersion", api_version);
        if let Some(value) = converted.remove(from) {
            converted.set(to, value);
        }
        Ok(converted)
    }
}

#[test]
fn ownership_holds_across_versions() {
    let versions = Renaming(widget(
        "{'size':{'type':'integer'},'scale':{'type':'integer'},'other':{'type':'integer'}}",
    ));
    let switch = |widget: &mut Object<'_>, api_version| {
        widget.endpoint.api_version = api_version;
        widget.live = Some(versions.convert(widget.get(), api_version).unwrap());
    };
    let mut widget = Object::new(&versions.0, "a/v0", "Widget");
    widget.apply("obsolete", "{'other':1}").unwrap();
    widget.endpoint.versions = Some(&versions);
    switch(&mut widget, "a/v1");
    widget.apply("ann", "{'size':1,'other':2}").unwrap();

    switch(&mut widget, "a/v2");
    assert!(
        widget
            .apply("bob", "{'scale':2}")
            .unwrap_err()
            .to_string()
            .ends_with("\"ann\": .size")
    );
    widget.apply("bob", "{'scale':1}").unwrap();
    widget.apply("ann", "{}").unwrap();
    assert_eq!(
        (widget.get().get("scale"), widget.get().get("other")),
        (Some(&1.into()), None)
    );

    switch(&mut widget, "a/v1");
    widget.apply("bob", "{}").unwrap();
    assert_eq!((widget.get().get("size"), widget.owners()), (None, vec![]));
}
