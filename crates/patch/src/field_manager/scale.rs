//! Field ownership for the `scale` subresource, like upstream's `ScaleHandler`. A Scale is never
//! stored, so the owners of its replica count are copied from the parent object and back.
//!
//! Entries that do not decode count as none, as they do in any other update.

use std::collections::HashSet;

use skeg_object::{Str, Value};

use super::entry::{self, Entry, Operation};
use crate::fields::FieldSet;

const SCALE_VERSION: &str = "autoscaling/v1";
const SCALE_REPLICAS: &str = "spec.replicas";

/// Carries the ownership of a replica count between an object and its `scale` subresource.
#[derive(Clone, Copy)]
pub struct ScaleOwnership<'a> {
    /// The path of the replica count in the parent, such as `spec.replicas` or `.spec.size`.
    pub replicas: &'a str,
    /// The parent's versions in which the count has a different path, each with that path.
    pub elsewhere: &'a [(&'a str, &'a str)],
}

impl ScaleOwnership<'_> {
    /// Gives the live Scale an entry for each owner of the parent's count. Call it before tracking
    /// a write to the Scale.
    pub fn copy_to_scale(&self, parent: &Value, scale: &mut Value) {
        let owners = entry::read(parent)
            .unwrap_or_default()
            .into_iter()
            .filter(|entry| self.owns_count(entry));
        let entries = owners.map(|owner| Entry {
            api_version: SCALE_VERSION.into(),
            fields: FieldSet::of_path(SCALE_REPLICAS),
            ..owner
        });
        entry::write(scale, entries.collect());
    }

    /// Makes the owners of the Scale's count the owners of the parent's. Call it after tracking a
    /// write to the Scale.
    pub fn copy_to_parent(&self, scale: &Value, parent: &mut Value) {
        let count = FieldSet::of_path(SCALE_REPLICAS);
        let mut owners = entry::read(scale).unwrap_or_default();
        owners.retain(|entry| !entry.fields.intersection(&count).is_empty());
        let current: HashSet<_> = owners.iter().map(writer).collect();

        let mut entries = entry::read(parent).unwrap_or_default();
        let mut confirmed = HashSet::new();
        for entry in entries.iter_mut().filter(|entry| self.owns_count(entry)) {
            if current.contains(&writer(entry)) {
                confirmed.insert(writer(entry));
            } else {
                entry.fields.subtract(&self.count_at(&entry.api_version));
            }
        }
        let api_version = Str::from(parent.api_version());
        for owner in owners
            .into_iter()
            .filter(|owner| !confirmed.contains(&writer(owner)))
        {
            // Upstream records no time for a write through the subresource.
            let owner = Entry {
                api_version: api_version.clone(),
                time: None,
                fields: self.count_at(&api_version),
                ..owner
            };
            owner.take_match(&mut entries);
            entries.push(owner);
        }
        entry::write(parent, entries);
    }

    fn count_at(&self, api_version: &str) -> FieldSet {
        let other = self
            .elsewhere
            .iter()
            .find(|(version, _)| *version == api_version);
        FieldSet::of_path(other.map_or(self.replicas, |(_, path)| path))
    }

    fn owns_count(&self, entry: &Entry) -> bool {
        !self
            .count_at(&entry.api_version)
            .intersection(&entry.fields)
            .is_empty()
    }
}

/// An entry's identity without the version, which differs between a Scale and its parent.
fn writer(entry: &Entry) -> (Str, Operation, Str) {
    (
        entry.manager.clone(),
        entry.operation,
        entry.subresource.clone(),
    )
}
