//! The content of the ConfigMap `kube-system/extension-apiserver-authentication`, which a
//! controller in `skeg-cluster` keeps stored.
//!
//! Extension API servers read it to learn the cluster's client CAs and front proxy settings, so
//! that they can authenticate the requests that are proxied to them.

use std::sync::Arc;

use skeg_object::{Status, Time, Value, json, value};
use skeg_registry::{Registry, collection_of, look_up};
use skeg_schema::View;
use skeg_schema::api::core::v1::ConfigMap;

use crate::Authenticator;

const NAMESPACE: &str = "kube-system";
const CLIENT_CAS: &str = "client-ca-file";
const PROXY_CAS: &str = "requestheader-client-ca-file";
const UID_HEADERS: &str = "requestheader-uid-headers";

/// Says how to publish an authenticator's CAs and front proxy settings.
pub struct ClusterAuthenticationTrustController(pub Arc<Authenticator>);

impl ClusterAuthenticationTrustController {
    /// The name of the ConfigMap.
    pub const CONFIG_MAP: &str = "extension-apiserver-authentication";

    /// Returns the ConfigMap as it should be, or `None` if the stored one is up to date.
    ///
    /// Existing CAs and header names are kept, because another replica may have added them.
    pub fn repair(&self, registry: &Registry) -> Result<Option<Value>, Status> {
        let config_maps = collection_of(registry.store(), "", "configmaps");
        let mut config_map = match look_up(&config_maps, NAMESPACE, Self::CONFIG_MAP) {
            Some(stored) => stored.tree()?,
            None => value!({
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"namespace": NAMESPACE, "name": (Self::CONFIG_MAP)},
            }),
        };
        let stored = ConfigMap::of(&config_map);
        let data = self.data(stored);
        let stored_data = stored.data().value().unwrap_or(&Value::Null);
        if data.entries().eq(stored_data.entries()) {
            return Ok(None);
        }
        config_map.set("data", data);
        Ok(Some(config_map))
    }

    /// Merges this server's CAs and header names with those in the stored ConfigMap.
    fn data(&self, stored: ConfigMap<'_>) -> Value {
        let stored_text = |key| stored.data().text(key).unwrap_or_default();
        let proxy = &self.0.front_proxy;
        let mut data = Value::map();
        for (key, own) in [
            (CLIENT_CAS, &self.0.client_cas),
            (PROXY_CAS, &proxy.authorities),
        ] {
            let bundle = own
                .current()
                .merge_into_bundle(stored_text(key), Time::now());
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
            // A list that is missing or malformed is replaced.
            let stored_list = json::parse(stored_text(key).as_bytes()).unwrap_or_default();
            let mut items = stored_list.items().to_vec();
            for item in own.iter().map(Value::from) {
                if !items.contains(&item) {
                    items.push(item);
                }
            }
            let is_omitted = key == UID_HEADERS && items.is_empty();
            if data.get(PROXY_CAS).is_some() && !is_omitted {
                data.set(key, Value::from(items).to_string());
            }
        }
        data
    }
}
