//! Argo CD's Application: the manifests of its sources, in the order of their phases and waves.

mod helm;
mod kustomize;

use std::fs;

use itertools::Itertools;
use skeg_object::{Value, value};
use skeg_schema::yaml;

use super::charts::ChartBuilder;
use super::payload::rank;
use super::repository::{self, Folder, GitSource};
use super::{Failure, Method, Objects, Recreate, Renderer, Step};
use super::{allow_only, broken, is_true, unknown};
use crate::manifests::kustomize::{from_working_folder, kustomization_in};
use crate::{Manifest, Tree};

const FIELDS: &str =
    "destination ignoreDifferences info project revisionHistoryLimit source sources syncPolicy";
const SOURCE_FIELDS: &str =
    "chart directory helm kustomize name path ref repoURL tagPrefix targetRevision";
const OWN_CLUSTER: [&str; 2] = ["https://kubernetes.default.svc", "in-cluster"];
/// A file with this comment is not read.
const SKIP_MARK: &str = "+argocd:skip-file-rendering";

/// The parts of a sync, in their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Before,
    Main,
    After,
}

pub(super) fn sources(application: &Value) -> &[Value] {
    let spec = &application["spec"];
    match spec["sources"].items() {
        [] => std::slice::from_ref(&spec["source"]),
        several => several,
    }
}

/// The value of a sync option such as `Prune`. An object's own comes before its Application's.
pub(super) fn sync_option<'a>(
    application: &'a Value,
    object: &'a Value,
    name: &str,
) -> Option<&'a str> {
    let own = object.annotation("argocd.argoproj.io/sync-options");
    let inherited = application["spec"]["syncPolicy"]["syncOptions"].items();
    let own = own.unwrap_or_default().split(',');
    let mut options = own.chain(inherited.iter().map(Value::text));
    options.find_map(|option| option.trim().strip_prefix(name)?.strip_prefix('='))
}

impl Renderer<'_> {
    pub(super) fn application(&mut self) -> Result<Objects, Failure> {
        let application = &self.deployer.object;
        allow_only(self.spec(), FIELDS)?;
        let destination = &self.spec()["destination"];
        let cluster = destination["server"]
            .as_str()
            .unwrap_or(destination["name"].text());
        if !OWN_CLUSTER.contains(&cluster.trim_end_matches('/')) {
            return unknown(format!("it deploys to the cluster {cluster}"));
        }
        let mut manifests = Vec::new();
        for source in sources(application).iter().filter(|it| has_manifests(it)) {
            manifests.extend(self.manifests_of(source)?);
        }
        manifests.retain(|manifest| phase(&manifest.object).is_some());
        let stage = |manifest: &Manifest| (phase(&manifest.object), wave(&manifest.object));
        manifests.sort_by_key(|manifest| (stage(manifest), rank(manifest)));
        let stages = manifests.into_iter().chunk_by(stage);
        let stages = stages
            .into_iter()
            .map(|(_, manifests)| manifests.map(|it| step(application, it)).collect());
        Ok(Objects {
            stages: stages.collect(),
            namespace: Some(self.destination_namespace().to_owned()),
            own_namespace: self.own_namespace(),
            field_manager: "argocd-controller",
        })
    }

    fn destination_namespace(&self) -> &str {
        let namespace = self.spec()["destination"]["namespace"].as_str();
        namespace.unwrap_or("default")
    }

    fn own_namespace(&self) -> Option<Value> {
        let option = sync_option(&self.deployer.object, &Value::Null, "CreateNamespace");
        let mut metadata = self.spec()["syncPolicy"]["managedNamespaceMetadata"].clone();
        metadata.set("name", self.destination_namespace());
        (option == Some("true"))
            .then(|| value!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
    }

    pub(super) fn application_folders(&self) -> Vec<Result<Folder, Failure>> {
        let sources = sources(&self.deployer.object).iter();
        let in_git = sources.filter(|source| !source["path"].is_null());
        in_git.map(|source| self.folder_of(source)).collect()
    }

    fn folder_of(&self, source: &Value) -> Result<Folder, Failure> {
        let repository = GitSource {
            url: source["repoURL"].text(),
            revision: source["targetRevision"].text(),
        };
        repository::folder(self.deployer, Some(repository), source["path"].text())
    }

    fn manifests_of(&mut self, source: &Value) -> Result<Vec<Manifest>, Failure> {
        allow_only(source, SOURCE_FIELDS)?;
        if let Some(name) = source["chart"].as_str() {
            let url = source["repoURL"].text();
            let version = source["targetRevision"].text();
            let chart = ChartBuilder::remote(url, name, version, self.release_name(source))?;
            return self.template(source, chart);
        }
        let folder = self.folder_of(source)?;
        self.note_other_revision(&folder);
        let source = &self.with_overrides(source, &folder)?;
        if folder.path.join("Chart.yaml").is_file() {
            let chart = ChartBuilder::local(&folder, self.release_name(source))?;
            return self.template(source, chart);
        }
        if kustomization_in(&folder.path).is_some() {
            return kustomize::build(&folder, &source["kustomize"]);
        }
        read_directory(folder, &source["directory"])
    }

    /// Adds the settings in a folder's `.argocd-source` files, to which image updaters write.
    fn with_overrides(&self, source: &Value, folder: &Folder) -> Result<Value, Failure> {
        let mut source = source.clone();
        let own = format!(".argocd-source-{}.yaml", self.deployer.object.name());
        for name in [".argocd-source.yaml", &own] {
            let Ok(text) = fs::read(folder.path.join(name)) else {
                continue;
            };
            let overrides =
                yaml::parse(&text).or_else(|error| broken(format!("{name}: {error}")))?;
            for tool in ["helm", "kustomize", "directory"] {
                for (field, value) in overrides[tool].entries() {
                    source.entry(tool).set(field, value);
                }
            }
        }
        Ok(source)
    }
}

/// A source with only a `ref` holds values for another.
fn has_manifests(source: &Value) -> bool {
    !source["path"].is_null() || !source["chart"].is_null()
}

fn read_directory(folder: Folder, settings: &Value) -> Result<Vec<Manifest>, Failure> {
    allow_only(settings, "jsonnet recurse")?;
    let mut files = fs::read_dir(&folder.path)?.flatten();
    if files.any(|file| file.path().extension().is_some_and(|it| it == "jsonnet")) {
        return unknown("Skeg does not evaluate Jsonnet");
    }
    let is_read = |file: &std::path::Path| {
        !fs::read_to_string(file).is_ok_and(|text| text.contains(SKIP_MARK))
    };
    let path = from_working_folder(folder.path);
    let tree = Tree::read_some(&[path], is_true(&settings["recurse"]), is_read)?;
    Ok(tree.manifests().cloned().collect())
}

fn step(application: &Value, manifest: Manifest) -> Step {
    let is_on = |name| sync_option(application, &manifest.object, name) == Some("true");
    // A replace writes no copy of the manifest into an annotation either.
    let method = if hook_events(&manifest.object).is_some() {
        Method::Hook
    } else if is_on("Replace") || is_on("ServerSideApply") {
        Method::ServerSide
    } else {
        Method::ClientSide
    };
    let recreate = match (is_on("Force"), is_on("Replace")) {
        (false, _) => Recreate::Never,
        (true, false) => Recreate::IfImmutable,
        (true, true) => Recreate::IfChanged,
    };
    Step {
        manifest,
        method,
        recreate,
    }
}

/// What makes an object a hook. Helm 2's `crd-install` does not.
fn hook_events(object: &Value) -> Option<&str> {
    let helms = object.annotation("helm.sh/hook");
    let own = object.annotation("argocd.argoproj.io/hook");
    own.or(helms.filter(|events| *events != "crd-install"))
}

/// A hook for another event, such as a deletion, has no phase.
fn phase(object: &Value) -> Option<Phase> {
    let Some(events) = hook_events(object) else {
        return Some(Phase::Main);
    };
    let phases = events.split(',').filter_map(|event| match event.trim() {
        "PreSync" | "pre-install" | "pre-upgrade" => Some(Phase::Before),
        "Sync" => Some(Phase::Main),
        "PostSync" | "post-install" | "post-upgrade" => Some(Phase::After),
        _ => None,
    });
    phases.min()
}

fn wave(object: &Value) -> i64 {
    let wave = object
        .annotation("argocd.argoproj.io/sync-wave")
        .or(object.annotation("helm.sh/hook-weight"));
    wave.and_then(|wave| wave.parse().ok()).unwrap_or(0)
}
