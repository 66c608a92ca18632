//! Who a caller is and what they may do, as far as stored objects and outside services decide it.

mod authorization;
mod bootstrap_tokens;
mod join;
mod memo;
mod node;
mod oidc;
mod published;
mod token_webhook;
mod webhook;

pub use self::authorization::{Authorization, AuthorizationWebhook, Chain, Mode};
pub use self::bootstrap_tokens::BootstrapTokens;
pub use self::join::{Invitation, JoinError, invite};
pub use self::oidc::{Issuers, OidcSettings, SIGNING_ALGORITHMS};
pub use self::published::PublishedTrust;
pub use self::token_webhook::TokenWebhook;
pub use self::webhook::{ReviewVersion, WebhookSettings};
