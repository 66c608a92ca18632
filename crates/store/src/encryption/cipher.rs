//! The ciphers of the `aescbc`, `aesgcm` and `secretbox` providers. Each writes a random nonce,
//! followed by the ciphertext.

use std::sync::Arc;

use aws_lc_rs::aead::{self, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::cipher::{
    self, DecryptionContext, EncryptionContext, PaddedBlockDecryptingKey, PaddedBlockEncryptingKey,
    UnboundCipherKey,
};
use crypto_secretbox::XSalsa20Poly1305;
use crypto_secretbox::aead::{Aead, KeyInit};

#[derive(Clone)]
pub(crate) enum Cipher {
    /// With PKCS #7 padding, and no authentication.
    AesCbc(Arc<(PaddedBlockEncryptingKey, PaddedBlockDecryptingKey)>),
    /// It also authenticates the value's key in the store, so a value cannot be moved to another
    /// key.
    AesGcm(Arc<LessSafeKey>),
    SecretBox(XSalsa20Poly1305),
}

/// The constructors give `None` for a secret of the wrong length.
impl Cipher {
    pub(crate) fn aes_cbc(secret: &[u8]) -> Option<Self> {
        let algorithm = match secret.len() {
            16 => &cipher::AES_128,
            24 => &cipher::AES_192,
            32 => &cipher::AES_256,
            _ => return None,
        };
        let key = || UnboundCipherKey::new(algorithm, secret).ok();
        let encrypting = PaddedBlockEncryptingKey::cbc_pkcs7(key()?).ok()?;
        let decrypting = PaddedBlockDecryptingKey::cbc_pkcs7(key()?).ok()?;
        Some(Self::AesCbc(Arc::new((encrypting, decrypting))))
    }

    pub(crate) fn aes_gcm(secret: &[u8]) -> Option<Self> {
        let sizes = [&aead::AES_128_GCM, &aead::AES_192_GCM, &aead::AES_256_GCM];
        let key = sizes
            .into_iter()
            .find_map(|algorithm| UnboundKey::new(algorithm, secret).ok())?;
        Some(Self::AesGcm(Arc::new(LessSafeKey::new(key))))
    }

    pub(crate) fn secret_box(secret: &[u8]) -> Option<Self> {
        XSalsa20Poly1305::new_from_slice(secret)
            .ok()
            .map(Self::SecretBox)
    }

    pub(crate) fn encrypt(&self, key: &str, plain: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::AesCbc(keys) => {
                let nonce = random::<16>()?;
                let mut text = plain.to_vec();
                let (encrypting, _) = &**keys;
                encrypting
                    .less_safe_encrypt(&mut text, EncryptionContext::Iv128(nonce.into()))
                    .ok()?;
                Some([&nonce, &text[..]].concat())
            }
            Self::AesGcm(cipher) => {
                let nonce = random()?;
                let mut text = plain.to_vec();
                cipher
                    .seal_in_place_append_tag(
                        Nonce::assume_unique_for_key(nonce),
                        Aad::from(key),
                        &mut text,
                    )
                    .ok()?;
                Some([&nonce, &text[..]].concat())
            }
            Self::SecretBox(cipher) => {
                let nonce = random::<24>()?;
                Some([&nonce, &cipher.encrypt(&nonce.into(), plain).ok()?[..]].concat())
            }
        }
    }

    pub(crate) fn decrypt(&self, key: &str, encrypted: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::AesCbc(keys) => {
                let (nonce, text) = encrypted.split_first_chunk::<16>()?;
                let (_, decrypting) = &**keys;
                let mut text = text.to_vec();
                let plain = decrypting
                    .decrypt(&mut text, DecryptionContext::Iv128(nonce.into()))
                    .ok()?;
                Some(plain.to_vec())
            }
            Self::AesGcm(cipher) => {
                let (nonce, text) = encrypted.split_first_chunk()?;
                let nonce = Nonce::assume_unique_for_key(*nonce);
                let mut text = text.to_vec();
                let plain = cipher
                    .open_in_place(nonce, Aad::from(key), &mut text)
                    .ok()?;
                Some(plain.to_vec())
            }
            Self::SecretBox(cipher) => {
                let (nonce, text) = encrypted.split_first_chunk::<24>()?;
                cipher.decrypt(nonce.into(), text).ok()
            }
        }
    }
}

pub(super) fn random<const N: usize>() -> Option<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).ok().map(|()| bytes)
}
