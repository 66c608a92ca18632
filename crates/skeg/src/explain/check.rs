//! `skeg check`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use skeg_explain::{Applier, Chart, ClusterSource, Motion, Proposal, Report, read_manifests};

use super::SourceFlags;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// A file or folder of manifests, or - for the standard input; with --chart, a file of values;
    /// may be repeated
    #[arg(short, long, value_name = "PATH", required_unless_present = "chart", num_args = 1..)]
    filename: Vec<PathBuf>,
    /// Also read the folders within folders
    #[arg(short = 'R', long, conflicts_with = "chart")]
    recursive: bool,
    /// Predict kubectl apply --server-side
    #[arg(long, conflicts_with = "chart")]
    server_side: bool,
    /// The field manager for that
    #[arg(
        long,
        value_name = "NAME",
        default_value = "kubectl",
        requires = "server_side"
    )]
    field_manager: String,
    /// Check against an empty cluster, and read none
    #[arg(long, conflicts_with_all = ["from", "kubeconfig", "context"])]
    offline: bool,
    /// A file or folder of CRDs that the cluster is taken to have; may be repeated
    #[arg(long, value_name = "PATH")]
    crds: Vec<PathBuf>,
    /// How long the copy may take to settle
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = crate::flags::duration)]
    timeout: Duration,
    #[command(flatten)]
    pub source: SourceFlags,
    #[command(flatten, next_help_heading = "Helm")]
    helm: HelmFlags,
}

#[derive(clap::Args)]
#[group(requires = "chart")]
struct HelmFlags {
    /// The chart to install or upgrade, as Helm takes it
    #[arg(long, value_name = "CHART")]
    chart: Option<String>,
    /// The release to upgrade, or to install if there is none of this name
    #[arg(long, value_name = "NAME")]
    release: Option<String>,
    /// The version of the chart
    #[arg(long, value_name = "VERSION")]
    version: Option<String>,
    /// The repository that has the chart
    #[arg(long, value_name = "URL")]
    repo: Option<String>,
    /// A file of values; may be repeated
    #[arg(long, value_name = "FILE")]
    values: Vec<String>,
    /// A value, as in Helm; there are also --set-string, --set-file, --set-json and --set-literal
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    #[arg(long, hide = true)]
    set_string: Vec<String>,
    #[arg(long, hide = true)]
    set_file: Vec<String>,
    #[arg(long, hide = true)]
    set_json: Vec<String>,
    #[arg(long, hide = true)]
    set_literal: Vec<String>,
    /// Start from the values of the installed release
    #[arg(long, alias = "reset-then-reuse-values")]
    reuse_values: bool,
    /// Forget those values, even if no others are given
    #[arg(long, conflicts_with = "reuse_values")]
    reset_values: bool,
    /// Take the namespace to be created if it is missing
    #[arg(long)]
    create_namespace: bool,
    /// Do not let Helm check the values against the chart's schema
    #[arg(long)]
    skip_schema_validation: bool,
}

impl Flags {
    pub(super) async fn run(&self) -> Result<Report> {
        let definitions = read_manifests(&self.crds, true)?;
        let proposal = self.proposal()?;
        let source = if self.offline {
            ClusterSource::Empty
        } else {
            self.source.source()
        };
        let (replica, _folder) = self.source.copy(source, Motion::Running).await?;
        skeg_explain::check(replica, proposal, &definitions, self.timeout).await
    }

    fn proposal(&self) -> Result<Proposal> {
        if let Some(chart) = &self.helm.chart {
            let reads_input = self.filename.iter().any(|file| file == "-")
                || self.helm.values.iter().any(|file| file == "-");
            ensure!(
                !reads_input,
                "values cannot come from the standard input; name a file"
            );
            return Ok(Proposal::Chart(self.helm.chart(chart, &self.filename)));
        }
        let manifests = read_manifests(&self.filename, self.recursive)?;
        ensure!(!manifests.is_empty(), "there is no object to check");
        let applier = if self.server_side {
            Applier::ServerSide(self.field_manager.clone())
        } else {
            Applier::Kubectl
        };
        Ok(Proposal::Files(manifests, applier))
    }
}

impl HelmFlags {
    fn chart(&self, chart: &str, value_files: &[PathBuf]) -> Chart {
        let spell = |flags: &[(&str, &[String])]| -> Vec<String> {
            flags
                .iter()
                .flat_map(|(name, values)| {
                    values.iter().map(move |value| format!("--{name}={value}"))
                })
                .collect()
        };
        let files: Vec<_> = value_files
            .iter()
            .map(|file| file.display().to_string())
            .collect();
        Chart {
            reference: [
                vec![chart.to_owned()],
                spell(&[
                    ("version", self.version.as_slice()),
                    ("repo", self.repo.as_slice()),
                ]),
            ]
            .concat(),
            values: spell(&[
                ("values", &files),
                ("values", &self.values),
                ("set", &self.set),
                ("set-string", &self.set_string),
                ("set-file", &self.set_file),
                ("set-json", &self.set_json),
                ("set-literal", &self.set_literal),
            ]),
            flags: Vec::from_iter(
                self.skip_schema_validation
                    .then(|| "--skip-schema-validation".to_owned()),
            ),
            release: self.release.clone(),
            reuses_values: (self.reuse_values || self.reset_values).then_some(self.reuse_values),
            creates_namespace: self.create_namespace,
        }
    }
}
