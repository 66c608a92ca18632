//! The `aggregation` suite: runs a metrics API built on k8s.io/apiserver as an extension API server
//! of a whole cluster.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use skeg_testbed::interop::INTEROP;
use skeg_testbed::ports::free_ports;
use skeg_testbed::programs;
use skeg_testbed::server::{Nodes, Program, Server};
use tempfile::TempDir;
use tokio::process::Command;

use super::transcript::Shell;
use super::{Report, Setting};

/// Creates a front proxy certificate for upstream. Skeg generates its own. With the name in it,
/// an API server can also show it to its peers.
const MAKE_FRONT_PROXY: &str = "openssl req -x509 -newkey ec \
    -pkeyopt ec_paramgen_curve:prime256v1 -nodes \
    -addext subjectAltName=DNS:kubernetes.default.svc \
    -subj /CN=front-proxy-client -keyout proxy.key -out proxy.crt";

pub(super) async fn build() -> Result<PathBuf> {
    Ok(INTEROP.build(&["./metrics-api"]).await?.join("metrics-api"))
}

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let program = build().await?;
    let folder = TempDir::with_prefix("skeg-aggregation-")?;
    let flags = if let Program::Upstream = setting.program {
        front_proxy(folder.path()).await?
    } else {
        Vec::new()
    };
    let server = Server::start_cluster_with(
        &setting.program,
        &setting.skeg().await?,
        Nodes::with_default_grace(1),
        flags,
    )
    .await?;

    let port = free_ports()?.to_string();
    let mut command = Command::new(program);
    command
        .args(["--bind-address", "127.0.0.1"])
        .args(["--secure-port", &port])
        .arg("--cert-dir")
        .arg(folder.path());
    command
        .arg("--kubeconfig")
        .arg(server.kubeconfig())
        .stderr(File::create(folder.path().join("log"))?);
    let api = command.kill_on_drop(true).spawn()?;

    let shell = Shell::new(&server, &setting.clients, "helm")?
        .with_variable("PORT", port)
        .with_variable("API_PID", api.id().unwrap_or_default().to_string())
        .with_variable("API_FILES", folder.path().display().to_string());
    shell
        .play_file("aggregation.txt", "aggregation", report)
        .await
}

/// Creates the front proxy certificate in `folder`, and returns upstream's flags for it.
pub(super) async fn front_proxy(folder: &Path) -> Result<Vec<String>> {
    let mut shell = Command::new("sh");
    shell.args(["-c", MAKE_FRONT_PROXY]).current_dir(folder);
    let outcome = programs::run(&mut shell, Duration::from_secs(30)).await?;
    outcome.success()?;
    let flags = "--proxy-client-cert-file=$/proxy.crt --proxy-client-key-file=$/proxy.key \
        --requestheader-client-ca-file=$/proxy.crt --requestheader-username-headers=X-Remote-User \
        --requestheader-group-headers=X-Remote-Group \
        --requestheader-extra-headers-prefix=X-Remote-Extra-";
    Ok(flags
        .split(' ')
        .map(|flag| flag.replace('$', &folder.to_string_lossy()))
        .collect())
}
