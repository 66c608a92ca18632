//! The RSA and ECDSA keys that sign and verify service account tokens.

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{
    self, EcdsaKeyPair, EcdsaSigningAlgorithm, KeyPair, RsaKeyPair, UnparsedPublicKey,
    VerificationAlgorithm,
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rustls::pki_types::pem::{PemObject, SectionKind};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use skeg_object::{Value, value};
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};
use x509_parser::public_key::PublicKey as Parsed;

use crate::InvalidCredential;
use crate::pem::parse;

/// A JWT signing algorithm.
#[derive(Clone, Copy)]
pub struct Algorithm {
    /// Its `alg` name, such as `RS256`.
    pub name: &'static str,
    verification: &'static dyn VerificationAlgorithm,
}

struct Curve {
    name: &'static str,
    oid: &'static str,
    algorithm: Algorithm,
    signing: &'static EcdsaSigningAlgorithm,
}

static RS256: Algorithm = Algorithm {
    name: "RS256",
    verification: &signature::RSA_PKCS1_2048_8192_SHA256,
};
static CURVES: [Curve; 3] = [
    Curve {
        name: "P-256",
        oid: "1.2.840.10045.3.1.7",
        algorithm: Algorithm {
            name: "ES256",
            verification: &signature::ECDSA_P256_SHA256_FIXED,
        },
        signing: &signature::ECDSA_P256_SHA256_FIXED_SIGNING,
    },
    Curve {
        name: "P-384",
        oid: "1.3.132.0.34",
        algorithm: Algorithm {
            name: "ES384",
            verification: &signature::ECDSA_P384_SHA384_FIXED,
        },
        signing: &signature::ECDSA_P384_SHA384_FIXED_SIGNING,
    },
    Curve {
        name: "P-521",
        oid: "1.3.132.0.35",
        algorithm: Algorithm {
            name: "ES512",
            verification: &signature::ECDSA_P521_SHA512_FIXED,
        },
        signing: &signature::ECDSA_P521_SHA512_FIXED_SIGNING,
    },
];

fn unsupported<E>(_cause: E) -> InvalidCredential {
    InvalidCredential::because(
        "expected a key in PEM: RSA of at least 2048 bits, or ECDSA on P-256, P-384 or P-521",
    )
}

/// A public key that verifies tokens.
#[derive(Clone)]
pub struct PublicKey {
    /// The `kid`, which is the SHA-256 hash of the key's DER in base64url.
    pub id: String,
    /// The algorithm that goes with this type of key.
    pub algorithm: Algorithm,
    /// The key as a JSON Web Key.
    pub jwk: Value,
    bytes: Vec<u8>,
}

impl PublicKey {
    /// Reads the public key of every public key, private key and certificate in a PEM text. Fails
    /// unless there is at least one.
    pub fn all_from_pem(pem: &str) -> Result<Vec<Self>, InvalidCredential> {
        let mut keys = Vec::new();
        for section in <(SectionKind, Vec<u8>)>::pem_slice_iter(pem.as_bytes()) {
            let (kind, der) = section.map_err(unsupported)?;
            keys.push(match kind {
                SectionKind::PublicKey => Self::from_der(&der)?,
                SectionKind::Certificate => {
                    Self::from_der(parse(&CertificateDer::from(der))?.public_key().raw)?
                }
                _ => SigningKey::from_der(&der)?.public,
            });
        }
        if keys.is_empty() {
            return Err(unsupported(()));
        }
        Ok(keys)
    }

    fn from_der(der: &[u8]) -> Result<Self, InvalidCredential> {
        let (_, info) = SubjectPublicKeyInfo::from_der(der).map_err(unsupported)?;
        let encode = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
        let (algorithm, mut jwk) = match info.parsed().map_err(unsupported)? {
            Parsed::RSA(key) => {
                // DER puts a zero before a number whose top bit is set, and a JWK does not.
                let n = key.modulus.strip_prefix(&[0]).unwrap_or(key.modulus);
                let e = key.exponent.strip_prefix(&[0]).unwrap_or(key.exponent);
                if n.len() < 2048 / 8 {
                    return Err(unsupported(()));
                }
                (
                    RS256,
                    value!({"kty": "RSA", "n": (encode(n)), "e": (encode(e))}),
                )
            }
            Parsed::EC(point) => {
                let curve = curve_of(&info).ok_or_else(|| unsupported(()))?;
                // 4 is the tag of an uncompressed curve point.
                let Some(coordinates) = point.data().strip_prefix(&[4]) else {
                    return Err(unsupported(()));
                };
                let (x, y) = coordinates.split_at(coordinates.len() / 2);
                (
                    curve.algorithm,
                    value!({"kty": "EC", "crv": (curve.name), "x": (encode(x)), "y": (encode(y))}),
                )
            }
            _ => return Err(unsupported(())),
        };
        let id = encode(digest(&SHA256, der).as_ref());
        jwk.make_map()
            .extend([("use", "sig"), ("kid", &id), ("alg", algorithm.name)]);
        Ok(Self {
            id,
            algorithm,
            jwk,
            bytes: info.subject_public_key.data.to_vec(),
        })
    }

    /// Whether `signature` is this key's signature of `message`.
    pub fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(self.algorithm.verification, &self.bytes)
            .verify(message, signature)
            .is_ok()
    }
}

/// Returns the curve of an ECDSA key, if it is a supported one.
fn curve_of(info: &SubjectPublicKeyInfo<'_>) -> Option<&'static Curve> {
    let parameters = info.algorithm.parameters.as_ref()?;
    let oid = parameters.as_oid().ok()?.to_id_string();
    CURVES.iter().find(|curve| curve.oid == oid)
}

/// A private key that signs tokens.
pub struct SigningKey {
    pair: Pair,
    /// Its public key.
    pub public: PublicKey,
}

enum Pair {
    Ecdsa(EcdsaKeyPair),
    Rsa(RsaKeyPair),
}

impl SigningKey {
    /// Reads the first private key in a PEM text, in PKCS #8, PKCS #1 or SEC 1 form.
    pub fn from_pem(pem: &str) -> Result<Self, InvalidCredential> {
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(unsupported)?;
        Self::from_der(key.secret_der())
    }

    fn from_der(der: &[u8]) -> Result<Self, InvalidCredential> {
        let as_ecdsa = |curve: &Curve| EcdsaKeyPair::from_private_key_der(curve.signing, der).ok();
        let (public, pair) = match CURVES.iter().find_map(as_ecdsa) {
            Some(pair) => (pair.public_key().as_der(), Pair::Ecdsa(pair)),
            None => {
                let pair = RsaKeyPair::from_pkcs8(der)
                    .or_else(|_| RsaKeyPair::from_der(der))
                    .map_err(unsupported)?;
                (pair.public_key().as_der(), Pair::Rsa(pair))
            }
        };
        Ok(Self {
            pair,
            public: PublicKey::from_der(public.map_err(unsupported)?.as_ref())?,
        })
    }

    /// Signs `message`, and returns the signature in the form that a JWT carries.
    pub fn sign(&self, message: &[u8]) -> Result<Vec<u8>, InvalidCredential> {
        let random = SystemRandom::new();
        let signature = match &self.pair {
            Pair::Ecdsa(pair) => pair
                .sign(&random, message)
                .map(|signature| signature.as_ref().to_vec()),
            Pair::Rsa(pair) => {
                let mut signature = vec![0; pair.public_modulus_len()];
                pair.sign(
                    &signature::RSA_PKCS1_SHA256,
                    &random,
                    message,
                    &mut signature,
                )
                .map(|()| signature)
            }
        };
        signature.map_err(|_| InvalidCredential::because("the key failed to sign"))
    }
}
