//! The flags of `skeg check`, and the change that they propose: files or a Helm chart.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use skeg_explain::{
    Applier, Chart, ClusterSource, InstalledValues, Proposal, Report, Tree, read_manifests,
};
use tempfile::NamedTempFile;

use super::source::SourceFlags;
use crate::copy::CallerFlags;
use crate::flags::duration;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// A file or folder of manifests, or - for standard input; a folder with a kustomization is
    /// built. With --chart, a file of values. May be repeated
    #[arg(short, long, value_name = "PATH", num_args = 1..)]
    #[arg(required_unless_present_any = ["chart", "kustomize"])]
    filename: Vec<PathBuf>,
    /// A folder with a kustomization, as for kubectl apply -k
    #[arg(short, long, value_name = "DIR", conflicts_with_all = ["filename", "chart", "recursive"])]
    kustomize: Option<PathBuf>,
    /// The same file or folder in an earlier revision, which is deployed first; what is no longer
    /// there is pruned
    #[arg(long, value_name = "PATH", conflicts_with = "chart")]
    base: Option<PathBuf>,
    /// Show every field that the change sets or alters; a Secret's values stay hidden
    #[arg(long)]
    diff: bool,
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
    #[arg(long, conflicts_with_all = ["from", "kubeconfig", "context", "user"])]
    offline: bool,
    /// A file or folder of CRDs to treat as already installed; may be repeated
    #[arg(long, value_name = "PATH")]
    crds: Vec<PathBuf>,
    /// How long to wait for each Helm hook, and at the end for the controllers and the scheduler
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    pub source: SourceFlags,
    #[command(flatten)]
    caller: CallerFlags,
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
    values: Vec<PathBuf>,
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
    /// Start from the values of the installed release, with the defaults of its chart
    #[arg(long)]
    reuse_values: bool,
    /// Start from the values of the installed release, with the defaults of the new chart
    #[arg(long, conflicts_with = "reuse_values")]
    reset_then_reuse_values: bool,
    /// Ignore the values of the installed release, even if no others are given
    #[arg(long, conflicts_with_all = ["reuse_values", "reset_then_reuse_values"])]
    reset_values: bool,
    /// Adopt objects that exist and are not the release's
    #[arg(long)]
    take_ownership: bool,
    /// Take fields over from other field managers, with Helm 4
    #[arg(long)]
    force_conflicts: bool,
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
        let mut piped_values = Vec::new();
        let proposal = match &self.helm.chart {
            Some(chart) => {
                let mut files = Vec::new();
                for file in self.filename.iter().chain(&self.helm.values) {
                    files.push(rereadable(file, &mut piped_values)?);
                }
                Proposal::Chart(self.helm.chart(chart, &files))
            }
            None => self.files()?,
        };
        let source = if self.offline {
            ClusterSource::Empty
        } else {
            self.source.cluster()
        };
        let (replica, _folder) = self.source.running_copy(source, &self.caller, None).await?;
        let mut report = skeg_explain::check(replica, proposal, &crds, self.timeout).await?;
        report.shows_fields = self.diff;
        Ok(report)
    }

    fn files(&self) -> Result<Proposal> {
        let tree = match &self.kustomize {
            Some(folder) => Tree::build(folder)?,
            None => Tree::read(&self.filename, self.recursive)?,
        };
        // A change may delete every manifest, or bring the first.
        let base = self.base.as_slice();
        let base = (!base.is_empty()).then(|| Tree::read(base, self.recursive));
        if base.is_none() {
            tree.ensure_not_empty()?;
        }
        let applier = if self.server_side {
            Applier::ServerSide(self.field_manager.clone())
        } else {
            Applier::Kubectl
        };
        Ok(Proposal::Files {
            tree,
            applier,
            base,
        })
    }
}

/// Helm runs more than once, so values from a pipe or from the standard input are put in a file.
/// That exists for as long as `copies` does.
fn rereadable(file: &Path, copies: &mut Vec<NamedTempFile>) -> io::Result<String> {
    let mut input: Box<dyn io::Read> = match file {
        _ if file == "-" || file == "/dev/stdin" => Box::new(io::stdin()),
        _ if file.starts_with("/dev") || is_pipe(file) => Box::new(File::open(file)?),
        _ => return Ok(file.display().to_string()),
    };
    let mut copy = NamedTempFile::new()?;
    io::copy(&mut input, &mut copy)?;
    let path = copy.path().display().to_string();
    copies.push(copy);
    Ok(path)
}

fn is_pipe(file: &Path) -> bool {
    file.metadata().is_ok_and(|it| it.file_type().is_fifo())
}

impl HelmFlags {
    fn chart(&self, chart: &str, value_files: &[String]) -> Chart {
        let mut reference = vec![chart.to_owned()];
        reference.extend(helm_flag("version", self.version.as_slice()));
        reference.extend(helm_flag("repo", self.repo.as_slice()));

        let values = helm_flag("values", value_files)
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
            installed_values: self.installed_values(),
            takes_ownership: self.take_ownership,
            forces_conflicts: self.force_conflicts,
            creates_namespace: self.create_namespace,
        }
    }

    fn installed_values(&self) -> InstalledValues {
        if self.reuse_values {
            InstalledValues::Reuse
        } else if self.reset_then_reuse_values {
            InstalledValues::ResetThenReuse
        } else if self.reset_values {
            InstalledValues::Reset
        } else {
            InstalledValues::UnlessOthersAreGiven
        }
    }
}

/// Spells a flag for Helm, once for each of its values.
fn helm_flag(name: &str, values: &[String]) -> impl Iterator<Item = String> {
    values.iter().map(move |value| format!("--{name}={value}"))
}
