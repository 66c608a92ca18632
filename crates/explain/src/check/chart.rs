//! Applies a Helm install or upgrade to the copy.
//!
//! Helm itself only renders the chart (`helm`). This module then follows Helm's order and rules:
//! the `crds` folders, the pre hooks, the templates, the removal of what the chart no longer has,
//! and the post hooks.

mod helm;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use skeg_object::{Status, Value, value};
use skeg_registry::{Call, DeleteOptions, PatchType, Registry, Resource, WriteOptions};
use skeg_schema::View;
use skeg_schema::api::apiextensions::v1::CustomResourceDefinition;

pub use self::helm::Chart;
use self::helm::Release;
use super::apply::Applier;
use super::kinds::{self, is_crd};
use super::outcome::located;
use super::trial::Trial;
use crate::Manifest;
use crate::forecast::{observe, predicted_findings};
use crate::objects::what_deletion_loses;
use crate::report::{Code, Commands, Finding, ObjectRef, shell_quoted};

/// Whether a manifest is in a `crds` folder of the chart or of a subchart.
fn is_in_crds_folder(manifest: &Manifest) -> bool {
    is_crd(manifest) && !manifest.location().is_rendered
}

/// The events at which a manifest runs as a hook, with commas between them.
fn hook_events(manifest: &Manifest) -> Option<&str> {
    manifest.object.annotation("helm.sh/hook")
}

/// Helm takes a weight that is not a number as 0.
fn hook_weight(hook: &Manifest) -> i64 {
    let weight = hook.object.annotation("helm.sh/hook-weight");
    weight.and_then(|weight| weight.parse().ok()).unwrap_or(0)
}

/// Whether two CRDs define the same API. Their conversion webhooks do not count, as an injector
/// fills in the certificates of those.
fn define_same_api(one: &Value, other: &Value) -> bool {
    let one = CustomResourceDefinition::of(one).spec();
    let other = CustomResourceDefinition::of(other).spec();
    one.versions().value() == other.versions().value()
        && one.names().value() == other.names().value()
        && one.scope().get() == other.scope().get()
}

impl Release {
    /// The hooks of a phase, `pre` or `post`, in the order in which they run.
    fn hooks(&self, phase: &str) -> Vec<&Manifest> {
        let operation = if self.is_upgrade {
            "upgrade"
        } else {
            "install"
        };
        let event = format!("{phase}-{operation}");
        let names_event = |events: &str| events.split(',').any(|own| own.trim() == event);
        self.manifests
            .iter()
            .filter(|manifest| hook_events(manifest).is_some_and(names_event))
            .sorted_by_key(|hook| hook_weight(hook))
            .collect()
    }

    /// The command with which a user applies a file of a `crds` folder by hand.
    fn command_to_apply(&self, crd: &Manifest, commands: &Commands) -> String {
        let file = crd.location().file;
        let kubectl = commands.kubectl();
        let apply = format!("{kubectl} apply --server-side --force-conflicts -f");
        if Path::new(&file).is_file() {
            return format!("{apply} {}", shell_quoted(&file));
        }
        let chart = self
            .reference
            .iter()
            .map(|word| shell_quoted(word))
            .join(" ");
        format!("helm show crds {chart} | {apply} -")
    }
}

impl<'a> Trial<'a> {
    /// Applies a rendered release as `helm install` or `helm upgrade` would.
    pub(super) async fn apply_release(&mut self, release: &'a Release) {
        if let Some(obstacle) = &release.obstacle {
            self.findings.push(obstacle.clone());
        }
        let (folder_crds, mut templates): (Vec<_>, Vec<_>) = release
            .manifests
            .iter()
            .partition(|manifest| is_in_crds_folder(manifest));
        templates.retain(|manifest| hook_events(manifest).is_none());
        self.apply_crds_folders(release, &folder_crds, &templates)
            .await;

        // Helm looks up every kind before it creates the first object.
        let (template_crds, others): (Vec<_>, Vec<_>) = templates
            .iter()
            .copied()
            .partition(|manifest| is_crd(manifest));
        for manifest in &others {
            if let Some(crd) = self.awaited_crd(manifest, &template_crds) {
                let fix = "Move the CRD to the chart's crds folder, \
                           or to a chart that is installed first.";
                let finding = kinds::defined_too_late(manifest, crd, "among the same templates");
                self.findings.push(finding.with_fix(fix));
            }
        }
        if release.creates_namespace {
            self.ensure_namespace(&self.replica.source.namespace).await;
        }
        let mut installed = self.installed_manifests(release);
        self.run_pre_hooks(release).await;

        for manifest in template_crds.into_iter().chain(others) {
            let target = self.target_of(manifest);
            let previous = target.and_then(|target| installed.remove(&target.object));
            if previous.is_none() {
                self.check_adoption(release, manifest).await;
            }
            let previous = previous.map(|manifest| &manifest.object);
            self.apply(manifest, &release.applier, previous).await;
            if is_crd(manifest) {
                self.let_controllers_catch_up().await;
            }
        }
        for dropped in installed.into_values() {
            self.delete_dropped(dropped).await;
        }
        self.run_hooks(release.hooks("post")).await;
    }

    /// Helm creates the CRDs of a `crds` folder only in an install, and never changes one that
    /// exists. This reports the `templates` that would fail for it, and the CRDs that stay stale.
    async fn apply_crds_folders(
        &mut self,
        release: &Release,
        crds: &[&'a Manifest],
        templates: &[&Manifest],
    ) {
        if release.is_upgrade && !self.knows_crds && !crds.is_empty() {
            let gap = "The cluster's CRDs are not known, so it is taken to have the chart's; \
                       --crds can name them.";
            self.replica.source.gaps.push(gap.to_owned());
        }
        let mut to_install = Vec::new();
        for &crd in crds {
            let live = self.live_object(crd).await;
            let blocked = templates
                .iter()
                .filter(|template| self.awaited_crd(template, &[crd]).is_some())
                .collect_vec();
            let fix = release.command_to_apply(crd, &self.replica.source.commands);
            let stale = |cause: &str| {
                Finding::new(Code::StaleCrd, &crd.object, cause)
                    .at(crd.location())
                    .with_fix(&fix)
            };
            let is_skipped_by_helm = live.is_some() || (release.is_upgrade && self.knows_crds);
            if is_skipped_by_helm && !blocked.is_empty() {
                let why = "in a crds folder, which Helm never applies on an upgrade";
                for template in &blocked {
                    self.findings
                        .push(kinds::defined_too_late(template, crd, why).with_fix(&fix));
                }
            } else if is_skipped_by_helm && live.is_none() {
                self.findings.push(stale(
                    "The cluster lacks it, and Helm never applies a crds folder on an upgrade.",
                ));
            } else if let Some(live) = &live
                && self.would_change_api(crd, live)
            {
                self.findings.push(stale(
                    "The cluster has another version of it, which Helm leaves as it is. \
                     New fields would be dropped.",
                ));
            }
            // The copy gets the CRD in any case, so that the blocked templates are checked further.
            if live.is_none() || !blocked.is_empty() {
                to_install.push(crd);
            }
        }
        self.install_crds(to_install).await;
    }

    /// The object that a manifest would write, if its kind is served.
    fn target_of(&self, manifest: &Manifest) -> Option<Target> {
        let resource = self.served(&manifest.object)?;
        let object = ObjectRef::of(&self.object_to_send(manifest, &resource));
        Some(Target { resource, object })
    }

    /// The object that a manifest names, if the copy has it. Whatever keeps it from being read is
    /// reported when the manifest is applied.
    async fn live_object(&self, manifest: &Manifest) -> Option<Value> {
        let target = self.target_of(manifest)?;
        target
            .call(self.replica.registry())
            .ok()?
            .find()
            .await
            .ok()?
    }

    /// Whether the manifest of a CRD, once it is defaulted, differs from the live one.
    fn would_change_api(&self, crd: &Manifest, live: &Value) -> bool {
        let Some(target) = self.target_of(crd) else {
            return false;
        };
        let mut wanted = self.object_to_send(crd, &target.resource);
        let call = target.call(self.replica.registry());
        let is_defaulted = call.is_ok_and(|call| call.complete(&mut wanted).is_ok());
        is_defaulted && !define_same_api(live, &wanted)
    }

    /// The manifests of the installed revision, by the object that each names. Those of a removed
    /// API version are reported.
    fn installed_manifests(&mut self, release: &'a Release) -> HashMap<ObjectRef, &'a Manifest> {
        let mut installed = HashMap::new();
        for manifest in &release.previous {
            if let Some(mut finding) = kinds::removed(manifest, self.replica.source.minor) {
                // The manifest is in Helm's record of the release, not in a file.
                finding.location = None;
                let evidence = "The installed release has it, \
                                and Helm cannot upgrade a release that it cannot read.";
                let fix = "Rewrite the release's record, as the mapkubeapis plugin does.";
                self.findings
                    .push(finding.with_evidence([evidence]).with_fix(fix));
            }
            if let Some(target) = self.target_of(manifest) {
                installed.insert(target.object, manifest);
            }
        }
        installed
    }

    /// Helm adopts an existing object only if its label and annotations name this release.
    async fn check_adoption(&mut self, release: &Release, manifest: &Manifest) {
        let Some(live) = self.live_object(manifest).await else {
            return;
        };
        let owner = live.annotation("meta.helm.sh/release-name");
        let owner_namespace = live.annotation("meta.helm.sh/release-namespace");
        if live.label("app.kubernetes.io/managed-by") == Some("Helm")
            && owner == Some(&release.name)
            && owner_namespace == Some(&self.replica.source.namespace)
        {
            return;
        }
        let cause = match owner {
            Some(name) => &format!("It exists already, and belongs to the release {name}."),
            None => "It exists already, and belongs to no release.",
        };
        let fix = match what_deletion_loses(&live) {
            Some(loss) => &format!(
                "Pass --take-ownership to Helm, or leave it out of the chart. \
                 To delete it first would delete {loss}."
            ),
            None => "Give it another name, delete it first, or pass --take-ownership to Helm.",
        };
        let finding = Finding::new(Code::OwnershipConflict, &live, cause)
            .at(manifest.location_of("metadata.name"))
            .with_fix(fix);
        self.findings.push(finding);
    }

    /// Helm waits for the pre hooks, so they are judged at once: they cannot count on anything that
    /// the templates bring.
    async fn run_pre_hooks(&mut self, release: &'a Release) {
        let first_hook = self.applied.len();
        self.run_hooks(release.hooks("pre")).await;
        self.let_controllers_catch_up().await;
        let world = observe(self.replica);
        for (reference, hook) in self.applied.drain(first_hook..) {
            let Some(object) = world.find(&reference) else {
                continue;
            };
            for finding in predicted_findings(&world, object) {
                let evidence = "It is a hook that runs before the other templates are applied.";
                self.findings
                    .push(located(finding, hook).with_evidence([evidence]));
            }
        }
    }

    /// Helm's default policy deletes a hook's earlier object before it creates the new one.
    async fn run_hooks(&mut self, hooks: Vec<&'a Manifest>) {
        for hook in hooks {
            self.delete_hook(hook).await;
            self.apply(hook, &Applier::Helm, None).await;
        }
    }

    /// Deletes an object that the chart no longer has. Helm reads its resource policy from the
    /// cluster, and does not wait for finalizers.
    async fn delete_dropped(&self, manifest: &Manifest) {
        let live = self.live_object(manifest).await.unwrap_or_default();
        if live.annotation("helm.sh/resource-policy") != Some("keep")
            && let Some(target) = self.target_of(manifest)
            && let Err(error) = target.delete(self.replica.registry(), None).await
        {
            tracing::debug!(%error, "an object of the release was not deleted");
        }
    }

    /// Deletes the earlier object of a hook. Helm never does that to a CRD.
    async fn delete_hook(&self, manifest: &Manifest) {
        // Most often there is no such object. Any other failure shows when the object is applied.
        if !is_crd(manifest)
            && let Some(target) = self.target_of(manifest)
            && let Err(error) = target.delete_at_once(self.replica.registry()).await
        {
            tracing::debug!(%error, "an object of the release was not deleted");
        }
    }
}

/// One object of the copy, which need not exist.
struct Target {
    resource: Arc<Resource>,
    object: ObjectRef,
}

impl Target {
    fn call<'a>(&'a self, registry: &'a Registry) -> Result<Call<'a>, Status> {
        registry.system_to(&self.resource, &self.object.namespace, &self.object.name)
    }

    async fn delete(&self, registry: &Registry, grace_period: Option<i64>) -> Result<(), Status> {
        let options = DeleteOptions {
            grace_period_seconds: grace_period,
            propagation_policy: Some("Background".to_owned()),
            ..Default::default()
        };
        self.call(registry)?.delete(&options).await?;
        Ok(())
    }

    /// Deletes the object without a grace period and past its finalizers, so that its name is free.
    async fn delete_at_once(&self, registry: &Registry) -> Result<(), Status> {
        self.delete(registry, Some(0)).await?;
        let call = self.call(registry)?;
        let patch = value!({"metadata": {"finalizers": []}});
        call.patch(PatchType::Merge, patch.into(), &WriteOptions::system())
            .await?;
        Ok(())
    }
}
