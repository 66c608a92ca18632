//! The patch of a client-side apply: all that a manifest has, and the removal of what it had the
//! last time.

use skeg_object::{Value, value};
use skeg_schema::Schema;

/// A strategic patch, or without a schema a merge patch.
pub(super) fn patch(schema: Option<&Schema>, previous: &Value, wanted: &Value) -> Value {
    let mut patch = wanted.clone();
    let Some(fields) = patch.as_map_mut() else {
        return patch;
    };
    let dropped = previous
        .entries()
        .filter(|(key, old)| !old.is_null() && wanted.get(key).is_none());
    fields.extend(dropped.map(|(key, _)| (key, Value::Null)));
    for (key, new) in wanted.entries() {
        let old = &previous[key];
        let field = schema.and_then(|schema| schema.field(key));
        let schema = schema.and_then(|schema| schema.child(key));
        let retains = field.is_some_and(|field| field.retain_keys);
        let nested = |schema, old: &Value, new: &Value| {
            let mut patch = self::patch(schema, old, new);
            let kept: Value = new
                .entries()
                .filter(|(_, value)| !value.is_null())
                .map(|(key, _)| key)
                .collect();
            if let Some(it) = patch
                .as_map_mut()
                .filter(|_| retains && !kept.items().is_empty())
            {
                it.insert("$retainKeys", &kept);
            }
            patch
        };
        match (
            new,
            field
                .filter(|field| field.merge)
                .map(|field| field.merge_key),
        ) {
            (Value::List(items), Some("")) => {
                let dropped: Value = old
                    .items()
                    .iter()
                    .filter(|item| !items.contains(item))
                    .cloned()
                    .collect();
                fields.extend(
                    (!dropped.items().is_empty())
                        .then(|| (format!("$deleteFromPrimitiveList/{key}"), dropped)),
                );
            }
            (Value::List(items), Some(id)) => {
                let twin = |list: &[Value], item: &Value| {
                    list.iter().find(|other| other[id] == item[id]).cloned()
                };
                let schema = schema.and_then(|schema| schema.items.as_deref());
                let kept = items
                    .iter()
                    .map(|item| nested(schema, &twin(old.items(), item).unwrap_or_default(), item));
                let dropped = old
                    .items()
                    .iter()
                    .filter(|item| twin(items, item).is_none());
                fields.insert(
                    key,
                    kept.chain(dropped.map(|item| value!({id: (&item[id]), "$patch": "delete"})))
                        .collect::<Value>(),
                );
            }
            _ => fields.insert(key, nested(schema, old, new)),
        }
    }
    patch
}

#[cfg(test)]
mod tests {
    use skeg_schema::{builtin, yaml};

    use super::*;

    #[test]
    fn what_a_manifest_no_longer_has_is_removed() {
        let [previous, wanted, expected] = [
            "{metadata: {finalizers: [a, b]}, spec: {replicas: 2, template: {spec: {containers: [{name: a, tty: true}, {name: b}]}}}}",
            "{metadata: {finalizers: [a]}, spec: {strategy: {type: Recreate}, template: {spec: {containers: [{name: a}]}}}}",
            "{metadata: {finalizers: [a], $deleteFromPrimitiveList/finalizers: [b]}, spec: {replicas: null,
              strategy: {type: Recreate, $retainKeys: [type]},
              template: {spec: {containers: [{name: a, tty: null}, {name: b, $patch: delete}]}}}}",
        ]
        .map(|text| yaml::parse(text.as_bytes()).unwrap());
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
