//! `cargo xtask dist`: builds a release archive, laid out to be unpacked into `/usr/local`, and
//! the packages for testing from other languages.

mod licences;
mod order;
mod platform;
mod profile;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use skeg_testbed::programs::{build_skeg, project_path};
use skeg_testbed::{metadata, programs};
use tempfile::TempDir;
use tokio::process::Command;

pub use self::platform::Platform;
use self::platform::build_release;

const STEP_LIMIT: Duration = Duration::from_secs(300);
const GNU_TAR: &str = if cfg!(target_os = "macos") {
    "gtar"
} else {
    "tar"
};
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
    /// Build for this platform, into a folder of its name; may be repeated [default: this machine,
    /// with its own C library]
    #[arg(long, value_name = "TARGET")]
    target: Vec<Platform>,
    /// A skeg to pack in place of a fresh release build
    #[arg(long, value_name = "PATH")]
    built: Option<PathBuf>,
    /// Build twice, and let a profile of the first build guide the second; only for this machine,
    /// on Linux
    #[arg(long, conflicts_with = "built")]
    profile_guided: bool,
    /// Also build the packages for Python, Node.js and Go; needs pip and npm
    #[arg(long)]
    packages: bool,
}

/// Builds the archives in `target/dist`, and prints their paths.
pub async fn run(options: &Options) -> Result<()> {
    ensure!(
        options.built.is_none() || options.target.len() <= 1,
        "the program of --built is for one platform, so give at most one --target"
    );
    let can_train =
        cfg!(target_os = "linux") && options.target.iter().all(|it| it.is_this_machine());
    ensure!(
        can_train || !options.profile_guided,
        "--profile-guided runs the program that it builds, and so needs Linux on the target's processor"
    );
    if options.target.is_empty() {
        return distribute(options, None).await;
    }
    for &platform in &options.target {
        distribute(options, Some(platform)).await?;
    }
    Ok(())
}

async fn distribute(options: &Options, platform: Option<Platform>) -> Result<()> {
    let build = async |flags: Vec<String>| match platform {
        Some(platform) => platform.build(flags).await,
        None if flags.is_empty() => build_skeg(true).await,
        None => build_release("build", &host()?, &flags).await,
    };
    let skeg = match &options.built {
        Some(built) => std::path::absolute(built)?,
        None if options.profile_guided => profile::build_guided(build).await?,
        None => build(Vec::new()).await?,
    };
    let target = platform.map(Platform::target);
    let folder = project_path("target/dist").join(target.unwrap_or_default());
    let archive = pack(&skeg, platform, &folder).await?;
    if options.packages {
        let mut build = Command::new(project_path("packages/build"));
        output(build.args([&skeg, &folder]).args(target)).await?;
    }
    println!("{}", archive.display());
    Ok(())
}

/// Writes the archive of the binary `skeg` and its checksum into `folder`. Returns the archive's
/// path. Without a `platform`, the binary is an ordinary build for this machine.
pub async fn pack(skeg: &Path, platform: Option<Platform>, folder: &Path) -> Result<PathBuf> {
    let host = host()?;
    let target = platform.map_or(host.as_str(), |platform| platform.target());
    let stage = TempDir::with_prefix("skeg-dist-")?;
    let name = format!("skeg-{}-{target}", env!("CARGO_PKG_VERSION"));
    let mut licences = licences::of_dependencies(target)?;
    if platform.is_some_and(Platform::is_static) {
        licences += &licences::of_musl().await?;
    }
    let runnable = if platform.is_none_or(Platform::is_this_machine) {
        skeg.to_owned()
    } else {
        build_skeg(false).await?
    };
    lay_out(skeg, &runnable, &licences, &stage.path().join(&name)).await?;

    fs::create_dir_all(folder)?;
    let folder = folder.canonicalize()?;
    let archive = format!("{name}.tar.gz");
    let mut tar = Command::new(GNU_TAR);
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

/// The target of an ordinary build on this machine.
fn host() -> Result<String> {
    let about_cargo = metadata::run_cargo("-vV")?;
    let host = about_cargo
        .lines()
        .find_map(|line| line.strip_prefix("host: "));
    Ok(host.context("cargo names no host")?.to_owned())
}

/// Fills `root` with the binary, the systemd unit, man pages, shell completions and documentation.
/// `runnable` is a build that this machine can run, and writes the man pages and completions.
async fn lay_out(skeg: &Path, runnable: &Path, licences: &str, root: &Path) -> Result<()> {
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
    output(Command::new(runnable).arg("man-pages").arg(man_pages)).await?;
    for (shell, path) in COMPLETIONS {
        let script = output(Command::new(runnable).args(["completions", shell])).await?;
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
    fs::write(place("share/doc/skeg/THIRD-PARTY-LICENSES")?, licences)?;
    Ok(())
}

async fn output(command: &mut Command) -> Result<String> {
    programs::run(command, STEP_LIMIT).await?.success()
}
