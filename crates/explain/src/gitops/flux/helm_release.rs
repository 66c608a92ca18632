//! Flux's HelmRelease, as the arguments with which Helm does the same.

use sha2::{Digest, Sha256};
use skeg_object::Value;
use skeg_schema::yaml;

use crate::gitops::charts::ChartBuilder;
use crate::gitops::{CrdPolicy, Failure, Release, Renderer};
use crate::gitops::{allow_only, broken, is_true, unknown};
use crate::{InstalledValues, helm_record, secrets};

const FIELDS: &str = "chart chartRef commonMetadata dependsOn driftDetection healthCheckExprs \
    install interval maxHistory persistentClient releaseName rollback serviceAccountName \
    storageNamespace suspend targetNamespace test timeout uninstall upgrade values valuesFrom \
    waitStrategy";
const CHART_FIELDS: &str =
    "chart ignoreMissingValuesFiles interval reconcileStrategy sourceRef verify version";
/// The fields of `install` and of `upgrade`.
const ACTION_FIELDS: &str = "chartNameChangeStrategy cleanupOnFail crds createNamespace \
    disableHooks disableOpenAPIValidation disableSchemaValidation disableTakeOwnership disableWait \
    disableWaitForJobs preserveValues remediation replace serverSideApply skipCRDs strategy timeout";
const MAX_RELEASE_NAME: usize = 53;

/// The namespace and the name of the release that a HelmRelease stands for.
pub(crate) fn release_of(helm_release: &Value) -> (&str, String) {
    let spec = &helm_release["spec"];
    let target = spec["targetNamespace"].as_str();
    let name = match (spec["releaseName"].as_str(), target) {
        (Some(name), _) => name.to_owned(),
        (None, Some(target)) => format!("{target}-{}", helm_release.name()),
        (None, None) => helm_release.name().to_owned(),
    };
    (target.unwrap_or(helm_release.namespace()), shortened(name))
}

/// Flux ends a name that is too long for Helm with a hash of the whole.
fn shortened(name: String) -> String {
    if name.len() <= MAX_RELEASE_NAME {
        return name;
    }
    let hash = format!("{:x}", Sha256::digest(&name));
    format!("{}-{}", &name[..name.floor_char_boundary(40)], &hash[..12])
}

impl Renderer<'_> {
    pub(in crate::gitops) fn helm_release(&mut self) -> Result<Release, Failure> {
        let object = &self.deployer.object;
        let spec = self.spec();
        allow_only(spec, FIELDS)?;
        allow_only(&spec["chart"]["spec"], CHART_FIELDS)?;
        let (namespace, name) = release_of(object);
        let has_records = |within| !helm_record::history(self.world, within, &name).is_empty();
        let storage = spec["storageNamespace"]
            .as_str()
            .unwrap_or(object.namespace());
        if storage != namespace && has_records(storage) {
            return unknown("Helm cannot upgrade a release whose records are in another namespace");
        }
        let is_upgrade = has_records(namespace);
        let action = &spec[if is_upgrade { "upgrade" } else { "install" }];
        allow_only(action, ACTION_FIELDS)?;

        let values = self.values_from()?;
        let mut builder = self.chart(&name)?;
        for text in values {
            builder.add_values_text(text.as_bytes())?;
        }
        builder.add_values(&spec["values"])?;
        builder.add_switch("--no-hooks", &action["disableHooks"]);
        builder.add_switch(
            "--skip-schema-validation",
            &action["disableSchemaValidation"],
        );
        builder.add_switch(
            "--disable-openapi-validation",
            &action["disableOpenAPIValidation"],
        );
        let skips_crds = action["crds"] == "Skip" || is_true(&action["skipCRDs"]);
        builder.add_switch("--skip-crds", &Value::Bool(skips_crds));

        let ChartBuilder { mut chart, files } = builder;
        chart.creates_namespace = is_true(&action["createNamespace"]);
        chart.takes_ownership = !is_true(&action["disableTakeOwnership"]);
        if is_true(&action["preserveValues"]) {
            chart.installed_values = InstalledValues::Reuse;
        }
        Ok(Release {
            chart,
            namespace: namespace.to_owned(),
            crds: match action["crds"].text() {
                "CreateReplace" => CrdPolicy::CreateReplace,
                "Create" => CrdPolicy::Create,
                _ => CrdPolicy::Nothing,
            },
            _files: files,
        })
    }

    /// The files of values that `valuesFrom` names.
    fn values_from(&mut self) -> Result<Vec<String>, Failure> {
        let mut files = Vec::new();
        for reference in self.spec()["valuesFrom"].items() {
            allow_only(reference, "kind name optional valuesKey")?;
            let Some(mut data) = self.data_of(reference)? else {
                continue;
            };
            let key = reference["valuesKey"].as_str().unwrap_or("values.yaml");
            let Some(text) = data.remove(key) else {
                if is_true(&reference["optional"]) {
                    continue;
                }
                let name = reference["name"].text();
                return broken(format!("The {} {name} has no key {key}.", reference.kind()));
            };
            if reference.kind() == "Secret" {
                let values = yaml::parse(text.as_bytes()).unwrap_or_default();
                secrets::collect_scalars(&values, &mut self.remarks.secrets);
            }
            files.push(text);
        }
        Ok(files)
    }

    fn chart(&mut self, release: &str) -> Result<ChartBuilder, Failure> {
        let chart_ref = &self.spec()["chartRef"];
        if chart_ref.kind() == "OCIRepository" {
            let source = &self.source(chart_ref)?["spec"];
            let tag = &source["ref"];
            allow_only(tag, "semver tag")?;
            let version = tag["semver"].as_str().unwrap_or(tag["tag"].text());
            return ChartBuilder::remote(source["url"].text(), "", version, release);
        }
        if !chart_ref.is_null() {
            return unknown(format!("its chart is a {}", chart_ref.kind()));
        }
        let chart = &self.spec()["chart"]["spec"];
        let name = chart["chart"].text();
        if chart["sourceRef"].kind() == "HelmRepository" {
            let url = self.source(&chart["sourceRef"])?["spec"]["url"].text();
            return ChartBuilder::remote(url, name, chart["version"].text(), release);
        }
        let folder = self.folder_in_source(&chart["sourceRef"], name)?;
        self.note_other_revision(&folder);
        ChartBuilder::local(&folder, release)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_name_is_cut_and_ends_with_its_hash() {
        let name = "a-very-lengthy-target-namespace-with-a-nice-object-name";
        assert_eq!(
            super::shortened(name.to_owned()),
            "a-very-lengthy-target-namespace-with-a-n-97af5d7f41f3"
        );
    }
}
