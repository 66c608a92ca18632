//! Decides which findings count, and whether they fail the command: `--ignore`, `--baseline`,
//! `--fail-on`, and the annotation with which an object ignores a code.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use skeg_object::{Value, json};

use super::codes::CODES;
use super::{Code, Finding, ObjectRef, Report, Severity};

/// Its value is codes with commas between them.
const IGNORE_ANNOTATION: &str = "skeg.dev/ignore";

pub(crate) fn is_ignored_by(object: &Value, code: Code) -> bool {
    let codes = object.annotation(IGNORE_ANNOTATION).unwrap_or_default();
    codes.split(',').any(|name| name.trim() == code.name())
}

/// The least that makes a command fail.
#[derive(Clone, Copy)]
pub enum FailOn {
    /// Any finding.
    Warning,
    /// A finding that is an error.
    Error,
    /// No finding does.
    Never,
}

/// Why a finding does not count.
#[derive(Clone, Copy)]
pub(crate) enum Excuse {
    Flag,
    Annotation,
    Baseline,
}

impl Excuse {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Flag => "flag",
            Self::Annotation => "annotation",
            Self::Baseline => "baseline",
        }
    }
}

/// What the user has said about findings.
pub struct Gate {
    fail_on: FailOn,
    ignored_codes: Vec<String>,
    baseline: Vec<Known>,
}

/// A finding of an earlier report.
struct Known {
    code: String,
    severity: String,
    /// A pod has another name in each run, so this is its topmost owner.
    root: ObjectRef,
    cause: String,
    evidence: Vec<String>,
}

impl Known {
    fn of(finding: &Value) -> Self {
        let root = finding["owners"]
            .items()
            .last()
            .unwrap_or(&finding["object"]);
        let evidence = finding["evidence"].items().iter();
        Self {
            code: finding["code"].text().to_owned(),
            severity: finding["severity"].text().to_owned(),
            root: ObjectRef {
                group: root["group"].text().into(),
                kind: root["kind"].text().into(),
                namespace: root["namespace"].text().into(),
                name: root["name"].text().into(),
            },
            cause: finding["cause"].text().to_owned(),
            evidence: evidence.map(|line| line.text().to_owned()).collect(),
        }
    }

    /// A warning that has become an error is new.
    fn resembles(&self, finding: &Finding) -> bool {
        let is_worse =
            finding.severity == Severity::Error && self.severity != Severity::Error.name();
        // These findings say only in their evidence what has failed.
        let needs_evidence = matches!(finding.code, Code::SyncFailed | Code::HelmFailed);
        self.code == finding.code.name()
            && self.root == *finding.root()
            && !is_worse
            && says_the_same(&self.cause, &finding.cause)
            && (!needs_evidence
                || says_the_same(&self.evidence.join(" "), &finding.evidence.join(" ")))
    }
}

/// Whether two sentences differ only in what changes from run to run: counts, times, generated
/// names, and plurals.
fn says_the_same(one: &str, other: &str) -> bool {
    fn lasting_words(text: &str) -> impl Iterator<Item = &str> {
        let is_field = |word: &str| word.contains('[');
        let varies = |word: &str| word.contains(|c: char| c.is_ascii_digit() || c == '-');
        let words = text.split_whitespace();
        let lasting = words.filter(move |word| is_field(word) || !varies(word));
        lasting.map(|word| word.trim_end_matches(['.', ',', 's']))
    }
    lasting_words(one).eq(lasting_words(other))
}

impl Gate {
    /// `baseline` is a file with an earlier report in JSON. Fails for a code that does not exist.
    pub fn new(
        fail_on: FailOn,
        ignored_codes: Vec<String>,
        baseline: Option<&Path>,
    ) -> Result<Self> {
        for code in &ignored_codes {
            let exists = CODES.iter().any(|(name, _)| name == code);
            ensure!(exists, "--ignore: no finding has the code {code:?}");
        }
        let read = |file: &Path| read_baseline(file).with_context(|| file.display().to_string());
        let baseline = baseline
            .map(read)
            .transpose()
            .map_err(|error| anyhow::anyhow!("--baseline {error:#}"))?;
        Ok(Self {
            fail_on,
            ignored_codes,
            baseline: baseline.unwrap_or_default(),
        })
    }

    /// Sets aside the findings that do not count. Returns whether the report passes without them.
    pub fn pass(mut self, report: &mut Report) -> bool {
        report.set_aside(Excuse::Annotation, |finding| finding.is_ignored);
        report.set_aside(Excuse::Flag, |finding| {
            self.ignored_codes
                .iter()
                .any(|code| code == finding.code.name())
        });
        // Each known finding excuses only one, and those whose causes are exactly the same go first.
        for needs_same_cause in [true, false] {
            report.set_aside(Excuse::Baseline, |finding| {
                let position = self.baseline.iter().position(|known| {
                    known.resembles(finding) && (!needs_same_cause || known.cause == finding.cause)
                });
                position
                    .map(|index| self.baseline.swap_remove(index))
                    .is_some()
            });
        }
        let mut findings = report.findings.iter();
        match self.fail_on {
            FailOn::Warning => report.findings.is_empty(),
            FailOn::Error => findings.all(|finding| finding.severity != Severity::Error),
            FailOn::Never => true,
        }
    }
}

impl Report {
    fn set_aside(&mut self, excuse: Excuse, mut is_excused: impl FnMut(&Finding) -> bool) {
        let excused = self.findings.extract_if(.., |finding| is_excused(finding));
        self.ignored
            .extend(excused.map(|finding| (finding, excuse)));
    }
}

/// What the earlier report had ignored is known too, so a baseline can be renewed from a run that
/// used one.
fn read_baseline(file: &Path) -> Result<Vec<Known>> {
    let bytes = std::fs::read(file)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let not_a_report = "it is not the output of -o json";
    let report = json::parse(text.as_bytes()).context(not_a_report)?;
    ensure!(matches!(report["findings"], Value::List(_)), not_a_report);
    let ignored = report["ignored"].items().iter();
    let ignored = ignored.filter(|finding| finding["ignoredBy"] == Excuse::Baseline.name());
    Ok(report["findings"]
        .items()
        .iter()
        .chain(ignored)
        .map(Known::of)
        .collect())
}
