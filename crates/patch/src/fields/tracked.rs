//! Limits the fields that a write can own, so that a write to `status` never owns `spec`, for
//! example.

use super::{FieldSet, step};

/// The fields whose ownership is recorded for writes to a resource or subresource. The others are
/// the ones that such a write cannot change, which upstream calls reset fields.
///
/// A path is names with dots between them, in which `*` stands for any item or entry:
/// `spec.containers.*.resources`.
#[derive(Clone, Copy, Debug)]
pub enum Tracked<'a> {
    /// All but these paths and what is below them.
    Except(&'a [&'a str]),
    /// These paths, what is below them, and their ancestors.
    Only(&'a [&'a str]),
}

impl Tracked<'_> {
    /// Every field.
    pub const ALL: Self = Self::Except(&[]);

    pub(crate) fn filter(self, set: &mut FieldSet) {
        let (Self::Except(paths) | Self::Only(paths)) = self;
        filter(set, paths, matches!(self, Self::Only(_)));
    }
}

fn filter(set: &mut FieldSet, paths: &[&str], keep_named: bool) {
    set.edit_children(|step, child| {
        let heads = paths
            .iter()
            .map(|path| path.split_once('.').unwrap_or((path, "")));
        let matching =
            heads.filter(|&(head, _)| head == "*" || step::field_name(step) == Some(head));
        let rests: Vec<_> = matching.map(|(_, rest)| rest).collect();
        let named = rests.contains(&"");
        if !named && !rests.is_empty() {
            filter(child, &rests, keep_named);
        } else if named != keep_named {
            *child = FieldSet::default();
        }
    });
}
