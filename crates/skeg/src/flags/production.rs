//! The flags for load limits, audit and encryption.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use skeg_cluster::{Limits, Production};

use super::audit::{AuditLogFlags, AuditWebhookFlags};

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
    #[command(flatten)]
    audit_log: AuditLogFlags,
    #[command(flatten)]
    audit_webhook: AuditWebhookFlags,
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
            audit_log: self.audit_log.options(),
            audit_webhook: self.audit_webhook.options(),
            encryption_file: self.encryption_provider_config.clone(),
        })
    }
}
