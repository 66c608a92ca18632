//! Applies manifests from files, and finds what `kubectl apply` itself would refuse.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;

use super::apply::Applier;
use super::kinds::{self, is_crd};
use super::sync::{Deployed, Rollout, roots};
use super::trial::Trial;
use crate::report::{Code, Finding, ObjectRef, listed};
use crate::{Manifest, Tree, gitops};

impl Trial<'_> {
    /// Applies the manifests of a tree, and all that Flux or Argo CD would deploy because of them.
    /// `earlier` is what the revision before it has deployed.
    pub(super) async fn apply_tree(
        &mut self,
        tree: &Tree,
        applier: &Applier,
        earlier: Deployed,
        timeout: Duration,
    ) -> Deployed {
        if !tree.left_out.is_empty() {
            let paths = listed(tree.left_out.iter().map(|path| path.display()));
            let gap =
                format!("These are no manifests, and kubectl apply would refuse them: {paths}.");
            self.replica.source.gaps.push(gap);
        }
        let before = self.replica.world();
        let mut roots = roots(tree, &before);
        let is_deployer = |manifest: &Manifest| gitops::Kind::of(&manifest.object).is_some();
        if roots.iter().any(is_deployer) {
            self.replica.source.follows_gitops = true;
            self.keep_one_of_each(&mut roots);
            // Flux and Argo CD try again, so their CRDs may come in the same run.
            self.install_crds(roots.iter().filter(|it| is_crd(it)))
                .await;
        }
        self.apply_files(&roots, applier).await;
        Rollout::new(self, before, earlier, timeout)
            .run(&roots)
            .await
    }

    /// Deploys the revision of `--base`. What is wrong with it is no fault of the change.
    pub(super) async fn deploy_base(
        &mut self,
        base: &Result<Tree>,
        applier: &Applier,
        timeout: Duration,
    ) -> Deployed {
        let source = &mut self.replica.source;
        let base = match base {
            Ok(base) => base,
            Err(error) => {
                let why = error.to_string().lines().join(" ");
                let gap = format!("The base cannot be read, so everything counts as new: {why}");
                source.gaps.push(gap);
                return Deployed::default();
            }
        };
        let known_notes = source.notes.len();
        let known_gaps = source.gaps.len();
        let deployed = self
            .apply_tree(base, applier, Deployed::default(), timeout)
            .await;
        self.replica.source.notes.truncate(known_notes);
        self.replica.source.gaps.truncate(known_gaps);
        self.replica.settle(timeout).await;
        self.replica.forget_skipped_calls();
        self.replica.skipped_calls.clear();
        self.findings.clear();
        self.applied.clear();
        deployed
    }

    /// A repository often has a folder for each cluster, all with the same names in them.
    fn keep_one_of_each(&mut self, manifests: &mut Vec<Manifest>) {
        let mut seen = HashSet::new();
        let repeated = manifests.extract_if(.., |it| !seen.insert(ObjectRef::of(&it.object)));
        let files = listed(repeated.map(|it| it.location().file).unique());
        if !files.is_empty() {
            let gap = format!(
                "Objects that other files have too were left out of {files}. Check each cluster's \
                 folder by itself."
            );
            self.replica.source.gaps.push(gap);
        }
    }

    /// Applies the CRDs first, so that the objects of their kinds can be checked too.
    async fn apply_files(&mut self, manifests: &[Manifest], applier: &Applier) {
        for manifest in manifests.iter().filter(|it| it.starts_on_separator()) {
            let cause =
                "kubectl refuses a file in which anything but a comment follows --- on its line.";
            let finding =
                Finding::new(Code::Refused, &manifest.object, cause).at(manifest.location_of(""));
            self.findings
                .push(finding.with_fix("Start a new line after the dashes."));
        }
        let (crds, others): (Vec<_>, Vec<_>) =
            manifests.iter().partition(|manifest| is_crd(manifest));
        // kubectl looks up every kind before it applies the first object. An offline check cannot
        // tell whether the cluster has the CRD already.
        if !self.replica.source.is_offline {
            for manifest in &others {
                if let Some(crd) = self.awaited_crd(manifest, &crds) {
                    let fix = "Apply the CRD first, and wait until it is Established; \
                               or apply everything twice.";
                    let finding = kinds::defined_too_late(manifest, crd, "in the same run");
                    self.findings.push(finding.with_fix(fix));
                }
            }
        }
        for crd in crds {
            self.apply(crd, applier, None).await;
        }
        self.let_controllers_catch_up().await;
        for manifest in others {
            self.check_namespace_flag(manifest);
            self.apply(manifest, applier, None).await;
        }
    }

    /// Reports a manifest that names another namespace than `-n` does.
    fn check_namespace_flag(&mut self, manifest: &Manifest) {
        let Some(chosen) = &self.replica.source.chosen_namespace else {
            return;
        };
        let own = manifest.object.namespace();
        let resource = self.served(&manifest.object);
        if resource.is_some_and(|resource| resource.namespaced) && !own.is_empty() && own != chosen
        {
            let cause =
                format!("kubectl refuses an object of the namespace {own} with -n {chosen}.");
            let finding = Finding::new(Code::Refused, &manifest.object, cause);
            self.findings
                .push(finding.at(manifest.location_of("metadata.namespace")));
        }
    }
}
