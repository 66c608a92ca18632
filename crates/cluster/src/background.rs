//! The tasks that every API server runs, whether or not it leads.

use std::sync::Arc;

use skeg_registry::Registry;
use tokio::task::JoinSet;

pub(crate) struct Background {
    registry: Arc<Registry>,
    tasks: JoinSet<()>,
}

impl Background {
    pub(crate) fn new(registry: &Arc<Registry>) -> Self {
        Self {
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
        self.tasks.spawn(
            self.registry
                .store()
                .supervisor()
                .keep(name, move || start(registry.clone())),
        );
    }

    pub(crate) async fn shutdown(&mut self) {
        self.tasks.shutdown().await;
    }
}
