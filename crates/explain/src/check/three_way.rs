//! The patch that a client-side apply sends: everything that the manifest has, and the removal of
//! what it had the last time and has no longer.
//!
//! kubectl and Helm also leave out what the live object has already. That gives the same result,
//! except in a list where two items have the same merge key.

use itertools::Itertools;
use skeg_object::{Value, value};
use skeg_schema::Schema;

/// A strategic merge patch, or without a schema a JSON merge patch.
pub(super) fn patch(schema: Option<&Schema>, previous: &Value, wanted: &Value) -> Value {
    let mut patch = wanted.clone();
    let Some(fields) = patch.as_map_mut() else {
        return patch;
    };
    for (key, old) in previous.entries() {
        if !old.is_null() && wanted.get(key).is_none() {
            fields.insert(key, Value::Null);
        }
    }
    for (key, new) in wanted.entries() {
        let old = &previous[key];
        let field = schema.and_then(|schema| schema.field(key));
        let schema = schema.and_then(|schema| schema.child(key));
        let retains_keys = field.is_some_and(|field| field.retain_keys);
        let merge_key = field
            .filter(|field| field.merge)
            .map(|field| field.merge_key);
        match (new, merge_key) {
            // A merged list without a merge key is a set of scalars.
            (Value::List(items), Some("")) => {
                let dropped = old.items().iter().filter(|item| !items.contains(item));
                let dropped: Value = dropped.cloned().collect();
                if !dropped.items().is_empty() {
                    fields.insert(&format!("$deleteFromPrimitiveList/{key}"), dropped);
                }
            }
            // Such as the TCP and UDP ports of one number, which any patch would mix up.
            (Value::List(items), Some(merge_key))
                if new == old
                    && !items
                        .iter()
                        .map(|item| item[merge_key].to_string())
                        .all_unique() =>
            {
                fields.remove(key);
            }
            (Value::List(items), Some(merge_key)) => {
                let schema = schema.and_then(|schema| schema.items.as_deref());
                fields.insert(
                    key,
                    list_patch(schema, old.items(), items, merge_key, retains_keys),
                );
            }
            _ => fields.insert(key, nested_patch(schema, old, new, retains_keys)),
        }
    }
    patch
}

/// The patch of a list whose items are told apart by `merge_key`.
fn list_patch(
    schema: Option<&Schema>,
    previous: &[Value],
    wanted: &[Value],
    merge_key: &str,
    retains_keys: bool,
) -> Value {
    let is_same_item = |one: &Value, other: &Value| one[merge_key] == other[merge_key];
    let mut patches = Vec::new();
    for new in wanted {
        let old = previous.iter().find(|old| is_same_item(old, new));
        patches.push(nested_patch(
            schema,
            old.unwrap_or(&Value::Null),
            new,
            retains_keys,
        ));
    }
    for old in previous {
        if !wanted.iter().any(|new| is_same_item(old, new)) {
            patches.push(value!({merge_key: (&old[merge_key]), "$patch": "delete"}));
        }
    }
    Value::List(patches)
}

/// The patch of one field or item. With the patch strategy `retainKeys`, it also names the keys to
/// keep, so that the server clears the others.
fn nested_patch(
    schema: Option<&Schema>,
    previous: &Value,
    wanted: &Value,
    retains_keys: bool,
) -> Value {
    let mut patch = patch(schema, previous, wanted);
    if retains_keys && let Some(fields) = patch.as_map_mut() {
        let set = wanted.entries().filter(|(_, value)| !value.is_null());
        let keys: Value = set.map(|(key, _)| key).collect();
        if !keys.items().is_empty() {
            fields.insert("$retainKeys", keys);
        }
    }
    patch
}

#[cfg(test)]
mod tests {
    use skeg_schema::{builtin, yaml};

    use super::*;

    #[test]
    fn unchanged_ports_of_one_number_are_left_out() {
        let service = value!({"spec": {"ports": [{"port": 53}, {"port": 53, "protocol": "UDP"}]}});
        let schema = builtin::by_kind("v1", "Service");
        assert_eq!(patch(schema, &service, &service), value!({"spec": {}}));
    }

    #[test]
    fn what_a_manifest_no_longer_has_is_removed() {
        let parse = |text: &str| yaml::parse(text.as_bytes()).unwrap();
        let previous = parse(
            "{metadata: {finalizers: [a, b]},
              spec: {replicas: 2,
                     template: {spec: {containers: [{name: a, tty: true}, {name: b}]}}}}",
        );
        let wanted = parse(
            "{metadata: {finalizers: [a]},
              spec: {strategy: {type: Recreate}, template: {spec: {containers: [{name: a}]}}}}",
        );
        let expected = parse(
            "{metadata: {finalizers: [a], $deleteFromPrimitiveList/finalizers: [b]},
              spec: {replicas: null, strategy: {type: Recreate, $retainKeys: [type]},
                template: {spec: {
                  containers: [{name: a, tty: null}, {name: b, $patch: delete}]}}}}",
        );
        assert_eq!(
            patch(
                builtin::by_kind("apps/v1", "Deployment"),
                &previous,
                &wanted
            ),
            expected
        );
        assert_eq!(
            patch(None, &previous, &wanted)["spec"]["template"],
            wanted["spec"]["template"]
        );
    }
}
