//! `skeg join-config`: prints the bootstrap kubeconfig that `skeg_cluster::invite` makes for a
//! node.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use crate::flags::duration;
use crate::log::Log;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// The name of the node that will join
    node: String,
    /// The data folder of the running cluster [default: .skeg, unless KUBECONFIG is set]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// An administrator's kubeconfig, instead of the one in the data folder
    #[arg(long, value_name = "FILE", conflicts_with = "data_dir")]
    kubeconfig: Option<PathBuf>,
    /// The URL at which the node reaches the API server [default: the kubeconfig's, or if that is
    /// loopback, the advertise address]
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// How long the bootstrap token is valid
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration)]
    ttl: Duration,
}

pub(crate) async fn join_config(flags: Flags, log: Log) -> anyhow::Result<ExitCode> {
    let has_variable = std::env::var_os("KUBECONFIG").is_some_and(|files| !files.is_empty());
    let admin = match (flags.kubeconfig, flags.data_dir) {
        (Some(file), _) => Some(file),
        (None, Some(folder)) => Some(folder.join("kubeconfig")),
        // `invite` then finds the cluster as kubectl does.
        (None, None) if has_variable => None,
        (None, None) => Some(PathBuf::from(".skeg/kubeconfig")),
    };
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
