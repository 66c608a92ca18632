//! The public keys that a PodCertificateRequest may ask a certificate for, and the proof that the
//! kubelet holds the private key.

use aws_lc_rs::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use aws_lc_rs::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use x509_parser::num_bigint::BigUint;
use x509_parser::oid_registry::{
    OID_EC_P256, OID_KEY_TYPE_EC_PUBLIC_KEY, OID_NIST_EC_P384, OID_NIST_EC_P521, OID_SIG_ED25519,
};
use x509_parser::public_key::PublicKey;
use x509_parser::x509::SubjectPublicKeyInfo;

/// Why a key is refused. The text is the detail of a field error.
#[derive(Debug, thiserror::Error)]
pub(super) enum KeyError {
    #[error("elliptic public keys must use curve P256, P384, or P521")]
    Curve,
    #[error("RSA keys must have modulus size 3072 or 4096")]
    Modulus { bits: u64 },
    #[error("unknown public key type; supported types are Ed25519, ECDSA, and RSA")]
    Type,
}

/// A public key of a supported type and size.
pub(super) enum Key<'a> {
    /// An Ed25519 or ECDSA key, with the algorithm of its proofs.
    Elliptic(UnparsedPublicKey<&'a [u8]>),
    Rsa {
        modulus: BigUint,
        exponent: u32,
    },
}

impl<'a> Key<'a> {
    pub(super) fn of(info: &'a SubjectPublicKeyInfo<'_>) -> Result<Self, KeyError> {
        let elliptic = |algorithm: &'static dyn VerificationAlgorithm| {
            let bytes: &[u8] = &info.subject_public_key.data;
            Ok(Self::Elliptic(UnparsedPublicKey::new(algorithm, bytes)))
        };
        if info.algorithm.algorithm == OID_SIG_ED25519 {
            return elliptic(&signature::ED25519);
        }
        if info.algorithm.algorithm == OID_KEY_TYPE_EC_PUBLIC_KEY {
            let parameters = info.algorithm.parameters.as_ref();
            return match parameters.and_then(|parameters| parameters.as_oid().ok()) {
                Some(curve) if curve == OID_EC_P256 => elliptic(&signature::ECDSA_P256_SHA256_ASN1),
                Some(curve) if curve == OID_NIST_EC_P384 => {
                    elliptic(&signature::ECDSA_P384_SHA256_ASN1)
                }
                Some(curve) if curve == OID_NIST_EC_P521 => {
                    elliptic(&signature::ECDSA_P521_SHA256_ASN1)
                }
                _ => Err(KeyError::Curve),
            };
        }
        let Ok(PublicKey::RSA(key)) = info.parsed() else {
            return Err(KeyError::Type);
        };
        let modulus = BigUint::from_bytes_be(key.modulus);
        let exponent = u32::try_from(BigUint::from_bytes_be(key.exponent));
        let exponent = exponent.map_err(|_| KeyError::Type)?;
        match modulus.bits().next_multiple_of(8) {
            3072 | 4096 => Ok(Self::Rsa { modulus, exponent }),
            bits => Err(KeyError::Modulus { bits }),
        }
    }

    /// Whether `proof` is this key's signature of `message`.
    pub(super) fn has_signed(&self, message: &[u8], proof: &[u8]) -> bool {
        match self {
            Self::Elliptic(key) => key.verify(message, proof).is_ok(),
            Self::Rsa { modulus, exponent } => {
                let proof = BigUint::from_bytes_be(proof);
                proof < *modulus
                    && is_pss_encoding(
                        &proof.modpow(&BigUint::from(*exponent), modulus),
                        modulus.bits() - 1,
                        message,
                    )
            }
        }
    }
}

/// Whether `encoded`, of at most `bits` bits, is an EMSA-PSS encoding of `message` with SHA-256
/// (RFC 8017, section 9.1.2). A kubelet uses the longest salt that fits, and `aws_lc_rs` accepts
/// only one as long as the digest.
fn is_pss_encoding(encoded: &BigUint, bits: u64, message: &[u8]) -> bool {
    if encoded.bits() > bits {
        return false;
    }
    let mut bytes = encoded.to_bytes_le();
    bytes.resize(bits.div_ceil(8) as usize, 0);
    bytes.reverse();
    let Some((&0xbc, rest)) = bytes.split_last() else {
        return false;
    };
    let (masked, hash) = rest.split_at(rest.len() - SHA256_OUTPUT_LEN);
    let mask = (0_u32..).flat_map(|counter| {
        let seed = [hash, counter.to_be_bytes().as_slice()].concat();
        digest(&SHA256, &seed).as_ref().to_vec()
    });
    let mut block: Vec<u8> = masked
        .iter()
        .zip(mask)
        .map(|(byte, mask)| byte ^ mask)
        .collect();
    block[0] &= 0xff >> (bits.next_multiple_of(8) - bits);
    let padding = block.iter().take_while(|byte| **byte == 0).count();
    let Some((&1, salt)) = block[padding..].split_first() else {
        return false;
    };
    let salted = [[0; 8].as_slice(), digest(&SHA256, message).as_ref(), salt].concat();
    digest(&SHA256, &salted).as_ref() == hash
}
