//! Flux's Kustomization: it edits a folder's kustomization, builds that, and fills in variables.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use skeg_client::resources::SECRETS;
use skeg_object::Value;

use super::{Data, ENCRYPTED, is_ignored, is_marked, variables};
use crate::Manifest;
use crate::gitops::payload::rank;
use crate::gitops::repository::Folder;
use crate::gitops::{Failure, Method, Objects, Recreate, Renderer, Step};
use crate::gitops::{allow_only, broken, is_true};
use crate::manifests::kustomize::{Edited, from_working_folder, kustomization_in};
use crate::manifests::read_manifests;
use crate::report::{Code, Finding, ObjectRef, Severity, listed};

const FIELDS: &str = "commonMetadata components decryption deletionPolicy dependsOn force \
    healthCheckExprs healthChecks ignoreMissingComponents images interval namePrefix nameSuffix \
    patches path postBuild prune retryInterval serviceAccountName sourceRef suspend \
    targetNamespace timeout validation wait";

impl Renderer<'_> {
    pub(in crate::gitops) fn kustomization(&mut self) -> Result<Objects, Failure> {
        let spec = self.spec();
        allow_only(spec, FIELDS)?;
        let folder = self.kustomization_folder()?;
        self.note_other_revision(&folder);
        let (variables, knows_all_variables) = self.variables()?;
        let substitutes =
            !variables.is_empty() || spec["postBuild"]["substituteStrategy"] == "Always";

        let mut manifests = self.build(&folder)?;
        manifests.sort_by_key(rank);
        let mut steps = Vec::new();
        for mut manifest in manifests {
            self.stand_in_for_ciphertext(&mut manifest.object)?;
            if substitutes && !is_marked(&manifest.object, "substitute", "disabled") {
                let (object, undefined) = variables::substitute(&manifest.object, &variables)?;
                manifest.object = object;
                self.report_undefined(&manifest, &undefined, knows_all_variables);
            }
            for (field, entries) in spec["commonMetadata"].entries() {
                for (key, value) in entries.entries() {
                    manifest
                        .object
                        .entry("metadata")
                        .entry(field)
                        .set(key, value);
                }
            }
            steps.extend(self.step(manifest));
        }
        Ok(Objects {
            stages: vec![steps],
            namespace: None,
            own_namespace: None,
            field_manager: "kustomize-controller",
        })
    }

    pub(in crate::gitops) fn kustomization_folder(&self) -> Result<Folder, Failure> {
        let spec = self.spec();
        self.folder_in_source(&spec["sourceRef"], spec["path"].text())
    }

    fn build(&self, folder: &Folder) -> Result<Vec<Manifest>, Failure> {
        let spec = self.spec();
        let mut edited = Edited::of(&folder.root, &folder.path)?;
        if kustomization_in(&folder.path).is_none() {
            let source = self.source(&spec["sourceRef"]).unwrap_or(&Value::Null);
            let ignored = folder.ignored_files(source["spec"]["ignore"].text());
            let mut resources = Vec::new();
            scan(&folder.path, &ignored, &mut resources)?;
            if resources.is_empty() && spec["components"].items().is_empty() {
                return Ok(Vec::new());
            }
            edited.add_resources(&resources)?;
        }
        edited.replace("namespace", &spec["targetNamespace"]);
        edited.replace("namePrefix", &spec["namePrefix"]);
        edited.replace("nameSuffix", &spec["nameSuffix"]);
        edited.append("patches", spec["patches"].items());
        edited.add_components(
            &spec["components"],
            is_true(&spec["ignoreMissingComponents"]),
        );
        for image in spec["images"].items() {
            let entry = edited.entry_named("images", image["name"].text());
            for (field, value) in image.entries() {
                entry.set(field, value);
            }
        }
        Ok(edited.build()?)
    }

    /// The variables of `postBuild`, and whether every object that may have some was there.
    fn variables(&mut self) -> Result<(Data, bool), Failure> {
        let post_build = &self.spec()["postBuild"];
        let mut variables = Data::new();
        let mut is_complete = true;
        for reference in post_build["substituteFrom"].items() {
            let data = self.data_of(reference)?;
            is_complete &= data.is_some();
            variables.extend(data.unwrap_or_default());
        }
        for (name, value) in post_build["substitute"].entries() {
            variables.insert(name.to_owned(), value.text().to_owned());
        }
        Ok((variables, is_complete))
    }

    fn report_undefined(
        &mut self,
        manifest: &Manifest,
        names: &BTreeSet<String>,
        is_certain: bool,
    ) {
        if names.is_empty() {
            return;
        }
        let names = listed(names);
        if !is_certain {
            return self.note_gap(&format!("has no value for {names}, so it was left empty"));
        }
        let deployer = ObjectRef::of(&self.deployer.object);
        let cause = format!(
            "{deployer} has no value for {names}. From version 1.9, kustomize-controller refuses \
             that; earlier ones leave it empty."
        );
        let finding = Finding::new(Code::SyncFailed, &manifest.object, cause)
            .with_severity(Severity::Warning)
            .with_fix("Define it, give it a default, or write $$ for a dollar sign.");
        self.remarks.findings.push(finding.at(manifest.location()));
    }

    /// Makes an object that SOPS has encrypted valid. A Secret gets a stand-in for each value.
    fn stand_in_for_ciphertext(&self, object: &mut Value) -> Result<(), Failure> {
        if object["sops"].is_null() {
            return Ok(());
        }
        if self.spec()["decryption"].is_null() {
            let object = ObjectRef::of(object);
            return broken(format!(
                "{object} is encrypted, and it has no spec.decryption."
            ));
        }
        object.remove("sops");
        if object.kind() != SECRETS.kind {
            return Ok(());
        }
        let mut data = Value::map();
        for field in ["data", "stringData"] {
            for (key, _) in object.remove(field).unwrap_or_default().entries() {
                data.set(key, ENCRYPTED);
            }
        }
        // Such a type demands a certain content, and can never be changed.
        if object["type"] == "kubernetes.io/dockerconfigjson" {
            data.set(".dockerconfigjson", "{}");
        }
        object.set("stringData", data);
        Ok(())
    }

    fn step(&self, manifest: Manifest) -> Option<Step> {
        let object = &manifest.object;
        let live = self.world.find(&ObjectRef::of(object));
        let is_ignored = is_ignored(object) || live.is_some_and(is_ignored);
        let method = if is_ignored || is_marked(object, "ssa", "IfNotPresent") {
            Method::CreateOnly
        } else if is_marked(object, "ssa", "merge") {
            Method::ServerSide
        } else {
            Method::TakeOver
        };
        let recreate = if is_true(&self.spec()["force"]) || is_marked(object, "force", "enabled") {
            Recreate::IfImmutable
        } else {
            Recreate::Never
        };
        (!is_ignored || live.is_some()).then_some(Step {
            manifest,
            method,
            recreate,
        })
    }
}

/// Finds what Flux builds from a folder without a kustomization: its YAML files, and the folders
/// below it that have one. Each such file has to hold manifests.
fn scan(folder: &Path, ignored: &[PathBuf], found: &mut Vec<PathBuf>) -> Result<(), Failure> {
    let mut entries = fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let path = entry.path();
        // Among these are the files of Git, SOPS and CI systems, which Flux leaves out by default.
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if let Some(file) = kustomization_in(&path) {
            found.extend((!ignored.contains(&file)).then_some(path));
        } else if entry.file_type()?.is_dir() {
            scan(&path, ignored, found)?;
        } else if path
            .extension()
            .is_some_and(|it| it == "yaml" || it == "yml")
            && !ignored.contains(&path)
        {
            // Unlike kustomize, this names the line of a mistake.
            let name = from_working_folder(path.clone());
            let manifests = read_manifests(&[name], false);
            let manifests = manifests.or_else(|error| broken(error.to_string()))?;
            found.extend((!manifests.is_empty()).then_some(path));
        }
    }
    Ok(())
}
