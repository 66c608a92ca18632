//! The settings that a cluster in production adds: load limits, audit and encryption at rest.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use skeg_audit::{Audit, LogOptions, Policy, Recipient, Undelivered, WebhookOptions};
use skeg_egress::{EgressError, Endpoint};
use skeg_pki::FileError;
use skeg_registry::Families;
use skeg_server::Limits;
use skeg_store::encryption::Encryption;
use skeg_supervisor::Supervisor;

use crate::StartError;

/// The values of the flags for load limits, audit and encryption.
#[derive(Clone)]
pub struct Production {
    /// How many requests may run at once, and for how long.
    pub limits: Limits,
    /// The audit Policy. Nothing is audited without both a policy and a backend.
    pub audit_policy_file: Option<PathBuf>,
    /// Where and how audit events are written.
    pub audit_log: Option<LogOptions>,
    /// The kubeconfig of a server that audit events are posted to, and how they are.
    pub audit_webhook: Option<(PathBuf, WebhookOptions)>,
    /// An EncryptionConfiguration.
    pub encryption_file: Option<PathBuf>,
}

/// The parts that must exist before the store is opened. The metrics and the supervisor are made
/// here because the audit log needs them.
pub(crate) struct Facilities {
    pub metrics: Families,
    pub supervisor: Supervisor,
    pub audit: Option<Arc<Audit>>,
    pub encryption: Arc<Encryption>,
}

impl Facilities {
    /// Reads the files that flags name, and opens the audit log.
    pub(crate) fn open(config: &Production) -> Result<Self, StartError> {
        let encryption = Arc::new(encryption(config.encryption_file.as_deref())?);
        let metrics = Families::default();
        let supervisor = Supervisor::default();
        let audit = open_audit(config, &metrics, &supervisor)?.map(Arc::new);
        Ok(Self {
            metrics,
            supervisor,
            audit,
            encryption,
        })
    }
}

fn open_audit(
    config: &Production,
    metrics: &Families,
    supervisor: &Supervisor,
) -> Result<Option<Audit>, StartError> {
    let policy = match &config.audit_policy_file {
        Some(path) => Some(load("--audit-policy-file", path, Policy::parse)?),
        None => None,
    };
    let has_backend = config.audit_log.is_some() || config.audit_webhook.is_some();
    if policy.is_some() != has_backend {
        tracing::warn!(
            "nothing is audited without both --audit-policy-file and --audit-log-path or \
             --audit-webhook-config-file"
        );
    }
    let Some(policy) = policy.filter(|_| has_backend) else {
        return Ok(None);
    };
    let mut audit = Audit::new(policy, &metrics.collectors);
    if let Some((kubeconfig, options)) = &config.audit_webhook {
        let flag = "--audit-webhook-config-file";
        let endpoint = Endpoint::load(kubeconfig).map_err(StartError::of_flag(flag))?;
        audit
            .add_webhook(*options, Box::new(AuditWebhook(endpoint)), supervisor)
            .map_err(StartError::of_flag(flag))?;
    }
    if let Some(log) = &config.audit_log {
        audit
            .add_log(log, supervisor)
            .map_err(|error| FileError::new(&log.path, error))
            .map_err(StartError::of_flag("--audit-log-path"))?;
    }
    Ok(Some(audit))
}

struct AuditWebhook(Endpoint);

impl Recipient for AuditWebhook {
    fn post(&self, body: Vec<u8>) -> BoxFuture<'_, Result<(), Undelivered>> {
        let limits = skeg_egress::Limits {
            time: Duration::from_secs(30),
            max_response_bytes: 1 << 20,
        };
        let undelivered = |error: EgressError| Undelivered {
            reason: error.to_string(),
            is_transient: error.is_transient(),
        };
        Box::pin(async move {
            self.0
                .post(body.into(), limits)
                .await
                .map_err(undelivered)?;
            Ok(())
        })
    }
}

/// Reads an EncryptionConfiguration, and reaches its KMS plugins. Without one, nothing is encrypted.
pub(crate) fn encryption(file: Option<&Path>) -> Result<Encryption, StartError> {
    let Some(path) = file else {
        return Ok(Encryption::default());
    };
    let flag = "--encryption-provider-config";
    let encryption = load(flag, path, Encryption::parse)?;
    encryption.start_kms().map_err(StartError::of_flag(flag))?;
    Ok(encryption)
}

/// Parses the file that `flag` names.
fn load<T, E: Display>(
    flag: &'static str,
    path: &Path,
    parse: fn(&[u8]) -> Result<T, E>,
) -> Result<T, StartError> {
    let text = skeg_pki::read_text(path).map_err(StartError::of_flag(flag))?;
    parse(text.as_bytes()).map_err(|why| StartError::flag(flag, FileError::new(path, why)))
}
