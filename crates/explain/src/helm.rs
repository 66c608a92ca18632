//! The `helm` program: its flags for a chart, running it against the copy, and reading its output.

use std::path::Path;
use std::process::{Output, Stdio};

use anyhow::{Error, Result, anyhow, ensure};
use itertools::Itertools;
use skeg_schema::yaml::AliasBudget;
use tokio::io::AsyncWriteExt;

use crate::isolation::isolated;
use crate::manifests::kustomize::from_working_folder;
use crate::manifests::{self, Document};
use crate::report::Location;
use crate::world::World;
use crate::{Manifest, Replica, foreign_text};

/// Helm's own limit on its requests a second would be most of a check's time.
const REQUEST_RATE: &str = "10000";

/// A chart to install or upgrade, as the command line names it.
pub struct Chart {
    /// The chart, and Helm's flags that say where it is.
    pub reference: Vec<String>,
    /// Helm's flags for values.
    pub values: Vec<String>,
    /// Helm's other flags for rendering.
    pub flags: Vec<String>,
    /// The release to upgrade. Without one, an install is checked.
    pub release: Option<String>,
    /// What becomes of the installed release's values.
    pub installed_values: InstalledValues,
    /// Helm's `--take-ownership`.
    pub takes_ownership: bool,
    /// Helm's `--force-conflicts`.
    pub forces_conflicts: bool,
    /// Helm's `--create-namespace`.
    pub creates_namespace: bool,
}

/// Whether an upgrade starts from the values of the installed release.
#[derive(Clone, Copy)]
pub enum InstalledValues {
    /// `--reuse-values`.
    Reuse,
    /// `--reset-then-reuse-values`.
    ResetThenReuse,
    /// `--reset-values`.
    Reset,
    /// Helm's default.
    UnlessOthersAreGiven,
}

impl Chart {
    /// The arguments that say what to render.
    pub(crate) fn rendering_arguments(&self) -> impl Iterator<Item = &str> {
        let words = [&self.reference, &self.values, &self.flags];
        words.into_iter().flatten().map(String::as_str)
    }

    /// The flags that only a real install or upgrade takes. Helm `has_conflicts` only with server-side
    /// apply.
    pub(crate) fn installing_flags(&self, has_conflicts: bool) -> impl Iterator<Item = &str> {
        let values = match self.installed_values {
            _ if self.release.is_none() => None,
            InstalledValues::Reuse => Some("--reuse-values"),
            InstalledValues::ResetThenReuse => Some("--reset-then-reuse-values"),
            InstalledValues::Reset => Some("--reset-values"),
            InstalledValues::UnlessOthersAreGiven => None,
        };
        let flags = [
            values,
            self.takes_ownership.then_some("--take-ownership"),
            (self.forces_conflicts && has_conflicts).then_some("--force-conflicts"),
            self.creates_namespace.then_some("--create-namespace"),
        ];
        flags.into_iter().flatten()
    }

    pub(crate) fn reuses_values(&self) -> bool {
        match self.installed_values {
            InstalledValues::Reuse | InstalledValues::ResetThenReuse => true,
            InstalledValues::Reset => false,
            InstalledValues::UnlessOthersAreGiven => self.values.is_empty(),
        }
    }

    /// Parses Helm's output, and locates each document in the file that its `# Source:` comment
    /// names. Only a file of a `crds` folder has several documents after one comment.
    pub(crate) fn read(&self, output: &str) -> Result<Vec<Manifest>> {
        let mut next = Location {
            file: "Helm's output".to_owned(),
            line: 1,
            is_rendered: true,
        };
        let aliases = AliasBudget::default();
        let mut manifests = Vec::new();
        for Document { mut text, .. } in manifests::split("", output) {
            if let Some(rest) = text.strip_prefix("---\n# Source: ")
                && let Some((source, rest)) = rest.split_once('\n')
            {
                next = Location {
                    file: self.file_of(source),
                    line: 1,
                    is_rendered: source.contains("/templates/"),
                };
                text = rest.to_owned();
            }
            let start = next.clone();
            next.line += text.matches('\n').count();
            manifests.extend(Document { start, text }.objects(&aliases)?);
        }
        Ok(manifests)
    }

    /// The local file that a `# Source:` comment means, if there is one. The comment starts with
    /// the chart's name, which need not be that of its folder.
    fn file_of(&self, source: &str) -> String {
        if let Some((_, path_in_chart)) = source.split_once('/') {
            let file = Path::new(&self.reference[0]).join(path_in_chart);
            // A link leads to the original, if the chart is a mirror.
            let real = file.canonicalize().map(from_working_folder);
            if let Ok(real) = real.as_ref().map(|it| it.display())
                && file.is_absolute()
            {
                return real.to_string();
            }
            if file.is_file() {
                return file.display().to_string();
            }
        }
        source.to_owned()
    }
}

/// Runs Helm with `input` on its standard input, and returns its output.
pub(crate) async fn helm(
    replica: &Replica,
    kubeconfig: &Path,
    arguments: &[&str],
    input: &str,
) -> Result<String> {
    let mut child = isolated("helm".as_ref(), kubeconfig)
        .arg(format!("--namespace={}", replica.source.namespace))
        .args(arguments)
        .env("HELM_QPS", REQUEST_RATE)
        .env("HELM_BURST_LIMIT", REQUEST_RATE)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| cannot_start(&error))?;
    let stdin = child.stdin.take();
    // Helm may end without reading its input, so a failed write is no error.
    let feed = async move { stdin?.write_all(input.as_bytes()).await.ok() };
    let (output, _) = tokio::join!(child.wait_with_output(), feed);
    output_of(&output?)
}

/// Runs a command of Helm that needs no cluster, and returns its output.
pub(crate) fn helm_alone<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Result<String> {
    let output = std::process::Command::new("helm").args(arguments).output();
    output_of(&output.map_err(|error| cannot_start(&error))?)
}

fn cannot_start(cause: &std::io::Error) -> Error {
    anyhow!("cannot run helm, which a chart needs on the PATH: {cause}")
}

fn output_of(output: &Output) -> Result<String> {
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{}",
        foreign_text::helms_error_in(&errors)
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

impl World {
    /// The flags that tell `helm template` this cluster's version and APIs.
    pub(crate) fn helm_capabilities(&self) -> [String; 2] {
        let resources = self.tables.iter().map(|table| &table.resource);
        let apis = resources.flat_map(|it| {
            [
                it.api_version.to_string(),
                format!("{}/{}", it.api_version, it.kind),
            ]
        });
        [
            format!("--kube-version=1.{}.0", self.source_minor),
            format!("--api-versions={}", apis.unique().join(",")),
        ]
    }
}
