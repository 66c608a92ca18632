//! What a kind contributes to the request pipeline.

use skeg_object::{Errors, Str, Time, Value, names};

use crate::table::{self, Column, Row};

/// A write, as a strategy sees it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Write<'a> {
    /// The stored object, unless this is a create.
    pub old: Option<&'a Value>,
    /// Empty for the object itself, and for its `scale`.
    pub subresource: &'a str,
    pub settings: Settings,
    /// Whether this creates an object that was sent without labels, so that any come from defaults
    /// or admission.
    pub was_unlabelled: bool,
}

impl Write<'_> {
    pub fn is_status(&self) -> bool {
        self.subresource == "status"
    }
}

/// The cluster's configuration, as far as rules depend on it.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub allow_privileged: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            allow_privileged: true,
        }
    }
}

/// The ways in which the pipeline itself treats kinds differently.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    /// The form of `metadata.name`.
    pub name: names::Rule,
    /// Whether `metadata.generation` starts at 1 and counts changes.
    pub generation: bool,
    /// Whether a PUT may create the object.
    pub create_on_update: bool,
    /// Whether an update may leave out `resourceVersion`.
    pub unconditional_update: bool,
    /// Whether a create may set `status` although there is a subresource for it.
    pub status_on_create: bool,
    /// Whether a delete answers with the object rather than a `Status`.
    pub returns_deleted: bool,
    pub dependents: Dependents,
    /// The warning for a delete that names no propagation policy.
    pub propagation_warning: Option<&'static str>,
    /// Whether objects are removed some time after their last write, as events are.
    pub expires: bool,
    /// Whether a cluster has very many that are much alike, so that memory holds them compressed.
    pub numerous: bool,
    /// Whether finalizers must have a domain.
    pub qualified_finalizers: bool,
    /// The warning that every request gets.
    pub deprecation: Option<&'static str>,
    /// An `apiVersion` with the same fields that is no longer served, but that a request's body may
    /// still name.
    pub former_api_version: Option<&'static str>,
    /// Annotations that stand for fields that this version lacks. A request for metadata alone does
    /// not get them.
    pub field_annotations: &'static [&'static str],
    /// Whether the details of a 422 leave out the kind.
    pub refused_namelessly: bool,
    /// Whether its contents must stay out of messages, even if a mistake has made them part of a
    /// key.
    pub confidential: bool,
}

impl Traits {
    /// What most kinds have.
    pub const USUAL: Self = Self {
        name: names::dns_subdomain,
        generation: false,
        create_on_update: false,
        unconditional_update: true,
        status_on_create: false,
        returns_deleted: false,
        dependents: Dependents::Deleted,
        propagation_warning: None,
        expires: false,
        numerous: false,
        qualified_finalizers: true,
        deprecation: None,
        former_api_version: None,
        field_annotations: &[],
        refused_namelessly: false,
        confidential: false,
    };
}

/// What becomes of an object's dependents when a delete names no propagation policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dependents {
    Deleted,
    Orphaned,
    /// The kind cannot own anything, so every policy is ignored.
    Unsupported,
}

/// The fields that a write through one endpoint can come to own, as paths such as
/// `spec.containers.*.resources`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownable {
    AllBut(&'static [&'static str]),
    Only(&'static [&'static str]),
}

/// Where a kind keeps what its `scale` subresource shows, each as a chain of keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScalePaths {
    pub desired: Vec<Str>,
    pub actual: Vec<Str>,
    /// Leads to text, a label selector or a map of labels. Empty if there is none.
    pub selector: Vec<Str>,
}

/// The rules of one kind in one version. Every object that they see is in that version, in
/// canonical form.
///
/// The pipeline calls `default`, `prepare`, `validate`, `warn` and `canonicalize` in this order. It
/// does what all kinds share: it validates metadata, keeps `status` out of writes to the object,
/// and keeps everything but `metadata` and `status` out of writes to its status.
pub trait Strategy: Send + Sync {
    fn traits(&self) -> Traits {
        Traits::USUAL
    }

    /// Fills in what is unset. It runs after decoding and again before storing, so it must be
    /// idempotent.
    fn default(&self, _object: &mut Value) {}

    /// Sets the fields that the server owns, and drops those that this write may not set.
    fn prepare(&self, _object: &mut Value, _write: &Write<'_>) {}

    /// Whether an update counts as a new generation.
    fn advances_generation(&self, object: &Value, old: &Value) -> bool {
        !content(object).eq(content(old))
    }

    fn validate(&self, _object: &Value, _write: &Write<'_>, _errors: &mut Errors) {}

    /// Remarks on a valid object, which clients print.
    fn warn(&self, _object: &Value, _write: &Write<'_>, _warnings: &mut Vec<String>) {}

    /// Brings a valid object into the form in which it is stored.
    fn canonicalize(&self, _object: &mut Value) {}

    /// What a write to `subresource` can own, if not the usual: all but `status`, or through
    /// `status` all but `spec`.
    fn ownable(&self, _subresource: &str) -> Option<Ownable> {
        None
    }

    /// Why the object of this name may never be deleted, if that is so.
    fn protection(&self, _name: &str) -> Option<&'static str> {
        None
    }

    /// How many seconds the object gets to shut down, if its kind is deleted gracefully.
    fn grace_period(&self, _object: &Value, _requested: Option<i64>) -> Option<i64> {
        None
    }

    /// For kinds that are emptied before they go: marks the object on its first delete, and returns
    /// true.
    fn begin_termination(&self, _object: &mut Value) -> bool {
        false
    }

    /// Whether something other than `metadata.finalizers` keeps a deleted object from going.
    fn is_held(&self, _object: &Value) -> bool {
        false
    }

    fn scale(&self) -> Option<ScalePaths> {
        None
    }

    /// The key in [`Self::fields`] of a field that selectors may name, beside `metadata.name` and
    /// `.namespace`.
    fn selectable<'a>(&'a self, _field: &'a str) -> Option<&'a str> {
        None
    }

    /// The values of the selectable fields. Those left out are empty.
    fn fields(&self, _object: &Value) -> Vec<(Str, Str)> {
        Vec::new()
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("Created At", "When the object was made.").of_type("date"),
        ]
    }

    /// The object's line in a table, with a cell for each of [`Self::columns`].
    fn row(&self, object: &Value, _now: Time) -> Row {
        table::row![object.name(), &object["metadata"]["creationTimestamp"]]
    }
}

/// For [`Strategy::fields`].
pub(crate) fn fields<const N: usize>(fields: [(&str, &str); N]) -> Vec<(Str, Str)> {
    fields
        .into_iter()
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

/// The top-level entries that say what the object should be.
pub(crate) fn content(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    object
        .entries()
        .filter(|(key, _)| !matches!(*key, "metadata" | "status"))
}
