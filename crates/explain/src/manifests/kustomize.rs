//! Reads a folder that has a kustomization as `kubectl apply -k` does. kubectl builds it.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use skeg_schema::yaml::AliasBudget;

use super::{Manifest, read_within, split};

const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// As [`read_manifests`](super::read_manifests), but a folder with a kustomization is built.
pub fn read_or_build(paths: &[PathBuf], is_recursive: bool) -> Result<Vec<Manifest>> {
    let aliases = AliasBudget::default();
    let mut manifests = Vec::new();
    let are_plain = |one: &PathBuf, next: &PathBuf| {
        kustomization_in(one).is_none() && kustomization_in(next).is_none()
    };
    for paths in paths.chunk_by(are_plain) {
        manifests.extend(match kustomization_in(&paths[0]) {
            Some(file) => build(&paths[0], &file, &aliases)?,
            None => read_within(paths, is_recursive, &aliases)?,
        });
    }
    Ok(manifests)
}

/// Builds a folder that has to have a kustomization.
pub fn build_kustomization(folder: &Path) -> Result<Vec<Manifest>> {
    let file = kustomization_in(folder)
        .with_context(|| format!("{}: the folder has no kustomization.yaml", folder.display()))?;
    build(folder, &file, &AliasBudget::default())
}

fn kustomization_in(folder: &Path) -> Option<PathBuf> {
    let mut files = FILE_NAMES.iter().map(|name| folder.join(name));
    files.find(|file| file.is_file())
}

/// The lines of the manifests count in kubectl's output, under the name of the kustomization.
fn build(folder: &Path, file: &Path, aliases: &AliasBudget) -> Result<Vec<Manifest>> {
    let file = file.display().to_string();
    let output = Command::new("kubectl")
        .args(["kustomize", "--"])
        .arg(folder)
        .output()
        .with_context(|| format!("cannot run kubectl, which {file} needs on the PATH"))?;
    ensure!(
        output.status.success(),
        "kubectl kustomize fails for {file}: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    let mut manifests = Vec::new();
    for mut document in split(&file, &String::from_utf8_lossy(&output.stdout)) {
        document.start.is_rendered = true;
        manifests.extend(document.objects(aliases)?);
    }
    Ok(manifests)
}
