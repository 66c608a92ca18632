//! Asks for the certificates of a pod's `podCertificate` volumes, as a kubelet does. The pod waits
//! until a signer has issued them all. Nothing reads a certificate, so none is renewed.

use base64::prelude::{BASE64_STANDARD, Engine};
use skeg_client::resources::{NODES, POD_CERTIFICATE_REQUESTS, SERVICE_ACCOUNTS};
use skeg_client::{Entry, Informer, Key, Operation, Resource, Result};
use skeg_object::{Status, Value, value};
use skeg_release::Minor;
use skeg_schema::View;
use skeg_schema::api::certificates::v1::PodCertificateRequest;
use skeg_schema::api::core::v1::{Pod, PodCertificateProjection};

use super::dependencies::used_volumes;
use crate::Simulator;

/// The PodCertificateRequests of a cluster.
pub(super) struct PodCertificates {
    simulator: Simulator,
    /// The version that is served. Without one, certificates count as issued.
    resource: Option<Resource>,
    pub requests: Informer,
}

impl PodCertificates {
    pub(super) async fn new(simulator: &Simulator) -> Self {
        let connection = &simulator.connection;
        let Resource { plural, .. } = POD_CERTIFICATE_REQUESTS;
        // No signer runs in a copy, and before 1.36 a request proves its key in another way.
        let can_ask = !simulator.is_in_copy() && connection.release().is_at_least(Minor::V1_36);
        let served = connection.served_as(POD_CERTIFICATE_REQUESTS.group(), plural);
        let resource = match served.await {
            Ok(Some(served)) if can_ask => Some(served.resource),
            _ => None,
        };
        Self {
            simulator: simulator.clone(),
            requests: resource
                .as_ref()
                .map_or_else(Informer::empty, |resource| simulator.informer(resource)),
            resource,
        }
    }

    /// Makes the requests that a pod lacks. Returns the message of a `FailedMount` Event for each
    /// volume whose certificate is not issued.
    pub(super) async fn ask_for(&self, pod: &Value) -> Result<Vec<String>> {
        let view = Pod::of(pod);
        // A pod gets its address once its volumes are mounted.
        let is_waiting =
            view.status().pod_ip().is_empty() && !view.metadata().deletion_timestamp().is_set();
        let Some(resource) = self.resource.as_ref().filter(|_| is_waiting) else {
            return Ok(Vec::new());
        };
        let mut sources = Vec::new();
        for volume in used_volumes(view.spec()) {
            for source in volume.projected().sources() {
                if source.pod_certificate().is_set() {
                    sources.push((volume.name().get(), source.pod_certificate()));
                }
            }
        }
        let mut failures = Vec::new();
        for (index, (volume, source)) in sources.into_iter().enumerate() {
            // The name tells which source a request is for, also after a restart.
            let key = Key::new(pod.namespace(), &format!("req-{}-{index}", pod.uid()));
            let request = self.requests.get(&key);
            if request.is_none() {
                let request = self.new_request(pod, &key, source).await?;
                self.simulator.client.create(resource, request).await?;
            }
            if let Some(why) = why_unusable(request.as_deref()) {
                failures.push(format!(
                    "MountVolume.SetUp failed for volume {volume:?} : {why}"
                ));
            }
        }
        Ok(failures)
    }

    async fn new_request(
        &self,
        pod: &Value,
        key: &Key,
        source: PodCertificateProjection<'_>,
    ) -> Result<Value> {
        let spec = Pod::of(pod).spec();
        let node = spec.node_name().get();
        let account = spec.service_account_name().get();
        let key_type = source.key_type().get().to_owned();
        // An RSA key takes up to seconds to make.
        let stub =
            tokio::task::spawn_blocking(move || skeg_pki::pod_certificate::stub_request(&key_type));
        let stub = stub.await.map_err(Status::internal)?;
        let owner = value!({
            "apiVersion": "v1", "kind": "Pod", "name": (pod.name()), "uid": (pod.uid()),
        });
        let account_key = Key::new(pod.namespace(), account);
        Ok(value!({
            "metadata": {
                "namespace": (&key.namespace), "name": (&key.name), "ownerReferences": [owner],
            },
            "spec": {
                "signerName": (source.signer_name().get()),
                "podName": (pod.name()),
                "podUID": (pod.uid()),
                "serviceAccountName": account,
                "serviceAccountUID": (self.uid_of(SERVICE_ACCOUNTS, account_key).await?),
                "nodeName": node,
                "nodeUID": (self.uid_of(NODES, Key::new("", node)).await?),
                "maxExpirationSeconds": (source.max_expiration_seconds().opt()),
                "stubPKCS10Request": (BASE64_STANDARD.encode(stub.map_err(Status::internal)?)),
                "unverifiedUserAnnotations": (source.user_annotations().value()),
            },
        }))
    }

    async fn uid_of(&self, resource: &Resource, key: Key) -> Result<String> {
        let object = self
            .simulator
            .client
            .send(resource, &key, "", Operation::Get);
        Ok(object.await?.uid().to_owned())
    }
}

/// Why a request has not brought a certificate, in the kubelet's words.
fn why_unusable(request: Option<&Entry>) -> Option<String> {
    let request = request.map(Entry::tree).unwrap_or_default();
    for condition in PodCertificateRequest::of(&request).status().conditions() {
        let outcome = match condition.r#type().get() {
            "Issued" => return None,
            "Denied" => "was permanently denied",
            "Failed" => "was permanently failed",
            _ => continue,
        };
        return Some(format!(
            "PodCertificateRequest {outcome}: reason={:?} message={:?}",
            condition.reason().get(),
            condition.message().get()
        ));
    }
    Some("credential bundle is not issued yet".to_owned())
}
