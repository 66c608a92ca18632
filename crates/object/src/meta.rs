//! What identifies an object, whatever its kind.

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

/// A resource or a kind within its group, shown as `deployments.apps` or `Deployment.apps`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GroupName<'a> {
    pub group: &'a str,
    pub name: &'a str,
}

impl<'a> GroupName<'a> {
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

/// Each is empty if the object does not have it.
impl Value {
    pub fn api_version(&self) -> &str {
        self["apiVersion"].text()
    }

    pub fn kind(&self) -> &str {
        self["kind"].text()
    }

    pub fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    pub fn namespace(&self) -> &str {
        self["metadata"]["namespace"].text()
    }

    pub fn uid(&self) -> &str {
        self["metadata"]["uid"].text()
    }

    pub fn resource_version(&self) -> &str {
        self["metadata"]["resourceVersion"].text()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }
}
