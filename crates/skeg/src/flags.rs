//! The flags that describe a cluster.

mod accounts;
mod aggregation;
mod api;
mod companions;
mod etcd;
mod gates;
mod identity;
mod kubelets;
mod others;
mod production;
mod ranges;
mod serving;
mod syntax;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use skeg_cluster::{Cluster, Companions, Config, Etcd, KeySource, Storage};
use skeg_explain::{ClusterSource, Motion};

pub(crate) use self::companions::CompanionFlags;
pub(crate) use self::etcd::EtcdFlags;
pub(crate) use self::syntax::{parse, parse_as};
use crate::explain::copy_of;

/// Whose defaults count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Defaults {
    /// Those of `skeg up`, with its port.
    Cluster { port: u16 },
    /// Those of kube-apiserver.
    ApiServer,
}

/// The flags of kube-apiserver, and the few that Skeg adds to them.
#[derive(clap::Args)]
pub(crate) struct ServerFlags {
    /// The folder for objects, and for the keys and kubeconfig of up and run [up: .skeg; run: a
    /// temporary one]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    #[command(flatten, next_help_heading = "etcd")]
    pub etcd: EtcdFlags,
    /// How often etcd's history is dropped; 0 leaves that to others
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
    #[command(flatten, next_help_heading = "Aggregated APIs")]
    aggregation: aggregation::AggregationFlags,
    #[command(flatten, next_help_heading = "Load, audit and encryption")]
    production: production::ProductionFlags,
    #[command(flatten)]
    others: others::OtherFlags,
}

impl ServerFlags {
    /// `data_dir` counts if no flag names one. Without `companions` the cluster has no keys of its
    /// own.
    pub(crate) fn config(
        &self,
        defaults: Defaults,
        data_dir: &Path,
        companions: Option<Companions>,
    ) -> anyhow::Result<Config> {
        self.others.check()?;
        let keys = if companions.is_some() {
            KeySource::Own
        } else {
            KeySource::Flags
        };
        let compaction_interval =
            Some(self.etcd_compaction_interval).filter(|interval| !interval.is_zero());
        Ok(Config {
            data_dir: std::path::absolute(self.data_dir.as_deref().unwrap_or(data_dir))?,
            storage: self.etcd.config()?.map_or(Storage::Folder, |etcd| {
                Storage::Etcd(Etcd {
                    compaction_interval,
                    ..etcd
                })
            }),
            keys,
            serving: self.serving.config(defaults)?,
            accounts: self.accounts.config(keys)?,
            identity: self.identity.config(keys)?,
            kubelets: self.kubelets.config()?,
            aggregation: self.aggregation.config(),
            production: self.production.config()?,
            registry: self.api.registry(defaults)?,
            service_ranges: self.api.service_ranges(defaults)?,
            admission: self.api.admission(defaults)?,
            toleration_seconds: self.api.toleration_seconds(),
            companions: companions.unwrap_or_default(),
            copied: None,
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
    pub(crate) async fn start(&self, config: Config) -> anyhow::Result<Cluster> {
        if self.companions.from.is_empty() {
            return Ok(Cluster::start(&config).await?);
        }
        let choices = (None, self.companions.scheduler_profile);
        let replica = copy_of(
            &ClusterSource::Dump(self.companions.from.clone()),
            config,
            Motion::Running,
            choices,
        )
        .await?;
        for remark in replica.remarks() {
            tracing::warn!("{remark}");
        }
        Ok(replica.cluster)
    }

    /// For a cluster on any free port that, unless it is given a folder, leaves nothing behind.
    pub(crate) fn throwaway(&self) -> anyhow::Result<(Config, tempfile::TempDir)> {
        let folder = tempfile::TempDir::with_prefix("skeg-");
        let folder =
            folder.map_err(|error| anyhow::anyhow!("cannot make a temporary folder: {error}"))?;
        let mut config = self.config(folder.path(), 0)?;
        if matches!(config.storage, Storage::Folder) && self.server.data_dir.is_none() {
            config.storage = Storage::Memory;
        }
        Ok((config, folder))
    }

    /// `data_dir` and `port` count where no flag says otherwise.
    pub(crate) fn config(&self, data_dir: &Path, port: u16) -> anyhow::Result<Config> {
        let companions = self
            .companions
            .config(!self.server.etcd.etcd_servers.is_empty())?;
        self.server
            .config(Defaults::Cluster { port }, data_dir, Some(companions))
    }
}

/// A time above zero.
pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    duration_or_zero(text)
        .ok()
        .filter(|duration| !duration.is_zero())
        .ok_or("give a time such as 50s or 1m30s")
}

fn duration_or_zero(text: &str) -> Result<Duration, &'static str> {
    let duration = if text == "0" {
        Ok(jiff::SignedDuration::ZERO)
    } else {
        text.parse()
    };
    duration
        .ok()
        .and_then(|duration| duration.try_into().ok())
        .ok_or("give a time such as 0, 50s or 1m30s")
}
