//! Authentication: who a request comes from.
//!
//! The server hands each request to the [`Authenticator`], which tries the front proxy's headers,
//! the client certificate and then each kind of bearer token. What the user may do is decided in
//! `skeg-authz`.

#![warn(missing_docs)]

mod authenticator;
pub mod bootstrap_token;
mod client_certificate;
mod extension_apiserver;
mod front_proxy;
mod impersonation;
mod oidc;
mod rejected;
mod reviews;
pub mod service_account;
mod token_file;
mod token_webhook;

pub use self::authenticator::{
    Anonymous, Authenticator, TOKEN_PROTOCOL, TokenAuthenticator, TokenIdentity,
};
pub use self::client_certificate::{ClientCas, Peer};
pub use self::extension_apiserver::ClusterAuthenticationTrustController;
pub use self::front_proxy::{FrontProxy, RequestHeaderConfig};
pub use self::impersonation::{Impersonated, Impersonation};
pub use self::oidc::{JwtAuthenticators, OidcSettings, SIGNING_ALGORITHMS};
pub use self::rejected::Rejected;
pub use self::reviews::{SelfReviews, TokenReviews};
pub use self::token_file::TokenFile;
pub use self::token_webhook::TokenWebhook;
