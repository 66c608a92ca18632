//! Fuzzes patching. The input is a pod and a patch, both in JSON. The patch is tried as a JSON
//! patch, a merge patch, a strategic merge patch and a server-side apply.

use skeg_object::{Time, Value, json, value};
use skeg_patch::{
    FieldManager, Tracked, check_managed_fields, json_patch, merge_patch, strategic_merge_patch,
};
use skeg_schema::Schema;
use skeg_schema::api::core::v1::Pod;

pub(crate) fn check(input: &[u8]) -> Option<()> {
    let [object, patch] = crate::parts(input)?;
    let object = json::parse(object.as_bytes()).ok()?;
    let patch = json::parse(patch.as_bytes()).ok()?;
    let schema = Pod::schema();
    let outcomes = [
        operations(&object, &patch),
        merge(&object, &patch),
        strategic(&object, &patch, schema),
        apply(object, patch, schema),
    ];
    outcomes.into_iter().flatten().next()
}

fn assert_storable(patched: &Value) {
    json::parse(&json::to_vec(patched)).expect("the result is no deeper than a request may be");
}

fn operations(object: &Value, patch: &Value) -> Option<()> {
    let patched = json_patch(object.clone(), patch.clone()).ok()?;
    assert_storable(&patched);
    let apply_step = |object, step: &Value| json_patch(object, vec![step.clone()].into());
    let singly = patch.items().iter().try_fold(object.clone(), apply_step);
    assert_eq!(singly.ok().as_ref(), Some(&patched));
    let test = value!([{"op": "test", "path": "", "value": (patched.clone())}]);
    json_patch(patched, test).expect("a value equals itself");
    Some(())
}

fn merge(object: &Value, patch: &Value) -> Option<()> {
    let once = merge_patch(object.clone(), patch.clone()).ok()?;
    assert_storable(&once);
    assert_eq!(merge_patch(once.clone(), patch.clone()).ok(), Some(once));
    Some(())
}

fn strategic(object: &Value, patch: &Value, schema: &Schema) -> Option<()> {
    let patched = strategic_merge_patch(object.clone(), patch.clone(), schema).ok()?;
    assert_storable(&patched);
    // Unless the patch has a top-level directive, it must leave alone the fields that it does not
    // name.
    if patch.entries().all(|(key, _)| !key.starts_with('$')) {
        let mut unnamed = object.entries().filter(|(key, _)| patch.get(key).is_none());
        assert!(unnamed.all(|(key, value)| patched.get(key) == Some(value)));
    }
    Some(())
}

fn apply(mut live: Value, mut config: Value, schema: &Schema) -> Option<()> {
    for object in [&mut live, &mut config] {
        object.set("apiVersion", "v1");
        object.set("kind", "Pod");
    }
    let now = Time::from_unix(0, 0)?;
    let tracked = Tracked::ALL;
    let versions = None;
    let creator = FieldManager {
        schema,
        api_version: "v1",
        kind: "Pod",
        manager: "a",
        subresource: "",
        now,
        tracked,
        versions,
    };
    schema.conform(&mut live).ok()?;
    creator.update(None, &mut live);
    assert_eq!(check_managed_fields(&live), Ok(()));

    let applier = FieldManager {
        manager: "b",
        ..creator
    };
    // As in the server, the result of an apply is conformed to the schema before it is stored.
    let stored = |mut object| schema.conform(&mut object).ok().map(|_| object);
    let once = stored(applier.apply(Some(&live), config.clone(), true).ok()?)?;
    assert_eq!(check_managed_fields(&once), Ok(()));
    // After a forced apply the manager owns those fields, so repeating it needs no force and
    // changes nothing.
    let twice = applier.apply(Some(&once), config, false);
    assert_eq!(stored(twice.expect("it applies again")), Some(once));
    Some(())
}
