//! What Flux's Kustomizations and HelmReleases, and Argo CD's Applications, would deploy.
//!
//! Such an object is a *deployer* here. `flux` and `argo` turn one into manifests or into a Helm
//! release, from the `repository` in which its own manifest is. Nothing here writes to the copy.

mod argo;
mod flux;
mod repository;
mod variables;

use std::io::Write;
use std::path::PathBuf;

use anyhow::Error;
use skeg_object::Value;
use skeg_schema::yaml;
use tempfile::NamedTempFile;

pub(crate) use self::argo::is_hook;
pub(crate) use self::flux::release_of;
use crate::report::ObjectRef;
use crate::world::World;
use crate::{Chart, InstalledValues, Manifest, foreign_text};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Kustomization,
    HelmRelease,
    Application,
    /// Its generators ask other systems, so it is never rendered.
    ApplicationSet,
}

impl Kind {
    pub(crate) fn of(object: &ObjectRef) -> Option<Self> {
        match (object.group.as_str(), object.kind.as_str()) {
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
    let reference = ObjectRef::of(object);
    reference.group.ends_with(".fluxcd.io")
        || Kind::of(&reference).is_some()
        || reference.kind == "AppProject"
}

/// What a deployer can look up.
pub(crate) struct Surroundings<'a> {
    /// The copy as it is now.
    pub world: &'a World,
    /// The objects of Flux that the change has, as the copy may not serve their kinds.
    pub declared: &'a [Value],
}

/// What one deployer deploys.
pub(crate) enum Payload {
    Objects(Objects),
    Release(Release),
}

/// Manifests, in the order in which they are applied.
pub(crate) struct Objects {
    pub manifests: Vec<Manifest>,
    /// For those that name none.
    pub namespace: String,
    pub creates_namespace: bool,
    pub field_manager: &'static str,
}

pub(crate) struct Release {
    pub chart: Chart,
    pub namespace: String,
    /// The files that the chart's flags name.
    _values: Vec<NamedTempFile>,
}

/// Why a deployer has no payload.
pub(crate) enum Failure {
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

/// Refuses a deployer that sets one of these fields, as its payload would be wrong without them.
fn refuse_fields(spec: &Value, names: &[&str]) -> Result<(), Failure> {
    match names.iter().find(|name| !spec[**name].is_null()) {
        Some(name) => unknown(format!("Skeg does not follow its {name}")),
        None => Ok(()),
    }
}

pub(crate) fn render(
    kind: Kind,
    deployer: &Manifest,
    around: &Surroundings<'_>,
) -> Result<Payload, Failure> {
    match kind {
        Kind::Kustomization => flux::kustomization(deployer, around).map(Payload::Objects),
        Kind::HelmRelease => flux::helm_release(deployer, around).map(Payload::Release),
        Kind::Application => argo::application(deployer, around).map(Payload::Objects),
        Kind::ApplicationSet => unknown("Skeg does not run its generators"),
    }
}

/// The folders of the repository that a deployer deploys.
pub(crate) fn folders_of(deployer: &Manifest, around: &Surroundings<'_>) -> Vec<PathBuf> {
    match Kind::of(&ObjectRef::of(&deployer.object)) {
        Some(Kind::Kustomization) => Vec::from_iter(flux::folder_of(deployer, around).ok()),
        Some(Kind::Application) => argo::sources(&deployer.object)
            .iter()
            .filter_map(|source| argo::folder_of(deployer, source).ok())
            .collect(),
        _ => Vec::new(),
    }
}

/// The deployers that have to be ready before this one.
pub(crate) fn dependencies(deployer: &Value) -> impl Iterator<Item = ObjectRef> {
    deployer["spec"]["dependsOn"]
        .items()
        .iter()
        .map(|other| ObjectRef {
            namespace: other["namespace"]
                .as_str()
                .unwrap_or(deployer.namespace())
                .into(),
            name: other["name"].text().into(),
            ..ObjectRef::of(deployer)
        })
}

/// What a deployer's status says that it has deployed.
pub(crate) fn inventory(deployer: &Value) -> Vec<ObjectRef> {
    [flux::inventory(deployer), argo::inventory(deployer)].concat()
}

/// Whether a deployer deletes what it no longer renders.
pub(crate) fn prunes(deployer: &Value) -> bool {
    let spec = &deployer["spec"];
    spec["prune"] == Value::Bool(true)
        || spec["syncPolicy"]["automated"]["prune"] == Value::Bool(true)
}

/// Whether all that it has deployed goes with it.
pub(crate) fn cascades(deployer: &Value) -> bool {
    let mut finalizers = deployer["metadata"]["finalizers"].items().iter();
    let flux_deletes = match deployer["spec"]["deletionPolicy"].text() {
        "" | "MirrorPrune" => deployer["spec"]["prune"] == Value::Bool(true),
        policy => policy != "Orphan",
    };
    flux_deletes
        || finalizers.any(|it| {
            it.text()
                .starts_with("resources-finalizer.argocd.argoproj.io")
        })
}

/// Whether an object is marked so that no deployer prunes it.
pub(crate) fn is_kept(object: &Value) -> bool {
    let flux = "kustomize.toolkit.fluxcd.io/prune";
    let options = object
        .annotation("argocd.argoproj.io/sync-options")
        .unwrap_or_default();
    [object.annotation(flux), object.label(flux)].contains(&Some("disabled"))
        || options.contains("Prune=false")
}

/// Namespaces and CRDs come before the objects that need them, and configuration before workloads.
fn rank(manifest: &Manifest) -> usize {
    const FIRST: [&str; 8] = [
        "CustomResourceDefinition",
        "Namespace",
        "ResourceQuota",
        "LimitRange",
        "PriorityClass",
        "ServiceAccount",
        "Secret",
        "ConfigMap",
    ];
    FIRST
        .iter()
        .position(|kind| *kind == manifest.object.kind())
        .unwrap_or(FIRST.len())
}

/// Helm's flags for values, with the files that they name.
#[derive(Default)]
struct Values {
    flags: Vec<String>,
    files: Vec<NamedTempFile>,
}

impl Values {
    fn add_text(&mut self, text: &[u8]) -> std::io::Result<()> {
        let mut file = NamedTempFile::new()?;
        file.write_all(text)?;
        self.flags
            .push(format!("--values={}", file.path().display()));
        self.files.push(file);
        Ok(())
    }

    fn add(&mut self, values: &Value) -> std::io::Result<()> {
        if values.is_null() {
            Ok(())
        } else {
            self.add_text(&yaml::to_vec(values))
        }
    }

    /// A chart with these values and no others, which takes over whatever is in its way.
    fn chart(&self, reference: Vec<String>, release: &str) -> Result<Chart, Failure> {
        // These come from a manifest, and go on Helm's command line.
        if release.starts_with('-') || reference[0].starts_with('-') {
            return Err(Failure::Broken(
                "The name of its chart or release starts with a dash.".to_owned(),
            ));
        }
        Ok(Chart {
            reference,
            values: self.flags.clone(),
            flags: Vec::new(),
            release: Some(release.to_owned()),
            installed_values: InstalledValues::Reset,
            takes_ownership: true,
            forces_conflicts: false,
            creates_namespace: false,
        })
    }
}

/// Helm's arguments for a chart in a chart repository or in an OCI registry.
fn remote_chart(url: &str, name: &str, version: &str) -> Vec<String> {
    let mut reference = if url.starts_with("http") {
        vec![name.to_owned(), format!("--repo={url}")]
    } else {
        let path = format!(
            "{}/{name}",
            url.trim_start_matches("oci://").trim_end_matches('/')
        );
        vec![format!("oci://{}", path.trim_end_matches('/'))]
    };
    if !version.is_empty() {
        reference.push(format!("--version={version}"));
    }
    reference
}
