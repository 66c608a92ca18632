//! Coordinated leader election: the API server chooses the holder of a Lease from among its
//! LeaseCandidates, so that the oldest version of a component leads during an upgrade.
//!
//! An election pings each candidate, and chooses from those that answer. A holder is never removed.
//! If there is a better one, the Lease names that as `preferredHolder`, and the holder steps down.

use std::collections::HashMap;

use parking_lot::Mutex;
use skeg_client::resources::{LEASE_CANDIDATES, LEASES};
use skeg_client::{Client, Connection, Identity, Informer, Key, Resource, Result};
use skeg_kinds::semver::Version;
use skeg_object::{Time, User, Value, value};
use skeg_runtime::{Action, Clock, Controller};
use skeg_schema::api::coordination::v1::{Lease, LeaseMut};
use skeg_schema::api::coordination::v1beta1::{
    LeaseCandidate, LeaseCandidateMut, LeaseCandidateSpec,
};

/// The only strategy that the API server carries out. For another, it just creates the Lease.
const OLDEST_EMULATION_VERSION: &str = "OldestEmulationVersion";
/// How long the candidates have to answer a ping.
const ELECTION_SECONDS: i64 = 5;
/// How long a new holder has to start renewing its Lease.
const LEASE_SECONDS: i64 = 5;
/// A candidate that has not renewed itself for this long takes no part in elections.
const CANDIDATE_SECONDS: i64 = 30 * 60;
/// Upstream looks for expired candidates once an hour, so a new one has time to renew itself.
const SWEEP_SECONDS: i64 = 60 * 60;

struct Elections {
    client: Client,
    resource: Resource,
    candidates: Informer,
    leases: Informer,
    /// When the candidates were pinged, for each Lease whose election is under way.
    pings: Mutex<HashMap<Key, Time>>,
}

/// Runs the elections until it is dropped. It does nothing unless LeaseCandidates are served.
pub(crate) async fn run(connection: Connection) {
    let served = connection.served_as(LEASE_CANDIDATES.group(), &LEASE_CANDIDATES.plural);
    let Ok(Some(served)) = served.await else {
        return std::future::pending().await;
    };
    let elections = Elections {
        client: connection.client(Identity {
            user: User::new("system:apiserver", &[User::MASTERS]),
            field_manager: "kube-apiserver",
        }),
        candidates: connection.informer(&served.resource),
        leases: connection.informer(LEASES),
        resource: served.resource,
        pings: Mutex::default(),
    };
    let elect = Controller::new("leader_election_controller")
        .watch_with(&elections.candidates, |change| {
            let candidate = change.entry().tree();
            let lease = spec_of(&candidate).lease_name().get();
            vec![Key::new(candidate.namespace(), lease)]
        })
        .watch(&elections.leases)
        .run(|lease| elections.reconcile(lease));
    let collect = Controller::new("leasecandidate_gc")
        .watch(&elections.candidates)
        .run(|candidate| elections.delete_if_expired(candidate));
    tokio::join!(elect, collect);
}

fn spec_of(candidate: &Value) -> LeaseCandidateSpec<'_> {
    LeaseCandidate::of(candidate).spec()
}

impl Elections {
    async fn reconcile(&self, key: Key) -> Result<Action> {
        let now = Clock::now();
        let mut candidates = self.candidates_for(&key, now);
        let lease = self.leases.get(&key).map(|lease| lease.tree());
        let held_until = lease.as_ref().and_then(end_of).filter(|end| *end > now);
        let at_expiry = held_until.map_or(Action::await_change(), Action::requeue_at);
        let Some(favourite) = best(&candidates) else {
            self.pings.lock().remove(&key);
            return Ok(Action::await_change());
        };
        if held_until.is_some()
            && lease
                .as_ref()
                .is_some_and(|lease| is_settled(lease, favourite))
        {
            self.pings.lock().remove(&key);
            return Ok(at_expiry);
        }

        let earlier_ping = self.pings.lock().get(&key).copied();
        let Some(pinged) = earlier_ping else {
            self.ping(candidates, now).await?;
            self.pings.lock().insert(key, now);
            return Ok(Action::requeue_at(now.plus_seconds(ELECTION_SECONDS)));
        };
        let asked = candidates.len();
        candidates.retain(|candidate| has_answered(candidate, pinged));
        let deadline = pinged.plus_seconds(ELECTION_SECONDS);
        if candidates.len() < asked && now < deadline {
            return Ok(Action::requeue_at(deadline));
        }
        self.pings.lock().remove(&key);
        if let Some(winner) = best(&candidates) {
            let strategy = strategy_of(&candidates);
            self.appoint(&key, lease, winner.name(), strategy).await?;
        }
        // A better candidate that did not answer is asked again.
        Ok(Action::requeue_at(now.plus_seconds(ELECTION_SECONDS)))
    }

    /// The candidates for a Lease that have not expired.
    fn candidates_for(&self, lease: &Key, now: Time) -> Vec<Value> {
        let all = self.candidates.in_namespace(&lease.namespace);
        let mut candidates = Vec::from_iter(all.iter().map(|candidate| candidate.tree()));
        candidates.retain(|candidate| {
            spec_of(candidate).lease_name() == lease.name.as_str()
                && expiry_of(candidate).is_some_and(|expiry| expiry > now)
        });
        candidates
    }

    async fn ping(&self, candidates: Vec<Value>, now: Time) -> Result<()> {
        for mut candidate in candidates {
            let mut view = LeaseCandidateMut::of(&mut candidate);
            view.spec().ping_time().set(now.to_micro_string());
            self.client.update(&self.resource, candidate).await?;
        }
        Ok(())
    }

    /// Gives a free Lease to `winner`, or asks the holder of another to make way.
    async fn appoint(
        &self,
        key: &Key,
        stored: Option<Value>,
        winner: &str,
        strategy: &str,
    ) -> Result<()> {
        let now = Clock::now();
        let blank = || value!({"metadata": {"namespace": (&key.namespace), "name": (&key.name)}});
        let mut lease = stored.clone().unwrap_or_else(blank);
        let is_free = end_of(&lease).is_none_or(|end| end <= now);
        let is_holder = Lease::of(&lease).spec().holder_identity() == winner;
        let mut view = LeaseMut::of(&mut lease);
        view.spec().strategy().set(strategy);
        if strategy == OLDEST_EMULATION_VERSION && is_free {
            view.spec().holder_identity().set(winner);
            view.spec().preferred_holder().clear();
            view.spec().lease_duration_seconds().set(LEASE_SECONDS);
            view.spec().renew_time().set(now.to_micro_string());
            view.spec().acquire_time().clear();
        } else if strategy == OLDEST_EMULATION_VERSION && is_holder {
            view.spec().preferred_holder().clear();
        } else if strategy == OLDEST_EMULATION_VERSION {
            view.spec().preferred_holder().set(winner);
        }
        match stored {
            None => self.client.create(LEASES, lease).await?,
            Some(_) => self.client.update(LEASES, lease).await?,
        };
        Ok(())
    }

    async fn delete_if_expired(&self, key: Key) -> Result<Action> {
        let Some(candidate) = self.candidates.get(&key) else {
            return Ok(Action::await_change());
        };
        match deletion_time(&candidate.tree()) {
            Some(time) if time > Clock::now() => return Ok(Action::requeue_at(time)),
            Some(_) => self.client.delete(&self.resource, &candidate).await?,
            None => {}
        }
        Ok(Action::await_change())
    }
}

/// When a Lease becomes free unless it is renewed. One without a holder is free already.
pub(crate) fn end_of(lease: &Value) -> Option<Time> {
    let spec = Lease::of(lease).spec();
    let renewed = spec.renew_time().opt()?;
    let end = renewed.plus_seconds(spec.lease_duration_seconds().opt()?);
    (!spec.holder_identity().is_empty()).then_some(end)
}

/// Whether a Lease that is held needs no election.
fn is_settled(lease: &Value, favourite: &Value) -> bool {
    let spec = Lease::of(lease).spec();
    spec.holder_identity() == favourite.name()
        || spec.preferred_holder() == favourite.name()
        || spec
            .strategy()
            .opt()
            .is_some_and(|strategy| strategy != OLDEST_EMULATION_VERSION)
}

fn expiry_of(candidate: &Value) -> Option<Time> {
    let renewed = spec_of(candidate).renew_time().opt()?;
    Some(renewed.plus_seconds(CANDIDATE_SECONDS))
}

fn deletion_time(candidate: &Value) -> Option<Time> {
    let metadata = LeaseCandidate::of(candidate).metadata();
    let first_sweep = metadata
        .creation_timestamp()
        .opt()?
        .plus_seconds(SWEEP_SECONDS);
    Some(expiry_of(candidate)?.max(first_sweep))
}

fn has_answered(candidate: &Value, pinged: Time) -> bool {
    let renewed = spec_of(candidate).renew_time().opt();
    // A candidate's clock may be a little behind.
    renewed.is_some_and(|renewed| renewed.plus_seconds(ELECTION_SECONDS) > pinged)
}

/// The candidate with the oldest emulation version, then binary version, then creation.
fn best(candidates: &[Value]) -> Option<&Value> {
    candidates.iter().min_by_key(|&candidate| {
        let spec = spec_of(candidate);
        let created = LeaseCandidate::of(candidate)
            .metadata()
            .creation_timestamp();
        (
            rank(spec.emulation_version().get()),
            rank(spec.binary_version().get()),
            created.opt(),
            candidate.name(),
        )
    })
}

/// Where candidates disagree on the strategy, the newest binary knows best.
fn strategy_of(candidates: &[Value]) -> &str {
    let specs = candidates.iter().map(spec_of);
    let newest = specs.max_by_key(|spec| rank(spec.binary_version().get()));
    newest.map_or(OLDEST_EMULATION_VERSION, |spec| spec.strategy().get())
}

fn rank(version: &str) -> Version<'_> {
    Version::parse(version).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_candidate_is_deleted_half_an_hour_after_its_renewal_but_not_in_its_first_hour() {
        let deleted_at = |renewed: &str| {
            let candidate = value!({
                "metadata": {"creationTimestamp": "2026-01-01T10:00:00Z"},
                "spec": {"renewTime": (format!("2026-01-01T{renewed}:00.000000Z"))},
            });
            deletion_time(&candidate).unwrap().to_string()
        };
        assert_eq!(deleted_at("08:00"), "2026-01-01T11:00:00Z");
        assert_eq!(deleted_at("12:00"), "2026-01-01T12:30:00Z");
    }
}
