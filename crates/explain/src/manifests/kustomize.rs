//! Builds a kustomization, with `kubectl kustomize`, and traces each object back to its file.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use skeg_object::{Value, value};
use skeg_schema::yaml::{self, AliasBudget};
use tempfile::TempDir;

use super::mirror::Mirror;
use super::{Manifest, read_file, split};

const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// With `originAnnotations`, kustomize says here which file an object comes from.
const ORIGIN: &str = "config.kubernetes.io/origin";

pub(crate) fn kustomization_in(folder: &Path) -> Option<PathBuf> {
    let mut files = FILE_NAMES.iter().map(|name| folder.join(name));
    files.find(|file| file.is_file())
}

/// Builds a folder as `kubectl apply -k` does.
pub(crate) fn build(folder: &Path) -> Result<Vec<Manifest>> {
    let file = kustomization_in(folder)
        .with_context(|| format!("{}: the folder has no kustomization.yaml", folder.display()))?;
    // One more kustomization asks for the origins. It can name a folder only by a relative path.
    let scratch = TempDir::new()?;
    let top = scratch.path().canonicalize()?;
    let up = "../".repeat(top.components().count() - 1);
    let path = format!(
        "{up}{}",
        folder.canonicalize()?.strip_prefix("/")?.display()
    );
    let kustomization = value!({"resources": [path], "buildMetadata": ["originAnnotations"]});
    fs::write(top.join(FILE_NAMES[0]), yaml::to_vec(&kustomization))?;
    run(&top, &file, &[])
}

/// A folder's kustomization, which Flux and Argo CD change before they build it. The folder itself
/// stays as it is.
pub(crate) struct Edited {
    root: PathBuf,
    /// The original's file, which need not exist.
    file: PathBuf,
    mirror: Mirror,
    kustomization: Value,
}

impl Edited {
    /// `folder` is within the repository at `root`. Without a kustomization, it gets an empty one.
    pub(crate) fn of(root: &Path, folder: &Path) -> Result<Self> {
        let existing = kustomization_in(folder);
        let mut kustomization = Value::map();
        if let Some(file) = &existing {
            let name = from_working_folder(file.clone());
            let bytes = fs::read(file)?;
            let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
            kustomization = yaml::parse(text.as_bytes())
                .map_err(|error| anyhow!("{}: {error}", name.display()))?;
        }
        Ok(Self {
            root: root.to_owned(),
            file: existing.unwrap_or_else(|| folder.join(FILE_NAMES[0])),
            mirror: Mirror::of(root, folder)?,
            kustomization,
        })
    }

    /// Sets a field, unless `value` is null.
    pub(crate) fn replace(&mut self, field: &str, value: &Value) {
        if !value.is_null() {
            self.kustomization.set(field, value);
        }
    }

    /// Sets keys of a field that holds a map.
    pub(crate) fn merge(&mut self, field: &str, map: &Value) {
        for (key, value) in map.entries() {
            self.kustomization.entry(field).set(key, value);
        }
    }

    /// Adds items to a field that holds a list.
    pub(crate) fn append(&mut self, field: &str, items: &[Value]) {
        if !items.is_empty() {
            let all = [self.kustomization[field].items(), items].concat();
            self.kustomization.set(field, all);
        }
    }

    /// The item with this name in a list such as `images`, which is added if there is none.
    pub(crate) fn entry_named(&mut self, field: &str, name: &str) -> &mut Value {
        let is_named = |item: &Value| item["name"] == name;
        if !self.kustomization[field].items().iter().any(is_named) {
            self.append(field, &[value!({"name": name})]);
        }
        let items = self.kustomization.entry(field).as_list_mut();
        let entry = items.and_then(|items| items.iter_mut().find(|item| is_named(item)));
        entry.expect("it was there, or has just been added")
    }

    /// Adds files and folders below the kustomization's own, by their absolute paths.
    pub(crate) fn add_resources(&mut self, paths: &[PathBuf]) -> Result<()> {
        let mut names = Vec::new();
        for path in paths {
            let relative = path.strip_prefix(self.file.with_file_name(""))?;
            names.push(format!("./{}", relative.display()).into());
        }
        self.append("resources", &names);
        Ok(())
    }

    pub(crate) fn add_components(&mut self, paths: &Value, may_be_missing: bool) {
        let mut paths = paths.items().to_vec();
        paths.retain(|path| !may_be_missing || self.mirror.folder().join(path.text()).exists());
        self.append("components", &paths);
    }

    pub(crate) fn build(mut self) -> Result<Vec<Manifest>> {
        self.append("buildMetadata", &["originAnnotations".into()]);
        let name = self.file.file_name().unwrap_or_default().to_string_lossy();
        self.mirror
            .write(&name, &yaml::to_vec(&self.kustomization))?;
        // Flux builds with this flag, and the mirror's links need it too.
        let flags = ["--load-restrictor=LoadRestrictionsNone"];
        let file = from_working_folder(self.file.clone());
        run(self.mirror.folder(), &file, &flags).map_err(|error| {
            let mirrored = self.mirror.root().display().to_string();
            let root = self.root.display().to_string();
            anyhow!(error.to_string().replace(&mirrored, &root))
        })
    }
}

/// Builds the kustomization in `folder`, which stands for the user's `file`.
fn run(folder: &Path, file: &Path, flags: &[&str]) -> Result<Vec<Manifest>> {
    let name = file.display().to_string();
    let output = Command::new("kubectl")
        .arg("kustomize")
        .arg(folder)
        .args(flags)
        .output()
        .map_err(|error| anyhow!("cannot run kubectl, which {name} needs on the PATH: {error}"))?;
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
    let mut sources = Sources {
        top: folder,
        by_path: HashMap::new(),
    };
    for manifest in &mut manifests {
        sources.trace(manifest);
    }
    Ok(manifests)
}

/// The files from which a kustomization is built.
struct Sources<'a> {
    /// The folder of the topmost kustomization.
    top: &'a Path,
    /// Their manifests, by their paths from that folder.
    by_path: HashMap<String, Vec<Manifest>>,
}

impl Sources<'_> {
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
            let file = self.top.join(path).canonicalize().unwrap_or_default();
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
