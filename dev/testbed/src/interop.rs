//! Builds the Go programs that are run against Skeg. That must happen outside any sandbox, because
//! it needs the Go module proxy.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use tokio::process::Command;

use crate::programs::{project_path, run};
use crate::sandbox;

const BUILD_LIMIT: Duration = Duration::from_secs(1200);

/// A Go module of this project, by its folder.
#[derive(Clone, Copy)]
pub struct Module(&'static str);

/// It has the same dependencies as upstream, so that Go's cache has most of them.
pub const INTEROP: Module = Module("tools/interop");
/// Real operators, which need newer ones.
pub const OPERATORS: Module = Module("tools/operators");

impl Module {
    /// Runs `go` in the module, and returns its output.
    async fn go(self, arguments: &[&str]) -> Result<String> {
        let mut go = Command::new("go");
        go.current_dir(project_path(self.0))
            // `tools/upstream` builds the same libraries with this flag.
            .env("GOFLAGS", "-gcflags=all=-dwarf=false")
            .args(arguments);
        run(&mut go, BUILD_LIMIT).await?.success()
    }

    /// The folder that holds the files of one of its dependencies, such as its charts.
    pub async fn folder_of(self, dependency: &str) -> Result<String> {
        let folder = self
            .go(&["list", "-m", "-f", "{{.Dir}}", dependency])
            .await?;
        Ok(folder.trim().to_owned())
    }

    /// Builds `packages`, and returns the folder of the programs. Inside a sandbox, they must have
    /// been built already.
    pub async fn build(self, packages: &[&str]) -> Result<PathBuf> {
        if !sandbox::is_inside() {
            let command = ["build", "-o", "../../target/interop/"];
            self.go(&[&command, packages].concat()).await?;
        }
        Ok(project_path("target/interop"))
    }

    /// Compiles the tests of a package into `program`. In a sandbox, that must have been done.
    pub async fn build_tests(self, package: &str, program: &Path) -> Result<()> {
        if !sandbox::is_inside() {
            let program = program.to_string_lossy();
            self.go(&["test", "-c", "-vet=off", "-o", &program, package])
                .await?;
        }
        Ok(())
    }
}
