//! The APIServices that stand for what this server serves itself.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::select_all;
use skeg_client::resources::{API_SERVICES, DEFINITIONS};
use skeg_client::unless_gone;
use skeg_object::{Value, value};
use skeg_registry::{Cache, DeleteOptions, Registry, WriteOptions, collection_of};
use skeg_schema::builtin;

use crate::{GROUP, PLURAL, Result};

const MANAGED: &str = "kube-aggregator.kubernetes.io/automanaged";
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(300);

const GROUP_PRIORITIES: [(&str, i64); 21] = [
    ("", 18000),
    (GROUP, 18000),
    ("apps", 17800),
    ("events.k8s.io", 17750),
    ("authentication.k8s.io", 17700),
    ("authorization.k8s.io", 17600),
    ("autoscaling", 17500),
    ("batch", 17400),
    ("certificates.k8s.io", 17300),
    ("networking.k8s.io", 17200),
    ("policy", 17100),
    ("rbac.authorization.k8s.io", 17000),
    ("storage.k8s.io", 16800),
    ("admissionregistration.k8s.io", 16700),
    ("apiextensions.k8s.io", 16700),
    ("scheduling.k8s.io", 16600),
    ("coordination.k8s.io", 16500),
    ("node.k8s.io", 16300),
    ("discovery.k8s.io", 16200),
    ("resource.k8s.io", 16200),
    ("flowcontrol.apiserver.k8s.io", 16100),
];

/// Of a group and a version that this server serves.
pub fn priorities(group: &str, version: &str) -> (i64, i64) {
    let Some(&(_, priority)) = GROUP_PRIORITIES.iter().find(|(known, _)| *known == group) else { return (1000, 100) };
    match (group, version) {
        ("", _) => (priority, 1),
        ("autoscaling", "v2") => (priority, 30),
        ("flowcontrol.apiserver.k8s.io" | "resource.k8s.io", _) => (priority, 21),
        _ => (priority, 15),
    }
}

fn service(group: &str, version: &str, managed: &str) -> Value {
    let (of_group, of_version) = priorities(group, version);
    value!({
        "apiVersion": (&API_SERVICES.api_version), "kind": (&API_SERVICES.kind),
        "metadata": {"name": (format!("{version}.{group}")), "labels": {MANAGED: managed}},
        "spec": {"group": group, "version": version, "groupPriorityMinimum": of_group, "versionPriority": of_version},
    })
}

/// Those of the built-in groups, which each start puts back.
pub fn built_in_services() -> impl Iterator<Item = Value> {
    let all = builtin::resources().iter().filter(|facts| facts.group != GROUP);
    let versions: std::collections::BTreeSet<_> = all.map(|facts| (facts.group, facts.version)).collect();
    versions.into_iter().map(|(group, version)| service(group, version, "onstart"))
}

/// Keeps one for each version that a definition serves.
pub(crate) async fn run(registry: &Registry) {
    let (store, mut delay) = (registry.store(), FIRST_RETRY);
    let stored = Cache::new(store, GROUP, PLURAL, |tree| tree);
    loop {
        let seen = store.revision();
        if let Err(error) = reconcile(registry, &stored).await {
            tracing::warn!(error = ?error.message, "cannot keep the APIService of a custom resource");
            tokio::time::sleep(delay).await;
            delay = LAST_RETRY.min(delay * 2);
            continue;
        }
        delay = FIRST_RETRY;
        let changed = [API_SERVICES, DEFINITIONS].map(|resource| {
            let watch = collection_of(store, resource.group(), &resource.plural).watch(seen, Default::default());
            // Falling behind also means that something has changed.
            Box::pin(async move { watch.ok()?.next_batch().await.ok() })
        });
        select_all(changed).await;
    }
}

async fn reconcile(registry: &Registry, stored: &Cache<Value>) -> Result<()> {
    let mut wanted = BTreeMap::new();
    for group in registry.catalog().groups() {
        let custom =
            group.versions.iter().filter(|(_, resources)| resources.iter().all(|resource| resource.is_custom()));
        wanted.extend(
            custom.map(|(version, _)| (format!("{version}.{}", group.name), service(&group.name, version, "true"))),
        );
    }
    // One that is refused must not hold up the others.
    let (options, mut outcome) = (WriteOptions::system(), Ok(()));
    for found in stored.list("") {
        let call = registry.system(&API_SERVICES.api_version, PLURAL, "", found.name())?;
        let written = match wanted.remove(found.name()) {
            _ if found["metadata"]["labels"][MANAGED] != "true" => continue,
            Some(service) if service["spec"] == found["spec"] => continue,
            Some(service) => {
                let mut restored = Value::clone(&found);
                restored.set("spec", &service["spec"]);
                call.update(restored.into(), &options).await
            }
            None if found["metadata"].get("deletionTimestamp").is_some() => continue,
            None => call.delete(&DeleteOptions { uid: Some(found.uid().to_owned()), ..DeleteOptions::default() }).await,
        };
        outcome = outcome.and(unless_gone(written).map(drop));
    }
    for service in wanted.into_values() {
        let call = registry.system(&API_SERVICES.api_version, PLURAL, "", "")?;
        outcome = outcome.and(call.create(service.into(), &options).await.map(drop));
    }
    // After a conflict, the change that caused it brings another turn.
    outcome.or_else(|error| if error.code == 409 { Ok(()) } else { Err(error) })
}
