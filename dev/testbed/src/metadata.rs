//! Queries Cargo about the workspace's packages and their dependencies.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::programs::cargo;

/// A package, as `cargo metadata` describes it.
#[derive(Deserialize)]
pub struct Package {
    /// The package's name.
    pub name: String,
    /// Its version.
    pub version: String,
    /// Its SPDX licence expression, if it declares one.
    pub license: Option<String>,
    /// The path of its `Cargo.toml`.
    pub manifest_path: PathBuf,
}

/// Runs Cargo with space-separated `arguments`, and returns its standard output.
pub fn run_cargo(arguments: &str) -> Result<String> {
    let output = cargo().args(arguments.split(' ')).output()?;
    ensure!(
        output.status.success(),
        "cargo {arguments}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}

/// Lists the packages that `cargo metadata` reports with these extra `flags`.
pub fn packages<P: for<'de> Deserialize<'de>>(flags: &str) -> Result<Vec<P>> {
    #[derive(Deserialize)]
    struct Metadata<P> {
        packages: Vec<P>,
    }
    let json = run_cargo(&format!("metadata --format-version 1 --locked {flags}"))?;
    let metadata: Metadata<P> = serde_json::from_str(&json)?;
    Ok(metadata.packages)
}
