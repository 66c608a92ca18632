//! What a command has to say.

mod codes;
mod json;
mod text;

use std::fmt;

use itertools::Itertools;
use skeg_object::{Str, Value, split_api_version};

pub(crate) use self::codes::{Code, Severity};

/// How many names a sentence lists.
const MAX_LISTED: usize = 5;

#[derive(Default)]
pub struct Report {
    pub(crate) findings: Vec<Finding>,
    pub(crate) changes: Vec<Change>,
    /// What could not be seen. With any, the verdict is partial.
    pub(crate) gaps: Vec<String>,
    pub(crate) notes: Vec<String>,
}

impl Report {
    pub fn is_clean(&self) -> bool {
        self.findings.is_empty()
    }

    /// Worst first, and each once.
    pub(crate) fn tidied(mut self) -> Self {
        let findings = self
            .findings
            .into_iter()
            .unique_by(|it| (it.code, it.subject.clone(), it.cause.clone()));
        self.findings = findings.sorted_by_key(|finding| finding.severity).collect();
        self
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub subject: Subject,
    /// The subject's controller, that one's controller, and so on.
    pub owners: Vec<Subject>,
    pub place: Option<Place>,
    pub cause: String,
    pub evidence: Vec<String>,
    pub fix: String,
    /// Whether it only follows from pods that are not ready, or that have no node to run on.
    pub rests_on_pods: bool,
}

impl Finding {
    pub(crate) fn new(code: Code, object: &Value, cause: impl fmt::Display) -> Self {
        let (owners, place, evidence, fix, rests_on_pods) = Default::default();
        let severity = code.severity();
        let subject = Subject::of(object);
        Self {
            code,
            severity,
            subject,
            owners,
            place,
            cause: cause.to_string(),
            evidence,
            fix,
            rests_on_pods,
        }
    }

    pub(crate) fn shown_by<T: ToString>(mut self, evidence: impl IntoIterator<Item = T>) -> Self {
        self.evidence.extend(
            evidence
                .into_iter()
                .map(|line| line.to_string())
                .filter(|line| !line.is_empty()),
        );
        self
    }

    pub(crate) fn fixed_by(self, fix: impl fmt::Display) -> Self {
        Self {
            fix: fix.to_string(),
            ..self
        }
    }

    pub(crate) fn weighing(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    pub(crate) fn at(self, place: Place) -> Self {
        Self {
            place: Some(place),
            ..self
        }
    }

    /// The last of its owners, or else its subject.
    pub(crate) fn root(&self) -> &Subject {
        self.owners.last().unwrap_or(&self.subject)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Subject {
    pub group: Str,
    pub kind: Str,
    pub namespace: Str,
    pub name: Str,
}

impl Subject {
    pub(crate) fn of(object: &Value) -> Self {
        let group = split_api_version(object.api_version()).0.into();
        let kind = object.kind().into();
        Self {
            group,
            kind,
            namespace: object.namespace().into(),
            name: object.name().into(),
        }
    }

    /// Such as `kubectl -n shop edit deployment/web`.
    pub(crate) fn kubectl(&self, verb: &str) -> String {
        let scope = if self.namespace.is_empty() {
            String::new()
        } else {
            format!(" -n {}", quoted(&self.namespace))
        };
        let is_built_in = !self.group.contains('.') || self.group.ends_with(".k8s.io");
        let kind = if is_built_in {
            self.kind.to_string()
        } else {
            format!("{}.{}", self.kind, self.group)
        };
        format!(
            "kubectl{scope} {verb} {}",
            quoted(&format!("{}/{}", kind.to_lowercase(), self.name))
        )
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub file: String,
    pub line: usize,
    /// Whether the line counts in what Helm made of the file.
    pub is_rendered: bool,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}:{}{}",
            self.file,
            self.line,
            if self.is_rendered {
                " (as rendered)"
            } else {
                ""
            }
        )
    }
}

/// One thing that a rehearsed command led to.
pub(crate) struct Change {
    pub action: Action,
    pub subject: Subject,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Action {
    Created,
    Changed,
    Deleted,
    Replaced,
    Moved,
    Evicted,
    Pending,
}

impl Action {
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// One word for a shell.
pub(crate) fn quoted(word: &str) -> String {
    shlex::Quoter::new()
        .allow_nul(true)
        .quote(word)
        .unwrap_or_default()
        .into_owned()
}

/// Such as `a, b, c, d, e and 7 more`.
pub(crate) fn listed<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let first = items.by_ref().take(MAX_LISTED).join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// Such as `1 pod` or `2 pods`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
