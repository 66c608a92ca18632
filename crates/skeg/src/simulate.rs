//! `skeg simulate`: runs simulated nodes against another cluster, until a signal comes.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use crate::flags::duration;
use crate::log::Log;
use crate::stop::StopSignals;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// The kubeconfig of the cluster; its current context is used
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,
    /// How many simulated nodes to create, named node-1, node-2 and so on
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    #[arg(value_parser = clap::value_parser!(u16).range(..=10_000))]
    nodes: u16,
    /// That cluster's --node-monitor-grace-period: how long a node may go without a heartbeat
    #[arg(long, value_name = "DURATION", default_value = "50s", value_parser = duration)]
    node_monitor_grace_period: Duration,
}

pub(crate) async fn simulate(flags: &Flags, log: Log) -> anyhow::Result<ExitCode> {
    let mut signals = StopSignals::listen()?;
    let simulation = async {
        let _tasks = skeg_cluster::simulate(
            &flags.kubeconfig,
            flags.nodes,
            flags.node_monitor_grace_period,
        )
        .await?;
        log.announce("Simulating nodes, until Ctrl-C.");
        std::future::pending().await
    };
    tokio::select! {
        failure = simulation => failure,
        () = signals.next() => Ok(ExitCode::SUCCESS),
    }
}
