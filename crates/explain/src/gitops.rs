//! What Flux's Kustomizations and HelmReleases, and Argo CD's Applications, would deploy.
//!
//! Such an object is a *deployer* here. `flux` and `argo` turn one into manifests or into a Helm
//! release, from the `repository` in which its own manifest is. `pruning` says what it deletes.
//! Nothing here writes to the copy.

mod argo;
mod charts;
mod flux;
mod payload;
mod pruning;
mod repository;

use std::path::PathBuf;

use anyhow::Error;
use skeg_object::Value;

pub(crate) use self::flux::release_of;
pub(crate) use self::payload::{CrdPolicy, Method, Objects, Payload, Recreate, Release, Step};
pub(crate) use self::pruning::{Removal, deletes, inventory};
use crate::report::{Finding, ObjectRef};
use crate::world::World;
use crate::{Manifest, foreign_text};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Kustomization,
    HelmRelease,
    Application,
    /// Its generators ask other systems, so it is never rendered.
    ApplicationSet,
}

impl Kind {
    pub(crate) fn of(object: &Value) -> Option<Self> {
        match (ObjectRef::of(object).group.as_str(), object.kind()) {
            ("kustomize.toolkit.fluxcd.io", "Kustomization") => Some(Self::Kustomization),
            ("helm.toolkit.fluxcd.io", "HelmRelease") => Some(Self::HelmRelease),
            ("argoproj.io", "Application") => Some(Self::Application),
            ("argoproj.io", "ApplicationSet") => Some(Self::ApplicationSet),
            _ => None,
        }
    }
}

/// Whether Flux or Argo CD defines an object's kind.
pub(crate) fn is_of_a_gitops_tool(object: &Value) -> bool {
    ObjectRef::of(object).group.ends_with(".fluxcd.io")
        || Kind::of(object).is_some()
        || object.kind() == "AppProject"
}

/// One attempt to render a deployer.
pub(crate) struct Renderer<'a> {
    deployer: &'a Manifest,
    /// The copy as it is now.
    world: &'a World,
    /// The objects of Flux that the change has, as the copy may not serve their kinds.
    declared: &'a [Manifest],
    /// Whether another deployer may yet bring an optional input.
    pub may_wait: bool,
    pub remarks: Remarks,
}

/// What rendering has found besides the payload.
#[derive(Default)]
pub(crate) struct Remarks {
    pub findings: Vec<Finding>,
    pub gaps: Vec<String>,
    /// The texts that it has taken from Secrets.
    pub secrets: Vec<String>,
}

/// Why a deployer has no payload.
pub(crate) enum Failure {
    /// It needs this object, which another deployer may bring.
    Missing(ObjectRef),
    /// Skeg cannot render it, for this reason, which ends a sentence. The real tool may.
    Unknown(String),
    /// The real tool would fail too.
    Broken(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        if foreign_text::is_out_of_reach(&message) {
            Self::Unknown(format!("something is out of reach: {message}"))
        } else {
            Self::Broken(message)
        }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Unknown(format!("of this: {error}"))
    }
}

fn unknown<T>(why: impl Into<String>) -> Result<T, Failure> {
    Err(Failure::Unknown(why.into()))
}

fn broken<T>(why: impl Into<String>) -> Result<T, Failure> {
    Err(Failure::Broken(why.into()))
}

fn is_true(setting: &Value) -> bool {
    *setting == Value::Bool(true)
}

/// Refuses settings with any other field than these, which are followed or have no bearing on the
/// payload. `names` has spaces between them.
fn allow_only(settings: &Value, names: &str) -> Result<(), Failure> {
    let is_known = |name: &str| names.split_whitespace().any(|known| known == name);
    let is_set = |value: &Value| !matches!(value, Value::Null | Value::Bool(false));
    let mut fields = settings.entries();
    match fields.find(|(name, value)| is_set(value) && !is_known(name)) {
        Some((name, _)) => unknown(format!("Skeg does not follow its {name}")),
        None => Ok(()),
    }
}

impl<'a> Renderer<'a> {
    pub(crate) fn new(deployer: &'a Manifest, world: &'a World, declared: &'a [Manifest]) -> Self {
        Self {
            deployer,
            world,
            declared,
            may_wait: false,
            remarks: Remarks::default(),
        }
    }

    fn spec(&self) -> &'a Value {
        &self.deployer.object["spec"]
    }

    /// Notes something that Skeg has had to assume. `what` follows the deployer's name.
    fn note_gap(&mut self, what: &str) {
        let deployer = ObjectRef::of(&self.deployer.object);
        self.remarks.gaps.push(format!("{deployer} {what}."));
    }

    fn note_other_revision(&mut self, folder: &repository::Folder) {
        if let Some(revision) = &folder.other_revision {
            self.note_gap(&format!(
                "names the revision {revision}, but was rendered from the files at hand"
            ));
        }
    }

    pub(crate) fn render(&mut self) -> Result<Payload, Failure> {
        match Kind::of(&self.deployer.object) {
            Some(Kind::Kustomization) => self.kustomization().map(Payload::Objects),
            Some(Kind::HelmRelease) => self.helm_release().map(Payload::Release),
            Some(Kind::Application) => self.application().map(Payload::Objects),
            Some(Kind::ApplicationSet) | None => unknown("Skeg does not run its generators"),
        }
    }

    /// The folders of the repository that the deployer deploys, as absolute paths.
    pub(crate) fn folders(&self) -> Vec<PathBuf> {
        let folders = match Kind::of(&self.deployer.object) {
            Some(Kind::Kustomization) => vec![self.kustomization_folder()],
            Some(Kind::Application) => self.application_folders(),
            _ => Vec::new(),
        };
        folders.into_iter().flatten().map(|it| it.path).collect()
    }
}

/// Whether Flux has been told to leave a deployer alone.
pub(crate) fn is_suspended(deployer: &Value) -> bool {
    is_true(&deployer["spec"]["suspend"])
}

/// The deployers that have to be ready before this one.
pub(crate) fn dependencies(deployer: &Value) -> impl Iterator<Item = ObjectRef> {
    let others = deployer["spec"]["dependsOn"].items().iter();
    others.map(|other| {
        let namespace = other["namespace"].as_str().unwrap_or(deployer.namespace());
        ObjectRef {
            namespace: namespace.into(),
            name: other["name"].text().into(),
            ..ObjectRef::of(deployer)
        }
    })
}

/// The Git revisions that an Application or a GitRepository names. Skeg has only one: the checkout.
pub(crate) fn git_revisions(object: &Value) -> Vec<&Value> {
    if object.kind() == "GitRepository" {
        return vec![&object["spec"]["ref"]];
    }
    let in_git = argo::sources(object)
        .iter()
        .filter(|source| source["chart"].is_null());
    in_git.map(|source| &source["targetRevision"]).collect()
}
