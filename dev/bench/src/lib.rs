//! `cargo xtask bench`: runs Skeg and then upstream under the same loads, and compares the results
//! with Skeg's targets.
//!
//! Each part of the benchmark has a module. `usage` reads CPU time and memory, and `table` prints
//! the results.

mod api;
mod churn;
mod clients;
mod cluster;
mod corpus;
mod custom;
mod flood;
mod floor;
mod forks;
mod kwok;
mod overload;
mod pods;
mod rehearsal;
mod scale;
mod shop;
mod table;
mod training;
mod trial;
mod usage;
mod variety;
mod watcher;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use floor::serve_bare;
pub use kwok::install as install_kwok;
use skeg_testbed::programs::{build_skeg, cargo, install_upstream};
use skeg_testbed::sandbox;
use skeg_testbed::server::{Against, Program};
use table::Rows;
pub use training::Training;
pub use trial::run_trial;

/// The collection of the pods that the benchmarks create.
const PODS: &str = "/api/v1/namespaces/bench/pods";

/// How long a server is left alone before its idle memory is measured.
const SETTLING_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// The start, and pods and Deployments on the API server alone
    Api,
    /// Pods that differ, from the templates in --corpus
    Variety,
    /// Custom resources
    Custom,
    /// Applying the stacks in --corpus, and listing their CRDs
    Corpus,
    /// Writes on etcd
    Etcd,
    /// Lease updates under a flood of lists
    Flood,
    /// An idle and a busy cluster; needs root
    Cluster,
    /// Bare replies and appends, for scale
    Floor,
    /// Stalled watchers and concurrent lists under a memory cap; Skeg alone, and needs root
    Overload,
    /// A drain on the dump of a large cluster; Skeg alone
    Rehearsal,
    /// Resets and forks of a cluster with the CRDs in --corpus; Skeg alone
    Forks,
    /// Running --pods, beside upstream with kwok; needs root and Go, and only when named
    Kwok,
    /// A cluster of --nodes, and a tenth of it; Skeg alone, and only when named
    Scale,
    /// Pods that are replaced for --minutes; Skeg alone, and only when named
    Churn,
}

impl Part {
    const USUAL: [Part; 11] = [
        Part::Api,
        Part::Variety,
        Part::Custom,
        Part::Corpus,
        Part::Etcd,
        Part::Cluster,
        Part::Floor,
        Part::Overload,
        Part::Rehearsal,
        Part::Forks,
        Part::Flood,
    ];

    /// Whether this part also runs against upstream.
    fn is_compared(self) -> bool {
        !matches!(
            self,
            Part::Floor
                | Part::Overload
                | Part::Rehearsal
                | Part::Forks
                | Part::Scale
                | Part::Churn
        )
    }

    async fn measure(self, program: &Program, setting: &Setting<'_>) -> Result<Rows> {
        let mut rows = Rows::of(program.name());
        let outcome = match self {
            Part::Api => api::measure(program, setting, &mut rows).await,
            Part::Variety => variety::measure(program, setting, &mut rows).await,
            Part::Custom => custom::measure(program, &mut rows).await,
            Part::Corpus => corpus::measure(program, setting, &mut rows).await,
            Part::Etcd => api::measure_on_etcd(program, setting, &mut rows).await,
            Part::Flood => flood::measure(program, setting, &mut rows).await,
            Part::Cluster => cluster::measure(program, setting, &mut rows).await,
            Part::Floor => floor::measure(&mut rows).await,
            Part::Overload => overload::measure(setting, &mut rows).await,
            Part::Rehearsal => rehearsal::measure(setting, &mut rows).await,
            Part::Forks => forks::measure(setting, &mut rows).await,
            Part::Kwok => kwok::measure(program, setting, &mut rows).await,
            Part::Scale => scale::measure(setting, &mut rows).await,
            Part::Churn => churn::measure(setting, &mut rows).await,
        };
        outcome.with_context(|| format!("measuring {}", program.name()))?;
        Ok(rows)
    }
}

/// The command line of `cargo xtask bench`.
#[derive(clap::Args)]
pub struct Options {
    /// What to measure
    #[arg(value_enum, default_values_t = Part::USUAL)]
    parts: Vec<Part>,
    /// How many pods to create on the API server alone, and beside kwok
    #[arg(long, value_name = "N", default_value = "10000")]
    pods: std::num::NonZeroUsize,
    /// The nodes of the large cluster, which has 30 pods for each
    #[arg(
        long,
        value_name = "N",
        default_value = "5000",
        value_parser = clap::value_parser!(u16).range(100..)
    )]
    nodes: u16,
    /// How long the churn lasts
    #[arg(
        long,
        value_name = "N",
        default_value = "30",
        value_parser = clap::value_parser!(u32).range(3..)
    )]
    minutes: u32,
    /// A folder of stacks, as for `e2e`
    #[arg(long, value_name = "DIR")]
    corpus: Option<PathBuf>,
    /// The server to set beside upstream
    #[arg(long, value_enum, default_value = "skeg")]
    against: Against,
    /// Leave out upstream, and so the ratios and their targets
    #[arg(long)]
    alone: bool,
    /// A release build of Skeg to use in place of a fresh one
    #[arg(long, value_name = "PATH")]
    built: Option<PathBuf>,
}

/// The options and programs that every part can use.
struct Setting<'a> {
    options: &'a Options,
    skeg: PathBuf,
    kubectl: PathBuf,
}

impl Setting<'_> {
    fn skeg(&self) -> Program {
        Program::Skeg(self.skeg.clone())
    }

    /// The folder of `--corpus`. Without one, this says that `part` is left out.
    fn corpus_for(&self, server: &str, part: &str) -> Option<&Path> {
        let corpus = self.options.corpus.as_deref();
        if corpus.is_none() {
            eprintln!("{server}: left out {part}: no --corpus");
        }
        corpus
    }
}

/// Runs the selected parts and prints the table. Fails if a target was missed.
pub async fn run(options: &Options) -> Result<()> {
    if cfg!(debug_assertions) {
        // Rerun as a release build, because an unoptimised client would be the bottleneck.
        let mut optimised = cargo();
        optimised
            .args(["run", "--release", "--package", "xtask", "--"])
            .args(std::env::args_os().skip(1));
        return Err(optimised.exec()).context("cannot run cargo");
    }
    let kubectl = install_upstream(&[]).await?.join("kubectl");
    let skeg = match &options.built {
        Some(built) => std::path::absolute(built)?,
        None => build_skeg(true).await?,
    };
    let runs_upstream = !options.alone || matches!(options.against, Against::Upstream);
    if options.parts.contains(&Part::Kwok) && runs_upstream {
        kwok::install().await?;
    }
    let needs_sandbox = |part: &Part| matches!(part, Part::Cluster | Part::Overload | Part::Kwok);
    if options.parts.iter().any(needs_sandbox) && !sandbox::is_inside() {
        let mut arguments: Vec<_> = std::env::args_os().skip(1).collect();
        if options.built.is_none() {
            arguments.extend(["--built".into(), skeg.into()]);
        }
        return sandbox::rerun(arguments).await;
    }
    let setting = Setting {
        options,
        skeg,
        kubectl,
    };
    let candidate = match options.against {
        Against::Skeg => setting.skeg(),
        Against::Upstream => Program::Upstream,
    };
    let mut parts = Vec::new();
    for part in &options.parts {
        // Upstream goes second, and by default its flood comes last of all. A virtual machine
        // stalls while its host reclaims the memory that the flood used.
        let rows = part.measure(&candidate, &setting).await?;
        let reference = if part.is_compared() && !options.alone {
            Some(part.measure(&Program::Upstream, &setting).await?)
        } else {
            None
        };
        parts.push((reference, rows));
    }
    let missed = table::print(&parts, candidate.name());
    ensure!(missed == 0, "{missed} targets were missed");
    Ok(())
}
