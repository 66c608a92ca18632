//! Does in the copy what Flux and Argo CD would do with the deployers among the manifests.
//!
//! Each deployer's payload may bring more deployers. Those tools try again until all is well, so a
//! deployer here waits for its dependencies, its inputs and the kinds that it needs. `deploy` writes
//! a payload. `prune` comes last, as an object may only have moved to another deployer.

mod deploy;
mod prune;
mod roots;

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use itertools::Itertools;
use skeg_client::resources::SECRETS;
use skeg_object::Value;
use skeg_schema::builtin;

use self::prune::Dropped;
pub(super) use self::roots::roots;
use super::kinds::{defines, is_crd};
use super::trial::Trial;
use crate::gitops::{self, Failure, Kind, Objects, Payload, Removal, Renderer};
use crate::report::{Code, Finding, ObjectRef, Severity, listed};
use crate::world::World;
use crate::{Manifest, secrets};

/// No real repository has so many, so a chart must be rendering new ones for ever.
const MAX_DEPLOYERS: usize = 2000;

/// What one revision of a repository has deployed.
#[derive(Default)]
pub(super) struct Deployed {
    /// The objects of Flux and Argo CD that its manifests declare.
    declared: Vec<Manifest>,
    /// The objects that were applied without a deployer.
    roots: Vec<ObjectRef>,
    /// The objects of each Kustomization and Application.
    inventories: HashMap<ObjectRef, Vec<ObjectRef>>,
    /// The deployers whose payloads are not known.
    unrendered: HashSet<ObjectRef>,
}

impl Deployed {
    fn declaration(&self, object: &ObjectRef) -> Option<&Value> {
        let mut objects = self.declared.iter().map(|manifest| &manifest.object);
        objects.rfind(|it| ObjectRef::of(it) == *object)
    }
}

/// What a deployer waits for. If no deployer can go on, the next round asks for less.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Patience {
    /// Its dependencies, and whatever it lacks that another deployer may bring.
    Everything,
    Dependencies,
    /// Nothing, as those that are left depend on each other.
    Nothing,
}

/// The deployment of one revision.
pub(super) struct Rollout<'t, 'r> {
    trial: &'t mut Trial<'r>,
    /// The copy before this revision.
    before: World,
    /// The revision of `--base`. It is empty without that flag.
    earlier: Deployed,
    current: Deployed,
    /// The deployers that have yet to be deployed.
    queue: VecDeque<Manifest>,
    dropped: Vec<Dropped>,
    timeout: Duration,
}

impl<'t, 'r> Rollout<'t, 'r> {
    /// `before` is the copy as it was before the roots were applied.
    pub(super) fn new(
        trial: &'t mut Trial<'r>,
        before: World,
        earlier: Deployed,
        timeout: Duration,
    ) -> Self {
        Self {
            trial,
            before,
            earlier,
            current: Deployed::default(),
            queue: VecDeque::new(),
            dropped: Vec::new(),
            timeout,
        }
    }

    /// Deploys all that follows from the `roots` of a revision, which have been applied.
    pub(super) async fn run(mut self, roots: &[Manifest]) -> Deployed {
        let namespace = self.trial.replica.source.namespace.clone();
        self.current.roots = self.note(roots, &namespace);
        let mut patience = Patience::Everything;
        while !self.queue.is_empty() {
            if self.current.declared.len() > MAX_DEPLOYERS {
                self.note_gap(format!(
                    "Only the first {MAX_DEPLOYERS} objects of Flux and Argo CD were followed."
                ));
                break;
            }
            patience = match (self.deploy_one(patience).await, patience) {
                (true, _) => Patience::Everything,
                (false, Patience::Everything) => Patience::Dependencies,
                (false, _) => Patience::Nothing,
            };
        }
        if !self.current.unrendered.is_empty() {
            self.excuse_missing_kinds();
        }
        self.report_missing_dependencies();
        self.prune().await;
        self.current
    }

    fn note_gap(&mut self, gap: String) {
        self.trial.replica.source.gaps.push(gap);
    }

    /// An object of Flux or Argo CD as it was before this revision.
    fn earlier_version(&self, object: &ObjectRef) -> Option<&Value> {
        let declared = self.earlier.declaration(object);
        declared.or_else(|| self.before.find(object))
    }

    /// Takes note of manifests that have been applied, and returns the objects that they name.
    fn note(&mut self, manifests: &[Manifest], namespace: &str) -> Vec<ObjectRef> {
        let mut references = Vec::new();
        for manifest in manifests {
            let mut reference = ObjectRef::of(&manifest.object);
            let resource = self.trial.served(&manifest.object);
            if resource.is_some_and(|resource| !resource.namespaced) {
                reference.namespace = "".into();
            } else if reference.namespace.is_empty() {
                reference.namespace = namespace.into();
            }
            if gitops::is_of_a_gitops_tool(&manifest.object) {
                self.declare(manifest.clone(), &reference);
            }
            references.push(reference);
        }
        references
    }

    fn declare(&mut self, mut manifest: Manifest, reference: &ObjectRef) {
        let metadata = manifest.object.entry("metadata");
        metadata.set("namespace", reference.namespace.as_str());
        let revisions = gitops::git_revisions(&manifest.object);
        let earlier = self.earlier_version(reference);
        if earlier.is_some_and(|earlier| gitops::git_revisions(earlier) != revisions) {
            self.note_gap(format!(
                "{reference} now names another Git revision, and Skeg has only the files at hand."
            ));
        }
        if Kind::of(&manifest.object).is_some() && self.current.declaration(reference).is_none() {
            self.queue.push_back(manifest.clone());
        }
        self.current.declared.push(manifest);
    }

    /// Deploys the first in the queue that need not wait. Returns false if all have to.
    async fn deploy_one(&mut self, patience: Patience) -> bool {
        for _ in 0..self.queue.len() {
            let Some(deployer) = self.queue.pop_front() else {
                break;
            };
            if self.try_to_deploy(&deployer, patience).await {
                return true;
            }
            self.queue.push_back(deployer);
        }
        false
    }

    /// Returns false if the deployer has to wait.
    async fn try_to_deploy(&mut self, deployer: &Manifest, patience: Patience) -> bool {
        let reference = ObjectRef::of(&deployer.object);
        if gitops::is_suspended(&deployer.object) {
            let note = format!("{reference} is suspended, so it deploys nothing.");
            self.trial.replica.source.notes.push(note);
            let unchanged = self.earlier_inventory(&reference);
            self.current.inventories.insert(reference, unchanged);
            return true;
        }
        if let Some(other) = self.awaited(&deployer.object) {
            if patience != Patience::Nothing {
                return false;
            }
            let cause =
                format!("It depends on {other}, and that in turn on it or on a circle of others.");
            let finding = Finding::new(Code::SyncFailed, &deployer.object, cause);
            let place = deployer.location_of("spec.dependsOn");
            self.trial.findings.push(finding.at(place));
        }

        let world = self.trial.replica.world();
        let may_wait = patience == Patience::Everything && !self.queue.is_empty();
        let mut renderer = Renderer::new(deployer, &world, &self.current.declared);
        renderer.may_wait = may_wait;
        let payload = renderer.render();
        let remarks = renderer.remarks;
        match &payload {
            Err(Failure::Missing(_)) if may_wait => return false,
            Ok(Payload::Objects(objects)) if may_wait && self.lacks_kinds(objects) => return false,
            _ => {}
        }
        self.trial.may_have_read_secrets = true;
        self.trial.substituted_secrets.extend(remarks.secrets);
        self.trial.findings.extend(remarks.findings);
        self.trial.replica.source.gaps.extend(remarks.gaps);

        let outcome = match payload {
            Ok(Payload::Objects(objects)) => {
                self.deploy_objects(&deployer.object, objects).await;
                Ok(())
            }
            Ok(Payload::Release(release)) => self.deploy_release(&deployer.object, release).await,
            Err(failure) => Err(failure),
        };
        match outcome {
            Ok(()) => self.note_if_unknown_before(&reference),
            Err(failure) => self.report_failure(deployer, failure, &world),
        }
        true
    }

    /// A dependency that has yet to be deployed.
    fn awaited(&self, deployer: &Value) -> Option<ObjectRef> {
        let queued = || self.queue.iter().map(|it| ObjectRef::of(&it.object));
        gitops::dependencies(deployer).find(|other| queued().contains(other))
    }

    /// Whether an object is of a kind that neither the copy nor the other objects define.
    fn lacks_kinds(&self, objects: &Objects) -> bool {
        let manifests = || objects.stages.iter().flatten().map(|step| &step.manifest);
        let crds = manifests().filter(|it| is_crd(it)).collect_vec();
        let is_undefined = |object: &Value| {
            !gitops::is_of_a_gitops_tool(object)
                && self.trial.served(object).is_none()
                && !crds.iter().any(|crd| defines(&crd.object, object))
        };
        manifests().any(|manifest| is_undefined(&manifest.object))
    }

    /// What a deployer had deployed before this revision.
    fn earlier_inventory(&self, deployer: &ObjectRef) -> Vec<ObjectRef> {
        let known = self.earlier.inventories.get(deployer).cloned();
        let in_status = || self.before.find(deployer).map(gitops::inventory);
        known.or_else(in_status).unwrap_or_default()
    }

    /// Notes that a deployer has no more use for what it had before.
    fn drop_inventory(&mut self, deployer: &Value, removal: Removal) {
        for object in self.earlier_inventory(&ObjectRef::of(deployer)) {
            self.dropped.push(Dropped {
                object,
                by: Some((deployer.clone(), removal)),
            });
        }
    }

    fn note_if_unknown_before(&mut self, deployer: &ObjectRef) {
        if self.earlier.unrendered.contains(deployer) {
            self.note_gap(format!(
                "{deployer} could not be rendered in the base, so what it had there is not known."
            ));
        }
    }

    /// Whether the real cluster surely lacks an object that neither the copy nor the change has.
    fn is_surely_missing(&self, object: &ObjectRef, world: &World) -> bool {
        // The rest of the repository, or of the cluster, may have it.
        self.current.unrendered.is_empty()
            && !self.trial.replica.source.is_offline
            && world.lacks(object)
    }

    fn report_failure(&mut self, deployer: &Manifest, failure: Failure, world: &World) {
        let reference = ObjectRef::of(&deployer.object);
        let failure = match failure {
            Failure::Missing(object) if self.is_surely_missing(&object, world) => {
                Failure::Broken(format!("It needs the {object}, which does not exist."))
            }
            other => other,
        };
        let substituted = &self.trial.substituted_secrets;
        let values = substituted.iter().map(String::as_str).collect();
        let hide = |text: &str| secrets::hide(text, &values, world.all(SECRETS));
        match failure {
            Failure::Missing(object) => self.note_gap(format!(
                "{reference} was not rendered, as it needs the {object}, which is not there."
            )),
            Failure::Unknown(why) => {
                let why = hide(&why).lines().join(" ");
                let why = why.trim_end_matches('.');
                self.note_gap(format!("{reference} was not rendered, as {why}."));
            }
            Failure::Broken(why) => {
                let cause = "It cannot be rendered.";
                let finding = Finding::new(Code::SyncFailed, &deployer.object, cause)
                    .with_evidence(hide(&why).lines())
                    .at(deployer.location_of("spec"));
                self.trial.findings.push(finding);
            }
        }
        self.current.unrendered.insert(reference);
    }

    fn report_missing_dependencies(&mut self) {
        let world = self.trial.replica.world();
        let latest = self.current.declared.iter().rev();
        for deployer in latest.unique_by(|it| ObjectRef::of(&it.object)) {
            for other in gitops::dependencies(&deployer.object) {
                if self
                    .current
                    .declaration(&other)
                    .or(world.find(&other))
                    .is_some()
                {
                    continue;
                }
                let cause = format!("It waits for {other}, which does not exist.");
                let mut finding = Finding::new(Code::SyncFailed, &deployer.object, cause)
                    .at(deployer.location_of("spec.dependsOn"));
                if !self.is_surely_missing(&other, &world) {
                    finding.severity = Severity::Warning;
                }
                self.trial.findings.push(finding);
            }
        }
    }

    /// Turns the findings about custom kinds into a gap, as what was not rendered may have their
    /// CRDs. A CRD's group has a dot.
    fn excuse_missing_kinds(&mut self) {
        let is_custom = |group: &str| {
            group.contains('.') && builtin::resources().iter().all(|it| it.group != group)
        };
        let is_excused =
            |it: &mut Finding| it.code == Code::MissingKind && is_custom(&it.object.group);
        let excused = self.trial.findings.extract_if(.., is_excused);
        let kinds = listed(excused.map(|finding| finding.object.kind).unique());
        if !kinds.is_empty() {
            self.note_gap(format!(
                "{kinds} could not be checked, as the CRDs may come from what was not rendered."
            ));
        }
    }
}
