//! Builds a kustomization, with `kubectl kustomize`, and traces each object back to its file.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use skeg_object::{Value, value};
use skeg_schema::yaml::{self, AliasBudget};
use tempfile::TempDir;

use super::{Manifest, read_file, split};

const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// With `originAnnotations`, kustomize says here which file an object comes from.
const ORIGIN: &str = "config.kubernetes.io/origin";

/// What to build.
pub(crate) enum Base<'a> {
    /// A folder that has a kustomization.
    Folder(&'a Path),
    Manifests(Vec<Manifest>),
}

pub(crate) fn kustomization_in(folder: &Path) -> Option<PathBuf> {
    let mut files = FILE_NAMES.iter().map(|name| folder.join(name));
    files.find(|file| file.is_file())
}

/// Builds `base` under one more kustomization, which has the fields of `overlay`, such as `patches`.
pub(crate) fn build(base: Base<'_>, mut overlay: Value) -> Result<Vec<Manifest>> {
    let scratch = TempDir::new()?;
    let mut sources = Sources {
        scratch: scratch.path().canonicalize()?,
        by_path: HashMap::new(),
    };
    let mut name = "the kustomization".to_owned();
    let resource = match base {
        Base::Folder(folder) => {
            let file = kustomization_in(folder).with_context(|| {
                format!("{}: the folder has no kustomization.yaml", folder.display())
            })?;
            name = file.display().to_string();
            let components = overlay["components"].items().iter();
            let components: Result<Vec<_>> = components
                .map(|it| sources.path_to(&folder.join(it.text())))
                .collect();
            overlay.set("components", components?);
            sources.path_to(folder)?
        }
        Base::Manifests(manifests) => {
            let file = "manifests.yaml";
            let documents: Vec<_> = manifests
                .iter()
                .map(|it| yaml::to_vec(&it.object))
                .collect();
            fs::write(sources.scratch.join(file), documents.join(&b"---\n"[..]))?;
            sources.by_path.insert(file.to_owned(), manifests);
            file.to_owned()
        }
    };
    overlay.set("resources", value!([resource]));
    overlay.set("buildMetadata", value!(["originAnnotations"]));
    fs::write(sources.scratch.join(FILE_NAMES[0]), yaml::to_vec(&overlay))?;

    let output = Command::new("kubectl")
        .arg("kustomize")
        .arg(&sources.scratch)
        .output()
        .with_context(|| format!("cannot run kubectl, which {name} needs on the PATH"))?;
    ensure!(
        output.status.success(),
        "kubectl kustomize fails for {name}: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    let aliases = AliasBudget::default();
    let mut manifests = Vec::new();
    for mut document in split(&name, &String::from_utf8_lossy(&output.stdout)) {
        document.start.is_rendered = true;
        manifests.extend(document.objects(&aliases)?);
    }
    for manifest in &mut manifests {
        sources.trace(manifest);
    }
    Ok(manifests)
}

/// The files from which a kustomization is built.
struct Sources {
    /// The folder of the topmost kustomization.
    scratch: PathBuf,
    /// Their manifests, by their paths from that folder.
    by_path: HashMap<String, Vec<Manifest>>,
}

impl Sources {
    /// kustomize takes a folder only by a relative path.
    fn path_to(&self, folder: &Path) -> Result<String> {
        let absolute = folder
            .canonicalize()
            .with_context(|| folder.display().to_string())?;
        let up = "../".repeat(self.scratch.components().count() - 1);
        Ok(format!("{up}{}", absolute.strip_prefix("/")?.display()))
    }

    /// Gives a built manifest the place of its source. One that was generated or fetched keeps its
    /// line in kustomize's output.
    fn trace(&mut self, built: &mut Manifest) {
        let metadata = built.object.entry("metadata");
        let origin = metadata
            .entry("annotations")
            .remove(ORIGIN)
            .unwrap_or_default();
        if metadata["annotations"].entries().next().is_none() {
            metadata.remove("annotations");
        }
        let origin = yaml::parse(origin.text().as_bytes()).unwrap_or_default();
        let Some(path) = origin["path"].as_str().filter(|_| origin["repo"].is_null()) else {
            return;
        };
        let sources = self.by_path.entry(path.to_owned()).or_insert_with(|| {
            let file = self.scratch.join(path).canonicalize().unwrap_or_default();
            read_file(&from_working_folder(file), &AliasBudget::default()).unwrap_or_default()
        });
        // A kustomization may add a prefix and a suffix to a name.
        let candidates = sources.iter().filter(|source| {
            source.object.kind() == built.object.kind()
                && built.object.name().contains(source.object.name())
        });
        if let Some(source) = candidates.max_by_key(|source| source.object.name().len()) {
            built.origin = source.origin.clone();
        }
    }
}

/// An absolute path as a user would name it here.
pub(crate) fn from_working_folder(path: PathBuf) -> PathBuf {
    let here = std::env::current_dir().unwrap_or_default();
    match path.strip_prefix(here) {
        Ok(relative) if relative.as_os_str().is_empty() => ".".into(),
        Ok(relative) => relative.to_owned(),
        Err(_) => path,
    }
}
