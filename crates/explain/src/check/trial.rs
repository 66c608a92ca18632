//! The state of one check, and the steps that applying files and installing a chart share.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use skeg_client::resources::{API_SERVICES, CRDS, NAMESPACES, SERVICE_CIDRS, SERVICES};
use skeg_object::{Value, split_api_version, value};
use skeg_registry::{Resource, WriteOptions};
use skeg_schema::View;
use skeg_schema::api::apiregistration::v1::APIService;
use skeg_schema::api::core::v1::Service;

use super::apply::{Applier, Mode, Outcome, Write};
use super::kinds;
use super::outcome::located;
use super::target::Target;
use crate::forecast::{observe, predicted_findings};
use crate::report::{Code, Finding, ObjectRef, Severity};
use crate::world::resources;
use crate::{Manifest, Replica};

/// The kinds whose controllers must have acted before later objects are admitted: a namespace gets
/// its default ServiceAccount, and a ResourceQuota its status.
const AWAITED_KINDS: [&str; 2] = ["Namespace", "ResourceQuota"];
/// How long the controllers get between two writes.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);
/// The fields of a Service's spec that only its cluster's ranges can judge.
const ADDRESS_FIELDS: [&str; 4] = ["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"];

/// One check under way.
pub(super) struct Trial<'a> {
    pub replica: &'a mut Replica,
    /// Whether the copy has the CRDs of the cluster that it stands for.
    pub knows_crds: bool,
    /// Whether Helm or Flux may have put the data of a Secret into another object.
    pub may_have_read_secrets: bool,
    /// The texts that Flux has taken from Secrets.
    pub substituted_secrets: Vec<String>,
    pub findings: Vec<Finding>,
    /// The objects that were stored, each with the manifest that it came from.
    pub applied: Vec<(ObjectRef, Manifest)>,
}

impl<'a> Trial<'a> {
    pub(super) fn new(replica: &'a mut Replica, knows_crds: bool) -> Self {
        Self {
            replica,
            knows_crds,
            may_have_read_secrets: false,
            substituted_secrets: Vec::new(),
            findings: Vec::new(),
            applied: Vec::new(),
        }
    }

    /// Does `work` with another namespace for the objects that name none.
    pub(super) async fn in_namespace<T>(
        &mut self,
        namespace: &str,
        work: impl AsyncFnOnce(&mut Self) -> T,
    ) -> T {
        let outer = std::mem::replace(&mut self.replica.source.namespace, namespace.to_owned());
        let outcome = work(self).await;
        self.replica.source.namespace = outer;
        outcome
    }

    /// Diagnoses the objects that were applied from the index `first` on, for a tool that waits for
    /// them. They cannot count on anything that comes later.
    pub(super) async fn judge_now(&self, first: usize) -> Vec<Finding> {
        self.let_controllers_catch_up().await;
        let world = observe(self.replica);
        let mut findings = Vec::new();
        for (reference, manifest) in &self.applied[first..] {
            let objects = world.find(reference).into_iter();
            let own = objects.flat_map(|object| predicted_findings(&world, object));
            findings.extend(own.map(|finding| located(finding, manifest)));
        }
        findings
    }

    /// Writes one manifest to the copy as the caller, and notes what the server has against it.
    ///
    /// `previous` is what the same tool applied before, if the object itself does not keep that.
    pub(super) async fn apply(
        &mut self,
        manifest: &Manifest,
        applier: &Applier,
        previous: Option<&Value>,
    ) {
        self.store(manifest, applier, previous, Mode::AsCaller)
            .await;
    }

    /// Notes the warnings that a write would get. Returns false if it would be refused for now.
    pub(super) async fn collect_warnings(
        &mut self,
        manifest: &Manifest,
        applier: &Applier,
        previous: Option<&Value>,
    ) -> bool {
        let Some(resource) = self.served(&manifest.object) else {
            return false;
        };
        let outcome = self
            .write(manifest, &resource, applier, previous, Mode::DryRun)
            .await;
        let findings = outcome.findings.into_iter();
        self.findings
            .extend(findings.filter(|finding| finding.severity == Severity::Warning));
        outcome.is_stored
    }

    pub(super) async fn store(
        &mut self,
        manifest: &Manifest,
        applier: &Applier,
        previous: Option<&Value>,
        mode: Mode,
    ) {
        let Some(resource) = self.served(&manifest.object) else {
            return self.report_unserved(manifest).await;
        };
        let reference = ObjectRef::of(&self.object_to_send(manifest, &resource));
        if resource.namespaced && !self.knows_namespaces() {
            self.ensure_namespace(&reference.namespace).await;
        }
        let outcome = self
            .write(manifest, &resource, applier, previous, mode)
            .await;
        if outcome.is_stored {
            self.applied.push((reference, manifest.clone()));
        }
        self.findings.extend(outcome.findings);
        if AWAITED_KINDS.contains(&resource.kind.as_str()) {
            self.let_controllers_catch_up().await;
        }
    }

    /// Sends a manifest, and turns into gaps the findings that may not hold in the source.
    async fn write(
        &mut self,
        manifest: &Manifest,
        resource: &Arc<Resource>,
        applier: &Applier,
        previous: Option<&Value>,
        mode: Mode,
    ) -> Outcome {
        let mut object = self.object_to_send(manifest, resource);
        if resource.is("", &SERVICES.plural) {
            self.drop_uncheckable_addresses(&mut object);
        }
        let write = Write::new(self.replica, manifest, object, resource, applier, mode);
        let mut outcome = write.perform(previous).await;
        let may_be_known = !resource.is_custom() && self.replica.is_other_version();
        if may_be_known && !outcome.unknown_fields.is_empty() {
            let fields = outcome.unknown_fields.join(", ");
            let why = format!("only the cluster's version may know {fields}");
            self.note_unchecked(&manifest.object, &why);
            // Without the unknown field, what is left of the object may be invalid.
            let findings = &mut outcome.findings;
            findings.retain(|it| !matches!(it.code, Code::UnknownField | Code::InvalidField));
        }
        outcome
    }

    /// If not, any namespace is taken to exist.
    pub(super) fn knows_namespaces(&self) -> bool {
        let source = &self.replica.source;
        !source.is_offline && !source.unseen.contains(&NAMESPACES.kind)
    }

    /// The manifest's object in the namespace that it goes to. A resourceVersion from the source
    /// means nothing in the copy, and is removed.
    pub(super) fn object_to_send(&self, manifest: &Manifest, resource: &Resource) -> Value {
        let mut object = manifest.object.clone();
        let metadata = object.entry("metadata");
        metadata.remove("resourceVersion");
        if !resource.namespaced {
            metadata.remove("namespace");
        } else if manifest.object.namespace().is_empty() {
            metadata.set("namespace", self.replica.source.namespace.as_str());
        }
        object
    }

    /// Lets the copy choose a Service's addresses if the source's ranges are not known.
    fn drop_uncheckable_addresses(&mut self, service: &mut Value) {
        let source = &mut self.replica.source;
        let is_headless = Service::of(service).spec().cluster_ip() == "None";
        if is_headless || !source.unseen.contains(&SERVICE_CIDRS.kind) {
            return;
        }
        let mut has_dropped = false;
        for field in ADDRESS_FIELDS {
            has_dropped |= service.entry("spec").remove(field).is_some();
        }
        if has_dropped {
            source.gaps.push(format!(
                "The cluster's ranges are not known, so the addresses of {} were not checked.",
                ObjectRef::of(service)
            ));
        }
    }

    /// Stores CRDs that are not part of the change, or that the change would not get to.
    pub(super) async fn install_crds(&mut self, crds: impl IntoIterator<Item = &Manifest>) {
        for crd in crds {
            let applier = Applier::Overriding("kubectl");
            self.store(crd, &applier, None, Mode::AsSystem).await;
        }
        self.let_controllers_catch_up().await;
    }

    /// Lets a new CRD be established, or a new namespace or quota get what its controller gives it.
    pub(super) async fn let_controllers_catch_up(&self) {
        let quiet = async { while !self.replica.stays_quiet(Duration::ZERO).await {} };
        // The check goes on with a copy that is still busy. The final wait reports one that stays
        // so.
        tokio::time::timeout(CATCH_UP_TIMEOUT, quiet)
            .await
            .unwrap_or_default();
    }

    /// Creates a namespace unless it exists. If its name is not valid, the write into it says so.
    pub(super) async fn ensure_namespace(&self, name: &str) {
        let namespace = value!({"metadata": {"name": name}});
        let registry = self.replica.registry();
        if let Ok(call) = registry.system("v1", &NAMESPACES.plural, "", "")
            && call
                .create(namespace.into(), &WriteOptions::system())
                .await
                .is_ok()
        {
            self.let_controllers_catch_up().await;
        }
    }

    /// The resource that serves an object's apiVersion and kind.
    pub(super) fn served(&self, object: &Value) -> Option<Arc<Resource>> {
        let catalog = self.replica.registry().catalog();
        catalog.of_kind(object.api_version(), object.kind())
    }

    /// The object that a manifest would write, if its kind is served.
    pub(super) fn target_of(&self, manifest: &Manifest) -> Option<Target<'_>> {
        let resource = self.served(&manifest.object)?;
        Some(Target {
            replica: self.replica,
            object: ObjectRef::of(&self.object_to_send(manifest, &resource)),
            resource,
        })
    }

    /// The object that a manifest names, if the copy has it.
    pub(super) async fn live_object(&self, manifest: &Manifest) -> Option<Value> {
        self.target_of(manifest)?.live().await
    }

    /// The one among `crds` that defines the manifest's kind, if the cluster does not serve it yet.
    pub(super) fn awaited_crd<'c>(
        &self,
        manifest: &Manifest,
        crds: &[&'c Manifest],
    ) -> Option<&'c Manifest> {
        if self.served(&manifest.object).is_some()
            || self.replica.source.unseen.contains(&CRDS.kind)
        {
            return None;
        }
        crds.iter()
            .copied()
            .find(|crd| kinds::defines(&crd.object, &manifest.object))
    }

    /// Says why the copy does not serve a manifest's kind: in a finding, or in a gap if the source
    /// may serve it.
    async fn report_unserved(&mut self, manifest: &Manifest) {
        let object = &manifest.object;
        let source = &self.replica.source;
        if let Some(finding) = kinds::removed(manifest, source.minor) {
            return self.findings.push(finding);
        }
        if self.is_aggregated(object.api_version()).await {
            return self.note_unchecked(object, "an aggregated API serves it");
        }
        // Kubernetes' own kinds are in these groups, beside those of some CRDs.
        let (group, _) = split_api_version(object.api_version());
        let is_kubernetes_own = !group.contains('.') || group.ends_with(".k8s.io");
        if is_kubernetes_own && self.replica.is_other_version() {
            return self.note_unchecked(object, "the cluster's version may have that kind");
        }
        let namesakes = resources(self.replica.registry())
            .filter(|resource| resource.kind.eq_ignore_ascii_case(object.kind()))
            .map(|resource| format!("{} {}", resource.api_version, resource.kind))
            .join(", ");
        let fix = if !namesakes.is_empty() {
            &format!("The cluster serves {namesakes}.")
        } else if source.unseen.contains(&CRDS.kind) {
            return self.note_unchecked(object, "the cluster's CRDs are not known");
        } else if source.is_offline && source.follows_gitops && group.contains('.') {
            return self.note_unchecked(object, "its CRD is not at hand");
        } else if source.is_offline {
            "Name the file of its CRD with --crds."
        } else {
            "Install its CRD first, which usually comes with its operator."
        };
        self.findings.push(kinds::unknown(manifest).with_fix(fix));
    }

    /// Whether an APIService hands this API version to another server.
    async fn is_aggregated(&self, api_version: &str) -> bool {
        let (group, version) = split_api_version(api_version);
        let name = format!("{version}.{group}");
        let registry = self.replica.registry();
        // This fails only for a name that no APIService can have.
        let Ok(call) = registry.system(&API_SERVICES.api_version, &API_SERVICES.plural, "", &name)
        else {
            return false;
        };
        matches!(call.find().await, Ok(Some(api)) if APIService::of(&api).spec().service().is_set())
    }

    fn note_unchecked(&mut self, object: &Value, why: &str) {
        let gap = format!(
            "{} {} could not be checked, as {why}.",
            object.api_version(),
            object.kind()
        );
        self.replica.source.gaps.push(gap);
    }
}
