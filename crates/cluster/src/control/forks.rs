//! Forks: further clusters in the same process, each of which starts from a checkpoint.
//!
//! A fork has its own port, store and controllers. It shares the objects that it has not changed,
//! and the keys, with the cluster that it comes from. It stops with that one, or when it is told to.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use skeg_egress::LocalServices;
use skeg_object::{Status, Value, value};
use tempfile::TempDir;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use super::{Checkpoint, Controls, Testing};
use crate::{Cluster, Config, StartError};

const MAX_FORKS: usize = 1000;

/// What a fork takes over.
#[derive(Clone)]
pub(crate) struct Inheritance {
    /// Its first objects.
    pub start: Arc<Checkpoint>,
    pub checkpoints: BTreeMap<String, Arc<Checkpoint>>,
    pub seconds_ahead: i64,
    pub local_services: LocalServices,
    /// Makes it stop.
    stop: Arc<Notify>,
}

/// The running forks of one cluster.
#[derive(Default)]
pub(super) struct Forks {
    /// Each task stops its fork when that is due.
    tasks: Mutex<JoinSet<()>>,
    is_stopping: watch::Sender<bool>,
}

impl Forks {
    pub(super) async fn stop_all(&self) {
        self.is_stopping.send_replace(true);
        let tasks = std::mem::take(&mut *self.tasks.lock());
        tasks.join_all().await;
    }

    fn count(&self) -> usize {
        let mut tasks = self.tasks.lock();
        while tasks.try_join_next().is_some() {}
        tasks.len()
    }

    fn keep(&self, fork: Cluster, folder: TempDir, stop: Arc<Notify>) {
        let mut is_stopping = self.is_stopping.subscribe();
        self.tasks.lock().spawn(async move {
            tokio::select! {
                () = stop.notified() => {}
                _ = is_stopping.wait_for(|&is_stopping| is_stopping) => {}
            }
            stop_boxed(fork).await;
            drop(folder);
        });
    }
}

// A cluster starts and stops its forks, so these futures would otherwise contain themselves.
fn start_boxed(config: &Config) -> BoxFuture<'_, Result<Cluster, StartError>> {
    Box::pin(Cluster::start(config))
}

fn stop_boxed(fork: Cluster) -> BoxFuture<'static, ()> {
    Box::pin(fork.stop())
}

impl Controls {
    pub(super) async fn fork(&self, start: Arc<Checkpoint>) -> Result<Value, Status> {
        if self.forks.count() >= MAX_FORKS {
            let why = format!("a cluster has at most {MAX_FORKS} forks at a time; stop some first");
            return Err(Status::bad_request(why));
        }
        let parents = &self.config.data_dir;
        let folder = TempDir::with_prefix_in("fork-", parents).map_err(Status::internal)?;
        symlink(parents.join("pki"), folder.path().join("pki")).map_err(Status::internal)?;
        let stop = Arc::new(Notify::new());
        let inheritance = Inheritance {
            start,
            checkpoints: self.checkpoints.lock().clone(),
            seconds_ahead: self.registry.seconds_ahead(),
            local_services: self.local_services.clone(),
            stop: stop.clone(),
        };

        let mut config = self.config.clone();
        config.data_dir = folder.path().to_owned();
        config.serving.address.set_port(0);
        // The checkpoint has the nodes.
        config.companions.simulated_nodes = config.companions.simulated_nodes.and(Some(0));
        config.testing = Some(Testing {
            inheritance: Some(inheritance),
            ..self.testing.clone()
        });
        let fork = start_boxed(&config).await.map_err(Status::internal)?;
        let text = |path: &std::path::Path| path.display().to_string();
        let answer = value!({
            "url": (fork.url()),
            "kubeconfig": (text(fork.kubeconfig())),
            "testKubeconfig": (fork.test_kubeconfig().map(text)),
        });
        self.forks.keep(fork, folder, stop);
        Ok(answer)
    }

    /// The fork still answers this request, as a stop lets those in progress finish.
    pub(super) fn stop_fork(&self) -> Result<Value, Status> {
        let Some(inheritance) = &self.testing.inheritance else {
            return Err(Status::bad_request(
                "this cluster is no fork, and ends with its command",
            ));
        };
        inheritance.stop.notify_one();
        Ok(Value::map())
    }
}
