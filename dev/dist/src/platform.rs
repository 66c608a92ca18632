//! The platforms that a release is built for, and how the program is built for each.

use std::env::consts::{ARCH, OS};
use std::path::PathBuf;

use anyhow::Result;
use skeg_testbed::programs::{build_skeg_with, cargo, project_path};

/// A platform, named on the command line by Rust's target for it.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Platform {
    /// Linux on x86-64, statically linked
    #[value(name = "x86_64-unknown-linux-musl")]
    LinuxAmd64,
    /// Linux on arm64, statically linked
    #[value(name = "aarch64-unknown-linux-musl")]
    LinuxArm64,
    /// macOS on Intel
    #[value(name = "x86_64-apple-darwin")]
    MacAmd64,
    /// macOS on Apple silicon
    #[value(name = "aarch64-apple-darwin")]
    MacArm64,
}

impl Platform {
    pub(crate) fn target(self) -> &'static str {
        match self {
            Self::LinuxAmd64 => "x86_64-unknown-linux-musl",
            Self::LinuxArm64 => "aarch64-unknown-linux-musl",
            Self::MacAmd64 => "x86_64-apple-darwin",
            Self::MacArm64 => "aarch64-apple-darwin",
        }
    }

    /// Whether the program holds the C library musl.
    pub(crate) fn is_static(self) -> bool {
        matches!(self, Self::LinuxAmd64 | Self::LinuxArm64)
    }

    /// Whether this machine can run the program.
    pub(crate) fn is_this_machine(self) -> bool {
        let os = if self.is_static() { "linux" } else { "macos" };
        os == OS && self.target().starts_with(ARCH)
    }

    /// Makes a release build, with more flags for rustc. Zig is the C compiler and the linker, except
    /// that a Mac builds for macOS with its own.
    pub(crate) async fn build(self, mut flags: Vec<String>) -> Result<PathBuf> {
        if self.is_static() || OS != "macos" {
            if flags
                .iter()
                .any(|flag| flag.starts_with("-Cprofile-generate"))
            {
                let linker = project_path("packaging/zig-linker");
                flags.push(format!("-Clinker={}", linker.display()));
            }
            flags.push(self.flag_for_zig());
            build_release("zigbuild", self.target(), &flags).await
        } else {
            build_release("build", self.target(), &flags).await
        }
    }

    /// The flag that rustc needs to link with Zig.
    fn flag_for_zig(self) -> String {
        if self.is_static() {
            // Zig brings the C library, so Rust must not look for its own.
            "-Clink-self-contained=no".to_owned()
        } else {
            // Zig has no frameworks, and only a Mac may have Apple's SDK.
            format!("-Lframework={}", project_path("packaging/macos").display())
        }
    }
}

/// Runs a Cargo command that builds Skeg. Naming a target keeps the flags from build scripts.
pub(crate) async fn build_release(
    command: &str,
    target: &str,
    flags: &[String],
) -> Result<PathBuf> {
    let mut build = cargo();
    build.args([command, "--release", "--locked", "--target", target]);
    if !flags.is_empty() {
        build.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    }
    build_skeg_with(build).await
}
