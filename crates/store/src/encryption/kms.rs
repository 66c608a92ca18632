//! The `kms` provider, in version 2: envelope encryption under a key that only a plugin can use.
//!
//! The server makes a random seed, and has the plugin encrypt it. Each value is encrypted with a
//! key of its own, which is derived from that seed, and is stored together with the encrypted
//! seed. So the plugin is needed once for each seed, and not for each value.

mod plugin;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use aws_lc_rs::hkdf::{HKDF_SHA256, Prk};
use parking_lot::Mutex;
use prost::Message;

pub use self::plugin::KmsError;
pub(crate) use self::plugin::Plugin;
use crate::Decrypted;
use crate::encryption::cipher::{Cipher, random};

/// How often the plugin is asked which key it has, while it is well and while it is not.
const STATUS_INTERVAL: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
/// For how long a secret that the plugin has failed to decrypt is not asked for again. Otherwise a
/// plugin that hangs would cost its whole timeout for each value.
const FAILURE_LIFETIME: Duration = Duration::from_secs(3);
/// For how long a seed is used without word from the plugin, whose key may have been revoked.
const SEED_LIFETIME: Duration = Duration::from_secs(180);
/// The value of [`Envelope::source_type`] for a seed. Older servers wrote 0, for an AES key.
const HKDF_SEED: i32 = 1;

type Secret = [u8; 32];

/// A stored value, after its prefix. Upstream calls this `EncryptedObject`.
#[derive(Clone, Message)]
struct Envelope {
    #[prost(bytes, tag = 1)]
    encrypted_data: Vec<u8>,
    #[prost(string, tag = 2)]
    key_id: String,
    #[prost(bytes, tag = 3)]
    encrypted_source: Vec<u8>,
    #[prost(btree_map = "string, bytes", tag = 4)]
    annotations: BTreeMap<String, Vec<u8>>,
    #[prost(int32, tag = 5)]
    source_type: i32,
}

/// One `kms` provider.
pub(crate) struct Kms {
    plugin: Plugin,
    state: Mutex<State>,
    /// The secrets that the plugin has decrypted, by their envelopes without data.
    secrets: Mutex<HashMap<Vec<u8>, Answer>>,
}

/// What came of asking the plugin to decrypt a secret.
enum Answer {
    Secret(Secret),
    Failed { error: KmsError, at: Instant },
}

#[derive(Default)]
struct State {
    /// The seed that new values are encrypted with.
    seed: Option<Seed>,
    /// Why the last call for the plugin's status failed.
    failure: Option<String>,
    /// How often the seed has been replaced.
    rotations: u64,
}

struct Seed {
    secret: Secret,
    /// An envelope that lacks only its data.
    envelope: Envelope,
    expiry: Instant,
}

impl Kms {
    pub(crate) fn new(plugin: Plugin) -> Self {
        Self {
            plugin,
            state: Mutex::default(),
            secrets: Mutex::default(),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.plugin.name
    }

    /// Gets a first seed, and from then on follows the plugin's key in the background.
    pub(crate) fn start(self: &Arc<Self>) -> Result<(), KmsError> {
        self.refresh()?;
        let kms = Arc::downgrade(self);
        let thread = std::thread::Builder::new().name("kms".to_owned());
        thread
            .spawn(move || follow(&kms))
            .map_err(|error| self.plugin.error(error))?;
        Ok(())
    }

    /// Why the plugin is not well, if it is not.
    pub(crate) fn failure(&self) -> Option<String> {
        self.state.lock().failure.clone()
    }

    /// How often the plugin has moved on to another key.
    pub(crate) fn rotations(&self) -> u64 {
        self.state.lock().rotations
    }

    /// Asks the plugin for its key, and makes a new seed if that has changed.
    fn refresh(&self) -> Result<(), KmsError> {
        let expiry = Instant::now() + SEED_LIFETIME;
        let key_id = self.plugin.key_id()?;
        if let Some(seed) = &mut self.state.lock().seed
            && seed.envelope.key_id == key_id
        {
            seed.expiry = expiry;
            return Ok(());
        }
        let secret = random().ok_or_else(|| self.plugin.error("there are no random numbers"))?;
        let envelope = self.plugin.encrypt(&secret)?;
        if envelope.key_id != key_id {
            return Err(self
                .plugin
                .error("it encrypts with another key than its status names"));
        }
        // Nothing is written under a seed until it is known that the plugin gives it back.
        if self.secret_of(&envelope)? != secret {
            return Err(self
                .plugin
                .error("it does not decrypt what it has encrypted"));
        }
        let mut state = self.state.lock();
        state.rotations += u64::from(state.seed.is_some());
        state.seed = Some(Seed {
            secret,
            envelope,
            expiry,
        });
        Ok(())
    }

    fn secret_of(&self, envelope: &Envelope) -> Result<Secret, KmsError> {
        let cache_key = envelope.encode_to_vec();
        // The lock is held during the call, so that many readers of one seed make one call.
        let mut secrets = self.secrets.lock();
        match secrets.get(&cache_key) {
            Some(Answer::Secret(secret)) => return Ok(*secret),
            Some(Answer::Failed { error, at }) if at.elapsed() < FAILURE_LIFETIME => {
                return Err(error.clone());
            }
            _ => {}
        }
        let outcome = self.plugin.decrypt(envelope).and_then(|secret| {
            let why = "what it has decrypted is not 32 bytes long";
            Secret::try_from(secret).map_err(|_| self.plugin.error(why))
        });
        let answer = match outcome.clone() {
            Ok(secret) => Answer::Secret(secret),
            Err(error) => Answer::Failed {
                error,
                at: Instant::now(),
            },
        };
        secrets.insert(cache_key, answer);
        outcome
    }

    pub(crate) fn encrypt(&self, key: &str, plain: &[u8]) -> Result<Vec<u8>, KmsError> {
        let (secret, mut envelope) = match &self.state.lock().seed {
            Some(seed) if seed.expiry > Instant::now() => (seed.secret, seed.envelope.clone()),
            _ => {
                return Err(self
                    .plugin
                    .error("it has not confirmed its key for three minutes"));
            }
        };
        let encrypt = || {
            let info = random::<32>()?;
            let encrypted = derive(&secret, &info)?.encrypt(key, plain)?;
            Some([&info, &encrypted[..]].concat())
        };
        envelope.encrypted_data =
            encrypt().ok_or_else(|| self.plugin.error("the cipher failed"))?;
        Ok(envelope.encode_to_vec())
    }

    /// A value is stale if the plugin has moved on to another key.
    pub(crate) fn decrypt(&self, key: &str, stored: &[u8]) -> Result<Decrypted, KmsError> {
        let damaged = || {
            self.plugin
                .error("the value is damaged, or was stored under another name")
        };
        let mut envelope = Envelope::decode(stored).map_err(|_| damaged())?;
        let data = std::mem::take(&mut envelope.encrypted_data);
        let secret = self.secret_of(&envelope)?;
        let decrypt = || match envelope.source_type {
            HKDF_SEED => {
                let (info, encrypted) = data.split_first_chunk()?;
                derive(&secret, info)?.decrypt(key, encrypted)
            }
            _ => Cipher::aes_gcm(&secret)?.decrypt(key, &data),
        };
        let plain = decrypt().ok_or_else(damaged)?.into();
        let state = self.state.lock();
        let has_current_key = state
            .seed
            .as_ref()
            .is_some_and(|seed| seed.envelope.key_id == envelope.key_id);
        Ok(Decrypted {
            plain,
            is_stale: !has_current_key || envelope.source_type != HKDF_SEED,
        })
    }
}

/// Refreshes the provider for as long as it exists.
fn follow(kms: &Weak<Kms>) {
    let mut wait = STATUS_INTERVAL;
    loop {
        std::thread::sleep(wait);
        let Some(kms) = kms.upgrade() else {
            return;
        };
        let failure = kms.refresh().err().map(|error| error.to_string());
        wait = STATUS_INTERVAL;
        if let Some(failure) = &failure {
            tracing::error!("{failure}");
            wait = RETRY_INTERVAL;
        }
        kms.state.lock().failure = failure;
    }
}

/// The cipher for one value. The seed is random already, so HKDF's first step is left out.
fn derive(seed: &Secret, info: &[u8; 32]) -> Option<Cipher> {
    let mut key = [0; 32];
    let seed = Prk::new_less_safe(HKDF_SHA256, seed);
    seed.expand(&[info], HKDF_SHA256)
        .ok()?
        .fill(&mut key)
        .ok()?;
    Cipher::aes_gcm(&key)
}
