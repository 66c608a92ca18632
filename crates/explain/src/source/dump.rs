//! Reads objects that someone has saved: the output of `kubectl get` or `kubectl cluster-info
//! dump`, or a snapshot of a Skeg cluster.
//!
//! A dump does not say what it leaves out, so that is guessed from the kinds that it has.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;
use skeg_object::{Str, json};
use skeg_registry::SKEG_RECORDS;
use skeg_release::Minor;
use skeg_scheduler::Profile;
use skeg_schema::api::core::v1::Node;
use skeg_schema::yaml::AliasBudget;
use skeg_store::Backup;

use super::{Contents, minor_of, resources};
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
/// The kinds whose absence from a partial dump is reported, as it can change a verdict.
const SIGNIFICANT: [&str; 15] = [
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
    "ValidatingAdmissionPolicy",
    "ResourceSlice",
];

/// Reads the files and folders into `contents`.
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
    if encrypted > 0 {
        let objects = counted(encrypted, "encrypted object");
        contents.gaps.push(format!("The snapshot has {objects}."));
    }
    ensure!(
        !contents.objects.is_empty(),
        "{}: there is no object in it",
        paths.iter().map(|path| path.display()).join(", ")
    );
    let is_snapshot = contents.profile == Profile::Skeg;
    if !is_snapshot && let Some(minor) = newest_kubelet(contents) {
        contents.minor = minor;
        contents.is_minor_from_kubelets = true;
    }
    // People leave Secrets out of dumps that are otherwise whole. A snapshot has them all.
    note_unseen_kinds(contents, !is_snapshot || encrypted > 0);
    Ok(())
}

/// The minor version of the newest kubelet, which is all that a dump tells of the cluster's.
fn newest_kubelet(contents: &Contents) -> Option<u8> {
    let nodes = contents
        .objects
        .iter()
        .filter(|object| object.kind() == "Node");
    nodes
        .filter_map(|node| minor_of(Node::of(node).status().node_info().kubelet_version().get()))
        .max()
}

/// In a partial dump, every built-in kind that it has no object of is unseen.
fn note_unseen_kinds(contents: &mut Contents, may_omit_secrets: bool) {
    let kinds: BTreeSet<Str> = contents
        .objects
        .iter()
        .map(|object| object.kind().into())
        .collect();
    let is_whole = EVER_PRESENT.iter().all(|&kind| kinds.contains(kind));
    contents.unseen = resources::built_in(Minor::nearest_to(contents.minor))
        .map(|listable| listable.resource.kind)
        .filter(|kind| !kinds.contains(kind))
        .filter(|kind| !is_whole || (may_omit_secrets && kind == "Secret"))
        .collect();
    if !contents.unseen.is_empty() {
        let reported = SIGNIFICANT.iter().chain(&EVER_PRESENT).unique();
        let absent = reported
            .filter(|&&kind| contents.unseen.contains(kind))
            .join(", ");
        contents.gaps.push(format!("The dump has no {absent}."));
    }
}

/// A file that cannot be read is not one. Reading it as a dump then gives the error.
fn is_snapshot(path: &Path) -> bool {
    let mut start = [0; Backup::MAGIC.len()];
    path.is_file()
        && File::open(path)
            .and_then(|mut file| file.read_exact(&mut start))
            .is_ok()
        && start == Backup::MAGIC
}

/// Returns how many objects are encrypted, and so left out.
fn read_snapshot(path: &Path, contents: &mut Contents) -> Result<usize> {
    let bytes = std::fs::read(path)?;
    let snapshot = Backup::parse(&bytes)?;
    contents.minor = skeg_cluster::snapshot::minor_of(&snapshot)?.number();
    let (objects, encrypted): (Vec<_>, Vec<_>) = snapshot
        .values_outside(SKEG_RECORDS)
        .map(json::parse_trusted)
        .partition_result();
    contents.objects.extend(objects);
    contents.profile = Profile::Skeg;
    Ok(encrypted.len())
}
