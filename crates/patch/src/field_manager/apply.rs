//! Server-side apply: merges a manager's configuration into the live object, prunes the fields that
//! the manager no longer applies, and reports conflicts with other managers.

use itertools::Itertools;
use skeg_object::{FieldOwner, Value};

use super::entry::{self, Entry, Operation};
use super::versions::{Diffs, Versions};
use super::{FieldManager, UNOWNED, last_applied};
use crate::fields::{FieldSet, claim, diff, merge, remove, with_parents};
use crate::{ApplyError, Conflict, ManagedFieldsError};

/// The manager that is given the fields of an untracked object when it is first applied to.
const FIRST_OWNER: &str = "before-first-apply";

impl FieldManager<'_> {
    /// Applies `config`, exactly as the client sent it, to `live`, which is `None` for a create.
    /// With `force`, conflicting fields are taken from their owners.
    ///
    /// The result has its managed fields, but must still be decoded and defaulted: it has null
    /// where a list or map lost its last part. If the apply changes nothing, the result equals
    /// `live`.
    pub fn apply(
        &self,
        live: Option<&Value>,
        mut config: Value,
        force: bool,
    ) -> Result<Value, ApplyError> {
        self.check_envelope(&mut config)?;
        let mut claimed = claim(&config, self.shape()).map_err(|violation| {
            let slash = if self.api_version.contains('/') {
                ""
            } else {
                "/"
            };
            let object = format!(
                "{}/{}; {slash}{}, Kind={}",
                config.namespace(),
                config.name(),
                self.api_version,
                self.kind
            );
            ApplyError::Mistyped {
                object,
                path: violation.path,
                why: violation.why,
            }
        })?;
        self.tracked.filter(&mut claimed);
        let mut own = self.entry(Operation::Apply, claimed);
        let annotation = last_applied::next_annotation(self, live, &config);

        let blank;
        let live = match live {
            Some(live) => live,
            None => {
                blank = self.blank();
                &blank
            }
        };
        let mut object = live.clone();
        let mut others = self.owners(live, entry::take(&mut object))?;
        let earlier = own.take_match(&mut others);
        let earlier_time = earlier.as_ref().and_then(|earlier| earlier.time);

        merge(&mut object, config, self.shape())?;
        if let Some(earlier) = earlier {
            self.prune(&mut object, earlier, &own, &others)?;
        }
        if entry::same_content(live, &object) {
            own.time = earlier_time;
        } else {
            let diffs = Diffs::new(self, live, &object, &others)?;
            if !force {
                self.check_conflicts(live, &diffs, &others)?;
            }
            diffs.disown(&mut others);
        }

        own.fields.subtract(&UNOWNED);
        others.push(own);
        entry::write(&mut object, others);
        if let Some(annotation) = annotation {
            last_applied::annotate(&mut object, annotation);
        }
        Ok(object)
    }

    /// Checks that a configuration has the right `apiVersion` and `kind`, and no managed fields.
    fn check_envelope(&self, config: &mut Value) -> Result<(), ApplyError> {
        let found = (config.api_version(), config.kind());
        let expected = (self.api_version, self.kind);
        if found != expected {
            let why = format!(
                "invalid object type: apiVersion and kind must be {expected:?}, not {found:?}"
            );
            return Err(ApplyError::Malformed(why));
        }
        if entry::take(config).is_some() {
            return Err(ApplyError::Malformed(
                "metadata.managedFields must be nil".into(),
            ));
        }
        Ok(())
    }

    /// Decodes the live object's entries. If it has none, [`FIRST_OWNER`] gets all of its fields.
    fn owners(
        &self,
        live: &Value,
        recorded: Option<Value>,
    ) -> Result<Vec<Entry>, ManagedFieldsError> {
        let mut entries = entry::decode(&recorded.unwrap_or_default())?;
        if entries.is_empty() {
            Self {
                manager: FIRST_OWNER,
                ..*self
            }
            .record_update(&self.blank(), live, &mut entries)?;
        }
        self.reconcile(&mut entries)?;
        Ok(entries)
    }

    fn check_conflicts(
        &self,
        live: &Value,
        diffs: &Diffs,
        others: &[Entry],
    ) -> Result<(), ApplyError> {
        let contested = others.iter().map(|entry| (entry, diffs.contested(entry)));
        let contested = contested
            .filter(|(_, fields)| !fields.is_empty())
            .collect_vec();
        if contested.is_empty() {
            return Ok(());
        }
        let inherited = last_applied::inherited_fields(self, live).unwrap_or_default();
        let mut conflicts = Vec::new();
        for (entry, mut fields) in contested {
            fields.subtract(&inherited);
            conflicts.extend(fields.paths().into_iter().map(|field| Conflict {
                owner: FieldOwner {
                    manager: entry.manager.clone(),
                    subresource: entry.subresource.clone(),
                    description: entry.describe(),
                },
                field,
            }));
        }
        if conflicts.is_empty() {
            Ok(())
        } else {
            Err(ApplyError::Conflicts(conflicts))
        }
    }

    /// Removes the fields that this manager applied `earlier` and that nobody owns now.
    fn prune(
        &self,
        object: &mut Value,
        earlier: Entry,
        own: &Entry,
        others: &[Entry],
    ) -> Result<(), ManagedFieldsError> {
        let owners = || others.iter().chain([own]);
        let versions = owners()
            .chain([&earlier])
            .find_map(|entry| self.converter_for(&entry.api_version));
        if let Some(versions) = versions {
            return self.prune_across(versions, object, earlier, &owners().collect_vec());
        }
        let mut dropped = earlier.fields;
        dropped.subtract(&own.fields);
        if dropped.is_empty() {
            return Ok(());
        }
        let mut unwanted = with_parents(dropped, self.shape());
        unwanted.subtract(&with_parents(union(owners()), self.shape()));
        remove(object, &unwanted, self.shape())
    }

    /// Like [`Self::prune`], for entries of different versions.
    ///
    /// Sets of fields cannot be converted between versions, but objects can. So a trial copy first
    /// loses everything that was applied earlier, and then regains in each version the fields that
    /// that version's managers own. What it still lacks is removed from the object.
    fn prune_across(
        &self,
        versions: &dyn Versions,
        object: &mut Value,
        earlier: Entry,
        owners: &[&Entry],
    ) -> Result<(), ManagedFieldsError> {
        let convert = |object: &Value, version: &str| {
            if object.api_version() == version {
                Ok(object.clone())
            } else {
                versions
                    .convert(object, version)
                    .map_err(ManagedFieldsError::Convert)
            }
        };
        let earlier_version = earlier.api_version.as_str();
        let Some(earlier_shape) = self.shape_at(earlier_version) else {
            return Ok(());
        };
        let applied = with_parents(earlier.fields, earlier_shape);
        let mut pruned = convert(object, earlier_version)?;
        let mut trial = pruned.clone();
        remove(&mut trial, &applied, earlier_shape)?;

        for version in [earlier_version]
            .into_iter()
            .chain(owners.iter().map(|owner| owner.api_version.as_str()))
            .unique()
        {
            let Some(shape) = self.shape_at(version) else {
                continue;
            };
            let mut whole = convert(object, version)?;
            let mut lost = diff(&whole, &convert(&trial, version)?, shape)?.removed;
            let owners_in_version = owners
                .iter()
                .copied()
                .filter(|owner| owner.api_version == version);
            lost.subtract(&with_parents(union(owners_in_version), shape));
            remove(&mut whole, &lost, shape)?;
            trial = whole;
        }
        let unwanted = diff(&pruned, &convert(&trial, earlier_version)?, earlier_shape)?
            .removed
            .intersection(&applied);
        if !unwanted.is_empty() {
            remove(&mut pruned, &unwanted, earlier_shape)?;
            *object = convert(&pruned, self.api_version)?;
        }
        Ok(())
    }
}

fn union<'a>(entries: impl Iterator<Item = &'a Entry>) -> FieldSet {
    FieldSet::union(entries.map(|entry| entry.fields.clone()))
}
