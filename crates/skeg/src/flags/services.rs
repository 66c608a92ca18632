//! The flags that lead a Service to a process on this machine.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use skeg_cluster::LocalService;

/// Names the folder of the processes' certificate, to Skeg and to the programs that it starts.
pub(crate) const CERT_DIR_VARIABLE: &str = "SKEG_SERVICE_CERT_DIR";
const SERVICES_VARIABLE: &str = "SKEG_SERVICES";

#[derive(clap::Args)]
pub(crate) struct ServiceFlags {
    /// Call this local process for the webhooks and aggregated APIs behind a Service; may be
    /// repeated [default: $SKEG_SERVICES]
    #[arg(
        long,
        value_name = "NAMESPACE/NAME=127.0.0.1:PORT",
        value_delimiter = ','
    )]
    service: Vec<LocalService>,
    /// Where to write tls.crt and tls.key for those processes [default: $SKEG_SERVICE_CERT_DIR, or
    /// a folder beside the kubeconfig]
    #[arg(long, value_name = "DIR")]
    service_cert_dir: Option<PathBuf>,
}

impl ServiceFlags {
    pub(crate) fn services(&self) -> Result<Vec<LocalService>> {
        if !self.service.is_empty() {
            return Ok(self.service.clone());
        }
        let list = std::env::var(SERVICES_VARIABLE).unwrap_or_default();
        let entries = list.split(',').filter(|entry| !entry.trim().is_empty());
        let parse = |entry: &str| {
            let refusal = |error| anyhow!("{SERVICES_VARIABLE}: {entry:?}: {error}");
            entry.parse().map_err(refusal)
        };
        entries.map(parse).collect()
    }

    /// The folder for the certificate, which is `default` unless the user has named one.
    pub(crate) fn cert_dir(&self, default: &Path) -> Result<PathBuf> {
        let in_environment = std::env::var_os(CERT_DIR_VARIABLE).filter(|it| !it.is_empty());
        let named = self
            .service_cert_dir
            .clone()
            .or(in_environment.map(PathBuf::from));
        Ok(std::path::absolute(named.as_deref().unwrap_or(default))?)
    }
}
