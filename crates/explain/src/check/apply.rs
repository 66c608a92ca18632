//! Writes one manifest to the copy, with the requests that kubectl or Helm would make.
//!
//! Unknown fields, conflicts and missing permissions are reported and then got around, so that the
//! rest of the manifest is checked too. `answers` words the findings.

use std::collections::BTreeMap;
use std::sync::Arc;

use skeg_object::{FieldOwner, FieldRefusal, Refusal, Status, User, Value, WarningCause, json};
use skeg_registry::{Call, PatchType, Resource, WriteOptions};

use super::answers::Sent;
use super::target::Target;
use super::three_way;
use crate::objects::metadata;
use crate::report::{Code, Finding, ObjectRef, Severity, listed};
use crate::{Manifest, Replica};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The tool whose way of applying a manifest is imitated.
pub enum Applier {
    /// `kubectl apply`, on the client's side.
    Kubectl,
    /// The same, built into a tool that has this field manager and wins every conflict.
    KubectlOf(&'static str),
    /// Server-side apply, under this field manager.
    ServerSide(String),
    /// Helm's own three-way patches, which are all that it had before version 4.
    Helm,
    /// Server-side apply with `--force-conflicts`, under this field manager.
    Overriding(&'static str),
}

impl Applier {
    fn options(&self) -> WriteOptions {
        let field_manager = match self {
            Self::Kubectl => "kubectl",
            Self::KubectlOf(manager) | Self::Overriding(manager) => *manager,
            Self::ServerSide(manager) => manager,
            Self::Helm => "helm",
        };
        WriteOptions {
            field_manager: field_manager.to_owned(),
            ..WriteOptions::default()
        }
    }

    fn dry_run_options(&self) -> WriteOptions {
        WriteOptions {
            dry_run: vec!["All".to_owned()],
            ..self.options()
        }
    }

    fn is_client_side(&self) -> bool {
        matches!(self, Self::Kubectl | Self::KubectlOf(_) | Self::Helm)
    }

    /// Whether it keeps a copy of what it has applied in an annotation.
    fn keeps_last_applied(&self) -> bool {
        matches!(self, Self::Kubectl | Self::KubectlOf(_))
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
            Self::KubectlOf(_) => return true,
            Self::ServerSide(_) | Self::Overriding(_) => &[],
        };
        let manager = owner.manager.as_str();
        owner.subresource.is_empty() && (own.contains(&manager) || manager == "before-first-apply")
    }
}

/// Who makes a write, and whether it lasts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    AsCaller,
    AsSystem,
    DryRun,
}

/// The write of one manifest.
pub(super) struct Write<'a> {
    replica: &'a Replica,
    mode: Mode,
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
        replica: &'a Replica,
        manifest: &'a Manifest,
        object: Value,
        resource: &'a Arc<Resource>,
        applier: &'a Applier,
        mode: Mode,
    ) -> Self {
        Self {
            replica,
            mode,
            sent: Sent {
                manifest,
                object,
                resource,
                commands: &replica.source.commands,
                is_copied_into_annotation: applier.keeps_last_applied(),
            },
            applier,
            findings: Vec::new(),
            unknown_fields: Vec::new(),
        }
    }

    /// `previous` is what the same tool applied before, if the object itself does not keep that.
    pub(super) async fn perform(mut self, previous: Option<&Value>) -> Outcome {
        let caller = self
            .replica
            .caller()
            .filter(|_| self.mode == Mode::AsCaller);
        let mut result = self.send(caller, previous).await;
        if let Err(forbidden) = &result
            && forbidden.refusal == Some(Refusal::Authorization)
        {
            let findings = self.sent.refused(forbidden);
            let version = self.live_version().await;
            result = self.send(None, previous).await;
            // A client-side apply sends no patch if nothing differs.
            let is_client_side = self.applier.is_client_side();
            let is_unchanged = result.is_ok() && version == self.live_version().await;
            if !(is_client_side && is_unchanged && self.may_read(caller).await) {
                self.findings.extend(findings);
            }
        }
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

    /// Makes the tool's requests as `user`, or else as the system.
    async fn send(&mut self, user: Option<&User>, previous: Option<&Value>) -> Result<(), Status> {
        let target = self.target();
        let unauthorized = target.call(None, "get").await?;
        if !self.check_against_schema(&unauthorized)? {
            return Ok(());
        }
        let has_name = !target.object.name.is_empty();
        if !has_name && !matches!(self.applier, Applier::Helm) {
            let cause = "It has no metadata.name, without which nothing can be applied.";
            self.findings
                .push(self.sent.finding(Code::InvalidField, "metadata", cause));
            return Ok(());
        }
        let is_server_side = !self.applier.is_client_side();
        let live = if has_name && !is_server_side {
            target.call(user, "get").await?.find().await?
        } else {
            None
        };
        let is_patched = is_server_side || live.is_some();
        let verb = if is_patched { "patch" } else { "create" };
        let call = target.call(user, verb).await?;
        let result = match live {
            Some(live) => self.patch(&call, &live, previous).await,
            None if is_server_side => match self.apply_on_server(&call).await {
                Err(error) if call.is_custom() && error.causes().is_empty() => {
                    Err(self.with_fields(error).await)
                }
                result => result,
            },
            None => self.create(&call).await,
        };
        for warning in call.take_warnings_with_causes() {
            // The report has a note for each webhook that was skipped.
            if warning.cause != Some(WarningCause::WebhookSkipped) {
                self.findings.push(self.sent.warned(&warning));
            }
        }
        result
    }

    fn target(&self) -> Target<'a> {
        Target {
            replica: self.replica,
            resource: self.sent.resource.clone(),
            object: ObjectRef::of(&self.sent.object),
        }
    }

    async fn live_version(&self) -> Option<String> {
        let live = self.target().live().await?;
        Some(metadata(&live).resource_version().get().to_owned())
    }

    async fn may_read(&self, user: Option<&User>) -> bool {
        self.target().call(user, "get").await.is_ok()
    }

    fn options(&self) -> WriteOptions {
        match self.mode {
            Mode::DryRun => self.applier.dry_run_options(),
            Mode::AsCaller | Mode::AsSystem => self.applier.options(),
        }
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
            annotations.set(LAST_APPLIED, as_kubectl_keeps(&self.sent.object));
        }
        object
    }

    async fn create(&self, collection: &Call<'_>) -> Result<(), Status> {
        collection
            .create(self.body().into(), &self.options())
            .await?;
        Ok(())
    }

    async fn apply_on_server(&mut self, call: &Call<'_>) -> Result<(), Status> {
        if !matches!(self.applier, Applier::Overriding(_)) {
            let advice = "Or take it over with --force-conflicts.";
            self.report_conflicts(call, Severity::Error, advice).await;
        }
        let options = WriteOptions {
            force: Some(true),
            ..self.options()
        };
        call.patch(PatchType::Apply, self.body().into(), &options)
            .await?;
        Ok(())
    }

    /// Server-side apply names a value of the wrong type only in its message. The validation of a
    /// create names the field.
    async fn with_fields(&self, error: Status) -> Status {
        let options = self.applier.dry_run_options();
        let target = self.target();
        let Ok(call) = target.call(None, "create").await else {
            return error;
        };
        match call.create(self.body().into(), &options).await {
            Err(invalid) if invalid.reason == "Invalid" && error.refusal.is_none() => invalid,
            _ => error,
        }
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
        let last_applied = match live.annotation(LAST_APPLIED) {
            Some(text) if self.applier.keeps_last_applied() => {
                json::parse(text.as_bytes()).unwrap_or_default()
            }
            _ => Value::Null,
        };
        let (schema, patch_type) = if call.is_custom() {
            (None, PatchType::Merge)
        } else {
            (Some(call.schema()?), PatchType::Strategic)
        };
        let patch = three_way::patch(schema, previous.unwrap_or(&last_applied), &self.body());
        call.patch(patch_type, patch.into(), &self.options())
            .await?;
        Ok(())
    }

    /// Finds the fields that other field managers own, by a dry run of a server-side apply.
    async fn report_conflicts(&mut self, call: &Call<'_>, severity: Severity, advice: &str) {
        let options = self.applier.dry_run_options();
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

/// The text of kubectl's annotation. If it were spelled otherwise, every apply would be a change.
fn as_kubectl_keeps(object: &Value) -> String {
    let mut object = object.clone();
    let annotations = object.entry("metadata").entry("annotations");
    annotations.remove(LAST_APPLIED);
    if annotations.is_null() {
        *annotations = Value::map();
    }
    format!("{object}\n")
}
