//! Fields behind feature gates that are off by default.
//!
//! They are dropped without a word, as upstream drops them, unless the stored object has one: a
//! server with other gates may share the etcd or have written the snapshot, and an update must not
//! lose what it stored.

use skeg_object::Value;

/// The fields of one gate, as paths in which `*` stands for every item of a list or entry of a map.
#[derive(Clone, Copy)]
pub(crate) struct Gate(pub &'static [&'static str]);

impl Gate {
    /// Whether `object` has any of the fields.
    pub(crate) fn is_used_by(self, object: &Value) -> bool {
        self.0.iter().any(|path| has_field(object, path))
    }

    /// Drops the fields from `object`, unless `old` has one of them. Returns whether it dropped
    /// any.
    pub(crate) fn enforce(self, object: &mut Value, old: Option<&Value>) -> bool {
        if !self.is_used_by(object) || old.is_some_and(|old| self.is_used_by(old)) {
            return false;
        }
        for path in self.0 {
            remove_field(object, path);
        }
        true
    }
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
        (None, value) => drop(value.remove(path)),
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
