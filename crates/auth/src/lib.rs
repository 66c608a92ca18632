//! Who a request comes from, and what they may do.

mod authenticator;
pub mod bootstrap_token;
mod client_certificate;
mod error;
mod impersonation;
pub mod names;
mod pki;
pub mod rbac;
pub mod service_account;
mod tls;
mod token_file;

pub use authenticator::{Authenticator, TokenAuthenticator, TokenIdentity};
pub use client_certificate::{ClientCas, Peer};
pub use error::{FileError, Rejected, Unusable};
pub use impersonation::Impersonation;
pub use pki::{Authority, CertificateRequest, Credential, Pki};
pub use tls::server_config;
pub use token_file::TokenFile;
