//! Writes one manifest to the copy, with the requests that kubectl or Helm would make.
//!
//! Unknown fields and conflicts are reported and then got around, so that the rest of the manifest
//! is checked too. `answers` words the findings.

use std::collections::BTreeMap;
use std::sync::Arc;

use skeg_object::{FieldOwner, FieldRefusal, Refusal, Status, Value, WarningCause, json};
use skeg_registry::{Call, PatchType, Registry, Resource, WriteOptions};

use super::answers::Sent;
use super::three_way;
use crate::Manifest;
use crate::report::{Code, Commands, Finding, ObjectRef, Severity, listed};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The tool whose way of applying a manifest is imitated.
pub enum Applier {
    /// `kubectl apply`, on the client's side.
    Kubectl,
    /// Server-side apply, under this field manager.
    ServerSide(String),
    /// Helm's own three-way patches, which are all that it had before version 4.
    Helm,
    /// Server-side apply that takes every field from its owner without a finding.
    Overriding,
}

impl Applier {
    fn options(&self) -> WriteOptions {
        let field_manager = match self {
            Self::Kubectl | Self::Overriding => "kubectl",
            Self::ServerSide(manager) => manager,
            Self::Helm => "helm",
        };
        WriteOptions {
            field_manager: field_manager.to_owned(),
            ..WriteOptions::default()
        }
    }

    /// Whether a conflict is with this tool itself, or only with the placeholder that owns the
    /// fields of an object without `managedFields`, as in a dump.
    fn is_own(&self, owner: &FieldOwner) -> bool {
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
        let manager = owner.manager.as_str();
        owner.subresource.is_empty() && (own.contains(&manager) || manager == "before-first-apply")
    }
}

/// The write of one manifest.
pub(super) struct Write<'a> {
    sent: Sent<'a>,
    applier: &'a Applier,
    findings: Vec<Finding>,
    unknown_fields: Vec<String>,
}

/// What became of a [`Write`].
pub(super) struct Outcome {
    /// Whether the server refused no request. The copy may then hold an object of this name.
    pub is_stored: bool,
    pub findings: Vec<Finding>,
    /// The paths of the fields that the schema lacks, which were left out.
    pub unknown_fields: Vec<String>,
}

impl<'a> Write<'a> {
    pub(super) fn new(
        manifest: &'a Manifest,
        object: Value,
        resource: &'a Arc<Resource>,
        applier: &'a Applier,
        commands: &'a Commands,
    ) -> Self {
        Self {
            sent: Sent {
                manifest,
                object,
                resource,
                commands,
                is_copied_into_annotation: matches!(applier, Applier::Kubectl),
            },
            applier,
            findings: Vec::new(),
            unknown_fields: Vec::new(),
        }
    }

    /// `previous` is what the same tool applied before, if the object itself does not keep that.
    pub(super) async fn perform(
        mut self,
        registry: &Registry,
        previous: Option<&Value>,
    ) -> Outcome {
        let result = self.send(registry, previous).await;
        // A copy calls no conversion webhook, which the report names as a gap.
        if let Err(error) = &result
            && error.refusal != Some(Refusal::ConversionWebhook)
        {
            self.findings.extend(self.sent.refused(error));
        }
        Outcome {
            is_stored: result.is_ok(),
            findings: self.findings,
            unknown_fields: self.unknown_fields,
        }
    }

    async fn send(&mut self, registry: &Registry, previous: Option<&Value>) -> Result<(), Status> {
        let ObjectRef {
            namespace, name, ..
        } = ObjectRef::of(&self.sent.object);
        let resource = self.sent.resource;
        let call = registry.system_to(resource, &namespace, &name)?;
        if !self.check_against_schema(&call)? {
            return Ok(());
        }
        let live = if name.is_empty() {
            None
        } else {
            call.find().await?
        };
        let result = match (self.applier, live) {
            (Applier::Kubectl | Applier::ServerSide(_), _) if name.is_empty() => {
                let cause = "It has no metadata.name, without which nothing can be applied.";
                self.findings
                    .push(self.sent.finding(Code::InvalidField, "metadata", cause));
                Ok(())
            }
            (Applier::ServerSide(_) | Applier::Overriding, _) => self.apply_on_server(&call).await,
            (_, Some(live)) => self.patch(&call, &live, previous).await,
            (_, None) => {
                let collection = registry.system_to(resource, &namespace, "")?;
                let result = self.create(&collection).await;
                for warning in collection.take_warnings_with_causes() {
                    call.warn(warning);
                }
                result
            }
        };
        for warning in call.take_warnings_with_causes() {
            // The report has a note for each webhook that was skipped.
            if warning.cause != Some(WarningCause::WebhookSkipped) {
                self.findings.push(self.sent.warned(&warning));
            }
        }
        result
    }

    /// Reports and drops the fields that the schema does not have. Returns false if a field has the
    /// wrong type, so that nothing more can be checked.
    fn check_against_schema(&mut self, call: &Call<'_>) -> Result<bool, Status> {
        let mut pruned = self.sent.object.clone();
        let unknown = match call.schema()?.conform_request(&mut pruned) {
            Ok(unknown) => unknown,
            Err(error) => {
                let field = error.path.as_str();
                let cause = format!("{}: expected {}.", call.shown_path(field), error.expected);
                self.findings.push(self.sent.invalid(field, &cause, true));
                return Ok(false);
            }
        };
        // kubectl asks for strict field validation. Helm does not, and only gets a warning.
        let severity = match self.applier {
            Applier::Helm => Severity::Warning,
            _ => Severity::Error,
        };
        for field in unknown.iter().map(|path| path.as_str()) {
            let shown = call.shown_path(field).to_string();
            let cause = format!("There is no field {shown}.");
            self.unknown_fields.push(shown);
            let finding = self
                .sent
                .finding(Code::UnknownField, field, cause)
                .with_severity(severity)
                .with_fix("Check its spelling and its indentation.");
            self.findings.push(finding);
        }
        if !unknown.is_empty() {
            self.sent.object = pruned;
        }
        Ok(true)
    }

    /// The object as the tool sends it. kubectl adds a copy of what it applies, which counts
    /// towards the limit on annotations.
    fn body(&self) -> Value {
        let mut object = self.sent.object.clone();
        if self.sent.is_copied_into_annotation {
            let annotations = object.entry("metadata").entry("annotations");
            annotations.set(LAST_APPLIED, self.sent.object.to_string());
        }
        object
    }

    async fn create(&self, collection: &Call<'_>) -> Result<(), Status> {
        collection
            .create(self.body().into(), &self.applier.options())
            .await?;
        Ok(())
    }

    async fn apply_on_server(&mut self, call: &Call<'_>) -> Result<(), Status> {
        if !matches!(self.applier, Applier::Overriding) {
            let advice = "Or take it over with --force-conflicts.";
            self.report_conflicts(call, Severity::Error, advice).await;
        }
        let options = WriteOptions {
            force: Some(true),
            ..self.applier.options()
        };
        call.patch(PatchType::Apply, self.body().into(), &options)
            .await?;
        Ok(())
    }

    /// Updates an object as a client-side apply does.
    async fn patch(
        &mut self,
        call: &Call<'_>,
        live: &Value,
        previous: Option<&Value>,
    ) -> Result<(), Status> {
        let advice = "Otherwise the manifest overwrites that value.";
        self.report_conflicts(call, Severity::Warning, advice).await;
        // Without a readable annotation, the patch removes no field.
        let last_applied = match (self.applier, live.annotation(LAST_APPLIED)) {
            (Applier::Kubectl, Some(text)) => json::parse(text.as_bytes()).unwrap_or_default(),
            _ => Value::Null,
        };
        let (schema, patch_type) = if call.is_custom() {
            (None, PatchType::Merge)
        } else {
            (Some(call.schema()?), PatchType::Strategic)
        };
        let patch = three_way::patch(schema, previous.unwrap_or(&last_applied), &self.body());
        call.patch(patch_type, patch.into(), &self.applier.options())
            .await?;
        Ok(())
    }

    /// Finds the fields that other field managers own, by a dry run of a server-side apply.
    async fn report_conflicts(&mut self, call: &Call<'_>, severity: Severity, advice: &str) {
        let options = WriteOptions {
            dry_run: vec!["All".to_owned()],
            ..self.applier.options()
        };
        let object = self.sent.object.clone();
        // Any other failure shows again in the write that follows.
        let Err(error) = call.patch(PatchType::Apply, object.into(), &options).await else {
            return;
        };
        let mut fields_by_owner = BTreeMap::<&str, Vec<&str>>::new();
        for cause in error.causes() {
            if let Some(FieldRefusal::OwnedBy(owner)) = &cause.refusal
                && !self.applier.is_own(owner)
            {
                fields_by_owner
                    .entry(&owner.description)
                    .or_default()
                    .push(&cause.field);
            }
        }
        for (owner, fields) in fields_by_owner {
            let cause = format!("{} was set to another value by {owner}.", listed(&fields));
            let finding = self
                .sent
                .finding(Code::OwnershipConflict, fields[0], cause)
                .with_severity(severity)
                .with_fix(format_args!("Remove it from the manifest. {advice}"));
            self.findings.push(finding);
        }
    }
}
