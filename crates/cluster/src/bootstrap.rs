//! The objects that every cluster has. Each start puts back what is missing.

use std::sync::Arc;
use std::time::Duration;

use skeg_auth::rbac::{self, Reconciliation};
use skeg_object::{Status, Value, value};
use skeg_registry::{DeleteOptions, Registry, collection_of};

const NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Stores them in one commit.
pub(crate) async fn seed(registry: &Registry) -> Result<(), Status> {
    let mut objects = missing(registry, namespaces().chain(priority_classes()))?;
    for (kind, default) in rbac::bootstrap_objects() {
        let (namespace, name) = (default.namespace(), default.name());
        let call = registry.system(default.api_version(), kind.resource(), namespace, name)?.without_admission();
        let reconciliation = call.find().await?.map(|stored| rbac::reconcile(&default, &stored));
        match reconciliation {
            None => objects.push(default),
            Some(Reconciliation::Keep) => {}
            Some(Reconciliation::Update(updated)) => objects.push(updated),
            Some(Reconciliation::Recreate) => {
                call.delete(&DeleteOptions::default()).await?;
                // A finalizer may keep it, and must not keep the cluster from starting.
                objects.extend(missing(registry, std::iter::once(default))?);
            }
        }
    }
    registry.seed(objects).await
}

/// Makes a default namespace again when it has been deleted. It runs until it is dropped.
pub(crate) async fn keep_namespaces(registry: Arc<Registry>) {
    let collection = collection_of(registry.store(), "", "namespaces");
    loop {
        let seen = registry.store().revision();
        if let Err(error) = async { registry.seed(missing(&registry, namespaces())?).await }.await {
            tracing::warn!(error = ?error.message, "cannot restore a default namespace");
            tokio::time::sleep(RETRY_DELAY).await;
        } else if let Ok(mut changes) = collection.watch(seen, Default::default()) {
            while changes.next_batch().await.is_ok_and(|batch| batch.iter().all(|change| change.current.is_some())) {}
        }
    }
}

fn missing(registry: &Registry, objects: impl Iterator<Item = Value>) -> Result<Vec<Value>, Status> {
    let mut missing = Vec::new();
    for object in objects {
        let resource = registry.catalog().of_kind(object.api_version(), object.kind());
        let resource = resource.ok_or_else(Status::no_such_resource)?;
        if resource.collection().get(&resource.key(object.namespace(), object.name())?).is_none() {
            missing.push(object);
        }
    }
    Ok(missing)
}

fn namespaces() -> impl Iterator<Item = Value> {
    NAMESPACES.into_iter().map(|name| value!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
}

fn priority_classes() -> impl Iterator<Item = Value> {
    let classes = [
        ("system-cluster-critical", 2_000_000_000, "For pods that the cluster needs, which may move between nodes."),
        ("system-node-critical", 2_000_001_000, "For pods that their node needs, which must stay on it."),
    ];
    classes.into_iter().map(|(name, priority, description)| {
        value!({
            "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass",
            "metadata": {"name": name}, "value": priority, "description": description,
        })
    })
}
