//! The priority levels that a cluster starts with, and the condition that says whether a FlowSchema's level exists.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use skeg_kinds::conditions::{self, Condition};
use skeg_kinds::flowcontrol::mandatory_objects;
use skeg_object::{Time, Value, value};
use skeg_registry::{Collection, Object, PatchType, Registry, WriteOptions, collection_of};
use skeg_schema::api::flowcontrol::v1::FlowSchema;

use crate::Result;

const GROUP: &str = "flowcontrol.apiserver.k8s.io";
const API_VERSION: &str = "flowcontrol.apiserver.k8s.io/v1";
const MANAGER: &str = "api-priority-and-fairness-config-consumer-v1";
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Manifests refer to these by name. Each has its shares, the percentage that it lends, its queues and its hand size.
const SUGGESTED_LEVELS: [(&str, [i64; 4]); 6] = [
    ("global-default", [20, 50, 128, 6]),
    ("leader-election", [10, 0, 16, 4]),
    ("node-high", [40, 25, 64, 6]),
    ("system", [30, 33, 64, 6]),
    ("workload-high", [40, 50, 128, 6]),
    ("workload-low", [100, 90, 128, 6]),
];

/// There are no default FlowSchemas, as nothing sorts requests by them yet.
pub fn default_levels() -> impl Iterator<Item = Value> {
    let suggested = SUGGESTED_LEVELS.into_iter().map(|(name, [shares, lendable, queues, hand])| {
        let response = value!({"type": "Queue", "queuing": {"queues": queues, "handSize": hand}});
        let limited =
            value!({"nominalConcurrencyShares": shares, "lendablePercent": lendable, "limitResponse": response});
        ("PriorityLevelConfiguration", name, value!({"type": "Limited", "limited": limited}))
    });
    let mandatory = mandatory_objects().filter(|(kind, ..)| *kind != "FlowSchema");
    mandatory.chain(suggested).map(|(kind, name, spec)| {
        value!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec})
    })
}

/// Keeps every FlowSchema's `Dangling` condition up to date. It runs until it is dropped.
pub async fn run(registry: Arc<Registry>) {
    let [schemas, levels] =
        ["flowschemas", "prioritylevelconfigurations"].map(|plural| collection_of(registry.store(), GROUP, plural));
    loop {
        let (seen, mut failed) = (registry.store().revision(), false);
        let stored: Vec<_> = schemas.snapshot().iter().map(|record| Object::from(&**record)).collect();
        for schema in stored {
            // A schema that has changed or gone meanwhile brings another round anyway.
            if let Some(error) =
                mark(&registry, &schema, &levels).await.err().filter(|error| !matches!(error.code, 404 | 409))
            {
                tracing::warn!(error = ?error.message, "cannot update a FlowSchema");
                failed = true;
            }
        }
        if failed {
            tokio::time::sleep(RETRY_DELAY).await;
        } else {
            select_all([&schemas, &levels].map(|collection| Box::pin(change(collection, seen)))).await;
        }
    }
}

async fn change(collection: &Collection, since: u64) {
    if let Ok(mut changes) = collection.watch(since, skeg_store::Scope::default()) {
        // Falling behind also means that something has changed.
        drop(changes.next_batch().await);
    }
}

async fn mark(registry: &Registry, stored: &Object, levels: &Collection) -> Result<()> {
    let schema = stored.tree()?;
    let level = FlowSchema::of(&schema).spec().priority_level_configuration().name().get();
    let dangles = levels.get(&format!("{}/{level}", levels.prefix())).is_none();
    let (reason, ending) =
        if dangles { ("NotFound", "but there is no such object") } else { ("Found", "and it exists") };
    let message = format!("This FlowSchema references the PriorityLevelConfiguration object named {level:?} {ending}");
    let mut wanted = schema.clone();
    Condition { kind: "Dangling", holds: dangles, reason, message: &message }.set(&mut wanted, Time::now());
    if wanted == schema {
        return Ok(());
    }
    let config = value!({
        "apiVersion": API_VERSION, "kind": "FlowSchema",
        "metadata": {"name": (schema.name()), "resourceVersion": (schema.resource_version())},
        "status": {"conditions": [(conditions::find(&wanted, "Dangling"))]},
    });
    let options = WriteOptions { field_manager: MANAGER.to_owned(), force: Some(true), ..WriteOptions::default() };
    let call = registry.system(API_VERSION, "flowschemas/status", "", schema.name())?;
    call.patch(PatchType::Apply, config.into(), &options).await.map(drop)
}

#[cfg(test)]
mod tests {
    use skeg_registry::{DeleteOptions, Plugins, Store};

    use super::*;
    use crate::rbac::Rbac;

    #[tokio::test]
    async fn a_schema_dangles_once_its_level_is_gone() {
        let store = Store::in_memory(Default::default());
        let plugins = Plugins::new(Arc::new(Rbac::new(&store)));
        let registry = Arc::new(Registry::new(store.clone(), Default::default(), plugins));
        let schema = value!({
            "apiVersion": API_VERSION, "kind": "FlowSchema",
            "metadata": {"name": "system"}, "spec": {"priorityLevelConfiguration": {"name": "system"}},
        });
        registry.seed(default_levels().chain([schema]).collect()).await.unwrap();
        tokio::spawn(run(registry.clone()));
        let call = |plural| registry.system(API_VERSION, plural, "", "system").unwrap();
        let becomes = async |status: &str| loop {
            let (seen, schema) = (store.revision(), call("flowschemas").find().await.unwrap().unwrap());
            if conditions::find(&schema, "Dangling").is_some_and(|condition| condition["status"] == status) {
                break;
            }
            tokio::time::timeout(Duration::from_secs(30), store.wait_for(seen + 1)).await.expect(status);
        };
        becomes("False").await;
        call("prioritylevelconfigurations").delete(&DeleteOptions::default()).await.unwrap();
        becomes("True").await;
    }
}
