//! The `parity` suite: runs each suite of `tools/parity` separately. That tool compares Skeg's
//! responses with upstream's.

use std::time::Duration;

use anyhow::{Context, Result};
use skeg_testbed::programs;
use skeg_testbed::programs::project_path;
use skeg_testbed::server::{Program, Server};
use tokio::process::Command;

use super::{Prerequisite, Report, Setting};

const SUITES: [&str; 6] = [
    "discovery",
    "objects",
    "validation",
    "protocol",
    "crd",
    "corpus",
];

const SUITE_LIMIT: Duration = Duration::from_secs(30 * 60);

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let tool = project_path("tools/parity/parity");
    let usable = programs::run(Command::new(&tool).arg("--help"), SUITE_LIMIT)
        .await?
        .success();
    usable.context("tools/parity needs `python3` to be Python 3.11 or later, with PyYAML")?;

    let reference = Server::start(&Program::Upstream).await?;
    let candidate = Server::start(&setting.program).await?;
    for suite in SUITES {
        let name =
            format!("parity: {suite} has the known differences from upstream, and no others");
        if !report.selects(&name) {
            continue;
        }
        if suite == "corpus" && setting.corpus.is_none() {
            report.missing_prerequisite(&name, Prerequisite::Corpus, "no --corpus");
            continue;
        }
        let mut parity = Command::new(&tool);
        parity
            .arg(reference.kubeconfig())
            .arg(candidate.kubeconfig())
            .arg(suite);
        if matches!(setting.program, Program::Upstream) {
            parity.arg("--known=/dev/null");
        }
        if let Some(corpus) = &setting.corpus {
            parity.arg("--objects").arg(corpus);
        }
        let test = async {
            let output = programs::run(&mut parity, SUITE_LIMIT).await?.success()?;
            for line in output.lines() {
                println!("        {line}");
            }
            Ok(())
        };
        report.test(&name, test).await;
    }
    Ok(())
}
