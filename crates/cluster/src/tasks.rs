//! The API server's own background tasks. They run even with `--api-only`, like the post-start
//! hooks of kube-apiserver.
//!
//! Each runs under the supervisor, and its name is that of its health check.

use skeg_release::Feature;

use crate::background::Background;
use crate::network::Network;
use crate::wiring::Parts;
use crate::{
    Config, StartError, bootstrap, config_maps, coordinated_leader_election, flow_control,
    interrupted_deletions,
};

/// Stores the default objects. If the disk is full and the cluster has run before, a task keeps
/// trying instead, so that the objects that there are can still be read.
pub(crate) async fn store_default_objects(
    background: &mut Background,
    server: &skeg_server::Config,
    network: &Network,
) -> Result<(), StartError> {
    let registry = &server.registry;
    let Err(error) = bootstrap::seed(registry, network, &server.authenticator).await else {
        return Ok(());
    };
    let store = registry.store();
    let is_disk_failing = !store.is_shared() && store.health().is_err();
    if !is_disk_failing || !bootstrap::has_been_seeded(registry) {
        return Err(StartError::Bootstrap(error));
    }
    let network = network.clone();
    let authenticator = server.authenticator.clone();
    background.spawn("bootstrap", move |registry| {
        bootstrap::seed_later(registry, network.clone(), authenticator.clone())
    });
    Ok(())
}

/// Starts the tasks that run for as long as the cluster does.
pub(crate) fn spawn_all(
    background: &mut Background,
    config: &Config,
    parts: &Parts,
    network: Network,
) {
    let server = &parts.server;
    let connection = background.manager.connection().clone();
    let collects_garbage = config.companions.controllers.collects_garbage();
    let gc_connection = collects_garbage.then(|| connection.clone());
    background.spawn("custom-resource-definitions", move |registry| {
        skeg_apiextensions::run(registry, gc_connection.clone())
    });
    background.spawn("flow-control-defaults", flow_control::run);
    background.spawn("legacy-token-tracking", config_maps::track_legacy_tokens);
    let renewal = parts.certificate_renewal.clone();
    background.spawn("certificate-renewal", move |_| renewal.clone().run());
    let authenticator = server.authenticator.clone();
    background.spawn("cluster-authentication-trust", move |registry| {
        config_maps::publish_authentication_trust(registry, authenticator.clone())
    });
    // A sealed copy of a cluster shows that cluster as it is, stuck deletions included.
    if config.copied.is_none() {
        background.spawn("interrupted-deletions", interrupted_deletions::finish);
    }
    let release = server.registry.release();
    if release.is_enabled(Feature::CoordinatedLeaderElection) {
        let connection = connection.clone();
        background.spawn("coordinated-leader-election", move |_| {
            coordinated_leader_election::run(connection.clone())
        });
    }
    if server.registry.store().is_shared() {
        background.spawn("service-allocation-repair", skeg_allocator::free_leaks);
    }
    background.spawn("default-objects", move |registry| {
        bootstrap::keep(registry, network.clone())
    });
    let aggregator = server.aggregator.clone();
    if config.copied.is_none() {
        background.spawn("api-services", move |_| {
            aggregator.clone().run(connection.clone())
        });
    } else {
        background.spawn("api-services", move |_| {
            aggregator.clone().check_availability(connection.clone())
        });
    }
}
