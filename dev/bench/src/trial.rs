//! Runs parts of the benchmark on one server, with no targets and no table. The benchmark's own
//! tests do that, and so does the training of a profile-guided build.

use std::path::Path;

use anyhow::Result;
use clap::Parser;
use skeg_testbed::server::Program;

use super::{Options, Setting};

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Arguments {
    #[command(flatten)]
    options: Options,
}

/// Runs what `arguments` would select after `cargo xtask bench`, and returns each row's name and
/// figure. The caller provides the sandbox for a part that needs one.
pub async fn run_trial(
    arguments: &[&str],
    program: &Program,
    skeg: &Path,
) -> Result<Vec<(String, f64)>> {
    let Arguments { options } = Arguments::try_parse_from(arguments)?;
    let setting = Setting {
        options: &options,
        skeg: skeg.to_owned(),
        kubectl: "kubectl".into(),
    };
    let mut figures = Vec::new();
    for part in &options.parts {
        figures.extend(part.measure(program, &setting).await?.figures());
    }
    Ok(figures)
}
