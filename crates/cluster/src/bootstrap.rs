//! The objects that every cluster has: the default namespaces, PriorityClasses, RBAC policy,
//! FlowSchemas, APIServices and the `kubernetes` Service. Upstream makes them in post-start hooks.
//! Here each start puts back those that are missing, in one commit.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use skeg_authn::{Authenticator, ClusterAuthenticationTrustController};
use skeg_authz::rbac;
use skeg_authz::rbac::Reconciliation;
use skeg_object::{Status, Value, value};
use skeg_registry::{DeleteOptions, Registry, collection_of};
use skeg_runtime::{Action, Clock, Controller, WorkQueue};

use crate::changes::{Seen, on_each_change};
use crate::flow_control;
use crate::network::{Network, Occasion};

const NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];
/// How often a start tries again on etcd, where servers that start together conflict with each
/// other.
const SHARED_RETRIES: usize = 10;
const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// How often a store that takes no writes is tried.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Stores the default objects that are missing or out of date.
pub(crate) async fn seed(
    registry: &Registry,
    network: &Network,
    authenticator: &Arc<Authenticator>,
) -> Result<(), Status> {
    let trust = ClusterAuthenticationTrustController(authenticator.clone());
    let mut retries = if registry.store().is_shared() {
        SHARED_RETRIES
    } else {
        0
    };
    loop {
        let everything = async {
            let mut more = network.repairs(registry, Occasion::Start).await?;
            if let Some(config_map) = trust.repair(registry)? {
                more.push(config_map);
            }
            seed_with(registry, more).await
        };
        let outcome = match everything.await {
            // Another Service may hold the `kubernetes` Service's cluster IP. The server then
            // starts without that Service, since nobody could correct the other one while the
            // server is down.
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

/// Whether an earlier start has stored the default objects.
pub(crate) fn has_been_seeded(registry: &Registry) -> bool {
    missing(registry, namespaces()).is_ok_and(|missing| missing.len() < NAMESPACES.len())
}

/// Stores the default objects once the store takes writes again, as after a start on a full disk.
pub(crate) async fn seed_later(
    registry: Arc<Registry>,
    network: Network,
    authenticator: Arc<Authenticator>,
) {
    while registry.store().health().is_err()
        || seed(&registry, &network, &authenticator).await.is_err()
    {
        Clock::sleep(RETRY_DELAY).await;
    }
}

async fn seed_with(registry: &Registry, more: Vec<Value>) -> Result<(), Status> {
    let mut objects = missing(registry, namespaces().chain(priority_classes()))?;
    objects.extend(flow_control::repairs(registry)?);
    objects.extend(missing(
        registry,
        skeg_aggregation::built_in_services(registry.release()),
    )?);
    objects.extend(skeg_authn::service_account::legacy_tracking::repair(
        registry,
    )?);
    objects.extend(more);
    for (kind, default) in rbac::bootstrap_objects(registry.release()) {
        let namespace = default.namespace();
        let name = default.name();
        let call = registry
            .system(default.api_version(), kind.resource(), namespace, name)?
            .bypass_admission();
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
                // A finalizer may keep the old binding. That must not keep the cluster from
                // starting.
                objects.extend(missing(registry, std::iter::once(default))?);
            }
        }
    }
    registry.bypass_bootstrap(objects).await?;
    skeg_aggregation::delete_unserved_built_in_services(registry).await?;
    flow_control::mark_all(registry).await
}

/// Recreates a default namespace, the `kubernetes` Service or its other objects whenever one is
/// deleted. It runs until it is dropped.
pub(crate) async fn keep(registry: Arc<Registry>, network: Network) {
    const ALL_OBJECTS: &str = "all";
    let store = registry.store();
    let queue = WorkQueue::default();
    let resources = Network::RESOURCES.into_iter().chain([("", "namespaces")]);
    let watches = join_all(resources.map(|(group, plural)| {
        let collection = collection_of(store, group, plural);
        on_each_change(store, collection, Default::default(), |seen| {
            if may_delete_a_default(&seen) {
                queue.add(ALL_OBJECTS);
            }
        })
    }));
    queue.add(ALL_OBJECTS);
    let controller = Controller::with_queue("default_objects_controller", queue.clone())
        .with_max_backoff(MAX_BACKOFF)
        .run(|_| restore(&registry, &network));
    tokio::join!(watches, controller);
}

async fn restore(registry: &Registry, network: &Network) -> Result<Action, Status> {
    let namespaces = missing(registry, namespaces())?;
    registry.bypass_bootstrap(namespaces).await?;
    let repairs = network.repairs(registry, Occasion::Upkeep).await?;
    registry.bypass_bootstrap(repairs).await?;
    crate::network::mark_default_range_ready(registry).await?;
    Ok(Action::await_change())
}

fn may_delete_a_default(seen: &Seen<'_>) -> bool {
    let Seen::Change(change) = seen else {
        return true;
    };
    let (_, name) = change.record().key.rsplit_once('/').unwrap_or_default();
    change.current.is_none() && (name == "kubernetes" || NAMESPACES.contains(&name))
}

/// The `objects` that are not in the store.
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
