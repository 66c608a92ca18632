//! The field manager, which keeps `metadata.managedFields` up to date: which manager set which
//! field, and by what operation. This file records updates, and `apply` does server-side apply.

mod apply;
mod entry;
mod last_applied;
mod scale;
mod versions;

use std::collections::HashMap;
use std::sync::LazyLock;

use skeg_object::{Time, Value, value};
use skeg_schema::Schema;

use self::entry::{Entry, Operation};
pub use self::entry::{check_managed_fields, keep_times_if_unchanged, preserve_reset};
pub use self::scale::ScaleOwnership;
use self::versions::Diffs;
pub use self::versions::Versions;
use crate::fields::{FieldSet, collapse_atomic};
use crate::shape::Shape;
use crate::{ManagedFieldsError, Tracked};

/// The most `Update` entries that an object keeps. Beyond that, the oldest are merged into one.
const MAX_UPDATERS: usize = 10;
const MERGED_UPDATERS: &str = "ancient-changes";

/// The fields that identify an object or that the server sets. Nobody owns them.
static UNOWNED: LazyLock<FieldSet> = LazyLock::new(|| {
    let metadata = [
        "name",
        "namespace",
        "creationTimestamp",
        "selfLink",
        "uid",
        "clusterName",
        "generation",
        "managedFields",
        "resourceVersion",
    ];
    let paths = ["apiVersion", "kind", "metadata"]
        .map(String::from)
        .into_iter()
        .chain(metadata.map(|name| format!("metadata.{name}")));
    FieldSet::union(paths.map(|path| FieldSet::of_path(&path)))
});

/// Tracks the ownership of fields through one write. Every object passed to it must be of
/// `api_version`.
#[derive(Clone, Copy)]
pub struct FieldManager<'a> {
    /// The schema of the kind in this version.
    pub schema: &'a Schema,
    /// The `apiVersion` of the request.
    pub api_version: &'a str,
    /// The kind of the object.
    pub kind: &'a str,
    /// The request's `fieldManager`. An empty name is recorded as `unknown`.
    pub manager: &'a str,
    /// The subresource that is written, or empty for the resource itself.
    pub subresource: &'a str,
    /// The time to record in this manager's entry.
    pub now: Time,
    /// The fields that this write can own.
    pub tracked: Tracked<'a>,
    /// Converts to the kind's other versions. If it is `None`, entries of other versions are
    /// assumed to have this version's fields.
    pub versions: Option<&'a dyn Versions>,
}

impl FieldManager<'_> {
    /// Records a create (`live` is `None`), an update or a patch in the managed fields of `new`,
    /// which must already be decoded and defaulted. This never fails a write: as upstream does, it
    /// leaves an object that cannot be tracked without managed fields, and then returns false.
    pub fn update(&self, live: Option<&Value>, new: &mut Value) -> bool {
        let supplied = entry::take(new).filter(|_| self.subresource.is_empty());
        let entries = match supplied {
            Some(supplied) if entry::is_reset(&supplied) => Some(Vec::new()),
            // Entries that do not decode are ignored in favour of the live object's.
            supplied => supplied.and_then(|list| entry::decode(&list).ok()),
        };
        let mut entries = entries
            .or_else(|| entry::read(live?).ok())
            .unwrap_or_default();
        // An object whose managed fields were cleared stays untracked until the next apply.
        if entries.is_empty() && live.is_some_and(|live| !live.uid().is_empty()) {
            return true;
        }
        let recorded = match live {
            Some(live) => self.record_update(live, new, &mut entries),
            None => self.record_update(&self.blank(), new, &mut entries),
        };
        if recorded.is_ok() {
            cap_updaters(&mut entries);
            entry::write(new, entries);
        }
        recorded.is_ok()
    }

    fn shape(&self) -> Shape<'_> {
        Shape::of(self.schema)
    }

    /// An empty object of the kind, which a create is compared with. It has the fields that a
    /// built-in kind always has, so no manager comes to own those.
    fn blank(&self) -> Value {
        let mut blank = value!({"apiVersion": (self.api_version), "kind": (self.kind)});
        self.schema
            .conform(&mut blank)
            .map_or_else(|_| Value::map(), |_| blank)
    }

    /// Gives this manager the fields that changed, and takes those and the removed ones from
    /// everyone else.
    fn record_update(
        &self,
        old: &Value,
        new: &Value,
        entries: &mut Vec<Entry>,
    ) -> Result<(), ManagedFieldsError> {
        self.reconcile(entries)?;
        let diffs = Diffs::new(self, old, new, entries)?;
        diffs.disown(entries);
        let mut own = self.entry(Operation::Update, diffs.into_changed());
        own.fields.subtract(&UNOWNED);
        if !own.fields.is_empty() {
            if let Some(earlier) = own.take_match(entries) {
                own.fields.add(earlier.fields);
            }
            entries.push(own);
        }
        Ok(())
    }

    /// Brings entries up to date with the kind's schemas, which may have changed since the entries
    /// were written. The entries of a version that no longer exists are dropped.
    fn reconcile(&self, entries: &mut Vec<Entry>) -> Result<(), ManagedFieldsError> {
        for entry in entries.iter() {
            if let Some(versions) = self.converter_for(&entry.api_version) {
                versions.check(&entry.api_version)?;
            }
        }
        entries.retain_mut(|entry| {
            let Some(shape) = self.shape_at(&entry.api_version) else {
                return false;
            };
            collapse_atomic(&mut entry.fields, shape);
            true
        });
        Ok(())
    }

    fn entry(&self, operation: Operation, fields: FieldSet) -> Entry {
        let manager = if self.manager.is_empty() {
            "unknown"
        } else {
            self.manager
        };
        Entry {
            manager: manager.into(),
            operation,
            api_version: self.api_version.into(),
            subresource: self.subresource.into(),
            time: Time::from_unix(self.now.unix(), 0),
            fields,
        }
    }
}

/// Merges the oldest `Update` entries of each version into one, until no more than [`MAX_UPDATERS`]
/// are left. Upstream's counterpart is `capManagersManager`.
fn cap_updaters(entries: &mut [Entry]) {
    let mut excess = entries
        .iter()
        .filter(|entry| entry.operation == Operation::Update)
        .count()
        .saturating_sub(MAX_UPDATERS);
    if excess == 0 {
        return;
    }
    entry::sort(entries);
    // For each version: the index of the entry that absorbs others, and the fields that it has
    // absorbed.
    let mut buckets = HashMap::new();
    for (index, entry) in entries.iter().enumerate() {
        if entry.operation == Operation::Update
            && entry.manager == MERGED_UPDATERS
            && entry.subresource.is_empty()
        {
            buckets.insert(entry.api_version.clone(), (index, Vec::new()));
        }
    }
    let first_update = entries.partition_point(|entry| entry.operation == Operation::Apply);
    for index in first_update..entries.len() {
        let (bucket, absorbed) = buckets
            .entry(entries[index].api_version.clone())
            .or_insert((index, Vec::new()));
        if excess > 0
            && let Ok([bucket, entry]) = entries.get_disjoint_mut([*bucket, index])
        {
            absorbed.push(std::mem::take(&mut entry.fields));
            bucket.manager = MERGED_UPDATERS.into();
            bucket.subresource = "".into();
            bucket.time = entry.time;
            excess -= 1;
        }
    }
    for (bucket, absorbed) in buckets.into_values() {
        entries[bucket]
            .fields
            .add(FieldSet::union(absorbed.into_iter()));
    }
}
