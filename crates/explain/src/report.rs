//! What a command has to say: its findings, the changes that it saw, and what it could not see.
//!
//! The commands fill in a [`Report`], and the command line passes it through a [`Gate`] and prints it.

mod codes;
mod commands;
mod gate;
mod json;
mod markdown;
mod plan;
mod sarif;
mod scope;
mod text;

use std::fmt;

use itertools::Itertools;
use skeg_client::Resource;
use skeg_object::{Refusal, Str, Value, split_api_version};

pub(crate) use self::codes::{Code, Severity};
pub(crate) use self::commands::Commands;
pub(crate) use self::gate::{Excuse, is_ignored_by};
pub use self::gate::{FailOn, Gate};
pub(crate) use self::plan::{Action, Availability, Change, FieldChange, in_words};
pub(crate) use self::scope::Scope;

/// How many names a sentence lists.
const MAX_LISTED: usize = 5;
/// How much is kept of each end of a long message, such as one that quotes a whole pod template.
const END_BYTES: usize = 160;
/// What stands for the middle of a shortened message.
pub(crate) const CUT_MARK: &str = " … ";

/// The result of `why`, `doctor`, `check` or `rehearse`.
#[derive(Default)]
pub struct Report {
    pub(crate) findings: Vec<Finding>,
    /// The findings that the user has set aside.
    pub(crate) ignored: Vec<(Finding, Excuse)>,
    /// The plan of `check` or `rehearse`.
    pub(crate) changes: Vec<Change>,
    pub(crate) availability: Vec<Availability>,
    /// Whether the plan is printed with every field that differs.
    pub shows_fields: bool,
    /// The answer of `rehearse --spare-nodes`.
    pub(crate) spare_nodes: Option<usize>,
    /// What could not be seen or checked. With any gap, the verdict is partial.
    pub(crate) gaps: Vec<String>,
    /// Remarks that do not affect the verdict.
    pub(crate) notes: Vec<String>,
    pub(crate) scope: Scope,
}

impl Report {
    /// Removes repeated findings, and puts errors before warnings.
    pub(crate) fn sorted(mut self) -> Self {
        let findings = self.findings.into_iter();
        self.findings = findings
            .unique_by(|finding| (finding.code, finding.object.clone(), finding.cause.clone()))
            .sorted_by_key(|finding| finding.severity)
            .collect();
        self
    }
}

/// One problem with one object.
#[derive(Clone, Debug)]
pub(crate) struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub object: ObjectRef,
    /// The object's controller, that one's controller, and so on.
    pub owners: Vec<ObjectRef>,
    /// The line of the manifest, if the object comes from one.
    pub location: Option<Location>,
    /// What is wrong, as a sentence in which "it" is the object.
    pub cause: String,
    pub evidence: Vec<String>,
    /// What to do about it, or empty.
    pub fix: String,
    /// Set where a command has to tell this finding from others of its code. It is not printed.
    pub basis: Option<Basis>,
    /// Whether the object or one of its owners has an annotation that ignores this code.
    pub is_ignored: bool,
}

/// What a finding rests on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Basis {
    /// It only follows from pods that are not ready, or that have no node to run on.
    UnreadyPods,
    /// The copy refused pods because of its own limit. The source might admit them.
    PodLimit,
    /// PodSecurity admission warned of a pod template.
    PodSecurityWarning,
    /// A LimitRange of the object's namespace is behind a refusal.
    LimitRange,
    /// A pod cannot start without this Secret or ConfigMap.
    MissingObject(ObjectRef),
}

impl Basis {
    pub(crate) fn of_refusal(refusal: Option<Refusal>) -> Option<Self> {
        match refusal? {
            Refusal::PodLimit => Some(Self::PodLimit),
            Refusal::LimitRange => Some(Self::LimitRange),
            _ => None,
        }
    }
}

impl Finding {
    /// A finding with its code's usual severity. `World::finding` also fills in the owners.
    pub(crate) fn new(code: Code, object: &Value, cause: impl fmt::Display) -> Self {
        Self {
            code,
            severity: code.severity(),
            object: ObjectRef::of(object),
            owners: Vec::new(),
            location: None,
            cause: cause.to_string(),
            evidence: Vec::new(),
            fix: String::new(),
            basis: None,
            is_ignored: is_ignored_by(object, code),
        }
    }

    /// Adds lines of evidence, but no empty ones.
    pub(crate) fn with_evidence<T: ToString>(mut self, lines: impl IntoIterator<Item = T>) -> Self {
        let lines = lines.into_iter().map(|line| line.to_string());
        self.evidence.extend(lines.filter(|line| !line.is_empty()));
        self
    }

    pub(crate) fn with_fix(mut self, fix: impl fmt::Display) -> Self {
        self.fix = fix.to_string();
        self
    }

    pub(crate) fn with_severity(mut self, severity: Severity) -> Self {
        self.severity = severity;
        self
    }

    pub(crate) fn with_basis(mut self, basis: Option<Basis>) -> Self {
        self.basis = basis;
        self
    }

    pub(crate) fn at(mut self, location: Location) -> Self {
        self.location = Some(location);
        self
    }

    /// Whether a request was refused because a webhook is down.
    pub(crate) fn is_webhook_outage(&self) -> bool {
        self.code == Code::WebhookFailsClosed
    }

    /// The topmost owner, such as a pod's Deployment, or else the object itself.
    pub(crate) fn root(&self) -> &ObjectRef {
        self.owners.last().unwrap_or(&self.object)
    }
}

/// Keeps one finding for all pods of one owner that have the same code, and says in its evidence
/// how many more there are.
pub(crate) fn fold_sibling_pods(findings: Vec<Finding>) -> Vec<Finding> {
    fn group(finding: &Finding) -> (Code, &ObjectRef, Option<&str>) {
        if finding.object.kind == "Pod" {
            (finding.code, finding.root(), None)
        } else {
            (finding.code, &finding.object, Some(&finding.cause))
        }
    }

    let distinct = findings
        .iter()
        .unique_by(|finding| (finding.code, &finding.object, &finding.cause));
    let counts = distinct.map(group).counts();
    let mut folded = Vec::new();
    for first in findings.iter().unique_by(|finding| group(finding)) {
        let mut finding = first.clone();
        let others = counts[&group(first)] - 1;
        if others > 0 {
            let others = counted(others, "more pod");
            let line = format!("The same goes for {others} of {}.", first.root());
            finding.evidence.push(line);
        }
        folded.push(finding);
    }
    folded
}

/// Names an object. It is printed as `Deployment shop/web`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ObjectRef {
    pub group: Str,
    pub kind: Str,
    pub namespace: Str,
    pub name: Str,
}

impl ObjectRef {
    pub(crate) fn named(resource: &Resource, namespace: &str, name: &str) -> Self {
        Self {
            group: resource.group().into(),
            kind: resource.kind.clone(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub(crate) fn of(object: &Value) -> Self {
        let (group, _) = split_api_version(object.api_version());
        Self {
            group: group.into(),
            kind: object.kind().into(),
            namespace: object.namespace().into(),
            name: object.name().into(),
        }
    }
}

impl From<&Value> for ObjectRef {
    fn from(object: &Value) -> Self {
        Self::of(object)
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}

/// A line of a file.
#[derive(Clone, Debug)]
pub(crate) struct Location {
    pub file: String,
    pub line: usize,
    /// Whether the file is a Helm template or a kustomization, and the line is counted in what was
    /// rendered from it.
    pub is_rendered: bool,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)?;
        if self.is_rendered {
            f.write_str(" (as rendered)")?;
        }
        Ok(())
    }
}

/// Quotes a text so that a shell takes it as one word.
pub(crate) fn shell_quoted(word: &str) -> String {
    // Quoting fails only on a NUL byte, which is allowed here.
    let quoter = shlex::Quoter::new().allow_nul(true);
    quoter.quote(word).unwrap_or_default().into_owned()
}

/// A list for a sentence, such as `a, b, c, d, e and 7 more`.
pub(crate) fn listed<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let first = items.by_ref().take(MAX_LISTED).join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// A number with its noun, such as `1 pod` or `2 pods`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Cuts the middle out of a long message.
pub(crate) fn shortened(message: &str) -> String {
    if message.len() <= 3 * END_BYTES {
        return message.to_owned();
    }
    let head = &message[..message.floor_char_boundary(END_BYTES)];
    let tail = &message[message.floor_char_boundary(message.len() - END_BYTES)..];
    format!("{head}{CUT_MARK}{tail}")
}
