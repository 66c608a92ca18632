//! From a request's credentials to its user.

use std::sync::Arc;

use async_trait::async_trait;
use rustls::DistinguishedName;
use rustls::pki_types::CertificateDer;
use skeg_object::{Str, Time, User};

use crate::names::{ANONYMOUS, UNAUTHENTICATED, authenticated};
use crate::{ClientCas, Peer, Rejected};

/// One kind of bearer token.
#[async_trait]
pub trait TokenAuthenticator: Send + Sync {
    /// `None` means that the token is not of this kind. A token that names audiences must name one of `audiences`.
    async fn authenticate(&self, token: &str, audiences: &[Str]) -> Result<Option<TokenIdentity>, Rejected>;
}

/// What a valid token stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenIdentity {
    user: Arc<User>,
    audiences: Vec<Str>,
}

impl TokenIdentity {
    /// `audiences` are those asked for that the token names. A token that names none is for the API server alone.
    pub fn new(user: User, audiences: Vec<Str>) -> Self {
        Self { user: Arc::new(authenticated(user)), audiences }
    }

    pub fn user(&self) -> &User {
        &self.user
    }

    pub fn audiences(&self) -> &[Str] {
        &self.audiences
    }
}

/// Every way to authenticate, in upstream's order.
pub struct Authenticator {
    client_cas: ClientCas,
    tokens: Vec<Box<dyn TokenAuthenticator>>,
    audiences: Vec<Str>,
    anonymous: Option<Arc<User>>,
}

impl Authenticator {
    /// `tokens` are tried in order. `audiences` are the API server's own.
    pub fn new(
        client_cas: ClientCas,
        tokens: Vec<Box<dyn TokenAuthenticator>>,
        audiences: Vec<Str>,
        allow_anonymous: bool,
    ) -> Self {
        let anonymous = allow_anonymous.then(|| Arc::new(User::new(ANONYMOUS, &[UNAUTHENTICATED])));
        Self { client_cas, tokens, audiences, anonymous }
    }

    /// The authorities whose certificates a client may show.
    pub fn authorities(&self) -> Vec<DistinguishedName> {
        self.client_cas.subjects.clone()
    }

    /// What the chain, perhaps empty, of a completed handshake proves.
    pub fn peer(&self, chain: &[CertificateDer<'_>]) -> Peer {
        self.client_cas.peer(chain)
    }

    /// A valid certificate wins, then a valid bearer token. Only a request with neither, valid or not, is anonymous.
    pub async fn authenticate(&self, peer: &Peer, authorization: Option<&[u8]>) -> Result<Arc<User>, Rejected> {
        let certificate = peer.user_at(Time::now());
        if let Ok(Some(user)) = certificate {
            return Ok(user);
        }
        if let Some(token) = authorization.and_then(bearer_token) {
            let token = str::from_utf8(token).map_err(|_| invalid_token())?;
            return Ok(self.identify(token, &self.audiences).await?.user);
        }
        certificate?;
        self.anonymous.clone().ok_or_else(|| Rejected::because("the request has no credentials"))
    }

    /// Answers a TokenReview. No `audiences` means the API server's own.
    pub async fn review(&self, token: &str, audiences: &[Str]) -> Result<TokenIdentity, Rejected> {
        let audiences = if audiences.is_empty() { &self.audiences } else { audiences };
        let mut identity = self.identify(token, audiences).await?;
        if identity.audiences.is_empty() && !audiences.is_empty() {
            identity.audiences = self.audiences.iter().filter(|own| audiences.contains(own)).cloned().collect();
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

fn bearer_token(header: &[u8]) -> Option<&[u8]> {
    let mut words = header.trim_ascii().split(|&byte| byte == b' ');
    let (scheme, token) = (words.next()?, words.next()?);
    (scheme.eq_ignore_ascii_case(b"bearer") && !token.is_empty()).then_some(token)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TokenFile;

    fn authenticator(allow_anonymous: bool) -> Authenticator {
        let tokens = TokenFile::parse("secret,ann,1").unwrap();
        Authenticator::new(ClientCas::default(), vec![Box::new(tokens)], vec!["api".into()], allow_anonymous)
    }

    #[tokio::test]
    async fn a_certificate_wins_then_a_token_and_bad_credentials_are_never_anonymous() {
        let valid = Peer::verified(User::new("carl", &[]), Time::now().plus_seconds(3600));
        let expired = Peer::verified(User::new("carl", &[]), Time::now().plus_seconds(-1));
        let none = Peer::default();
        for (peer, header, expected) in [
            (&valid, Some("Bearer secret"), Some("carl")),
            (&valid, Some("Bearer wrong"), Some("carl")),
            (&expired, Some("Bearer secret"), Some("ann")),
            (&expired, Some("Basic abc"), None),
            (&expired, None, None),
            (&none, Some(" bEaReR secret more"), Some("ann")),
            (&none, Some("Bearer wrong"), None),
            (&none, Some("Bearer  secret"), Some(ANONYMOUS)),
            (&none, Some("Bearer"), Some(ANONYMOUS)),
            (&none, Some("Basic secret"), Some(ANONYMOUS)),
            (&none, None, Some(ANONYMOUS)),
        ] {
            let user = authenticator(true).authenticate(peer, header.map(str::as_bytes)).await.ok();
            assert_eq!(user.as_ref().map(|user| user.name.as_str()), expected, "{header:?}");
        }
        assert!(authenticator(true).authenticate(&none, Some(b"Bearer \xff")).await.is_err());
        assert!(authenticator(false).authenticate(&none, None).await.is_err());
    }

    #[tokio::test]
    async fn a_token_without_audiences_is_only_for_the_api_server() {
        let authenticator = authenticator(true);
        assert_eq!(authenticator.review("secret", &[]).await.unwrap().audiences(), ["api"]);
        assert_eq!(authenticator.review("secret", &["vault".into(), "api".into()]).await.unwrap().audiences(), ["api"]);
        assert!(authenticator.review("secret", &["vault".into()]).await.is_err());
    }
}
