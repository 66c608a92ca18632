//! Compares objects across API versions. An entry names fields in the version that its manager
//! wrote, so a change must be converted to that version before it is compared with the entry.

use std::collections::BTreeMap;

use skeg_object::{Str, Value};
use skeg_schema::Schema;

use super::FieldManager;
use super::entry::Entry;
use crate::fields::{Diff, FieldSet, diff};
use crate::shape::Shape;
use crate::{ConversionError, ManagedFieldsError};

/// Gives the field manager access to a kind's other versions, where their fields differ.
pub trait Versions {
    /// The schema of a version, or `None` if the version no longer exists. Its entries are then
    /// dropped.
    fn schema(&self, api_version: &str) -> Option<&Schema>;

    /// Fails for a version that no longer exists, if the write must fail rather than drop that
    /// version's entries.
    fn check(&self, _api_version: &str) -> Result<(), ConversionError> {
        Ok(())
    }

    /// Converts an object from its own `apiVersion` to `api_version`. The object may lack required
    /// fields. It gets the defaults that the conversion would give any object.
    fn convert(&self, object: &Value, api_version: &str) -> Result<Value, ConversionError>;
}

impl FieldManager<'_> {
    /// The converter, if an entry of `api_version` needs it.
    pub(super) fn converter_for(&self, api_version: &str) -> Option<&dyn Versions> {
        self.versions.filter(|_| api_version != self.api_version)
    }

    pub(super) fn shape_at(&self, api_version: &str) -> Option<Shape<'_>> {
        self.converter_for(api_version)
            .map_or(Some(self.schema), |versions| versions.schema(api_version))
            .map(Shape::of)
    }
}

/// One change to the tracked fields, as seen in each version that has an entry.
pub(super) struct Diffs {
    own: Diff,
    others: BTreeMap<Str, Diff>,
}

impl Diffs {
    pub(super) fn new(
        manager: &FieldManager<'_>,
        old: &Value,
        new: &Value,
        entries: &[Entry],
    ) -> Result<Self, ManagedFieldsError> {
        let tracked_diff = |old: &Value, new: &Value, shape| {
            let mut diff = diff(old, new, shape)?;
            manager.tracked.filter(&mut diff.changed);
            manager.tracked.filter(&mut diff.removed);
            Ok::<_, ManagedFieldsError>(diff)
        };
        let mut others = BTreeMap::new();
        for Entry { api_version, .. } in entries {
            if let Some((versions, shape)) = manager
                .converter_for(api_version)
                .zip(manager.shape_at(api_version))
                && !others.contains_key(api_version)
            {
                let old = versions.convert(old, api_version)?;
                let new = versions.convert(new, api_version)?;
                others.insert(api_version.clone(), tracked_diff(&old, &new, shape)?);
            }
        }
        Ok(Self {
            own: tracked_diff(old, new, manager.shape())?,
            others,
        })
    }

    fn seen_by(&self, entry: &Entry) -> &Diff {
        self.others.get(&entry.api_version).unwrap_or(&self.own)
    }

    /// The fields of an entry that the write changes. In an apply, these are conflicts.
    pub(super) fn contested(&self, entry: &Entry) -> FieldSet {
        entry.fields.intersection(&self.seen_by(entry).changed)
    }

    /// Takes the changed and the removed fields from their owners.
    pub(super) fn disown(&self, entries: &mut Vec<Entry>) {
        entries.retain_mut(|entry| {
            let Diff { changed, removed } = self.seen_by(entry);
            entry.fields.subtract(changed);
            entry.fields.subtract(removed);
            !entry.fields.is_empty()
        });
    }

    pub(super) fn into_changed(self) -> FieldSet {
        self.own.changed
    }
}
