//! The flags for what runs beside the API server: the scheduler, the controllers and simulated
//! nodes.

use std::path::PathBuf;
use std::time::Duration;

use skeg_cluster::{Companions, Controllers, SchedulerConfiguration, SchedulerProfile};

use super::durations::duration;
use super::ranges::{self, IpRanges};

#[derive(clap::Args)]
pub(crate) struct CompanionFlags {
    /// Run the API server alone, without a scheduler or controllers
    #[arg(long)]
    api_only: bool,
    /// Start with the objects of this dump or snapshot, as a copy in memory that opens no
    /// connections; may be repeated
    #[arg(long, value_name = "DUMP")]
    pub from: Vec<PathBuf>,
    /// How many simulated nodes to create, named node-1, node-2 and so on
    #[arg(
        long,
        value_name = "COUNT",
        default_value_t = 0,
        conflicts_with = "api_only"
    )]
    #[arg(value_parser = clap::value_parser!(u16).range(..=10_000))]
    nodes: u16,
    /// Treat a webhook that is served only by simulated pods as unreachable, instead of skipping it
    /// with a warning
    #[arg(long)]
    strict_webhooks: bool,
    /// The controllers to run, separated by commas: * for all, NAME for one, -NAME to leave one out
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        default_value = "*",
        allow_hyphen_values = true
    )]
    #[arg(conflicts_with = "api_only")]
    controllers: Vec<String>,
    /// Use leader election for the scheduler, the controllers and simulated nodes [default: true
    /// with --etcd-servers]
    #[arg(long)]
    leader_elect: Option<bool>,
    /// Do not run the scheduler
    #[arg(long)]
    no_scheduler: bool,
    /// How to schedule a pod that tolerates a cordon: skeg uses a cordoned node only if no other
    /// fits, and upstream treats it like any other [default: skeg; with --from, as in the source]
    #[arg(long, value_name = "skeg|upstream", conflicts_with_all = ["api_only", "no_scheduler"])]
    pub scheduler_profile: Option<SchedulerProfile>,
    /// A KubeSchedulerConfiguration file, for the weights of the score plugins and the scoring
    /// strategy of NodeResourcesFit
    #[arg(long, value_name = "FILE", conflicts_with_all = ["api_only", "no_scheduler"])]
    scheduler_config: Option<PathBuf>,
    /// The range from which nodes get their pod CIDRs, or one range of each IP family
    #[arg(long, value_name = "CIDR[,CIDR]", default_value = "10.128.0.0/10")]
    #[arg(value_parser = ranges::ip_ranges)]
    cluster_cidr: IpRanges,
    /// How long a node may go without a heartbeat before it is marked unreachable
    #[arg(long, value_name = "DURATION", default_value = "50s", value_parser = duration)]
    node_monitor_grace_period: Duration,
    /// The longest lifetime of a certificate that is issued for a CertificateSigningRequest
    #[arg(long, value_name = "DURATION", default_value = "8760h", value_parser = duration)]
    cluster_signing_duration: Duration,
}

impl CompanionFlags {
    pub(crate) fn config(&self, is_on_etcd: bool) -> anyhow::Result<Companions> {
        Ok(Companions {
            can_skip_time: false,
            scheduler: (!self.api_only && !self.no_scheduler)
                .then_some(self.scheduler_profile.unwrap_or_default()),
            scheduler_configuration: self.scheduler_configuration()?,
            controllers: if self.api_only {
                Controllers::default()
            } else {
                Controllers::new(&self.controllers)?
            },
            pod_ranges: self.cluster_cidr.0.clone(),
            simulated_nodes: (!self.api_only).then_some(self.nodes),
            node_grace_period: self.node_monitor_grace_period,
            signing_duration: self.cluster_signing_duration,
            strict_webhooks: self.strict_webhooks,
            elects_leaders: self.leader_elect.unwrap_or(is_on_etcd),
        })
    }

    fn scheduler_configuration(&self) -> anyhow::Result<SchedulerConfiguration> {
        let Some(path) = &self.scheduler_config else {
            return Ok(SchedulerConfiguration::default());
        };
        let read = || anyhow::Ok(SchedulerConfiguration::parse(&std::fs::read(path)?)?);
        read().map_err(|error| anyhow::anyhow!("--scheduler-config: {path:?}: {error}"))
    }
}
