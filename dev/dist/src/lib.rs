//! `cargo xtask dist`: builds a release archive, laid out to be unpacked into `/usr/local`, and
//! the packages for testing from other languages.

mod licences;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use skeg_testbed::programs::{build_skeg, project_path};
use skeg_testbed::{metadata, programs};
use tempfile::TempDir;
use tokio::process::Command;

const STEP_LIMIT: Duration = Duration::from_secs(300);
const MANUAL: [&str; 6] = [
    "README.md",
    "CONTRIBUTING.md",
    "SECURITY.md",
    "LICENSE",
    "docs",
    "examples",
];
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/skeg"),
    ("fish", "share/fish/vendor_completions.d/skeg.fish"),
    ("zsh", "share/zsh/site-functions/_skeg"),
];

/// The command line of `cargo xtask dist`.
#[derive(clap::Args)]
pub struct Options {
    /// A skeg to pack in place of a fresh release build
    #[arg(long, value_name = "PATH")]
    built: Option<PathBuf>,
    /// Also build the packages for Python, Node.js and Go; needs pip and npm
    #[arg(long)]
    packages: bool,
}

/// Builds the archive in `target/dist`, and prints its path.
pub async fn run(options: &Options) -> Result<()> {
    let skeg = match &options.built {
        Some(built) => std::path::absolute(built)?,
        None => build_skeg(true).await?,
    };
    let folder = project_path("target/dist");
    let archive = pack(&skeg, &folder).await?;
    if options.packages {
        output(Command::new(project_path("packages/build")).args([&skeg, &folder])).await?;
    }
    println!("{}", archive.display());
    Ok(())
}

/// Writes the archive of the binary `skeg` and its checksum into `folder`. Returns the archive's
/// path.
pub async fn pack(skeg: &Path, folder: &Path) -> Result<PathBuf> {
    let about_cargo = metadata::run_cargo("-vV")?;
    let host = about_cargo
        .lines()
        .find_map(|line| line.strip_prefix("host: "))
        .context("cargo names no host")?;
    let stage = TempDir::with_prefix("skeg-dist-")?;
    let name = format!("skeg-{}-{host}", env!("CARGO_PKG_VERSION"));
    lay_out(skeg, &stage.path().join(&name), host).await?;

    fs::create_dir_all(folder)?;
    let folder = folder.canonicalize()?;
    let archive = format!("{name}.tar.gz");
    let mut tar = Command::new("tar");
    // Fix the owners and modes, because root unpacks them as they are in the archive.
    tar.args([
        "--owner=0",
        "--group=0",
        "--numeric-owner",
        "--mode=go=u-w",
        "--sort=name",
        "-czf",
        &archive,
        "-C",
    ]);
    output(tar.arg(stage.path()).arg(&name).current_dir(&folder)).await?;
    let checksum = output(Command::new("sha256sum").arg(&archive).current_dir(&folder)).await?;
    fs::write(folder.join(format!("{archive}.sha256")), checksum)?;
    Ok(folder.join(archive))
}

/// Fills `root` with the binary, the systemd unit, man pages, shell completions and documentation.
async fn lay_out(skeg: &Path, root: &Path, host: &str) -> Result<()> {
    let place = |path: &str| -> Result<PathBuf> {
        let path = root.join(path);
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder)?;
        }
        Ok(path)
    };
    fs::copy(skeg, place("bin/skeg")?)?;
    let unit = project_path("packaging/skeg.service");
    fs::copy(unit, place("lib/systemd/system/skeg.service")?)?;
    let man_pages = root.join("share/man/man1");
    output(Command::new(skeg).arg("man-pages").arg(man_pages)).await?;
    for (shell, path) in COMPLETIONS {
        let script = output(Command::new(skeg).args(["completions", shell])).await?;
        fs::write(place(path)?, script)?;
    }
    let mut git = Command::new("git");
    git.arg("ls-files")
        .args(MANUAL)
        .current_dir(project_path(""));
    for page in output(&mut git).await?.lines() {
        let target = place(&format!("share/doc/skeg/{page}"))?;
        fs::copy(project_path(page), target)?;
    }
    let licences = licences::of_dependencies(host)?;
    fs::write(place("share/doc/skeg/THIRD-PARTY-LICENSES")?, licences)?;
    Ok(())
}

async fn output(command: &mut Command) -> Result<String> {
    programs::run(command, STEP_LIMIT).await?.success()
}
