//! What a kubelet makes to ask a signer for a pod's certificate.

use rcgen::{CertificateParams, DistinguishedName, KeyPair, RsaKeySize};

use crate::InvalidCredential;

/// Makes a key of a podCertificate volume's `keyType`, and returns the DER of a PKCS #10 request
/// that has nothing but that key. The private key is dropped.
pub fn stub_request(key_type: &str) -> Result<Vec<u8>, InvalidCredential> {
    let key = match key_type {
        "RSA3072" => KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, RsaKeySize::_3072),
        "RSA4096" => KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, RsaKeySize::_4096),
        "ECDSAP256" => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256),
        "ECDSAP384" => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384),
        "ECDSAP521" => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P521_SHA512),
        "ED25519" => KeyPair::generate_for(&rcgen::PKCS_ED25519),
        _ => Err(rcgen::Error::UnsupportedSignatureAlgorithm),
    };
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    let request = key.and_then(|key| params.serialize_request(&key));
    Ok(request.map_err(InvalidCredential::because)?.der().to_vec())
}
