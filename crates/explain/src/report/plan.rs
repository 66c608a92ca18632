//! The plan: what a change does to each object, and how many ready pods are left on the way.

use std::fmt;
use std::time::Duration;

use skeg_object::Value;

use super::ObjectRef;

/// One thing that a change leads to.
pub(crate) struct Change {
    pub action: Action,
    pub object: ObjectRef,
    pub detail: String,
    /// Empty for a pod that a controller has made, and for a deleted object.
    pub fields: Vec<FieldChange>,
}

impl Change {
    pub(crate) fn new(action: Action, object: &Value, detail: impl Into<String>) -> Self {
        Self {
            action,
            object: ObjectRef::of(object),
            detail: detail.into(),
            fields: Vec::new(),
        }
    }

    pub(crate) fn with_fields(mut self, fields: Vec<FieldChange>) -> Self {
        self.fields = fields;
        self
    }
}

/// What happened to an object. A report lists its changes in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Action {
    Created,
    Changed,
    Deleted,
    /// It was deleted and created anew, or is a pod whose replacement has a node.
    Replaced,
    /// A pod was evicted or preempted, and its replacement has another node.
    Moved,
    /// A pod was evicted or preempted, and no replacement runs on another node.
    Evicted,
    /// A new pod has no node.
    Pending,
}

impl Action {
    pub(super) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// A field that differs. A value is null where the field is not set.
pub(crate) struct FieldChange {
    pub path: String,
    pub old: Value,
    pub new: Value,
}

impl fmt::Display for FieldChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |value: &Value| match value {
            Value::Null => "unset".to_owned(),
            Value::Str(text) => format!("{:?}", text.as_str()),
            value => value.to_string(),
        };
        write!(
            f,
            "{} {} → {}",
            self.path,
            shown(&self.old),
            shown(&self.new)
        )
    }
}

/// The ready pods of a workload or a Service, before, during and after a change.
#[derive(Clone)]
pub(crate) struct Availability {
    pub object: ObjectRef,
    pub before: usize,
    pub lowest: usize,
    pub after: usize,
    /// For how long it has none, in cluster time, unless that is for good.
    pub downtime: Option<Duration>,
}

/// A length of time such as `5m 50s`.
pub(crate) fn in_words(time: Duration) -> String {
    match (time.as_secs() / 60, time.as_secs() % 60) {
        (0, seconds) => format!("{seconds}s"),
        (minutes, 0) => format!("{minutes}m"),
        (minutes, seconds) => format!("{minutes}m {seconds}s"),
    }
}
