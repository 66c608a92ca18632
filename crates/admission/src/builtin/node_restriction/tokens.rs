//! NodeRestriction's rule for TokenRequests. A kubelet gets service account tokens only for its own
//! pods, and only for the audiences that those use.

use skeg_kinds::core::pod::references::projections;
use skeg_object::{Access, Value};
use skeg_registry::Attempt;
use skeg_release::Feature;
use skeg_schema::View;
use skeg_schema::api::authentication::v1::TokenRequest;
use skeg_schema::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod, Volume};
use skeg_schema::api::storage::v1::CSIDriver;

use super::Kubelet;
use crate::{Result, fetch};

impl Kubelet<'_> {
    pub(super) async fn check_token_request(&self, request: &Value) -> Result<()> {
        let attempt = self.attempt;
        let call = attempt.call;
        let spec = TokenRequest::of(request).spec();
        let bound = spec.bound_object_ref();
        let names_pod =
            bound.api_version() == "v1" && bound.kind() == "Pod" && bound.name().is_set();
        self.require(names_pod, "node requested token not bound to a pod")?;
        self.require(
            bound.uid().is_set(),
            "node requested token with a pod binding without a uid",
        )?;
        let pod = fetch(attempt, "v1", "pods", call.namespace(), bound.name().get()).await?;
        let uid = bound.uid().get();
        self.require(
            uid == pod.uid(),
            format_args!("the UID in the bound object reference ({uid}) does not match the pod's"),
        )?;
        self.require(
            Pod::of(&pod).spec().node_name() == self.node,
            "node requested token bound to a pod scheduled on a different node",
        )?;

        if !call
            .release()
            .is_enabled(Feature::ServiceAccountNodeAudienceRestriction)
        {
            return Ok(());
        }
        self.require(
            spec.audiences().len() <= 1,
            "node may only request 0 or 1 audiences",
        )?;
        let audience = spec.audiences().at(0).get();
        if uses_audience(attempt, &pod, audience).await {
            return Ok(());
        }
        // RBAC can grant further audiences, each as if it were a resource.
        let access = Access {
            verb: "request-serviceaccounts-token-audience",
            resource: audience,
            subresource: "",
            ..*call.access()
        };
        let is_granted = call
            .registry()
            .authorize(call.user(), &access)
            .await
            .is_ok();
        self.require(
            is_granted,
            format_args!(
                "audience {audience:?} not found in pod spec volume, and no role grants it"
            ),
        )
    }
}

/// Whether one of the pod's projected tokens, or the CSI driver of one of its volumes, needs a
/// token for this audience.
async fn uses_audience(attempt: &Attempt<'_>, pod: &Value, audience: &str) -> bool {
    let spec = Pod::of(pod).spec();
    let mut tokens =
        projections(spec).filter_map(|source| source.service_account_token().present());
    if tokens.any(|token| token.audience().get() == audience) {
        return true;
    }
    for volume in spec.volumes() {
        // A volume without a CSIDriver that can be read allows no audience.
        let Ok(driver) = driver_of(attempt, pod, volume).await else {
            continue;
        };
        let mut tokens = CSIDriver::of(&driver).spec().token_requests().iter();
        if tokens.any(|token| token.audience().get() == audience) {
            return true;
        }
    }
    false
}

/// The CSIDriver behind a volume, which may be inline or come from a PVC.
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
