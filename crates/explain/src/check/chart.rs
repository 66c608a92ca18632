//! Installs or upgrades a Helm chart in the copy, with the user's own Helm.
//!
//! Helm stops at the first problem and names no line. So a check has three steps:
//!
//! 1. `helm template` gives a preview, which shows stale CRDs (`crds`) and the server's warnings.
//! 2. `helm upgrade --install` makes the change, while `hooks` keeps it from waiting in vain.
//! 3. If that fails, `remainder` applies the manifests one by one, to find every problem.

mod crds;
mod hooks;
mod release;
mod remainder;

use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use skeg_egress::SkippedCall;

use self::hooks::StuckHook;
use self::release::Release;
use super::outcome::located;
use super::trial::Trial;
use crate::report::{Basis, Code, Finding, Severity, shortened};
use crate::world::World;
use crate::{Chart, Manifest, foreign_text};

impl Trial<'_> {
    /// `before` is the copy as it is now. Fails if Helm cannot render the chart at all.
    pub(super) async fn install(
        &mut self,
        chart: &Chart,
        before: &World,
        timeout: Duration,
    ) -> Result<()> {
        self.may_have_read_secrets = true;
        // These belong to the earlier steps of the change, unlike those of the dry runs below.
        self.replica.record_skipped_calls();
        let mut release = Release::find(chart, self.replica, before).await?;
        // A preview may fail where the real command does not, as it has other values and no revision.
        let preview = release.preview(self.replica, before).await;
        self.findings.extend(release.pending_operation(before));
        if !release.is_known {
            preview.map_err(|error| release.without_secrets(&error, before))?;
            self.imitate(&release, before).await;
            return Ok(());
        }

        self.review_crds_folders(&release).await;
        self.ensure_namespaces(&release).await;
        let untried = self.collect_release_warnings(&release).await;
        // Only what Helm itself sends is part of the change.
        self.replica.forget_skipped_calls();

        let (result, stuck_hooks) = {
            let change = release.install(self.replica, timeout);
            hooks::watch(self.replica, before, change).await
        };
        let has_revision = release
            .read_new_revision(&self.replica.world())
            .map_err(|error| release.without_secrets(&error, before))?;
        for stuck in stuck_hooks {
            self.report_stuck_hook(&release, stuck, before.has_nodes());
        }
        self.note_as_applied(&release, result.is_ok());
        let Err(error) = result else {
            for manifest in untried.iter().filter(|it| !release::is_hook(it)) {
                self.collect_warnings(manifest, &release.applier, None)
                    .await;
            }
            return Ok(());
        };

        let error = release.without_secrets(&error, before);
        if preview.is_err() && !has_revision {
            return Err(error);
        }
        self.explain_failure(&release, before, &error.to_string())
            .await;
        Ok(())
    }

    /// Does without the real Helm, which would take a release that the copy lacks for a new one.
    async fn imitate(&mut self, release: &Release<'_>, before: &World) {
        self.replica.source.gaps.push(format!(
            "The installed revision of {} is not known, so Helm only rendered the chart, without \
             that revision's values.",
            release.name
        ));
        self.findings
            .extend(release.unreadable_records(self.replica).await);
        self.note_if_rendered_alone(release);
        self.review_crds_folders(release).await;
        self.apply_remainder(release, before).await;
    }

    fn note_if_rendered_alone(&mut self, release: &Release<'_>) {
        if release.is_rendered_alone {
            let gap =
                "Helm rendered the chart without the cluster, so any lookup in it found nothing.";
            self.replica.source.gaps.push(gap.to_owned());
        }
    }

    /// Creates the namespaces that the source is taken to have.
    async fn ensure_namespaces(&self, release: &Release<'_>) {
        if self.knows_namespaces() {
            return;
        }
        let objects = || release.manifests.iter().map(|manifest| &manifest.object);
        let is_in_chart =
            |name: &str| objects().any(|it| it.kind() == "Namespace" && it.name() == name);
        let named = objects().map(|object| object.namespace());
        for name in named
            .unique()
            .filter(|name| !name.is_empty() && !is_in_chart(name))
        {
            self.ensure_namespace(name).await;
        }
        self.ensure_namespace(&self.replica.source.namespace).await;
    }

    /// Helm prints the server's warnings without their objects, so each manifest gets a dry run.
    /// Returns those that can be tried only later, such as for their namespace.
    async fn collect_release_warnings(&mut self, release: &Release<'_>) -> Vec<Manifest> {
        let installed = self.by_object(&release.previous);
        let mut untried = Vec::new();
        for manifest in release.templates().chain(release.hooks_of_both_phases()) {
            let target = self.target_of(manifest);
            let previous = target.and_then(|target| installed.get(&target.object));
            let previous = previous.map(|manifest| &manifest.object);
            if !self
                .collect_warnings(manifest, &release.applier, previous)
                .await
            {
                untried.push(manifest.clone());
            }
        }
        untried
    }

    fn report_stuck_hook(&mut self, release: &Release<'_>, stuck: StuckHook, has_nodes: bool) {
        let StuckHook { hook, mut findings } = stuck;
        if has_nodes && findings.is_empty() {
            let gap =
                format!("The hook {hook} did not finish in the copy, and was taken to succeed.");
            self.replica.source.gaps.push(gap);
        }
        if !has_nodes {
            // The real cluster may have what is missing here, unless the chart itself brings it.
            let templates = self.by_object(release.templates());
            findings.retain(|finding| match &finding.basis {
                Some(Basis::MissingObject(object)) => templates.contains_key(object),
                _ => true,
            });
        }
        for (phase, evidence) in [("pre", hooks::RUNS_FIRST), ("post", hooks::IS_AWAITED)] {
            if let Some(manifest) = self.by_object(release.hooks(phase)).get(&hook) {
                let located = findings.drain(..).map(|finding| located(finding, manifest));
                self.findings
                    .extend(located.map(|it| it.with_evidence([evidence])));
            }
        }
        self.findings.extend(findings);
    }

    /// After a failure, the other manifests are noted when they are applied once more.
    fn note_as_applied(&mut self, release: &Release<'_>, has_succeeded: bool) {
        let hooks = release.hooks_of_both_phases();
        let hooks = hooks.filter(|hook| release.has_run(hook));
        let templates = release.templates().filter(|_| has_succeeded);
        for manifest in hooks.chain(templates) {
            if let Some(target) = self.target_of(manifest) {
                let reference = target.object;
                self.applied.push((reference, manifest.clone()));
            }
        }
    }

    /// Goes on where Helm has stopped. Its message is reported unless that finds the same problem.
    async fn explain_failure(&mut self, release: &Release<'_>, before: &World, message: &str) {
        // The preview was then rendered from other inputs, so its problems need not be real.
        if foreign_text::is_template_failure(message) {
            return self.findings.push(helm_failed(release, message));
        }
        self.note_if_rendered_alone(release);
        let known_gaps = self.replica.source.gaps.len();
        self.apply_remainder(release, before).await;
        self.replica.record_skipped_calls();

        let explains = |finding: &Finding| {
            let stops_helm =
                finding.severity == Severity::Error || finding.code == Code::RemovedApi;
            stops_helm && foreign_text::is_helm_failure_about(message, &finding.object)
        };
        if self.findings.iter().any(explains) {
            return;
        }
        // Helm may have failed on something that only the copy lacks.
        let mut skipped = self.replica.skipped_calls.iter();
        let may_be_the_copys_fault = self.replica.source.gaps.len() > known_gaps
            || skipped.any(|call| matches!(call, SkippedCall::Conversion(_)));
        if may_be_the_copys_fault && !foreign_text::is_about_helms_record(message) {
            let gap = format!(
                "Helm did not finish in the copy: {}",
                message.lines().join(" ")
            );
            self.replica.source.gaps.push(gap);
        } else {
            self.findings.push(helm_failed(release, message));
        }
    }
}

fn helm_failed(release: &Release<'_>, message: &str) -> Finding {
    let (cause, fix) = if foreign_text::is_oversized_helm_record(message) {
        (
            "The release is too large for Helm's record, which holds the chart, its values and \
                 its manifests in at most 1 MiB after compression.",
            "Name the files that no template needs in .helmignore, or split the chart.",
        )
    } else {
        ("Helm fails.", "")
    };
    let lines = message.lines().map(|line| shortened(line.trim()));
    Finding::new(Code::HelmFailed, &release.as_object(), cause)
        .with_evidence(lines)
        .with_fix(fix)
}
