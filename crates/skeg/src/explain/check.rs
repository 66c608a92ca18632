//! The flags of `skeg check`, and the change that they propose: files or a Helm chart.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use skeg_explain::{
    Applier, Chart, ClusterSource, Motion, Proposal, Report, read_manifests, read_or_build,
};

use super::source::SourceFlags;
use crate::flags::duration;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// A file or folder of manifests, or - for standard input; a folder with a kustomization is
    /// built. With --chart, a file of values. May be repeated
    #[arg(short, long, value_name = "PATH", num_args = 1..)]
    #[arg(required_unless_present = "chart")]
    filename: Vec<PathBuf>,
    /// Also read the subfolders of each folder
    #[arg(short = 'R', long, conflicts_with = "chart")]
    recursive: bool,
    /// Check as for kubectl apply --server-side
    #[arg(long, conflicts_with = "chart")]
    server_side: bool,
    /// The field manager for --server-side
    #[arg(
        long,
        value_name = "NAME",
        default_value = "kubectl",
        requires = "server_side"
    )]
    field_manager: String,
    /// Check against an empty cluster, without connecting to any
    #[arg(long, conflicts_with_all = ["from", "kubeconfig", "context"])]
    offline: bool,
    /// A file or folder of CRDs to treat as already installed; may be repeated
    #[arg(long, value_name = "PATH")]
    crds: Vec<PathBuf>,
    /// How long to wait for the controllers and the scheduler to finish, after the last manifest
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    pub source: SourceFlags,
    #[command(flatten, next_help_heading = "Helm")]
    helm: HelmFlags,
}

#[derive(clap::Args)]
#[group(requires = "chart")]
struct HelmFlags {
    /// The chart to install or upgrade, named as for Helm
    #[arg(long, value_name = "CHART")]
    chart: Option<String>,
    /// The release to upgrade, or to install if the cluster has none of this name
    #[arg(long, value_name = "NAME")]
    release: Option<String>,
    /// The version of the chart
    #[arg(long, value_name = "VERSION")]
    version: Option<String>,
    /// The URL of the repository that has the chart
    #[arg(long, value_name = "URL")]
    repo: Option<String>,
    /// A file of values; may be repeated
    #[arg(long, value_name = "FILE")]
    values: Vec<String>,
    /// Set a value, as in Helm; --set-string, --set-file, --set-json and --set-literal work too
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
    /// Ignore the values of the installed release, even if no others are given
    #[arg(long, conflicts_with = "reuse_values")]
    reset_values: bool,
    /// Create the release's namespace if it is missing, as Helm would
    #[arg(long)]
    create_namespace: bool,
    /// Do not check the values against the chart's JSON schema
    #[arg(long)]
    skip_schema_validation: bool,
}

impl Flags {
    pub(super) async fn run(&self) -> Result<Report> {
        let crds = read_manifests(&self.crds, true)?;
        let proposal = self.proposal()?;
        let source = if self.offline {
            ClusterSource::Empty
        } else {
            self.source.cluster()
        };
        let (replica, _folder) = self.source.copy(source, Motion::Running).await?;
        skeg_explain::check(replica, proposal, &crds, self.timeout).await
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
        let manifests = read_or_build(&self.filename, self.recursive)?;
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
    /// `value_files` are those given with `-f`.
    fn chart(&self, chart: &str, value_files: &[PathBuf]) -> Chart {
        let mut reference = vec![chart.to_owned()];
        reference.extend(helm_flag("version", self.version.as_slice()));
        reference.extend(helm_flag("repo", self.repo.as_slice()));

        let files: Vec<_> = value_files
            .iter()
            .map(|file| file.display().to_string())
            .collect();
        let values = helm_flag("values", &files)
            .chain(helm_flag("values", &self.values))
            .chain(helm_flag("set", &self.set))
            .chain(helm_flag("set-string", &self.set_string))
            .chain(helm_flag("set-file", &self.set_file))
            .chain(helm_flag("set-json", &self.set_json))
            .chain(helm_flag("set-literal", &self.set_literal));

        let mut flags = Vec::new();
        if self.skip_schema_validation {
            flags.push("--skip-schema-validation".to_owned());
        }
        Chart {
            reference,
            values: values.collect(),
            flags,
            release: self.release.clone(),
            reuses_values: (self.reuse_values || self.reset_values).then_some(self.reuse_values),
            creates_namespace: self.create_namespace,
        }
    }
}

/// Spells a flag for Helm, once for each of its values.
fn helm_flag(name: &str, values: &[String]) -> impl Iterator<Item = String> {
    values.iter().map(move |value| format!("--{name}={value}"))
}
