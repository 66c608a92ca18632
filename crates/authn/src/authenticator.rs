//! From a request's credentials to its user.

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
use tokio::sync::Notify;

use crate::client_certificate::Role;
use crate::{ClientCas, FrontProxy, Peer, Rejected};

/// How the name of the WebSocket protocol starts that holds a token.
pub const TOKEN_PROTOCOL: &str = "base64url.bearer.authorization.k8s.io.";

/// One kind of bearer token.
#[async_trait]
pub trait TokenAuthenticator: Send + Sync {
    /// `None` means that the token is not of this kind. A token that names audiences must name one
    /// of `audiences`.
    async fn authenticate(
        &self,
        token: &str,
        audiences: &[Str],
    ) -> Result<Option<TokenIdentity>, Rejected>;
}

/// What a valid token stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenIdentity {
    user: Arc<User>,
    audiences: Vec<Str>,
}

impl TokenIdentity {
    /// `audiences` are those asked for that the token names. A token that names none is for the API
    /// server alone.
    pub fn new(user: User, audiences: Vec<Str>) -> Self {
        Self {
            user: Arc::new(authenticated(user)),
            audiences,
        }
    }

    pub fn user(&self) -> &User {
        &self.user
    }

    pub fn audiences(&self) -> &[Str] {
        &self.audiences
    }
}

/// Where a request without credentials is let in, as `system:anonymous`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Anonymous {
    Anywhere,
    /// At exactly these paths, which may be none.
    At(Vec<String>),
}

/// Every way to authenticate, in upstream's order.
pub struct Authenticator {
    pub front_proxy: FrontProxy,
    pub client_cas: Reloading<ClientCas>,
    /// Told when the authorities of either are read again.
    pub reloads: Arc<Notify>,
    pub tokens: Vec<Box<dyn TokenAuthenticator>>,
    pub anonymous: Anonymous,
    /// The API server's own.
    pub audiences: Vec<Str>,
}

impl Authenticator {
    /// The authorities whose certificates a client may show.
    pub fn authorities(&self) -> Vec<DistinguishedName> {
        [
            &self.client_cas.current().subjects[..],
            &self.front_proxy.authorities.current().subjects,
        ]
        .concat()
    }

    /// The first valid credential wins. Only a request with none, valid or not, is anonymous.
    pub async fn authenticate(&self, peer: &Peer, request: &Parts) -> Result<Arc<User>, Rejected> {
        let mut rejection = None;
        let mut note = |outcome: Result<Option<Arc<User>>, Rejected>| {
            outcome.unwrap_or_else(|why| {
                rejection.get_or_insert(why);
                None
            })
        };
        // A certificate without a common name stands for nobody.
        let certified = || {
            Ok(peer
                .user(Role::Client, &self.client_cas)?
                .filter(|user| !user.name.is_empty()))
        };
        if let Some(user) = note(self.proxied(peer, &request.headers)).or_else(|| note(certified()))
        {
            return Ok(user);
        }
        for find in [bearer_token, websocket_token] {
            let user = match find(&request.headers) {
                Ok(Some(token)) => self
                    .identify(&token, &self.audiences)
                    .await
                    .map(|identity| Some(identity.user)),
                other => other.map(|_| None),
            };
            if let Some(user) = note(user) {
                return Ok(user);
            }
        }
        match (rejection, &self.anonymous) {
            (Some(rejection), _) => Err(rejection),
            (None, Anonymous::At(paths))
                if !paths.iter().any(|path| path == request.uri.path()) =>
            {
                Err(Rejected::because("the request has no credentials"))
            }
            (None, _) => Ok(Arc::new(User::new(ANONYMOUS, &[UNAUTHENTICATED]))),
        }
    }

    fn proxied(&self, peer: &Peer, headers: &HeaderMap) -> Result<Option<Arc<User>>, Rejected> {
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

    /// Answers a TokenReview. No `audiences` means the API server's own.
    pub async fn review(&self, token: &str, audiences: &[Str]) -> Result<TokenIdentity, Rejected> {
        let audiences = if audiences.is_empty() {
            &self.audiences
        } else {
            audiences
        };
        let mut identity = self.identify(token, audiences).await?;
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

    async fn identify(&self, token: &str, audiences: &[Str]) -> Result<TokenIdentity, Rejected> {
        let mut first_rejection = None;
        for kind in &self.tokens {
            match kind.authenticate(token, audiences).await {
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

fn bearer_token(headers: &HeaderMap) -> Result<Option<Cow<'_, str>>, Rejected> {
    let header = headers
        .get(AUTHORIZATION)
        .map_or(&[][..], HeaderValue::as_bytes);
    let mut words = header.trim_ascii().split(|&byte| byte == b' ');
    let is_bearer = words
        .next()
        .is_some_and(|scheme| scheme.eq_ignore_ascii_case(b"bearer"));
    let token = words.next().filter(|token| is_bearer && !token.is_empty());
    token
        .map(|token| {
            str::from_utf8(token)
                .map(Cow::from)
                .map_err(|_| invalid_token())
        })
        .transpose()
}

/// A browser cannot set headers on a WebSocket, and so offers its token as one more protocol.
fn websocket_token(headers: &HeaderMap) -> Result<Option<Cow<'_, str>>, Rejected> {
    if !headers
        .get(UPGRADE)
        .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
    {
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
    match protocols
        .iter()
        .filter_map(|protocol| protocol.strip_prefix(TOKEN_PROTOCOL))
        .collect::<Vec<_>>()[..]
    {
        [] => Ok(None),
        [token] if protocols.len() > 1 => {
            let token = BASE64_URL_SAFE_NO_PAD
                .decode(token)
                .ok()
                .and_then(|token| String::from_utf8(token).ok());
            Ok(Some(token.ok_or_else(invalid_token)?.into()))
        }
        _ => Err(Rejected::because(
            "a WebSocket must offer one token, and a protocol beside it",
        )),
    }
}

#[cfg(test)]
mod tests;
