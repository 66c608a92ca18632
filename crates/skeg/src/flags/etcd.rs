//! The flags for keeping objects in etcd.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use skeg_cluster::{Endpoint, Etcd};

#[derive(clap::Args)]
pub(crate) struct EtcdFlags {
    /// The URLs of etcd's members. With these, objects are stored in etcd instead of the data
    /// folder
    #[arg(long, value_name = "URLS", value_delimiter = ',')]
    pub etcd_servers: Vec<String>,
    /// The CAs that etcd's certificates are verified with [default: the system's]
    #[arg(long, value_name = "FILE", requires = "etcd_servers")]
    etcd_cafile: Option<PathBuf>,
    /// The client certificate for etcd
    #[arg(
        long,
        value_name = "FILE",
        requires = "etcd_servers",
        requires = "etcd_keyfile"
    )]
    etcd_certfile: Option<PathBuf>,
    /// The private key for --etcd-certfile
    #[arg(long, value_name = "FILE", requires = "etcd_certfile")]
    etcd_keyfile: Option<PathBuf>,
    /// The prefix of the cluster's keys in etcd
    #[arg(long, value_name = "PATH", default_value = "/registry")]
    etcd_prefix: String,
}

impl EtcdFlags {
    /// Returns `None` without `--etcd-servers`. The result has no compaction interval.
    pub(crate) fn config(&self) -> Result<Option<Etcd>> {
        let has_files = self.etcd_cafile.is_some() || self.etcd_certfile.is_some();
        let endpoint = |text: &String| {
            let endpoint = Endpoint::parse(text.trim(), has_files);
            let endpoint = endpoint.with_context(|| {
                format!("--etcd-servers: {text:?} is not like https://HOST:PORT")
            })?;
            ensure!(
                endpoint.is_secure || !has_files,
                "--etcd-servers: {endpoint} would not use the files for TLS"
            );
            Ok(endpoint)
        };
        let endpoints = self
            .etcd_servers
            .iter()
            .map(endpoint)
            .collect::<Result<Vec<_>>>()?;
        ensure!(
            !self.etcd_prefix.is_empty(),
            "--etcd-prefix: it is empty; the root of etcd is /"
        );
        // Upstream would resolve `.` and `..`, and so use other keys than Skeg.
        let has_dots = self
            .etcd_prefix
            .split('/')
            .any(|part| matches!(part, "." | ".."));
        ensure!(
            !has_dots,
            "--etcd-prefix: it may not have . or .. as a part"
        );
        ensure!(
            !endpoints.is_empty() || self.etcd_prefix == "/registry",
            "--etcd-prefix: it needs --etcd-servers"
        );
        Ok((!endpoints.is_empty()).then(|| Etcd {
            endpoints,
            ca_file: self.etcd_cafile.clone(),
            identity_files: self.etcd_certfile.clone().zip(self.etcd_keyfile.clone()),
            prefix: self.etcd_prefix.clone(),
            compaction_interval: None,
        }))
    }
}
