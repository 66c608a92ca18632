//! [`FieldSet`], the set of fields that a manager owns, and its `FieldsV1` encoding. Upstream's
//! counterpart is `fieldpath.Set`.

use std::mem::take;

use itertools::Itertools;
use skeg_object::{Str, Value};

use super::step;
use crate::ManagedFieldsError;
use crate::values::join;

/// The `FieldsV1` key which says that a field is a member itself, besides having members below it.
const SELF: &str = ".";

/// A set of field paths, stored as a tree. A path can be a member although the paths below it are
/// not, and the other way round.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FieldSet {
    /// Whether the path that leads here is in the set. It means nothing at the root.
    pub(super) member: bool,
    /// The subtrees, sorted by path element. Each has at least one member.
    pub(super) children: Vec<(Str, FieldSet)>,
}

impl FieldSet {
    pub(super) const fn leaf(member: bool) -> Self {
        Self {
            member,
            children: Vec::new(),
        }
    }

    /// The set that holds one dotted path, such as `spec.replicas`.
    pub(crate) fn of_path(path: &str) -> Self {
        let names = path.rsplit('.').filter(|name| !name.is_empty());
        names.fold(Self::leaf(true), |child, name| Self {
            member: false,
            children: vec![(step::field(name), child)],
        })
    }

    /// Whether the set, taken as a root, has no paths.
    pub(crate) fn is_empty(&self) -> bool {
        self.children.is_empty()
    }

    fn is_needed(&self) -> bool {
        self.member || !self.is_empty()
    }

    /// Adds a child whose step sorts after all the others. The step is made only if the child has
    /// members.
    pub(super) fn push(&mut self, step: impl FnOnce() -> Str, child: Self) {
        if child.is_needed() {
            self.children.push((step(), child));
        }
    }

    pub(super) fn child(&self, step: &str) -> Option<&Self> {
        self.children
            .binary_search_by(|(candidate, _)| candidate.as_str().cmp(step))
            .ok()
            .map(|index| &self.children[index].1)
    }

    /// Lets `edit` change each child, and drops those that it empties.
    pub(super) fn edit_children(&mut self, mut edit: impl FnMut(&str, &mut Self)) {
        self.children.retain_mut(|(step, child)| {
            edit(step, child);
            child.is_needed()
        });
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.member |= other.member;
        if self.is_empty() {
            self.children = other.children;
        } else if !other.is_empty() {
            let children =
                join(take(&mut self.children), other.children).map(|(step, ours, theirs)| {
                    let mut child = ours.unwrap_or_default();
                    child.add(theirs.unwrap_or_default());
                    (step, child)
                });
            self.children = children.collect();
        }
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
        self.member &= !other.member;
        if !other.is_empty() {
            self.edit_children(|step, child| {
                if let Some(theirs) = other.child(step) {
                    child.subtract(theirs);
                }
            });
        }
    }

    pub(crate) fn intersection(&self, other: &Self) -> Self {
        let mut common = Self::leaf(self.member && other.member);
        for (step, child) in &self.children {
            if let Some(theirs) = other.child(step) {
                common.push(|| step.clone(), child.intersection(theirs));
            }
        }
        common
    }

    /// Every path in the set, formatted for messages. At each level, members come before the paths
    /// below them.
    pub(crate) fn paths(&self) -> Vec<String> {
        let members = self
            .children
            .iter()
            .filter(|(_, child)| child.member)
            .map(|(step, _)| step::describe(step));
        let below = self.children.iter().flat_map(|(step, child)| {
            let prefix = step::describe(step);
            child
                .paths()
                .into_iter()
                .map(move |rest| format!("{prefix}{rest}"))
        });
        members.chain(below).collect()
    }

    /// Reads FieldsV1.
    pub(crate) fn decode(value: Value) -> Result<Self, ManagedFieldsError> {
        let entries = match value {
            Value::Map(entries) => entries,
            Value::Null => return Ok(Self::leaf(true)),
            other => return Err(ManagedFieldsError::InvalidFieldSet(other.type_name())),
        };
        let mut set = Self {
            member: false,
            children: Vec::with_capacity(entries.len()),
        };
        for (key, child) in entries {
            if key == SELF {
                set.member = true;
            } else if let Some(step) = step::canonical(key)? {
                set.children.push((step, Self::decode(child)?));
            }
        }
        set.member |= set.is_empty();
        set.children.sort_by(|a, b| a.0.cmp(&b.0));
        set.children.dedup_by(|a, b| a.0 == b.0);
        Ok(set)
    }

    /// Writes FieldsV1.
    pub(crate) fn encode(self) -> Value {
        Self {
            member: false,
            ..self
        }
        .encode_child()
    }

    fn encode_child(self) -> Value {
        let own = (self.member && !self.is_empty()).then(|| (Str::const_new(SELF), Value::map()));
        let children = self
            .children
            .into_iter()
            .map(|(step, child)| (step, child.encode_child()));
        Value::Map(own.into_iter().chain(children).collect())
    }
}
