//! Who in a pod breaks a control, and how a message names them.

use std::collections::BTreeSet;
use std::fmt;

use skeg_schema::api::core::v1::Container;

/// Shown as `container "a"`, `containers "a", "b"`, `pod` or `pod and container "a"`.
pub(super) struct Culprits<'a> {
    includes_pod: bool,
    containers: Vec<&'a str>,
    /// What they have set that they must not.
    pub values: BTreeSet<String>,
}

impl<'a> Culprits<'a> {
    /// `None` if neither the pod nor any container has a fault.
    pub(super) fn among(
        faults_of_pod: Vec<String>,
        containers: impl Iterator<Item = Container<'a>>,
        faults_of: impl Fn(Container<'a>) -> Vec<String>,
    ) -> Option<Self> {
        let includes_pod = !faults_of_pod.is_empty();
        let mut culprits = Self {
            includes_pod,
            containers: Vec::new(),
            values: BTreeSet::from_iter(faults_of_pod),
        };
        for container in containers {
            let faults = faults_of(container);
            if !faults.is_empty() {
                culprits.containers.push(container.name().get());
                culprits.values.extend(faults);
            }
        }
        (!culprits.values.is_empty()).then_some(culprits)
    }

    pub(super) fn verb(&self) -> &'static str {
        if self.containers.len() == 1 {
            "uses"
        } else {
            "use"
        }
    }

    /// What the values are called.
    pub(super) fn noun(&self, singular: &str) -> String {
        inflected(singular, self.values.len())
    }
}

impl fmt::Display for Culprits<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.includes_pod, self.containers.is_empty()) {
            (_, true) => f.write_str("pod"),
            (true, false) => write!(f, "pod and {}", named("container", &self.containers)),
            (false, false) => f.write_str(&named("container", &self.containers)),
        }
    }
}

fn inflected(singular: &str, count: usize) -> String {
    if count == 1 {
        singular.to_owned()
    } else {
        format!("{singular}s")
    }
}

/// Such as `volumes "a", "b"`.
pub(super) fn named(singular: &str, names: &[&str]) -> String {
    format!("{} {}", inflected(singular, names.len()), quoted(names))
}

pub(super) fn quoted<T: AsRef<str>>(texts: impl IntoIterator<Item = T>) -> String {
    texts
        .into_iter()
        .map(|text| format!("{:?}", text.as_ref()))
        .collect::<Vec<_>>()
        .join(", ")
}
