//! Validates the sources of a projected volume that hold certificates: `clusterTrustBundle` and
//! `podCertificate`.

use skeg_object::{Errors, names};
use skeg_schema::api::core::v1::{
    ClusterTrustBundleProjection, PodCertificateProjection, VolumeProjection,
};
use skeg_schema::{Text, View};

use super::security::IDS;
use super::volumes::file_path;
use crate::certificates::validate_signer;
use crate::check::Check;
use crate::{metadata, selectors};

const KEY_TYPES: &[&str] = &[
    "RSA3072",
    "RSA4096",
    "ECDSAP256",
    "ECDSAP384",
    "ECDSAP521",
    "ED25519",
];
const HOUR: i64 = 60 * 60;
const DAY: i64 = 24 * HOUR;

/// The files that these sources write.
pub(super) fn paths(source: VolumeProjection<'_>) -> impl Iterator<Item = Text<'_>> {
    let bundle = source.cluster_trust_bundle().path().present();
    bundle
        .into_iter()
        .chain(certificate_paths(source.pod_certificate()))
}

fn certificate_paths(certificate: PodCertificateProjection<'_>) -> impl Iterator<Item = Text<'_>> {
    [
        certificate.credential_bundle_path(),
        certificate.key_path(),
        certificate.certificate_chain_path(),
    ]
    .into_iter()
    .filter(|path| path.is_set())
}

pub(super) fn validate(source: VolumeProjection<'_>, errors: &mut Errors) {
    if let Some(bundle) = source.cluster_trust_bundle().present() {
        validate_trust_bundle(bundle, errors);
    }
    if let Some(certificate) = source.pod_certificate().present() {
        validate_certificate(certificate, errors);
    }
}

fn validate_trust_bundle(bundle: ClusterTrustBundleProjection<'_>, errors: &mut Errors) {
    errors.required_format(bundle.path(), file_path);
    errors.within(bundle.user(), IDS);
    let name = bundle.name();
    let signer = bundle.signer_name();
    let selector = bundle.label_selector();
    match (name.is_set(), signer.is_set()) {
        (true, true) => errors.push(bundle.invalid("only one of name and signerName may be used")),
        (false, false) => {
            errors.push(bundle.required("either name or signerName must be specified"))
        }
        (true, false) => {
            errors.required_because(name, "must be a valid object name");
            // The name of a signer's bundle starts with that of the signer, with colons for slashes.
            let own_part = match name.get().rsplit_once(':') {
                Some((signer, rest)) if !signer.is_empty() => rest,
                _ => name.get(),
            };
            if let Err(why) = names::dns_subdomain(own_part) {
                errors.push(name.invalid(format!("not a valid clustertrustbundlename: {why}")));
            }
            errors.invalid_if(
                selector.is_set(),
                selector,
                "labelSelector must be unset if name is specified",
            );
        }
        (false, true) => {
            if errors.required_because(signer, "must be a valid signer name") {
                validate_signer(signer, errors);
            }
            selectors::validate(selector, errors);
        }
    }
}

fn validate_certificate(certificate: PodCertificateProjection<'_>, errors: &mut Errors) {
    let signer = certificate.signer_name();
    validate_signer(signer, errors);
    errors.one_of(certificate.key_type(), KEY_TYPES);
    errors.within(certificate.user(), IDS);

    let lifetime = certificate.max_expiration_seconds();
    let domain = signer.get().split('/').next().unwrap_or_default();
    let is_built_in = domain == "kubernetes.io" || domain.ends_with(".kubernetes.io");
    let longest = if is_built_in { DAY } else { 91 * DAY };
    errors.optional_at_least(
        lifetime,
        HOUR,
        "if provided, maxExpirationSeconds must be >= 3600",
    );
    if lifetime.get() > longest {
        errors.push(lifetime.invalid(format!(
            "if provided, maxExpirationSeconds must be <= {longest}"
        )));
    }

    errors.required_if(
        certificate_paths(certificate).next().is_none(),
        certificate,
        "specify at least one of credentialBundlePath, keyPath, and certificateChainPath",
    );
    for path in certificate_paths(certificate) {
        errors.format(path, file_path);
    }

    let annotations = certificate.user_annotations();
    metadata::validate_annotations(annotations, errors);
    for key in annotations.keys().filter(|key| !key.contains('/')) {
        let why = r#"must be a domain-prefixed key (such as "acme.io/foo")"#;
        errors.push(annotations.path().invalid(key, why));
    }
}
