//! Writes one manifest to the copy, as kubectl or Helm would.

use std::sync::Arc;

use itertools::Itertools;
use skeg_client::resources::{NAMESPACES, SERVICE_CIDRS, SERVICES};
use skeg_object::{Cause, Status, Value, json};
use skeg_registry::{Call, PatchType, Registry, Resource, WriteOptions};

use super::answers::Sent;
use super::{Trial, three_way};
use crate::Manifest;
use crate::report::{Code, Finding, Severity, Subject, listed};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// Others rely on what their controllers do with these.
const FOUNDATIONS: [&str; 2] = ["Namespace", "ResourceQuota"];
/// The fields of a Service that only its cluster's ranges can judge.
const ADDRESS_FIELDS: [&str; 4] = ["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"];

/// How manifests become objects.
pub enum Applier {
    /// `kubectl apply`.
    Kubectl,
    /// Server-side apply, under this field manager.
    ServerSide(String),
    /// Helm's own patches, which are all that it had before version 4.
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
        WriteOptions {
            field_manager: field_manager.to_owned(),
            force,
            dry_run,
            ..WriteOptions::default()
        }
    }

    /// Whether a conflict is with this tool itself, or only with the lack of owners in a dump.
    fn is_own(&self, conflict: &Cause) -> bool {
        let own: &[&str] = match self {
            Self::Kubectl => &[
                "kubectl",
                "kubectl-client-side-apply",
                "kubectl-create",
                "kubectl-last-applied",
            ],
            Self::Helm => &["helm"],
            Self::ServerSide(_) | Self::Overriding => &[],
        };
        let is_named = |manager: &&str| conflict.message.contains(&format!("{manager:?}"));
        own.iter().chain(&["before-first-apply"]).any(is_named)
            && !conflict.message.contains("with subresource")
    }
}

/// One manifest on its way.
struct Write<'a> {
    sent: Sent<'a>,
    applier: &'a Applier,
    findings: Vec<Finding>,
}

impl<'a> Trial<'a> {
    /// The manifest's object in its namespace. A resourceVersion from the source means nothing in
    /// the copy.
    pub(super) fn placed(&self, manifest: &Manifest, resource: &Resource) -> Value {
        let mut object = manifest.object.clone();
        object.entry("metadata").remove("resourceVersion");
        match (resource.namespaced, object.namespace()) {
            (true, "") => object
                .entry("metadata")
                .set("namespace", self.replica.source.namespace.as_str()),
            (true, _) => {}
            (false, _) => drop(object.entry("metadata").remove("namespace")),
        }
        object
    }

    /// `previous` is what the same tool applied before, if the object itself does not keep that.
    pub(super) async fn apply(
        &mut self,
        manifest: &'a Manifest,
        applier: &Applier,
        previous: Option<&Value>,
    ) {
        let Some(resource) = self.resolve(manifest) else {
            return;
        };
        let mut object = self.placed(manifest, &resource);
        let subject = Subject::of(&object);
        let source = &mut self.replica.source;
        let has_addresses =
            resource.is("", &SERVICES.plural) && object["spec"]["clusterIP"] != "None";
        if has_addresses && source.unseen.contains(&SERVICE_CIDRS.kind) {
            let dropped = ADDRESS_FIELDS
                .iter()
                .filter_map(|field| object.entry("spec").remove(field))
                .count();
            source.gaps.extend((dropped > 0).then(|| {
                format!("The cluster's ranges are not known, so the addresses of {subject} were not checked.")
            }));
        }
        if resource.namespaced && (source.is_offline || source.unseen.contains(&NAMESPACES.kind)) {
            self.ensure_namespace(&subject.namespace).await;
        }
        let mut write = Write {
            sent: Sent { manifest, object },
            applier,
            findings: Vec::new(),
        };
        match write
            .perform(self.replica.registry(), &resource, previous)
            .await
        {
            Ok(()) => self.applied.push((subject, manifest)),
            // The copy's own limit, which the report names.
            Err(error) if error.message.starts_with("conversion webhook") => {}
            Err(error) => write.findings.extend(write.sent.refused(&error)),
        }
        self.findings.append(&mut write.findings);
        if FOUNDATIONS.contains(&resource.kind.as_str()) {
            self.rest().await;
        }
    }
}

impl Write<'_> {
    async fn perform(
        &mut self,
        registry: &Registry,
        resource: &Arc<Resource>,
        previous: Option<&Value>,
    ) -> Result<(), Status> {
        let subject = Subject::of(&self.sent.object);
        let call = registry.system_to(resource, &subject.namespace, &subject.name)?;
        if !self.conform(&call)? {
            return Ok(());
        }
        let live = if subject.name.is_empty() {
            None
        } else {
            call.find().await?
        };
        let outcome = match (self.applier, live) {
            (Applier::Kubectl | Applier::ServerSide(_), _) if subject.name.is_empty() => {
                let cause = "It has no metadata.name, without which nothing can be applied.";
                self.findings
                    .push(self.sent.finding(Code::InvalidField, "metadata", cause));
                Ok(())
            }
            (Applier::ServerSide(_) | Applier::Overriding, _) => self.apply_on_server(&call).await,
            (_, Some(live)) => self.patch(&call, &live, previous).await,
            (_, None) => {
                let collection = registry.system_to(resource, &subject.namespace, "")?;
                let outcome = collection
                    .create(self.recorded().into(), &self.applier.options(None, false))
                    .await;
                for warning in collection.take_warnings() {
                    call.warn(warning);
                }
                outcome.map(drop)
            }
        };
        for warning in call
            .take_warnings()
            .into_iter()
            .filter(|warning| !warning.starts_with("skipped the webhook"))
        {
            self.findings.push(self.sent.finding(
                Code::ApiWarning,
                warning.split(": ").next().unwrap_or_default(),
                &warning,
            ));
        }
        outcome
    }

    /// Reports and drops what the schema has no place for, so that the rest is checked too. Gives
    /// whether it can be.
    fn conform(&mut self, call: &Call<'_>) -> Result<bool, Status> {
        let mut pruned = self.sent.object.clone();
        let unknown = match call.schema()?.conform_request(&mut pruned) {
            Ok(unknown) => unknown,
            Err(error) => {
                let complaint = format!(
                    "{}: expected {}.",
                    call.shown_path(error.path.as_str()),
                    error.expected
                );
                self.findings
                    .push(self.sent.invalid(error.path.as_str(), &complaint));
                return Ok(false);
            }
        };
        let severity = if matches!(self.applier, Applier::Helm) {
            Severity::Warning
        } else {
            Severity::Error
        };
        for path in unknown.iter().map(|path| path.as_str()) {
            let finding = self.sent.finding(
                Code::UnknownField,
                path,
                format_args!("There is no field {}.", call.shown_path(path)),
            );
            self.findings.push(
                finding
                    .weighing(severity)
                    .fixed_by("Check its spelling and its indentation."),
            );
        }
        if !unknown.is_empty() {
            self.sent.object = pruned;
        }
        Ok(true)
    }

    /// kubectl keeps a copy of what it applies in the object, where it counts towards the limit on
    /// annotations.
    fn recorded(&self) -> Value {
        let mut object = self.sent.object.clone();
        if matches!(self.applier, Applier::Kubectl) {
            object
                .entry("metadata")
                .entry("annotations")
                .set(LAST_APPLIED, self.sent.object.to_string());
        }
        object
    }

    async fn apply_on_server(&mut self, call: &Call<'_>) -> Result<(), Status> {
        if !matches!(self.applier, Applier::Overriding) {
            self.find_conflicts(
                call,
                Severity::Error,
                "Or take it over with --force-conflicts.",
            )
            .await;
        }
        let options = self.applier.options(Some(true), false);
        call.patch(PatchType::Apply, self.recorded().into(), &options)
            .await
            .map(drop)
    }

    async fn patch(
        &mut self,
        call: &Call<'_>,
        live: &Value,
        previous: Option<&Value>,
    ) -> Result<(), Status> {
        self.find_conflicts(
            call,
            Severity::Warning,
            "As it is, that value is overwritten.",
        )
        .await;
        let kept = live
            .annotation(LAST_APPLIED)
            .filter(|_| matches!(self.applier, Applier::Kubectl));
        let kept = kept
            .and_then(|text| json::parse(text.as_bytes()).ok())
            .unwrap_or_default();
        let (schema, patch_type) = if call.is_custom() {
            (None, PatchType::Merge)
        } else {
            (Some(call.schema()?), PatchType::Strategic)
        };
        let patch = three_way::patch(schema, previous.unwrap_or(&kept), &self.recorded());
        call.patch(patch_type, patch.into(), &self.applier.options(None, false))
            .await
            .map(drop)
    }

    async fn find_conflicts(&mut self, call: &Call<'_>, severity: Severity, advice: &str) {
        let outcome = call
            .patch(
                PatchType::Apply,
                self.sent.object.clone().into(),
                &self.applier.options(None, true),
            )
            .await;
        let causes = outcome
            .err()
            .and_then(|error| error.details)
            .map(|details| details.causes)
            .unwrap_or_default();
        let conflicts = causes
            .iter()
            .filter(|it| it.reason == "FieldManagerConflict" && !self.applier.is_own(it));
        for (owner, fields) in conflicts
            .map(|it| (&it.message, &it.field))
            .into_group_map()
            .into_iter()
            .sorted()
        {
            let cause = format!(
                "{} was set to another value by {}.",
                listed(&fields),
                owner.trim_start_matches("conflict with ")
            );
            let finding = self
                .sent
                .finding(Code::OwnershipConflict, fields[0], cause)
                .weighing(severity);
            self.findings
                .push(finding.fixed_by(format_args!("Remove it from the manifest. {advice}")));
        }
    }
}
