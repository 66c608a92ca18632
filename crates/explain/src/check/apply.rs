//! Writes one manifest to the copy, and turns the answer into findings.

use std::sync::Arc;

use itertools::Itertools;
use skeg_object::{Cause, Status, Value, json};
use skeg_registry::{Call, PatchType, Resource, WriteOptions};

use super::{Trial, three_way};
use crate::Manifest;
use crate::report::{Code, Finding, Severity, Subject, listed};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// Others rely on what their controllers do with these.
const FOUNDATIONS: [&str; 2] = ["Namespace", "ResourceQuota"];

/// How manifests become objects.
pub enum Applier {
    /// `kubectl apply`.
    Kubectl,
    /// `kubectl apply --server-side`, under this field manager.
    ServerSide(String),
    Helm,
    /// Takes every field from whoever has it.
    Overriding,
}

impl Applier {
    fn options(&self, force: Option<bool>, is_dry: bool) -> WriteOptions {
        let field_manager = match self {
            Self::Kubectl | Self::Overriding => "kubectl",
            Self::ServerSide(manager) => manager,
            Self::Helm => "helm",
        };
        let dry_run = Vec::from_iter(is_dry.then(|| "All".to_owned()));
        WriteOptions { field_manager: field_manager.to_owned(), force, dry_run, ..WriteOptions::default() }
    }

    /// Whether a conflict is with no other than this tool itself.
    fn is_own(&self, conflict: &Cause) -> bool {
        let own: &[&str] = match self {
            Self::Kubectl => &[
                "kubectl",
                "kubectl-client-side-apply",
                "kubectl-create",
                "kubectl-last-applied",
                "before-first-apply",
            ],
            Self::Helm => &["helm", "before-first-apply"],
            Self::ServerSide(_) | Self::Overriding => &[],
        };
        let is_named = own.iter().any(|manager| conflict.message.contains(&format!("{manager:?}")));
        is_named && !conflict.message.contains("with subresource")
    }
}

/// One manifest on its way.
struct Write<'a> {
    manifest: &'a Manifest,
    object: Value,
    applier: &'a Applier,
    findings: Vec<Finding>,
}

impl<'a> Trial<'a> {
    /// The manifest's object in its namespace.
    pub(super) fn placed(&self, manifest: &Manifest, resource: &Resource) -> Value {
        let mut object = manifest.object.clone();
        match (resource.namespaced, object.namespace()) {
            (true, "") => object.entry("metadata").set("namespace", self.replica.source.namespace.as_str()),
            (true, _) => {}
            (false, _) => drop(object.entry("metadata").remove("namespace")),
        }
        object
    }

    /// `previous` is what the same tool applied before, if the object itself does not keep that.
    pub(super) async fn apply(&mut self, manifest: &'a Manifest, applier: &Applier, previous: Option<&Value>) {
        let Some(resource) = self.resolve(manifest) else { return };
        let mut write = Write { manifest, object: self.placed(manifest, &resource), applier, findings: Vec::new() };
        let subject = Subject::of(&write.object);
        if resource.namespaced && (self.replica.source.is_offline || self.replica.source.unseen.contains("Namespace")) {
            self.ensure_namespace(&subject.namespace).await;
        }
        match write.perform(self.replica.registry(), &resource, previous).await {
            Ok(()) => self.applied.push((subject, manifest)),
            // The copy's own limit, which the report names.
            Err(error) if error.message.starts_with("conversion webhook") => {}
            Err(error) => write.refused(&error),
        }
        self.findings.append(&mut write.findings);
        if FOUNDATIONS.contains(&resource.kind.as_str()) {
            self.rest().await;
        }
    }
}

impl Write<'_> {
    fn note(&mut self, code: Code, field: &str, cause: impl ToString) -> &mut Finding {
        let mut cause = cause.to_string();
        // Decoders and validation quote what they refuse.
        if self.object.kind() == "Secret"
            && !field.starts_with("metadata")
            && field.contains("ata")
            && code == Code::InvalidField
        {
            cause = format!(
                "{field}: its key or value is not valid; a value of data must be base64, and one of stringData a string"
            );
        }
        let finding = Finding::new(code, &self.object, cause).at(self.manifest.place_of(field));
        self.findings.push_mut(finding.fixed_by(code.usual_fix()))
    }

    async fn perform(
        &mut self,
        registry: &skeg_registry::Registry,
        resource: &Arc<Resource>,
        previous: Option<&Value>,
    ) -> Result<(), Status> {
        let subject = Subject::of(&self.object);
        let call = registry.system_to(resource, &subject.namespace, &subject.name)?;
        if !self.conform(&call)? {
            return Ok(());
        }
        let live = if subject.name.is_empty() { None } else { call.find().await? };
        let outcome = match (self.applier, live) {
            (Applier::ServerSide(_) | Applier::Overriding, _) => self.apply_on_server(&call).await,
            (_, Some(live)) => self.patch(&call, &live, previous).await,
            (_, None) => {
                self.record();
                let collection = registry.system_to(resource, &subject.namespace, "")?;
                let outcome = collection.create(self.object.clone().into(), &self.applier.options(None, false)).await;
                collection.take_warnings().into_iter().for_each(|warning| call.warn(warning));
                outcome.map(drop)
            }
        };
        for warning in call.take_warnings().into_iter().filter(|warning| !warning.starts_with("skipped the webhook")) {
            self.note(Code::ApiWarning, warning.split(": ").next().unwrap_or_default(), &warning);
        }
        outcome
    }

    /// Reports and drops what the schema has no place for, so that the rest is checked too. Gives whether it can be.
    fn conform(&mut self, call: &Call<'_>) -> Result<bool, Status> {
        let mut pruned = self.object.clone();
        let unknown = match call.schema()?.conform_request(&mut pruned) {
            Ok(unknown) => unknown,
            Err(error) => {
                self.note(Code::InvalidField, error.path.as_str(), &error);
                return Ok(false);
            }
        };
        let severity = if matches!(self.applier, Applier::Helm) { Severity::Warning } else { Severity::Error };
        for path in &unknown {
            let finding =
                self.note(Code::UnknownField, path.as_str(), format_args!("There is no field {}.", path.as_str()));
            (finding.severity, finding.fix) = (severity, "Check its spelling and its indentation.".to_owned());
        }
        if !unknown.is_empty() {
            self.object = pruned;
        }
        Ok(true)
    }

    /// kubectl keeps a copy of what it applies in the object, where it counts towards the limit on annotations.
    fn record(&mut self) {
        if matches!(self.applier, Applier::Kubectl) {
            let copy = self.object.to_string();
            self.object.entry("metadata").entry("annotations").set(LAST_APPLIED, copy);
        }
    }

    async fn apply_on_server(&mut self, call: &Call<'_>) -> Result<(), Status> {
        if !matches!(self.applier, Applier::Overriding) {
            self.find_conflicts(
                call,
                Severity::Error,
                "Remove it from the manifest, or take it over with --force-conflicts.",
            )
            .await;
        }
        call.patch(PatchType::Apply, self.object.clone().into(), &self.applier.options(Some(true), false))
            .await
            .map(drop)
    }

    async fn patch(&mut self, call: &Call<'_>, live: &Value, previous: Option<&Value>) -> Result<(), Status> {
        let fix = "A client-side apply overwrites it; a server-side one, as Helm 4 makes, is refused. Remove it from the manifest, or stop the other writer.";
        self.find_conflicts(call, Severity::Warning, fix).await;
        let kept = live.annotation(LAST_APPLIED).filter(|_| matches!(self.applier, Applier::Kubectl));
        let kept = kept.and_then(|text| json::parse(text.as_bytes()).ok()).unwrap_or_default();
        self.record();
        let (schema, patch_type) =
            if call.is_custom() { (None, PatchType::Merge) } else { (Some(call.schema()?), PatchType::Strategic) };
        let patch = three_way::patch(schema, previous.unwrap_or(&kept), &self.object);
        call.patch(patch_type, patch.into(), &self.applier.options(None, false)).await.map(drop)
    }

    async fn find_conflicts(&mut self, call: &Call<'_>, severity: Severity, fix: &str) {
        let outcome = call.patch(PatchType::Apply, self.object.clone().into(), &self.applier.options(None, true)).await;
        let causes = outcome.err().and_then(|error| error.details).map(|details| details.causes).unwrap_or_default();
        let conflicts =
            causes.iter().filter(|cause| cause.reason == "FieldManagerConflict" && !self.applier.is_own(cause));
        for (owner, causes) in conflicts.into_group_map_by(|cause| &cause.message).into_iter().sorted_by_key(|it| it.0)
        {
            let (fields, owner) =
                (listed(causes.iter().map(|cause| &cause.field)), owner.trim_start_matches("conflict with "));
            let finding = self.note(
                Code::OwnershipConflict,
                &causes[0].field,
                format_args!("{fields} was set to another value by {owner}."),
            );
            (finding.severity, finding.fix) = (severity, fix.to_owned());
        }
    }

    fn refused(&mut self, error: &Status) {
        let causes = error.details.iter().flat_map(|details| &details.causes).filter(|cause| !cause.field.is_empty());
        let causes = causes
            .filter(|_| error.reason == "Invalid" && Code::of_refusal(&error.message) == Code::Refused)
            .collect_vec();
        if causes.is_empty() {
            let why = error.message.split_once(" is forbidden: ").map_or(error.message.as_str(), |(_, why)| why);
            let is_secret = self.object.kind() == "Secret" && matches!(error.code, 400 | 500);
            self.note(Code::of_refusal(why), "kind", if is_secret { "The server cannot decode it." } else { why });
        }
        for Cause { field, message, .. } in causes {
            let is_immutable =
                ["immutable", "may not change", "are forbidden", "cannot change"].iter().any(|it| message.contains(it));
            let (code, message) =
                (if is_immutable { Code::ImmutableField } else { Code::InvalidField }, shortened(message));
            let fix = format!(
                "Keep the value that it has, or make it anew after {}",
                Subject::of(&self.object).kubectl("delete")
            );
            let finding = self.note(code, field, format_args!("{field}: {message}"));
            finding.fix = if is_immutable { fix } else { String::new() };
        }
    }
}

/// Keeps both ends of a message that quotes a whole template.
fn shortened(message: &str) -> String {
    const END_BYTES: usize = 160;
    match message.len() > 3 * END_BYTES {
        true => format!(
            "{} … {}",
            &message[..message.floor_char_boundary(END_BYTES)],
            &message[message.floor_char_boundary(message.len() - END_BYTES)..]
        ),
        false => message.to_owned(),
    }
}
