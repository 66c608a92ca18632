//! Server-side apply.

use itertools::Itertools;
use skeg_object::{FieldOwner, Value};

use super::entry::{self, Entry, Operation};
use super::versions::{Diffs, Versions};
use super::{FieldManager, UNOWNED, last_applied};
use crate::fields::{FieldSet, claim, diff, merge, remove, with_parents};
use crate::{ApplyError, Conflict};

/// Owns what an untracked object held when it was first applied to.
const FIRST_OWNER: &str = "before-first-apply";

impl FieldManager<'_> {
    /// Applies `config`, as the client sent it, to `live`, or to nothing. The result has its
    /// managed fields, and is yet to be decoded and defaulted: it has null where a list or map lost
    /// its last part. If nothing changes, it equals `live`.
    pub fn apply(
        &self,
        live: Option<&Value>,
        mut config: Value,
        force: bool,
    ) -> Result<Value, ApplyError> {
        self.check_envelope(&mut config)?;
        let mut claimed = claim(&config, self.shape()).map_err(|mistake| {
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
                path: mistake.path,
                why: mistake.why,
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
        let mut others = self
            .owners(live, entry::take(&mut object))
            .map_err(ApplyError::Failed)?;
        let earlier = own.take_match(&mut others);
        let earlier_time = earlier.as_ref().and_then(|it| it.time);

        merge(&mut object, config, self.shape()).map_err(ApplyError::Failed)?;
        if let Some(earlier) = earlier {
            self.prune(&mut object, earlier, &own, &others)
                .map_err(ApplyError::Failed)?;
        }
        if entry::same_content(live, &object) {
            own.time = earlier_time;
        } else {
            let diffs = Diffs::new(self, live, &object, &others).map_err(ApplyError::Failed)?;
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

    fn check_envelope(&self, config: &mut Value) -> Result<(), ApplyError> {
        let found = (config.api_version(), config.kind());
        let expected = (self.api_version, self.kind);
        if found != expected {
            let why = format!(
                "invalid object type: apiVersion and kind must be {expected:?}, not {found:?}"
            );
            return Err(ApplyError::Malformed(why));
        }
        entry::take(config).map_or(Ok(()), |_| {
            Err(ApplyError::Malformed(
                "metadata.managedFields must be nil".into(),
            ))
        })
    }

    fn owners(&self, live: &Value, recorded: Option<Value>) -> Result<Vec<Entry>, String> {
        let mut entries = entry::decode(recorded.unwrap_or_default())?;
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
    ) -> Result<(), String> {
        let owners = || others.iter().chain([own]);
        let versions = owners()
            .chain([&earlier])
            .find_map(|it| self.converter_for(&it.api_version));
        if let Some(versions) = versions {
            return self.prune_across(versions, object, earlier, &owners().collect_vec());
        }
        let mut dropped = earlier.fields;
        dropped.subtract(&own.fields);
        if dropped.is_empty() {
            return Ok(());
        }
        let mut doomed = with_parents(dropped, self.shape());
        doomed.subtract(&with_parents(union(owners()), self.shape()));
        remove(object, &doomed, self.shape())
    }

    /// Sets of fields cannot be converted, but objects can: a trial copy loses all that was applied
    /// earlier, and then regains in each version what that version's managers own. What it still
    /// lacks is removed.
    fn prune_across(
        &self,
        versions: &dyn Versions,
        object: &mut Value,
        earlier: Entry,
        owners: &[&Entry],
    ) -> Result<(), String> {
        let view = |object: &Value, version: &str| {
            if object.api_version() == version {
                Ok(object.clone())
            } else {
                versions.convert(object, version)
            }
        };
        let home = earlier.api_version.as_str();
        let Some(home_shape) = self.shape_at(home) else {
            return Ok(());
        };
        let applied = with_parents(earlier.fields, home_shape);
        let mut pruned = view(object, home)?;
        let mut trial = pruned.clone();
        remove(&mut trial, &applied, home_shape)?;

        for version in [home]
            .into_iter()
            .chain(owners.iter().map(|it| it.api_version.as_str()))
            .unique()
        {
            let Some(shape) = self.shape_at(version) else {
                continue;
            };
            let mut whole = view(object, version)?;
            let mut lost = diff(&whole, &view(&trial, version)?, shape)?.removed;
            lost.subtract(&with_parents(
                union(
                    owners
                        .iter()
                        .copied()
                        .filter(|it| it.api_version == version),
                ),
                shape,
            ));
            remove(&mut whole, &lost, shape)?;
            trial = whole;
        }
        let doomed = diff(&pruned, &view(&trial, home)?, home_shape)?
            .removed
            .intersection(&applied);
        if !doomed.is_empty() {
            remove(&mut pruned, &doomed, home_shape)?;
            *object = view(&pruned, self.api_version)?;
        }
        Ok(())
    }
}

fn union<'a>(entries: impl Iterator<Item = &'a Entry>) -> FieldSet {
    FieldSet::union(entries.map(|entry| entry.fields.clone()))
}
