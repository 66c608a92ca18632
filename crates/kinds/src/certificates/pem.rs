//! The PEM that a request and its answer hold.

use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::pem::Pem;
use x509_parser::prelude::FromDer;

/// The first block must be a request, signed by the key that it names.
pub(super) fn check_request(pem: &[u8]) -> Result<(), String> {
    let block = Pem::iter_from_buffer(pem).next().and_then(Result::ok);
    let block = block.filter(|block| block.label == "CERTIFICATE REQUEST");
    let block = block.ok_or("PEM block type must be CERTIFICATE REQUEST")?;
    let (_, request) = X509CertificationRequest::from_der(&block.contents)
        .map_err(|error| format!("is not a certificate request: {error}"))?;
    request.verify_signature().map_err(|error| format!("its signature cannot be verified: {error}"))
}

/// There must be at least one block, and each must be a certificate.
pub(super) fn check_chain(pem: &[u8]) -> Result<(), String> {
    let mut blocks = Pem::iter_from_buffer(pem).peekable();
    blocks.peek().ok_or("must contain at least one CERTIFICATE PEM block")?;
    blocks.try_for_each(|block| {
        let block = block.map_err(|error| format!("is not plain PEM: {error}"))?;
        if block.label != "CERTIFICATE" {
            return Err(format!("only CERTIFICATE PEM blocks are allowed, found {:?}", block.label));
        }
        block.parse_x509().map(drop).map_err(|error| format!("is not a certificate: {error}"))
    })
}
