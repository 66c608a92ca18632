//! The union authenticator, which tries each kind of credential in a request until one identifies a
//! user. The server calls it for every request, and TokenReview for every token.

use std::borrow::Cow;
use std::sync::Arc;

use async_trait::async_trait;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::header::{AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue};
use rustls::DistinguishedName;
use skeg_object::users::{ANONYMOUS, UNAUTHENTICATED, authenticated};
use skeg_object::{Str, User};
use skeg_pki::Reloading;
use skeg_registry::Families;
use tokio::sync::Notify;

use crate::client_certificate::Role;
use crate::{ClientCas, FrontProxy, Peer, Rejected};

/// The prefix of the WebSocket subprotocol that carries a bearer token.
pub const TOKEN_PROTOCOL: &str = "base64url.bearer.authorization.k8s.io.";

/// An authenticator for one kind of bearer token.
#[async_trait]
pub trait TokenAuthenticator: Send + Sync {
    /// Authenticates a token. Returns `None` if it is not of this kind, so that the next
    /// authenticator is tried.
    ///
    /// If the token names audiences, one of them must be in `audiences`.
    async fn authenticate(
        &self,
        token: &str,
        audiences: &[Str],
    ) -> Result<Option<TokenIdentity>, Rejected>;

    /// Adds metrics about the keys that it fetches from other servers, if it does.
    fn report_key_fetches(&self, _families: &Families) {}
}

/// The user that a valid token identifies, and the audiences for which it is valid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenIdentity {
    user: Arc<User>,
    audiences: Vec<Str>,
}

impl TokenIdentity {
    /// Creates an identity, adding the user to `system:authenticated`.
    ///
    /// `audiences` are the requested audiences that the token names. They are empty for a token
    /// without audiences, which is valid only for the API server.
    pub fn new(user: User, audiences: Vec<Str>) -> Self {
        Self {
            user: Arc::new(authenticated(user)),
            audiences,
        }
    }

    /// Returns the authenticated user.
    pub fn user(&self) -> &User {
        &self.user
    }

    /// Returns the requested audiences for which the token is valid.
    pub fn audiences(&self) -> &[Str] {
        &self.audiences
    }
}

/// Where a request without credentials is accepted, as `system:anonymous`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Anonymous {
    /// At every path.
    Anywhere,
    /// Only at exactly these paths. An empty list turns anonymous access off.
    At(Vec<String>),
}

impl Anonymous {
    fn allows(&self, path: &str) -> bool {
        match self {
            Self::Anywhere => true,
            Self::At(paths) => paths.iter().any(|allowed| allowed == path),
        }
    }
}

/// All of a server's ways to authenticate, which are tried in upstream's order.
pub struct Authenticator {
    /// The request header authenticator, which is tried first.
    pub front_proxy: FrontProxy,
    /// The CAs whose client certificates identify users.
    pub client_cas: Reloading<ClientCas>,
    /// Notified when the client CAs or the front proxy's CAs are reloaded.
    pub reloads: Arc<Notify>,
    /// The bearer token authenticators, in the order in which they are tried.
    pub tokens: Vec<Box<dyn TokenAuthenticator>>,
    /// Where a request without any credential is accepted.
    pub anonymous: Anonymous,
    /// The API server's own audiences (`--api-audiences`).
    pub audiences: Vec<Str>,
}

impl Authenticator {
    /// Returns the subjects of the CAs that the TLS handshake advertises for client certificates.
    pub fn authorities(&self) -> Vec<DistinguishedName> {
        let client_cas = self.client_cas.current();
        let proxy_cas = self.front_proxy.authorities.current();
        [&client_cas.subjects[..], &proxy_cas.subjects].concat()
    }

    /// Returns the user of a request.
    ///
    /// The first valid credential wins. A request is anonymous only if it has no credential at all;
    /// one with only invalid credentials is rejected.
    pub async fn authenticate(&self, peer: &Peer, request: &Parts) -> Result<Arc<User>, Rejected> {
        let headers = &request.headers;
        let mut first_rejection = None;
        let mut accepted = |outcome: Result<Option<Arc<User>>, Rejected>| {
            outcome.unwrap_or_else(|rejection| {
                first_rejection.get_or_insert(rejection);
                None
            })
        };
        if let Some(user) = accepted(self.authenticate_request_header(peer, headers)) {
            return Ok(user);
        }
        if let Some(user) = accepted(self.authenticate_certificate(peer)) {
            return Ok(user);
        }
        for extract_token in [bearer_token, websocket_token] {
            let outcome = match extract_token(headers) {
                Ok(Some(token)) => self
                    .authenticate_token(&token, &self.audiences)
                    .await
                    .map(|identity| Some(identity.user)),
                Ok(None) => continue,
                Err(rejection) => Err(rejection),
            };
            if let Some(user) = accepted(outcome) {
                return Ok(user);
            }
        }
        if let Some(rejection) = first_rejection {
            return Err(rejection);
        }
        if !self.anonymous.allows(request.uri.path()) {
            return Err(Rejected::because("the request has no credentials"));
        }
        Ok(Arc::new(User::new(ANONYMOUS, &[UNAUTHENTICATED])))
    }

    /// Returns the user of the client's certificate. One without a common name identifies no user.
    fn authenticate_certificate(&self, peer: &Peer) -> Result<Option<Arc<User>>, Rejected> {
        let user = peer.user(Role::Client, &self.client_cas)?;
        Ok(user.filter(|user| !user.name.is_empty()))
    }

    /// Returns the user in the front proxy's headers, if the client's certificate is that of an
    /// allowed front proxy.
    fn authenticate_request_header(
        &self,
        peer: &Peer,
        headers: &HeaderMap,
    ) -> Result<Option<Arc<User>>, Rejected> {
        let FrontProxy {
            authorities,
            settings,
        } = &self.front_proxy;
        let Some(user) = settings.claimed_user(headers)? else {
            return Ok(None);
        };
        let Some(proxy) = peer.user(Role::FrontProxy, authorities)? else {
            return Ok(None);
        };
        if !settings.allowed_names.is_empty()
            && !settings.allowed_names.iter().any(|name| proxy.name == name)
        {
            return Err(Rejected::because(format_args!(
                "{:?} is not an allowed name for a front proxy",
                proxy.name
            )));
        }
        Ok(Some(Arc::new(authenticated(user))))
    }

    /// Authenticates the token of a TokenReview. Empty `audiences` means the API server's own.
    pub async fn review(&self, token: &str, audiences: &[Str]) -> Result<TokenIdentity, Rejected> {
        let audiences = if audiences.is_empty() {
            &self.audiences
        } else {
            audiences
        };
        let mut identity = self.authenticate_token(token, audiences).await?;
        // A token without audiences is valid only for the API server's own.
        if identity.audiences.is_empty() && !audiences.is_empty() {
            identity.audiences = self
                .audiences
                .iter()
                .filter(|own| audiences.contains(own))
                .cloned()
                .collect();
            if identity.audiences.is_empty() {
                return Err(invalid_token());
            }
        }
        Ok(identity)
    }

    /// Tries each token authenticator in turn. If none accepts the token, returns the first
    /// rejection.
    async fn authenticate_token(
        &self,
        token: &str,
        audiences: &[Str],
    ) -> Result<TokenIdentity, Rejected> {
        let mut first_rejection = None;
        for authenticator in &self.tokens {
            match authenticator.authenticate(token, audiences).await {
                Ok(Some(identity)) => return Ok(identity),
                Ok(None) => {}
                Err(rejection) => first_rejection = first_rejection.or(Some(rejection)),
            }
        }
        Err(first_rejection.unwrap_or_else(invalid_token))
    }
}

fn invalid_token() -> Rejected {
    Rejected::because("invalid bearer token")
}

/// Extracts the token from an `Authorization: Bearer` header.
fn bearer_token(headers: &HeaderMap) -> Result<Option<Cow<'_, str>>, Rejected> {
    let header = headers
        .get(AUTHORIZATION)
        .map_or(&[][..], HeaderValue::as_bytes);
    let mut words = header.trim_ascii().split(|&byte| byte == b' ');
    let is_bearer = words
        .next()
        .is_some_and(|scheme| scheme.eq_ignore_ascii_case(b"bearer"));
    let token = words.next().unwrap_or_default();
    if !is_bearer || token.is_empty() {
        return Ok(None);
    }
    let token = str::from_utf8(token).map_err(|_| invalid_token())?;
    Ok(Some(token.into()))
}

/// Extracts a token from the offered WebSocket subprotocols. Browsers send it there, because they
/// cannot set headers on a WebSocket.
fn websocket_token(headers: &HeaderMap) -> Result<Option<Cow<'_, str>>, Rejected> {
    let is_websocket = headers
        .get(UPGRADE)
        .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"));
    if !is_websocket {
        return Ok(None);
    }
    let lines = headers
        .get_all(SEC_WEBSOCKET_PROTOCOL)
        .into_iter()
        .filter_map(|line| line.to_str().ok());
    let protocols: Vec<_> = lines
        .flat_map(|line| line.split(','))
        .map(str::trim)
        .collect();
    let tokens: Vec<_> = protocols
        .iter()
        .filter_map(|protocol| protocol.strip_prefix(TOKEN_PROTOCOL))
        .collect();
    match tokens[..] {
        [] => Ok(None),
        [token] if protocols.len() > 1 => {
            let bytes = BASE64_URL_SAFE_NO_PAD
                .decode(token)
                .map_err(|_| invalid_token())?;
            let token = String::from_utf8(bytes).map_err(|_| invalid_token())?;
            Ok(Some(token.into()))
        }
        _ => Err(Rejected::because(
            "a WebSocket must offer one token, and a protocol beside it",
        )),
    }
}

#[cfg(test)]
mod tests;
