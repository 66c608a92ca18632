//! Profile-guided optimisation. A first build counts which code runs under the benchmark's loads.
//! The second build inlines that code, which saves time, and orders it, which saves memory.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use skeg_bench::Training;
use skeg_testbed::programs::project_path;
use tokio::process::Command;

use crate::order::FunctionOrder;
use crate::output;

/// Value profiles, such as the targets of indirect calls, are written only at exit, and the benchmark
/// kills its servers. Both builds must agree that there are none.
const NO_VALUE_PROFILES: &str = "-Cllvm-args=-disable-vp";

/// Makes the optimised program for this machine. `build` makes a release build, with the given flags
/// for rustc.
pub(crate) async fn build_guided(
    build: impl AsyncFn(Vec<String>) -> Result<PathBuf>,
) -> Result<PathBuf> {
    // The tool is looked for first, as the builds take long.
    let profdata = llvm_profdata().await?;
    let folder = project_path("").canonicalize()?.join("target/profile");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    let counts = folder.join("counts");
    fs::create_dir_all(&counts)?;

    // The benchmark kills its servers. With `%c` and relocation, they count straight into a file.
    let counting = build(vec![
        format!("-Cprofile-generate={}/%c", counts.display()),
        "-Cllvm-args=-runtime-counter-relocation".to_owned(),
        NO_VALUE_PROFILES.to_owned(),
    ]);
    let counting = counting.await?;

    // The counts of all runs add up.
    let profile = folder.join("skeg.profdata");
    let train = async |training: Training| {
        training.run(&counting).await?;
        let mut merge = Command::new(&profdata);
        output(merge.args(["merge", "-o"]).args([&profile, &counts])).await
    };
    let mut order = FunctionOrder::default();
    for idle in [Training::IdleApiServer, Training::IdleCluster] {
        train(idle).await?;
        let mut show = Command::new(&profdata);
        order.add_group(&output(show.args(["show", "--covered"]).arg(&profile)).await?);
    }
    train(Training::Loads).await?;

    let script = folder.join("order.ld");
    fs::write(&script, order.linker_script()?)?;
    build(vec![
        format!("-Cprofile-use={}", profile.display()),
        format!("-Clink-arg=-T{}", script.display()),
        NO_VALUE_PROFILES.to_owned(),
    ])
    .await
}

/// Finds the tool that merges the counts. It must be of the same LLVM as rustc, so the toolchain's
/// own comes before one on the PATH.
async fn llvm_profdata() -> Result<PathBuf> {
    let libraries = output(Command::new("rustc").args(["--print", "target-libdir"])).await?;
    let own = Path::new(libraries.trim()).with_file_name("bin/llvm-profdata");
    let tool = if own.exists() {
        own
    } else {
        "llvm-profdata".into()
    };
    output(Command::new(&tool).arg("--version"))
        .await
        .context("--profile-guided needs llvm-profdata: run `rustup component add llvm-tools`")?;
    Ok(tool)
}
