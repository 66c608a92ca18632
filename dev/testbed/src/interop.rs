//! The Go programs in `tools/interop`. They are built outside any sandbox, as that needs the module
//! proxy.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use tokio::process::Command;

use crate::programs::{project_path, run};
use crate::sandbox;

const BUILD_LIMIT: Duration = Duration::from_secs(1200);

/// Runs `go`, and gives what it prints.
pub async fn go(arguments: &[&str]) -> Result<String> {
    run(
        Command::new("go")
            .current_dir(project_path("tools/interop"))
            .args(arguments),
        BUILD_LIMIT,
    )
    .await?
    .success()
}

/// `command` is `build` or `test -c`. Gives the folder of the programs, which a sandbox only looks
/// up.
pub async fn build(command: &str, packages: &[&str]) -> Result<PathBuf> {
    if !sandbox::is_inside() {
        let command: Vec<_> = command
            .split(' ')
            .chain(["-o", "../../target/interop/"])
            .collect();
        go(&[&command, packages].concat()).await?;
    }
    Ok(project_path("target/interop"))
}
