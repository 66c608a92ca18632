//! Does in the copy what Flux and Argo CD would do with the deployers among the manifests.
//!
//! Each deployer's payload may bring more deployers. Those tools try again until all is well, so a
//! deployer here waits for its dependencies and for the kinds that it needs. What is no longer
//! rendered is pruned last, as it may only have moved to another deployer.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use itertools::Itertools;
use skeg_object::Value;
use skeg_schema::builtin;

use super::apply::{Applier, Mode};
use super::kinds::{defines, is_crd};
use super::target::Target;
use super::trial::Trial;
use crate::gitops::{self, Failure, Kind, Objects, Payload, Surroundings};
use crate::helm::helm;
use crate::report::{Code, Finding, ObjectRef, Severity, listed};
use crate::{Manifest, Tree};

/// No real repository has so many, so a chart must be rendering new ones for ever.
const MAX_DEPLOYERS: usize = 2000;

/// What is known of a repository's deployers. It lasts from one revision to the next.
#[derive(Default)]
pub(super) struct Sync {
    /// The objects of Flux and Argo CD that manifests have declared.
    declared: Vec<Value>,
    /// What each deployer has deployed.
    inventories: HashMap<ObjectRef, Vec<ObjectRef>>,
    /// The rest holds for one revision.
    queue: VecDeque<Manifest>,
    seen: HashSet<ObjectRef>,
    /// Every object that the revision has.
    rendered: HashSet<ObjectRef>,
    /// The objects that a deployer had, and prunes.
    dropped: Vec<ObjectRef>,
    /// Whether some deployer's payload is not known.
    has_unrendered: bool,
}

impl Sync {
    /// The manifests that are applied directly: not those that a deployer among them deploys.
    pub(super) fn roots(tree: &Tree, trial: &Trial<'_>) -> Vec<Manifest> {
        let objects = tree.manifests().map(|manifest| &manifest.object);
        let declared = objects
            .filter(|it| gitops::is_of_a_gitops_tool(it))
            .cloned()
            .collect_vec();
        let world = trial.replica.world();
        let around = Surroundings {
            world: &world,
            declared: &declared,
        };
        let mut deployed = Vec::new();
        for part in &tree.parts {
            let folders = part
                .manifests
                .iter()
                .flat_map(|it| gitops::folders_of(it, &around));
            let folders = folders.filter_map(|folder| folder.canonicalize().ok());
            // The first deployer deploys the folder that it is in itself.
            let own = part.path.canonicalize().unwrap_or_default();
            deployed.extend(folders.filter(|folder| !own.starts_with(folder)));
        }
        let roots = tree.parts.iter().filter(|part| {
            let path = part.path.canonicalize().unwrap_or_default();
            !deployed.iter().any(|folder| path.starts_with(folder))
        });
        roots
            .flat_map(|part| part.manifests.iter().cloned())
            .collect()
    }

    /// Takes note of manifests that have been applied, and returns the objects that they name.
    fn note(&mut self, trial: &Trial<'_>, manifests: &[Manifest]) -> Vec<ObjectRef> {
        let mut references = Vec::new();
        for manifest in manifests {
            let mut manifest = manifest.clone();
            if gitops::is_of_a_gitops_tool(&manifest.object) {
                if manifest.object.namespace().is_empty() {
                    manifest
                        .object
                        .entry("metadata")
                        .set("namespace", trial.replica.source.namespace.as_str());
                }
                self.declared.push(manifest.object.clone());
            }
            let target = trial.target_of(&manifest).map(|target| target.object);
            let reference = target.unwrap_or_else(|| ObjectRef::of(&manifest.object));
            if Kind::of(&reference).is_some() && self.seen.insert(reference.clone()) {
                self.queue.push_back(manifest);
            }
            references.push(reference);
        }
        self.rendered.extend(references.iter().cloned());
        references
    }

    /// Deploys all that follows from the `roots` of a revision, which have been applied.
    pub(super) async fn run(
        &mut self,
        trial: &mut Trial<'_>,
        roots: &[Manifest],
        timeout: Duration,
    ) {
        self.seen.clear();
        self.rendered.clear();
        self.has_unrendered = false;
        // The roots have no deployer. Only an earlier revision tells what they were.
        let roots = self.note(trial, roots);
        self.dropped = self
            .inventories
            .insert(ObjectRef::default(), roots)
            .unwrap_or_default();

        let mut waited = 0;
        while let Some(deployer) = self.queue.pop_front() {
            if self.seen.len() > MAX_DEPLOYERS {
                let gap = format!(
                    "Only the first {MAX_DEPLOYERS} objects of Flux and Argo CD were followed."
                );
                trial.replica.source.gaps.push(gap);
                break;
            }
            // After a round in which all have waited for kinds, one goes ahead without them. After
            // another, they must be waiting for each other.
            let rounds = waited / (self.queue.len() + 1);
            let is_done = (rounds > 1 || self.awaited(&deployer.object).is_none())
                && self.deploy(trial, &deployer, rounds == 0, timeout).await;
            if is_done {
                waited = 0;
            } else {
                waited += 1;
                self.queue.push_back(deployer);
            }
        }
        if self.has_unrendered {
            excuse_missing_kinds(trial);
        }
        self.report_missing_dependencies(trial);
        self.prune(trial).await;
    }

    /// A dependency that has yet to be deployed.
    fn awaited(&self, deployer: &Value) -> Option<ObjectRef> {
        let is_queued = |other: &ObjectRef| {
            self.queue
                .iter()
                .any(|it| ObjectRef::of(&it.object) == *other)
        };
        gitops::dependencies(deployer).find(is_queued)
    }

    /// Returns false if it `may_wait`, and needs a source or a kind that another deployer may bring.
    async fn deploy(
        &mut self,
        trial: &mut Trial<'_>,
        deployer: &Manifest,
        may_wait: bool,
        timeout: Duration,
    ) -> bool {
        let reference = ObjectRef::of(&deployer.object);
        let Some(kind) = Kind::of(&reference)
            .filter(|_| deployer.object["spec"]["suspend"] != Value::Bool(true))
        else {
            trial
                .replica
                .source
                .notes
                .push(format!("{reference} is suspended, so it deploys nothing."));
            return true;
        };
        if let Some(other) = self.awaited(&deployer.object) {
            let cause =
                format!("It depends on {other}, and that in turn on it or on a circle of others.");
            let finding = Finding::new(Code::SyncFailed, &deployer.object, cause);
            trial
                .findings
                .push(finding.at(deployer.location_of("spec.dependsOn")));
        }
        trial.may_have_read_secrets = true;
        let world = trial.replica.world();
        let around = Surroundings {
            world: &world,
            declared: &self.declared,
        };
        let outcome = match gitops::render(kind, deployer, &around) {
            Err(Failure::Unknown(_)) if may_wait && !self.queue.is_empty() => return false,
            Ok(Payload::Objects(objects)) if may_wait && lacks_kinds(trial, &objects.manifests) => {
                return false;
            }
            Ok(Payload::Objects(objects)) => {
                let known = self.inventories.get(&reference).cloned();
                let old = known.or_else(|| world.find(&reference).map(gitops::inventory));
                self.dropped.extend(
                    old.into_iter()
                        .flatten()
                        .filter(|_| gitops::prunes(&deployer.object)),
                );
                let new = self.apply_objects(trial, objects).await;
                self.inventories.insert(reference.clone(), new);
                Ok(())
            }
            Ok(Payload::Release(release)) => {
                let outer = std::mem::replace(
                    &mut trial.replica.source.namespace,
                    release.namespace.clone(),
                );
                let outcome = trial.install(&release.chart, &world, timeout).await;
                trial.replica.source.namespace = outer;
                outcome.map_err(Failure::from)
            }
            Err(failure) => Err(failure),
        };
        match outcome {
            Ok(()) => return true,
            Err(Failure::Unknown(why)) => {
                let why = why.lines().join(" ");
                let gap = format!(
                    "{reference} was not rendered, as {}.",
                    why.trim_end_matches('.')
                );
                trial.replica.source.gaps.push(gap);
            }
            Err(Failure::Broken(why)) => {
                let finding =
                    Finding::new(Code::SyncFailed, &deployer.object, "It cannot be rendered.");
                trial.findings.push(
                    finding
                        .with_evidence(why.lines())
                        .at(deployer.location_of("spec")),
                );
            }
        }
        self.has_unrendered = true;
        true
    }

    async fn apply_objects(&mut self, trial: &mut Trial<'_>, objects: Objects) -> Vec<ObjectRef> {
        let outer = std::mem::replace(
            &mut trial.replica.source.namespace,
            objects.namespace.clone(),
        );
        if objects.creates_namespace {
            trial.ensure_namespace(&objects.namespace).await;
        }
        let is_argo = objects.field_manager.starts_with("argocd");
        for manifest in &objects.manifests {
            if is_argo && gitops::is_hook(&manifest.object) {
                // This way of writing also takes a generateName.
                trial.delete_hook(manifest).await;
                trial
                    .store(manifest, &Applier::Helm, None, Mode::AsSystem)
                    .await;
            } else {
                let applier = Applier::Overriding(objects.field_manager);
                trial.store(manifest, &applier, None, Mode::AsSystem).await;
            }
            if is_crd(manifest) {
                trial.let_controllers_catch_up().await;
            }
        }
        let references = self.note(trial, &objects.manifests);
        trial.replica.source.namespace = outer;
        references
    }

    fn report_missing_dependencies(&self, trial: &mut Trial<'_>) {
        let world = trial.replica.world();
        let deployers = self.declared.iter().rev().unique_by(|it| ObjectRef::of(it));
        for deployer in deployers.filter(|it| self.seen.contains(&ObjectRef::of(it))) {
            for missing in gitops::dependencies(deployer)
                .filter(|it| !self.seen.contains(it) && world.find(it).is_none())
            {
                let cause = format!("It waits for {missing}, which does not exist.");
                let finding = Finding::new(Code::SyncFailed, deployer, cause);
                // The rest of the repository, or of the cluster, may have it.
                let is_certain = !self.has_unrendered
                    && !trial.replica.source.is_offline
                    && world.lacks(&missing);
                trial.findings.push(if is_certain {
                    finding
                } else {
                    finding.with_severity(Severity::Warning)
                });
            }
        }
    }

    async fn prune(&mut self, trial: &mut Trial<'_>) {
        let world = trial.replica.world();
        while let Some(reference) = self.dropped.pop() {
            let declared = self
                .declared
                .iter()
                .rfind(|it| ObjectRef::of(it) == reference);
            let Some(object) = world.find(&reference).or(declared) else {
                continue;
            };
            if gitops::is_kept(object) || !self.rendered.insert(reference.clone()) {
                continue;
            }
            let kind = Kind::of(&reference);
            if kind == Some(Kind::HelmRelease) {
                uninstall(trial, object).await;
            } else if kind.is_some() && gitops::cascades(object) {
                let known = self.inventories.remove(&reference);
                self.dropped
                    .extend(known.unwrap_or_else(|| gitops::inventory(object)));
            }
            let Some(resource) = trial.served(object) else {
                continue;
            };
            let target = Target {
                replica: trial.replica,
                resource,
                object: reference,
            };
            // The finalizers of Flux and Argo CD wait for what has just been done.
            let result = if gitops::is_of_a_gitops_tool(object) {
                target.delete_at_once().await
            } else {
                target.delete(None).await
            };
            if let Err(error) = result
                && error.code != 404
            {
                trial.findings.push(Finding::new(
                    Code::Refused,
                    object,
                    format_args!("It cannot be pruned: {}", error.explanation()),
                ));
            }
        }
    }
}

/// Whether a manifest is of a kind that neither the copy nor the other manifests define.
fn lacks_kinds(trial: &Trial<'_>, manifests: &[Manifest]) -> bool {
    let crds = manifests.iter().filter(|it| is_crd(it)).collect_vec();
    let objects = manifests.iter().map(|manifest| &manifest.object);
    let mut unserved =
        objects.filter(|it| !gitops::is_of_a_gitops_tool(it) && trial.served(it).is_none());
    unserved.any(|object| !crds.iter().any(|crd| defines(&crd.object, object)))
}

/// Turns the findings about custom kinds into a gap, as what was not rendered may have their CRDs.
fn excuse_missing_kinds(trial: &mut Trial<'_>) {
    let is_custom = |finding: &Finding| {
        builtin::resources()
            .iter()
            .all(|it| it.group != finding.object.group)
    };
    let excused = trial
        .findings
        .extract_if(.., |it| it.code == Code::MissingKind && is_custom(it));
    let kinds = listed(excused.map(|finding| finding.object.kind).unique());
    if !kinds.is_empty() {
        let gap = format!(
            "{kinds} could not be checked, as the CRDs may come from what was not rendered."
        );
        trial.replica.source.gaps.push(gap);
    }
}

async fn uninstall(trial: &mut Trial<'_>, helm_release: &Value) {
    let (namespace, name) = gitops::release_of(helm_release);
    let outer = std::mem::replace(&mut trial.replica.source.namespace, namespace.to_owned());
    // No release has a name that Helm would take for a flag.
    let arguments = ["uninstall", "--no-hooks", name.trim_start_matches('-')];
    let result = helm(
        trial.replica,
        trial.replica.cluster.kubeconfig(),
        &arguments,
        "",
    )
    .await;
    trial.replica.source.namespace = outer;
    if result.is_err() {
        let gap = format!(
            "The release {name} goes with its HelmRelease, and what it has could not be told."
        );
        trial.replica.source.gaps.push(gap);
    }
}
