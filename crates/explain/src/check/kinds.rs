//! Findings about a manifest whose kind the cluster does not serve: its API version was removed, or
//! its CRD is missing or comes too late.

use skeg_client::resources::CRDS;
use skeg_object::{Value, split_api_version};
use skeg_release::{Minor, Release};
use skeg_schema::api::apiextensions::v1::CustomResourceDefinition;
use skeg_schema::builtin;

use crate::Manifest;
use crate::report::{Code, Finding, Severity};

/// Rows of an API version, a kind, and the minor release that stopped serving it. An empty kind
/// stands for every kind of that version. The first row that matches counts.
const REMOVED: [(&str, &str, u8); 33] = [
    ("extensions/v1beta1", "Ingress", 22),
    ("extensions/v1beta1", "", 16),
    ("apps/v1beta1", "", 16),
    ("apps/v1beta2", "", 16),
    ("batch/v2alpha1", "", 21),
    (
        "admissionregistration.k8s.io/v1beta1",
        "MutatingWebhookConfiguration",
        22,
    ),
    (
        "admissionregistration.k8s.io/v1beta1",
        "ValidatingWebhookConfiguration",
        22,
    ),
    ("apiextensions.k8s.io/v1beta1", "", 22),
    ("apiregistration.k8s.io/v1beta1", "", 22),
    ("authentication.k8s.io/v1beta1", "TokenReview", 22),
    ("authorization.k8s.io/v1beta1", "", 22),
    (
        "certificates.k8s.io/v1beta1",
        "CertificateSigningRequest",
        22,
    ),
    ("coordination.k8s.io/v1beta1", "Lease", 22),
    ("networking.k8s.io/v1beta1", "Ingress", 22),
    ("networking.k8s.io/v1beta1", "IngressClass", 22),
    ("rbac.authorization.k8s.io/v1beta1", "", 22),
    ("scheduling.k8s.io/v1beta1", "", 22),
    ("storage.k8s.io/v1beta1", "CSIDriver", 22),
    ("storage.k8s.io/v1beta1", "CSINode", 22),
    ("storage.k8s.io/v1beta1", "StorageClass", 22),
    ("storage.k8s.io/v1beta1", "VolumeAttachment", 22),
    ("autoscaling/v2beta1", "", 25),
    ("batch/v1beta1", "", 25),
    ("discovery.k8s.io/v1beta1", "", 25),
    ("events.k8s.io/v1beta1", "", 25),
    ("node.k8s.io/v1beta1", "", 25),
    ("policy/v1beta1", "", 25),
    ("autoscaling/v2beta2", "", 26),
    ("flowcontrol.apiserver.k8s.io/v1beta1", "", 26),
    ("storage.k8s.io/v1beta1", "CSIStorageCapacity", 27),
    ("flowcontrol.apiserver.k8s.io/v1beta2", "", 29),
    ("flowcontrol.apiserver.k8s.io/v1beta3", "", 32),
    ("rbac.authorization.k8s.io/v1alpha1", "", 23),
];

/// Reports a manifest of an API version that Kubernetes has removed. It is only a warning if the
/// cluster's release, `cluster_minor`, is too old to have removed it.
pub(super) fn removed(manifest: &Manifest, cluster_minor: u8) -> Option<Finding> {
    let api_version = manifest.object.api_version();
    let kind = manifest.object.kind();
    let &(.., removed_in) = REMOVED.iter().find(|&&(version, only_kind, _)| {
        version == api_version && (only_kind.is_empty() || only_kind == kind)
    })?;
    let fix = match successor(api_version, kind) {
        Some(successor) => &format!("Use {successor}, whose fields may differ."),
        None if kind == "PodSecurityPolicy" => {
            "Use the namespace label pod-security.kubernetes.io/enforce in its place."
        }
        None => "",
    };
    let (severity, tense) = if cluster_minor < removed_in {
        (Severity::Warning, "is")
    } else {
        (Severity::Error, "was")
    };
    let cause = format!("{api_version} {kind} {tense} removed in Kubernetes 1.{removed_in}.");
    let finding = Finding::new(Code::RemovedApi, &manifest.object, cause)
        .at(manifest.location_of("apiVersion"))
        .with_severity(severity)
        .with_fix(fix);
    Some(finding)
}

/// The API version that serves a kind now. The kinds of `extensions` have moved to other groups.
fn successor(api_version: &str, kind: &str) -> Option<&'static str> {
    let (group, _) = split_api_version(api_version);
    builtin::served(Release::of(Minor::NEWEST))
        .filter(|resource| {
            resource.kind == kind && (resource.group == group || group == "extensions")
        })
        .map(|resource| resource.api_version)
        .max()
}

pub(super) fn is_crd(manifest: &Manifest) -> bool {
    manifest.object.api_version() == CRDS.api_version && manifest.object.kind() == CRDS.kind
}

/// Whether a CRD serves an object's apiVersion and kind.
pub(super) fn defines(crd: &Value, object: &Value) -> bool {
    let spec = CustomResourceDefinition::of(crd).spec();
    let (group, version) = split_api_version(object.api_version());
    let mut served = spec
        .versions()
        .iter()
        .filter(|version| version.served().get());
    spec.group() == group
        && spec.names().kind() == object.kind()
        && served.any(|served| served.name() == version)
}

/// Reports a kind that is not served, in the words that kubectl uses.
pub(super) fn unknown(manifest: &Manifest) -> Finding {
    let object = &manifest.object;
    let cause = format!(
        "There are no matches for kind {:?} in version {:?}.",
        object.kind(),
        object.api_version()
    );
    Finding::new(Code::MissingKind, object, cause).at(manifest.location())
}

/// Reports a kind whose CRD is part of the same change. `why` says why it is not there in time.
pub(super) fn defined_too_late(manifest: &Manifest, crd: &Manifest, why: &str) -> Finding {
    let evidence = format!(
        "Its CRD {} is at {}, {why}.",
        crd.object.name(),
        crd.location()
    );
    unknown(manifest).with_evidence([evidence])
}
