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
    /// The folder of the running cluster [default: .skeg, unless KUBECONFIG is set]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// An administrator's kubeconfig, in place of the one in that folder
    #[arg(long, value_name = "FILE", conflicts_with = "data_dir")]
    kubeconfig: Option<PathBuf>,
    /// Where the node finds the API server [default: where the kubeconfig does, or in place of
    /// loopback, where pods do]
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// How long the kubelet has to join
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = crate::flags::duration)]
    ttl: Duration,
}

pub(crate) async fn join_config(flags: Flags, log: Log) -> anyhow::Result<ExitCode> {
    let has_variable = std::env::var_os("KUBECONFIG").is_some_and(|files| !files.is_empty());
    let folder = flags
        .data_dir
        .or_else(|| (!has_variable).then(|| ".skeg".into()));
    let admin = flags
        .kubeconfig
        .or(folder.map(|folder| folder.join("kubeconfig")));
    let invitation = skeg_cluster::invite(
        admin.as_deref(),
        &flags.node,
        flags.server.as_deref(),
        flags.ttl,
    )
    .await?;
    if invitation.is_loopback {
        let advice = "start the cluster with --bind-address, or name another address with --server";
        log.warn(&format!(
            "{} is loopback, which no other machine reaches; {advice}",
            invitation.server
        ));
    }
    std::io::stdout().write_all(&invitation.kubeconfig)?;
    Ok(ExitCode::SUCCESS)
}
