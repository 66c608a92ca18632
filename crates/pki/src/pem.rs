//! Converts certificates between PEM, DER and their parsed form.

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::InvalidCredential;

/// Parses a certificate in DER.
pub fn parse<'a>(der: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, InvalidCredential> {
    let parsed = X509Certificate::from_der(der).map(|(_, certificate)| certificate);
    parsed.map_err(|error| {
        InvalidCredential::because(format_args!("a certificate is malformed: {error}"))
    })
}

/// Decodes the certificates in a PEM text. Fails unless there is at least one.
pub fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, InvalidCredential> {
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(InvalidCredential::because("it holds no certificate in PEM")),
    }
}

/// The SHA-256 hash of each certificate's public key in a PEM text, as `sha256:HEX`. That is how
/// kubeadm pins a cluster's CA.
pub fn public_key_pins(pem: &str) -> Result<Vec<String>, InvalidCredential> {
    let pin = |der: &CertificateDer<'_>| Ok(fingerprint(parse(der)?.public_key().raw));
    certificates(pem)?.iter().map(pin).collect()
}

/// The SHA-256 hash of some bytes, as `sha256:HEX`.
pub fn fingerprint(bytes: &[u8]) -> String {
    let hash = digest(&SHA256, bytes);
    let digits = hash.as_ref().iter().map(|byte| format!("{byte:02x}"));
    format!("sha256:{}", String::from_iter(digits))
}

/// Encodes a DER certificate as PEM.
pub fn to_pem(certificate: &[u8]) -> String {
    let lines: Vec<_> = certificate
        .chunks(48)
        .map(|line| BASE64_STANDARD.encode(line))
        .collect();
    format!(
        "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
        lines.join("\n")
    )
}
