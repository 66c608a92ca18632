//! The webhook backend: posts events to a server as an `EventList`, either in batches from the
//! background or while each request waits.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use futures_util::future::BoxFuture;
use skeg_supervisor::Supervisor;
use tokio::runtime::{Builder, Handle, RuntimeFlavor};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout_at};

use crate::{Losses, Mode};

/// As often as upstream tries, with each wait half as long again as the last.
const ATTEMPTS: u32 = 5;
/// How many requests may wait for the webhook at once. The limits on requests are lower.
const MAX_WAITING: usize = 100_000;
/// How long a shutdown waits for the last events to be delivered.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

/// The server that events are posted to.
pub trait Recipient: Send + Sync {
    /// Posts one `EventList`, in JSON.
    fn post(&self, body: Vec<u8>) -> BoxFuture<'_, Result<(), Undelivered>>;
}

/// Why a [`Recipient`] has not taken a list of events.
pub struct Undelivered {
    /// The cause, for the server's log.
    pub reason: String,
    /// Whether the recipient is there, and may take the events a little later.
    pub is_transient: bool,
}

/// The settings of the webhook backend.
#[derive(Clone, Copy, Debug)]
pub struct WebhookOptions {
    /// Whether requests wait for the webhook.
    pub mode: Mode,
    /// The most events in a batch.
    pub max_batch_events: usize,
    /// The size at which a batch is sent, however few its events are.
    pub max_batch_bytes: usize,
    /// How long the first event of a batch waits for others.
    pub max_wait: Duration,
    /// The wait before the second attempt.
    pub initial_backoff: Duration,
    /// The size limit of an event, as in [`LogOptions`](crate::LogOptions).
    pub max_event_bytes: Option<usize>,
}

/// The webhook backend. Its thread ends when this is dropped.
pub(crate) struct Webhook {
    pub options: WebhookOptions,
    jobs: mpsc::Sender<Job>,
    losses: Losses,
}

enum Job {
    /// An event for the next batch.
    Batch(Vec<u8>),
    /// An event for which a request waits, and where to tell it whether the event was delivered.
    Send(Vec<u8>, SyncSender<bool>),
    /// Sends the batch now, and then drops this sender, which wakes the caller.
    Flush(SyncSender<()>),
}

/// What runs on the webhook's thread.
struct Courier {
    options: WebhookOptions,
    recipient: Box<dyn Recipient>,
    losses: Losses,
}

impl Webhook {
    /// The courier has a thread of its own, as requests that wait for it may hold all others.
    pub(crate) fn start(
        options: WebhookOptions,
        recipient: Box<dyn Recipient>,
        losses: Losses,
        supervisor: &Supervisor,
    ) -> io::Result<Self> {
        let (jobs, mut queue) = mpsc::channel(match options.mode {
            Mode::Batch { buffer } => buffer,
            Mode::Blocking | Mode::BlockingStrict => MAX_WAITING,
        });
        let courier = Arc::new(Courier {
            options,
            recipient,
            losses: losses.clone(),
        });
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let mut task = supervisor.task("audit-webhook");
        let run = async move { while task.attempt(courier.run(&mut queue)).await.is_none() {} };
        std::thread::Builder::new()
            .name("audit-webhook".to_owned())
            .spawn(move || runtime.block_on(run))?;
        Ok(Self {
            options,
            jobs,
            losses,
        })
    }

    /// Sends or buffers one event, and returns whether that succeeded. `event` is `None` if it was
    /// too large.
    pub(crate) fn write(&self, event: Option<Vec<u8>>) -> bool {
        let Some(event) = event else {
            let why = "it is larger than --audit-webhook-truncate-max-event-size";
            return self.losses.record(1, &why);
        };
        if let Mode::Batch { .. } = self.options.mode {
            return self.submit(Job::Batch(event));
        }
        let (reply, outcome) = std::sync::mpsc::sync_channel(1);
        self.submit(Job::Send(event, reply)) && block(|| outcome.recv() == Ok(true))
    }

    fn submit(&self, job: Job) -> bool {
        self.jobs.try_send(job).is_ok() || self.losses.record(1, &"the buffer is full")
    }

    pub(crate) fn flush(&self) {
        let (done, waiting) = std::sync::mpsc::sync_channel(1);
        let is_late = self.jobs.try_send(Job::Flush(done)).is_err()
            || waiting.recv_timeout(FLUSH_TIMEOUT)
                == Err(std::sync::mpsc::RecvTimeoutError::Timeout);
        if is_late {
            tracing::error!("the audit webhook has not taken the last events");
        }
    }
}

/// Waits without holding up the other tasks of this thread, where the runtime allows that.
fn block<T>(wait: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(wait),
        _ => wait(),
    }
}

impl Courier {
    /// Batches are sent one at a time, so that they arrive in order.
    async fn run(self: &Arc<Self>, queue: &mut mpsc::Receiver<Job>) {
        while let Some(job) = queue.recv().await {
            match job {
                Job::Batch(first) => self.send_batch(first, queue).await,
                Job::Send(event, reply) => {
                    let courier = self.clone();
                    tokio::spawn(async move { reply.send(courier.deliver(&[event]).await) });
                }
                Job::Flush(done) => drop(done),
            }
            skeg_supervisor::checkpoint();
        }
    }

    async fn send_batch(&self, first: Vec<u8>, queue: &mut mpsc::Receiver<Job>) {
        let deadline = Instant::now() + self.options.max_wait;
        let mut bytes = first.len();
        let mut batch = vec![first];
        let mut flush = None;
        while batch.len() < self.options.max_batch_events && bytes < self.options.max_batch_bytes {
            match timeout_at(deadline, queue.recv()).await {
                Ok(Some(Job::Batch(event))) => {
                    bytes += event.len();
                    batch.push(event);
                }
                other => {
                    flush = other.ok();
                    break;
                }
            }
        }
        self.deliver(&batch).await;
        drop(flush);
    }

    /// Posts events, and returns whether they were taken.
    async fn deliver(&self, events: &[Vec<u8>]) -> bool {
        let start =
            br#"{"kind":"EventList","apiVersion":"audit.k8s.io/v1","metadata":{},"items":["#;
        let body = [&start[..], &events.join(&b','), b"]}"].concat();
        // A request should not wait for a server that is down, but a batch can.
        let is_batch = matches!(self.options.mode, Mode::Batch { .. });
        let mut backoff = self.options.initial_backoff;
        let mut attempt = 1;
        while let Err(failure) = self.recipient.post(body.clone()).await {
            if attempt == ATTEMPTS || !(is_batch || failure.is_transient) {
                return self.losses.record(events.len() as u64, &failure.reason);
            }
            sleep(backoff).await;
            backoff = backoff.mul_f32(1.5);
            attempt += 1;
        }
        true
    }
}
