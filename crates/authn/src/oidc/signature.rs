//! Parses a JWT in compact form, and verifies its signature with a JSON Web Key.

use aws_lc_rs::signature::{self as aws, RsaPublicKeyComponents, UnparsedPublicKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use skeg_object::{Value, json};

/// The signing algorithms that are supported for OIDC tokens.
pub const SIGNING_ALGORITHMS: [&str; 9] = [
    "RS256", "RS384", "RS512", "ES256", "ES384", "ES512", "PS256", "PS384", "PS512",
];

/// A parsed JWT whose signature has not been verified yet.
pub(super) struct UnverifiedJwt<'a> {
    header: Value,
    /// The claims. Every number in them is a float, as CEL expressions over claims expect.
    pub claims: Value,
    message: &'a str,
    signature: Vec<u8>,
}

impl<'a> UnverifiedJwt<'a> {
    pub(super) fn parse(token: &'a str) -> Option<Self> {
        let (message, signature) = token.rsplit_once('.')?;
        let (header, claims) = message.split_once('.')?;
        let header = json::parse(&decode(header)?).ok()?;
        let mut claims = json::parse(&decode(claims)?).ok()?;
        make_floats(&mut claims);
        // Reject a token with `crit`. That header lists extensions that must be understood, and
        // none is supported.
        if !header["crit"].is_null() {
            return None;
        }
        Some(Self {
            header,
            claims,
            message,
            signature: decode(signature)?,
        })
    }

    pub(super) fn algorithm(&self) -> &str {
        self.header["alg"].text()
    }

    /// Whether the JSON Web Key `key` has signed the token, and is the one that its `kid` names, if
    /// any.
    pub(super) fn is_signed_by(&self, key: &Value) -> bool {
        let is_named = self.header["kid"].text().is_empty() || self.header["kid"] == key["kid"];
        is_named && self.verify(key).is_some()
    }

    fn verify(&self, key: &Value) -> Option<()> {
        let part = |name: &str| decode(key[name].text().trim_end_matches('='));
        let rsa = |parameters| {
            let n = without_leading_zeros(part("n")?);
            let e = without_leading_zeros(part("e")?);
            RsaPublicKeyComponents { n, e }
                .verify(parameters, self.message.as_bytes(), &self.signature)
                .ok()
        };
        let ecdsa = |curve: &'static aws::EcdsaVerificationAlgorithm| {
            // 4 is the tag of an uncompressed curve point.
            let point = [vec![4], part("x")?, part("y")?].concat();
            UnparsedPublicKey::new(curve, point)
                .verify(self.message.as_bytes(), &self.signature)
                .ok()
        };
        match (self.algorithm(), key["kty"].text(), key["crv"].text()) {
            ("RS256", "RSA", _) => rsa(&aws::RSA_PKCS1_2048_8192_SHA256),
            ("RS384", "RSA", _) => rsa(&aws::RSA_PKCS1_2048_8192_SHA384),
            ("RS512", "RSA", _) => rsa(&aws::RSA_PKCS1_2048_8192_SHA512),
            ("PS256", "RSA", _) => rsa(&aws::RSA_PSS_2048_8192_SHA256),
            ("PS384", "RSA", _) => rsa(&aws::RSA_PSS_2048_8192_SHA384),
            ("PS512", "RSA", _) => rsa(&aws::RSA_PSS_2048_8192_SHA512),
            ("ES256", "EC", "P-256") => ecdsa(&aws::ECDSA_P256_SHA256_FIXED),
            ("ES384", "EC", "P-384") => ecdsa(&aws::ECDSA_P384_SHA384_FIXED),
            ("ES512", "EC", "P-521") => ecdsa(&aws::ECDSA_P521_SHA512_FIXED),
            _ => None,
        }
    }
}

fn decode(part: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(part).ok()
}

fn without_leading_zeros(number: Vec<u8>) -> Vec<u8> {
    number.into_iter().skip_while(|&byte| byte == 0).collect()
}

fn make_floats(value: &mut Value) {
    match value {
        Value::Int(number) => *value = Value::Float(*number as f64),
        Value::List(items) => {
            for item in items {
                make_floats(item);
            }
        }
        Value::Map(fields) => {
            for (_, field) in fields.iter_mut() {
                make_floats(field);
            }
        }
        _ => {}
    }
}
