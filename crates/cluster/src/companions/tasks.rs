//! The tasks of the companions that run without an election, and how to start them anew.

use std::sync::Arc;

use tokio::sync::{Mutex, MutexGuard};
use tokio::task::JoinSet;

/// Spawns the tasks of one companion.
type Start = Box<dyn Fn(&mut JoinSet<()>) + Send>;

/// The running tasks. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Tasks(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    starts: Vec<Start>,
    running: JoinSet<()>,
}

/// While this lives, no task runs. When it is dropped, they all start anew, and remember nothing.
pub(crate) struct Stopped<'a>(MutexGuard<'a, State>);

impl Tasks {
    pub(super) async fn start(&self, start: impl Fn(&mut JoinSet<()>) + Send + 'static) {
        let mut state = self.0.lock().await;
        start(&mut state.running);
        state.starts.push(Box::new(start));
    }

    pub(crate) async fn stop_for_now(&self) -> Stopped<'_> {
        let mut stopped = Stopped(self.0.lock().await);
        stopped.0.running.shutdown().await;
        stopped
    }

    pub(super) async fn stop_for_good(&self) {
        self.stop_for_now().await.0.starts.clear();
    }
}

impl Drop for Stopped<'_> {
    fn drop(&mut self) {
        let State { starts, running } = &mut *self.0;
        for start in starts {
            start(running);
        }
    }
}
