//! The parts of a pod that break a control, and how upstream's messages name them.

use std::collections::BTreeSet;
use std::fmt;

use skeg_schema::api::core::v1::Container;

/// The pod itself or some of its containers. They are printed as `container "a"`,
/// `containers "a", "b"`, `pod` or `pod and container "a"`.
pub(super) struct Culprits<'a> {
    includes_pod: bool,
    containers: Vec<&'a str>,
    /// The forbidden values that they have set.
    pub values: BTreeSet<String>,
}

impl<'a> Culprits<'a> {
    /// Gathers the faults of a pod and of its containers. Returns `None` if there are none.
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

    /// "uses" or "use", to agree with the containers.
    pub(super) fn verb(&self) -> &'static str {
        if self.containers.len() == 1 {
            "uses"
        } else {
            "use"
        }
    }

    /// A noun for the values, in the plural if there are several.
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

/// A noun with its names, such as `volumes "a", "b"`.
pub(super) fn named(singular: &str, names: &[&str]) -> String {
    format!("{} {}", inflected(singular, names.len()), quoted(names))
}

/// A list such as `"a", "b"`.
pub(super) fn quoted<T: AsRef<str>>(texts: impl IntoIterator<Item = T>) -> String {
    texts
        .into_iter()
        .map(|text| format!("{:?}", text.as_ref()))
        .collect::<Vec<_>>()
        .join(", ")
}
