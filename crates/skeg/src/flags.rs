//! The flags that describe a cluster, and their translation into a `skeg_cluster::Config`.
//!
//! [`ServerFlags`] are those of kube-apiserver, with a submodule for each heading of the help.
//! [`ClusterFlags`] add those for the scheduler, the controllers and simulated nodes. The doc
//! comments on the fields are the help, and the manual's reference of flags is generated from them.

mod accounts;
mod aggregation;
mod api;
mod audit;
mod companions;
mod durations;
mod etcd;
mod identity;
mod kubelets;
mod production;
mod ranges;
mod release;
mod services;
mod serving;
mod syntax;
#[cfg(test)]
mod tests;
mod unsupported;
mod values;

use std::path::{Path, PathBuf};
use std::time::Duration;

use skeg_cluster::{Cluster, Companions, Config, Etcd, KeySource, Storage, Testing};
use skeg_explain::{ClusterSource, Motion};

pub(crate) use self::companions::CompanionFlags;
pub(crate) use self::durations::duration;
use self::durations::duration_or_zero;
pub(crate) use self::etcd::EtcdFlags;
pub(crate) use self::services::{CERT_DIR_VARIABLE, ServiceFlags};
pub(crate) use self::syntax::{parse, parse_as};
use crate::copy::{Overrides, copy_of};

/// Which defaults apply where no flag is given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Defaults {
    /// Those of `skeg up` and `skeg run`, which differ only in their port.
    Cluster { port: u16 },
    /// Those of kube-apiserver.
    ApiServer,
}

/// The flags of kube-apiserver, and the few that Skeg adds to them.
#[derive(clap::Args)]
pub(crate) struct ServerFlags {
    // This comes first, as clap takes each flag away once it has filled its field.
    #[command(flatten)]
    values: values::FlagValues,
    /// The folder for objects, and with up and run also for keys and the kubeconfig [default: .skeg
    /// for up, a temporary folder for run]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Kubernetes version")]
    pub release: release::ReleaseFlags,
    #[command(flatten, next_help_heading = "etcd")]
    pub etcd: EtcdFlags,
    /// How often etcd's history is compacted; 0 leaves that to others
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration_or_zero)]
    etcd_compaction_interval: Duration,
    #[command(flatten, next_help_heading = "Serving")]
    serving: serving::ServingFlags,
    #[command(flatten, next_help_heading = "API and admission")]
    api: api::ApiFlags,
    #[command(flatten, next_help_heading = "Service accounts")]
    accounts: accounts::AccountFlags,
    #[command(flatten, next_help_heading = "Authentication and authorization")]
    identity: identity::IdentityFlags,
    #[command(flatten, next_help_heading = "Kubelets")]
    kubelets: kubelets::KubeletFlags,
    #[command(flatten, next_help_heading = "Aggregated APIs and peers")]
    aggregation: aggregation::AggregationFlags,
    #[command(flatten, next_help_heading = "Local Services")]
    services: ServiceFlags,
    #[command(flatten, next_help_heading = "Load, audit and encryption")]
    production: production::ProductionFlags,
    #[command(flatten)]
    unsupported: unsupported::UnsupportedFlags,
}

impl ServerFlags {
    /// Checks the flags, and makes a configuration of them. `data_dir` applies if no flag names
    /// one. Without `companions`, the cluster is a bare API server, which has no keys of its own.
    pub(crate) fn config(
        &self,
        defaults: Defaults,
        data_dir: &Path,
        companions: Option<Companions>,
    ) -> anyhow::Result<Config> {
        self.unsupported.check()?;
        let keys = if companions.is_some() {
            KeySource::Own
        } else {
            KeySource::Flags
        };
        let interval = self.etcd_compaction_interval;
        let compaction_interval = (!interval.is_zero()).then_some(interval);
        let data_dir = std::path::absolute(self.data_dir.as_deref().unwrap_or(data_dir))?;
        Ok(Config {
            local_services: self.services.services()?,
            service_cert_dir: self.services.cert_dir(&data_dir.join("services"))?,
            data_dir,
            storage: match self.etcd.config()? {
                Some(etcd) => Storage::Etcd(Etcd {
                    compaction_interval,
                    ..etcd
                }),
                None => Storage::Folder,
            },
            release: self.release.request()?,
            keys,
            serving: self.serving.config(defaults)?,
            accounts: self.accounts.config(keys)?,
            identity: self.identity.config(keys)?,
            kubelets: self.kubelets.config()?,
            aggregation: self.aggregation.config(),
            production: self.production.config()?,
            registry: self.api.registry(defaults),
            service_ranges: self.api.service_ranges(defaults)?,
            admission: self.api.admission(defaults)?,
            admission_config_file: self.api.admission_control_config_file.clone(),
            toleration_seconds: self.api.toleration_seconds(),
            companions: companions.unwrap_or_default(),
            copied: None,
            testing: None,
            flags: self.values.0.clone(),
        })
    }
}

/// The flags of `skeg up` and `skeg run`.
#[derive(clap::Args)]
pub(crate) struct ClusterFlags {
    #[command(flatten)]
    companions: CompanionFlags,
    #[command(flatten)]
    server: ServerFlags,
}

impl ClusterFlags {
    /// Starts the cluster, which with `--from` is a copy of another.
    pub(crate) async fn start(&self, config: Config) -> anyhow::Result<Cluster> {
        if self.companions.from.is_empty() {
            return Ok(Cluster::start(&config).await?);
        }
        let source = ClusterSource::Dump(self.companions.from.clone());
        let overrides = Overrides {
            scheduler_profile: self.companions.scheduler_profile,
            ..Overrides::default()
        };
        let replica = copy_of(&source, config, Motion::Running, overrides).await?;
        for remark in replica.remarks() {
            tracing::warn!("{remark}");
        }
        Ok(replica.cluster)
    }

    /// The configuration of a cluster on any free port, with a temporary folder for its keys.
    /// Unless flags name a store, its objects stay in memory, and tests can control it.
    pub(crate) fn throwaway(&self) -> anyhow::Result<(Config, tempfile::TempDir)> {
        let folder = tempfile::TempDir::with_prefix("skeg-");
        let folder =
            folder.map_err(|error| anyhow::anyhow!("cannot make a temporary folder: {error}"))?;
        let mut config = self.config(folder.path(), 0)?;
        if matches!(config.storage, Storage::Folder) && self.server.data_dir.is_none() {
            config.storage = Storage::Memory;
            config.testing = Some(Testing::default());
            config.companions.can_skip_time = true;
        }
        Ok((config, folder))
    }

    /// `data_dir` and `port` apply where no flag says otherwise.
    pub(crate) fn config(&self, data_dir: &Path, port: u16) -> anyhow::Result<Config> {
        let is_on_etcd = !self.server.etcd.etcd_servers.is_empty();
        let companions = self.companions.config(is_on_etcd)?;
        self.server
            .config(Defaults::Cluster { port }, data_dir, Some(companions))
    }
}
