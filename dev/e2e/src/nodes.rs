//! The `nodes` suite: two real kubelets with containerd, in the sandbox. Its sessions build on each
//! other, across two restarts of Skeg.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use skeg_testbed::programs;
use skeg_testbed::programs::project_path;
use skeg_testbed::server::Server;
use tokio::process::Command;

use super::transcript::{self, Shell};
use super::{Report, Setting};

/// The flags for the sandbox's own address, which pods can reach.
const ADDRESS: &str = "--bind-address=0.0.0.0 --advertise-address=10.250.0.1";
/// Makes kubelets rotate their certificates at once. Certificates are backdated by five minutes, so
/// one with this lifetime is due as soon as it is issued.
const BRIEF_CERTIFICATES: &str = "--cluster-signing-duration=30s";
const JOIN_CONFIG_LIMIT: Duration = Duration::from_secs(30);

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let flags = |more: &str| {
        ADDRESS
            .split(' ')
            .chain([more])
            .map(str::to_owned)
            .collect()
    };
    let mut server =
        Server::start_without_nodes(&setting.program, flags(BRIEF_CERTIFICATES)).await?;
    let skeg = setting.skeg().await?;
    let authority = server.kubeconfig().with_file_name("pki/ca.crt");
    let folder =
        PathBuf::from(std::env::var_os("REAL_NODE_DIR").context("the sandbox has no folder")?);
    for name in ["one", "two"] {
        let mut command = Command::new(&skeg);
        command
            .args(["join-config", name, "--kubeconfig"])
            .arg(server.kubeconfig());
        let bootstrap = folder.join(format!("{name}.bootstrap"));
        let outcome = programs::run(&mut command, JOIN_CONFIG_LIMIT).await?;
        fs::write(&bootstrap, outcome.success()?)?;
        join(name, &bootstrap, &authority).await?;
    }

    let shell = Shell::new(&server, &setting.clients, "helm")?
        .with_variable("NODES", folder.display().to_string());
    for (file, is_needed) in [
        ("joined", true),
        ("started", true),
        ("streams", false),
        ("restarted", false),
    ] {
        if file.ends_with("started") {
            server.flags = flags(&format!(
                "--kubelet-certificate-authority={}",
                authority.display()
            ));
            server.restart().await?;
        }
        for test in transcript::load(&format!("nodes/{file}.txt"))? {
            let name = format!("nodes: {}", test.name);
            let started = Instant::now();
            if is_needed {
                shell
                    .play(&test)
                    .await
                    .with_context(|| format!("{name}\n{}", server.log()))?;
                report.record(&name, started, Ok(()));
            } else {
                report.test(&name, shell.play(&test)).await;
            }
        }
    }
    Ok(())
}

/// Starts a node and has it join the cluster. Its processes end with the sandbox.
async fn join(name: &str, bootstrap: &Path, authority: &Path) -> Result<()> {
    let mut command = Command::new(project_path("tools/real-node"));
    command.arg("join").arg(bootstrap).args([
        name,
        "--",
        "--rotate-certificates",
        "--rotate-server-certificates",
    ]);
    command
        .args([
            "--kubeconfig=/var/lib/kubelet/kubeconfig",
            "--bootstrap-kubeconfig",
        ])
        .arg(bootstrap);
    let status = command
        .env("REAL_NODE_CLIENT_CA", authority)
        .status()
        .await?;
    ensure!(status.success(), "node {name} did not join: {status}");
    Ok(())
}
