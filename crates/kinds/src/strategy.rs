//! The [`Strategy`] trait, through which a kind contributes to the request pipeline. It joins what
//! upstream splits into `RESTCreateStrategy`, `RESTUpdateStrategy`, `RESTDeleteStrategy`,
//! defaulting functions and a `TableConvertor`.

use skeg_object::{Errors, Str, Time, Value, Warning, names};
use skeg_release::{Minor, Release};

use crate::table::{self, Column, Row};

/// What a strategy knows about the create or update in progress.
#[derive(Clone, Copy, Debug)]
pub struct Write<'a> {
    /// The release whose rules apply.
    pub release: Release,
    /// The stored object, unless this is a create.
    pub old: Option<&'a Value>,
    /// The stored object again if it is known to be in canonical form, and otherwise null.
    pub defaulted: &'a Value,
    /// The subresource that is written. It is empty for the object itself, and for its `scale`.
    pub subresource: &'a str,
    /// The API server's configuration.
    pub settings: Settings,
    /// Whether this creates an object that was sent without labels, so that any come from defaults
    /// or admission.
    pub sent_without_labels: bool,
}

impl Write<'_> {
    /// A create of the object itself, on a server with the default settings.
    pub fn create(release: Release) -> Self {
        Self {
            release,
            old: None,
            defaulted: &Value::Null,
            subresource: "",
            settings: Settings::default(),
            sent_without_labels: false,
        }
    }

    /// Whether this is a write to the `status` subresource.
    pub fn is_status(&self) -> bool {
        self.subresource == "status"
    }
}

/// The API server's flags that validation depends on.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Whether containers may be privileged (`--allow-privileged`).
    pub allow_privileged: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            allow_privileged: true,
        }
    }
}

/// The switches by which the request pipeline treats one kind differently from another.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    /// The format of `metadata.name`.
    pub name: names::Rule,
    /// Whether `metadata.generateName` must have that format too, besides the name made from it.
    pub checks_generate_name: bool,
    /// Whether `metadata.generation` starts at 1 and counts changes.
    pub generation: bool,
    /// Whether a PUT may create the object (upstream's `AllowCreateOnUpdate`).
    pub create_on_update: bool,
    /// Whether an update may leave out `resourceVersion` (upstream's `AllowUnconditionalUpdate`).
    pub unconditional_update: bool,
    /// Whether a create may set `status` although there is a subresource for it.
    pub status_on_create: bool,
    /// Whether a write to the object itself can own fields of `status` in `managedFields`.
    pub owns_status: bool,
    /// Whether a delete answers with the object rather than a `Status`.
    pub returns_deleted: bool,
    /// The default propagation policy.
    pub dependents: Dependents,
    /// The warning for a delete that names no propagation policy.
    pub propagation_warning: Option<&'static str>,
    /// Whether objects are removed some time after their last write, as events are.
    pub expires: bool,
    /// Whether a cluster tends to have many similar objects of the kind, which the store then keeps
    /// compressed in memory.
    pub is_compressed_in_memory: bool,
    /// The fields of `spec` that upstream's storage version has and the preferred version lacks.
    /// With any, objects are kept in the storage version, and no update can change those fields.
    pub hidden_spec_fields: &'static [&'static str],
    /// Whether finalizers must have a domain.
    pub qualified_finalizers: bool,
    /// The deprecation warning that every request for the kind gets.
    pub deprecation: Option<&'static str>,
    /// An `apiVersion` with the same fields that is no longer served, but that a request's body may
    /// still name.
    pub former_api_version: Option<&'static str>,
    /// Annotations that stand for fields that this version lacks. A request for metadata alone does
    /// not get them.
    pub field_annotations: &'static [&'static str],
    /// Whether the details of a 422 Invalid response leave out the kind.
    pub omits_kind_in_errors: bool,
    /// Whether the object's contents must stay out of error messages, even where a typo has made
    /// them part of a key. This is for Secrets.
    pub confidential: bool,
}

impl Traits {
    /// The traits of most kinds.
    pub const DEFAULT: Self = Self {
        name: names::dns_subdomain,
        checks_generate_name: true,
        generation: false,
        create_on_update: false,
        unconditional_update: true,
        status_on_create: false,
        owns_status: false,
        returns_deleted: false,
        dependents: Dependents::Deleted,
        propagation_warning: None,
        expires: false,
        is_compressed_in_memory: false,
        hidden_spec_fields: &[],
        qualified_finalizers: true,
        deprecation: None,
        former_api_version: None,
        field_annotations: &[],
        omits_kind_in_errors: false,
        confidential: false,
    };
}

/// What becomes of an object's dependents when a delete names no propagation policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dependents {
    /// The garbage collector deletes them in the background.
    Deleted,
    /// They stay, and lose their owner reference.
    Orphaned,
    /// The kind cannot own anything, so every policy is ignored.
    Unsupported,
}

/// The fields that a write to an object or to one of its subresources can own in `managedFields`,
/// as paths such as `spec.containers.*.resources`. Upstream's counterpart is `GetResetFields`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownable {
    /// Every field except these.
    AllBut(&'static [&'static str]),
    /// Only these fields.
    Only(&'static [&'static str]),
}

/// Where the fields of the `scale` subresource are in an object. Each path is a list of keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScalePaths {
    /// The path to the desired replicas, such as `spec.replicas`.
    pub desired: Vec<Str>,
    /// The path to the observed replicas, such as `status.replicas`.
    pub actual: Vec<Str>,
    /// The path to the selector: a string, a `LabelSelector` or a map of labels. Empty if there is
    /// none.
    pub selector: Vec<Str>,
}

/// The rules of one kind in one version. Every object passed to a method is in that version, and in
/// [canonical form](skeg_schema::Schema::conform).
///
/// The pipeline calls `default`, `prepare`, `validate`, `warn` and `canonicalize` in this order. It
/// does what all kinds share: it validates metadata, keeps `status` out of writes to the object,
/// and keeps everything but `metadata` and `status` out of writes to its status.
pub trait Strategy: Send + Sync {
    /// How the pipeline treats the kind.
    fn traits(&self) -> Traits {
        Traits::DEFAULT
    }

    /// The traits that the rules of a write go by. Only a kind with a feature gate that changes its
    /// name, generation or status needs to implement this.
    fn traits_in(&self, _release: Release) -> Traits {
        self.traits()
    }

    /// Fills in what is unset. It runs after decoding and again before storing, so it must be
    /// idempotent.
    fn default(&self, _object: &mut Value, _release: Release) {}

    /// As [`Self::default`], for an object whose `spec` has its defaults already. A kind with a large
    /// spec and a busy status overrides this to save time.
    fn default_except_spec(&self, object: &mut Value, release: Release) {
        self.default(object, release);
    }

    /// Sets the fields that the server owns, and drops those that this write may not set. Upstream
    /// calls this `PrepareForCreate` and `PrepareForUpdate`.
    fn prepare(&self, _object: &mut Value, _write: &Write<'_>) {}

    /// Whether an update increments `metadata.generation`.
    fn advances_generation(&self, object: &Value, old: &Value) -> bool {
        !content(object).eq(content(old))
    }

    /// Adds everything that is wrong with the object to `errors`, for both creates and updates.
    fn validate(&self, _object: &Value, _write: &Write<'_>, _errors: &mut Errors) {}

    /// Adds warnings about a valid object, which reach the client as `Warning` headers.
    fn warn(&self, _object: &Value, _write: &Write<'_>, _warnings: &mut Vec<Warning>) {}

    /// Brings a valid object into the form in which it is stored.
    fn canonicalize(&self, _object: &mut Value) {}

    /// How some stored objects are changed on their way to a client.
    fn decorator(&self) -> Option<Decorator> {
        None
    }

    /// The fields that a write to `subresource` can own. `None` means the default: everything
    /// except `status` for the object itself, and everything except `spec` for its status.
    fn ownable(&self, _subresource: &str) -> Option<Ownable> {
        None
    }

    /// Like [`Self::ownable`]. Only a kind whose answer differs between releases implements this.
    fn ownable_in(&self, subresource: &str, _release: Release) -> Option<Ownable> {
        self.ownable(subresource)
    }

    /// Returns a reason if the object of this name may never be deleted.
    fn protection(&self, _name: &str) -> Option<&'static str> {
        None
    }

    /// The grace period in seconds, if the kind is deleted gracefully (upstream's
    /// `CheckGracefulDelete`).
    fn grace_period(&self, _object: &Value, _requested: Option<i64>) -> Option<i64> {
        None
    }

    /// Called on the first delete. A kind whose contents must be deleted before it, such as a
    /// Namespace or a CRD, marks the object as terminating and returns true.
    fn begin_termination(&self, _object: &mut Value) -> bool {
        false
    }

    /// Whether something other than `metadata.finalizers` blocks the removal of a deleted object,
    /// as a Namespace's `spec.finalizers` do.
    fn is_held(&self, _object: &Value) -> bool {
        false
    }

    /// Where the fields of the `scale` subresource are, if the kind has one.
    fn scale(&self) -> Option<ScalePaths> {
        None
    }

    /// If a field selector may name `field`, returns its key in [`Self::fields`]. Every kind also
    /// supports `metadata.name` and `metadata.namespace`.
    fn selectable<'a>(&'a self, _field: &'a str) -> Option<&'a str> {
        None
    }

    /// The first version of Kubernetes in which `field` is [selectable](Self::selectable).
    fn selectable_since(&self, _field: &str) -> Minor {
        Minor::OLDEST
    }

    /// The values of the selectable fields. A field that is left out counts as empty.
    fn fields(&self, _object: &Value) -> Vec<(Str, Str)> {
        Vec::new()
    }

    /// The columns that `kubectl get` prints.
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

/// Builds the result of [`Strategy::fields`] from string slices.
pub(crate) fn fields<const N: usize>(fields: [(&str, &str); N]) -> Vec<(Str, Str)> {
    fields
        .into_iter()
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

/// The object's top-level fields other than `metadata` and `status`.
pub(crate) fn content(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    object
        .entries()
        .filter(|(key, _)| !matches!(*key, "metadata" | "status"))
}

/// Resets the field `key` of `object` to its value in `old`, or removes it if `old` lacks it.
pub(crate) fn restore(object: &mut Value, old: &Value, key: &str) {
    match old.get(key) {
        Some(value) => object.set(key, value),
        None => {
            object.remove(key);
        }
    }
}

/// A change that clients see but that is not stored, like the `Decorator` of upstream's registry.
///
/// It names the objects that it applies to by a selectable field, so that the others are still
/// served without being parsed.
#[derive(Clone, Copy)]
pub struct Decorator {
    /// A key of [`Strategy::fields`].
    pub field: &'static str,
    /// The value that the field has in the objects to change.
    pub value: &'static str,
    /// Changes one object.
    pub apply: fn(&mut Value),
}
