//! The threads that a cluster runs on.

use tokio::runtime::{Builder, Handle, Runtime};

/// Objects may nest 200 levels deep, and the code that walks them recurses.
pub const STACK_BYTES: usize = 16 << 20;
/// Each controller is one task, so more would seldom be busy.
const MOST_APART: usize = 4;

/// A runtime on which a cluster can be started.
pub fn runtime() -> std::io::Result<Runtime> {
    builder().build()
}

/// Whether no task is running or waiting to run.
pub(crate) fn is_idle(runtime: &Handle) -> bool {
    let workers = runtime.metrics();
    let is_parked = |worker| workers.worker_park_unpark_count(worker) % 2 == 1;
    workers.global_queue_depth() == 0 && (0..workers.num_workers()).all(is_parked)
}

fn builder() -> Builder {
    let mut builder = Builder::new_multi_thread();
    builder.thread_stack_size(STACK_BYTES).enable_all();
    builder
}

/// Threads apart from the API server's, so that no request waits while a controller works through a
/// large cluster.
pub(crate) struct Apart {
    pub(crate) handle: Handle,
    runtime: Option<Runtime>,
}

impl Apart {
    pub(crate) fn start() -> std::io::Result<Self> {
        let threads = std::thread::available_parallelism()?.get().min(MOST_APART);
        let runtime = builder()
            .worker_threads(threads)
            .thread_name("skeg-companions")
            .build()?;
        Ok(Self {
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }
}

impl Drop for Apart {
    /// The task that drops it must not block.
    fn drop(&mut self) {
        self.runtime
            .take()
            .into_iter()
            .for_each(Runtime::shutdown_background);
    }
}
