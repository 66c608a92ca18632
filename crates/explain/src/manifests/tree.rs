//! Reads what `check -f` names: files, and folders as a repository has them.
//!
//! A folder with a kustomization is built. Charts, hidden folders and YAML that is no manifest are
//! left out, as are the bases of other kustomizations.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use itertools::Itertools;
use skeg_schema::yaml::{self, AliasBudget};

use super::kustomize::{build, kustomization_in};
use super::{Manifest, files_in, read_file};

/// The manifests of some files and folders.
#[derive(Default)]
pub struct Tree {
    pub(crate) parts: Vec<Part>,
    /// The files that are no manifests, and the charts.
    pub(crate) left_out: Vec<PathBuf>,
    empty_folders: Vec<PathBuf>,
}

/// What one file or one kustomization gives.
pub(crate) struct Part {
    pub path: PathBuf,
    pub manifests: Vec<Manifest>,
}

impl Tree {
    /// An error names every file that cannot be read.
    pub fn read(paths: &[PathBuf], is_recursive: bool) -> Result<Self> {
        Self::read_some(paths, is_recursive, |_| true)
    }

    /// Reads only the files and kustomizations for which `is_read` holds.
    pub(crate) fn read_some(
        paths: &[PathBuf],
        is_recursive: bool,
        is_read: impl Fn(&Path) -> bool,
    ) -> Result<Self> {
        let aliases = AliasBudget::default();
        let mut tree = Self::default();
        let mut failures = Vec::new();
        for path in paths {
            let found = tree
                .walk(path, is_recursive)
                .map_err(|error| anyhow!("{}: {error}", path.display()))?;
            if found.is_empty() {
                tree.empty_folders.push(path.clone());
            }
            for entry in without_bases(found).into_iter().filter(|it| is_read(it)) {
                let manifests = if entry.is_dir() {
                    build(&entry)
                } else {
                    read_file(&entry, &aliases)
                };
                match manifests {
                    Ok(manifests) => tree.parts.push(Part {
                        path: entry,
                        manifests,
                    }),
                    Err(_) if entry != *path && is_other_yaml(&entry) => tree.left_out.push(entry),
                    Err(error) => failures.push(error),
                }
            }
        }
        ensure!(failures.is_empty(), "{}", failures.iter().join("; "));
        Ok(tree)
    }

    /// Builds a folder that has to have a kustomization.
    pub fn build(folder: &Path) -> Result<Self> {
        let part = Part {
            path: folder.to_owned(),
            manifests: build(folder)?,
        };
        Ok(Self {
            parts: vec![part],
            ..Self::default()
        })
    }

    /// Fails if it has nothing to check, or if one of the folders that were named has not.
    pub fn ensure_not_empty(&self) -> Result<()> {
        if let Some(folder) = self.empty_folders.first() {
            let folder = folder.display();
            bail!("{folder}: the folder has no .json, .yaml or .yml file with a manifest");
        }
        ensure!(
            self.manifests().next().is_some(),
            "there is no object to check"
        );
        Ok(())
    }

    pub(crate) fn manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.parts.iter().flat_map(|part| &part.manifests)
    }

    /// The files, and the folders with a kustomization, at or below `path`.
    fn walk(&mut self, path: &Path, is_recursive: bool) -> std::io::Result<Vec<PathBuf>> {
        if !path.is_dir() || kustomization_in(path).is_some() {
            return Ok(vec![path.to_owned()]);
        }
        let mut found = files_in(path, false)?;
        if !is_recursive {
            return Ok(found);
        }
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            let folder = entry.path();
            if folder.join("Chart.yaml").is_file() {
                self.left_out.push(folder);
            } else if entry.file_type()?.is_dir() && !is_hidden(&folder) {
                found.extend(self.walk(&folder, true)?);
            }
        }
        found.sort();
        Ok(found)
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// Whether a file is not even meant as a manifest, such as one with a chart's values.
fn is_other_yaml(file: &Path) -> bool {
    let Ok(text) = fs::read_to_string(file) else {
        return false;
    };
    let starts_manifest = |line: &str| {
        line.starts_with("apiVersion") || line.starts_with("kind:") || line.contains("{apiVersion")
    };
    let mut lines = text.trim_start_matches('\u{feff}').lines();
    // Values may hold manifests further down. In a file that is not YAML, those may be its own.
    let has_manifest = if yaml::parse(text.as_bytes()).is_ok() {
        lines.any(starts_manifest)
    } else {
        lines.map(str::trim_start).any(starts_manifest)
    };
    !has_manifest && !text.contains("\"apiVersion\"")
}

/// Drops what a kustomization among `entries` includes, and the components that none does.
fn without_bases(mut entries: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut included = Vec::new();
    for folder in &entries {
        // What is wrong with the file shows when it is built.
        let bytes = kustomization_in(folder).and_then(|file| fs::read(file).ok());
        let kustomization = bytes
            .and_then(|bytes| yaml::parse(&bytes).ok())
            .unwrap_or_default();
        for list in ["resources", "bases", "components"] {
            included.extend(
                kustomization[list]
                    .items()
                    .iter()
                    .map(|path| folder.join(path.text())),
            );
        }
        if kustomization.kind() == "Component" && entries.len() > 1 {
            included.push(folder.clone());
        }
    }
    let included = included
        .iter()
        .filter_map(|path| path.canonicalize().ok())
        .collect_vec();
    entries.retain(|entry| {
        entry
            .canonicalize()
            .ok()
            .is_none_or(|path| !included.contains(&path))
    });
    entries
}
