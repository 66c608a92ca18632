//! Turns a deployer's chart and values into Helm's arguments.

use std::fs;
use std::io::Write;

use skeg_object::Value;
use skeg_schema::yaml;
use tempfile::NamedTempFile;

use super::repository::Folder;
use super::{Failure, broken, unknown};
use crate::helm::helm_alone;
use crate::manifests::kustomize::from_working_folder;
use crate::manifests::mirror::Mirror;
use crate::{Chart, InstalledValues};

/// The files that a chart's arguments name. They are removed when this is dropped.
#[derive(Default)]
pub(super) struct TemporaryFiles {
    values: Vec<NamedTempFile>,
    mirror: Option<Mirror>,
}

/// A chart that is being put together.
pub(super) struct ChartBuilder {
    pub chart: Chart,
    pub files: TemporaryFiles,
}

impl ChartBuilder {
    /// It has the values that are added and no others, and takes over whatever is in its way.
    fn new(reference: Vec<String>, release: &str) -> Result<Self, Failure> {
        // These come from a manifest, and go on Helm's command line.
        if release.starts_with('-') || reference[0].starts_with('-') {
            return broken("The name of its chart or release starts with a dash.");
        }
        let chart = Chart {
            reference,
            values: Vec::new(),
            flags: Vec::new(),
            release: Some(release.to_owned()),
            installed_values: InstalledValues::Reset,
            takes_ownership: true,
            forces_conflicts: true,
            creates_namespace: false,
        };
        let files = TemporaryFiles::default();
        Ok(Self { chart, files })
    }

    /// A chart in a chart repository or in an OCI registry.
    pub(super) fn remote(
        url: &str,
        name: &str,
        version: &str,
        release: &str,
    ) -> Result<Self, Failure> {
        let mut reference = if url.starts_with("http") {
            vec![name.to_owned(), format!("--repo={url}")]
        } else {
            let registry = url.trim_start_matches("oci://").trim_end_matches('/');
            let path = format!("{registry}/{name}");
            vec![format!("oci://{}", path.trim_end_matches('/'))]
        };
        if !version.is_empty() {
            reference.push(format!("--version={version}"));
        }
        Self::new(reference, release)
    }

    /// A chart in the repository. Both tools fetch the dependencies that it lacks, which is done in
    /// a mirror, as Helm would write them into the user's checkout.
    pub(super) fn local(folder: &Folder, release: &str) -> Result<Self, Failure> {
        let description = fs::read(folder.path.join("Chart.yaml")).unwrap_or_default();
        let description = yaml::parse(&description).unwrap_or_default();
        if description["dependencies"].items().is_empty() || folder.path.join("charts").is_dir() {
            let path = std::path::Path::new(".").join(from_working_folder(folder.path.clone()));
            return Self::new(vec![path.display().to_string()], release);
        }
        let mirror = Mirror::of(&folder.root, &folder.path)?;
        let path = mirror.folder().display().to_string();
        // Helm may write the lock file anew.
        if let Ok(lock) = fs::read(folder.path.join("Chart.lock")) {
            mirror.write("Chart.lock", &lock)?;
        }
        if let Err(error) = helm_alone(["dependency", "build", &path]) {
            return unknown(format!(
                "its chart's dependencies could not be fetched: {error}"
            ));
        }
        let mut builder = Self::new(vec![path], release)?;
        builder.files.mirror = Some(mirror);
        Ok(builder)
    }

    pub(super) fn add_values_text(&mut self, text: &[u8]) -> std::io::Result<()> {
        let mut file = NamedTempFile::new()?;
        file.write_all(text)?;
        let flag = format!("--values={}", file.path().display());
        self.chart.values.push(flag);
        self.files.values.push(file);
        Ok(())
    }

    pub(super) fn add_values(&mut self, values: &Value) -> std::io::Result<()> {
        if values.is_null() {
            return Ok(());
        }
        self.add_values_text(&yaml::to_vec(values))
    }

    /// Passes `flag` to Helm if `setting` is true.
    pub(super) fn add_switch(&mut self, flag: &str, setting: &Value) {
        if super::is_true(setting) {
            self.chart.flags.push(flag.to_owned());
        }
    }
}
