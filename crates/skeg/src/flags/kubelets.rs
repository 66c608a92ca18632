//! The flags for connections to kubelets.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use skeg_cluster::Kubelets;

const ADDRESS_TYPES: [&str; 5] = [
    "Hostname",
    "InternalDNS",
    "InternalIP",
    "ExternalDNS",
    "ExternalIP",
];

#[derive(clap::Args)]
pub(super) struct KubeletFlags {
    /// The CA that kubelets' serving certificates are verified with [default: no verification]
    #[arg(long, value_name = "FILE")]
    kubelet_certificate_authority: Option<PathBuf>,
    /// The client certificate for kubelets [default for up and run: one from the cluster's CA]
    #[arg(long, value_name = "FILE")]
    kubelet_client_certificate: Option<PathBuf>,
    /// The private key for --kubelet-client-certificate
    #[arg(long, value_name = "FILE")]
    kubelet_client_key: Option<PathBuf>,
    /// The types of node address to connect to, in order of preference [default:
    /// Hostname,InternalDNS,InternalIP,ExternalDNS,ExternalIP]
    #[arg(long, value_name = "TYPES", value_delimiter = ',')]
    kubelet_preferred_address_types: Vec<String>,
    /// How long connecting to a kubelet may take; 0 means no limit [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = super::duration_or_zero)]
    kubelet_timeout: Option<Duration>,
}

impl KubeletFlags {
    pub(super) fn config(&self) -> Result<Kubelets> {
        let identity_files = match (&self.kubelet_client_certificate, &self.kubelet_client_key) {
            (Some(_), None) => bail!("--kubelet-client-certificate: it needs --kubelet-client-key"),
            (None, Some(_)) => bail!("--kubelet-client-key: it needs --kubelet-client-certificate"),
            (certificate, key) => certificate.clone().zip(key.clone()),
        };
        let address_types = match &self.kubelet_preferred_address_types[..] {
            [] => ADDRESS_TYPES.map(str::to_owned).to_vec(),
            given => given.to_vec(),
        };
        let timeout = match self.kubelet_timeout {
            Some(Duration::ZERO) => Duration::MAX,
            given => given.unwrap_or(Duration::from_secs(5)),
        };
        Ok(Kubelets {
            ca_file: self.kubelet_certificate_authority.clone(),
            identity_files,
            address_types,
            timeout,
        })
    }
}
