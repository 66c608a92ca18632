//! What a Kustomization or an Application has deployed, and which of that it deletes again.

use skeg_client::resources::CRDS;
use skeg_object::Value;

use super::{Kind, argo, flux, is_suspended, is_true};
use crate::report::ObjectRef;

/// Why a deployer has no more use for an object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Removal {
    /// It no longer renders the object.
    Prune,
    /// It no longer renders anything.
    PruneAll,
    /// It is being deleted itself.
    Cascade,
}

/// Whether a deployer deletes one of its objects, which is given as the cluster has it.
pub(crate) fn deletes(deployer: &Value, removal: Removal, object: &Value) -> bool {
    match Kind::of(deployer) {
        Some(Kind::Kustomization) => flux_deletes(deployer, removal, object),
        Some(Kind::Application) if removal == Removal::Cascade => argo_cascades(deployer, object),
        Some(Kind::Application) => argo_prunes(deployer, removal, object),
        _ => false,
    }
}

fn flux_deletes(kustomization: &Value, removal: Removal, object: &Value) -> bool {
    let spec = &kustomization["spec"];
    let is_enabled = match spec["deletionPolicy"].text() {
        "Orphan" if removal == Removal::Cascade => false,
        "Delete" | "WaitForTermination" if removal == Removal::Cascade => true,
        _ => is_true(&spec["prune"]),
    };
    let is_kept = flux::is_marked(object, "prune", "disabled") || flux::is_ignored(object);
    is_enabled && !is_kept && !is_suspended(kustomization)
}

fn argo_prunes(application: &Value, removal: Removal, object: &Value) -> bool {
    let automated = &application["spec"]["syncPolicy"]["automated"];
    let option = argo::sync_option(application, object, "Prune");
    is_true(&automated["prune"])
        && automated["enabled"] != Value::Bool(false)
        && (removal == Removal::Prune || is_true(&automated["allowEmpty"]))
        && !matches!(option, Some("false" | "confirm"))
}

fn argo_cascades(application: &Value, object: &Value) -> bool {
    let mut finalizers = application["metadata"]["finalizers"].items().iter();
    let option = argo::sync_option(application, object, "Delete");
    finalizers.any(|it| {
        it.text()
            .starts_with("resources-finalizer.argocd.argoproj.io")
    }) && object.kind() != CRDS.kind
        && object.annotation("helm.sh/resource-policy") != Some("keep")
        && !matches!(option, Some("false" | "confirm"))
}

/// What a deployer's status says that it has deployed.
pub(crate) fn inventory(deployer: &Value) -> Vec<ObjectRef> {
    let status = &deployer["status"];
    let of_flux = status["inventory"]["entries"].items().iter();
    let of_argo = status["resources"].items().iter();
    let of_argo = of_argo.filter(|entry| !is_true(&entry["hook"]));
    of_flux
        .filter_map(flux_entry)
        .chain(of_argo.map(argo_entry))
        .collect()
}

/// An entry's id is `NAMESPACE_NAME_GROUP_KIND`, and a colon in a name is spelled `__`.
fn flux_entry(entry: &Value) -> Option<ObjectRef> {
    let (namespace, rest) = entry["id"].text().split_once('_')?;
    let (rest, kind) = rest.rsplit_once('_')?;
    let (name, group) = rest.rsplit_once('_')?;
    Some(ObjectRef {
        group: group.into(),
        kind: kind.into(),
        namespace: namespace.into(),
        name: name.replace("__", ":").into(),
    })
}

fn argo_entry(entry: &Value) -> ObjectRef {
    ObjectRef {
        group: entry["group"].text().into(),
        kind: entry.kind().into(),
        namespace: entry["namespace"].text().into(),
        name: entry["name"].text().into(),
    }
}

#[cfg(test)]
mod tests {
    use skeg_schema::yaml;

    use super::Removal::{Cascade, Prune, PruneAll};
    use super::*;

    fn check(start: &str, rows: &[(&str, Removal, &str, bool)]) {
        for &(spec, removal, annotation, expected) in rows {
            let [deployer, object] = [
                format!("{{{start}, spec: {{{spec}}}}}"),
                format!("{{kind: Secret, metadata: {{annotations: {{{annotation}}}}}}}"),
            ]
            .map(|text| yaml::parse(text.as_bytes()).unwrap());
            let is_deleted = deletes(&deployer, removal, &object);
            assert_eq!(is_deleted, expected, "{spec}; {annotation}");
        }
    }

    #[test]
    fn flux_deletes_what_is_not_marked_and_heeds_only_its_own_marks() {
        let prunes = "prune: true";
        check(
            "apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization",
            &[
                (prunes, PruneAll, "", true),
                (prunes, Cascade, "", true),
                ("prune: false", Prune, "", false),
                ("deletionPolicy: Delete", Cascade, "", true),
                ("prune: true, deletionPolicy: Orphan", Cascade, "", false),
                ("prune: true, suspend: true", Cascade, "", false),
                (
                    prunes,
                    Prune,
                    "kustomize.toolkit.fluxcd.io/prune: Disabled",
                    false,
                ),
                (
                    prunes,
                    Prune,
                    "kustomize.toolkit.fluxcd.io/reconcile: disabled",
                    false,
                ),
                (
                    prunes,
                    Prune,
                    "kustomize.toolkit.fluxcd.io/ssa: Ignore",
                    false,
                ),
                (
                    prunes,
                    Prune,
                    "argocd.argoproj.io/sync-options: Prune=false",
                    true,
                ),
            ],
        );
    }

    #[test]
    fn argo_cd_has_one_option_against_pruning_and_another_against_a_cascade() {
        let prunes = "syncPolicy: {automated: {prune: true}}";
        let by_option = "syncPolicy: {automated: {prune: true}, syncOptions: [Prune=false]}";
        let no_prune = "argocd.argoproj.io/sync-options: Prune=false";
        let no_delete = "argocd.argoproj.io/sync-options: 'Validate=false, Delete=false'";
        check(
            "apiVersion: argoproj.io/v1alpha1, kind: Application, \
             metadata: {finalizers: [resources-finalizer.argocd.argoproj.io]}",
            &[
                (prunes, Prune, no_delete, true),
                (prunes, Prune, no_prune, false),
                (prunes, PruneAll, "", false),
                (
                    "syncPolicy: {automated: {prune: true, allowEmpty: true}}",
                    PruneAll,
                    "",
                    true,
                ),
                (
                    "syncPolicy: {automated: {prune: true, enabled: false}}",
                    Prune,
                    "",
                    false,
                ),
                (by_option, Prune, "", false),
                (
                    by_option,
                    Prune,
                    "argocd.argoproj.io/sync-options: Prune=true",
                    true,
                ),
                ("", Cascade, no_prune, true),
                ("", Cascade, no_delete, false),
                ("", Cascade, "helm.sh/resource-policy: keep", false),
            ],
        );
    }
}
