//! Leader election among three candidates, on paused time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use parking_lot::Mutex;
use skeg_client::resources::{PODS, Served};
use skeg_client::{Informer, Request, Resource, Transport};
use skeg_object::{Status, User};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::*;

/// A cluster with one lease. It notes who writes anything else, and when.
#[derive(Default)]
struct Cluster {
    lease: Mutex<Option<Value>>,
    writes: Mutex<Vec<(&'static str, Instant)>>,
}

/// One candidate's way to the cluster.
struct Link {
    cluster: Arc<Cluster>,
    stalls_leases: AtomicBool,
}

#[async_trait]
impl Transport for Link {
    async fn send(&self, identity: &Identity, request: Request<'_>) -> Result<Value> {
        if request.resource != LEASES {
            self.cluster
                .writes
                .lock()
                .push((identity.field_manager, Instant::now()));
            return Ok(Value::Null);
        }
        while self.stalls_leases.load(Ordering::Relaxed) {
            sleep(seconds(1)).await;
        }
        // So that rivals read the same version.
        sleep(Duration::from_millis(1)).await;
        let mut stored = self.cluster.lease.lock();
        let version = |lease: &Value| lease["metadata"]["resourceVersion"].as_int();
        match request.operation {
            Operation::Get => stored.clone().ok_or_else(Status::no_such_resource),
            Operation::Create(mut new) | Operation::Update(mut new)
                if version(&new) == stored.as_ref().and_then(version) =>
            {
                let next = version(&new).unwrap_or(0) + 1;
                new.entry("metadata").set("resourceVersion", next);
                Ok(stored.insert(new).clone())
            }
            _ => Err(Status::new(409, "Conflict", "")),
        }
    }

    fn informer(&self, _: &Resource) -> Informer {
        Informer::empty()
    }

    async fn served(&self) -> Result<Vec<Served>> {
        Ok(Vec::new())
    }
}

struct Candidate {
    link: Arc<Link>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

impl Cluster {
    /// As a leader it writes ten times a second, from a task that outlives its term.
    fn candidate(self: &Arc<Self>, name: &'static str) -> Candidate {
        let link = Arc::new(Link {
            cluster: self.clone(),
            stalls_leases: false.into(),
        });
        let identity = Identity {
            user: User::default(),
            field_manager: name,
        };
        let election = LeaderElector::new(
            &Connection::new(link.clone()),
            identity.clone(),
            "work",
            name,
        );
        let lead = move |connection: &Connection, _: &mut JoinSet<()>| {
            let client = connection.client(identity.clone());
            tokio::spawn(async move {
                loop {
                    drop(client.create(PODS, Value::map()).await);
                    sleep(Duration::from_millis(100)).await;
                }
            });
        };
        let (stop, stopped) = oneshot::channel();
        Candidate {
            link,
            stop,
            task: tokio::spawn(election.run(lead, async { stopped.await.unwrap_or_default() })),
        }
    }

    /// Each run of writes by one candidate, with the whole seconds from `start` to its first and
    /// its last.
    fn terms(&self, start: Instant) -> Vec<(&'static str, u64, u64)> {
        let writes = self.writes.lock();
        let runs = writes.chunk_by(|a, b| a.0 == b.0 && b.1 - a.1 < seconds(1));
        runs.map(|run| {
            (
                run[0].0,
                (run[0].1 - start).as_secs(),
                (run[run.len() - 1].1 - start).as_secs(),
            )
        })
        .collect()
    }

    fn spec(&self) -> Value {
        self.lease.lock().as_ref().unwrap()["spec"].clone()
    }
}

/// `a` has led for 61 seconds, while `b` and `c` wait.
async fn settled() -> (Arc<Cluster>, Instant, [Candidate; 3]) {
    let cluster = Arc::<Cluster>::default();
    let start = Instant::now();
    let candidates = ["a", "b", "c"].map(|name| cluster.candidate(name));
    sleep(seconds(61)).await;
    assert_eq!(cluster.terms(start), [("a", 0, 60)]);
    (cluster, start, candidates)
}

#[tokio::test(start_paused = true)]
async fn when_the_leader_is_killed_one_other_takes_over_within_17_seconds() {
    let (cluster, start, [a, _b, _c]) = settled().await;
    a.task.abort();
    sleep(seconds(39)).await;
    assert!(
        matches!(cluster.terms(start)[..], [("a", 0, 60), (_, 75..=77, 99)]),
        "{:?}",
        cluster.terms(start)
    );
    assert_eq!(cluster.spec()["leaseTransitions"].as_int(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_stops_hands_over_at_once_and_a_follower_that_stops_changes_nothing() {
    let (cluster, start, [a, b, _c]) = settled().await;
    drop(b.stop);
    b.task.await.unwrap();
    assert!(cluster.spec()["holderIdentity"].text().starts_with("a_"));
    drop(a.stop);
    sleep(seconds(9)).await;
    assert!(
        matches!(
            cluster.terms(start)[..],
            [("a", 0, 60..=61), ("c", 61..=62, _)]
        ),
        "{:?}",
        cluster.terms(start)
    );
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_renew_stops_writing_before_another_starts_and_may_lead_again() {
    let (cluster, start, [a, b, c]) = settled().await;
    drop(c);
    a.link.stalls_leases.store(true, Ordering::Relaxed);
    sleep(seconds(20)).await;
    a.link.stalls_leases.store(false, Ordering::Relaxed);
    sleep(seconds(19)).await;
    drop(b);
    sleep(seconds(10)).await;
    let terms = cluster.terms(start);
    assert!(
        matches!(
            terms[..],
            [("a", 0, 70), ("b", 75..=77, 99), ("a", 100..=101, 109)]
        ),
        "{terms:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_another_has_taken_ends_the_term_and_is_waited_out_by_its_own_duration() {
    let (cluster, start, [_a, b, c]) = settled().await;
    drop((b, c));
    let taken = value!({
        "holderIdentity": "other",
        "leaseDurationSeconds": 40,
        "renewTime": "2001-01-01T00:00:00Z",
    });
    cluster.lease.lock().as_mut().unwrap().set("spec", taken);
    sleep(seconds(49)).await;
    let terms = cluster.terms(start);
    assert!(
        matches!(terms[..], [("a", 0, 62), ("a", 102..=103, 109)]),
        "{terms:?}"
    );
}
