//! The bootstrap signer. It signs the kubeconfig in the ConfigMap `cluster-info` with each
//! bootstrap token, so that `kubeadm join` can trust a cluster of which it knows only a token.

use skeg_authn::bootstrap_token::{self, CLUSTER_INFO, PUBLIC_NAMESPACE};
use skeg_client::resources::{CONFIG_MAPS, SECRETS};
use skeg_client::{Informer, Key, Result};
use skeg_object::{Map, Value};
use skeg_runtime::{Action, Controller};
use skeg_schema::api::core::v1::ConfigMap;

use crate::Context;
use crate::token_cleaner::is_bootstrap_token;

/// A signature's key in the ConfigMap is this and the token's ID.
const SIGNATURE_PREFIX: &str = "jws-kubeconfig-";

pub(crate) async fn run(context: Context) {
    let config_maps = context.informer(CONFIG_MAPS);
    let secrets = context.informer(SECRETS);
    let cluster_info = Key::new(PUBLIC_NAMESPACE, CLUSTER_INFO);
    Controller::new("bootstrap_signer_queue")
        .watch_if(&config_maps, |change| change.entry().key == cluster_info)
        .watch_with(&secrets, |change| {
            Vec::from_iter(is_bootstrap_token(change.entry()).then(|| cluster_info.clone()))
        })
        .run(|key| reconcile(&context, &config_maps, &secrets, key))
        .await;
}

async fn reconcile(
    context: &Context,
    config_maps: &Informer,
    secrets: &Informer,
    key: Key,
) -> Result<Action> {
    let Some(mut config_map) = config_maps.get(&key).map(|entry| entry.tree()) else {
        return Ok(Action::await_change());
    };
    let old = ConfigMap::of(&config_map).data();
    let Some(kubeconfig) = old.get("kubeconfig").opt() else {
        return Ok(Action::await_change());
    };
    let others = old
        .iter()
        .filter(|(key, _)| !key.starts_with(SIGNATURE_PREFIX));
    let mut data = Value::Map(others.map(|(key, text)| (key, text.get())).collect::<Map>());
    for secret in secrets.in_namespace(bootstrap_token::NAMESPACE) {
        if is_bootstrap_token(&secret)
            && let Some(signature) = bootstrap_token::sign(&secret.tree(), kubeconfig)
        {
            data.set(
                &format!("{SIGNATURE_PREFIX}{}", signature.token_id),
                signature.jws,
            );
        }
    }
    if config_map["data"] != data {
        config_map.set("data", data);
        context.client.update(CONFIG_MAPS, config_map).await?;
    }
    Ok(Action::await_change())
}
