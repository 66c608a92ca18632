//! What Cargo knows of the workspace's packages, and of those that they use.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::programs::cargo;

#[derive(Deserialize)]
pub struct Package {
    pub name: String,
    pub version: String,
    pub license: Option<String>,
    pub manifest_path: PathBuf,
}

/// What Cargo prints.
pub fn ask(arguments: &str) -> Result<String> {
    let output = cargo().args(arguments.split(' ')).output()?;
    ensure!(
        output.status.success(),
        "cargo {arguments}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}

/// `flags` are those of `cargo metadata`.
pub fn packages<P: for<'de> Deserialize<'de>>(flags: &str) -> Result<Vec<P>> {
    #[derive(Deserialize)]
    struct Metadata<P> {
        packages: Vec<P>,
    }
    Ok(serde_json::from_str::<Metadata<P>>(&ask(&format!(
        "metadata --format-version 1 --locked {flags}"
    ))?)?
    .packages)
}
