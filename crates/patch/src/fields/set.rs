//! [`FieldSet`], the set of fields that a manager owns. Upstream's counterpart is `fieldpath.Set`.

use itertools::Itertools;
use skeg_object::{Map, Str, Value};

use super::step;
use crate::ManagedFieldsError;
use crate::values::join;

/// The `FieldsV1` key which says that a field is a member itself, besides having members below it.
/// It sorts before every step.
const SELF: &str = ".";

/// A set of field paths, stored as a tree. A path can be a member although the paths below it are
/// not, and the other way round. Whether the root is a member means nothing.
///
/// It is held as `FieldsV1`, so what a write leaves alone stays shared with the stored object:
///
/// | Held as | The path that leads here is a member | Members below it |
/// | --- | --- | --- |
/// | `None` | no | no |
/// | `{}` | yes | no |
/// | `{"f:a": {}}` | no | yes |
/// | `{".": {}, "f:a": {}}` | yes | yes |
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FieldSet(Option<Map>);

impl FieldSet {
    /// A set with nothing below its root.
    pub(super) fn leaf(is_member: bool) -> Self {
        Self(is_member.then(Map::new))
    }

    /// The set that holds one dotted path, such as `spec.replicas`.
    pub(crate) fn of_path(path: &str) -> Self {
        let mut set = Self::leaf(true);
        for name in path.rsplit('.').filter(|name| !name.is_empty()) {
            let child = std::mem::take(&mut set);
            set.push(|| step::field(name), child);
        }
        set
    }

    /// Whether the set, taken as a root, has no paths.
    pub(crate) fn is_empty(&self) -> bool {
        self.0.as_ref().is_none_or(Map::is_empty)
    }

    /// Whether the path that leads here is in the set.
    pub(super) fn is_member(&self) -> bool {
        let is_marked = |map: &Map| map.keys().next().is_none_or(|key| key == SELF);
        self.0.as_ref().is_some_and(is_marked)
    }

    pub(super) fn set_member(&mut self, is_member: bool) {
        if is_member == self.is_member() {
            return;
        }
        match self.0.as_mut().filter(|map| !map.is_empty()) {
            Some(map) if is_member => map.insert(SELF, Value::map()),
            Some(map) => drop(map.remove(SELF)),
            None => *self = Self::leaf(is_member),
        }
    }

    /// Adds a child whose step sorts after all the others. The step is made only if the child has
    /// members.
    pub(super) fn push(&mut self, step: impl FnOnce() -> Str, child: Self) {
        let Some(child) = child.0 else { return };
        if let Some(map) = &mut self.0
            && map.is_empty()
        {
            map.push(Str::const_new(SELF), Value::map());
        }
        self.0.get_or_insert_default().push(step(), child.into());
    }

    pub(super) fn child(&self, step: &str) -> Option<Self> {
        self.0.as_ref()?.get(step).map(Self::from_stored)
    }

    /// The subtrees in the order of their steps. Each has at least one member.
    fn children(&self) -> impl Iterator<Item = (&Str, Self)> {
        self.steps()
            .map(|(step, held)| (step, Self::from_stored(held)))
    }

    fn steps(&self) -> impl Iterator<Item = &(Str, Value)> {
        let entries = self.0.as_ref().map(Map::as_slice).unwrap_or_default();
        entries.iter().skip(self.is_member().into())
    }

    fn from_stored(value: &Value) -> Self {
        Self(value.as_map().cloned())
    }

    fn is_unchanged_from(&self, held: &Value) -> bool {
        let both = self.0.as_ref().zip(held.as_map());
        both.is_some_and(|(now, before)| now.is_shared_with(before))
    }

    /// Lets `edit` change each child, and drops those that it empties. Nothing is copied unless a
    /// child changes.
    pub(super) fn edit_children(&mut self, mut edit: impl FnMut(&str, &mut Self)) {
        let mut edited = None;
        for (index, (step, held)) in self.steps().enumerate() {
            let mut child = Self::from_stored(held);
            edit(step, &mut child);
            if edited.is_some() || !child.is_unchanged_from(held) {
                let edited = edited.get_or_insert_with(|| self.with_first_children(index));
                edited.push(|| step.clone(), child);
            }
        }
        if let Some(edited) = edited {
            *self = edited;
        }
    }

    fn with_first_children(&self, count: usize) -> Self {
        let mut set = Self::leaf(self.is_member());
        for (step, child) in self.children().take(count) {
            set.push(|| step.clone(), child);
        }
        set
    }

    pub(crate) fn add(&mut self, other: Self) {
        let is_member = self.is_member() || other.is_member();
        if self.is_empty() {
            *self = other;
        } else if !other.is_empty() {
            let mut union = Self::leaf(is_member);
            for (step, ours, theirs) in join(self.children(), other.children()) {
                let mut child = ours.unwrap_or_default();
                child.add(theirs.unwrap_or_default());
                union.push(|| step.clone(), child);
            }
            *self = union;
        }
        self.set_member(is_member);
    }

    /// The union of many sets. They are added in pairs, so that many small sets do not each cost a
    /// pass over the result.
    pub(crate) fn union(sets: impl Iterator<Item = Self>) -> Self {
        let union = sets.tree_reduce(|mut a, b| {
            a.add(b);
            a
        });
        union.unwrap_or_default()
    }

    /// Removes the members of `other`, but not the paths below them.
    pub(crate) fn subtract(&mut self, other: &Self) {
        if other.is_member() {
            self.set_member(false);
        }
        if !other.is_empty() {
            self.edit_children(|step, child| {
                if let Some(theirs) = other.child(step) {
                    child.subtract(&theirs);
                }
            });
        }
    }

    pub(crate) fn intersection(&self, other: &Self) -> Self {
        let mut common = Self::leaf(self.is_member() && other.is_member());
        for (step, child) in self.children() {
            if let Some(theirs) = other.child(step) {
                common.push(|| step.clone(), child.intersection(&theirs));
            }
        }
        common
    }

    /// Every path in the set, formatted for messages. At each level, members come before the paths
    /// below them.
    pub(crate) fn paths(&self) -> Vec<String> {
        let members = self
            .children()
            .filter(|(_, child)| child.is_member())
            .map(|(step, _)| step::describe(step));
        let below = self.children().flat_map(|(step, child)| {
            let prefix = step::describe(step);
            child
                .paths()
                .into_iter()
                .map(move |rest| format!("{prefix}{rest}"))
        });
        members.chain(below).collect()
    }

    /// Reads FieldsV1.
    pub(crate) fn decode(value: &Value) -> Result<Self, ManagedFieldsError> {
        if is_canonical(value) {
            Ok(Self::from_stored(value))
        } else {
            Self::canonicalize(value)
        }
    }

    /// Reads FieldsV1 as a client may have written it: with nulls, with unknown types of step, and
    /// with several spellings of one step.
    fn canonicalize(value: &Value) -> Result<Self, ManagedFieldsError> {
        let entries = match value {
            Value::Map(entries) => entries,
            Value::Null => return Ok(Self::leaf(true)),
            other => return Err(ManagedFieldsError::InvalidFieldSet(other.type_name())),
        };
        let mut children = Vec::with_capacity(entries.len());
        for (key, child) in entries.iter().filter(|(key, _)| *key != SELF) {
            if let Some(step) = step::canonical(key)? {
                children.push((step, Self::canonicalize(child)?));
            }
        }
        children.sort_by(|a, b| a.0.cmp(&b.0));
        children.dedup_by(|a, b| a.0 == b.0);
        let mut set = Self::leaf(entries.contains_key(SELF) || children.is_empty());
        for (step, child) in children {
            set.push(|| step, child);
        }
        Ok(set)
    }

    /// Writes FieldsV1.
    pub(crate) fn encode(mut self) -> Value {
        self.set_member(false);
        self.0.unwrap_or_default().into()
    }
}

/// Whether FieldsV1 is plainly in the form in which a [`FieldSet`] holds it.
fn is_canonical(value: &Value) -> bool {
    let Some(map) = value.as_map() else {
        return false;
    };
    map.iter().all(|(key, child)| match key {
        SELF => map.len() > 1 && child.as_map().is_some_and(Map::is_empty),
        _ => step::is_plainly_canonical(key) && is_canonical(child),
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use skeg_object::value;

    use super::*;

    fn random_set(random: &mut fastrand::Rng) -> FieldSet {
        let paths = ["a", "a.a", "a.b", "a.b.c", "a.b.d", "b", "b.a", "c.a.b"];
        let chosen = paths.into_iter().filter(|_| random.bool());
        FieldSet::union(chosen.map(FieldSet::of_path))
    }

    fn members(set: &FieldSet) -> BTreeSet<String> {
        let encoded = set.clone().encode();
        assert!(is_canonical(&encoded), "{encoded}");
        set.paths().into_iter().collect()
    }

    #[test]
    fn its_operations_are_those_of_a_set_of_paths() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let a = random_set(&mut random);
            let b = random_set(&mut random);
            let mut sum = a.clone();
            sum.add(b.clone());
            assert_eq!(members(&sum), &members(&a) | &members(&b));
            let mut difference = a.clone();
            difference.subtract(&b);
            assert_eq!(members(&difference), &members(&a) - &members(&b));
            assert_eq!(members(&a.intersection(&b)), &members(&a) & &members(&b));
        }
    }

    #[test]
    fn what_a_change_leaves_alone_stays_shared_with_the_stored_object() {
        let stored = value!({
            "f:spec": {"f:ports": {r#"k:{"port":80,"protocol":"TCP"}"#: {".": {}, "f:port": {}}}},
            "f:status": {"f:phase": {}},
        });
        let mut set = FieldSet::decode(&stored).unwrap();
        set.subtract(&FieldSet::of_path("status.phase"));
        set.subtract(&FieldSet::of_path("spec.type"));
        let encoded = set.encode();
        assert!(encoded["f:spec"].is_shared_with(&stored["f:spec"]));
        assert_eq!(encoded.get("f:status"), None);
    }

    #[test]
    fn other_spellings_are_made_canonical() {
        let given = value!({
            "f:a": {".": {}},
            "f:b": null,
            "f:c": {"x:later": {}},
            r#"k:{"b":1, "a":2}"#: {".": null, "f:a": {}},
        });
        let canonical = value!({
            "f:a": {},
            "f:b": {},
            "f:c": {},
            r#"k:{"a":2,"b":1}"#: {".": {}, "f:a": {}},
        });
        for (key, child) in given.entries() {
            assert!(!is_canonical(&value!({key: child})), "{key}");
        }
        assert_eq!(FieldSet::decode(&given).unwrap().encode(), canonical);
    }
}
