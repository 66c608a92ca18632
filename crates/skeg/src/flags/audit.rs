//! The flags of the two audit backends: the log and the webhook.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use skeg_cluster::audit::{Format, LogOptions, Mode, Rotation, WebhookOptions};

const MODES: [&str; 3] = ["batch", "blocking", "blocking-strict"];

#[derive(clap::Args)]
pub(super) struct AuditLogFlags {
    /// The file that audit events are written to, or - for standard output
    #[arg(long, value_name = "FILE")]
    audit_log_path: Option<PathBuf>,
    /// The format of audit events [default: json]
    #[arg(long, value_name = "FORMAT", value_parser = ["json", "legacy"])]
    audit_log_format: Option<String>,
    /// batch writes events in the background; blocking makes each request wait for its events;
    /// blocking-strict also fails a request whose event cannot be written [default: blocking]
    #[arg(long, value_name = "MODE", value_parser = MODES)]
    audit_log_mode: Option<String>,
    /// How many events may wait in batch mode [default: 10000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    audit_log_batch_buffer_size: Option<u32>,
    /// The size in MiB at which the audit log is rotated [default: 100]
    #[arg(long, value_name = "N")]
    audit_log_maxsize: Option<u32>,
    /// How many rotated audit logs are kept [default: all]
    #[arg(long, value_name = "N")]
    audit_log_maxbackup: Option<usize>,
    /// For how many days rotated audit logs are kept [default: for ever]
    #[arg(long, value_name = "N")]
    audit_log_maxage: Option<u32>,
    /// Compress rotated audit logs with gzip
    #[arg(long)]
    audit_log_compress: Option<bool>,
    /// Leave the request and response objects out of an audit event that is too large
    #[arg(long)]
    audit_log_truncate_enabled: Option<bool>,
    /// The size in bytes above which an audit event is too large [default: 102400]
    #[arg(long, value_name = "N")]
    audit_log_truncate_max_event_size: Option<NonZeroUsize>,
}

#[derive(clap::Args)]
pub(super) struct AuditWebhookFlags {
    /// A kubeconfig for the server that audit events are posted to
    #[arg(long, value_name = "FILE")]
    audit_webhook_config_file: Option<PathBuf>,
    /// As --audit-log-mode, for the webhook [default: batch]
    #[arg(long, value_name = "MODE", value_parser = MODES)]
    audit_webhook_mode: Option<String>,
    /// How many events may wait for the webhook in batch mode [default: 10000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    audit_webhook_batch_buffer_size: Option<u32>,
    /// The most events in one batch [default: 400]
    #[arg(long, value_name = "N")]
    audit_webhook_batch_max_size: Option<NonZeroUsize>,
    /// How long an event waits for its batch to fill [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    audit_webhook_batch_max_wait: Option<Duration>,
    /// The wait before events that the webhook did not take are sent again [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    #[arg(alias = "audit-webhook-batch-initial-backoff")]
    audit_webhook_initial_backoff: Option<Duration>,
    /// Limit the size of the events and batches that the webhook gets
    #[arg(long)]
    audit_webhook_truncate_enabled: Option<bool>,
    /// The size in bytes above which an event is too large for the webhook [default: 102400]
    #[arg(long, value_name = "N")]
    audit_webhook_truncate_max_event_size: Option<NonZeroUsize>,
    /// The most bytes of events in one batch [default: 10485760]
    #[arg(long, value_name = "N")]
    audit_webhook_truncate_max_batch_size: Option<NonZeroUsize>,
}

impl AuditLogFlags {
    pub(super) fn options(&self) -> Option<LogOptions> {
        let max_mebibytes = self
            .audit_log_maxsize
            .filter(|&size| size > 0)
            .unwrap_or(100);
        Some(LogOptions {
            path: self.audit_log_path.clone()?,
            format: match self.audit_log_format.as_deref() {
                Some("legacy") => Format::Legacy,
                _ => Format::Json,
            },
            mode: mode(
                self.audit_log_mode.as_deref().unwrap_or("blocking"),
                self.audit_log_batch_buffer_size,
            ),
            rotation: Rotation {
                max_bytes: u64::from(max_mebibytes) << 20,
                max_backups: self.audit_log_maxbackup.unwrap_or(0),
                max_days: self.audit_log_maxage.unwrap_or(0),
                compresses: self.audit_log_compress.unwrap_or(false),
            },
            max_event_bytes: max_event_bytes(
                self.audit_log_truncate_enabled,
                self.audit_log_truncate_max_event_size,
            ),
        })
    }
}

impl AuditWebhookFlags {
    /// The webhook's kubeconfig and settings.
    pub(super) fn options(&self) -> Option<(PathBuf, WebhookOptions)> {
        let kubeconfig = self.audit_webhook_config_file.clone()?;
        let max_event_bytes = max_event_bytes(
            self.audit_webhook_truncate_enabled,
            self.audit_webhook_truncate_max_event_size,
        );
        let batch_limit = self
            .audit_webhook_truncate_max_batch_size
            .map_or(10 << 20, usize::from);
        let options = WebhookOptions {
            mode: mode(
                self.audit_webhook_mode.as_deref().unwrap_or("batch"),
                self.audit_webhook_batch_buffer_size,
            ),
            max_batch_events: self.audit_webhook_batch_max_size.map_or(400, usize::from),
            // This leaves room for one more event of the largest size, so no batch passes the limit.
            max_batch_bytes: max_event_bytes
                .map_or(usize::MAX, |event| batch_limit.saturating_sub(event)),
            max_wait: self
                .audit_webhook_batch_max_wait
                .unwrap_or(Duration::from_secs(30)),
            initial_backoff: self
                .audit_webhook_initial_backoff
                .unwrap_or(Duration::from_secs(10)),
            max_event_bytes,
        };
        Some((kubeconfig, options))
    }
}

fn mode(name: &str, buffer: Option<u32>) -> Mode {
    match name {
        "batch" => Mode::Batch {
            buffer: buffer.unwrap_or(10_000) as usize,
        },
        "blocking-strict" => Mode::BlockingStrict,
        _ => Mode::Blocking,
    }
}

fn max_event_bytes(truncates: Option<bool>, size: Option<NonZeroUsize>) -> Option<usize> {
    (truncates == Some(true)).then(|| size.map_or(102_400, usize::from))
}
