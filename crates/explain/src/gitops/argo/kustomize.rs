//! An Application's `kustomize`, which Argo CD turns into `kustomize edit` commands.

use skeg_object::{Value, value};

use crate::Manifest;
use crate::gitops::repository::Folder;
use crate::gitops::{Failure, allow_only, is_true};
use crate::manifests::kustomize::Edited;

const FIELDS: &str = "commonAnnotations commonLabels components forceCommonAnnotations \
    forceCommonLabels ignoreMissingComponents images namePrefix nameSuffix namespace patches \
    replicas version";

pub(super) fn build(folder: &Folder, settings: &Value) -> Result<Vec<Manifest>, Failure> {
    allow_only(settings, FIELDS)?;
    let mut edited = Edited::of(&folder.root, &folder.path)?;
    for field in ["namePrefix", "nameSuffix", "namespace"] {
        edited.replace(field, &settings[field]);
    }
    for field in ["commonLabels", "commonAnnotations"] {
        edited.merge(field, &settings[field]);
    }
    edited.append("patches", settings["patches"].items());
    let may_be_missing = is_true(&settings["ignoreMissingComponents"]);
    edited.add_components(&settings["components"], may_be_missing);
    for text in settings["images"].items() {
        let image = image(text.text());
        let name = image["name"].text().to_owned();
        *edited.entry_named("images", &name) = image;
    }
    for replicas in settings["replicas"].items() {
        let count = &replicas["count"];
        let count = count.as_int().or(count.text().parse().ok());
        let entry = edited.entry_named("replicas", replicas["name"].text());
        entry.set("count", count);
    }
    Ok(edited.build()?)
}

/// From `[OLD=]NEW[:TAG]`, or the same with `@DIGEST`.
fn image(text: &str) -> Value {
    let (old, new) = match text.split_once('=') {
        Some((old, new)) => (Some(old), new),
        None => (None, text),
    };
    let tagged = new.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let (name, field, version) = match (new.split_once('@'), tagged) {
        (Some((name, digest)), _) => (name, "digest", digest),
        (None, Some((name, tag))) => (name, "newTag", tag),
        (None, None) => (new, "newTag", ""),
    };
    value!({"name": (old.unwrap_or(name)), "newName": name, field: version})
}
