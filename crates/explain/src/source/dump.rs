//! Objects that someone has saved: the output of `kubectl get` or `kubectl cluster-info dump`, or a
//! snapshot.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;
use skeg_object::{Str, json};
use skeg_scheduler::Profile;
use skeg_schema::api::core::v1::Node;
use skeg_schema::yaml::AliasBudget;
use skeg_store::Backup;

use super::{Contents, live, minor_of};
use crate::manifests::{Manifest, read_within};
use crate::report::counted;

/// Every cluster has objects of these kinds, so a dump without one of them is partial.
const EVER_PRESENT: [&str; 6] = [
    "ClusterRole",
    "ConfigMap",
    "EndpointSlice",
    "Namespace",
    "PriorityClass",
    "ServiceAccount",
];
/// Those whose absence from a partial dump is worth saying, as it can change a verdict.
const WEIGHTY: [&str; 13] = [
    "Node",
    "Pod",
    "PodDisruptionBudget",
    "StatefulSet",
    "DaemonSet",
    "Service",
    "Namespace",
    "ResourceQuota",
    "PersistentVolumeClaim",
    "ConfigMap",
    "Secret",
    "CustomResourceDefinition",
    "ValidatingWebhookConfiguration",
];

pub(super) fn read(
    paths: &[PathBuf],
    contents: &mut Contents,
    progress: &dyn Fn(usize),
) -> Result<()> {
    let mut encrypted = 0;
    let aliases = AliasBudget::default();
    for path in paths {
        if is_snapshot(path) {
            encrypted += read_snapshot(path, contents)
                .map_err(|error| anyhow!("{}: {error}", path.display()))?;
        } else {
            for Manifest { object, origin } in
                read_within(std::slice::from_ref(path), true, &aliases)?
            {
                contents.origins.insert(contents.objects.len(), origin);
                contents.objects.push(object);
            }
        }
        progress(contents.objects.len());
    }
    contents.gaps.extend((encrypted > 0).then(|| {
        format!(
            "The snapshot has {}.",
            counted(encrypted, "encrypted object")
        )
    }));
    ensure!(
        !contents.objects.is_empty(),
        "{}: there is no object in it",
        paths.iter().map(|it| it.display()).join(", ")
    );
    let nodes = contents
        .objects
        .iter()
        .filter(|object| object.kind() == "Node");
    let versions = nodes
        .filter_map(|node| minor_of(Node::of(node).status().node_info().kubelet_version().get()));
    contents.minor = versions.max().unwrap_or(contents.minor);

    let kinds: BTreeSet<Str> = contents
        .objects
        .iter()
        .map(|object| object.kind().into())
        .collect();
    let is_whole = EVER_PRESENT.iter().all(|&kind| kinds.contains(kind));
    let absent = live::built_in()
        .map(|(resource, _)| resource.kind)
        .filter(|kind| !kinds.contains(kind));
    // People leave Secrets out of dumps that are otherwise whole.
    let omits_secrets = contents.profile != Profile::Skeg || encrypted > 0;
    contents.unseen = absent
        .filter(|kind| !is_whole || (omits_secrets && kind == "Secret"))
        .collect();
    if !contents.unseen.is_empty() {
        let absent = WEIGHTY
            .iter()
            .chain(&EVER_PRESENT)
            .filter(|&&kind| contents.unseen.contains(kind));
        contents
            .gaps
            .push(format!("The dump has no {}.", absent.unique().join(", ")));
    }
    Ok(())
}

fn is_snapshot(path: &Path) -> bool {
    let mut start = [0; Backup::MAGIC.len()];
    path.is_file()
        && File::open(path)
            .and_then(|mut file| file.read_exact(&mut start))
            .is_ok()
        && start == Backup::MAGIC
}

/// Gives the number of objects that are encrypted, and so left out.
fn read_snapshot(path: &Path, contents: &mut Contents) -> Result<usize> {
    let bytes = std::fs::read(path)?;
    let (objects, encrypted): (Vec<_>, Vec<_>) = Backup::parse(&bytes)?
        .values()
        .map(json::parse_trusted)
        .partition_result();
    contents.objects.extend(objects);
    contents.profile = Profile::Skeg;
    Ok(encrypted.len())
}
