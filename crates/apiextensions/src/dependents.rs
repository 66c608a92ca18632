//! Waits for the garbage collector to delete the dependents of a CRD's objects, before the CRD
//! itself is removed.
//!
//! Afterwards the owners' kind is not served, so only the collector's memory knows that they are
//! gone. A restart at that point would leave their dependents behind forever.

use std::time::Duration;

use skeg_client::resources::EVENTS;
use skeg_client::{Connection, Entry, Informer, Key};
use skeg_object::join_api_version;
use skeg_registry::Result;
use skeg_runtime::Clock;
use tokio::time::Instant;

const PERIOD: Duration = Duration::from_millis(20);
/// How long to wait without progress. A dependent may never go, as when a webhook rejects its
/// deletion.
const PATIENCE: Duration = Duration::from_secs(5);

/// Waits until every object with an owner reference to this resource is gone or being deleted, or
/// until progress stalls.
pub(super) async fn wait_until_collected(
    connection: &Connection,
    group: &str,
    plural: &str,
) -> Result<()> {
    let Some(owners) = connection.served_as(group, plural).await? else {
        return Ok(());
    };
    let api_versions: Vec<_> = owners
        .versions
        .iter()
        .map(|version| join_api_version(group, version))
        .collect();
    let is_dependent = |entry: &Entry| {
        let mut references = entry.owners.iter();
        !entry.is_deleted
            && references
                .any(|it| it.kind == owners.resource.kind && api_versions.contains(&it.api_version))
    };
    let mut dependents = Vec::<(Informer, Key)>::new();
    for served in connection.served().await? {
        if served.resource != *EVENTS && (served.namespaced || !owners.namespaced) {
            let objects = connection.informer(&served.resource);
            let found = objects
                .all()
                .into_iter()
                .filter(|entry| is_dependent(entry));
            dependents.extend(found.map(|entry| (objects.clone(), entry.key.clone())));
        }
    }
    let mut last_progress = Instant::now();
    while !dependents.is_empty() && last_progress.elapsed() < PATIENCE {
        Clock::sleep(PERIOD).await;
        let before = dependents.len();
        dependents
            .retain(|(objects, key)| objects.get(key).is_some_and(|entry| is_dependent(&entry)));
        if dependents.len() < before {
            last_progress = Instant::now();
        }
    }
    Ok(())
}
