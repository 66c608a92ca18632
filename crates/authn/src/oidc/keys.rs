//! Fetches and caches an OIDC issuer's public keys (its JWKS), through its discovery document. Keys
//! are fetched only when a token needs them.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use skeg_egress::{EgressError, HttpsClient, Limits};
use skeg_object::{Time, Value, json};
use tokio::time::Instant;

use super::metrics::FetchHistory;
use super::signature::UnverifiedJwt;

const LIMITS: Limits = Limits {
    time: Duration::from_secs(10),
    max_response_bytes: 1 << 20,
};
/// The least time between fetches, so that forged tokens cannot be used to flood the issuer.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// When the keys are older than this, the next token starts a fetch in the background, so that a
/// withdrawn key stops being accepted.
const MAX_AGE: Duration = Duration::from_secs(600);

/// The reason why an issuer's keys could not be fetched.
#[derive(Debug, thiserror::Error)]
pub(super) enum FetchError {
    #[error("{url}: {source}")]
    Request { url: String, source: EgressError },
    #[error("{url}: {source}")]
    Parse {
        url: String,
        source: json::SyntaxError,
    },
    #[error("{url} names another issuer: {issuer}")]
    WrongIssuer { url: String, issuer: String },
    #[error("{url} has no keys")]
    NoKeys { url: String },
}

/// The reason why a token's signature was not accepted.
#[derive(Debug, thiserror::Error)]
pub(super) enum SignatureError {
    #[error("cannot fetch the issuer's keys: {0}")]
    Fetch(#[from] Arc<FetchError>),
    #[error("the token is not signed by a key of its issuer")]
    UnknownKey,
}

/// A completed fetch, whose outcome is shared by all tokens that waited for it.
struct Fetch {
    start: Instant,
    outcome: Result<(), Arc<FetchError>>,
}

/// The cached keys of one issuer.
pub(super) struct KeySet {
    issuer: String,
    discovery_url: String,
    client: HttpsClient,
    state: Mutex<State>,
    /// The last completed fetch. It is locked during a fetch, so that only one runs at a time.
    last_fetch: tokio::sync::Mutex<Option<Fetch>>,
}

#[derive(Default)]
struct State {
    /// The JSON Web Keys from the last successful fetch.
    keys: Arc<[Value]>,
    last_start: Option<Instant>,
    history: FetchHistory,
}

impl KeySet {
    pub(super) fn new(issuer: String, discovery_url: String, client: HttpsClient) -> Self {
        Self {
            issuer,
            discovery_url,
            client,
            state: Mutex::default(),
            last_fetch: Default::default(),
        }
    }

    pub(super) fn history(&self) -> FetchHistory {
        self.state.lock().history.clone()
    }

    /// Verifies a token's signature. If no cached key has signed it, the keys are fetched first;
    /// otherwise this never waits.
    pub(super) async fn verify(
        self: &Arc<Self>,
        token: &UnverifiedJwt<'_>,
    ) -> Result<(), SignatureError> {
        let arrival = Instant::now();
        if self.has_signed(token) {
            if self.claim_background_refresh() {
                let keys = self.clone();
                tokio::spawn(async move { keys.refresh(arrival, || false).await });
            }
            return Ok(());
        }
        self.refresh(arrival, || self.has_signed(token)).await?;
        if self.has_signed(token) {
            Ok(())
        } else {
            Err(SignatureError::UnknownKey)
        }
    }

    /// Whether the keys are older than [`MAX_AGE`]. Only one caller is told so, because this clears
    /// the time of the last fetch.
    fn claim_background_refresh(&self) -> bool {
        let last_start = &mut self.state.lock().last_start;
        last_start
            .take_if(|start| start.elapsed() > MAX_AGE)
            .is_some()
    }

    fn has_signed(&self, token: &UnverifiedJwt<'_>) -> bool {
        let keys = self.state.lock().keys.clone();
        keys.iter().any(|key| token.is_signed_by(key))
    }

    /// Fetches the keys for a token that came at `arrival`. All tokens that arrived before a fetch
    /// started share its outcome.
    async fn refresh(
        &self,
        arrival: Instant,
        is_needless: impl Fn() -> bool,
    ) -> Result<(), Arc<FetchError>> {
        let mut last_fetch = self.last_fetch.lock().await;
        if let Some(fetch) = &*last_fetch
            && fetch.start >= arrival
        {
            return fetch.outcome.clone();
        }
        if is_needless() {
            return Ok(());
        }
        let last_start = self.state.lock().last_start;
        let earliest = last_start.map_or(arrival, |start| start + MIN_INTERVAL);
        tokio::time::sleep_until(earliest).await;
        let start = Instant::now();
        self.state.lock().last_start = Some(start);
        let outcome = match self.fetch().await {
            Ok((keys, hash)) => {
                let mut state = self.state.lock();
                state.keys = keys;
                state.history.success = Some((Time::now(), hash));
                Ok(())
            }
            Err(error) => {
                self.state.lock().history.failure = Some(Time::now());
                tracing::warn!(
                    issuer = ?self.issuer,
                    error = ?error.to_string(),
                    "cannot fetch an issuer's keys"
                );
                Err(Arc::new(error))
            }
        };
        *last_fetch = Some(Fetch {
            start,
            outcome: outcome.clone(),
        });
        outcome
    }

    /// Returns the keys, and the hash of the document that they came in.
    async fn fetch(&self) -> Result<(Arc<[Value]>, String), FetchError> {
        let (discovery, _) = self.document(&self.discovery_url).await?;
        if discovery["issuer"] != self.issuer.as_str() {
            return Err(FetchError::WrongIssuer {
                url: self.discovery_url.clone(),
                issuer: discovery["issuer"].to_string(),
            });
        }
        let url = discovery["jwks_uri"].text();
        let (key_set, hash) = self.document(url).await?;
        match key_set["keys"].as_list() {
            Some(keys) => Ok((keys.into(), hash)),
            None => Err(FetchError::NoKeys { url: url.into() }),
        }
    }

    async fn document(&self, url: &str) -> Result<(Value, String), FetchError> {
        let response = self.client.get(url, LIMITS).await;
        let body = response.map_err(|source| FetchError::Request {
            url: url.into(),
            source,
        })?;
        let document = json::parse(&body).map_err(|source| FetchError::Parse {
            url: url.into(),
            source,
        })?;
        Ok((document, skeg_pki::pem::fingerprint(&body)))
    }
}
