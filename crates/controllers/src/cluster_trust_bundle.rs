//! Publishes the certificate by which pods verify the API server as a ClusterTrustBundle, as
//! `root_ca` does in a ConfigMap in every namespace.

use sha2::{Digest, Sha256};
use skeg_client::Key;
use skeg_client::resources::CLUSTER_TRUST_BUNDLES;
use skeg_object::value;
use skeg_runtime::{Action, Controller, WorkQueue};

use crate::Context;
use crate::root_ca::RENEWAL_CHECK;

const SIGNER: &str = "kubernetes.io/kube-apiserver-serving";

/// A bundle's name starts with its signer's, and ends with a hash of its certificates.
fn name_of(certificates: &str) -> String {
    let hash = Sha256::digest(certificates);
    let hash: String = hash[..12]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    format!("{}:{hash}", SIGNER.replace('/', ":"))
}

pub(crate) async fn run(context: Context) {
    // The pods in a copy of a cluster mount the source's bundle, which must stay.
    if context.is_copy() {
        return std::future::pending().await;
    }
    let resource = context.once_served(CLUSTER_TRUST_BUNDLES).await;
    let bundles = context.informer(&resource);
    let client = &context.client;
    let reconcile = async |_: Key| {
        let certificates = context.settings.ca_certificate.current();
        let name = name_of(&certificates);
        let spec = value!({"signerName": SIGNER, "trustBundle": (certificates.as_str())});
        match bundles.find("", &name).map(|found| found.tree()) {
            Some(found) if found["spec"] == spec => {}
            Some(mut found) => {
                found.set("apiVersion", &resource.api_version);
                found.set("spec", spec);
                client.update(&resource, found).await?;
            }
            None => {
                let bundle = value!({"metadata": {"name": (name.as_str())}, "spec": spec});
                client.create(&resource, bundle).await?;
            }
        }
        for other in bundles.all() {
            if other.key.name != name && other.field("spec.signerName") == SIGNER {
                client.delete(&resource, &other).await?;
            }
        }
        Ok(Action::requeue(RENEWAL_CHECK))
    };
    // There is one thing to reconcile, and so one key.
    let key = || Key::new("", SIGNER);
    let queue = WorkQueue::default();
    queue.add(key());
    Controller::with_queue("ca_cert_publisher_cluster_trust_bundles", queue)
        .watch_with(&bundles, |_| vec![key()])
        .run(reconcile)
        .await;
}
