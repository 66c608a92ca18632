//! The strategy of PodCertificateRequests, by which a kubelet asks a signer for a pod's
//! certificate. The spec never changes, and the status only once.

use skeg_object::{Errors, FieldError, Path, Problem, Str, Time, Value, names};
use skeg_release::{Minor, Release};
use skeg_schema::api::certificates::v1::{PodCertificateRequest, PodCertificateRequestMut};
use skeg_schema::api::certificates::v1beta1::PodCertificateRequestSpec;
use skeg_schema::{Bytes, Dict, Text, View};
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::prelude::FromDer;
use x509_parser::x509::SubjectPublicKeyInfo;

use super::keys::{Key, KeyError};
use super::{issuance, pem, validate_signer};
use crate::check::Check;
use crate::table::{self, Column, Releases, Row};
use crate::{Ownable, Strategy, Traits, Write, declarative, metadata};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// The limit, in bytes, on a key, a proof and a PKCS #10 request.
const MAX_DER_SIZE: usize = 10 * 1024;
const MAX_ANNOTATIONS_SIZE: usize = 256 * 1024;

pub(crate) struct PodCertificateRequests;

/// The spec, in the view that also has the fields that v1 has dropped.
pub(super) fn spec_of(object: &Value) -> PodCertificateRequestSpec<'_> {
    PodCertificateRequest::of(object).spec().cast()
}

impl Strategy for PodCertificateRequests {
    fn traits(&self) -> Traits {
        Traits {
            unconditional_update: false,
            hidden_spec_fields: &["pkixPublicKey", "proofOfPossession"],
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        let mut request = PodCertificateRequestMut::of(object);
        request.spec().max_expiration_seconds().set_if_unset(DAY);
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        if let Some(old) = write.old.filter(|_| write.is_status()) {
            metadata::reset_for_status(object, old);
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        match write.old {
            None => validate_spec(spec_of(object), write.release, errors),
            Some(old) if write.is_status() => {
                issuance::validate(object, old, write.release, errors)
            }
            Some(old) => errors.immutable(spec_of(object), spec_of(old)),
        }
    }

    fn ownable(&self, subresource: &str) -> Option<Ownable> {
        (subresource == "status").then_some(Ownable::AllBut(&["metadata", "spec"]))
    }

    fn selectable<'a>(&'a self, field: &'a str) -> Option<&'a str> {
        matches!(field, "spec.signerName" | "spec.podName" | "spec.nodeName").then_some(field)
    }

    fn fields(&self, object: &Value) -> Vec<(Str, Str)> {
        let spec = spec_of(object);
        crate::strategy::fields([
            ("spec.signerName", spec.signer_name().get()),
            ("spec.podName", spec.pod_name().get()),
            ("spec.nodeName", spec.node_name().get()),
        ])
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("PodName", "The pod that the certificate is for."),
            Column::text("ServiceAccountName", "The pod's service account."),
            Column::text("NodeName", "The pod's node."),
            Column::text("SignerName", "Who is asked to sign."),
            Column::text("State", "What the signer has decided."),
            Column::text(
                "UnverifiedUserAnnotations",
                "What the pod tells the signer.",
            )
            .only(Releases::Since(Minor::V1_35)),
        ]
    }

    fn row(&self, object: &Value, _now: Time) -> Row {
        let spec = spec_of(object);
        let annotations = spec.unverified_user_annotations().strs();
        table::row![
            object.name(),
            spec.pod_name().get(),
            spec.service_account_name().get(),
            spec.node_name().get(),
            spec.signer_name().get(),
            issuance::decision(object).unwrap_or("Pending"),
            table::joined(
                annotations.map(|(key, value)| format!("{key}={value}")),
                ","
            ),
        ]
    }
}

/// An "Invalid value" error that does not show the value.
pub(super) fn invalid(path: Path, why: impl Into<String>) -> FieldError {
    path.error(Problem::Invalid, why)
}

fn validate_spec(spec: PodCertificateRequestSpec<'_>, release: Release, errors: &mut Errors) {
    validate_signer(spec.signer_name(), errors);
    validate_annotations(spec.unverified_user_annotations(), errors);
    for name in [
        spec.pod_name(),
        spec.service_account_name(),
        spec.node_name(),
    ] {
        errors.format(name, names::dns_subdomain);
    }
    for uid in [spec.pod_uid(), spec.service_account_uid(), spec.node_uid()] {
        errors.invalid_if(uid.is_empty(), uid, "must not be empty");
        errors.max_length(uid, 128);
    }
    let domain = spec
        .signer_name()
        .get()
        .split('/')
        .next()
        .unwrap_or_default();
    let is_built_in = domain == "kubernetes.io" || domain.ends_with(".kubernetes.io");
    let longest = if is_built_in { DAY } else { 91 * DAY };
    let lifetime = spec.max_expiration_seconds();
    if !(HOUR..=longest).contains(&lifetime.get()) {
        errors.push(lifetime.invalid(format!("must be in the range [{HOUR}, {longest}]")));
    }
    let has_stub = !spec.stub_pkcs10_request().is_empty();
    let has_key = !spec.pkix_public_key().is_empty();
    let has_proof = !spec.proof_of_possession().is_empty();
    let outcome = match (has_stub, has_key, has_proof) {
        _ if !release.is_at_least(Minor::V1_36) => check_proof(spec),
        (false, true, true) => check_proof(spec),
        (true, false, false) => check_stub(spec.stub_pkcs10_request()),
        _ => Err(invalid(
            spec.path(),
            "exactly one of (stubPKCS10Request) or (pkixPublicKey, proofOfPossession) must be set",
        )),
    };
    errors.extend(outcome.err());
}

fn validate_annotations(annotations: Dict<'_, Text<'_>>, errors: &mut Errors) {
    for key in annotations.keys().map(str::to_lowercase) {
        let why = match declarative::prefixed_label_key(&key) {
            Ok(()) => continue,
            Err(_) if names::qualified_name(&key).is_ok() => {
                r#"must be a domain-prefixed key (such as "acme.io/foo")"#
            }
            Err(why) => why,
        };
        errors.push(annotations.path().invalid(key, why));
    }
    let sizes = annotations
        .strs()
        .map(|(key, value)| key.len() + value.len());
    if sizes.sum::<usize>() > MAX_ANNOTATIONS_SIZE {
        errors.push(annotations.too_long(MAX_ANNOTATIONS_SIZE));
    }
}

fn read_der(field: Bytes<'_>) -> Result<Vec<u8>, FieldError> {
    if field.len() > MAX_DER_SIZE {
        return Err(field.too_long(MAX_DER_SIZE));
    }
    Ok(field.get())
}

fn read_key<'a>(
    info: &'a SubjectPublicKeyInfo<'_>,
    field: Bytes<'_>,
) -> Result<Key<'a>, FieldError> {
    Key::of(info).map_err(|error| match error {
        KeyError::Modulus { bits } => {
            let shown = format!("{bits}-bit modulus");
            field.path().invalid(shown, error.to_string())
        }
        KeyError::Curve | KeyError::Type => invalid(field.path(), error.to_string()),
    })
}

/// Checks the older way to ask: a key, and its signature of the pod's UID.
fn check_proof(spec: PodCertificateRequestSpec<'_>) -> Result<(), FieldError> {
    let field = spec.pkix_public_key();
    let der = read_der(field)?;
    let proof = read_der(spec.proof_of_possession())?;
    let Ok(([], info)) = SubjectPublicKeyInfo::from_der(&der) else {
        return Err(field.invalid("must be a valid PKIX-serialized public key"));
    };
    if read_key(&info, field)?.has_signed(spec.pod_uid().get().as_bytes(), &proof) {
        return Ok(());
    }
    let why = "could not verify proof-of-possession signature";
    Err(invalid(spec.proof_of_possession().path(), why))
}

/// Checks a PKCS #10 request, of which only the key and the signature count.
fn check_stub(field: Bytes<'_>) -> Result<(), FieldError> {
    let der = read_der(field)?;
    let Ok(([], request)) = X509CertificationRequest::from_der(&der) else {
        return Err(invalid(field.path(), "must be a valid PKCS#10 CSR"));
    };
    read_key(&request.certification_request_info.subject_pki, field)?;
    pem::check_signature(&request).map_err(|_| invalid(field.path(), "invalid signature"))
}

/// The key that a valid request asks a certificate for, as the DER of a `SubjectPublicKeyInfo`.
pub(super) fn requested_key(spec: PodCertificateRequestSpec<'_>) -> Vec<u8> {
    match X509CertificationRequest::from_der(&spec.stub_pkcs10_request().get()) {
        Ok((_, request)) => request.certification_request_info.subject_pki.raw.to_vec(),
        Err(_) => spec.pkix_public_key().get(),
    }
}
