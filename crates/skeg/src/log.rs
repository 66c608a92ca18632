//! What the program writes to standard error: its log, and its messages to whoever started it.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::Write;

use skeg_object::{printable, printable_line};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// The target of lines that are shown at any level.
const ANNOUNCEMENTS: &str = "announcement";

#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = "Logging")]
pub(crate) struct Log {
    /// Log every request, and why a connection or credential was refused
    #[arg(long, global = true)]
    verbose: bool,
    /// From 3 up, the same as --verbose
    #[arg(
        short,
        long = "v",
        global = true,
        value_name = "LEVEL",
        default_value_t = 0,
        hide = true
    )]
    v: u32,
    /// The format of log lines on standard error
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        alias = "logging-format",
        default_value = "text"
    )]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Log {
    /// Installs the logger and the panic hook. `usual` is the level without `--verbose`.
    pub(crate) fn start(self, usual: Level) {
        let own = if self.verbose || self.v >= 3 {
            Level::DEBUG
        } else {
            usual
        };
        let levels = Targets::new().with_targets([("skeg", own), (ANNOUNCEMENTS, Level::INFO)]);
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(|| PrintableLines)
            .with_target(false);
        let lines = match self.log_format {
            Format::Text => lines.boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry()
            .with(lines)
            .with(levels.with_default(Level::ERROR))
            .init();
        // The message of a panic may quote a request, so it goes through the log's escaping too.
        std::panic::set_hook(Box::new(|panic| {
            tracing::error!(target: ANNOUNCEMENTS, "{panic}");
            let backtrace = Backtrace::capture();
            if backtrace.status() == BacktraceStatus::Captured {
                writeln!(std::io::stderr(), "{backtrace}").unwrap_or_default();
            }
        }));
    }

    /// Tells whoever started the program something, whatever the log's level.
    pub(crate) fn announce(self, news: &str) {
        match self.log_format {
            Format::Text => print(news),
            Format::Json => tracing::info!(target: ANNOUNCEMENTS, "{news}"),
        }
    }

    /// As [`Self::announce`], for a warning.
    pub(crate) fn warn(self, warning: &str) {
        match self.log_format {
            Format::Text => print(&format!("skeg: warning: {warning}")),
            Format::Json => tracing::warn!(target: ANNOUNCEMENTS, "{warning}"),
        }
    }

    /// As [`Self::announce`], for the error with which the program ends.
    pub(crate) fn fail(self, cause: &str) {
        match self.log_format {
            Format::Text => print(&format!("skeg: {cause}")),
            Format::Json => tracing::error!(target: ANNOUNCEMENTS, "{cause}"),
        }
    }
}

/// Standard error, for log events, each of which comes in one write. Control characters are
/// escaped, so whatever a client put into an event stays text, on one line.
struct PrintableLines;

impl Write for PrintableLines {
    fn write(&mut self, event: &[u8]) -> std::io::Result<usize> {
        std::io::stderr().write_all(&printable_line(event))?;
        Ok(event.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        std::io::stderr().flush()
    }
}

/// Prints one line. A failure is ignored: nobody may be reading, and that is no reason to stop a
/// cluster.
fn print(line: &str) {
    writeln!(
        std::io::stderr(),
        "{}",
        printable(&line.replace(['\n', '\r', '\t'], " "))
    )
    .unwrap_or_default();
}
