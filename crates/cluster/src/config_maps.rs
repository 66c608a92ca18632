//! The controllers for the two ConfigMaps that the API server publishes in `kube-system`. The
//! `authn` crate says what each must contain.

use std::sync::Arc;
use std::time::Duration;

use skeg_authn::service_account::legacy_tracking;
use skeg_authn::{Authenticator, ClusterAuthenticationTrustController};
use skeg_object::Value;
use skeg_registry::{Registry, Result, collection_of};
use skeg_runtime::{Action, Controller, WorkQueue};
use skeg_store::{Keys, Scope};

use crate::changes::on_each_change;

const NAMESPACE: &str = "kube-system";
const MAX_BACKOFF: Duration = Duration::from_secs(5);

/// Keeps the ConfigMap that says since when the use of legacy tokens has been tracked.
pub(crate) async fn track_legacy_tokens(registry: Arc<Registry>) {
    let publisher = Publisher {
        controller: "legacy_token_tracking_controller",
        config_map: legacy_tracking::NAME,
        queue: WorkQueue::default(),
    };
    publisher.run(&registry, legacy_tracking::repair).await;
}

/// Keeps the ConfigMap from which extension API servers learn the cluster's client CAs. It is
/// reconciled after a change to a CA file too.
pub(crate) async fn publish_authentication_trust(
    registry: Arc<Registry>,
    authenticator: Arc<Authenticator>,
) {
    let publisher = Publisher {
        controller: "cluster_authentication_trust_controller",
        config_map: ClusterAuthenticationTrustController::CONFIG_MAP,
        queue: WorkQueue::default(),
    };
    let trust = ClusterAuthenticationTrustController(authenticator.clone());
    let follow_ca_files = async {
        loop {
            authenticator.reloads.notified().await;
            publisher.enqueue();
        }
    };
    let publish = publisher.run(&registry, |registry| trust.repair(registry));
    tokio::join!(follow_ca_files, publish);
}

/// A controller for one ConfigMap, whose name is the only key in its queue.
struct Publisher {
    controller: &'static str,
    config_map: &'static str,
    queue: WorkQueue<&'static str>,
}

impl Publisher {
    fn enqueue(&self) {
        self.queue.add(self.config_map);
    }

    /// Stores what `repair` returns, now and after each change to the ConfigMap. It runs until it
    /// is dropped.
    async fn run(&self, registry: &Registry, repair: impl Fn(&Registry) -> Result<Option<Value>>) {
        let config_maps = collection_of(registry.store(), "", "configmaps");
        let key = format!("{}/{NAMESPACE}/{}", config_maps.prefix(), self.config_map);
        let scope = Scope {
            keys: Keys::Exact(key),
            topic: None,
        };
        let watch = on_each_change(registry.store(), config_maps, scope, |_| self.enqueue());
        self.enqueue();
        let controller = Controller::with_queue(self.controller, self.queue.clone())
            .with_max_backoff(MAX_BACKOFF)
            .run(|_| async {
                if let Some(config_map) = repair(registry)? {
                    registry.bypass_bootstrap(vec![config_map]).await?;
                }
                Ok(Action::await_change())
            });
        tokio::join!(watch, controller);
    }
}

#[cfg(test)]
mod tests {
    use skeg_authz::rbac::Rbac;
    use skeg_registry::{DeleteOptions, Plugins, Store};

    use super::*;

    #[tokio::test]
    async fn a_config_map_is_published_and_comes_back_after_its_deletion() {
        let store = Store::in_memory(Default::default());
        let plugins = Plugins::new(Arc::new(Rbac::new(&store)));
        let registry = Arc::new(Registry::new(
            store.clone(),
            Default::default(),
            Default::default(),
            plugins,
        ));
        tokio::spawn(track_legacy_tokens(registry.clone()));
        let call = || {
            registry
                .system("v1", "configmaps", NAMESPACE, legacy_tracking::NAME)
                .unwrap()
        };
        let published = async || loop {
            let seen = store.revision();
            if let Some(config_map) = call().find().await.unwrap() {
                break config_map;
            }
            tokio::time::timeout(Duration::from_secs(30), store.wait_for(seen + 1))
                .await
                .expect("the ConfigMap is published");
        };
        let first = published().await;
        call().delete(&DeleteOptions::default()).await.unwrap();
        assert_ne!(published().await.uid(), first.uid());
    }
}
