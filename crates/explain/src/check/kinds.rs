//! A manifest whose kind the cluster does not serve.

use std::sync::Arc;

use itertools::Itertools;
use skeg_client::resources::CRDS;
use skeg_object::{Value, split_api_version};
use skeg_registry::Resource;
use skeg_schema::api::apiextensions::v1::CustomResourceDefinition;
use skeg_schema::builtin;

use super::Trial;
use crate::Manifest;
use crate::report::{Code, Finding, Severity};
use crate::world::resources;

/// The minor release that stopped serving an API version, or the one kind of it that is named. The
/// first match counts.
const REMOVED: [(&str, &str, u32); 33] = [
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

/// `minor` is the release of the cluster, which may be too old to have removed it.
pub(super) fn removed(manifest: &Manifest, minor: u32) -> Option<Finding> {
    let api_version = manifest.object.api_version();
    let kind = manifest.object.kind();
    let &(.., release) = REMOVED
        .iter()
        .find(|(version, only, _)| *version == api_version && ["", kind].contains(only))?;
    let is_successor = |it: &&builtin::Resource| {
        it.kind == kind && [it.group, "extensions"].contains(&split_api_version(api_version).0)
    };
    let fix = match builtin::resources()
        .iter()
        .filter(is_successor)
        .map(|it| it.api_version)
        .max()
    {
        Some(successor) => format!("Use {successor}, whose fields may differ."),
        None if kind == "PodSecurityPolicy" => {
            "Use the namespace label pod-security.kubernetes.io/enforce in its place.".to_owned()
        }
        None => String::new(),
    };
    let (severity, tense) = if minor < release {
        (Severity::Warning, "is")
    } else {
        (Severity::Error, "was")
    };
    let cause = format!("{api_version} {kind} {tense} removed in Kubernetes 1.{release}.");
    Some(
        Finding::new(Code::RemovedApi, &manifest.object, cause)
            .at(manifest.place_of("apiVersion"))
            .weighing(severity)
            .fixed_by(fix),
    )
}

fn defines(definition: &Value, object: &Value) -> bool {
    let spec = CustomResourceDefinition::of(definition).spec();
    let (group, version) = split_api_version(object.api_version());
    spec.group() == group
        && spec.names().kind() == object.kind()
        && spec
            .versions()
            .iter()
            .any(|it| it.name() == version && it.served().get())
}

fn unknown(manifest: &Manifest) -> Finding {
    let object = &manifest.object;
    let cause = format!(
        "There are no matches for kind {:?} in version {:?}.",
        object.kind(),
        object.api_version()
    );
    Finding::new(Code::MissingKind, object, cause).at(manifest.place())
}

/// `when` says why the definition is not there in time.
pub(super) fn defined_too_late(manifest: &Manifest, definition: &Manifest, when: &str) -> Finding {
    unknown(manifest).shown_by([format!(
        "Its CRD {} is at {}, {when}.",
        definition.object.name(),
        definition.place()
    )])
}

impl Trial<'_> {
    pub(super) fn served(&self, object: &Value) -> Option<Arc<Resource>> {
        self.replica
            .registry()
            .catalog()
            .of_kind(object.api_version(), object.kind())
    }

    /// The one among `definitions` without which the manifest's kind is not served.
    pub(super) fn awaited_definition<'d>(
        &self,
        manifest: &Manifest,
        mut definitions: impl Iterator<Item = &'d Manifest>,
    ) -> Option<&'d Manifest> {
        let is_missing = self.served(&manifest.object).is_none()
            && !self.replica.source.unseen.contains(&CRDS.kind);
        is_missing
            .then(|| definitions.find(|definition| defines(&definition.object, &manifest.object)))?
    }

    /// Reports why, if there is none.
    pub(super) fn resolve(&mut self, manifest: &Manifest) -> Option<Arc<Resource>> {
        let object = &manifest.object;
        let resource = self.served(&manifest.object);
        if resource.is_some() {
            return resource;
        }
        let (group, version) = split_api_version(object.api_version());
        let namesakes = resources(self.replica.registry())
            .filter(|it| it.kind.eq_ignore_ascii_case(object.kind()))
            .map(|it| format!("{} {}", it.api_version, it.kind))
            .join(", ");
        let api = self
            .replica
            .registry()
            .system("apiregistration.k8s.io/v1", "apiservices", "", "")
            .ok()
            .and_then(|call| {
                let stored = call.resource().collection().get(
                    &call
                        .resource()
                        .key("", &format!("{version}.{group}"))
                        .ok()?,
                )?;
                skeg_registry::Object::from(&*stored)
                    .tree()
                    .ok()
                    .filter(|api| !api["spec"]["service"].is_null())
            });
        let unchecked = |why: &str| {
            format!(
                "{} {} could not be checked, as {why}.",
                object.api_version(),
                object.kind()
            )
        };
        let gap = match removed(manifest, self.replica.source.minor) {
            Some(finding) => {
                self.findings.push(finding);
                return None;
            }
            None if api.is_some() => unchecked("an aggregated API serves it"),
            None if namesakes.is_empty() && self.replica.source.unseen.contains(&CRDS.kind) => {
                unchecked("the cluster's CRDs are not known")
            }
            None => {
                let fix = match (namesakes.is_empty(), self.replica.source.is_offline) {
                    (false, _) => format!("The cluster serves {namesakes}."),
                    (true, true) => "Name the file of its CRD with --crds.".to_owned(),
                    (true, false) => {
                        "Install its CRD first, which comes with the operator that it is for."
                            .to_owned()
                    }
                };
                self.findings.push(unknown(manifest).fixed_by(fix));
                return None;
            }
        };
        let gaps = &mut self.replica.source.gaps;
        gaps.extend((!gaps.contains(&gap)).then_some(gap));
        None
    }
}
