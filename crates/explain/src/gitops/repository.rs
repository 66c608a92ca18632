//! The repository that a deployer's manifest is in, and whether that is the one it deploys from.

use std::path::{Component, Path, PathBuf};
use std::process::Command;

use super::{Failure, broken, unknown};
use crate::Manifest;

/// A folder of the repository. Both paths are absolute, and have no symbolic links.
pub(super) struct Folder {
    pub root: PathBuf,
    pub path: PathBuf,
    /// The branch or tag that its source names, unless that is the usual one.
    pub other_revision: Option<String>,
}

/// A Git repository, as a deployer names it.
#[derive(Clone, Copy)]
pub(super) struct GitSource<'a> {
    pub url: &'a str,
    pub revision: &'a str,
}

/// The revisions for which the checkout is taken to stand.
const USUAL_REVISIONS: [&str; 4] = ["", "HEAD", "main", "master"];

/// The folder `path` of a Git repository, if that is the deployer's own. Without a `source` it is
/// taken to be.
pub(super) fn folder(
    deployer: &Manifest,
    source: Option<GitSource<'_>>,
    path: &str,
) -> Result<Folder, Failure> {
    let url = source.map(|source| source.url);
    let revision = source.map(|source| source.revision);
    let other_revision = revision.filter(|revision| !USUAL_REVISIONS.contains(revision));
    let Ok(file) = Path::new(deployer.origin.file()).canonicalize() else {
        return unknown("its manifest is in no repository");
    };
    let path = Path::new(path.trim_start_matches('/'));
    let Some(root) = own_root(&file, url, path) else {
        let source = url.unwrap_or("flux-system");
        return unknown(format!("its source {source} is not this repository"));
    };
    match root.join(path).canonicalize() {
        Ok(path) if path.starts_with(root) => Ok(Folder {
            root: root.to_owned(),
            path,
            other_revision: other_revision.map(str::to_owned),
        }),
        Ok(_) => unknown("its path leads out of the repository"),
        Err(_) if let Some(revision) = other_revision => unknown(format!(
            "its folder is not here, but may be in the revision {revision}"
        )),
        Err(_) => broken(format!("The repository has no folder {}.", path.display())),
    }
}

/// The root of the repository that holds `file`, if that is the source at `url`.
fn own_root<'a>(file: &'a Path, url: Option<&str>, path: &Path) -> Option<&'a Path> {
    // Where Git cannot tell, a folder of that very name does. Any repository has the folder `.`.
    let has_name = path
        .components()
        .any(|it| matches!(it, Component::Normal(_)));
    let has_folder = |root: &&Path| has_name && root.join(path).is_dir();
    let Some(checkout) = file.ancestors().find(|it| it.join(".git").exists()) else {
        return file.ancestors().skip(1).find(has_folder);
    };
    let Some(url) = url else {
        return Some(checkout);
    };
    match &remotes(checkout)[..] {
        [] => Some(checkout).filter(has_folder),
        remotes => remotes.contains(&owner_and_name(url)).then_some(checkout),
    }
}

impl Folder {
    /// The files in it that Flux leaves out of its source, by `.sourceignore` files and `patterns`.
    pub(super) fn ignored_files(&self, patterns: &str) -> Vec<PathBuf> {
        let mut git = Command::new("git");
        git.arg("-C").arg(&self.path);
        git.args(["ls-files", "-z", "--cached", "--others", "--ignored"]);
        git.arg("--exclude-per-directory=.sourceignore");
        let patterns = patterns.lines().filter(|line| !line.starts_with('#'));
        git.args(patterns.map(|pattern| format!("--exclude={pattern}")));
        // Without Git, every file counts.
        let output = git.output().map(|output| output.stdout).unwrap_or_default();
        let names = String::from_utf8_lossy(&output);
        let names = names.split_terminator('\0');
        names.map(|name| self.path.join(name)).collect()
    }
}

/// The repositories that a checkout comes from, each as `owner/name`.
fn remotes(checkout: &Path) -> Vec<String> {
    let mut git = Command::new("git");
    git.arg("-C")
        .arg(checkout)
        .args(["config", "--get-regexp", r"^remote\..*\.url$"]);
    // Without Git, no remote is known.
    let output = git.output().map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&output)
        .lines()
        .map(owner_and_name)
        .collect()
}

/// What all the URLs of one repository have in common, whether for HTTPS or for SSH.
fn owner_and_name(url: &str) -> String {
    let url = url
        .trim_end_matches('/')
        .trim_end_matches(".git")
        .to_lowercase();
    let mut parts = url.rsplit(['/', ':']);
    let name = parts.next().unwrap_or_default();
    format!("{}/{name}", parts.next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_url_of_a_repository_gives_the_same_name() {
        for url in [
            "https://example.com/Shop/fleet",
            "ssh://git@example.com/shop/fleet.git",
            "git@example.com:shop/fleet.git/",
        ] {
            assert_eq!(super::owner_and_name(url), "shop/fleet");
        }
    }
}
