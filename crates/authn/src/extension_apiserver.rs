//! Publishes the ConfigMap `kube-system/extension-apiserver-authentication`.
//!
//! Extension API servers read it to learn the cluster's client CAs and front proxy settings, so
//! that they can authenticate the requests that are proxied to them.

use std::sync::Arc;
use std::time::Duration;

use skeg_object::{Status, Time, Value, json, value};
use skeg_registry::{Registry, collection_of, look_up};
use skeg_schema::api::core::v1::ConfigMap;
use skeg_store::{Keys, Scope};

use crate::Authenticator;

const NAMESPACE: &str = "kube-system";
const NAME: &str = "extension-apiserver-authentication";
const CLIENT_CAS: &str = "client-ca-file";
const PROXY_CAS: &str = "requestheader-client-ca-file";
const UID_HEADERS: &str = "requestheader-uid-headers";
const RETRY: Duration = Duration::from_secs(5);

/// The controller that publishes an authenticator's CAs and front proxy settings.
pub struct ClusterAuthenticationTrustController(pub Arc<Authenticator>);

impl ClusterAuthenticationTrustController {
    /// Returns the ConfigMap as it should be, or `None` if the stored one is up to date.
    ///
    /// Existing CAs and header names are kept, because another replica may have added them.
    pub fn repair(&self, registry: &Registry) -> Result<Option<Value>, Status> {
        let stored = look_up(
            &collection_of(registry.store(), "", "configmaps"),
            NAMESPACE,
            NAME,
        );
        let fresh = || {
            value!({
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"namespace": NAMESPACE, "name": NAME},
            })
        };
        let mut map = stored
            .map(|stored| stored.tree())
            .transpose()?
            .unwrap_or_else(fresh);
        let data = self.data(ConfigMap::of(&map));
        if data.entries().eq(map["data"].entries()) {
            return Ok(None);
        }
        map.set("data", data);
        Ok(Some(map))
    }

    /// Merges this server's CAs and header names with those in the stored ConfigMap.
    fn data(&self, stored: ConfigMap<'_>) -> Value {
        let had = |key| stored.data().text(key).unwrap_or_default();
        let proxy = &self.0.front_proxy;
        let mut data = Value::map();
        for (key, own) in [
            (CLIENT_CAS, &self.0.client_cas),
            (PROXY_CAS, &proxy.authorities),
        ] {
            let bundle = own.current().merge_into_bundle(had(key), Time::now());
            if !bundle.is_empty() {
                data.set(key, bundle);
            }
        }
        let lists = [
            ("requestheader-allowed-names", &proxy.settings.allowed_names),
            (
                "requestheader-extra-headers-prefix",
                &proxy.settings.extra_prefixes,
            ),
            ("requestheader-group-headers", &proxy.settings.group_headers),
            (
                "requestheader-username-headers",
                &proxy.settings.username_headers,
            ),
            (UID_HEADERS, &proxy.settings.uid_headers),
        ];
        for (key, own) in lists {
            let mut items = json::parse(had(key).as_bytes())
                .unwrap_or_default()
                .items()
                .to_vec();
            for item in own.iter().map(Value::from) {
                if !items.contains(&item) {
                    items.push(item);
                }
            }
            if data.get(PROXY_CAS).is_some() && !(key == UID_HEADERS && items.is_empty()) {
                data.set(key, Value::from(items).to_string());
            }
        }
        data
    }

    /// Updates the ConfigMap whenever it or a CA file changes, until this future is dropped.
    pub async fn keep(self, registry: Arc<Registry>) {
        let maps = collection_of(registry.store(), "", "configmaps");
        let scope = || Scope {
            keys: Keys::Exact(format!("{}/{NAMESPACE}/{NAME}", maps.prefix())),
            topic: None,
        };
        loop {
            let changes = maps.watch(registry.store().revision(), scope());
            let repaired = async {
                registry
                    .bypass_bootstrap(Vec::from_iter(self.repair(&registry)?))
                    .await
            };
            match (repaired.await, changes) {
                (Err(error), _) => {
                    tracing::warn!(error = ?error.message, "cannot publish {NAMESPACE}/{NAME}");
                    tokio::time::sleep(RETRY).await;
                }
                (Ok(()), Ok(mut changes)) => tokio::select! {
                    _ = changes.next_batch() => {}
                    () = self.0.reloads.notified() => {}
                },
                (Ok(()), Err(error)) => {
                    tracing::debug!(%error, "cannot watch {NAMESPACE}/{NAME}");
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
    }
}
