//! The root CA certificate publisher. It keeps the ConfigMap `kube-root-ca.crt` in every namespace,
//! with the certificate by which pods verify the API server.

use std::time::Duration;

use skeg_client::Key;
use skeg_client::resources::{CONFIG_MAPS, NAMESPACES};
use skeg_object::value;
use skeg_runtime::Action;
use skeg_schema::View;
use skeg_schema::api::core::v1::ConfigMap;

use crate::Context;
use crate::service_accounts::{is_active, one_per_namespace};

const NAME: &str = "kube-root-ca.crt";
const DESCRIPTION: &str =
    "The CA bundle that verifies the API server when it is reached as kubernetes.default.svc.";
/// The CA is renewed years before it expires, so a daily look for a new one is enough.
pub(crate) const RENEWAL_CHECK: Duration = Duration::from_secs(24 * 60 * 60);

pub(crate) async fn run(context: Context) {
    let namespaces = context.informer(NAMESPACES);
    let config_maps = context.informer(CONFIG_MAPS);
    let reconcile = async |key: Key| {
        let data = value!({"ca.crt": (context.settings.ca_certificate.current().as_str())});
        match config_maps.find(&key.name, NAME).map(|found| found.tree()) {
            Some(mut found) if ConfigMap::of(&found).data().value() != Some(&data) => {
                found.set("data", &data);
                context.client.update(CONFIG_MAPS, found).await?;
            }
            None if is_active(&namespaces, &key.name) => {
                let annotations = value!({"kubernetes.io/description": DESCRIPTION});
                let metadata =
                    value!({"namespace": (&key.name), "name": NAME, "annotations": annotations});
                context
                    .client
                    .create(CONFIG_MAPS, value!({"metadata": metadata, "data": (&data)}))
                    .await?;
            }
            _ => {}
        }
        Ok(if is_active(&namespaces, &key.name) {
            Action::requeue(RENEWAL_CHECK)
        } else {
            Action::await_change()
        })
    };
    one_per_namespace(&context, "root_ca_cert_publisher", &config_maps, NAME)
        .run(reconcile)
        .await;
}
