//! Leader election by Lease, with client-go's fields and times, so that either can take over from
//! the other.
//!
//! Clocks need not agree: a lease has run out when a candidate has seen it unchanged for its
//! duration.

mod term;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::time::Duration;

use skeg_object::{Time, Value, value};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use self::term::Term;
use crate::resources::LEASES;
use crate::{Client, Connection, Identity, Key, Operation, Result, unless_gone};

const LEASE_SECONDS: i64 = 15;
/// How long a leader writes after it has asked for a renewal. The rest of the lease is for writes
/// on their way.
const TENURE: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// For a request that is no renewal.
const PATIENCE: Duration = Duration::from_secs(3);

/// One candidate for one lease in `kube-system`.
pub struct Election {
    connection: Connection,
    client: Client,
    key: Key,
    candidate: String,
}

impl Election {
    /// `place` tells people where the candidate runs.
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

    /// Calls `lead` at the start of each term, with a connection that works only during that term.
    /// Its tasks end with the term. When `stop` completes, they end too, and then the lease is
    /// released.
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
        // A lease that cannot be released runs out.
        drop(timeout(PATIENCE, self.release()).await);
    }

    async fn serve(
        &self,
        lead: &mut impl FnMut(&Connection, &mut JoinSet<()>),
        tasks: &mut JoinSet<()>,
    ) -> Infallible {
        loop {
            let term = Term::until(self.acquire().await + TENURE);
            tracing::info!(lease = %self.key, "leading");
            lead(&term.confine(&self.connection), tasks);
            while let Ok(Some(asked)) = timeout_at(term.end(), self.renew()).await {
                term.extend(asked + TENURE);
            }
            drop(term);
            tasks.shutdown().await;
            tracing::warn!(lease = %self.key, "no longer leading, as the lease could not be renewed");
        }
    }

    /// Waits to become the holder. Returns when that was asked for.
    async fn acquire(&self) -> Instant {
        let mut seen = (Value::Null, Instant::now());
        loop {
            let asked = Instant::now();
            match timeout(PATIENCE, self.try_acquire(&mut seen)).await {
                Ok(Ok(true)) => return asked,
                Ok(Err(error)) => {
                    tracing::debug!(lease = %self.key, error = ?error.message, "cannot take the lease")
                }
                _ => {}
            }
            sleep_until(asked + LOOK_EVERY).await;
        }
    }

    /// `seen` is the lease's last known spec, and when that was first seen.
    async fn try_acquire(&self, seen: &mut (Value, Instant)) -> Result<bool> {
        let Some(mut lease) = self.read().await? else {
            let mut lease = value!({"metadata": {"namespace": (&self.key.namespace), "name": (&self.key.name)}});
            self.sign(&mut lease, 0);
            return self.client.create(LEASES, lease).await.map(|_| true);
        };
        let spec = &lease["spec"];
        if *spec != seen.0 {
            *seen = (spec.clone(), Instant::now());
        }
        let duration = Duration::from_secs(
            spec["leaseDurationSeconds"]
                .as_int()
                .unwrap_or(0)
                .unsigned_abs(),
        );
        let is_mine = self.holds(&lease);
        if !is_mine && !spec["holderIdentity"].text().is_empty() && seen.1.elapsed() < duration {
            return Ok(false);
        }
        let transitions = spec["leaseTransitions"].as_int().unwrap_or(0) + i64::from(!is_mine);
        self.sign(&mut lease, transitions);
        self.client.update(LEASES, lease).await.map(|_| true)
    }

    fn sign(&self, lease: &mut Value, transitions: i64) {
        let spec = lease.entry("spec");
        let now = Time::now().to_micro_string();
        spec.set("holderIdentity", self.candidate.as_str());
        spec.set("leaseDurationSeconds", LEASE_SECONDS);
        spec.set("leaseTransitions", transitions);
        spec.set("acquireTime", now.as_str());
        spec.set("renewTime", now.as_str());
    }

    /// Returns when the next renewal that succeeds was asked for, or `None` if the lease is no
    /// longer held.
    async fn renew(&self) -> Option<Instant> {
        loop {
            sleep(RENEW_EVERY).await;
            let asked = Instant::now();
            match self
                .edit_own(|spec| spec.set("renewTime", Time::now().to_micro_string()))
                .await
            {
                Ok(is_held) => return is_held.then_some(asked),
                Err(error) => {
                    tracing::debug!(lease = %self.key, error = ?error.message, "cannot renew the lease")
                }
            }
        }
    }

    async fn release(&self) {
        let vacate = |spec: &mut Value| {
            spec.set("holderIdentity", "");
            spec.set("leaseDurationSeconds", 1);
        };
        // A renewal that was given up may still have been on its way.
        while self
            .edit_own(vacate)
            .await
            .is_err_and(|error| error.code == 409)
        {}
    }

    /// False if the lease is not this candidate's.
    async fn edit_own(&self, edit: impl Fn(&mut Value)) -> Result<bool> {
        let Some(mut lease) = self.read().await?.filter(|lease| self.holds(lease)) else {
            return Ok(false);
        };
        edit(lease.entry("spec"));
        self.client.update(LEASES, lease).await.map(|_| true)
    }

    fn holds(&self, lease: &Value) -> bool {
        lease["spec"]["holderIdentity"].text() == self.candidate
    }

    async fn read(&self) -> Result<Option<Value>> {
        unless_gone(
            self.client
                .send(LEASES, &self.key, "", Operation::Get)
                .await,
        )
    }
}
