//! Builds the Go programs in `tools/interop`. That must happen outside any sandbox, because it
//! needs the Go module proxy.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use tokio::process::Command;

use crate::programs::{project_path, run};
use crate::sandbox;

const BUILD_LIMIT: Duration = Duration::from_secs(1200);

/// Runs `go` in `tools/interop`, and returns its output.
pub async fn go(arguments: &[&str]) -> Result<String> {
    let mut go = Command::new("go");
    go.current_dir(project_path("tools/interop"))
        // `tools/upstream` builds the same libraries with this flag, so Go's cache has them.
        .env("GOFLAGS", "-gcflags=all=-dwarf=false")
        .args(arguments);
    run(&mut go, BUILD_LIMIT).await?.success()
}

/// Builds `packages` with `command`, which is `build` or `test -c`, and returns the folder of the
/// programs. Inside a sandbox, they must have been built already.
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
