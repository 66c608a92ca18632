//! The fields in which two versions of an object differ. Those of a Secret have no values.

use itertools::Itertools;
use skeg_object::Value;

use crate::report::{FieldChange, listed};

/// The fields that Kubernetes, kubectl, Flux or Argo CD keep up to date, and that are left out.
const BOOKKEEPING: [&str; 19] = [
    "metadata.annotations.sim.skeg.dev/silent",
    "apiVersion",
    "kind",
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "metadata.creationTimestamp",
    "status",
    "metadata.generation",
    "metadata.managedFields",
    "metadata.resourceVersion",
    "metadata.annotations.deployment.kubernetes.io/revision",
    "metadata.annotations.deprecated.daemonset.template.generation",
    "metadata.annotations.kubectl.kubernetes.io/last-applied-configuration",
    "metadata.annotations.argocd.argoproj.io/tracking-id",
    "metadata.labels.helm.toolkit.fluxcd.io/name",
    "metadata.labels.helm.toolkit.fluxcd.io/namespace",
    "metadata.labels.kustomize.toolkit.fluxcd.io/name",
    "metadata.labels.kustomize.toolkit.fluxcd.io/namespace",
];
/// A summary does not show a longer value.
const MAX_VALUE_BYTES: usize = 60;
/// Stands for a value of a Secret.
pub(crate) const HIDDEN: &str = "<hidden>";

/// `old` is null for a new object.
pub(crate) fn between(old: &Value, new: &Value) -> Vec<FieldChange> {
    let mut fields = Vec::new();
    compare(old, new, "", &mut fields);
    if new.kind() == "Secret" {
        // Some tools keep a copy of the whole manifest in an annotation.
        let is_public = |path: &str| path == "type" || path.starts_with("metadata.labels.");
        for field in fields.iter_mut().filter(|field| !is_public(&field.path)) {
            for value in [&mut field.old, &mut field.new] {
                if !value.is_null() {
                    *value = HIDDEN.into();
                }
            }
        }
    }
    fields
}

/// Names the first few fields, each with its values if those are short.
pub(crate) fn summary(fields: &[FieldChange]) -> String {
    listed(fields.iter().map(|field| {
        let is_shown =
            |value: &Value| *value != HIDDEN && value.to_string().len() <= MAX_VALUE_BYTES;
        if is_shown(&field.old) && is_shown(&field.new) {
            field.to_string()
        } else {
            field.path.clone()
        }
    }))
}

fn compare(old: &Value, new: &Value, path: &str, fields: &mut Vec<FieldChange>) {
    if old == new || BOOKKEEPING.contains(&path) {
        return;
    }
    match (old, new) {
        (Value::Map(_) | Value::Null, Value::Map(_)) | (Value::Map(_), Value::Null) => {
            let keys = old.entries().chain(new.entries()).map(|(key, _)| key);
            for key in keys.sorted().dedup() {
                let path = format!("{path}.{key}");
                compare(&old[key], &new[key], path.trim_start_matches('.'), fields);
            }
        }
        // An item that is added or removed would otherwise seem to change all those after it.
        _ if let Some(names) = names_of_unlike_lists(old, new) => {
            for name in names {
                let item = |list| item_named(list, name);
                compare(
                    item(old),
                    item(new),
                    &format!("{path}[name={name}]"),
                    fields,
                );
            }
        }
        (Value::List(old), Value::List(new)) if old.len() == new.len() => {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                compare(old, new, &format!("{path}[{index}]"), fields);
            }
        }
        _ => fields.push(FieldChange {
            path: path.to_owned(),
            old: old.clone(),
            new: new.clone(),
        }),
    }
}

/// The names in two lists of named items, such as containers, if one has a name that the other lacks.
fn names_of_unlike_lists<'a>(old: &'a Value, new: &'a Value) -> Option<Vec<&'a str>> {
    let names_in = |list: &'a Value| -> Option<Vec<&'a str>> {
        let names: Option<Vec<_>> = list
            .items()
            .iter()
            .map(|item| item["name"].as_str())
            .collect();
        names.filter(|names| {
            names.iter().all_unique() && matches!(list, Value::List(_) | Value::Null)
        })
    };
    let old = names_in(old)?;
    let new = names_in(new)?;
    let all = old.iter().chain(&new).copied().unique().collect_vec();
    (all.len() > old.len().min(new.len())).then_some(all)
}

fn item_named<'a>(list: &'a Value, name: &str) -> &'a Value {
    let item = list.items().iter().find(|item| item["name"] == name);
    item.unwrap_or(&Value::Null)
}

#[cfg(test)]
mod tests {
    use skeg_object::value;

    use super::*;

    #[test]
    fn an_added_item_does_not_change_those_after_it() {
        let old = value!({"env": [{"name": "B", "value": "1"}]});
        let new = value!({"env": [{"name": "A"}, {"name": "B", "value": "1"}]});
        assert_eq!(
            summary(&between(&old, &new)),
            r#"env[name=A].name unset → "A""#
        );
    }

    #[test]
    fn a_secret_shows_which_keys_differ_and_no_value() {
        let old = value!({"kind": "Secret", "data": {"a": "b2xk", "same": "eA=="}});
        let new = value!({"kind": "Secret", "data": {"a": "bmV3", "same": "eA=="}, "metadata": {"annotations": {"copy": "bmV3"}}});
        let fields = between(&old, &new);
        assert_eq!(summary(&fields), "data.a, metadata.annotations.copy");
        assert_eq!(fields[0].to_string(), r#"data.a "<hidden>" → "<hidden>""#);
        assert_eq!(fields[1].new, HIDDEN);
    }
}
