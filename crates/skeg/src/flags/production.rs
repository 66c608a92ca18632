//! The flags for load limits, audit and encryption.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use skeg_cluster::audit::{Format, LogOptions, Mode, Rotation};
use skeg_cluster::{Limits, Production};

#[derive(clap::Args)]
pub(super) struct ProductionFlags {
    /// Share the two limits below among priority levels, and queue fairly [true]
    #[arg(long)]
    enable_priority_and_fairness: Option<bool>,
    /// How many reads may run at once; without fairness, 0 is no limit [400]
    #[arg(long, value_name = "N")]
    max_requests_inflight: Option<u32>,
    /// How many writes may run at once; without fairness, 0 is no limit [200]
    #[arg(long, value_name = "N")]
    max_mutating_requests_inflight: Option<u32>,
    /// How long a request may take, unless it is a watch or a stream [1m]
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    request_timeout: Option<Duration>,
    /// The Policy that says which requests are audited
    #[arg(long, value_name = "FILE")]
    audit_policy_file: Option<PathBuf>,
    /// Where audit events are written; - is the standard output
    #[arg(long, value_name = "FILE")]
    audit_log_path: Option<PathBuf>,
    /// The form of an audit event [json]
    #[arg(long, value_name = "FORMAT", value_parser = ["json", "legacy"])]
    audit_log_format: Option<String>,
    /// Whether requests wait for their events, and fail with them [blocking]
    #[arg(long, value_name = "MODE", value_parser = ["batch", "blocking", "blocking-strict"])]
    audit_log_mode: Option<String>,
    /// How many events may wait in batch mode [10000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    audit_log_batch_buffer_size: Option<u32>,
    /// The mebibytes at which the audit log is set aside [100]
    #[arg(long, value_name = "N")]
    audit_log_maxsize: Option<u32>,
    /// How many old audit logs are kept [all]
    #[arg(long, value_name = "N")]
    audit_log_maxbackup: Option<usize>,
    /// For how many days old audit logs are kept [for ever]
    #[arg(long, value_name = "N")]
    audit_log_maxage: Option<u32>,
    /// Compress old audit logs with gzip
    #[arg(long)]
    audit_log_compress: Option<bool>,
    /// Leave the objects out of an audit event that is too large
    #[arg(long)]
    audit_log_truncate_enabled: Option<bool>,
    /// The bytes above which an audit event is too large [102400]
    #[arg(long, value_name = "N")]
    audit_log_truncate_max_event_size: Option<std::num::NonZeroUsize>,
    /// The EncryptionConfiguration that says which objects are stored encrypted
    #[arg(long, value_name = "FILE")]
    encryption_provider_config: Option<PathBuf>,
}

impl ProductionFlags {
    pub(super) fn config(&self) -> Result<Production> {
        let limits = Limits {
            is_fair: self.enable_priority_and_fairness.unwrap_or(true),
            reads: self.max_requests_inflight.unwrap_or(400),
            writes: self.max_mutating_requests_inflight.unwrap_or(200),
            timeout: self.request_timeout.unwrap_or(Duration::from_secs(60)),
        };
        ensure!(
            !limits.is_fair || limits.reads > 0 || limits.writes > 0,
            "--max-requests-inflight: with --enable-priority-and-fairness, it or --max-mutating-requests-inflight must be above 0"
        );
        Ok(Production {
            limits,
            audit_policy_file: self.audit_policy_file.clone(),
            audit_log: self.audit_log_path.clone().map(|path| self.audit_log(path)),
            encryption_file: self.encryption_provider_config.clone(),
        })
    }

    fn audit_log(&self, path: PathBuf) -> LogOptions {
        let max_event_bytes = self
            .audit_log_truncate_max_event_size
            .map_or(102_400, usize::from);
        LogOptions {
            path,
            format: if self.audit_log_format.as_deref() == Some("legacy") {
                Format::Legacy
            } else {
                Format::Json
            },
            mode: match self.audit_log_mode.as_deref() {
                Some("batch") => Mode::Batch {
                    buffer: self.audit_log_batch_buffer_size.unwrap_or(10_000) as usize,
                },
                Some("blocking-strict") => Mode::BlockingStrict,
                _ => Mode::Blocking,
            },
            rotation: Rotation {
                max_bytes: u64::from(
                    self.audit_log_maxsize
                        .filter(|&size| size > 0)
                        .unwrap_or(100),
                ) << 20,
                max_backups: self.audit_log_maxbackup.unwrap_or(0),
                max_days: self.audit_log_maxage.unwrap_or(0),
                compresses: self.audit_log_compress.unwrap_or(false),
            },
            max_event_bytes: (self.audit_log_truncate_enabled == Some(true))
                .then_some(max_event_bytes),
        }
    }
}
