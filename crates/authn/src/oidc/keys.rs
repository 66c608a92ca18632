//! Fetches and caches an OIDC issuer's public keys (its JWKS), through its discovery document. Keys
//! are fetched only when a token needs them.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use skeg_egress::{Limits, Web};
use skeg_object::{Value, json};
use tokio::time::Instant;

use super::signature::Signed;

const LIMITS: Limits = Limits {
    time: Duration::from_secs(10),
    answer_size: 1 << 20,
};
/// The least time between fetches, so that forged tokens cannot be used to flood the issuer.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// When the keys are older than this, the next token starts a fetch in the background, so that a
/// withdrawn key stops being accepted.
const MAX_AGE: Duration = Duration::from_secs(600);

/// The cached keys of one issuer.
pub(super) struct KeySet {
    issuer: String,
    discovery_url: String,
    web: Web,
    state: Mutex<State>,
    /// Locked during a fetch. It holds the start time and the outcome of the last completed one.
    turn: tokio::sync::Mutex<Option<(Instant, Result<(), String>)>>,
}

#[derive(Default)]
struct State {
    /// The JSON Web Keys from the last successful fetch.
    keys: Arc<[Value]>,
    last_start: Option<Instant>,
}

impl KeySet {
    pub(super) fn new(issuer: String, discovery_url: String, web: Web) -> Self {
        Self {
            issuer,
            discovery_url,
            web,
            state: Mutex::default(),
            turn: Default::default(),
        }
    }

    /// Verifies a token's signature. If no cached key has signed it, the keys are fetched first;
    /// otherwise this never waits.
    pub(super) async fn verify(self: &Arc<Self>, token: &Signed<'_>) -> Result<(), String> {
        let arrival = Instant::now();
        if self.has_signed(token) {
            // Taking the time out means that only one token starts the background fetch.
            if self
                .state
                .lock()
                .last_start
                .take_if(|start| start.elapsed() > MAX_AGE)
                .is_some()
            {
                let keys = self.clone();
                tokio::spawn(async move { keys.refresh(arrival, || false).await });
            }
            return Ok(());
        }
        self.refresh(arrival, || self.has_signed(token)).await?;
        self.has_signed(token)
            .then_some(())
            .ok_or_else(|| "the token is not signed by a key of its issuer".to_owned())
    }

    fn has_signed(&self, token: &Signed<'_>) -> bool {
        let keys = self.state.lock().keys.clone();
        keys.iter().any(|key| token.is_signed_by(key))
    }

    /// Fetches the keys for a token that came at `arrival`. All tokens that arrived before a fetch
    /// started share its outcome.
    async fn refresh(
        &self,
        arrival: Instant,
        is_needless: impl Fn() -> bool,
    ) -> Result<(), String> {
        let mut turn = self.turn.lock().await;
        match &*turn {
            Some((start, outcome)) if *start >= arrival => return outcome.clone(),
            _ if is_needless() => return Ok(()),
            _ => {}
        }
        let earliest = self
            .state
            .lock()
            .last_start
            .map_or(arrival, |start| start + MIN_INTERVAL);
        tokio::time::sleep_until(earliest).await;
        let start = *self.state.lock().last_start.insert(Instant::now());
        let outcome = self
            .fetch()
            .await
            .map(|keys| self.state.lock().keys = keys)
            .map_err(|error| {
                tracing::warn!(issuer = ?self.issuer, ?error, "cannot fetch an issuer's keys");
                format!("cannot fetch the issuer's keys: {error}")
            });
        turn.insert((start, outcome)).1.clone()
    }

    async fn fetch(&self) -> Result<Arc<[Value]>, String> {
        let discovery = self.document(&self.discovery_url).await?;
        if discovery["issuer"] != self.issuer.as_str() {
            return Err(format!(
                "{} names another issuer: {}",
                self.discovery_url, discovery["issuer"]
            ));
        }
        let url = discovery["jwks_uri"].text();
        self.document(url).await?["keys"]
            .as_list()
            .map(Arc::from)
            .ok_or_else(|| format!("{url} has no keys"))
    }

    async fn document(&self, url: &str) -> Result<Value, String> {
        let body = self
            .web
            .get(url, LIMITS)
            .await
            .map_err(|error| format!("{url}: {error}"))?;
        json::parse(&body).map_err(|error| format!("{url}: {error}"))
    }
}
