//! Converts certificates between PEM, DER and their parsed form.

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
