//! An Application's `helm`. Argo CD installs no release, but applies what `helm template` prints.

use std::path::PathBuf;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use skeg_object::Value;

use super::sources;
use crate::Manifest;
use crate::gitops::charts::ChartBuilder;
use crate::gitops::{Failure, Renderer, allow_only, broken, is_true, unknown};
use crate::helm::helm_alone;

const FIELDS: &str = "apiVersions ignoreMissingValueFiles kubeVersion namespace parameters \
    passCredentials releaseName skipCrds skipSchemaValidation skipTests valueFiles values \
    valuesObject version";

/// `$$`, `$NAME` or `${NAME}`.
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$(?:\$|(\w+)|\{(\w+)\})").expect("the pattern is valid"));

impl Renderer<'_> {
    pub(super) fn release_name<'s>(&'s self, source: &'s Value) -> &'s str {
        let name = source["helm"]["releaseName"].as_str();
        name.unwrap_or(self.deployer.object.name())
    }

    pub(super) fn template(
        &mut self,
        source: &Value,
        mut builder: ChartBuilder,
    ) -> Result<Vec<Manifest>, Failure> {
        let helm = &source["helm"];
        allow_only(helm, FIELDS)?;
        self.add_values(source, &mut builder)?;
        builder.add_switch("--include-crds", &Value::Bool(!is_true(&helm["skipCrds"])));
        builder.add_switch("--skip-schema-validation", &helm["skipSchemaValidation"]);
        let ChartBuilder { mut chart, files } = builder;

        let [kube_version, api_versions] = self.world.helm_capabilities();
        chart.flags.push(match helm["kubeVersion"].as_str() {
            Some(version) => format!("--kube-version={version}"),
            None => kube_version,
        });
        match helm["apiVersions"].items() {
            [] => chart.flags.push(api_versions),
            own => {
                let flags = own
                    .iter()
                    .map(|api| format!("--api-versions={}", api.text()));
                chart.flags.extend(flags);
            }
        }
        let namespace = helm["namespace"]
            .as_str()
            .unwrap_or(self.destination_namespace());
        chart.flags.push(format!("--namespace={namespace}"));

        let command = ["template", self.release_name(source), "--skip-tests"];
        let output = helm_alone(command.into_iter().chain(chart.rendering_arguments()))?;
        let manifests = chart.read(&output)?;
        drop(files);
        Ok(manifests)
    }

    fn add_values(&mut self, source: &Value, builder: &mut ChartBuilder) -> Result<(), Failure> {
        let helm = &source["helm"];
        for name in helm["valueFiles"].items() {
            let file = self.values_file(source, name.text())?;
            if file.exists() || !is_true(&helm["ignoreMissingValueFiles"]) {
                let flag = format!("--values={}", file.display());
                builder.chart.values.push(flag);
            }
        }
        match &helm["valuesObject"] {
            Value::Null => builder.add_values_text(helm["values"].text().as_bytes())?,
            object => builder.add_values(object)?,
        }
        for parameter in helm["parameters"].items() {
            let is_string = is_true(&parameter["forceString"]);
            let flag = if is_string { "set-string" } else { "set" };
            let name = parameter["name"].text();
            let value = escape_commas(&self.expand(parameter["value"].text(), source));
            builder
                .chart
                .values
                .push(format!("--{flag}={name}={value}"));
        }
        Ok(())
    }

    /// A file of the chart's own repository, or with `$NAME/` of the source that has this `ref`.
    fn values_file(&mut self, source: &Value, name: &str) -> Result<PathBuf, Failure> {
        if name.contains(['*', '?', '[']) {
            return unknown(format!("Skeg does not expand the pattern {name}"));
        }
        let in_other = name.strip_prefix('$').and_then(|rest| rest.split_once('/'));
        let in_other = in_other.filter(|(alias, _)| !alias.contains("ARGOCD_"));
        let (folder, path) = match in_other {
            Some((alias, path)) => {
                let mut sources = sources(&self.deployer.object).iter();
                let Some(other) = sources.find(|it| it["ref"] == alias) else {
                    return broken(format!("It has no source with the ref {alias}."));
                };
                (self.folder_of(other)?, format!("/{path}"))
            }
            None if source["chart"].is_null() && !name.contains("://") => {
                (self.folder_of(source)?, name.to_owned())
            }
            None => return unknown(format!("its values file {name} is not in this repository")),
        };
        let path = self.expand(&path, source);
        let file = match path.strip_prefix('/') {
            Some(from_root) => folder.root.join(from_root),
            None => folder.path.join(path),
        };
        match file.canonicalize() {
            Ok(real) if !real.starts_with(&folder.root) => {
                broken(format!("Its values file {name} is outside the repository."))
            }
            _ => Ok(file),
        }
    }

    /// Fills in the variables of Argo CD's build environment. Any other is empty.
    fn expand(&mut self, text: &str, source: &Value) -> String {
        let mut names_commit = false;
        let expanded = VARIABLE.replace_all(text, |found: &Captures<'_>| {
            let Some(name) = found.get(1).or(found.get(2)) else {
                return "$".to_owned();
            };
            let value = match name
                .as_str()
                .strip_prefix("ARGOCD_APP_")
                .unwrap_or_default()
            {
                "NAME" => self.deployer.object.name(),
                "NAMESPACE" => self.destination_namespace(),
                "PROJECT_NAME" => self.spec()["project"].text(),
                "SOURCE_PATH" => source["path"].text(),
                "SOURCE_REPO_URL" => source["repoURL"].text(),
                "SOURCE_TARGET_REVISION" => source["targetRevision"].text(),
                "REVISION" | "REVISION_SHORT" | "REVISION_SHORT_8" => {
                    names_commit = true;
                    "abcdef0"
                }
                _ => "",
            };
            value.to_owned()
        });
        if names_commit {
            self.note_gap("uses the hash of its commit, for which a stand-in was taken");
        }
        expanded.into_owned()
    }
}

/// Helm would end a value at a comma. One in braces is a list.
fn escape_commas(value: &str) -> String {
    if value.starts_with('{') && value.ends_with('}') {
        return value.to_owned();
    }
    value.replace(r"\,", ",").replace(',', r"\,")
}
