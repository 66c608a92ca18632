//! `skeg apiserver`: the API server alone, in place of kube-apiserver.
//!
//! The program also runs this command when its own name is `kube-apiserver`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::ensure;
use skeg_cluster::Cluster;

use crate::envtest;
use crate::flags::{Defaults, ServerFlags};
use crate::stop::StopSignals;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Store objects in the folder of the etcd stand-in at --etcd-servers; see `skeg envtest`
    #[arg(long, requires = "etcd_servers")]
    #[arg(conflicts_with_all = ["data_dir", "etcd_cafile", "etcd_certfile"])]
    envtest: bool,
    /// Print the Kubernetes version and exit
    #[arg(long, value_name = "raw", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", hide_possible_values = true)]
    #[arg(value_parser = ["true", "false", "raw"])]
    version: Option<String>,
    #[command(flatten)]
    server: ServerFlags,
}

pub(crate) async fn apiserver(flags: Flags) -> anyhow::Result<ExitCode> {
    let Flags {
        envtest,
        version,
        mut server,
    } = flags;
    if version.is_some_and(|form| form != "false") {
        let minor = server.release.request()?.minor_if_new();
        println!("Kubernetes {}", minor.git_version());
        return Ok(ExitCode::SUCCESS);
    }
    let signals = StopSignals::listen()?;
    let config = if envtest {
        // Under envtest, `--etcd-servers` points at `skeg envtest-etcd`, which stores nothing and
        // only tells us its data folder. The embedded store runs there, in place of etcd.
        let stand_in = std::mem::take(&mut server.etcd.etcd_servers);
        let folder = envtest::data_folder(&stand_in).await?;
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
