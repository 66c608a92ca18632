//! The log backend: writes encoded events to a file or to standard output, either while the request
//! waits or from a background thread.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};

use parking_lot::Mutex;
use skeg_supervisor::Supervisor;

use crate::file::RotatingFile;
use crate::{Losses, Rotation};

/// The format of the log (`--audit-log-format`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// One `audit.k8s.io/v1` Event in JSON on each line.
    Json,
    /// One line of `key="value"` pairs for each event.
    Legacy,
}

/// Whether requests wait for their events to be written (`--audit-log-mode`, `--audit-webhook-mode`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// A background thread writes the events. An event is dropped if the buffer is full.
    Batch {
        /// The number of events that the buffer holds.
        buffer: usize,
    },
    /// Each request waits while its events are written.
    Blocking,
    /// Like `Blocking`, but a request is rejected if its `RequestReceived` event cannot be written.
    BlockingStrict,
}

/// The settings of the log backend.
#[derive(Clone, Debug)]
pub struct LogOptions {
    /// The log file, or `-` for standard output.
    pub path: PathBuf,
    /// The format of each line.
    pub format: Format,
    /// Whether requests wait for the log.
    pub mode: Mode,
    /// When the file is rotated, and which backups are kept.
    pub rotation: Rotation,
    /// The size limit of an event in JSON. A larger one loses its request and response objects, and
    /// is dropped if it is still too large.
    pub max_event_bytes: Option<usize>,
}

/// An open audit log.
pub(crate) struct Log {
    /// The format in which events must be encoded.
    pub format: Format,
    /// The size limit of an encoded event.
    pub max_event_bytes: Option<usize>,
    pub mode: Mode,
    sink: Arc<Sink>,
    batch: Option<SyncSender<Job>>,
}

/// A job for the background writer.
enum Job {
    Write(Vec<u8>),
    /// The writer drops this sender when it has done all earlier jobs, which wakes the caller.
    Flush(mpsc::Sender<()>),
}

/// The destination of the log's lines.
struct Sink {
    /// The log file, or `None` for standard output.
    file: Option<Mutex<RotatingFile>>,
    losses: Losses,
}

impl Log {
    pub(crate) fn open(
        options: &LogOptions,
        losses: Losses,
        supervisor: &Supervisor,
    ) -> io::Result<Self> {
        let LogOptions {
            ref path,
            format,
            mode,
            rotation,
            max_event_bytes,
        } = *options;
        let file = (path.as_os_str() != "-")
            .then(|| RotatingFile::open(path, rotation).map(Mutex::new))
            .transpose()?;
        let sink = Arc::new(Sink { file, losses });
        let batch = if let Mode::Batch { buffer } = mode {
            Some(sink.clone().spawn_writer(buffer, supervisor)?)
        } else {
            None
        };
        Ok(Self {
            format,
            max_event_bytes,
            mode,
            sink,
            batch,
        })
    }

    /// Writes or buffers one event, and returns whether that succeeded. `line` is `None` for an
    /// event that was too large.
    pub(crate) fn write(&self, line: Option<Vec<u8>>) -> bool {
        let lose = |why: &str| self.sink.losses.record(1, &why);
        match (line, &self.batch) {
            (None, _) => lose("it is larger than --audit-log-truncate-max-event-size"),
            (Some(line), None) => self.sink.write(&line),
            (Some(line), Some(batch)) => {
                batch.try_send(Job::Write(line)).is_ok() || lose("the buffer is full")
            }
        }
    }

    pub(crate) fn flush(&self) {
        if let Some(batch) = &self.batch {
            let (done, waiting) = mpsc::channel();
            drop(batch.send(Job::Flush(done)));
            waiting.recv().unwrap_or_default();
        }
    }
}

impl Sink {
    /// Starts the background writer, and returns the sender for its buffer.
    fn spawn_writer(
        self: Arc<Self>,
        size: usize,
        supervisor: &Supervisor,
    ) -> io::Result<SyncSender<Job>> {
        let (sender, jobs) = mpsc::sync_channel(size);
        let mut task = supervisor.task("audit-writer");
        let run = move || while task.attempt_blocking(|| self.run_jobs(&jobs)).is_none() {};
        std::thread::Builder::new()
            .name("audit".to_owned())
            .spawn(run)?;
        Ok(sender)
    }

    fn run_jobs(&self, jobs: &mpsc::Receiver<Job>) {
        for job in jobs {
            match job {
                Job::Write(line) => _ = self.write(&line),
                Job::Flush(done) => drop(done),
            }
            skeg_supervisor::checkpoint();
        }
    }

    /// Writes a line, and returns whether that succeeded.
    fn write(&self, line: &[u8]) -> bool {
        let line = &skeg_object::printable_line(line);
        let outcome = match &self.file {
            Some(file) => file.lock().append(line),
            None => io::stdout().write_all(line),
        };
        outcome.map_or_else(|error| self.losses.record(1, &error), |()| true)
    }
}
