//! The PEM that a request and its answer hold.

use aws_lc_rs::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::pem::Pem;
use x509_parser::prelude::FromDer;

/// Upstream verifies these too, and the parser does not.
static RARE_ALGORITHMS: [&dyn VerificationAlgorithm; 5] = [
    &signature::ECDSA_P521_SHA512_ASN1,
    &signature::ECDSA_P521_SHA256_ASN1,
    &signature::ECDSA_P384_SHA512_ASN1,
    &signature::ECDSA_P256_SHA512_ASN1,
    &signature::RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY,
];

/// The first block must be a request, signed by the key that it names.
pub(super) fn check_request(pem: &[u8]) -> Result<(), String> {
    let block = Pem::iter_from_buffer(pem).next().and_then(Result::ok);
    let block = block.filter(|block| block.label == "CERTIFICATE REQUEST");
    let block = block.ok_or("PEM block type must be CERTIFICATE REQUEST")?;
    let (_, request) = X509CertificationRequest::from_der(&block.contents)
        .map_err(|error| format!("is not a certificate request: {error}"))?;
    let Err(error) = request.verify_signature() else {
        return Ok(());
    };
    let signed = &request.certification_request_info;
    let mut keys = RARE_ALGORITHMS
        .iter()
        .map(|&rare| UnparsedPublicKey::new(rare, &signed.subject_pki.subject_public_key));
    let holds = keys.any(|key| {
        key.verify(signed.raw, &request.signature_value.data)
            .is_ok()
    });
    if holds {
        Ok(())
    } else {
        Err(format!("its signature cannot be verified: {error}"))
    }
}

/// There must be at least one block, and each must be a certificate.
pub(super) fn check_chain(pem: &[u8]) -> Result<(), String> {
    let mut blocks = Pem::iter_from_buffer(pem).peekable();
    blocks
        .peek()
        .ok_or("must contain at least one CERTIFICATE PEM block")?;
    blocks.try_for_each(|block| {
        let block = block.map_err(|error| format!("is not plain PEM: {error}"))?;
        if block.label != "CERTIFICATE" {
            return Err(format!(
                "only CERTIFICATE PEM blocks are allowed, found {:?}",
                block.label
            ));
        }
        block
            .parse_x509()
            .map(drop)
            .map_err(|error| format!("is not a certificate: {error}"))
    })
}
