//! Keys, certificates and TLS, and the files that they are read from.
//!
//! [`ClusterPki`] is the authority that a cluster makes for itself, [`x509`] verifies chains as Go
//! does, and [`Tls`] is the server's side of a handshake. Which user a certificate stands for is
//! decided in `skeg-authn`.

#![warn(missing_docs)]

mod cluster_pki;
pub mod config_file;
mod error;
pub mod pem;
pub mod pod_certificate;
mod reloading;
mod tls;
mod token_keys;
pub mod x509;

pub use self::cluster_pki::{
    Authority, CertificateRequest, ClusterPki, Credential, RotatingPki, ignore_in_git,
    make_private, only_certificates,
};
pub use self::error::{FileError, InvalidCredential};
pub use self::reloading::{ManifestFile, Reloading, read_text};
pub use self::tls::{Cipher, Protocol, ServingCertificate, Tls};
pub use self::token_keys::{Algorithm, PublicKey, SigningKey};
