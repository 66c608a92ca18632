//! Where events go, and whether a request waits for that.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};

use parking_lot::Mutex;
use prometheus::IntCounter;
use skeg_supervisor::Supervisor;

use crate::file::RotatingFile;
use crate::{Rotation, counter};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    /// One line of `key="value"` pairs.
    Legacy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// A thread writes the events. Those that find its buffer full are lost.
    Batch {
        buffer: usize,
    },
    Blocking,
    /// Also refuses a request whose arrival cannot be recorded.
    BlockingStrict,
}

#[derive(Clone, Debug)]
pub struct LogOptions {
    /// `-` is the standard output.
    pub path: PathBuf,
    pub format: Format,
    pub mode: Mode,
    pub rotation: Rotation,
    /// A larger event loses its objects, and is dropped if that is not enough.
    pub max_event_bytes: Option<usize>,
}

pub(crate) struct Log {
    pub format: Format,
    pub max_event_bytes: Option<usize>,
    is_strict: bool,
    sink: Arc<Sink>,
    batch: Option<SyncSender<Job>>,
    events: IntCounter,
    rejections: IntCounter,
}

enum Job {
    Write(Vec<u8>),
    /// Dropped when the jobs before it are done.
    Flush(mpsc::Sender<()>),
}

struct Sink {
    /// `None` for the standard output.
    file: Option<Mutex<RotatingFile>>,
    errors: IntCounter,
}

impl Log {
    pub(crate) fn open(
        options: &LogOptions,
        metrics: &prometheus::Registry,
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
        let errors = counter(
            metrics,
            "apiserver_audit_error_total",
            "Audit events that were lost",
            &["plugin"],
        );
        let sink = Arc::new(Sink {
            file,
            errors: errors.with_label_values(&["log"]),
        });
        let batch = if let Mode::Batch { buffer } = mode {
            Some(sink.clone().behind_buffer(buffer, supervisor)?)
        } else {
            None
        };
        let plain = |name, help| counter(metrics, name, help, &[]).with_label_values::<&str>(&[]);
        let events = plain("apiserver_audit_event_total", "Audit events that were made");
        let rejections = plain(
            "apiserver_audit_requests_rejected_total",
            "Requests refused as the audit log failed",
        );
        Ok(Self {
            format,
            max_event_bytes,
            is_strict: mode == Mode::BlockingStrict,
            sink,
            batch,
            events,
            rejections,
        })
    }

    /// Whether the request may go on. There is no line for an event that is too large.
    pub(crate) fn write(&self, line: Option<Vec<u8>>, is_arrival: bool) -> bool {
        self.events.inc();
        let is_written = match (line, &self.batch) {
            (None, _) => self
                .sink
                .lose(&"it is larger than --audit-log-truncate-max-event-size"),
            (Some(line), None) => self.sink.write(&line),
            (Some(line), Some(batch)) => {
                batch.try_send(Job::Write(line)).is_ok() || self.sink.lose(&"the buffer is full")
            }
        };
        let is_refused = !is_written && is_arrival && self.is_strict;
        self.rejections.inc_by(is_refused.into());
        !is_refused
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
    fn behind_buffer(
        self: Arc<Self>,
        size: usize,
        supervisor: &Supervisor,
    ) -> io::Result<SyncSender<Job>> {
        let (sender, jobs) = mpsc::sync_channel(size);
        let mut task = supervisor.task("audit-writer");
        let run = move || while task.attempt_blocking(|| self.work_off(&jobs)).is_none() {};
        std::thread::Builder::new()
            .name("audit".to_owned())
            .spawn(run)?;
        Ok(sender)
    }

    fn work_off(&self, jobs: &mpsc::Receiver<Job>) {
        for job in jobs {
            match job {
                Job::Write(line) => _ = self.write(&line),
                Job::Flush(done) => drop(done),
            }
            skeg_supervisor::checkpoint();
        }
    }

    fn write(&self, line: &[u8]) -> bool {
        let line = &skeg_object::printable_line(line);
        let outcome = match &self.file {
            Some(file) => file.lock().append(line),
            None => io::stdout().write_all(line),
        };
        outcome.map_or_else(|error| self.lose(&error), |()| true)
    }

    /// Counts an event as not written. A full disk must not fill the other log too.
    fn lose(&self, why: &dyn std::fmt::Display) -> bool {
        self.errors.inc();
        let lost = self.errors.get();
        if lost.is_power_of_two() {
            tracing::error!(%why, lost, "cannot write an audit event");
        }
        false
    }
}
