//! What identifies an object of any kind: its `apiVersion`, its `kind` and the common fields of its
//! `metadata`.

use std::fmt;

use crate::{Str, Value};

/// Splits `apps/v1` into its group and version. The core group is empty.
pub fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

/// The `apiVersion` of a group and version.
pub fn join_api_version(group: &str, version: &str) -> Str {
    if group.is_empty() {
        version.into()
    } else {
        compact_str::format_compact!("{group}/{version}")
    }
}

/// Upstream's `GroupResource` or `GroupKind`. It displays as `deployments.apps` or
/// `Deployment.apps`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GroupName<'a> {
    /// The API group, which is empty for the core group.
    pub group: &'a str,
    /// The resource's plural name, or the kind.
    pub name: &'a str,
}

impl<'a> GroupName<'a> {
    /// Pairs a group with a resource or kind.
    pub const fn new(group: &'a str, name: &'a str) -> Self {
        Self { group, name }
    }
}

impl fmt::Display for GroupName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.group.is_empty() {
            f.write_str(self.name)
        } else {
            write!(f, "{}.{}", self.name, self.group)
        }
    }
}

/// Shortcuts to the fields that every object has. A missing string reads as empty.
impl Value {
    /// The object's `apiVersion`.
    pub fn api_version(&self) -> &str {
        self["apiVersion"].text()
    }

    /// The object's `kind`.
    pub fn kind(&self) -> &str {
        self["kind"].text()
    }

    /// The object's `metadata.name`.
    pub fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    /// The object's `metadata.namespace`.
    pub fn namespace(&self) -> &str {
        self["metadata"]["namespace"].text()
    }

    /// The object's `metadata.uid`.
    pub fn uid(&self) -> &str {
        self["metadata"]["uid"].text()
    }

    /// The object's `metadata.resourceVersion`.
    pub fn resource_version(&self) -> &str {
        self["metadata"]["resourceVersion"].text()
    }

    /// The value of one of the object's labels.
    pub fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    /// The value of one of the object's annotations.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }
}
