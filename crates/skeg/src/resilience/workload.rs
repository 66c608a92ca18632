//! Plays the scenarios in `workload.yaml`. Each step makes one request, and lists in `then` the
//! objects that the cluster must have once it is at rest.

use std::collections::BTreeSet;

use anyhow::ensure;
use skeg_object::{Status, Value, value};
use skeg_registry::{DeleteOptions, ListOptions, Object, PatchType, Registry, WriteOptions};
use skeg_release::Feature;

use super::{Running, eventually};

/// Stands for a generated name in the description of an object.
const OWNED: &str = "*";

/// The name and the steps of each scenario.
pub(super) fn scenarios() -> Vec<(String, Vec<Value>)> {
    let all = skeg_schema::yaml::parse(include_bytes!("workload.yaml")).unwrap();
    all.entries()
        .map(|(name, steps)| (name.to_string(), steps.items().to_vec()))
        .collect()
}

/// The UIDs of the objects that a cluster has before any scenario.
pub(super) struct Baseline(BTreeSet<String>);

impl Baseline {
    /// Waits until the controllers have made them all.
    pub(super) fn of(running: &Running) -> Self {
        let registry = running.cluster.registry();
        eventually(|| {
            let objects = objects(registry);
            let count = |name| {
                objects
                    .iter()
                    .filter(|object| object.name() == name && !object.namespace().is_empty())
                    .count()
            };
            ensure!(
                count("default") == 4 && count("kube-root-ca.crt") == 4,
                "the namespaces are not furnished"
            );
            let has_bundle = objects
                .iter()
                .any(|object| object.kind() == "ClusterTrustBundle");
            ensure!(
                has_bundle == registry.release().is_enabled(Feature::ClusterTrustBundle),
                "the API server's trust bundle is not published"
            );
            let node = objects.iter().find(|object| object.kind() == "Node");
            ensure!(
                node.is_some_and(|node| node["spec"]["taints"].is_null()),
                "the node takes no pods"
            );
            Ok(())
        });
        Self(
            objects(registry)
                .iter()
                .map(|object| object.uid().to_owned())
                .collect(),
        )
    }

    /// Passes if the cluster is at rest, and has what the step says and nothing else.
    pub(super) fn check(&self, running: &Running, step: &Value) -> anyhow::Result<()> {
        let registry = running.cluster.registry();
        let revision = registry.store().revision();
        let _entered = running.runtime.enter();
        ensure!(
            running.cluster.is_idle(),
            "the cluster does not come to rest"
        );
        let added = objects(registry)
            .into_iter()
            .filter(|object| !self.0.contains(object.uid()));
        let mut found: Vec<_> = added.map(|object| describe(&object)).collect();
        found.sort();
        let mut expected: Vec<_> = step["then"].items().iter().map(Value::text).collect();
        expected.sort();
        ensure!(
            found == expected,
            "the cluster has {found:?}, and not {expected:?}"
        );
        ensure!(
            registry.store().revision() == revision,
            "the cluster does not come to rest"
        );
        Ok(())
    }
}

/// All objects but Events, Leases, and the many default objects that no scenario touches.
fn objects(registry: &Registry) -> Vec<Value> {
    let groups = registry.catalog().groups();
    let resources = groups.iter().flat_map(|group| &group.versions[0].1);
    let is_compared = |group: &str, kind: &str| {
        !["Event", "Lease"].contains(&kind)
            && !group.starts_with("rbac.")
            && !group.starts_with("flowcontrol.")
    };
    let mut objects = Vec::new();
    for resource in resources.filter(|resource| is_compared(&resource.group, &resource.kind)) {
        let records = resource.collection().snapshot();
        objects.extend(records.iter().map(|record| {
            Object::from(&**record)
                .tree_without_managed_fields()
                .unwrap()
        }));
    }
    objects
}

/// Describes an object as `then` does, such as `Pod * Running`, or `Deployment web
/// readyReplicas=2`.
fn describe(object: &Value) -> String {
    let metadata = &object["metadata"];
    let status = &object["status"];
    let is_generated = !metadata["ownerReferences"].is_null()
        || ["IPAddress", "PersistentVolume"].contains(&object.kind());
    let name = if is_generated {
        OWNED
    } else {
        metadata["generateName"].as_str().unwrap_or(object.name())
    };
    let mut words = vec![object.kind().to_owned(), name.to_owned()];
    words.extend(status["phase"].as_str().map(str::to_owned));
    for field in ["readyReplicas", "succeeded", "failed", "disruptionsAllowed"] {
        words.extend(
            status[field]
                .as_int()
                .map(|count| format!("{field}={count}")),
        );
    }
    words.extend(
        Some(object["endpoints"].items().len())
            .filter(|&count| count > 0)
            .map(|count| format!("endpoints={count}")),
    );
    if !metadata["deletionTimestamp"].is_null() {
        words.push("deleted".to_owned());
    }
    // A controller's finalizer on a pod is one that it has yet to remove.
    words.extend(
        metadata["finalizers"]
            .items()
            .iter()
            .filter(|_| object.kind() == "Pod")
            .map(|name| name.text().to_owned()),
    );
    words.join(" ")
}

/// Makes the step's request. An object that has a deletionTimestamp is not deleted again, so the
/// cluster has to finish that deletion by itself.
pub(super) async fn perform(registry: &Registry, step: &Value) -> Result<(), Status> {
    let (verb, object) = step
        .entries()
        .find(|(key, _)| !["then", "policy"].contains(key))
        .unwrap();
    let Some(resource) = registry
        .catalog()
        .of_kind(object.api_version(), object.kind())
    else {
        return Err(Status::no_such_resource());
    };
    let namespace = object["metadata"]["namespace"]
        .as_str()
        .unwrap_or(if resource.namespaced { "default" } else { "" });
    let call = registry.system_to(&resource, namespace, object.name())?;
    let write = WriteOptions {
        field_manager: "test".to_owned(),
        ..WriteOptions::default()
    };
    let delete = DeleteOptions {
        propagation_policy: step["policy"].as_str().map(Into::into),
        ..Default::default()
    };
    let is_unmarked = |found: &Value| found["metadata"]["deletionTimestamp"].is_null();
    match verb {
        "apply" => call
            .patch(PatchType::Apply, object.clone().into(), &write)
            .await
            .map(drop),
        "patch" => call
            .patch(PatchType::Merge, object.clone().into(), &write)
            .await
            .map(drop),
        "deleteAll" => {
            let found = call.list(&ListOptions::default()).await?.items;
            let unmarked: Vec<_> = found
                .iter()
                .map(|item| item.tree().unwrap())
                .filter(is_unmarked)
                .collect();
            if unmarked.len() == found.len() {
                return call
                    .delete_collection(&ListOptions::default(), &delete)
                    .await
                    .map(drop);
            }
            for object in unmarked {
                registry
                    .system_to(&resource, namespace, object.name())?
                    .delete(&delete)
                    .await?;
            }
            Ok(())
        }
        _ if !call.find().await?.as_ref().is_some_and(is_unmarked) => Ok(()),
        "delete" => call.delete(&delete).await.map(drop),
        "evict" => {
            let eviction = value!({
                "apiVersion": "policy/v1", "kind": "Eviction",
                "metadata": {"name": (object.name())},
            });
            let call = registry.system("v1", "pods/eviction", namespace, object.name())?;
            call.create(eviction.into(), &write).await.map(drop)
        }
        _ => panic!("a step cannot {verb}"),
    }
}
