//! Writes a deployer's payload to the copy, in the way of its tool.

use skeg_client::resources::NAMESPACES;
use skeg_object::{Status, Value, value};
use skeg_registry::{PatchType, WriteOptions};

use super::Rollout;
use crate::Manifest;
use crate::check::apply::{Applier, Mode};
use crate::check::kinds::is_crd;
use crate::check::trial::Trial;
use crate::gitops::{self, CrdPolicy, Failure, Method, Objects, Recreate, Release, Removal, Step};
use crate::helm::helm_alone;
use crate::report::{Code, Finding, ObjectRef, Severity};

const IS_AWAITED: &str = "Argo CD waits for it before it applies the later waves and phases.";

impl Rollout<'_, '_> {
    pub(super) async fn deploy_objects(&mut self, deployer: &Value, objects: Objects) {
        let namespace = objects.namespace.as_deref().unwrap_or(deployer.namespace());
        let apply = async |trial: &mut Trial<'_>| trial.apply_objects(&objects).await;
        self.trial.in_namespace(namespace, apply).await;

        let steps = objects.stages.iter().flatten();
        let lasting = steps.filter(|step| step.method != Method::Hook);
        let manifests: Vec<_> = lasting.map(|step| step.manifest.clone()).collect();
        let inventory = self.note(&manifests, namespace);
        let removal = if inventory.is_empty() {
            Removal::PruneAll
        } else {
            Removal::Prune
        };
        self.drop_inventory(deployer, removal);
        let inventories = &mut self.current.inventories;
        inventories.insert(ObjectRef::of(deployer), inventory);
    }

    pub(super) async fn deploy_release(
        &mut self,
        helm_release: &Value,
        release: Release,
    ) -> Result<(), Failure> {
        // Flux cannot rename or move a release. It uninstalls the old one first.
        let earlier = self.earlier_version(&ObjectRef::of(helm_release)).cloned();
        if let Some(earlier) = earlier
            && gitops::release_of(&earlier) != gitops::release_of(helm_release)
        {
            self.uninstall(&earlier).await;
        }
        let timeout = self.timeout;
        let install = async |trial: &mut Trial<'_>| {
            trial.apply_crd_policy(&release).await?;
            let world = trial.replica.world();
            trial.install(&release.chart, &world, timeout).await
        };
        Ok(self.trial.in_namespace(&release.namespace, install).await?)
    }
}

impl Trial<'_> {
    async fn apply_objects(&mut self, objects: &Objects) {
        let manager = objects.field_manager;
        if let Some(namespace) = &objects.own_namespace
            && let Err(error) = self.apply_namespace(namespace, manager).await
        {
            let finding = Finding::new(Code::Refused, namespace, error.explanation());
            self.findings.push(finding);
        }
        for (index, stage) in objects.stages.iter().enumerate() {
            let first = self.applied.len();
            for step in stage {
                if objects.namespace.is_none() && self.lacks_namespace(&step.manifest) {
                    self.report_lacking_namespace(&step.manifest);
                } else {
                    self.take_step(step, manager).await;
                }
            }
            if index + 1 < objects.stages.len() {
                // A rollout that is under way will finish. What is refused or missing will not.
                let mut findings = self.judge_now(first).await;
                findings
                    .retain(|it| it.severity == Severity::Error && it.code != Code::RolloutStuck);
                let findings = findings.into_iter();
                self.findings
                    .extend(findings.map(|finding| finding.with_evidence([IS_AWAITED])));
            }
        }
    }

    async fn apply_namespace(&self, namespace: &Value, manager: &str) -> Result<(), Status> {
        let registry = self.replica.registry();
        let call = registry.system("v1", &NAMESPACES.plural, "", namespace.name())?;
        let options = WriteOptions {
            field_manager: manager.to_owned(),
            force: Some(true),
            ..WriteOptions::default()
        };
        call.patch(PatchType::Apply, namespace.clone().into(), &options)
            .await?;
        self.let_controllers_catch_up().await;
        Ok(())
    }

    fn lacks_namespace(&self, manifest: &Manifest) -> bool {
        let resource = self.served(&manifest.object);
        manifest.object.namespace().is_empty() && resource.is_some_and(|it| it.namespaced)
    }

    fn report_lacking_namespace(&mut self, manifest: &Manifest) {
        let cause = "It has no namespace, and Flux has no default for that.";
        let finding = Finding::new(Code::SyncFailed, &manifest.object, cause)
            .at(manifest.location_of("metadata"))
            .with_fix("Set metadata.namespace, or the Kustomization's targetNamespace.");
        self.findings.push(finding);
    }

    async fn take_step(&mut self, step: &Step, manager: &'static str) {
        let manifest = &step.manifest;
        let live = self.live_object(manifest).await;
        let applier = match step.method {
            Method::CreateOnly if live.is_some() => return,
            Method::CreateOnly | Method::TakeOver | Method::ServerSide => {
                Applier::Overriding(manager)
            }
            Method::ClientSide => Applier::KubectlOf(manager),
            // This way of writing also takes a generateName.
            Method::Hook => Applier::Helm,
        };
        match (step.method, &live) {
            (Method::Hook, _) => self.delete_hook(manifest).await,
            (Method::TakeOver, Some(live)) => self.take_over(manifest, live, manager).await,
            _ => {}
        }

        let known_findings = self.findings.len();
        self.store(manifest, &applier, None, Mode::AsSystem).await;
        let mut findings = self.findings[known_findings..].iter();
        let is_immutable = findings.any(|finding| finding.code == Code::ImmutableField);
        let is_recreated = match step.recreate {
            Recreate::Never => false,
            Recreate::IfImmutable => is_immutable,
            Recreate::IfChanged => is_immutable || self.has_changed(manifest, live.as_ref()).await,
        };
        if is_recreated {
            self.findings.truncate(known_findings);
            self.delete_hook(manifest).await;
            self.store(manifest, &applier, None, Mode::AsSystem).await;
        }
        if is_crd(manifest) {
            self.let_controllers_catch_up().await;
        }
    }

    async fn has_changed(&self, manifest: &Manifest, old: Option<&Value>) -> bool {
        let new = self.live_object(manifest).await;
        old.zip(new)
            .is_some_and(|(old, new)| !crate::fields::between(old, &new).is_empty())
    }

    /// Gives `manager` the fields that were set with kubectl, so that its next apply removes them.
    async fn take_over(&self, manifest: &Manifest, live: &Value, manager: &str) {
        let Some(entries) = with_kubectls_fields(live, manager) else {
            return;
        };
        let patch = value!({"metadata": {"managedFields": entries}});
        // Whatever keeps the object from being written shows in the apply that follows.
        if let Some(target) = self.target_of(manifest)
            && let Ok(call) = target.call(None, "patch").await
            && let Err(error) = call
                .patch(PatchType::Merge, patch.into(), &WriteOptions::system())
                .await
        {
            tracing::debug!(%error, "kubectl's fields were not taken over");
        }
    }

    async fn apply_crd_policy(&mut self, release: &Release) -> anyhow::Result<()> {
        if release.crds == CrdPolicy::Nothing {
            return Ok(());
        }
        let reference = release.chart.reference.iter().map(String::as_str);
        let output = helm_alone(["show", "crds"].into_iter().chain(reference))?;
        let mut crds = Vec::new();
        for crd in release.chart.read(&output)? {
            if release.crds == CrdPolicy::CreateReplace || self.live_object(&crd).await.is_none() {
                crds.push(crd);
            }
        }
        self.install_crds(&crds).await;
        Ok(())
    }
}

/// An object's `managedFields`, with those of kubectl merged into the entry of `manager`. Returns
/// `None` if kubectl has none.
fn with_kubectls_fields(live: &Value, manager: &str) -> Option<Vec<Value>> {
    let is_kubectls = |entry: &Value| entry["manager"].text().starts_with("kubectl");
    let is_merged = |entry: &Value| {
        entry["subresource"].is_null() && (is_kubectls(entry) || entry["manager"] == manager)
    };
    let entries = live["metadata"]["managedFields"].items().iter().cloned();
    let (merged, mut others): (Vec<_>, Vec<_>) = entries.partition(is_merged);
    let mut own = merged.iter().find(|entry| is_kubectls(entry))?.clone();
    own.set("manager", manager);
    own.set("operation", "Apply");
    for entry in &merged {
        add_fields(own.entry("fieldsV1"), &entry["fieldsV1"]);
    }
    others.push(own);
    Some(others)
}

/// Makes `set` the union of two sets in the form of `fieldsV1`.
fn add_fields(set: &mut Value, other: &Value) {
    if set.is_null() {
        *set = Value::map();
    }
    for (key, members) in other.entries() {
        add_fields(set.entry(key), members);
    }
}
