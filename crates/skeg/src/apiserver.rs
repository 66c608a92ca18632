//! `skeg apiserver`, which is also what the program does when it is named `kube-apiserver`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::ensure;
use skeg_cluster::Cluster;

use crate::envtest;
use crate::flags::{Defaults, ServerFlags};
use crate::stop::StopSignals;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Keep the objects in the folder of the stand-in that --etcd-servers names; see `skeg envtest`
    #[arg(long, requires = "etcd_servers", conflicts_with_all = ["data_dir", "etcd_cafile", "etcd_certfile"])]
    envtest: bool,
    /// Print the version of Kubernetes, and stop
    #[arg(long, value_name = "raw", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = ["true", "false", "raw"], hide_possible_values = true)]
    version: Option<String>,
    #[command(flatten)]
    server: ServerFlags,
}

pub(crate) async fn apiserver(
    Flags {
        envtest,
        version,
        mut server,
    }: Flags,
) -> anyhow::Result<ExitCode> {
    if version.is_some_and(|form| form != "false") {
        println!("Kubernetes {}", skeg_cluster::VERSION);
        return Ok(ExitCode::SUCCESS);
    }
    let signals = StopSignals::listen()?;
    let config = if envtest {
        let folder = envtest::data_folder(&std::mem::take(&mut server.etcd.etcd_servers)).await?;
        server.config(Defaults::ApiServer, &folder, envtest::companions()?)?
    } else {
        let has_folder = server.data_dir.is_some();
        let has_etcd = !server.etcd.etcd_servers.is_empty();
        ensure!(
            has_folder || has_etcd,
            "--data-dir: it is required, unless there is --etcd-servers"
        );
        ensure!(
            !has_folder || !has_etcd,
            "--data-dir: objects cannot be both there and at --etcd-servers"
        );
        server.config(Defaults::ApiServer, Path::new("."), None)?
    };
    let cluster = Cluster::start(&config).await?;
    tracing::info!("ready at {}", cluster.url());
    Ok(signals.serve(cluster).await)
}
