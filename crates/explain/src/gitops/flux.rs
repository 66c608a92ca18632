//! Flux's Kustomization and HelmRelease.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use skeg_client::resources::{CONFIG_MAPS, SECRETS};
use skeg_object::Value;
use skeg_schema::Bytes;

use super::{
    Failure, Objects, Release, Surroundings, Values, rank, refuse_fields, remote_chart, repository,
    unknown, variables,
};
use crate::manifests::kustomize::{Base, build, kustomization_in};
use crate::report::ObjectRef;
use crate::{Manifest, Tree};

const SOURCE_GROUP: &str = "source.toolkit.fluxcd.io";
/// `flux bootstrap` gives this name to the source from which it reads the cluster's own folder.
const BOOTSTRAP_SOURCE: &str = "flux-system";
/// A Kustomization's fields, each with its name in a `kustomization.yaml`.
const OVERLAY_FIELDS: [(&str, &str); 6] = [
    ("targetNamespace", "namespace"),
    ("namePrefix", "namePrefix"),
    ("nameSuffix", "nameSuffix"),
    ("patches", "patches"),
    ("images", "images"),
    ("components", "components"),
];

pub(super) fn kustomization(
    deployer: &Manifest,
    around: &Surroundings<'_>,
) -> Result<Objects, Failure> {
    let spec = &deployer.object["spec"];
    refuse_fields(spec, &["kubeConfig"])?;
    let folder = folder_of(deployer, around)?;
    let mut overlay = Value::map();
    for (own, name) in OVERLAY_FIELDS
        .into_iter()
        .filter(|(own, _)| !spec[*own].is_null())
    {
        overlay.set(name, &spec[own]);
    }
    let mut manifests = if kustomization_in(&folder).is_some() {
        build(Base::Folder(&folder), overlay)?
    } else {
        let plain = Tree::read(&[folder], true)?.manifests().cloned().collect();
        if overlay == Value::map() {
            plain
        } else {
            build(Base::Manifests(plain), overlay)?
        }
    };
    let variables = variables_of(&deployer.object, around)?;
    for manifest in &mut manifests {
        hide_ciphertext(&mut manifest.object);
        if !variables.is_empty() {
            manifest.object = variables::substitute(&manifest.object, &variables)?;
        }
    }
    manifests.sort_by_key(rank);
    Ok(Objects {
        manifests,
        namespace: deployer.object.namespace().to_owned(),
        creates_namespace: false,
        field_manager: "kustomize-controller",
    })
}

/// Stands for a value that only Flux can decrypt.
const ENCRYPTED: &str = "encrypted-by-sops";

/// Makes a Secret that SOPS has encrypted valid, with its keys and a stand-in for each value.
fn hide_ciphertext(object: &mut Value) {
    if object.kind() != SECRETS.kind || object.remove("sops").is_none() {
        return;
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
}

pub(super) fn folder_of(
    deployer: &Manifest,
    around: &Surroundings<'_>,
) -> Result<PathBuf, Failure> {
    let spec = &deployer.object["spec"];
    folder_in_source(deployer, &spec["sourceRef"], spec["path"].text(), around)
}

fn folder_in_source(
    deployer: &Manifest,
    reference: &Value,
    path: &str,
    around: &Surroundings<'_>,
) -> Result<PathBuf, Failure> {
    let name = reference["name"].text();
    match reference.kind() {
        "GitRepository" if name == BOOTSTRAP_SOURCE => repository::folder(deployer, None, path),
        "GitRepository" => {
            let url = source(&deployer.object, reference, around)?["spec"]["url"].text();
            repository::folder(deployer, Some(url), path)
        }
        "ExternalArtifact" => match copied_from(name, path, around) {
            Some((source, path)) => folder_in_source(deployer, source, &path, around),
            None => unknown(format!("Skeg cannot tell what the artifact {name} holds")),
        },
        kind => unknown(format!("its source is the {kind} {name}")),
    }
}

/// The source and the folder that an ArtifactGenerator copies as a whole to `path` of an artifact.
fn copied_from<'a>(
    artifact: &str,
    path: &str,
    around: &Surroundings<'a>,
) -> Option<(&'a Value, String)> {
    let path = Path::new(path.trim_start_matches("./"));
    let mut generators = around
        .declared
        .iter()
        .filter(|it| it.kind() == "ArtifactGenerator");
    generators.find_map(|generator| {
        let spec = &generator["spec"];
        let rules = &spec["artifacts"]
            .items()
            .iter()
            .find(|it| it["name"] == artifact)?["copy"];
        rules.items().iter().find_map(|rule| {
            let rest = path
                .strip_prefix(rule["to"].text().strip_prefix("@artifact/")?)
                .ok()?;
            let (alias, folder) = rule["from"]
                .text()
                .strip_prefix('@')?
                .strip_suffix("**")?
                .split_once('/')?;
            let source = spec["sources"]
                .items()
                .iter()
                .find(|it| it["alias"] == alias && it.kind() == "GitRepository")?;
            Some((source, format!("{folder}{}", rest.display())))
        })
    })
}

/// The object that a `sourceRef` or a `chartRef` names, from the change or from the cluster.
fn source<'a>(
    deployer: &Value,
    reference: &Value,
    around: &Surroundings<'a>,
) -> Result<&'a Value, Failure> {
    let wanted = ObjectRef {
        group: SOURCE_GROUP.into(),
        kind: reference.kind().into(),
        namespace: reference["namespace"]
            .as_str()
            .unwrap_or(deployer.namespace())
            .into(),
        name: reference["name"].text().into(),
    };
    let declared = around
        .declared
        .iter()
        .rfind(|it| ObjectRef::of(it) == wanted);
    let found = declared.or_else(|| around.world.find(&wanted));
    found.ok_or_else(|| Failure::Unknown(format!("its source, the {wanted}, is not known")))
}

/// The data of the ConfigMap or Secret that `substituteFrom` or `valuesFrom` names.
fn data_of(
    deployer: &Value,
    reference: &Value,
    around: &Surroundings<'_>,
) -> Result<HashMap<String, String>, Failure> {
    let resource = if reference.kind() == SECRETS.kind {
        SECRETS
    } else {
        CONFIG_MAPS
    };
    let name = reference["name"].text();
    let Some(object) = around.world.get(resource, deployer.namespace(), name) else {
        if reference["optional"] == Value::Bool(true) {
            return Ok(HashMap::new());
        }
        return unknown(format!(
            "it needs the {} {name}, which is not there",
            resource.kind
        ));
    };
    let mut data = HashMap::new();
    for (key, value) in object["data"].entries() {
        let text = match Bytes::decode(value).filter(|_| object.kind() == SECRETS.kind) {
            Some(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            None => value.text().to_owned(),
        };
        if text == ENCRYPTED {
            return unknown(format!("it needs the Secret {name}, which is encrypted"));
        }
        data.insert(key.to_owned(), text);
    }
    Ok(data)
}

fn variables_of(
    deployer: &Value,
    around: &Surroundings<'_>,
) -> Result<HashMap<String, String>, Failure> {
    let post_build = &deployer["spec"]["postBuild"];
    let mut variables = HashMap::new();
    for reference in post_build["substituteFrom"].items() {
        variables.extend(data_of(deployer, reference, around)?);
    }
    let inline = post_build["substitute"].entries();
    variables.extend(inline.map(|(name, value)| (name.to_owned(), value.text().to_owned())));
    Ok(variables)
}

/// The namespace and the name of the release that a HelmRelease stands for.
pub(crate) fn release_of(helm_release: &Value) -> (&str, String) {
    let spec = &helm_release["spec"];
    let target = spec["targetNamespace"].as_str();
    let name = match (spec["releaseName"].as_str(), target) {
        (Some(name), _) => name.to_owned(),
        (None, Some(target)) => format!("{target}-{}", helm_release.name()),
        (None, None) => helm_release.name().to_owned(),
    };
    (target.unwrap_or(helm_release.namespace()), name)
}

pub(super) fn helm_release(
    deployer: &Manifest,
    around: &Surroundings<'_>,
) -> Result<Release, Failure> {
    let object = &deployer.object;
    let spec = &object["spec"];
    refuse_fields(spec, &["kubeConfig", "postRenderers"])?;
    refuse_fields(&spec["chart"]["spec"], &["valuesFiles"])?;
    let (namespace, name) = release_of(object);
    let storage = spec["storageNamespace"]
        .as_str()
        .unwrap_or(object.namespace());
    if storage != namespace && !crate::helm_record::history(around.world, storage, &name).is_empty()
    {
        return unknown("Helm cannot upgrade a release whose records are in another namespace");
    }

    let mut values = Values::default();
    for reference in spec["valuesFrom"].items() {
        refuse_fields(reference, &["targetPath"])?;
        let data = data_of(object, reference, around)?;
        if let Some(text) = data.get(reference["valuesKey"].as_str().unwrap_or("values.yaml")) {
            values.add_text(text.as_bytes())?;
        }
    }
    values.add(&spec["values"])?;
    let mut chart = values.chart(chart_reference(deployer, around)?, &name)?;
    chart.creates_namespace = spec["install"]["createNamespace"] == Value::Bool(true);
    Ok(Release {
        chart,
        namespace: namespace.to_owned(),
        _values: values.files,
    })
}

fn chart_reference(deployer: &Manifest, around: &Surroundings<'_>) -> Result<Vec<String>, Failure> {
    let spec = &deployer.object["spec"];
    if spec["chartRef"].kind() == "OCIRepository" {
        let source = &source(&deployer.object, &spec["chartRef"], around)?["spec"];
        refuse_fields(&source["ref"], &["digest"])?;
        let version = source["ref"]["semver"]
            .as_str()
            .unwrap_or(source["ref"]["tag"].text());
        return Ok(remote_chart(source["url"].text(), "", version));
    }
    refuse_fields(spec, &["chartRef"])?;
    let chart = &spec["chart"]["spec"];
    if chart["sourceRef"].kind() == "HelmRepository" {
        let url = source(&deployer.object, &chart["sourceRef"], around)?["spec"]["url"].text();
        return Ok(remote_chart(
            url,
            chart["chart"].text(),
            chart["version"].text(),
        ));
    }
    let folder = folder_in_source(deployer, &chart["sourceRef"], chart["chart"].text(), around)?;
    Ok(vec![Path::new(".").join(folder).display().to_string()])
}

/// Each entry's id is `NAMESPACE_NAME_GROUP_KIND`, and a colon in a name is spelled `__`.
pub(super) fn inventory(kustomization: &Value) -> Vec<ObjectRef> {
    let entries = kustomization["status"]["inventory"]["entries"]
        .items()
        .iter();
    let parse = |entry: &Value| {
        let (namespace, rest) = entry["id"].text().split_once('_')?;
        let (rest, kind) = rest.rsplit_once('_')?;
        let (name, group) = rest.rsplit_once('_')?;
        Some(ObjectRef {
            group: group.into(),
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.replace("__", ":").into(),
        })
    };
    entries.filter_map(parse).collect()
}
