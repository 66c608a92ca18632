//! The settings that a cluster in production adds: load limits, audit and encryption at rest.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skeg_audit::{Audit, LogOptions, Policy};
use skeg_pki::FileError;
use skeg_registry::Families;
use skeg_server::Limits;
use skeg_store::encryption::Encryption;
use skeg_supervisor::Supervisor;

use crate::StartError;

/// The values of the flags for load limits, audit and encryption.
pub struct Production {
    /// How many requests may run at once, and for how long.
    pub limits: Limits,
    /// The audit Policy. Nothing is audited without both a policy and a log.
    pub audit_policy_file: Option<PathBuf>,
    /// Where and how audit events are written.
    pub audit_log: Option<LogOptions>,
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
        let policy = match &config.audit_policy_file {
            Some(path) => Some(load("--audit-policy-file", path, Policy::parse)?),
            None => None,
        };
        let metrics = Families::default();
        let supervisor = Supervisor::default();
        let audit = match (policy, &config.audit_log) {
            (Some(policy), Some(log)) => {
                let audit = Audit::open(policy, log, &metrics.0, &supervisor)
                    .map_err(|error| FileError::new(&log.path, error))
                    .map_err(StartError::of_flag("--audit-log-path"))?;
                Some(Arc::new(audit))
            }
            (None, None) => None,
            _ => {
                tracing::warn!(
                    "nothing is audited without both --audit-policy-file and --audit-log-path"
                );
                None
            }
        };
        Ok(Self {
            metrics,
            supervisor,
            audit,
            encryption,
        })
    }
}

/// Reads an EncryptionConfiguration. Without one, nothing is encrypted.
pub(crate) fn encryption(file: Option<&Path>) -> Result<Encryption, StartError> {
    match file {
        Some(path) => load("--encryption-provider-config", path, Encryption::parse),
        None => Ok(Encryption::default()),
    }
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
