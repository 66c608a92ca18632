//! Keeps `metadata.managedFields`: who set which field, and by what operation.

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
use crate::Tracked;
use crate::fields::{FieldSet, collapse_atomic};
use crate::shape::Shape;

/// Past this many entries for updates, the oldest are merged.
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
        .chain(metadata.map(|it| format!("metadata.{it}")));
    FieldSet::union(paths.map(|path| FieldSet::of_path(&path)))
});

/// Tracks the ownership of fields through one write. The objects given to it are all of
/// `api_version`.
#[derive(Clone, Copy)]
pub struct FieldManager<'a> {
    pub schema: &'a Schema,
    pub api_version: &'a str,
    pub kind: &'a str,
    /// Who is writing. The empty name is recorded as `unknown`.
    pub manager: &'a str,
    /// Empty for the resource itself.
    pub subresource: &'a str,
    pub now: Time,
    pub tracked: Tracked<'a>,
    /// Without it, entries recorded under other versions of the kind are taken to have this
    /// version's shape.
    pub versions: Option<&'a dyn Versions>,
}

impl FieldManager<'_> {
    /// Records a create (`live` is `None`), an update or a patch in the managed fields of `new`,
    /// which must be decoded and defaulted. As upstream does, it leaves an object that cannot be
    /// tracked without any, and fails no write.
    pub fn update(&self, live: Option<&Value>, new: &mut Value) {
        let supplied = entry::take(new).filter(|_| self.subresource.is_empty());
        let entries = match supplied {
            Some(supplied) if entry::is_reset(&supplied) => Some(Vec::new()),
            supplied => supplied.and_then(|it| entry::decode(it).ok()),
        };
        let mut entries = entries
            .or_else(|| entry::read(live?).ok())
            .unwrap_or_default();
        // An object whose record was reset stays untracked until the next apply.
        if entries.is_empty() && live.is_some_and(|live| !live.uid().is_empty()) {
            return;
        }
        let recorded = match live {
            Some(live) => self.record_update(live, new, &mut entries),
            None => self.record_update(&self.blank(), new, &mut entries),
        };
        if recorded.is_ok() {
            cap_updaters(&mut entries);
            entry::write(new, entries);
        }
    }

    fn shape(&self) -> Shape<'_> {
        Shape::of(self.schema)
    }

    /// The object before anything was set. The fields that a built-in kind always has are thus
    /// nobody's doing.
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
    ) -> Result<(), String> {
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

    /// Brings entries up to date with the kind's definition, which may have changed since they were
    /// written.
    fn reconcile(&self, entries: &mut Vec<Entry>) -> Result<(), String> {
        for entry in entries.iter() {
            if let Some(versions) = self.converter_for(&entry.api_version) {
                versions.check(&entry.api_version)?;
            }
        }
        entries.retain_mut(|entry| {
            self.shape_at(&entry.api_version)
                .map(|shape| collapse_atomic(&mut entry.fields, shape))
                .is_some()
        });
        Ok(())
    }

    fn entry(&self, operation: Operation, fields: FieldSet) -> Entry {
        Entry {
            manager: if self.manager.is_empty() {
                "unknown"
            } else {
                self.manager
            }
            .into(),
            operation,
            api_version: self.api_version.into(),
            subresource: self.subresource.into(),
            time: Time::from_unix(self.now.unix(), 0),
            fields,
        }
    }
}

/// Merges the oldest updaters of each version until few enough are left.
fn cap_updaters(entries: &mut [Entry]) {
    let mut excess = entries
        .iter()
        .filter(|it| it.operation == Operation::Update)
        .count()
        .saturating_sub(MAX_UPDATERS);
    if excess == 0 {
        return;
    }
    entry::sort(entries);
    // For each version: the entry that absorbs others, and their fields.
    let mut buckets = HashMap::new();
    for (index, entry) in entries.iter().enumerate() {
        if entry.operation == Operation::Update
            && entry.manager == MERGED_UPDATERS
            && entry.subresource.is_empty()
        {
            buckets.insert(entry.api_version.clone(), (index, Vec::new()));
        }
    }
    for index in entries.partition_point(|it| it.operation == Operation::Apply)..entries.len() {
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
