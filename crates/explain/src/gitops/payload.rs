//! What a deployer deploys, and the way in which its tool writes each object.

use skeg_object::Value;

use super::charts::TemporaryFiles;
use crate::{Chart, Manifest};

pub(crate) enum Payload {
    Objects(Objects),
    Release(Release),
}

/// The manifests of a Kustomization or an Application.
pub(crate) struct Objects {
    /// The tool waits until one stage is healthy before it starts the next.
    pub stages: Vec<Vec<Step>>,
    /// For those that name none. Flux has no default, and refuses them.
    pub namespace: Option<String>,
    /// The Namespace that the tool creates first, with any labels and annotations.
    pub own_namespace: Option<Value>,
    pub field_manager: &'static str,
}

/// The write of one manifest.
pub(crate) struct Step {
    pub manifest: Manifest,
    pub method: Method,
    pub recreate: Recreate,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Method {
    /// Server-side apply that first takes over what was set with kubectl, as Flux does.
    TakeOver,
    /// The same, but only if the object does not exist.
    CreateOnly,
    /// Server-side apply that wins every conflict.
    ServerSide,
    /// `kubectl apply`, with its copy of the manifest in an annotation.
    ClientSide,
    /// The object is a hook, and is created anew in each sync.
    Hook,
}

/// When a tool deletes an object in order to change it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Recreate {
    Never,
    IfImmutable,
    IfChanged,
}

/// The release of a HelmRelease.
pub(crate) struct Release {
    pub chart: Chart,
    pub namespace: String,
    pub crds: CrdPolicy,
    /// What the chart's flags name.
    pub(super) _files: TemporaryFiles,
}

/// What Flux does with a chart's `crds` folders, beyond what Helm does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CrdPolicy {
    Nothing,
    Create,
    CreateReplace,
}

/// Namespaces and CRDs come before the objects that need them, and configuration before workloads.
pub(super) fn rank(manifest: &Manifest) -> usize {
    const FIRST: [&str; 8] = [
        "CustomResourceDefinition",
        "Namespace",
        "ResourceQuota",
        "LimitRange",
        "PriorityClass",
        "ServiceAccount",
        "Secret",
        "ConfigMap",
    ];
    let kind = manifest.object.kind();
    let position = FIRST.iter().position(|first| *first == kind);
    position.unwrap_or(FIRST.len())
}
