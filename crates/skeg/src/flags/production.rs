//! The flags for load limits, audit and encryption.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use skeg_cluster::audit::{Format, LogOptions, Mode, Rotation};
use skeg_cluster::{Limits, Production};

#[derive(clap::Args)]
pub(super) struct ProductionFlags {
    /// Use API Priority and Fairness, which shares the sum of the two limits below among priority
    /// levels [default: true]
    #[arg(long)]
    enable_priority_and_fairness: Option<bool>,
    /// How many reads may run at once; without Priority and Fairness, 0 means no limit [default:
    /// 400]
    #[arg(long, value_name = "N")]
    max_requests_inflight: Option<u32>,
    /// How many writes may run at once; without Priority and Fairness, 0 means no limit [default:
    /// 200]
    #[arg(long, value_name = "N")]
    max_mutating_requests_inflight: Option<u32>,
    /// How long a request may take, unless it is a watch or a stream [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    request_timeout: Option<Duration>,
    /// The audit Policy, which says which requests are logged
    #[arg(long, value_name = "FILE")]
    audit_policy_file: Option<PathBuf>,
    /// The file that audit events are written to, or - for standard output
    #[arg(long, value_name = "FILE")]
    audit_log_path: Option<PathBuf>,
    /// The format of audit events [default: json]
    #[arg(long, value_name = "FORMAT", value_parser = ["json", "legacy"])]
    audit_log_format: Option<String>,
    /// batch writes events in the background; blocking makes each request wait for its events;
    /// blocking-strict also fails a request whose event cannot be written [default: blocking]
    #[arg(long, value_name = "MODE", value_parser = ["batch", "blocking", "blocking-strict"])]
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
    audit_log_truncate_max_event_size: Option<std::num::NonZeroUsize>,
    /// The EncryptionConfiguration that says which objects are stored encrypted
    #[arg(long, value_name = "FILE")]
    encryption_provider_config: Option<PathBuf>,
}

impl ProductionFlags {
    pub(super) fn config(&self) -> Result<Production> {
        let limits = Limits {
            priority_and_fairness: self.enable_priority_and_fairness.unwrap_or(true),
            reads: self.max_requests_inflight.unwrap_or(400),
            writes: self.max_mutating_requests_inflight.unwrap_or(200),
            timeout: self.request_timeout.unwrap_or(Duration::from_secs(60)),
        };
        ensure!(
            !limits.priority_and_fairness || limits.reads > 0 || limits.writes > 0,
            "--max-requests-inflight: with --enable-priority-and-fairness, \
             it or --max-mutating-requests-inflight must be above 0"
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
        let max_mebibytes = self
            .audit_log_maxsize
            .filter(|&size| size > 0)
            .unwrap_or(100);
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
                max_bytes: u64::from(max_mebibytes) << 20,
                max_backups: self.audit_log_maxbackup.unwrap_or(0),
                max_days: self.audit_log_maxage.unwrap_or(0),
                compresses: self.audit_log_compress.unwrap_or(false),
            },
            max_event_bytes: (self.audit_log_truncate_enabled == Some(true))
                .then_some(max_event_bytes),
        }
    }
}
