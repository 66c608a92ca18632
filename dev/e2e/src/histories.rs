//! The `histories` suite: runs the same random sequences of changes on upstream and on Skeg with
//! `tools/parity/histories`, which compares how they end.

use anyhow::{Result, ensure};
use skeg_testbed::programs::project_path;
use skeg_testbed::server::{Nodes, Program, Server};
use tokio::process::Command;

use super::{Report, Setting};

/// The tool creates its own nodes, and relies on this grace period.
const NODES: Nodes = Nodes {
    count: 0,
    grace_period: "15s",
};

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let reference = Server::start_with(&Program::Upstream, Some(NODES), Vec::new()).await?;
    let candidate = Server::start_with(&setting.program, Some(NODES), Vec::new()).await?;
    let mut histories = Command::new(project_path("tools/parity/histories"));
    histories
        .arg(reference.kubeconfig())
        .arg(candidate.kubeconfig())
        .args(["--seeds", &setting.seeds]);
    let test = async {
        // The tool's output is not captured, so that each verdict shows at once in a long run.
        let status = histories.kill_on_drop(true).status().await?;
        ensure!(status.success(), "it ended with {status}");
        Ok(())
    };
    let seeds = &setting.seeds;
    let name = format!("histories: the seeds {seeds} end as they do on upstream");
    report.test(&name, test).await;
    Ok(())
}
