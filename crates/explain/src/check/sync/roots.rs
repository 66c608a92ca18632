//! Which manifests of a tree are applied directly, and which are left to a deployer among them.

use itertools::Itertools;

use crate::gitops::{self, Renderer};
use crate::world::World;
use crate::{Manifest, Tree};

/// Leaves out each file or kustomization in a folder that a deployer deploys. The first deployer
/// often deploys the folder that it is in itself, and its own file is then applied all the same.
pub(in crate::check) fn roots(tree: &Tree, world: &World) -> Vec<Manifest> {
    let declared = tree
        .manifests()
        .filter(|manifest| gitops::is_of_a_gitops_tool(&manifest.object))
        .cloned()
        .collect_vec();
    let mut deployed = Vec::new();
    let mut bootstrapping = Vec::new();
    for part in &tree.parts {
        let own = part.path.canonicalize().unwrap_or_default();
        for manifest in &part.manifests {
            let folders = Renderer::new(manifest, world, &declared).folders();
            if folders.iter().any(|folder| own.starts_with(folder)) {
                bootstrapping.push(&part.path);
            }
            deployed.extend(folders);
        }
    }
    let mut roots = Vec::new();
    for part in &tree.parts {
        let path = part.path.canonicalize().unwrap_or_default();
        let is_deployed = deployed.iter().any(|folder| path.starts_with(folder));
        if !is_deployed || bootstrapping.contains(&&part.path) {
            roots.extend(part.manifests.iter().cloned());
        }
    }
    roots
}
