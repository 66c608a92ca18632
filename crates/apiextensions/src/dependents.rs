//! Waits for the garbage collector to delete the dependents of a CRD's objects, before the CRD
//! itself is removed.
//!
//! Afterwards the owners' kind is not served, so only the collector's memory knows that they are
//! gone. A restart at that point would leave their dependents behind forever.

use std::time::Duration;

use skeg_client::resources::{EVENTS, LEASES};
use skeg_client::{Connection, Entry, Informer, Key};
use skeg_object::join_api_version;
use skeg_registry::Result;
use skeg_runtime::Clock;
use tokio::time::Instant;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How long to wait without progress. A dependent may never go, as when a webhook rejects its
/// deletion.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// How long to wait for a controller manager to lead. After its leader is killed, the Lease stays
/// taken for 15 seconds, and no garbage collector runs anywhere.
const ELECTION_TIMEOUT: Duration = Duration::from_secs(60);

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
        !entry.is_deleted
            && entry.owners.iter().any(|owner| {
                owner.kind == owners.resource.kind && api_versions.contains(&owner.api_version)
            })
    };
    let mut dependents = Vec::<(Informer, Key)>::new();
    for served in connection.served().await? {
        // A cluster-scoped object cannot have an owner in a namespace.
        let can_be_owned = served.namespaced || !owners.namespaced;
        if served.resource == *EVENTS || !can_be_owned {
            continue;
        }
        let objects = connection.informer(&served.resource);
        for entry in objects.all() {
            if is_dependent(&entry) {
                dependents.push((objects.clone(), entry.key.clone()));
            }
        }
    }
    let leases = connection.informer(LEASES);
    let lease_version = || {
        let lease = leases.find("kube-system", "kube-controller-manager");
        lease.map(|lease| lease.resource_version())
    };
    // A leader shows that it is alive by renewing its Lease. Without leader election there is none.
    let mut unrenewed = lease_version();
    let timeout = if unrenewed.is_some() {
        ELECTION_TIMEOUT
    } else {
        STALL_TIMEOUT
    };
    let mut deadline = Instant::now() + timeout;
    while !dependents.is_empty() && Instant::now() < deadline {
        Clock::sleep(POLL_INTERVAL).await;
        let before = dependents.len();
        dependents
            .retain(|(objects, key)| objects.get(key).is_some_and(|entry| is_dependent(&entry)));
        let has_found_leader = unrenewed.is_some() && unrenewed != lease_version();
        if has_found_leader || dependents.len() < before {
            unrenewed = None;
            deadline = Instant::now() + STALL_TIMEOUT;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use skeg_authz::rbac::Rbac;
    use skeg_object::value;
    use skeg_registry::{Plugins, Registry, Store};

    use super::*;

    #[tokio::test]
    async fn the_wait_for_a_stuck_dependent_is_longer_while_no_controller_manager_leads() {
        let store = Store::in_memory(Default::default());
        let plugins = Plugins::new(Arc::new(Rbac::new(&store)));
        let registry = Arc::new(Registry::new(
            store,
            Default::default(),
            Default::default(),
            plugins,
        ));
        let connection = Connection::local(registry.clone());
        let seconds_waited = async || {
            tokio::time::pause();
            let start = Instant::now();
            wait_until_collected(&connection, "apps", "deployments")
                .await
                .unwrap();
            let seconds = start.elapsed().as_secs();
            tokio::time::resume();
            seconds
        };

        let owner =
            value!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "a", "uid": "1"});
        let dependent = value!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {"namespace": "default", "name": "a", "ownerReferences": [owner]},
        });
        registry.bypass_bootstrap(vec![dependent]).await.unwrap();
        assert_eq!(seconds_waited().await, 5);

        let lease_of_dead_leader = value!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": {"namespace": "kube-system", "name": "kube-controller-manager"},
        });
        registry
            .bypass_bootstrap(vec![lease_of_dead_leader])
            .await
            .unwrap();
        assert_eq!(seconds_waited().await, 60);
    }
}
