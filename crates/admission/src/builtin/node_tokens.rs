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
    let (attempt, spec) = (kubelet.attempt, TokenRequest::of(request).spec());
    let (call, bound) = (attempt.call, spec.bound_object_ref());
    let rule = "request tokens that are bound to a pod by its name and uid";
    kubelet.may(
        bound.api_version() == "v1" && bound.kind() == "Pod" && bound.name().is_set() && bound.uid().is_set(),
        rule,
    )?;
    let pod = fetch(attempt, "v1", "pods", call.namespace(), bound.name().get()).await?;
    kubelet.may(bound.uid() == pod.uid(), rule)?;
    kubelet.runs(&pod)?;

    kubelet.may(spec.audiences().len() <= 1, "request tokens for one audience")?;
    let audience = spec.audiences().at(0).get();
    if uses_audience(attempt, &pod, audience).await {
        return Ok(());
    }
    let verb = "request-serviceaccounts-token-audience";
    let access = Access { verb, resource: audience, subresource: "", ..*call.access() };
    let is_granted = call.registry().authorize(call.user(), &access).await.is_ok();
    kubelet.may(is_granted, &format!("request tokens for audiences that the pod's volumes use, unlike {audience:?}"))
}

async fn uses_audience(attempt: &Attempt<'_>, pod: &Value, audience: &str) -> bool {
    let spec = Pod::of(pod).spec();
    let mut tokens = projections(spec).filter_map(|source| source.service_account_token().present());
    if tokens.any(|token| token.audience().get() == audience) {
        return true;
    }
    for volume in spec.volumes() {
        let driver = driver_of(attempt, pod, volume).await.unwrap_or_default();
        if CSIDriver::of(&driver).spec().token_requests().iter().any(|token| token.audience().get() == audience) {
            return true;
        }
    }
    false
}

/// The CSIDriver behind a volume.
async fn driver_of(attempt: &Attempt<'_>, pod: &Value, volume: Volume<'_>) -> Result<Value> {
    let driver = async |name: &str| fetch(attempt, "storage.k8s.io/v1", "csidrivers", "", name).await;
    let claim = match volume.persistent_volume_claim().claim_name().opt() {
        Some(name) => name.to_owned(),
        None if volume.ephemeral().is_set() => format!("{}-{}", pod.name(), volume.name().get()),
        None => return driver(volume.csi().driver().get()).await,
    };
    let claim = fetch(attempt, "v1", "persistentvolumeclaims", pod.namespace(), &claim).await?;
    let name = PersistentVolumeClaim::of(&claim).spec().volume_name().get();
    let bound = fetch(attempt, "v1", "persistentvolumes", "", name).await?;
    driver(PersistentVolume::of(&bound).spec().csi().driver().get()).await
}
