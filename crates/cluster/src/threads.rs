//! The tokio runtimes of a cluster: one for the API server, and one for the scheduler, the
//! controllers and the simulated nodes.

use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;

/// The stack size of each thread. Objects may nest 200 levels deep, and the code that walks them
/// recurses.
pub const STACK_BYTES: usize = 16 << 20;
/// Each controller is one task, so more threads would seldom be busy.
const MAX_COMPANION_THREADS: usize = 4;

/// Builds a tokio runtime on which a cluster can be started.
pub fn runtime() -> std::io::Result<Runtime> {
    builder().build()
}

/// Whether every worker thread is parked, with no task waiting to run.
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
pub(crate) struct CompanionThreads {
    pub(crate) handle: Handle,
    runtime: Option<Runtime>,
    /// Dropping this ends the thread of a runtime that has a single one.
    _stop: Option<oneshot::Sender<()>>,
}

impl CompanionThreads {
    pub(crate) fn start() -> std::io::Result<Self> {
        let threads = std::thread::available_parallelism()?
            .get()
            .min(MAX_COMPANION_THREADS);
        let runtime = builder()
            .worker_threads(threads)
            .thread_name("skeg-companions")
            .build()?;
        Ok(Self {
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
            _stop: None,
        })
    }

    /// Starts a single thread, as tokio can move the clock only of such a runtime. That starts so
    /// far `ahead`.
    pub(crate) fn start_with_movable_clock(ahead: Duration) -> std::io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        // Tasks run in the order in which they are spawned, so no other sees the earlier time.
        runtime.spawn(advance_clock(ahead));
        let (stop, stopped) = oneshot::channel();
        std::thread::Builder::new()
            .name("skeg-companions".to_owned())
            .stack_size(STACK_BYTES)
            .spawn(move || runtime.block_on(stopped))?;
        Ok(Self {
            handle,
            runtime: None,
            _stop: Some(stop),
        })
    }
}

impl Drop for CompanionThreads {
    /// Does not wait for the threads, because the task that drops them must not block.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Moves the clock of the current runtime, which must have a single thread. Time then flows again,
/// or tokio would jump to the next timer whenever its tasks wait for the API server.
pub(crate) async fn advance_clock(duration: Duration) {
    tokio::time::pause();
    tokio::time::advance(duration).await;
    tokio::time::resume();
}
