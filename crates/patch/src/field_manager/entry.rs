//! Reads and writes the entries of `metadata.managedFields`, and compares objects apart from them.

use itertools::Itertools;
use skeg_object::{Map, Str, Time, Value};
use skeg_schema::Schema;

use crate::ManagedFieldsError;
use crate::fields::FieldSet;
use crate::values::equivalent;

const METADATA: &str = "metadata";
const MANAGED_FIELDS: &str = "managedFields";
const FIELDS_TYPE: &str = "FieldsV1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Operation {
    Apply,
    Update,
}

/// A decoded `ManagedFieldsEntry`.
#[derive(Debug, PartialEq)]
pub(super) struct Entry {
    pub(super) manager: Str,
    pub(super) operation: Operation,
    pub(super) api_version: Str,
    pub(super) subresource: Str,
    pub(super) time: Option<Time>,
    pub(super) fields: FieldSet,
}

impl Entry {
    /// What tells this entry from the others. A manager has one `Apply` entry, whichever version it
    /// used last, but an `Update` entry for each version.
    pub(super) fn identity(&self) -> (&str, Operation, &str, &str) {
        let version = if self.operation == Operation::Update {
            &self.api_version
        } else {
            ""
        };
        (&self.manager, self.operation, version, &self.subresource)
    }

    /// Takes the entry with this one's identity out of `entries`.
    pub(super) fn take_match(&self, entries: &mut Vec<Self>) -> Option<Self> {
        entries
            .iter()
            .position(|entry| entry.identity() == self.identity())
            .map(|index| entries.remove(index))
    }

    /// Names the entry's manager for a conflict's message.
    pub(super) fn describe(&self) -> String {
        let mut text = format!("{:?}", self.manager);
        if !self.subresource.is_empty() {
            text += &format!(" with subresource {:?}", self.subresource);
        }
        if self.operation == Operation::Update {
            text += &format!(" using {}", self.api_version);
        }
        text
    }

    fn decode(value: &Value) -> Result<Self, ManagedFieldsError> {
        let operation = match value["operation"].text() {
            "Apply" => Operation::Apply,
            "Update" => Operation::Update,
            _ => return Err(ManagedFieldsError::InvalidOperation),
        };
        if value["apiVersion"].text().is_empty() {
            return Err(ManagedFieldsError::MissingApiVersion);
        }
        if value["fieldsType"] != FIELDS_TYPE {
            return Err(ManagedFieldsError::InvalidFieldsType);
        }
        Ok(Self {
            manager: value["manager"].text().into(),
            operation,
            api_version: value["apiVersion"].text().into(),
            subresource: value["subresource"].text().into(),
            time: value["time"].as_str().and_then(|time| time.parse().ok()),
            fields: FieldSet::decode(&value["fieldsV1"])?,
        })
    }

    fn encode(self) -> Value {
        let operation = if self.operation == Operation::Apply {
            "Apply"
        } else {
            "Update"
        };
        let entries = [
            ("apiVersion", self.api_version.into()),
            ("fieldsType", FIELDS_TYPE.into()),
            ("fieldsV1", self.fields.encode()),
            ("manager", self.manager.into()),
            ("operation", operation.into()),
            ("subresource", self.subresource.into()),
            ("time", self.time.into()),
        ];
        entries
            .into_iter()
            .filter(|(_, value): &(_, Value)| !value.is_null() && *value != "")
            .collect::<Map>()
            .into()
    }
}

/// Decodes a list of entries. If several have the same identity, the last one wins.
pub(super) fn decode(list: &Value) -> Result<Vec<Entry>, ManagedFieldsError> {
    let mut entries: Vec<_> = list.items().iter().rev().map(Entry::decode).try_collect()?;
    entries.sort_by(|a, b| a.identity().cmp(&b.identity()));
    entries.dedup_by(|a, b| a.identity() == b.identity());
    Ok(entries)
}

pub(super) fn read(object: &Value) -> Result<Vec<Entry>, ManagedFieldsError> {
    decode(&object[METADATA][MANAGED_FIELDS])
}

/// Takes the list of entries out of an object.
pub(super) fn take(object: &mut Value) -> Option<Value> {
    object
        .get_mut(METADATA)?
        .remove(MANAGED_FIELDS)
        .filter(|list| !list.is_null())
}

/// Whether a client asks for the managed fields to be cleared, by sending `[]` or `[{}]`.
pub(super) fn is_reset(list: &Value) -> bool {
    let blank = |entry: &Value| {
        entry
            .entries()
            .all(|(_, value)| value.is_null() || *value == "")
    };
    list.items().len() <= 1 && list.items().iter().all(blank)
}

/// Rewrites `managedFields: []` as `[{}]`. For a built-in kind both clear the managed fields, but
/// decoding drops an empty list, so call this before decoding.
pub fn preserve_reset(object: &mut Value, schema: &Schema) {
    if !schema.is_custom()
        && object[METADATA][MANAGED_FIELDS]
            .as_list()
            .is_some_and(<[_]>::is_empty)
    {
        object
            .entry(METADATA)
            .set(MANAGED_FIELDS, vec![Value::map()]);
    }
}

/// Sorts entries as upstream does: `Apply` entries first, and then from oldest to newest.
pub(super) fn sort(entries: &mut [Entry]) {
    fn rank(entry: &Entry) -> impl Ord {
        (
            entry.operation,
            entry.time.map_or(0, Time::unix),
            &entry.manager,
            &entry.api_version,
            &entry.subresource,
        )
    }
    entries.sort_by(|a, b| rank(a).cmp(&rank(b)));
}

/// Stores entries in an object's `managedFields`, leaving out those that own no field.
pub(super) fn write(object: &mut Value, mut entries: Vec<Entry>) {
    entries.retain(|entry| !entry.fields.is_empty());
    sort(&mut entries);
    if entries.is_empty() {
        take(object);
    } else {
        object.entry(METADATA).set(
            MANAGED_FIELDS,
            Value::from_iter(entries.into_iter().map(Entry::encode)),
        );
    }
}

/// Whether two maps are the same apart from one key.
fn same_but_for(key: &str, a: &Value, b: &Value) -> bool {
    let a = a.entries().filter(|&(name, _)| name != key);
    let b = b.entries().filter(|&(name, _)| name != key);
    a.zip_longest(b).all(|pair| {
        pair.both()
            .is_some_and(|((a_name, a), (b_name, b))| a_name == b_name && equivalent(a, b))
    })
}

/// Whether two objects are the same apart from their managed fields.
pub(super) fn same_content(a: &Value, b: &Value) -> bool {
    same_but_for(MANAGED_FIELDS, &a[METADATA], &b[METADATA]) && same_but_for(METADATA, a, b)
}

/// Checks that an object's managed fields decode. A mutating webhook may have broken them.
pub fn check_managed_fields(object: &Value) -> Result<(), ManagedFieldsError> {
    read(object)?;
    Ok(())
}

/// Copies the live object's `managedFields` to `new` if the two objects differ only in the `time`
/// of those entries, so that the write is a no-op. Call it last before storing, since defaults and
/// admission may have undone the change that gave an entry its new time.
pub fn keep_times_if_unchanged(live: &Value, new: &mut Value) {
    let timeless = |object| {
        let mut entries = read(object).ok()?;
        for entry in &mut entries {
            entry.time = None;
        }
        Some(entries)
    };
    let recorded = &live[METADATA][MANAGED_FIELDS];
    if same_content(live, new)
        && *recorded != new[METADATA][MANAGED_FIELDS]
        && timeless(live) == timeless(new)
    {
        new.entry(METADATA).set(MANAGED_FIELDS, recorded);
    }
}
