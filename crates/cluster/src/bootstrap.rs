//! The objects that every cluster has. Each start puts back what is missing.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use skeg_authn::{Authenticator, PublishedTrust};
use skeg_authz::rbac;
use skeg_authz::rbac::Reconciliation;
use skeg_object::{Status, Value, value};
use skeg_registry::{Collection, DeleteOptions, Registry, collection_of};

use crate::flow_control;
use crate::network::{Network, Occasion};

const NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];
/// Servers that start together on one store get in each other's way.
const SHARED_RETRIES: usize = 10;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(60);

/// Stores them.
pub(crate) async fn seed(
    registry: &Registry,
    network: &Network,
    authenticator: &Arc<Authenticator>,
) -> Result<(), Status> {
    let trust = PublishedTrust(authenticator.clone());
    let mut retries = if registry.store().is_shared() {
        SHARED_RETRIES
    } else {
        0
    };
    loop {
        let everything = async {
            let network = network.repairs(registry, Occasion::Start).await?;
            seed_with(
                registry,
                [network, Vec::from_iter(trust.repair(registry)?)].concat(),
            )
            .await
        };
        let outcome = match everything.await {
            // Another Service may hold the server's address, which nobody could put right without
            // the server.
            Err(error) if error.code != 409 || retries == 0 => {
                seed_with(registry, Vec::new()).await
            }
            outcome => outcome,
        };
        match outcome {
            Err(_) if retries > 0 && registry.store().health().is_ok() => retries -= 1,
            outcome => return outcome,
        }
    }
}

/// Whether an earlier start has stored them.
pub(crate) fn has_been_seeded(registry: &Registry) -> bool {
    missing(registry, namespaces()).is_ok_and(|missing| missing.len() < NAMESPACES.len())
}

/// Stores them once the store takes writes again.
pub(crate) async fn seed_later(
    registry: Arc<Registry>,
    network: Network,
    authenticator: Arc<Authenticator>,
) {
    while registry.store().health().is_err()
        || seed(&registry, &network, &authenticator).await.is_err()
    {
        tokio::time::sleep(FIRST_RETRY).await;
    }
}

async fn seed_with(registry: &Registry, more: Vec<Value>) -> Result<(), Status> {
    let mut objects = missing(registry, namespaces().chain(priority_classes()))?;
    objects.extend(flow_control::repairs(registry)?);
    objects.extend(missing(registry, skeg_aggregation::built_in_services())?);
    objects.extend(skeg_authn::service_account::legacy_tracking::repair(
        registry,
    )?);
    objects.extend(more);
    for (kind, default) in rbac::bootstrap_objects() {
        let namespace = default.namespace();
        let name = default.name();
        let call = registry
            .system(default.api_version(), kind.resource(), namespace, name)?
            .without_admission();
        let reconciliation = call
            .find()
            .await?
            .map(|stored| rbac::reconcile(&default, &stored));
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
    registry.seed(objects).await?;
    flow_control::mark_all(registry).await
}

/// Makes a default namespace, or one of the network's objects, again when it has been deleted. It
/// runs until it is dropped.
pub(crate) async fn keep(registry: Arc<Registry>, network: Network) {
    let mut delay = FIRST_RETRY;
    loop {
        let seen = registry.store().revision();
        let restore = async {
            registry.seed(missing(&registry, namespaces())?).await?;
            registry
                .seed(network.repairs(&registry, Occasion::Upkeep).await?)
                .await
        };
        if let Err(error) = restore.await {
            if error.code != 409 {
                tracing::warn!(error = ?error.message, "cannot restore a default object");
            }
            tokio::time::sleep(delay).await;
            delay = LAST_RETRY.min(delay * 2);
        } else {
            delay = FIRST_RETRY;
            let resources = Network::RESOURCES.into_iter().chain([("", "namespaces")]);
            let collections =
                resources.map(|(group, plural)| collection_of(registry.store(), group, plural));
            select_all(collections.map(|collection| Box::pin(loss(collection, seen)))).await;
        }
    }
}

/// Completes when a default object may have left the collection since `revision`.
async fn loss(collection: Collection, revision: u64) {
    let is_default = |key: &str| {
        key.rsplit('/')
            .next()
            .is_some_and(|name| name == "kubernetes" || NAMESPACES.contains(&name))
    };
    let Ok(mut changes) = collection.watch(revision, Default::default()) else {
        return;
    };
    while let Ok(batch) = changes.next_batch().await {
        if batch
            .iter()
            .any(|change| change.current.is_none() && is_default(&change.record().key))
        {
            return;
        }
    }
}

fn missing(
    registry: &Registry,
    objects: impl Iterator<Item = Value>,
) -> Result<Vec<Value>, Status> {
    let mut missing = Vec::new();
    for object in objects {
        let resource = registry
            .catalog()
            .of_kind(object.api_version(), object.kind());
        let resource = resource.ok_or_else(Status::no_such_resource)?;
        if resource
            .collection()
            .get(&resource.key(object.namespace(), object.name())?)
            .is_none()
        {
            missing.push(object);
        }
    }
    Ok(missing)
}

fn namespaces() -> impl Iterator<Item = Value> {
    NAMESPACES
        .into_iter()
        .map(|name| value!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
}

fn priority_classes() -> impl Iterator<Item = Value> {
    let classes = [
        (
            "system-cluster-critical",
            2_000_000_000,
            "For pods that the cluster needs, which may move between nodes.",
        ),
        (
            "system-node-critical",
            2_000_001_000,
            "For pods that their node needs, which must stay on it.",
        ),
    ];
    classes.into_iter().map(|(name, priority, description)| {
        value!({
            "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass",
            "metadata": {"name": name}, "value": priority, "description": description,
        })
    })
}
