//! Loads certificates for TLS, and verifies the signatures in a handshake.
//!
//! Verification uses the raw public key, because rustls cannot parse every certificate that Go
//! accepts.

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::crypto::verify_tls13_signature_with_raw_key;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, SubjectPublicKeyInfoDer};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};
use webpki::RawPublicKeyEntity;

use super::{ALGORITHMS, parse};
use crate::InvalidCredential;
use crate::pem::certificates;

/// Loads a certificate chain and its private key from PEM, and checks that they match. Both
/// arguments may be the same text.
pub fn certified_key(chain: &str, key: &str) -> Result<CertifiedKey, InvalidCredential> {
    let chain = certificates(chain)?;
    let labelled = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| InvalidCredential::because("it holds no private key in PEM"))?;
    // Some tools write PKCS #8 under the PEM label of another format, so detect the format from the
    // content.
    let key = PrivateKeyDer::try_from(labelled.secret_der()).map_err(InvalidCredential::because)?;
    let key = any_supported_type(&key).map_err(InvalidCredential::because)?;
    let leaf = parse(&chain[0]).map_err(InvalidCredential::because)?;
    if key
        .public_key()
        .is_some_and(|public| *public != *leaf.public_key().raw)
    {
        return Err(InvalidCredential::because(
            "the certificate is for another key",
        ));
    }
    Ok(CertifiedKey::new(chain, key))
}

/// Returns the signature schemes that a handshake may use.
pub fn signature_schemes() -> Vec<SignatureScheme> {
    ALGORITHMS.supported_schemes()
}

/// Verifies a TLS 1.2 handshake signature, which proves that the peer holds its certificate's key.
pub fn verify_tls12_signature(
    message: &[u8],
    certificate: &CertificateDer<'_>,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let key = public_key(certificate)?;
    let key = RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
    // In TLS 1.2 a scheme does not fix the curve, so it may stand for several algorithms.
    for (scheme, algorithms) in ALGORITHMS.mapping {
        if *scheme != signed.scheme {
            continue;
        }
        for &algorithm in *algorithms {
            if key
                .verify_signature(algorithm, message, signed.signature())
                .is_ok()
            {
                return Ok(HandshakeSignatureValid::assertion());
            }
        }
    }
    Err(CertificateError::BadSignature.into())
}

/// Verifies a TLS 1.3 handshake signature, which proves that the peer holds its certificate's key.
pub fn verify_tls13_signature(
    message: &[u8],
    certificate: &CertificateDer<'_>,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signed, &ALGORITHMS)
}

fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let parsed = parse(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(parsed.public_key().raw.to_vec().into())
}
