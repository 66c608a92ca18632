//! The `scenarios` suite: shell sessions on a whole cluster, with the scheduler, the controllers
//! and three simulated nodes.

use std::fs;
use std::time::Instant;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use skeg_testbed::programs::project_path;
use skeg_testbed::server::{Nodes, Server};

use super::transcript::{self, Shell};
use super::{Report, Setting};

/// The grace period is short enough to test the loss of a node, and long enough for a busy machine.
const NODES: Nodes = Nodes {
    count: 3,
    grace_period: "6s",
};
const AT_ONCE: usize = 4;
/// The title prefix of sessions that change shared state, and so must run one at a time.
const ALONE: &str = "alone:";

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let files = fs::read_dir(project_path("dev/e2e/sessions/scenarios"))?;
    let mut files = files
        .map(|file| Ok(file?.file_name().to_string_lossy().into_owned()))
        .collect::<Result<Vec<_>>>()?;
    files.sort();
    let mut sessions = Vec::new();
    for area in files.iter().filter_map(|file| file.strip_suffix(".txt")) {
        for test in transcript::load(&format!("scenarios/{area}.txt"))? {
            sessions.push((format!("scenarios: {area}: {}", test.name), test));
        }
    }
    sessions.retain(|(name, _)| report.selects(name));
    if sessions.is_empty() {
        return Ok(());
    }

    let server = Server::start_cluster(&setting.program, &setting.skeg().await?, NODES).await?;
    let shell = &Shell::new(&server, &setting.clients, "helm")?;
    let (alone, together): (Vec<_>, Vec<_>) = sessions
        .iter()
        .partition(|(_, test)| test.name.starts_with(ALONE));
    for (sessions, at_once) in [(together, AT_ONCE), (alone, 1)] {
        let plays = stream::iter(sessions).map(|(name, test)| async move {
            let started = Instant::now();
            (name, started, shell.play_and_clean_up(test).await)
        });
        let mut plays = plays.buffer_unordered(at_once);
        while let Some((name, started, outcome)) = plays.next().await {
            report.record(name, started, outcome);
        }
    }
    Ok(())
}
