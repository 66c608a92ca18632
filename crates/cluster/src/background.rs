//! Starts the tasks that every API server runs, whether or not it is a leader.

use std::sync::Arc;

use skeg_client::Connection;
use skeg_registry::Registry;
use skeg_runtime::Manager;
use tokio::task::JoinSet;

pub(crate) struct Background {
    /// The cluster's one manager, which the companions use too.
    pub manager: Manager,
    registry: Arc<Registry>,
    tasks: JoinSet<()>,
}

impl Background {
    pub(crate) fn new(registry: &Arc<Registry>) -> Self {
        let manager = Manager::new(Connection::local(registry.clone()));
        if let Err(error) = registry
            .metrics()
            .families
            .collectors
            .register(manager.metrics())
        {
            tracing::warn!(%error, "cannot export the metrics of work queues");
        }
        Self {
            manager,
            registry: registry.clone(),
            tasks: JoinSet::new(),
        }
    }

    /// Calls `start` now, and again after each panic. `name` is that of the task's health check.
    pub(crate) fn spawn<Work>(
        &mut self,
        name: &'static str,
        start: impl Fn(Arc<Registry>) -> Work + Send + 'static,
    ) where
        Work: Future<Output = ()> + Send + 'static,
    {
        let registry = self.registry.clone();
        self.manager
            .spawn(&mut self.tasks, name, move || start(registry.clone()));
    }

    pub(crate) async fn shutdown(&mut self) {
        self.tasks.shutdown().await;
    }
}
