//! Argo CD's Application. It installs no Helm release, but applies what `helm template` prints.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::anyhow;
use skeg_object::{Value, value};

use super::{
    Failure, Objects, Surroundings, Values, rank, refuse_fields, remote_chart, repository, unknown,
};
use crate::manifests::kustomize::{Base, build, kustomization_in};
use crate::report::ObjectRef;
use crate::{Manifest, Tree};

const OWN_CLUSTER: [&str; 2] = ["https://kubernetes.default.svc", "in-cluster"];

pub(super) fn application(
    deployer: &Manifest,
    around: &Surroundings<'_>,
) -> Result<Objects, Failure> {
    let spec = &deployer.object["spec"];
    let destination = &spec["destination"];
    let cluster = destination["server"]
        .as_str()
        .unwrap_or(destination["name"].text());
    if !OWN_CLUSTER.contains(&cluster.trim_end_matches('/')) {
        return unknown(format!("it deploys to the cluster {cluster}"));
    }
    let namespace = destination["namespace"].as_str().unwrap_or("default");
    let mut manifests = Vec::new();
    // A source with only a `ref` holds values for another.
    for source in sources(&deployer.object)
        .iter()
        .filter(|it| !it["path"].is_null() || !it["chart"].is_null())
    {
        manifests.extend(manifests_of(deployer, source, namespace, around)?);
    }
    manifests.retain(|manifest| phase(&manifest.object).is_some());
    manifests.sort_by_key(|manifest| {
        (
            phase(&manifest.object),
            wave(&manifest.object),
            rank(manifest),
        )
    });
    let mut options = spec["syncPolicy"]["syncOptions"].items().iter();
    Ok(Objects {
        manifests,
        namespace: namespace.to_owned(),
        creates_namespace: options.any(|option| *option == "CreateNamespace=true"),
        field_manager: "argocd-controller",
    })
}

pub(super) fn sources(application: &Value) -> &[Value] {
    let spec = &application["spec"];
    match spec["sources"].items() {
        [] => std::slice::from_ref(&spec["source"]),
        several => several,
    }
}

pub(super) fn folder_of(deployer: &Manifest, source: &Value) -> Result<PathBuf, Failure> {
    repository::folder(
        deployer,
        Some(source["repoURL"].text()),
        source["path"].text(),
    )
}

fn manifests_of(
    deployer: &Manifest,
    source: &Value,
    namespace: &str,
    around: &Surroundings<'_>,
) -> Result<Vec<Manifest>, Failure> {
    refuse_fields(source, &["plugin"])?;
    if let Some(name) = source["chart"].as_str() {
        let reference = remote_chart(
            source["repoURL"].text(),
            name,
            source["targetRevision"].text(),
        );
        return template(deployer, source, reference, namespace, around);
    }
    let folder = folder_of(deployer, source)?;
    if folder.join("Chart.yaml").is_file() {
        let reference = vec![Path::new(".").join(folder).display().to_string()];
        return template(deployer, source, reference, namespace, around);
    }
    if kustomization_in(&folder).is_some() {
        return Ok(build(
            Base::Folder(&folder),
            overlay(&source["kustomize"])?,
        )?);
    }
    refuse_fields(&source["directory"], &["include", "exclude"])?;
    let mut files = std::fs::read_dir(&folder)?.flatten();
    if files.any(|file| file.path().extension().is_some_and(|it| it == "jsonnet")) {
        return unknown("Skeg does not evaluate Jsonnet");
    }
    let is_recursive = source["directory"]["recurse"] == Value::Bool(true);
    Ok(Tree::read(&[folder], is_recursive)?
        .manifests()
        .cloned()
        .collect())
}

/// The kustomization that an Application's `kustomize` stands for.
fn overlay(settings: &Value) -> Result<Value, Failure> {
    let mut overlay = Value::map();
    for (name, setting) in settings.entries() {
        match name {
            "namePrefix" | "nameSuffix" | "namespace" | "patches" | "components" | "replicas"
            | "commonLabels" | "commonAnnotations" => overlay.set(name, setting),
            "images" => overlay.set(
                name,
                setting
                    .items()
                    .iter()
                    .map(|it| image(it.text()))
                    .collect::<Value>(),
            ),
            _ => return unknown(format!("Skeg does not follow its {name}")),
        }
    }
    Ok(overlay)
}

/// From `[OLD=]NEW[:TAG]`, or the same with `@DIGEST`.
fn image(text: &str) -> Value {
    let (old, new) = text
        .split_once('=')
        .map_or((None, text), |(old, new)| (Some(old), new));
    let tagged = new.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let (name, field, version) = match (new.split_once('@'), tagged) {
        (Some((name, digest)), _) => (name, "digest", digest),
        (None, Some((name, tag))) => (name, "newTag", tag),
        (None, None) => (new, "newTag", ""),
    };
    value!({"name": (old.unwrap_or(name)), "newName": name, field: version})
}

fn template(
    deployer: &Manifest,
    source: &Value,
    reference: Vec<String>,
    namespace: &str,
    around: &Surroundings<'_>,
) -> Result<Vec<Manifest>, Failure> {
    let helm = &source["helm"];
    refuse_fields(helm, &["fileParameters"])?;
    let mut values = Values::default();
    for name in helm["valueFiles"].items() {
        let file = values_file(deployer, source, name.text())?;
        if file.exists() || helm["ignoreMissingValueFiles"] != Value::Bool(true) {
            values.flags.push(format!("--values={}", file.display()));
        }
    }
    match &helm["valuesObject"] {
        Value::Null => values.add_text(helm["values"].text().as_bytes())?,
        object => values.add(object)?,
    }
    for parameter in helm["parameters"].items() {
        let flag = if parameter["forceString"] == Value::Bool(true) {
            "set-string"
        } else {
            "set"
        };
        values.flags.push(format!(
            "--{flag}={}={}",
            parameter["name"].text(),
            parameter["value"].text()
        ));
    }
    let release = helm["releaseName"]
        .as_str()
        .unwrap_or(deployer.object.name());
    let chart = values.chart(reference, release)?;

    let mut command = Command::new("helm");
    command
        .args(["template", release, "--skip-tests"])
        .arg(format!("--namespace={namespace}"));
    command
        .args(chart.rendering_arguments())
        .args(around.world.helm_capabilities());
    command.args((helm["skipCrds"] != Value::Bool(true)).then_some("--include-crds"));
    command.args(
        (helm["skipSchemaValidation"] == Value::Bool(true)).then_some("--skip-schema-validation"),
    );
    let output = command.output()?;
    if !output.status.success() {
        return Err(anyhow!("{}", String::from_utf8_lossy(&output.stderr).trim()).into());
    }
    Ok(chart.read(&String::from_utf8_lossy(&output.stdout))?)
}

/// A file of the chart's own repository, or with `$NAME/` of the source that has this `ref`.
fn values_file(deployer: &Manifest, source: &Value, name: &str) -> Result<PathBuf, Failure> {
    let in_other = name.strip_prefix('$').and_then(|rest| rest.split_once('/'));
    let (source, path) = match in_other {
        Some((alias, path)) => match sources(&deployer.object)
            .iter()
            .find(|it| it["ref"] == alias)
        {
            Some(other) => (other, PathBuf::from(path)),
            None => {
                return Err(Failure::Broken(format!(
                    "It has no source with the ref {alias}."
                )));
            }
        },
        None if source["chart"].is_null() && !name.contains("://") => {
            (source, Path::new(source["path"].text()).join(name))
        }
        None => return unknown(format!("its values file {name} is not in this repository")),
    };
    let folder = path.parent().unwrap_or(&path).to_string_lossy();
    let folder = repository::folder(deployer, Some(source["repoURL"].text()), &folder)?;
    Ok(folder.join(path.file_name().unwrap_or_default()))
}

/// Whether Argo CD creates an object anew in each sync.
pub(crate) fn is_hook(object: &Value) -> bool {
    hook_events(object).is_some()
}

fn hook_events(object: &Value) -> Option<&str> {
    object
        .annotation("argocd.argoproj.io/hook")
        .or(object.annotation("helm.sh/hook"))
}

/// When an object is applied: 0 before the others, 1 with them, 2 after them. A hook for another
/// event, such as a deletion, has no phase.
fn phase(object: &Value) -> Option<u8> {
    let Some(events) = hook_events(object) else {
        return Some(1);
    };
    let phases = events.split(',').filter_map(|event| match event.trim() {
        "PreSync" | "pre-install" | "pre-upgrade" => Some(0),
        "Sync" => Some(1),
        "PostSync" | "post-install" | "post-upgrade" => Some(2),
        _ => None,
    });
    phases.min()
}

fn wave(object: &Value) -> i64 {
    let wave = object
        .annotation("argocd.argoproj.io/sync-wave")
        .or(object.annotation("helm.sh/hook-weight"));
    wave.and_then(|wave| wave.parse().ok()).unwrap_or(0)
}

pub(super) fn inventory(application: &Value) -> Vec<ObjectRef> {
    let resources = application["status"]["resources"].items().iter();
    let kept = resources.filter(|resource| resource["hook"] != Value::Bool(true));
    kept.map(|resource| ObjectRef {
        group: resource["group"].text().into(),
        kind: resource.kind().into(),
        namespace: resource["namespace"].text().into(),
        name: resource["name"].text().into(),
    })
    .collect()
}
