//! The `verdicts` suite: `tools/verdicts` has `skeg check` predict random changes, and then makes
//! them on upstream.

use anyhow::{Result, ensure};
use skeg_testbed::programs::project_path;
use skeg_testbed::server::{Nodes, Program, Server};
use tokio::process::Command;

use super::{Prerequisite, Report, Setting};

/// A check copies the whole cluster, so each change that is played at a time needs its own.
const CLUSTERS: usize = 4;
/// The tool's changes are sized for this many nodes.
const NODES: Nodes = Nodes::with_default_grace(3);
/// Upstream shows harm for some of these seeds.
const HARMFUL_SEEDS: &str = "1-4";
/// The tool's exit status for wrong verdicts, as opposed to seeds that it could not play.
const WRONG_VERDICTS: i32 = 1;

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let Some(corpus) = &setting.corpus else {
        report.missing_prerequisite("verdicts", Prerequisite::Corpus, "no --corpus");
        return Ok(());
    };
    let skeg = setting.skeg().await?;
    let mut clusters = Vec::new();
    for _ in 0..CLUSTERS {
        clusters.push(Server::start_cluster(&Program::Upstream, &skeg, NODES).await?);
    }
    let tool = |seeds: &str| {
        let mut command = Command::new(project_path("tools/verdicts/verdicts"));
        command.args(clusters.iter().map(Server::kubeconfig));
        command.args(["--seeds", seeds]);
        command.arg("--corpus").arg(corpus);
        command.arg("--clients").arg(&setting.clients);
        command.kill_on_drop(true);
        command
    };

    let seeds = &setting.seeds;
    let verdicts_hold = async {
        let mut command = tool(seeds);
        command.arg("--skeg").arg(&skeg);
        command.arg("--keep").arg(project_path("target/verdicts"));
        // The tool's output is not captured, so that each outcome shows at once in a long run.
        let status = command.status().await?;
        ensure!(status.success(), "it ended with {status}");
        Ok(())
    };
    let name = format!("verdicts: check tells what the seeds {seeds} do to upstream");
    report.test(&name, verdicts_hold).await;

    let stand_in_fails = async {
        let mut command = tool(HARMFUL_SEEDS);
        let stand_in = project_path("tools/verdicts/finds-nothing");
        command.arg("--skeg").arg(stand_in);
        let output = command.output().await?;
        ensure!(
            output.status.code() == Some(WRONG_VERDICTS),
            "it ended with {}\n{}{}",
            output.status,
            String::from_utf8_lossy(&output.stdout),
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(())
    };
    let name = "verdicts: a check that never finds anything fails the test";
    report.test(name, stand_in_fails).await;
    Ok(())
}
