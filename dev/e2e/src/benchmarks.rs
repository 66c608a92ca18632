//! The `benchmarks` suite: runs the benchmark's longest parts at a small size, so that they still
//! work when someone needs their figures. Each part checks the server's answers itself. No test here
//! judges a time.

use anyhow::{Result, ensure};
use skeg_bench::run_trial;
use skeg_testbed::server::Program;

use super::report::Prerequisite;
use super::{Report, Setting};

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let name = "benchmarks: Skeg and kwok run as many pods on as many nodes";
    report.test(name, beside_kwok(setting)).await;

    let name = "benchmarks: a cluster is filled, restarted and emptied";
    report.test(name, largest_cluster(setting)).await;

    let name = "benchmarks: each of the corpus's templates makes a pod";
    if let Some(corpus) = &setting.corpus {
        let corpus = format!("--corpus={}", corpus.display());
        report.test(name, pods_that_differ(setting, &corpus)).await;
    } else {
        report.missing_prerequisite(name, Prerequisite::Corpus, "no --corpus");
    }
    Ok(())
}

async fn beside_kwok(setting: &Setting) -> Result<()> {
    let skeg = setting.skeg().await?;
    let rows = [
        "beside kwok: empty folder to 3 ready nodes",
        "beside kwok: 60 pods are running",
        "beside kwok: peak memory",
    ];
    for program in [&setting.program, &Program::Upstream] {
        let figures = run_trial(&["kwok", "--pods=50"], program, &skeg).await?;
        ensure_measured(&figures, &rows)?;
    }
    Ok(())
}

async fn largest_cluster(setting: &Setting) -> Result<()> {
    let skeg = setting.skeg().await?;
    let figures = run_trial(&["scale", "--nodes=100"], &setting.program, &skeg).await?;
    let rows = [
        "100 nodes: all pods are ready",
        "100 nodes: parses for each pod",
        "100 nodes: encodes for each pod",
        "100 nodes: maps copied for each pod",
        "100 nodes: floor: read the data file",
        "100 nodes: restart to ready",
        "ten times the cluster: delete a tenth with its namespace",
    ];
    ensure_measured(&figures, &rows)
}

async fn pods_that_differ(setting: &Setting, corpus: &str) -> Result<()> {
    let skeg = setting.skeg().await?;
    // The corpus has about 200 templates.
    let arguments = ["variety", "--pods=400", corpus];
    let figures = run_trial(&arguments, &setting.program, &skeg).await?;
    ensure_measured(&figures, &["peak memory with those pods"])
}

fn ensure_measured(figures: &[(String, f64)], rows: &[&str]) -> Result<()> {
    for row in rows {
        let is_measured = figures
            .iter()
            .any(|(name, figure)| name == row && *figure > 0.0);
        ensure!(is_measured, "no figure for {row:?} in {figures:#?}");
    }
    Ok(())
}
