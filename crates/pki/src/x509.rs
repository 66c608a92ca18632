//! Verifies certificate chains by the rules of Go's `crypto/x509`, for both incoming and outgoing
//! connections.
//!
//! webpki follows the stricter rules of the public web, and rejects certificates that are common in
//! clusters: version 1 certificates, serving certificates that are marked as a CA, and ones that
//! are their own root. So it is used here only to check signatures.

mod handshake;
mod names;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer};
use skeg_object::Time;
use webpki::RawPublicKeyEntity;
use x509_parser::prelude::{
    ASN1Time, FromDer, ParsedExtension, X509Certificate, X509Error, X509Version,
};

pub use self::handshake::{
    certified_key, signature_schemes, verify_tls12_signature, verify_tls13_signature,
};
pub use self::names::check_host;

/// Bounds the work that a peer can cause by sending many interlinked intermediates.
const MAX_SIGNATURE_CHECKS: usize = 100;

/// The accepted signature algorithms. None uses SHA-1, or RSA with fewer than 2,048 bits.
static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| default_provider().signature_verification_algorithms);

/// The extended key usage that a chain must allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    /// Client authentication.
    Client,
    /// Server authentication.
    Server,
}

/// The reason why a certificate chain is not trusted.
#[derive(Debug, thiserror::Error)]
pub enum ChainError {
    /// A certificate could not be parsed.
    #[error("a certificate is malformed: {0}")]
    Malformed(#[from] X509Error),
    /// No path leads to a trusted root.
    #[error("certificate signed by unknown authority")]
    UnknownAuthority,
    /// A certificate has expired or is not valid yet.
    #[error("certificate has expired or is not yet valid: {subject:?} holds from {start} to {end}")]
    OutOfDate {
        /// The certificate's subject.
        subject: String,
        /// The start of its validity.
        start: ASN1Time,
        /// The end of its validity.
        end: ASN1Time,
    },
    /// A certificate names the issuer with this subject, but that issuer's key does not verify it.
    #[error(
        "certificate signed by unknown authority: the signature is not by {0:?}, or uses SHA-1 or \
         a short key"
    )]
    BadSignature(String),
    /// The issuer with this subject is not a CA, may not sign certificates, or has a path length
    /// constraint that the chain exceeds.
    #[error("{0:?} has signed a certificate, but is no authority for that")]
    NotAnAuthority(String),
    /// A certificate's extended key usage excludes the required one.
    #[error("certificate specifies an incompatible key usage")]
    WrongUsage,
    /// The certificate with this subject has an unsupported critical extension or name constraint.
    #[error("{0:?} has a critical extension that is not understood")]
    UnhandledExtension(String),
    /// A name violates the name constraints of the CA with this subject.
    #[error("the certificate has a name that {0:?} may not vouch for")]
    NameNotPermitted(String),
    /// A server's certificate does not cover the host name or address.
    #[error("certificate is not valid for name {wanted:?}, only for {names:?}")]
    WrongHost {
        /// The host name or address that was expected.
        wanted: String,
        /// The names that the certificate covers.
        names: Vec<String>,
    },
    /// The search for a path needed too many signature checks.
    #[error("the chain has too many certificates")]
    TooLong,
}

/// Finds a valid path from `leaf` to one of `roots`, and returns when the first certificate in that
/// path expires.
pub fn verify_chain(
    leaf: &CertificateDer<'_>,
    intermediates: &[CertificateDer<'_>],
    roots: &[CertificateDer<'_>],
    usage: Usage,
    now: Time,
) -> Result<Time, ChainError> {
    let certificate = parse(leaf)?;
    check_certificate(&certificate, usage, now)?;
    let mut path = vec![&certificate];
    // Skip certificates that cannot be parsed, so that they do not spoil the others.
    let parsed_roots: Vec<_> = roots.iter().filter_map(|der| parse(der).ok()).collect();
    let intermediates: Vec<_> = intermediates
        .iter()
        .filter_map(|der| parse(der).ok())
        .collect();
    // A leaf that is itself a trusted root needs no issuer.
    if !roots.iter().any(|root| root == leaf) {
        let mut search = PathBuilder {
            roots: &parsed_roots,
            intermediates: &intermediates,
            usage,
            now,
            checks: 0,
        };
        search.extend(&mut path)?;
    }
    let end = path
        .iter()
        .map(|link| link.validity().not_after.timestamp())
        .min()
        .unwrap_or(now.unix());
    Ok(now.plus_seconds(end - now.unix()))
}

/// Whether `der` can be parsed as a certificate.
pub fn is_certificate(der: &CertificateDer<'_>) -> bool {
    parse(der).is_ok()
}

fn parse<'a>(der: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, ChainError> {
    match X509Certificate::from_der(der).map_err(X509Error::from)? {
        ([], certificate) => Ok(certificate),
        _ => Err(X509Error::InvalidCertificate.into()),
    }
}

/// A depth-first search for a path from the leaf to a root.
struct PathBuilder<'a> {
    roots: &'a [X509Certificate<'a>],
    intermediates: &'a [X509Certificate<'a>],
    usage: Usage,
    now: Time,
    checks: usize,
}

impl<'a> PathBuilder<'a> {
    /// Extends a path that starts at the leaf with issuers, until it ends at a root. On failure,
    /// the path is left as it was.
    fn extend(&mut self, path: &mut Vec<&'a X509Certificate<'a>>) -> Result<(), ChainError> {
        let child = *path.last().ok_or(ChainError::UnknownAuthority)?;
        let roots = self.roots.iter().map(|root| (root, true));
        let intermediates = self.intermediates.iter().map(|issuer| (issuer, false));
        let mut first_failure = None;
        for (issuer, is_root) in roots.chain(intermediates) {
            let is_in_path = path
                .iter()
                .any(|link| link.tbs_certificate.as_ref() == issuer.tbs_certificate.as_ref());
            if is_in_path || issuer.subject().as_raw() != child.issuer().as_raw() {
                continue;
            }
            self.checks += 1;
            if self.checks > MAX_SIGNATURE_CHECKS {
                return Err(ChainError::TooLong);
            }
            match self.try_issuer(path, issuer, is_root) {
                Ok(()) => return Ok(()),
                Err(failure) => first_failure = first_failure.or(Some(failure)),
            }
        }
        Err(first_failure.unwrap_or(ChainError::UnknownAuthority))
    }

    fn try_issuer(
        &mut self,
        path: &mut Vec<&'a X509Certificate<'a>>,
        issuer: &'a X509Certificate<'a>,
        is_root: bool,
    ) -> Result<(), ChainError> {
        if !path.last().is_some_and(|child| is_signed_by(child, issuer)) {
            return Err(ChainError::BadSignature(issuer.subject().to_string()));
        }
        check_certificate(issuer, self.usage, self.now)?;
        check_authority(issuer, is_root, path.len() - 1)?;
        names::check_constraints(issuer, path)?;
        path.push(issuer);
        if !is_root && let Err(failure) = self.extend(path) {
            path.pop();
            return Err(failure);
        }
        Ok(())
    }
}

/// Checks the validity period, the critical extensions and the extended key usage. These apply to
/// every certificate in a path, including the root.
fn check_certificate(
    certificate: &X509Certificate<'_>,
    usage: Usage,
    now: Time,
) -> Result<(), ChainError> {
    let validity = certificate.validity();
    if !(validity.not_before.timestamp()..=validity.not_after.timestamp()).contains(&now.unix()) {
        let subject = certificate.subject().to_string();
        return Err(ChainError::OutOfDate {
            subject,
            start: validity.not_before,
            end: validity.not_after,
        });
    }
    // This call fails if an extension occurs twice.
    certificate.extensions_map()?;
    for extension in certificate.extensions() {
        let is_handled = match extension.parsed_extension() {
            ParsedExtension::BasicConstraints(_)
            | ParsedExtension::CRLDistributionPoints(_)
            | ParsedExtension::CertificatePolicies(_)
            | ParsedExtension::ExtendedKeyUsage(_)
            | ParsedExtension::InhibitAnyPolicy(_)
            | ParsedExtension::KeyUsage(_)
            | ParsedExtension::NameConstraints(_)
            | ParsedExtension::PolicyMappings(_)
            | ParsedExtension::SubjectAlternativeName(_) => true,
            // Certificate policies are not evaluated, so a constraint that requires one cannot be
            // honoured.
            ParsedExtension::PolicyConstraints(constraints) => {
                constraints.require_explicit_policy.is_none()
            }
            _ => false,
        };
        if extension.critical && !is_handled {
            return Err(ChainError::UnhandledExtension(
                certificate.subject().to_string(),
            ));
        }
    }
    let Some(purposes) = certificate.extended_key_usage()? else {
        return Ok(());
    };
    let has_usage = match usage {
        Usage::Client => purposes.value.client_auth,
        Usage::Server => purposes.value.server_auth,
    };
    if !has_usage && !purposes.value.any {
        return Err(ChainError::WrongUsage);
    }
    Ok(())
}

/// Checks that a certificate may act as a CA. `below` is the number of intermediates between it and
/// the leaf.
fn check_authority(
    issuer: &X509Certificate<'_>,
    is_root: bool,
    below: usize,
) -> Result<(), ChainError> {
    let is_authority = match issuer.basic_constraints()? {
        Some(constraints) => {
            let max_below = constraints.value.path_len_constraint;
            constraints.value.ca && max_below.is_none_or(|max| below <= max as usize)
        }
        // A version 1 certificate has no extensions to mark it as a CA. It counts as one only if it
        // is a trusted root.
        None => is_root && issuer.version() == X509Version::V1,
    };
    let may_sign = issuer
        .key_usage()?
        .is_none_or(|usage| usage.value.key_cert_sign());
    if !is_authority || !may_sign {
        return Err(ChainError::NotAnAuthority(issuer.subject().to_string()));
    }
    Ok(())
}

fn is_signed_by(child: &X509Certificate<'_>, issuer: &X509Certificate<'_>) -> bool {
    let key = SubjectPublicKeyInfoDer::from(issuer.public_key().raw);
    let Ok(key) = RawPublicKeyEntity::try_from(&key) else {
        return false;
    };
    // A certificate names its algorithm twice. Use the copy that the signature covers.
    let oid = child.tbs_certificate.signature.algorithm.as_bytes();
    let signature = &child.signature_value.data;
    let signed = child.tbs_certificate.as_ref();
    ALGORITHMS.all.iter().any(|&algorithm| {
        starts_with_oid(&algorithm.signature_alg_id(), oid)
            && key.verify_signature(algorithm, signed, signature).is_ok()
    })
}

/// Whether the content of a DER AlgorithmIdentifier starts with this object identifier.
fn starts_with_oid(identifier: &[u8], oid: &[u8]) -> bool {
    let [_tag, length, rest @ ..] = identifier else {
        return false;
    };
    rest.get(..usize::from(*length)) == Some(oid)
}
