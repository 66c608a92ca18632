//! `skeg join-config`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use crate::log::Log;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// The name that the kubelet registers
    node: String,
    /// The folder of the running cluster
    #[arg(long, value_name = "DIR", default_value = ".skeg")]
    data_dir: PathBuf,
    /// An administrator's kubeconfig, in place of the one in that folder
    #[arg(long, value_name = "FILE", conflicts_with = "data_dir")]
    kubeconfig: Option<PathBuf>,
    /// Where the node finds the API server [default: where the kubeconfig does, or in place of loopback, where pods do]
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// How long the kubelet has to join
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = crate::flags::duration)]
    ttl: Duration,
}

pub(crate) async fn join_config(flags: Flags, log: Log) -> anyhow::Result<ExitCode> {
    let admin = flags.kubeconfig.unwrap_or_else(|| flags.data_dir.join("kubeconfig"));
    let invitation = skeg_cluster::invite(&admin, &flags.node, flags.server.as_deref(), flags.ttl).await?;
    if invitation.is_loopback {
        let advice = "start the cluster with --bind-address, or name another address with --server";
        log.warn(&format!("{} is loopback, which no other machine reaches; {advice}", invitation.server));
    }
    std::io::stdout().write_all(&invitation.kubeconfig)?;
    Ok(ExitCode::SUCCESS)
}
