//! What a manager knows of its controllers: when they are idle, and their metrics.

use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use prometheus::TextEncoder;
use skeg_client::resources::Served;
use skeg_client::{Identity, Informer, Request, Resource, Result, Transport};
use skeg_object::{Status, Value};

use super::*;
use crate::{Action, Controller, WorkQueue};

struct NoCluster;

#[async_trait]
impl Transport for NoCluster {
    async fn send(&self, _: &Identity, _: Request<'_>) -> Result<Value> {
        Err(Status::no_such_resource())
    }

    fn informer(&self, _: &Resource) -> Informer {
        Informer::empty()
    }

    async fn served(&self) -> Result<Vec<Served>> {
        Ok(Vec::new())
    }
}

fn manager() -> Manager {
    Manager::new(Connection::new(Arc::new(NoCluster)))
}

fn start<Work: Future<Output = Result<Action>> + Send + 'static>(
    manager: &Manager,
    tasks: &mut JoinSet<()>,
    queue: &WorkQueue<usize>,
    reconcile: impl Fn(usize) -> Work + Clone + Send + 'static,
) {
    let queue = queue.clone();
    manager.spawn(tasks, "test", move || {
        Controller::with_queue("test", queue.clone()).run(reconcile.clone())
    });
}

#[tokio::test(start_paused = true)]
async fn idle_waits_for_reconciles_and_for_requeues_within_the_horizon() {
    let manager = manager();
    let mut tasks = JoinSet::new();
    let queue = WorkQueue::default();
    start(&manager, &mut tasks, &queue, async |_| {
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(Action::requeue(Duration::from_secs(10)))
    });
    let started = Instant::now();
    queue.add(1);
    for (horizon, elapsed) in [(0, 1), (9, 1), (15, 12)] {
        manager.idle(Duration::from_secs(horizon)).await;
        assert_eq!(started.elapsed().as_secs(), elapsed, "{horizon}");
    }
    tasks.shutdown().await;
    manager.idle(Duration::from_secs(3600)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn idle_never_comes_while_work_passes_between_controllers() {
    const HOPS: usize = 500;
    let manager = manager();
    let mut tasks = JoinSet::new();
    let queues = [WorkQueue::default(), WorkQueue::default()];
    let reconciles = Arc::new(AtomicUsize::new(0));
    for (own, other) in [(0, 1), (1, 0)] {
        let other = queues[other].clone();
        let reconciles = reconciles.clone();
        start(&manager, &mut tasks, &queues[own], move |hops_left| {
            reconciles.fetch_add(1, Ordering::SeqCst);
            if hops_left > 1 {
                other.add(hops_left - 1);
            }
            async { Ok(Action::await_change()) }
        });
    }
    for round in 1..=20 {
        queues[0].add(HOPS);
        manager.idle(Duration::ZERO).await;
        assert_eq!(reconciles.load(Ordering::SeqCst), round * HOPS);
    }
}

#[tokio::test(start_paused = true)]
async fn metrics_count_adds_retries_and_unfinished_work() {
    let manager = manager();
    let mut tasks = JoinSet::new();
    let queue = WorkQueue::default();
    start(&manager, &mut tasks, &queue, async |key| {
        tokio::time::sleep(Duration::from_secs(if key == 0 { 2 } else { 60 })).await;
        Err(Status::internal("no"))
    });
    for key in [0, 1, 2, 2] {
        queue.add(key);
    }
    tokio::time::sleep(Duration::from_secs(3)).await;
    queue.add(1);
    let page = TextEncoder
        .encode_to_string(&manager.metrics().collect())
        .unwrap();
    for line in [
        r#"workqueue_adds_total{name="test"} 5"#,
        r#"workqueue_depth{name="test"} 1"#,
        r#"workqueue_retries_total{name="test"} 1"#,
        r#"workqueue_queue_duration_seconds_count{name="test"} 4"#,
        r#"workqueue_work_duration_seconds_bucket{name="test",le="1"} 0"#,
        r#"workqueue_work_duration_seconds_bucket{name="test",le="10"} 1"#,
        r#"workqueue_unfinished_work_seconds{name="test"} 6.995"#,
        r#"workqueue_longest_running_processor_seconds{name="test"} 3"#,
    ] {
        assert!(page.lines().any(|found| found == line), "{line}\n{page}");
    }
}
