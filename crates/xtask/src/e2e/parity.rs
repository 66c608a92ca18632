//! Runs each suite of `tools/parity` alone.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::process::Command;

use super::{Report, Setting};
use crate::programs::{self, project_path};
use crate::server::{Program, Server};

const SUITES: [&str; 6] = ["discovery", "objects", "validation", "protocol", "crd", "corpus"];
const MIN_PERCENT: &str = "99.5";
const SUITE_LIMIT: Duration = Duration::from_secs(30 * 60);

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let tool = project_path("tools/parity/parity");
    let usable = programs::run(Command::new(&tool).arg("--help"), SUITE_LIMIT).await?.success();
    usable.context("tools/parity needs `python3` to be Python 3.11 or later, with PyYAML")?;

    let reference = Server::start(&Program::Upstream).await?;
    let candidate = Server::start(&setting.program).await?;
    for suite in SUITES {
        let name = format!("parity: {MIN_PERCENT}% of {suite} agrees with upstream");
        if suite == "corpus" && setting.corpus.is_none() {
            report.skip(&name, "no --corpus");
            continue;
        }
        let mut parity = Command::new(&tool);
        parity.arg(reference.kubeconfig()).arg(candidate.kubeconfig()).args([suite, "--min", MIN_PERCENT]);
        if let Some(corpus) = &setting.corpus {
            parity.arg("--objects").arg(corpus);
        }
        let test = async {
            let output = programs::run(&mut parity, SUITE_LIMIT).await?.success()?;
            // The differences that remain, and the exact share.
            output.lines().filter(|line| !line.starts_with("parity: ")).for_each(|line| println!("        {line}"));
            Ok(())
        };
        report.test(&name, test).await;
    }
    Ok(())
}
