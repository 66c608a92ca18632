//! What every kind's rules share, around its strategy.

use std::collections::HashSet;

use skeg_object::{Errors, Path, Value, names};
use skeg_schema::{Mistyped, Schema};

use crate::strategy::content;
use crate::{Ownable, Strategy, Write, metadata};

/// All the rules of one kind in one version.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub schema: &'a Schema,
    pub strategy: &'a dyn Strategy,
    pub namespaced: bool,
    /// Whether `status` has a subresource.
    pub has_status: bool,
}

impl Rules<'_> {
    /// Fills in defaults, and brings the object into canonical form.
    pub fn complete(&self, object: &mut Value) -> Result<(), Mistyped> {
        self.strategy.default(object);
        self.schema.conform(object).map(drop)
    }

    /// Makes a completed object fit to store, and gives the warnings about it, or else all that is
    /// wrong with it.
    pub fn enforce(&self, object: &mut Value, write: &Write<'_>) -> Result<Vec<String>, Errors> {
        self.prepare(object, write)
            .map_err(|error| vec![Path::default().type_invalid("", error.to_string())])?;
        let mut errors = Errors::new();
        metadata::validate(
            object,
            write.old,
            self.namespaced,
            &self.strategy.traits(),
            &mut errors,
        );
        self.strategy.validate(object, write, &mut errors);
        self.excuse_stored_faults(write, &mut errors);
        // Whatever a kind's own rule allows, the name must fit in a URL.
        if let (true, Err(why)) = (errors.is_empty(), names::path_segment(object.name())) {
            errors.push(Path::from("metadata.name").invalid(object.name(), why));
        }
        if !errors.is_empty() {
            return Err(errors);
        }
        let mut warnings = Vec::new();
        self.strategy.warn(object, write, &mut warnings);
        self.strategy.canonicalize(object);
        Ok(warnings)
    }

    /// Drops the errors that upstream tolerates in an update because the stored object has such a
    /// fault already.
    fn excuse_stored_faults(&self, write: &Write<'_>, errors: &mut Errors) {
        let Some(old) = write.old else { return };
        if errors.iter().all(|error| error.tolerance.is_none()) {
            return;
        }
        // Some rules run only on a create, and others only on an update.
        let mut stored = Errors::new();
        self.strategy.validate(
            old,
            &Write {
                settings: write.settings,
                ..Write::default()
            },
            &mut stored,
        );
        self.strategy.validate(old, write, &mut stored);
        let excused: HashSet<_> = stored.iter().filter_map(|fault| fault.tolerance).collect();
        errors.retain(|error| error.tolerance.is_none_or(|sort| !excused.contains(sort)));
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) -> Result<(), Mistyped> {
        let traits = self.strategy.traits();
        match write.old {
            None if self.has_status && !traits.status_on_create => drop(object.remove("status")),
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
        self.schema.conform_but_nulls(object)?;

        let advances = |old| !write.is_status() && self.strategy.advances_generation(object, old);
        if traits.generation && write.old.is_none_or(advances) {
            let last = write
                .old
                .and_then(|old| old["metadata"]["generation"].as_int());
            object
                .entry("metadata")
                .set("generation", last.unwrap_or(0).saturating_add(1));
        }
        if let Some(old) = write.old {
            metadata::keep_server_owned(object, old);
        }
        Ok(())
    }

    /// What a write to `subresource`, or to the object if that is empty, can come to own.
    pub fn ownable(&self, subresource: &str) -> Ownable {
        self.strategy
            .ownable(subresource)
            .unwrap_or(match subresource {
                "status" => Ownable::AllBut(&["spec"]),
                _ if self.has_status => Ownable::AllBut(&["status"]),
                _ => Ownable::AllBut(&[]),
            })
    }
}

/// Gives `key` the value that it has in `old`, or none.
pub(crate) fn restore(object: &mut Value, old: &Value, key: &str) {
    match old.get(key) {
        Some(value) => object.set(key, value),
        None => drop(object.remove(key)),
    }
}
