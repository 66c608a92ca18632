//! A kubelet gets tokens only for its own pods, and only for the audiences that they use.

use skeg_kinds::core::pod::references::projections;
use skeg_object::{Access, Value};
use skeg_registry::Attempt;
use skeg_schema::View;
use skeg_schema::api::authentication::v1::TokenRequest;
use skeg_schema::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod, Volume};
use skeg_schema::api::storage::v1::CSIDriver;

use super::node_restriction::Kubelet;
use crate::{Result, fetch};

pub(super) async fn check(kubelet: &Kubelet<'_>, request: &Value) -> Result<()> {
    let attempt = kubelet.attempt;
    let spec = TokenRequest::of(request).spec();
    let call = attempt.call;
    let bound = spec.bound_object_ref();
    let names_pod = bound.api_version() == "v1" && bound.kind() == "Pod" && bound.name().is_set();
    kubelet.require(names_pod, "node requested token not bound to a pod")?;
    kubelet.require(
        bound.uid().is_set(),
        "node requested token with a pod binding without a uid",
    )?;
    let pod = fetch(attempt, "v1", "pods", call.namespace(), bound.name().get()).await?;
    let refusal = format!(
        "the UID in the bound object reference ({}) does not match the pod's",
        bound.uid().get()
    );
    kubelet.require(bound.uid() == pod.uid(), &refusal)?;
    let is_own = Pod::of(&pod).spec().node_name() == kubelet.node;
    kubelet.require(
        is_own,
        "node requested token bound to a pod scheduled on a different node",
    )?;

    kubelet.require(
        spec.audiences().len() <= 1,
        "node may only request 0 or 1 audiences",
    )?;
    let audience = spec.audiences().at(0).get();
    if uses_audience(attempt, &pod, audience).await {
        return Ok(());
    }
    let verb = "request-serviceaccounts-token-audience";
    let access = Access {
        verb,
        resource: audience,
        subresource: "",
        ..*call.access()
    };
    let is_granted = call
        .registry()
        .authorize(call.user(), &access)
        .await
        .is_ok();
    kubelet.require(
        is_granted,
        &format!("audience {audience:?} not found in pod spec volume, and no role grants it"),
    )
}

async fn uses_audience(attempt: &Attempt<'_>, pod: &Value, audience: &str) -> bool {
    let spec = Pod::of(pod).spec();
    let mut tokens =
        projections(spec).filter_map(|source| source.service_account_token().present());
    if tokens.any(|token| token.audience().get() == audience) {
        return true;
    }
    for volume in spec.volumes() {
        let driver = driver_of(attempt, pod, volume).await.unwrap_or_default();
        if CSIDriver::of(&driver)
            .spec()
            .token_requests()
            .iter()
            .any(|token| token.audience().get() == audience)
        {
            return true;
        }
    }
    false
}

/// The CSIDriver behind a volume.
async fn driver_of(attempt: &Attempt<'_>, pod: &Value, volume: Volume<'_>) -> Result<Value> {
    let driver =
        async |name: &str| fetch(attempt, "storage.k8s.io/v1", "csidrivers", "", name).await;
    let claim = match volume.persistent_volume_claim().claim_name().opt() {
        Some(name) => name.to_owned(),
        None if volume.ephemeral().is_set() => format!("{}-{}", pod.name(), volume.name().get()),
        None => return driver(volume.csi().driver().get()).await,
    };
    let claim = fetch(
        attempt,
        "v1",
        "persistentvolumeclaims",
        pod.namespace(),
        &claim,
    )
    .await?;
    let name = PersistentVolumeClaim::of(&claim).spec().volume_name().get();
    let bound = fetch(attempt, "v1", "persistentvolumes", "", name).await?;
    driver(PersistentVolume::of(&bound).spec().csi().driver().get()).await
}
