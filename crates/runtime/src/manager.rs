//! Starts and watches over the long-lived tasks of one cluster, as controller-runtime's manager
//! does. `skeg_cluster` makes one, and starts the API server's background tasks, the controllers,
//! the scheduler and the simulated nodes with it.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use prometheus::core::Collector;
use skeg_client::Connection;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::activity::{Activity, track};
use crate::metrics::QueueRegistry;

tokio::task_local! {
    /// Closes when the current task ends. It is unset outside of a manager's tasks.
    static LIFETIME: watch::Receiver<()>;
}

/// Supervises the tasks that it starts, collects their metrics, and knows when they are idle.
/// Clones share all of that.
#[derive(Clone)]
pub struct Manager {
    connection: Connection,
    activity: Arc<Activity>,
    queues: QueueRegistry,
}

impl Manager {
    /// A manager for tasks whose informers come from `connection`.
    pub fn new(connection: Connection) -> Self {
        Self {
            connection,
            activity: Arc::default(),
            queues: QueueRegistry::default(),
        }
    }

    /// The same manager for tasks that use another connection to the same cluster, such as one
    /// that works only while this replica is the leader.
    pub fn with_connection(&self, connection: Connection) -> Self {
        Self {
            connection,
            ..self.clone()
        }
    }

    /// The connection from which the tasks get their clients and shared informers.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Spawns the future that `start` makes into `tasks`, and makes a new one after each panic.
    /// `name` is the name of the task's health check.
    pub fn spawn<Work>(
        &self,
        tasks: &mut JoinSet<()>,
        name: &'static str,
        start: impl FnMut() -> Work + Send + 'static,
    ) where
        Work: Future<Output = ()> + Send + 'static,
    {
        let supervised = self.connection.supervisor().keep(name, start);
        let measured = self.queues.clone().scope(supervised);
        let (alive, lifetime) = watch::channel(());
        let work = LIFETIME.scope(lifetime, measured).map(|()| drop(alive));
        tasks.spawn(self.activity.clone().track(work));
    }

    /// Waits until the tasks have handled every write so far, and have no reconcile in flight and
    /// no retry or requeue that is due within `horizon` of this call.
    pub async fn idle(&self, horizon: Duration) {
        self.activity
            .idle(Instant::now() + horizon, &self.connection)
            .await;
    }

    /// The `workqueue_*` metrics of the controllers that run in this manager's tasks.
    pub fn metrics(&self) -> Box<dyn Collector> {
        Box::new(self.queues.clone())
    }
}

/// Spawns work that belongs to the current task of a manager, and is dropped when that task ends.
pub(crate) fn spawn_for_current_task(work: impl Future<Output = ()> + Send + 'static) {
    let Ok(mut lifetime) = LIFETIME.try_with(Clone::clone) else {
        tokio::spawn(work);
        return;
    };
    tokio::spawn(track(async move {
        tokio::select! {
            biased;
            _ = lifetime.changed() => {}
            () = work => {}
        }
    }));
}
