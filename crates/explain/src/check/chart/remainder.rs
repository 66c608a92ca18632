//! Applies a release's manifests one by one, where Helm has failed or cannot be run.
//!
//! This follows Helm's order and rules: the `crds` folders, the pre hooks, the templates, the
//! removal of what the chart no longer has, and the post hooks. Unlike Helm it goes on after a
//! problem, and it knows the line of each.

use std::collections::HashMap;

use super::hooks::RUNS_FIRST;
use super::release::{Release, lists};
use crate::Manifest;
use crate::check::apply::Applier;
use crate::check::kinds::{self, is_crd};
use crate::check::trial::Trial;
use crate::report::{Code, Finding, ObjectRef};
use crate::world::World;

const DELETE_POLICY: &str = "helm.sh/hook-delete-policy";

impl Trial<'_> {
    /// `before` is the copy as it was before Helm ran.
    pub(super) async fn apply_remainder(&mut self, release: &Release<'_>, before: &World) {
        if !release.is_upgrade {
            for crd in release.folder_crds() {
                if self.live_object(crd).await.is_none() {
                    self.apply(crd, &Applier::Helm, None).await;
                }
            }
            self.let_controllers_catch_up().await;
        }

        // Helm looks up every kind before it creates the first object.
        let (template_crds, others): (Vec<_>, Vec<_>) =
            release.templates().partition(|manifest| is_crd(manifest));
        for manifest in &others {
            if let Some(crd) = self.awaited_crd(manifest, &template_crds) {
                let fix = "Move the CRD to the chart's crds folder, \
                           or to a chart that is installed first.";
                let finding = kinds::defined_too_late(manifest, crd, "among the same templates");
                self.findings.push(finding.with_fix(fix));
            }
        }
        if release.chart.creates_namespace {
            self.ensure_namespace(&self.replica.source.namespace).await;
        }
        self.report_removed_apis(&release.previous);
        let mut installed = self.by_object(&release.previous);
        self.run_pre_hooks(release, before).await;

        for manifest in template_crds.into_iter().chain(others) {
            let target = self.target_of(manifest);
            let previous = target.and_then(|target| installed.remove(&target.object));
            if previous.is_none() && !release.chart.takes_ownership {
                self.check_adoption(release, manifest).await;
            }
            let previous = previous.map(|manifest| &manifest.object);
            self.apply(&release.marked(manifest), &release.applier, previous)
                .await;
            if is_crd(manifest) {
                self.let_controllers_catch_up().await;
            }
        }
        for dropped in installed.into_values() {
            self.delete_dropped(dropped).await;
        }
        self.run_hooks(release, "post", before).await;
    }

    /// Manifests by the object that each names, without those whose kind is not served.
    pub(super) fn by_object<'m>(
        &self,
        manifests: impl IntoIterator<Item = &'m Manifest>,
    ) -> HashMap<ObjectRef, &'m Manifest> {
        let manifests = manifests.into_iter();
        manifests
            .filter_map(|it| Some((self.target_of(it)?.object, it)))
            .collect()
    }

    fn report_removed_apis(&mut self, installed: &[Manifest]) {
        for manifest in installed {
            if let Some(mut finding) = kinds::removed(manifest, self.replica.source.minor) {
                // The manifest is in Helm's record of the release, not in a file.
                finding.location = None;
                let evidence = "The installed release has it, \
                                and Helm cannot upgrade a release that it cannot read.";
                let fix = "Rewrite the release's record, as the mapkubeapis plugin does.";
                self.findings
                    .push(finding.with_evidence([evidence]).with_fix(fix));
            }
        }
    }

    /// Helm adopts an existing object only if its label and annotations name this release.
    async fn check_adoption(&mut self, release: &Release<'_>, manifest: &Manifest) {
        let Some(live) = self.live_object(manifest).await else {
            return;
        };
        let owner = live.annotation("meta.helm.sh/release-name");
        let owner_namespace = live.annotation("meta.helm.sh/release-namespace");
        if live.label("app.kubernetes.io/managed-by") == Some("Helm")
            && owner == Some(release.name)
            && owner_namespace == Some(&self.replica.source.namespace)
        {
            return;
        }
        let cause = match owner {
            Some(name) => &format!("It exists already, and belongs to the release {name}."),
            None => "It exists already, and belongs to no release.",
        };
        let fix =
            "Give it another name, leave it out of the chart, or pass --take-ownership to Helm.";
        let finding = Finding::new(Code::OwnershipConflict, &live, cause)
            .at(manifest.location_of("metadata.name"))
            .with_fix(fix);
        self.findings.push(finding);
    }

    /// Helm waits for the pre hooks, so they are judged at once: they cannot count on anything that
    /// the templates bring.
    async fn run_pre_hooks(&mut self, release: &Release<'_>, before: &World) {
        let first_hook = self.applied.len();
        self.run_hooks(release, "pre", before).await;
        let findings = self.judge_now(first_hook).await.into_iter();
        self.findings
            .extend(findings.map(|finding| finding.with_evidence([RUNS_FIRST])));
    }

    async fn run_hooks(&mut self, release: &Release<'_>, phase: &str, before: &World) {
        for hook in release.hooks(phase).filter(|hook| !release.has_run(hook)) {
            if self.is_in_the_way(hook, before) {
                if self.can_be_written_over(hook, &release.applier).await {
                    continue;
                }
                self.report_hook_in_the_way(hook);
            }
            self.delete_hook(hook).await;
            self.apply(hook, &release.applier, None).await;
        }
    }

    /// Helm 3 only creates a hook's object. Server-side apply can also update it.
    async fn can_be_written_over(&mut self, hook: &Manifest, applier: &Applier) -> bool {
        !matches!(applier, Applier::Helm) && self.collect_warnings(hook, applier, None).await
    }

    /// Whether a hook's object is left from an earlier revision, and Helm will not delete it first.
    fn is_in_the_way(&self, hook: &Manifest, before: &World) -> bool {
        let has_default_policy = hook.object.annotation(DELETE_POLICY).is_none();
        if has_default_policy || lists(hook, DELETE_POLICY, "before-hook-creation") {
            return false;
        }
        let target = self.target_of(hook);
        target.is_some_and(|target| before.find(&target.object).is_some())
    }

    fn report_hook_in_the_way(&mut self, hook: &Manifest) {
        let cause = "It is still there from an earlier run of the hook, so Helm cannot create it.";
        let mut finding = Finding::new(Code::Refused, &hook.object, cause)
            .at(hook.location_of("metadata.annotations"))
            .with_fix(format_args!(
                "Add before-hook-creation to its {DELETE_POLICY}."
            ));
        if let Some(target) = self.target_of(hook) {
            finding.object = target.object;
        }
        self.findings.push(finding);
    }

    /// Deletes an object that the chart no longer has. Helm reads its resource policy from the
    /// cluster, and does not wait for finalizers.
    async fn delete_dropped(&self, manifest: &Manifest) {
        let live = self.live_object(manifest).await.unwrap_or_default();
        if live.annotation("helm.sh/resource-policy") != Some("keep")
            && let Some(target) = self.target_of(manifest)
            && let Err(error) = target.delete(None).await
        {
            tracing::debug!(%error, "an object of the release was not deleted");
        }
    }

    /// Deletes the earlier object of a hook. Helm never does that to a CRD.
    pub(in crate::check) async fn delete_hook(&self, manifest: &Manifest) {
        // Most often there is no such object. Any other failure shows when the object is applied.
        if !is_crd(manifest)
            && let Some(target) = self.target_of(manifest)
            && let Err(error) = target.delete_at_once().await
        {
            tracing::debug!(%error, "an object of the release was not deleted");
        }
    }
}
