//! Findings about a manifest whose kind the cluster does not serve: its API version was removed, or
//! its CRD is missing or comes too late.

use skeg_client::resources::CRDS;
use skeg_object::{Value, split_api_version};
use skeg_release::Minor;
use skeg_schema::api::apiextensions::v1::CustomResourceDefinition;

use crate::Manifest;
use crate::removed_apis::Removal;
use crate::report::{Code, Finding};

/// Reports a manifest of an API version that Kubernetes has removed. It is only a warning if the
/// cluster's release, `cluster_minor`, is too old to have removed it.
pub(super) fn removed(manifest: &Manifest, cluster_minor: u8) -> Option<Finding> {
    let object = &manifest.object;
    let removal = Removal::of(object.api_version(), object.kind())?;
    // A cluster of a version that Skeg knows would have to serve it first.
    if removal.minor > cluster_minor.max(Minor::OLDEST.number()) {
        return None;
    }
    Some(
        removal
            .finding(object, cluster_minor)
            .at(manifest.location_of("apiVersion")),
    )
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
