//! Builds and runs the linearizability checker in `tools/linearizable`, a Go program that uses
//! Porcupine.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use skeg_testbed::programs::{project_path, run};
use tokio::process::Command;

use super::history::{History, Outcome};

const LIMIT: Duration = Duration::from_secs(1200);
/// The checker's exit status for a history that is not linearizable.
const NOT_LINEARIZABLE: i32 = 3;

pub(super) async fn build() -> Result<PathBuf> {
    let program = project_path("target/linearizable");
    let mut go = Command::new("go");
    go.current_dir(project_path("tools/linearizable"))
        .args(["build", "-buildvcs=false", "-o"])
        .arg(&program);
    run(&mut go, LIMIT).await?.success()?;
    Ok(program)
}

/// Checks the history, and returns the checker's report for one that is not linearizable. The input
/// and a visualization are written to `folder`.
pub(super) async fn check(
    program: &Path,
    history: &History,
    folder: &Path,
) -> Result<Option<String>> {
    // Rejected writes are left out, so any client that saw such a value makes the check fail.
    let operations: Vec<_> = history
        .operations
        .iter()
        .filter(|operation| operation.outcome != Outcome::Refused)
        .collect();
    let file = folder.join("history.json");
    std::fs::write(&file, serde_json::to_vec(&operations)?)?;
    let mut checker = Command::new(program);
    checker.arg(file).arg(folder.join("history.html"));
    let verdict = run(&mut checker, LIMIT).await?;
    if verdict.status.code() == Some(NOT_LINEARIZABLE) {
        return Ok(Some(verdict.text.trim().to_owned()));
    }
    verdict.success()?;
    Ok(None)
}
