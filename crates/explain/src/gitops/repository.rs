//! The repository that a deployer's manifest is in, and whether that is the one it deploys from.

use std::path::{Component, Path, PathBuf};
use std::process::Command;

use super::{Failure, unknown};
use crate::Manifest;
use crate::manifests::kustomize::from_working_folder;

/// The folder `path` of the Git repository at `url`, if that is the deployer's own. Without a `url`
/// it is taken to be.
pub(super) fn folder(
    deployer: &Manifest,
    url: Option<&str>,
    path: &str,
) -> Result<PathBuf, Failure> {
    let Ok(file) = Path::new(deployer.origin.file()).canonicalize() else {
        return unknown("its manifest is in no repository");
    };
    let path = Path::new(path.trim_start_matches('/'));
    if path.components().any(|part| part == Component::ParentDir) {
        return unknown("its path leads out of the repository");
    }
    let checkout = file.ancestors().find(|folder| folder.join(".git").exists());
    let remotes = checkout.map(remotes).unwrap_or_default();
    let is_named = url.is_some_and(|url| remotes.contains(&owner_and_name(url)));
    let elsewhere = || {
        unknown(format!(
            "its source {} is not this repository",
            url.unwrap_or("flux-system")
        ))
    };
    // Where no remote tells, only a folder of that very name does.
    let has_name = path
        .components()
        .any(|part| matches!(part, Component::Normal(_)));
    if url.is_some() && !is_named && !(remotes.is_empty() && has_name) {
        return elsewhere();
    }
    let mut roots = file.ancestors().skip(1);
    let Some(root) = checkout.or_else(|| roots.find(|root| has_name && root.join(path).is_dir()))
    else {
        return elsewhere();
    };
    match root.join(path).canonicalize() {
        Ok(folder) if folder.starts_with(root) => Ok(from_working_folder(folder)),
        Ok(_) => unknown("its path leads out of the repository"),
        Err(_) if url.is_some() && !is_named => elsewhere(),
        Err(_) => Err(Failure::Broken(format!(
            "The repository has no folder {}.",
            path.display()
        ))),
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
