//! Checks the PEM in this group's objects: certificate requests, chains and trust anchors.

use aws_lc_rs::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use x509_parser::certificate::X509Certificate;
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::error::{PEMError, X509Error};
use x509_parser::nom;
use x509_parser::pem::Pem;
use x509_parser::prelude::FromDer;

/// Why a request or a certificate chain is invalid. The text is the detail of a field error.
#[derive(Debug, thiserror::Error)]
pub(super) enum PemError {
    #[error("PEM block type must be CERTIFICATE REQUEST")]
    NoRequest,
    #[error("is not a certificate request: {0}")]
    ParseRequest(nom::Err<X509Error>),
    #[error("its signature cannot be verified: {0}")]
    VerifySignature(X509Error),
    #[error("must contain at least one CERTIFICATE PEM block")]
    NoCertificate,
    #[error("is not plain PEM: {0}")]
    ParsePem(PEMError),
    #[error("only CERTIFICATE PEM blocks are allowed, found {0:?}")]
    WrongLabel(String),
    #[error("is not a certificate: {0}")]
    ParseCertificate(nom::Err<X509Error>),
}

/// Signature algorithms that upstream verifies and `x509_parser` does not.
static RARE_ALGORITHMS: [&dyn VerificationAlgorithm; 5] = [
    &signature::ECDSA_P521_SHA512_ASN1,
    &signature::ECDSA_P521_SHA256_ASN1,
    &signature::ECDSA_P384_SHA512_ASN1,
    &signature::ECDSA_P256_SHA512_ASN1,
    &signature::RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY,
];

/// Checks that the first block is a certificate request, signed by the key that it contains.
pub(super) fn check_request(pem: &[u8]) -> Result<(), PemError> {
    let block = Pem::iter_from_buffer(pem).next().and_then(Result::ok);
    let block = block.filter(|block| block.label == "CERTIFICATE REQUEST");
    let block = block.ok_or(PemError::NoRequest)?;
    let (_, request) =
        X509CertificationRequest::from_der(&block.contents).map_err(PemError::ParseRequest)?;
    check_signature(&request)
}

/// Checks that a request is signed by the key that it contains.
pub(super) fn check_signature(request: &X509CertificationRequest<'_>) -> Result<(), PemError> {
    let Err(error) = request.verify_signature() else {
        return Ok(());
    };
    let signed = &request.certification_request_info;
    let mut keys = RARE_ALGORITHMS
        .iter()
        .map(|&rare| UnparsedPublicKey::new(rare, &signed.subject_pki.subject_public_key));
    let is_verified = keys.any(|key| {
        key.verify(signed.raw, &request.signature_value.data)
            .is_ok()
    });
    if is_verified {
        Ok(())
    } else {
        Err(PemError::VerifySignature(error))
    }
}

/// Checks that there is at least one block, and that each is a certificate.
pub(super) fn check_chain(pem: &[u8]) -> Result<(), PemError> {
    let mut blocks = Pem::iter_from_buffer(pem).peekable();
    if blocks.peek().is_none() {
        return Err(PemError::NoCertificate);
    }
    for block in blocks {
        let block = block.map_err(PemError::ParsePem)?;
        if block.label != "CERTIFICATE" {
            return Err(PemError::WrongLabel(block.label));
        }
        block.parse_x509().map_err(PemError::ParseCertificate)?;
    }
    Ok(())
}

/// One block of PEM.
pub(super) struct Block {
    pub label: String,
    pub contents: Vec<u8>,
    has_headers: bool,
}

impl Block {
    pub(super) fn certificate(&self) -> Option<X509Certificate<'_>> {
        match X509Certificate::from_der(&self.contents) {
            Ok(([], certificate)) => Some(certificate),
            _ => None,
        }
    }
}

/// The blocks in `text`. Like Go's decoder, this skips other text and malformed blocks.
pub(super) fn blocks(text: &str) -> Vec<Block> {
    let read = |rest: &str| {
        let (label, rest) = rest.split_once('\n')?;
        let label = label.trim_end().strip_suffix("-----")?;
        let (body, _) = rest.split_once(&format!("-----END {label}-----"))?;
        let data = body.lines().skip_while(|line| line.contains(':'));
        let data: String = data.flat_map(str::split_whitespace).collect();
        Some(Block {
            label: label.to_owned(),
            contents: skeg_schema::Bytes::decode(&data.into())?,
            has_headers: body.contains(':'),
        })
    };
    let text = format!("\n{text}");
    text.split("\n-----BEGIN ")
        .skip(1)
        .filter_map(read)
        .collect()
}

/// Why a block is no trust anchor. The text continues a sentence that names the block.
#[derive(Debug, thiserror::Error)]
pub(super) enum AnchorError {
    #[error("has bad block type: {0}")]
    WrongLabel(String),
    #[error("has PEM block headers")]
    Headers,
    #[error("does not parse as X.509")]
    Parse,
    #[error("does not have the CA bit set")]
    NoAuthority,
}

/// Checks that a block is the certificate of a certificate authority.
pub(super) fn check_anchor(block: &Block) -> Result<(), AnchorError> {
    if block.label != "CERTIFICATE" {
        return Err(AnchorError::WrongLabel(block.label.clone()));
    }
    if block.has_headers {
        return Err(AnchorError::Headers);
    }
    if !block.certificate().ok_or(AnchorError::Parse)?.is_ca() {
        return Err(AnchorError::NoAuthority);
    }
    Ok(())
}
