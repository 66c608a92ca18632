//! Who a request comes from, and what they may do.

mod authenticator;
pub mod bootstrap_token;
mod client_certificate;
pub mod config_file;
mod error;
mod front_proxy;
mod impersonation;
pub mod names;
mod pki;
pub mod rbac;
mod reloading;
pub mod service_account;
mod tls;
mod token_file;
pub mod x509;

pub use authenticator::{
    Anonymous, Authenticator, TOKEN_PROTOCOL, TokenAuthenticator, TokenIdentity,
};
pub use client_certificate::{ClientCas, Peer};
pub use error::{FileError, Rejected, Unusable};
pub use front_proxy::{FrontProxy, ProxySettings};
pub use impersonation::Impersonation;
pub use pki::{
    Authority, CertificateRequest, Credential, Pki, Renewing, ignore_in_git, make_private,
    only_certificates,
};
pub use reloading::{Reloading, read_text};
pub use tls::{Cipher, Protocol, ServingCertificate, Tls};
pub use token_file::TokenFile;
