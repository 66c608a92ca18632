//! Load limits, audit and encryption.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use skeg_audit::{Audit, LogOptions, Policy};
use skeg_pki::FileError;
use skeg_registry::Families;
use skeg_server::Limits;
use skeg_store::encryption::Encryption;
use skeg_supervisor::Supervisor;

use crate::StartError;

pub struct Production {
    pub limits: Limits,
    /// Nothing is audited without both a policy and a log.
    pub audit_policy_file: Option<PathBuf>,
    pub audit_log: Option<LogOptions>,
    pub encryption_file: Option<PathBuf>,
}

pub(crate) struct Found {
    pub metrics: Families,
    pub supervisor: Supervisor,
    pub audit: Option<Arc<Audit>>,
    pub encryption: Arc<Encryption>,
}

impl Found {
    /// Also opens the audit log.
    pub(crate) fn read(config: &Production) -> Result<Self, StartError> {
        let encryption = encryption(config.encryption_file.as_deref())?;
        let policy = load(
            "--audit-policy-file",
            config.audit_policy_file.as_deref(),
            Policy::parse,
        )?;
        if policy.is_some() != config.audit_log.is_some() {
            tracing::warn!(
                "nothing is audited without both --audit-policy-file and --audit-log-path"
            );
        }
        let metrics = Families::default();
        let supervisor = Supervisor::default();
        let audit = policy.zip(config.audit_log.as_ref()).map(|(policy, log)| {
            let refusal =
                |error| StartError::flag("--audit-log-path", FileError::new(&log.path, error));
            Audit::open(policy, log, &metrics.0, &supervisor)
                .map(Arc::new)
                .map_err(refusal)
        });
        Ok(Self {
            audit: audit.transpose()?,
            metrics,
            supervisor,
            encryption: Arc::new(encryption),
        })
    }
}

pub(crate) fn encryption(file: Option<&Path>) -> Result<Encryption, StartError> {
    load("--encryption-provider-config", file, Encryption::parse).map(Option::unwrap_or_default)
}

fn load<T>(
    flag: &'static str,
    path: Option<&Path>,
    parse: fn(&[u8]) -> Result<T, String>,
) -> Result<Option<T>, StartError> {
    let load = |path| {
        parse(skeg_pki::read_text(path)?.as_bytes()).map_err(|why| FileError::new(path, why))
    };
    path.map(load)
        .transpose()
        .map_err(|error| StartError::flag(flag, error))
}
