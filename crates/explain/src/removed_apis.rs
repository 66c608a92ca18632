//! When Kubernetes stops serving an API version, and what to use in its place.
//!
//! The releases that Skeg knows say so themselves. A table has the removals before the oldest of them.

use skeg_object::{Value, split_api_version};
use skeg_release::{Minor, Release};
use skeg_schema::builtin;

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

/// The end of one kind in one API version.
pub(crate) struct Removal<'a> {
    api_version: &'a str,
    kind: &'a str,
    /// The first release that warns of it, as the 35 of 1.35.
    pub deprecated: u8,
    /// The first release that does not serve it.
    pub minor: u8,
}

impl<'a> Removal<'a> {
    pub(crate) fn of(api_version: &'a str, kind: &'a str) -> Option<Self> {
        let row = REMOVED.iter().find(|&&(version, only_kind, _)| {
            version == api_version && (only_kind.is_empty() || only_kind == kind)
        });
        let (deprecated, minor) = match row {
            Some(&(.., minor)) => (0, minor),
            None => {
                let mut resources = builtin::resources().iter();
                let resource =
                    resources.find(|it| it.api_version == api_version && it.kind == kind)?;
                let deprecation = resource.deprecation?;
                (deprecation.since, deprecation.removed)
            }
        };
        Some(Self {
            api_version,
            kind,
            deprecated,
            minor,
        })
    }

    /// A finding about an object that uses this API in a cluster of the release `cluster_minor`.
    pub(crate) fn finding(&self, object: &Value, cluster_minor: u8) -> Finding {
        let Self {
            api_version,
            kind,
            minor,
            ..
        } = *self;
        let fix = match successor(api_version, kind) {
            Some(successor) => &format!("Use {successor}, whose fields may differ."),
            None if kind == "PodSecurityPolicy" => {
                "Use the namespace label pod-security.kubernetes.io/enforce in its place."
            }
            None => "",
        };
        let (severity, tense) = if cluster_minor < minor {
            (Severity::Warning, "is")
        } else {
            (Severity::Error, "was")
        };
        let cause = format!("{api_version} {kind} {tense} removed in Kubernetes 1.{minor}.");
        Finding::new(Code::RemovedApi, object, cause)
            .with_severity(severity)
            .with_fix(fix)
    }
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
