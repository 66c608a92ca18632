//! The `join` suite: two real nodes join by `kubeadm join`, in the sandbox. Their pods then run
//! through a kill of Skeg, and through its upgrade to the next Kubernetes version.

use anyhow::{Context, Result};
use skeg_testbed::programs::project_path;
use skeg_testbed::server::Server;

use super::transcript::{Shell, kubernetes_version};
use super::{Report, Setting};

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let flags = |version: &str| {
        vec![
            "--bind-address=0.0.0.0".to_owned(),
            "--advertise-address=10.250.0.1".to_owned(),
            format!("--kubernetes-version={version}"),
        ]
    };
    let [before, after] = match kubernetes_version().as_str() {
        "1.34" | "1.35" => ["1.34", "1.35"],
        "1.36" => ["1.35", "1.36"],
        _ => ["1.36", "1.37"],
    };
    let mut server = Server::start_without_nodes(&setting.program, flags(before)).await?;
    let real_node = project_path("tools/real-node").display().to_string();
    let mut shell = Shell::new(&server, &setting.clients, "helm")?
        .with_variable("SKEG", setting.skeg().await?.display().to_string())
        .with_variable(
            "KUBEADM",
            setting.clients.join("kubeadm").display().to_string(),
        )
        .with_variable("REAL_NODE", real_node);
    for name in ["REAL_NODE_DIR", "REAL_NODE_KUBELET", "REAL_NODE_PREFIX"] {
        shell = shell.with_variable(name, std::env::var(name)?);
    }
    shell.play_file("join/joined.txt", "join", report).await?;

    server.kill_and_restart().await.context("after a kill")?;
    shell
        .play_file("join/running.txt", "join, after a kill", report)
        .await?;

    server.flags = flags(after);
    server.restart().await.context("the upgrade")?;
    shell
        .play_file("join/running.txt", "join, after an upgrade", report)
        .await
}
