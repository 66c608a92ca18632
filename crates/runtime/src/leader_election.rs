//! Leader election by Lease. It uses client-go's fields and durations, so Skeg and an upstream
//! component can take over from each other.
//!
//! The clocks of the candidates need not agree. A Lease has expired when a candidate has seen it
//! unchanged for its `leaseDurationSeconds`.

mod term;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::time::Duration;

use skeg_client::resources::LEASES;
use skeg_client::{Client, Connection, Identity, Key, Operation, Result, unless_gone};
use skeg_object::{Value, value};
use skeg_schema::View;
use skeg_schema::api::coordination::v1::Lease;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use self::term::Term;
use crate::Clock;

const LEASE_DURATION_SECONDS: i64 = 15;
/// How long a leader may write after it has sent a renewal. The rest of the Lease's duration is
/// left for writes that are still on their way.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_PERIOD: Duration = Duration::from_secs(2);
/// How often a candidate that is not the leader reads the Lease.
const RETRY_PERIOD: Duration = Duration::from_secs(1);
/// The timeout for acquiring or releasing the Lease.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

/// One candidate for one Lease in `kube-system`.
pub struct LeaderElector {
    connection: Connection,
    client: Client,
    key: Key,
    /// This candidate's `holderIdentity`.
    candidate: String,
}

/// The Lease's spec as a candidate last read it, and since when it has been like that.
struct Observed {
    spec: Value,
    since: Instant,
}

impl LeaderElector {
    /// A candidate for the Lease named `lease`. `place` starts its `holderIdentity`, and tells
    /// people where it runs.
    pub fn new(connection: &Connection, identity: Identity, lease: &str, place: &str) -> Self {
        let key = Key::new("kube-system", lease);
        let candidate = format!("{place}_{}", skeg_audit::new_id());
        Self {
            connection: connection.clone(),
            client: connection.client(identity),
            key,
            candidate,
        }
    }

    /// Calls `lead` at the start of each term as leader, with a connection that works only during
    /// that term. The tasks that `lead` spawns are aborted when the term ends. When `stop`
    /// completes, they are aborted too, and the Lease is then released.
    pub async fn run(
        self,
        mut lead: impl FnMut(&Connection, &mut JoinSet<()>),
        stop: impl Future<Output = ()>,
    ) {
        let mut tasks = JoinSet::new();
        let mut election = self.connection.supervisor().task("leader-election");
        let serve = async {
            loop {
                if let Some(never) = election.attempt(self.serve(&mut lead, &mut tasks)).await {
                    break never;
                }
                // The panic has ended the term, if there was one.
                tasks.shutdown().await;
            }
        };
        tokio::select! {
            never = serve => match never {},
            () = stop => tasks.shutdown().await,
        }
        if timeout(REQUEST_TIMEOUT, self.release()).await.is_err() {
            tracing::debug!(lease = %self.key, "cannot release the lease, which will expire");
        }
    }

    async fn serve(
        &self,
        lead: &mut impl FnMut(&Connection, &mut JoinSet<()>),
        tasks: &mut JoinSet<()>,
    ) -> Infallible {
        loop {
            let term = Term::until(self.acquire().await + RENEW_DEADLINE);
            tracing::info!(lease = %self.key, "leading");
            lead(&term.confine(&self.connection), tasks);
            while let Ok(Some(asked)) = timeout_at(term.end(), self.renew()).await {
                term.extend(asked + RENEW_DEADLINE);
            }
            drop(term);
            tasks.shutdown().await;
            let lease = &self.key;
            tracing::warn!(%lease, "no longer leading, as the lease could not be renewed");
        }
    }

    /// Waits to become the holder. Returns the time at which the successful attempt began.
    async fn acquire(&self) -> Instant {
        let mut observed = Observed {
            spec: Value::Null,
            since: Instant::now(),
        };
        loop {
            let asked = Instant::now();
            match timeout(REQUEST_TIMEOUT, self.try_acquire(&mut observed)).await {
                Ok(Ok(true)) => return asked,
                Ok(Err(error)) => {
                    let lease = &self.key;
                    tracing::debug!(%lease, error = ?error.message, "cannot take the lease");
                }
                Ok(Ok(false)) | Err(_) => {}
            }
            sleep_until(asked + RETRY_PERIOD).await;
        }
    }

    /// Returns whether this candidate now holds the Lease.
    async fn try_acquire(&self, observed: &mut Observed) -> Result<bool> {
        let Some(mut lease) = self.read().await? else {
            let Key { namespace, name } = &self.key;
            let mut lease = value!({"metadata": {"namespace": namespace, "name": name}});
            self.set_holder(&mut lease, 0);
            self.client.create(LEASES, lease).await?;
            return Ok(true);
        };
        let spec = Lease::of(&lease).spec();
        if spec.to_value() != observed.spec {
            observed.spec = spec.to_value();
            observed.since = Instant::now();
        }
        let duration = Duration::from_secs(spec.lease_duration_seconds().get().unsigned_abs());
        let is_mine = self.holds(&lease);
        let is_held_by_another = !is_mine && !spec.holder_identity().get().is_empty();
        if is_held_by_another && observed.since.elapsed() < duration {
            return Ok(false);
        }
        let transitions = spec.lease_transitions().get() + i64::from(!is_mine);
        self.set_holder(&mut lease, transitions);
        self.client.update(LEASES, lease).await?;
        Ok(true)
    }

    fn set_holder(&self, lease: &mut Value, transitions: i64) {
        let spec = lease.entry("spec");
        let now = Clock::now().to_micro_string();
        spec.set("holderIdentity", self.candidate.as_str());
        spec.set("leaseDurationSeconds", LEASE_DURATION_SECONDS);
        spec.set("leaseTransitions", transitions);
        spec.set("acquireTime", now.as_str());
        spec.set("renewTime", now.as_str());
    }

    /// Renews the Lease once, and retries after an error. Returns the time at which the successful
    /// attempt began, or `None` if this candidate no longer holds the Lease.
    async fn renew(&self) -> Option<Instant> {
        loop {
            sleep(RENEW_PERIOD).await;
            let asked = Instant::now();
            let renew = |spec: &mut Value| spec.set("renewTime", Clock::now().to_micro_string());
            match self.update_if_held(renew).await {
                Ok(is_held) => return is_held.then_some(asked),
                Err(error) => {
                    let lease = &self.key;
                    tracing::debug!(%lease, error = ?error.message, "cannot renew the lease");
                }
            }
        }
    }

    async fn release(&self) {
        let vacate = |spec: &mut Value| {
            spec.set("holderIdentity", "");
            spec.set("leaseDurationSeconds", 1);
        };
        // A conflict comes from a renewal that was cancelled but was already on its way.
        while self
            .update_if_held(vacate)
            .await
            .is_err_and(|error| error.code == 409)
        {}
    }

    /// Edits the Lease's spec. Returns false, and writes nothing, if this candidate does not hold
    /// it.
    async fn update_if_held(&self, edit: impl Fn(&mut Value)) -> Result<bool> {
        let Some(mut lease) = self.read().await?.filter(|lease| self.holds(lease)) else {
            return Ok(false);
        };
        edit(lease.entry("spec"));
        self.client.update(LEASES, lease).await.map(|_| true)
    }

    fn holds(&self, lease: &Value) -> bool {
        Lease::of(lease).spec().holder_identity().get() == self.candidate
    }

    async fn read(&self) -> Result<Option<Value>> {
        unless_gone(
            self.client
                .send(LEASES, &self.key, "", Operation::Get)
                .await,
        )
    }
}
