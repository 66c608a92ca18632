//! Drops the fields of feature gates that are off, like upstream's `dropDisabledFields` functions.
//!
//! The fields are dropped silently, unless the stored object already uses the feature. A server
//! with other gates may share the etcd or have written the snapshot, and an update must not lose
//! what it stored.

use skeg_object::Value;
use skeg_release::{Feature, Release};

/// A feature gate and the fields behind it. In their paths, `*` stands for every item of a list or
/// entry of a map.
#[derive(Clone, Copy)]
pub(crate) struct Gate(pub Feature, pub &'static [&'static str]);

impl Gate {
    /// Whether `object` sets any of the gate's fields.
    pub(crate) fn is_used_by(self, object: &Value) -> bool {
        has_any_field(object, self.1)
    }

    /// Whether a write may use the gate's fields: the gate is on, or `old` sets one of them.
    pub(crate) fn allows(self, old: Option<&Value>, release: Release) -> bool {
        release.is_enabled(self.0) || old.is_some_and(|old| self.is_used_by(old))
    }

    /// Drops the gate's fields from `object`, unless the gate [allows](Self::allows) them. Returns
    /// whether any field was dropped.
    pub(crate) fn drop_disabled_fields(
        self,
        object: &mut Value,
        old: Option<&Value>,
        release: Release,
    ) -> bool {
        !release.is_enabled(self.0) && drop_unless_stored(self.1, object, old)
    }
}

/// Drops the fields at `paths` from `object`, unless `old` sets one of them. Returns whether any
/// field was dropped.
pub(crate) fn drop_unless_stored(paths: &[&str], object: &mut Value, old: Option<&Value>) -> bool {
    if !has_any_field(object, paths) || old.is_some_and(|old| has_any_field(old, paths)) {
        return false;
    }
    for path in paths {
        remove_field(object, path);
    }
    true
}

fn has_any_field(value: &Value, paths: &[&str]) -> bool {
    paths.iter().any(|path| has_field(value, path))
}

fn has_field(value: &Value, path: &str) -> bool {
    match path.split_once('.') {
        None => !value[path].is_null(),
        Some(("*", rest)) => {
            let mut members = value
                .items()
                .iter()
                .chain(value.entries().map(|(_, member)| member));
            members.any(|member| has_field(member, rest))
        }
        Some((key, rest)) => value.get(key).is_some_and(|child| has_field(child, rest)),
    }
}

fn remove_field(value: &mut Value, path: &str) {
    match (path.split_once('.'), value) {
        (None, value) => {
            value.remove(path);
        }
        (Some(("*", rest)), Value::List(items)) => {
            for item in items {
                remove_field(item, rest);
            }
        }
        (Some(("*", rest)), Value::Map(entries)) => {
            for (_, member) in entries.iter_mut() {
                remove_field(member, rest);
            }
        }
        (Some((key, rest)), value) => {
            if let Some(child) = value.get_mut(key) {
                remove_field(child, rest);
            }
        }
    }
}
