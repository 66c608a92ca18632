//! The flags that describe a cluster.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use skeg_cluster::{AdmissionPlugins, Config, Controllers, Ranges, SchedulerProfile};

use crate::ranges::{self, Families};

#[derive(clap::Args)]
pub(crate) struct ClusterFlags {
    /// The folder for objects, keys and the kubeconfig [up: .skeg; run: a temporary one]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The HTTPS port, or 0 for any free one [up: 6443; run: 0]
    #[arg(long, value_name = "PORT")]
    secure_port: Option<u16>,
    /// The address to listen on
    #[arg(long, value_name = "IP", default_value_t = Ipv4Addr::LOCALHOST.into())]
    bind_address: IpAddr,
    /// The address at which pods find the API server [default: the bind address]
    #[arg(long, value_name = "IP")]
    advertise_address: Option<IpAddr>,
    /// Where Services get their cluster IPs: one range, or one of each IP family
    #[arg(long, value_name = "CIDR[,CIDR]", default_value = "10.96.0.0/12", value_parser = ranges::service_ranges)]
    service_cluster_ip_range: Families,
    /// Where Services get their node ports
    #[arg(long, value_name = "FIRST-LAST", default_value = "30000-32767", value_parser = ranges::port_range)]
    service_node_port_range: RangeInclusive<u16>,
    /// Run the API server alone, without a scheduler or controllers
    #[arg(long)]
    api_only: bool,
    /// How many simulated nodes to create, named node-1, node-2 and so on
    #[arg(long, value_name = "COUNT", default_value_t = 0, conflicts_with = "api_only")]
    #[arg(value_parser = clap::value_parser!(u16).range(..=10_000))]
    nodes: u16,
    /// Let a webhook fail if only simulated pods could serve it, instead of skipping it with a warning
    #[arg(long)]
    strict_webhooks: bool,
    /// The controllers to run, separated by commas: * for all, NAME for one, -NAME to leave one out
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_value = "*", allow_hyphen_values = true)]
    #[arg(conflicts_with = "api_only")]
    controllers: Vec<String>,
    /// Run no scheduler
    #[arg(long)]
    no_scheduler: bool,
    /// skeg uses a cordoned node only if no other fits; upstream ranks it like any other for a pod that tolerates it
    #[arg(long, value_name = "skeg|upstream", default_value = "skeg", conflicts_with_all = ["api_only", "no_scheduler"])]
    scheduler_profile: SchedulerProfile,
    /// Where nodes get the ranges for their pods: one range, or one of each IP family
    #[arg(long, value_name = "CIDR[,CIDR]", default_value = "10.128.0.0/10", value_parser = ranges::families)]
    cluster_cidr: Families,
    /// How long a node may be silent before it counts as unreachable
    #[arg(long, value_name = "DURATION", default_value = "50s", value_parser = duration)]
    node_monitor_grace_period: Duration,
    /// Accept the bearer tokens in this file, which has lines of token,user,uid[,"group,group"]
    #[arg(long, value_name = "FILE")]
    token_auth_file: Option<PathBuf>,
    /// Admission plugins that must run, separated by commas (all that Skeg has do, unless disabled)
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    enable_admission_plugins: Vec<String>,
    /// Admission plugins to turn off, separated by commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    disable_admission_plugins: Vec<String>,
}

impl ClusterFlags {
    /// For a cluster on any free port that, unless it is given a folder, leaves nothing behind.
    pub(crate) fn throwaway(&self) -> anyhow::Result<(Config, tempfile::TempDir)> {
        let folder = tempfile::TempDir::with_prefix("skeg-");
        let folder = folder.map_err(|error| anyhow::anyhow!("cannot make a temporary folder: {error}"))?;
        Ok((Config { durable: self.data_dir.is_some(), ..self.config(folder.path(), 0)? }, folder))
    }

    /// `data_dir` and `port` count where no flag says otherwise.
    pub(crate) fn config(&self, data_dir: &Path, port: u16) -> anyhow::Result<Config> {
        Ok(Config {
            data_dir: std::path::absolute(self.data_dir.as_deref().unwrap_or(data_dir))?,
            durable: true,
            address: (self.bind_address, self.secure_port.unwrap_or(port)).into(),
            advertise_address: self.advertise_address,
            service_ranges: Ranges {
                cluster_ips: self.service_cluster_ip_range.0.clone(),
                node_ports: self.service_node_port_range.clone(),
            },
            pod_ranges: self.cluster_cidr.0.clone(),
            simulated_nodes: (!self.api_only).then_some(self.nodes),
            strict_webhooks: self.strict_webhooks,
            node_grace_period: self.node_monitor_grace_period,
            token_file: self.token_auth_file.clone(),
            admission: AdmissionPlugins::new(&self.enable_admission_plugins, &self.disable_admission_plugins)?,
            scheduler: (!self.api_only && !self.no_scheduler).then_some(self.scheduler_profile),
            controllers: if self.api_only { Controllers::default() } else { Controllers::new(&self.controllers)? },
        })
    }
}

pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse::<jiff::SignedDuration>().ok().filter(|duration| duration.is_positive());
    duration.map(|duration| duration.unsigned_abs()).ok_or("give a time such as 50s or 1m30s")
}
