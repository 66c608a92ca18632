//! `cargo xtask e2e`: end-to-end tests that drive a running server with real clients.
//!
//! Most suites have a module of their own. Many are shell sessions in `dev/e2e/sessions`, which
//! `transcript` runs. `report` prints the results.

mod aggregation;
mod alike;
mod benchmarks;
mod clients;
mod controllers;
pub(crate) mod corpus;
mod envtest;
mod etcd;
mod examples;
mod explain;
mod histories;
mod install;
mod join;
mod kubeadm;
mod leadership;
mod nodes;
mod operators;
mod parity;
mod protobuf;
mod report;
mod scenarios;
mod snapshots;
mod transcript;
mod verdicts;
mod webhooks;
mod workloads;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::ValueEnum;
use regex::Regex;
use report::{Prerequisite, Report};
use skeg_testbed::programs::{build_skeg, install_upstream};
use skeg_testbed::sandbox;
use skeg_testbed::server::{Against, Program, Server};

/// The suites that run when none is named.
const DEFAULT_SUITES: &[Suite] = &[
    Suite::Kubectl,
    Suite::Helm,
    Suite::Webhooks,
    Suite::Protobuf,
    Suite::Alike,
    Suite::Controllers,
    Suite::Scenarios,
    Suite::Snapshots,
    Suite::Nodes,
    Suite::Join,
    Suite::Kubeadm,
    Suite::Corpus,
    Suite::Etcd,
    Suite::Install,
];

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Suite {
    /// Every common kubectl command
    Kubectl,
    /// The life of a release, with Helm 3 and 4
    Helm,
    /// kubectl 1.29, k9s in a terminal, and the Python client, which must be installed
    Clients,
    /// The release archive, unpacked elsewhere, works
    Install,
    /// The scripts in examples, and the packages; needs Go, pip, npm and Maven, and one runs in a sandbox that needs root
    Examples,
    /// Live admission and conversion webhooks on loopback
    Webhooks,
    /// Upstream's protobuf reads as its JSON does, and both servers answer protobuf alike
    Protobuf,
    /// Concurrent writers and expired versions fare alike on both servers
    Alike,
    /// Upstream's controller manager and scheduler work against Skeg
    Controllers,
    /// Sessions on a whole cluster with simulated nodes; against upstream, in a sandbox that needs
    /// root
    Scenarios,
    /// Random histories end as they do on upstream; needs Python 3.11 with PyYAML, and runs in a
    /// sandbox that needs root
    Histories,
    /// Snapshots carry a cluster from the embedded store to etcd and back
    Snapshots,
    /// Two real kubelets join, run pods and stream; runs in a sandbox that needs root
    Nodes,
    /// Two nodes join by kubeadm, and outlast a kill and an upgrade; runs in a sandbox that needs
    /// root
    Join,
    /// Skeg runs from kubeadm's command line and certificates; runs in a sandbox that needs root
    Kubeadm,
    /// Upstream's controllers and two replicas take turns to lead; runs in a sandbox that needs
    /// root
    Leadership,
    /// A metrics API is served and drives an autoscaler; needs Go
    Aggregation,
    /// The suites of controller-runtime that use envtest; needs Go, and runs in a sandbox that
    /// needs root
    Envtest,
    /// The store's contract holds on etcd, two replicas share one with upstream, and they outlast
    /// its failures
    Etcd,
    /// why, check, doctor and rehearse tell what upstream does; runs in a sandbox that needs root
    Explain,
    /// rehearse --with tells what two real operators do on upstream; needs Go, and runs in a
    /// sandbox that needs root
    Operators,
    /// check tells what random changes do to upstream; needs the corpus and Python 3.11 with
    /// PyYAML, and runs in a sandbox that needs root
    Verdicts,
    /// Real manifests apply, and survive a restart
    Corpus,
    /// The workloads of the corpus end as they do on upstream; runs in a sandbox that needs root
    Workloads,
    /// The suites of tools/parity, beside upstream; needs Python 3.11 with PyYAML
    Parity,
    /// The benchmark's longest parts work at a small size; needs the corpus and Go, and runs in a
    /// sandbox that needs root
    Benchmarks,
}

impl Suite {
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn is_only_for_skeg(self) -> bool {
        matches!(
            self,
            Self::Install
                | Self::Examples
                | Self::Etcd
                | Self::Nodes
                | Self::Join
                | Self::Kubeadm
                | Self::Leadership
                | Self::Benchmarks
        )
    }

    /// Whether the suite dials or listens on addresses other than loopback.
    fn needs_sandbox(self, against: Against) -> bool {
        match self {
            Self::Nodes
            | Self::Join
            | Self::Kubeadm
            | Self::Leadership
            | Self::Envtest
            | Self::Explain
            | Self::Operators
            | Self::Verdicts
            | Self::Workloads
            | Self::Benchmarks
            | Self::Histories => true,
            Self::Clients | Self::Scenarios | Self::Aggregation => {
                matches!(against, Against::Upstream)
            }
            _ => false,
        }
    }
}

/// The command line of `cargo xtask e2e`.
#[derive(clap::Args)]
pub struct Options {
    #[arg(value_name = "SUITE", value_enum, default_values_t = DEFAULT_SUITES.to_vec())]
    suites: Vec<Suite>,
    /// A folder of real manifests: a folder per stack, in the order of the table in its README.md
    #[arg(long, value_name = "PATH")]
    corpus: Option<PathBuf>,
    /// Skip the tests that need these; otherwise they fail where these are missing
    #[arg(long, value_enum, value_delimiter = ',', value_name = "WHAT")]
    without: Vec<Prerequisite>,
    /// Run only the tests whose printed name matches
    #[arg(long, value_name = "REGEX")]
    only: Option<Regex>,
    /// The histories or the changes to play, such as 7 or 1-300
    #[arg(long, value_name = "RANGE", default_value = "1-12")]
    seeds: String,
    /// The server to test
    #[arg(long, value_enum, default_value = "skeg")]
    against: Against,
    /// Test a release build of Skeg
    #[arg(long)]
    release: bool,
    /// A skeg to test in place of a fresh build
    #[arg(long, value_name = "PATH")]
    built: Option<PathBuf>,
}

/// The options and programs that every suite can use.
struct Setting {
    /// The server under test.
    program: Program,
    /// The folder with upstream's programs, including kubectl, helm and helm3.
    clients: PathBuf,
    corpus: Option<PathBuf>,
    only: Option<Regex>,
    seeds: String,
    release: bool,
    built: Option<PathBuf>,
}

impl Setting {
    /// Returns the `skeg` binary, building it if needed. Tests of upstream need it too, to simulate
    /// nodes.
    async fn skeg(&self) -> Result<PathBuf> {
        match (&self.program, &self.built) {
            (Program::Skeg(binary), _) | (_, Some(binary)) => Ok(binary.clone()),
            _ => build_skeg(self.release).await,
        }
    }

    /// Runs a suite in a new process of this program, inside a sandbox.
    async fn in_sandbox(&self, suite: &str, against: Against) -> Result<()> {
        let against = if let Against::Skeg = against {
            "skeg"
        } else {
            "upstream"
        };
        let mut arguments = ["e2e", suite, "--against", against, "--built"]
            .map(OsString::from)
            .to_vec();
        arguments.push(self.skeg().await?.into());
        arguments.push(format!("--seeds={}", self.seeds).into());
        if let Some(only) = &self.only {
            arguments.push(format!("--only={only}").into());
        }
        if let Some(corpus) = &self.corpus {
            arguments.extend(["--corpus".into(), corpus.into()]);
        }
        sandbox::rerun(arguments).await
    }
}

/// Runs the selected suites. Fails if a test failed, or if none ran.
pub async fn run(options: &Options) -> Result<()> {
    let setting = Setting {
        clients: install_upstream(&[]).await?,
        program: match (options.against, &options.built) {
            (Against::Upstream, _) => Program::Upstream,
            (Against::Skeg, Some(built)) => Program::Skeg(std::path::absolute(built)?),
            (Against::Skeg, None) => Program::Skeg(build_skeg(options.release).await?),
        },
        corpus: options.corpus.clone(),
        only: options.only.clone(),
        seeds: options.seeds.clone(),
        release: options.release,
        built: options.built.clone(),
    };
    let mut report = Report::new(options.only.clone(), options.without.clone());
    for &suite in &options.suites {
        let outcome = run_here_or_in_sandbox(suite, options.against, &setting, &mut report).await;
        if let Err(error) = outcome {
            let name = format!("{}: the suite runs to its end", suite.name());
            report.fail(&name, &error);
        }
    }
    report.close()
}

/// Runs a suite in this process, or in a sandbox if it needs one.
async fn run_here_or_in_sandbox(
    suite: Suite,
    against: Against,
    setting: &Setting,
    report: &mut Report,
) -> Result<()> {
    if suite.is_only_for_skeg() && matches!(against, Against::Upstream) {
        report.skip(&suite.name(), "it tests Skeg's own commands");
    } else if !suite.needs_sandbox(against) || sandbox::is_inside() {
        run_suite(suite, setting, report).await?;
    } else if let Some(why) = sandbox::obstacle().await {
        report.missing_prerequisite(&suite.name(), Prerequisite::Sandbox, why);
    } else {
        // Build the Go programs first, because the sandbox cannot reach the module proxy.
        match suite {
            Suite::Aggregation => drop(aggregation::build().await?),
            Suite::Join | Suite::Kubeadm => drop(install_upstream(&["kubeadm"]).await?),
            Suite::Operators => drop(operators::build().await?),
            Suite::Benchmarks => skeg_bench::install_kwok().await?,
            Suite::Envtest => envtest::build(report).await?,
            _ => {}
        }
        let name = suite.name();
        let started = Instant::now();
        let outcome = setting.in_sandbox(&name, against).await;
        report.record(&format!("{name}: all of those above"), started, outcome);
    }
    Ok(())
}

async fn run_suite(suite: Suite, setting: &Setting, report: &mut Report) -> Result<()> {
    let transcripts: &[_] = match suite {
        Suite::Kubectl => &[("kubectl", "kubectl.txt", "helm")],
        Suite::Helm => &[
            ("helm 3", "helm.txt", "helm3"),
            ("helm 4", "helm.txt", "helm"),
        ],
        Suite::Clients => return clients::run(setting, report).await,
        Suite::Install => return install::run(setting, report).await,
        Suite::Examples => return examples::run(setting, report).await,
        Suite::Webhooks => return webhooks::run(setting, report).await,
        Suite::Protobuf => return protobuf::run(setting, report).await,
        Suite::Alike => return alike::run(setting, report).await,
        Suite::Controllers => return controllers::run(setting, report).await,
        Suite::Scenarios => return scenarios::run(setting, report).await,
        Suite::Histories => return histories::run(setting, report).await,
        Suite::Snapshots => return snapshots::run(setting, report).await,
        Suite::Workloads => return workloads::run(setting, report).await,
        Suite::Nodes => return nodes::run(setting, report).await,
        Suite::Join => return join::run(setting, report).await,
        Suite::Kubeadm => return kubeadm::run(setting, report).await,
        Suite::Leadership => return leadership::run(setting, report).await,
        Suite::Aggregation => return aggregation::run(setting, report).await,
        Suite::Envtest => return envtest::run(setting, report).await,
        Suite::Explain => return explain::run(setting, report).await,
        Suite::Operators => return operators::run(setting, report).await,
        Suite::Verdicts => return verdicts::run(setting, report).await,
        Suite::Corpus => return corpus::run(setting, report).await,
        Suite::Etcd => return etcd::run(setting, report).await,
        Suite::Parity => return parity::run(setting, report).await,
        Suite::Benchmarks => return benchmarks::run(setting, report).await,
    };
    for (title, file, helm) in transcripts {
        let server = Server::start(&setting.program).await?;
        let shell = transcript::Shell::new(&server, &setting.clients, helm)?;
        shell.play_file(file, title, report).await?;
    }
    Ok(())
}
