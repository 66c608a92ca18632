//! Collects the licences of the crates that are built into the binary, for `THIRD-PARTY-LICENSES`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use skeg_testbed::metadata;
use skeg_testbed::metadata::Package;
use tokio::process::Command;

/// How many folder levels are searched. A crate that wraps a C library keeps that library's licence
/// in a subfolder.
const DEPTH: usize = 4;
const NAMES: [&str; 5] = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"];

/// Returns a list of the dependencies, followed by each distinct licence text under the crates that
/// have it.
pub(super) fn of_dependencies(target: &str) -> Result<String> {
    // Build dependencies count too, because one of them supplies the descriptions in OpenAPI.
    let tree = metadata::run_cargo(&format!(
        "tree --locked --package skeg --edges normal,build --prefix none --target {target}"
    ))?;
    let used: BTreeSet<_> = tree
        .lines()
        .filter_map(|line| line.split(" (").next())
        .collect();
    let mut page = "Skeg is built with these crates.\n\n".to_owned();
    let mut texts = BTreeMap::<_, Vec<_>>::new();
    let packages: Vec<Package> = metadata::packages(&format!("--filter-platform {target}"))?;
    for package in packages {
        let Package { name, version, .. } = &package;
        let title = format!("{name} v{version}");
        if !used.contains(title.as_str()) || name.starts_with("skeg") {
            continue;
        }
        let license = package
            .license
            .as_ref()
            .with_context(|| format!("{title} names no licence"))?;
        writeln!(
            page,
            "{title}: {license}; source at https://crates.io/crates/{name}/{version}"
        )?;
        for file in notices(&package.manifest_path.with_file_name(""), DEPTH)? {
            let text = String::from_utf8_lossy(&fs::read(file)?).into_owned();
            texts.entry(text).or_default().push(title.clone());
        }
    }
    for (text, titles) in texts {
        page += &section(&titles.join(", "), &text);
    }
    Ok(page)
}

/// The licence of the C library in a static build. Zig supplies that library.
pub(super) async fn of_musl() -> Result<String> {
    let mut python = Command::new("python3");
    python.args(["-c", "import ziglang; print(ziglang.__path__[0])"]);
    let zig = super::output(&mut python).await?;
    let file = Path::new(zig.trim()).join("lib/libc/musl/COPYRIGHT");
    Ok(section("musl", &fs::read_to_string(file)?))
}

fn section(title: &str, text: &str) -> String {
    format!("\n{:=<100}\n{title}\n\n{}\n", "", text.trim_end())
}

fn notices(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let name = path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .to_uppercase();
        if path.is_dir() && depth > 1 {
            files.extend(notices(&path, depth - 1)?);
        } else if path.is_file() && NAMES.iter().any(|start| name.starts_with(start)) {
            files.push(path);
        }
    }
    Ok(files)
}
