//! The calls to a KMS plugin, which speaks gRPC on a Unix socket.
//!
//! They are rare, and their callers are not asynchronous. So each has a thread and a connection
//! of its own, and blocks until it is answered.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use prost::Message;
use tokio::net::UnixStream;

use super::{Envelope, HKDF_SEED};
use crate::BoxError;
use crate::encryption::cipher::random;
use crate::etcd::client::{Call, Connection};

/// Why a `kms` provider cannot encrypt or decrypt.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the KMS plugin {name:?} cannot be used: {reason}")]
pub struct KmsError {
    name: String,
    reason: String,
}

/// Where a plugin listens.
pub(crate) struct Plugin {
    /// The provider's name in the configuration, which is part of each stored value.
    pub name: String,
    /// The socket's path. That of an abstract socket starts with a zero byte.
    pub socket: String,
    pub timeout: Duration,
}

#[derive(Message)]
pub(super) struct StatusRequest {}

#[derive(Message)]
pub(super) struct StatusResponse {
    #[prost(string, tag = 1)]
    pub version: String,
    #[prost(string, tag = 2)]
    pub healthz: String,
    #[prost(string, tag = 3)]
    pub key_id: String,
}

#[derive(Message)]
pub(super) struct EncryptRequest {
    #[prost(bytes, tag = 1)]
    pub plaintext: Vec<u8>,
    #[prost(string, tag = 2)]
    pub uid: String,
}

#[derive(Message)]
pub(super) struct EncryptResponse {
    #[prost(bytes, tag = 1)]
    pub ciphertext: Vec<u8>,
    #[prost(string, tag = 2)]
    pub key_id: String,
    #[prost(btree_map = "string, bytes", tag = 3)]
    pub annotations: BTreeMap<String, Vec<u8>>,
}

#[derive(Message)]
pub(super) struct DecryptRequest {
    #[prost(bytes, tag = 1)]
    pub ciphertext: Vec<u8>,
    #[prost(string, tag = 2)]
    pub uid: String,
    #[prost(string, tag = 3)]
    pub key_id: String,
    #[prost(btree_map = "string, bytes", tag = 4)]
    pub annotations: BTreeMap<String, Vec<u8>>,
}

#[derive(Message)]
pub(super) struct DecryptResponse {
    #[prost(bytes, tag = 1)]
    pub plaintext: Vec<u8>,
}

impl Call for StatusRequest {
    const PATH: &str = "/v2.KeyManagementService/Status";
    type Reply = StatusResponse;
}

impl Call for EncryptRequest {
    const PATH: &str = "/v2.KeyManagementService/Encrypt";
    type Reply = EncryptResponse;
}

impl Call for DecryptRequest {
    const PATH: &str = "/v2.KeyManagementService/Decrypt";
    type Reply = DecryptResponse;
}

impl Plugin {
    pub(super) fn error(&self, reason: impl Display) -> KmsError {
        KmsError {
            name: self.name.clone(),
            reason: reason.to_string(),
        }
    }

    /// The ID of the key with which the plugin now encrypts, if the plugin is well.
    pub(super) fn key_id(&self) -> Result<String, KmsError> {
        let StatusResponse {
            version,
            healthz,
            key_id,
        } = self.call(&StatusRequest {})?;
        if !["v2", "v2beta1"].contains(&version.as_str()) {
            return Err(self.error(format!("its API has the version {version:?}, and not v2")));
        }
        if healthz != "ok" {
            return Err(self.error(format!("it reports {healthz:?}")));
        }
        if key_id.is_empty() {
            return Err(self.error("it names no key"));
        }
        Ok(key_id)
    }

    /// Encrypts the seed from which data encryption keys (DEKs) are derived. The envelope that it
    /// returns has no data yet.
    pub(super) fn encrypt(&self, seed: &[u8]) -> Result<Envelope, KmsError> {
        let response = self.call(&EncryptRequest {
            plaintext: seed.to_vec(),
            uid: request_id(),
        })?;
        Ok(Envelope {
            encrypted_data: Vec::new(),
            key_id: response.key_id,
            encrypted_source: response.ciphertext,
            annotations: response.annotations,
            source_type: HKDF_SEED,
        })
    }

    /// Decrypts an envelope's DEK source, which is a seed or the DEK itself.
    pub(super) fn decrypt(&self, envelope: &Envelope) -> Result<Vec<u8>, KmsError> {
        let response = self.call(&DecryptRequest {
            ciphertext: envelope.encrypted_source.clone(),
            uid: request_id(),
            key_id: envelope.key_id.clone(),
            annotations: envelope.annotations.clone(),
        })?;
        Ok(response.plaintext)
    }

    fn call<C: Call>(&self, request: &C) -> Result<C::Reply, KmsError> {
        let exchange = async || -> Result<C::Reply, BoxError> {
            let stream = UnixStream::connect(&self.socket).await?;
            let connection = Connection::over(stream, "http://localhost").await?;
            Ok(connection.call(request).await?)
        };
        let run = || -> Result<C::Reply, BoxError> {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            runtime.block_on(async { tokio::time::timeout(self.timeout, exchange()).await })?
        };
        match std::thread::scope(|scope| scope.spawn(run).join()) {
            Ok(outcome) => outcome.map_err(|error| self.error(error)),
            Err(panic) => std::panic::resume_unwind(panic),
        }
    }
}

/// Tells the calls apart in the plugin's log.
fn request_id() -> String {
    format!("{:032x}", u128::from_be_bytes(random().unwrap_or_default()))
}
