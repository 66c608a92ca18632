//! Plays random histories on upstream and on Skeg, with `tools/parity/histories`.

use anyhow::{Result, ensure};
use skeg_testbed::programs::project_path;
use skeg_testbed::server::{Nodes, Program, Server};
use tokio::process::Command;

use super::{Report, Setting};

/// The tool makes its own nodes, and counts on this grace period.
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
        // It prints each verdict as it comes, as a long run takes many minutes.
        let status = histories.kill_on_drop(true).status().await?;
        ensure!(status.success(), "it ended with {status}");
        Ok(())
    };
    report
        .test(
            &format!(
                "histories: the seeds {} end as they do on upstream",
                setting.seeds
            ),
            test,
        )
        .await;
    Ok(())
}
