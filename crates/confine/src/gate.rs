//! Decides which servers a confined command may reach: web servers that are not Kubernetes.
//!
//! A script may bring a kubeconfig that Skeg has never seen, and a cluster may have several names.
//! So the gate asks each new server for `/version`, without a credential. An API server puts an
//! `Audit-Id` on every answer, even on a refusal.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::header::{HOST, USER_AGENT};
use http::{Request, Response, StatusCode};
use http_body_util::Empty;
use hyper::body::Incoming;
use parking_lot::Mutex;
use skeg_egress::{EgressError, HostPort, Relay, Security, body_of};
use tokio::sync::OnceCell;

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a connection is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The server is that of a Kubernetes cluster, or a proxy that leads to one.
    Cluster,
    /// The server did not answer as a web server does, for this reason.
    Unidentified(String),
    /// The server is on another machine, and only this one may be reached.
    Remote,
}

/// On which machines a confined program may reach web servers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// On any, so that a command can fetch charts.
    Anywhere,
    /// On this one. An operator would carry a rehearsed change out to real pods and cloud accounts.
    ThisMachine,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("it leads to another cluster than the copy"),
            Self::Unidentified(why) => write!(f, "it does not answer as a web server: {why}"),
            Self::Remote => f.write_str("an operator may reach no other machine"),
        }
    }
}

impl From<EgressError> for Obstacle {
    fn from(error: EgressError) -> Self {
        Self::Unidentified(error.to_string())
    }
}

/// Decided once for each server, however many connections ask at the same time.
type Verdict = Arc<OnceCell<Result<(), Obstacle>>>;

pub(crate) struct Gate {
    pub relay: Relay,
    copy: HostPort,
    closed: Vec<HostPort>,
    reach: Reach,
    verdicts: Mutex<BTreeMap<HostPort, Verdict>>,
}

impl Gate {
    pub(crate) fn new(copy: SocketAddr, closed: Vec<HostPort>, reach: Reach) -> Self {
        Self {
            relay: Relay::default(),
            copy: copy.into(),
            closed,
            reach,
            verdicts: Mutex::default(),
        }
    }

    pub(crate) async fn admit(&self, server: &HostPort) -> Result<(), Obstacle> {
        if *server == self.copy {
            return Ok(());
        }
        let verdict = self
            .verdicts
            .lock()
            .entry(server.clone())
            .or_default()
            .clone();
        verdict.get_or_init(|| self.judge(server)).await.clone()
    }

    /// The servers that were refused so far.
    pub(crate) fn blocked(&self) -> Vec<(HostPort, Obstacle)> {
        let verdicts = self.verdicts.lock();
        let blocked = verdicts
            .iter()
            .filter_map(|(server, verdict)| Some((server.clone(), verdict.get()?.clone().err()?)));
        blocked.collect()
    }

    async fn judge(&self, server: &HostPort) -> Result<(), Obstacle> {
        if self.closed.iter().any(|closed| closed.is_same_as(server)) {
            return Err(Obstacle::Cluster);
        }
        if self.reach == Reach::ThisMachine && !server.is_local() {
            return Err(Obstacle::Remote);
        }
        let answer = match self.probe(server, Security::Unverified).await {
            Ok(answer) => answer,
            Err(error) => match self.probe(server, Security::Plain).await {
                // A 400 is what a server that wants TLS says to plain HTTP, so it tells nothing.
                Ok(answer) if answer.status() != StatusCode::BAD_REQUEST => answer,
                _ => return Err(error.into()),
            },
        };
        if answer.headers().contains_key("Audit-Id") {
            return Err(Obstacle::Cluster);
        }
        Ok(())
    }

    async fn probe(
        &self,
        server: &HostPort,
        security: Security,
    ) -> Result<Response<Incoming>, EgressError> {
        let request = Request::get("/version")
            .header(HOST, server.to_string())
            .header(USER_AGENT, "skeg")
            .body(body_of(Empty::new()))?;
        let answer = self.relay.send(server, security, request);
        let answer = tokio::time::timeout(PROBE_TIMEOUT, answer).await;
        answer.map_err(|_| EgressError::Timeout(PROBE_TIMEOUT))?
    }
}
