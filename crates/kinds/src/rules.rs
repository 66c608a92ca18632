//! The steps that every kind's write goes through around its [`Strategy`]. The registry calls
//! [`Rules::complete`] after decoding, and [`Rules::enforce`] after mutating admission. Upstream's
//! counterparts of the latter are `rest.BeforeCreate` and `rest.BeforeUpdate`.

use std::collections::HashSet;

use skeg_object::{Errors, FieldError, Path, Value, Warning, names};
use skeg_release::Release;
use skeg_schema::api::meta::v1::ObjectMeta;
use skeg_schema::{Mistyped, Schema, Stage};

use crate::strategy::{content, restore};
use crate::{Ownable, Strategy, Write, metadata, net, wording};

/// All the rules of one kind in one version.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    /// The release that they are the rules of.
    pub release: Release,
    /// The kind's fields and their types.
    pub schema: &'a Schema,
    /// The rules that are particular to the kind.
    pub strategy: &'a dyn Strategy,
    /// Whether objects live in a namespace.
    pub namespaced: bool,
    /// Whether the kind has a `status` subresource.
    pub has_status: bool,
}

impl Rules<'_> {
    /// Fills in defaults, and brings the object into canonical form with [`Schema::conform`], which
    /// drops unknown fields and normalizes quantities and times.
    pub fn complete(&self, object: &mut Value) -> Result<(), Mistyped> {
        self.complete_changes(object, &Value::Null)
    }

    /// As [`Self::complete`], but skips what the object has in common with `defaulted`. That is an
    /// earlier version which has been through this step, or null.
    pub fn complete_changes(&self, object: &mut Value, defaulted: &Value) -> Result<(), Mistyped> {
        self.default_changes(object, defaulted);
        self.schema
            .conform_changes(object, defaulted, Stage::Stored)?;
        Ok(())
    }

    /// The first half of [`Self::complete_changes`]: fills in defaults.
    pub fn default_changes(&self, object: &mut Value, defaulted: &Value) {
        match defaulted.get("spec") {
            Some(spec) if object["spec"] == *spec => {
                // The later steps can then tell at a glance that it is unchanged.
                object.set("spec", spec);
                self.strategy.default_except_spec(object, self.release);
            }
            _ => self.strategy.default(object, self.release),
        }
    }

    /// Prepares and validates an object that [`Self::complete`] has defaulted, so that it can be
    /// stored. Returns the warnings for the client, or else every validation error.
    pub fn enforce(&self, object: &mut Value, write: &Write<'_>) -> Result<Vec<Warning>, Errors> {
        self.prepare(object, write)
            .map_err(|error| vec![Path::default().type_invalid("", error.to_string())])?;
        let mut errors = Errors::new();
        metadata::validate(
            object,
            write,
            self.namespaced,
            &self.strategy.traits_in(self.release),
            &mut errors,
        );
        self.strategy.validate(object, write, &mut errors);
        self.drop_ratcheted_errors(write, &mut errors);
        // Whatever a kind's own rule allows, the name must fit in a URL.
        if errors.is_empty()
            && let Err(why) = names::path_segment(object.name())
        {
            errors.push(Path::from("metadata.name").invalid(object.name(), why));
        }
        if !errors.is_empty() {
            wording::adapt(&mut errors, self.release);
            return Err(errors);
        }
        let mut warnings = Vec::new();
        self.strategy.warn(object, write, &mut warnings);
        self.strategy.canonicalize(object);
        Ok(warnings)
    }

    /// Validation ratcheting: forgives an update's error if the stored object already has an error
    /// of the same category. `Check::ratcheted` assigns the categories.
    fn drop_ratcheted_errors(&self, write: &Write<'_>, errors: &mut Errors) {
        let Some(old) = write.old else { return };
        if errors.iter().all(|error| error.tolerance.is_none()) {
            return;
        }
        // Validate the stored object twice, since some rules run only on a create and others only
        // on an update.
        let mut stored = Errors::new();
        self.strategy.validate(
            old,
            &Write {
                settings: write.settings,
                ..Write::create(write.release)
            },
            &mut stored,
        );
        self.strategy.validate(old, write, &mut stored);
        let tolerated: HashSet<_> = stored.iter().filter_map(tolerance_of).collect();
        errors.retain(|error| tolerance_of(error).is_none_or(|key| !tolerated.contains(&key)));
    }

    /// Keeps writes to the object and to its status apart, runs [`Strategy::prepare`], and sets
    /// `metadata.generation`.
    fn prepare(&self, object: &mut Value, write: &Write<'_>) -> Result<(), Mistyped> {
        let traits = self.strategy.traits_in(self.release);
        match write.old {
            None if self.has_status && !traits.status_on_create => {
                object.remove("status");
            }
            Some(old) if write.is_status() => {
                object
                    .make_map()
                    .retain(|key, _| matches!(key, "metadata" | "status"));
                object.make_map().extend(content(old));
            }
            Some(old) if self.has_status && write.subresource.is_empty() => {
                restore(object, old, "status")
            }
            _ => {}
        }
        if let Some(old) = write.old {
            restore(object.entry("metadata"), &old["metadata"], "generation");
        }
        self.strategy.prepare(object, write);
        self.schema
            .conform_changes(object, write.defaulted, Stage::Validation)?;

        let advances = |old| !write.is_status() && self.strategy.advances_generation(object, old);
        if traits.generation && write.old.is_none_or(advances) {
            let last = write
                .old
                .and_then(|old| ObjectMeta::of(&old["metadata"]).generation().opt());
            object
                .entry("metadata")
                .set("generation", last.unwrap_or(0).saturating_add(1));
        }
        if let Some(old) = write.old {
            metadata::keep_server_owned(object, old);
        }
        Ok(())
    }

    /// The fields that a write to `subresource` can own in `managedFields`. An empty `subresource`
    /// means the object itself.
    pub fn ownable(&self, subresource: &str) -> Ownable {
        self.strategy
            .ownable_in(subresource, self.release)
            .unwrap_or(match subresource {
                "status" => Ownable::AllBut(&["spec"]),
                _ if self.has_status && !self.strategy.traits_in(self.release).owns_status => {
                    Ownable::AllBut(&["status"])
                }
                _ => Ownable::AllBut(&[]),
            })
    }
}

/// What the stored object must share with an error for it to be forgiven: its category and, for an
/// ambiguous address, the address itself.
fn tolerance_of(error: &FieldError) -> Option<(&'static str, Option<String>)> {
    let category = error.tolerance?;
    let value = error.value.clone().filter(|_| category == net::AMBIGUOUS);
    Some((category, value))
}
