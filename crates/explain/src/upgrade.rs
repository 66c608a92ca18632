//! What stands between a cluster and a newer Kubernetes, for a `--kubernetes-version` above its own.
//!
//! Each object is put to the defaults, the validation and the warnings of both releases, and what
//! differs is reported. So there is no list of changes to keep up to date.

use itertools::Itertools;
use skeg_client::resources::{NODES, SECRETS};
use skeg_kinds::Write;
use skeg_object::{Errors, Value};
use skeg_release::{Minor, Release};
use skeg_schema::api::core::v1::Node;
use skeg_schema::builtin;
use skeg_schema::yaml::AliasBudget;

use crate::helm_record::{Revision, status_of};
use crate::objects::{controller_of, is_workload, metadata};
use crate::removed_apis::Removal;
use crate::report::{Code, Finding, ObjectRef, Severity};
use crate::source::minor_of;
use crate::{fields, manifests};

/// A kubelet may be this many releases older than the API server.
const MAX_KUBELET_SKEW: u8 = 3;

/// The step from the source's release to a newer one.
pub(crate) struct Upgrade {
    /// The source's own release, which may be older than any that Skeg knows.
    from: u8,
    to: Release,
}

/// What an upgrade would run into.
#[derive(Default)]
pub(crate) struct Obstacles {
    pub findings: Vec<Finding>,
    pub gaps: Vec<String>,
}

impl Upgrade {
    /// There is none unless `to` is newer.
    pub(crate) fn between(from: u8, to: Release) -> Option<Self> {
        (from < to.minor().number()).then_some(Self { from, to })
    }

    /// `objects` are the source's, as it has served them.
    pub(crate) fn obstacles(&self, objects: &[Value]) -> Obstacles {
        let mut obstacles = Obstacles::default();
        if Minor::from_number(self.from).is_none() {
            let oldest = Minor::OLDEST;
            obstacles.gaps.push(format!(
                "Changes to validation and defaults before Kubernetes {oldest} were not compared."
            ));
        }
        for object in objects {
            obstacles.findings.extend(self.old_kubelet(object));
            obstacles.findings.extend(self.outdated_managers(object));
            // What a controller makes from a template has the faults of that template.
            if controller_of(object).is_none() {
                obstacles.findings.extend(self.new_objections(object));
            }
            if object.label("owner") == Some("helm") && status_of(object) == "deployed" {
                match self.outdated_release(object) {
                    Ok(findings) => obstacles.findings.extend(findings),
                    Err(error) => obstacles.gaps.push(format!("Skeg {error}.")),
                }
            }
        }
        obstacles
    }

    fn target(&self) -> u8 {
        self.to.minor().number()
    }

    fn old_kubelet(&self, object: &Value) -> Option<Finding> {
        if object.kind() != NODES.kind {
            return None;
        }
        let version = Node::of(object)
            .status()
            .node_info()
            .kubelet_version()
            .get();
        let oldest = self.target() - MAX_KUBELET_SKEW;
        minor_of(version).filter(|minor| *minor < oldest)?;
        let cause = format!(
            "Its kubelet is {version}, and Kubernetes {} supports none before 1.{oldest}.",
            self.to.minor()
        );
        Some(
            Finding::new(Code::KubeletTooOld, object, cause)
                .with_fix("Upgrade or replace this node first."),
        )
    }

    /// The programs that last wrote an object through an API version that is going.
    fn outdated_managers(&self, object: &Value) -> Vec<Finding> {
        let mut findings = Vec::new();
        for entry in metadata(object).managed_fields() {
            // An entry can outlast its API version, and then tells of a program that has moved on.
            if let Some(removal) = Removal::of(entry.api_version().get(), object.kind())
                && self.from < removal.minor
                && removal.deprecated <= self.target()
            {
                let evidence = format!("{} writes it in that version.", entry.manager().get());
                findings.push(
                    removal
                        .finding(object, self.target())
                        .with_evidence([evidence]),
                );
            }
        }
        findings
    }

    /// The findings are about the record, as its manifests are in no file.
    fn outdated_release(&self, record: &Value) -> anyhow::Result<Vec<Finding>> {
        let revision = Revision::read(record)?;
        let mut findings = Vec::new();
        for manifest in manifests::parse(
            record.name(),
            revision.manifest().as_bytes(),
            &AliasBudget::default(),
        )? {
            let object = &manifest.object;
            if let Some(removal) = Removal::of(object.api_version(), object.kind())
                && removal.deprecated <= self.target()
            {
                let evidence = format!(
                    "The release has {} in that version, and Helm cannot upgrade what it cannot read.",
                    object.name()
                );
                let fix = "Upgrade the release first, to a chart that uses a newer API version.";
                findings.push(
                    removal
                        .finding(record, self.target())
                        .with_evidence([evidence])
                        .with_fix(fix),
                );
            }
        }
        Ok(findings)
    }

    /// What the new release has against a built-in object, and the old one has not.
    fn new_objections(&self, object: &Value) -> Vec<Finding> {
        // The message about a Secret could quote its data.
        if builtin::by_kind(object.api_version(), object.kind()).is_none()
            || object.kind() == SECRETS.kind
        {
            return Vec::new();
        }
        let old = Judgement::of(object, Release::of(Minor::nearest_to(self.from)));
        let new = Judgement::of(object, self.to);
        let minor = self.to.minor();
        let mut findings = Vec::new();
        for error in new
            .errors
            .iter()
            .filter(|error| !old.errors.contains(error))
        {
            let (severity, effect) = if is_workload(&ObjectRef::of(object)) {
                (
                    Severity::Error,
                    "Its pods run on, but new ones may be refused.",
                )
            } else {
                (
                    Severity::Warning,
                    "It stays as it is, but could not be created again.",
                )
            };
            let finding = Finding::new(
                Code::InvalidField,
                object,
                format_args!("Kubernetes {minor} refuses {error}"),
            );
            findings.push(finding.with_severity(severity).with_evidence([effect]));
        }
        for warning in new
            .warnings
            .iter()
            .filter(|warning| !old.warnings.contains(warning))
        {
            findings.push(Finding::new(
                Code::ApiWarning,
                object,
                format_args!("Kubernetes {minor} warns: {warning}"),
            ));
        }
        let mut changed = fields::between(&old.defaulted, &new.defaulted);
        // A new switch that is off changes nothing.
        changed.retain(|field| !(field.old.is_null() && field.new == Value::Bool(false)));
        if !changed.is_empty() {
            let cause = format!(
                "Kubernetes {minor} gives it other defaults: {}",
                fields::summary(&changed)
            );
            findings.push(
                Finding::new(Code::DefaultChanged, object, cause)
                    .with_fix("Set those fields, if they matter."),
            );
        }
        findings
    }
}

/// What one release would make of an object, if it were created.
struct Judgement {
    defaulted: Value,
    errors: Vec<String>,
    warnings: Vec<String>,
}

impl Judgement {
    fn of(object: &Value, release: Release) -> Self {
        let strategy = skeg_kinds::strategy(object.api_version(), object.kind());
        let write = Write::create(release);
        let mut defaulted = object.clone();
        strategy.default(&mut defaulted, release);
        let mut errors = Errors::new();
        strategy.validate(&defaulted, &write, &mut errors);
        let mut warnings = Vec::new();
        strategy.warn(&defaulted, &write, &mut warnings);
        Self {
            errors: errors
                .iter()
                .map(|error| format!("{}: {}", error.field(), error.body()))
                .collect_vec(),
            warnings: warnings
                .into_iter()
                .map(|warning| warning.text.to_string())
                .collect(),
            defaulted,
        }
    }
}
