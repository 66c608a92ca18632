//! The `examples` suite: runs the scripts in `examples` as a user would, and the examples of the
//! packages. Each script fails if one of its steps does. The Rust example is run by `cargo test` instead.

use std::env;
use std::os::unix::fs::symlink;
use std::time::Duration;

use anyhow::Result;
use skeg_testbed::programs::project_path;
use skeg_testbed::{programs, sandbox};
use tempfile::TempDir;
use tokio::process::Command;

use super::{Report, Setting};

/// The time limit of a script. It is long because Go may have to compile controller-runtime.
const LIMIT: Duration = Duration::from_secs(1200);

const SCRIPTS: [&str; 6] = [
    "examples/chart/run",
    "examples/operator/go/run",
    "examples/faults/run",
    "examples/java/run",
    "packages/test",
    "examples/small-cluster/run",
];

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let folder = TempDir::with_prefix("skeg-examples-")?;
    symlink(setting.skeg().await?, folder.path().join("skeg"))?;
    let inherited = env::var_os("PATH").unwrap_or_default();
    let ours = [folder.path().to_owned(), setting.clients.clone()];
    let path = env::join_paths(ours.into_iter().chain(env::split_paths(&inherited)))?;

    for script in SCRIPTS {
        let name = format!("examples: {script}");
        if script.contains("small-cluster")
            && let Some(why) = sandbox::obstacle().await
        {
            report.missing_prerequisite(&name, super::Prerequisite::Sandbox, why);
            continue;
        }
        let mut script = Command::new(project_path(script));
        let run = async {
            let outcome = programs::run(script.env("PATH", &path), LIMIT).await?;
            outcome.success()?;
            Ok(())
        };
        report.test(&name, run).await;
    }
    Ok(())
}
