//! The writes to a pod's PVCs and ResourceClaims that come before its binding.
//!
//! Pods that share a claim carry the same choice for it, and each tries to write that. Whichever
//! loses the race finds the choice already there, and goes on.

use skeg_client::resources::{PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, PODS, RESOURCE_CLAIMS};
use skeg_client::{Key, Resource, Result, unless_gone};
use skeg_kinds::devices::CLAIM_FINALIZER;
use skeg_kinds::storage::matching::{BOUND_BY_CONTROLLER, SELECTED_NODE, Volume};
use skeg_object::{Str, Value, value};
use skeg_release::Feature;
use skeg_runtime::Clock;
use skeg_schema::View;
use skeg_schema::api::resource::v1::{AllocationResult, ResourceClaim};

use super::{Writer, is_conflict};
use crate::plugins::dynamic_resources::{DeviceClaim, Reservation};
use crate::plugins::volume_binding::Binding;

/// How often an allocation is tried while others change its claim. The pod then has another turn.
const ALLOCATION_ATTEMPTS: usize = 4;

/// The request, driver, pool and name of each device in an allocation.
fn devices_of(allocation: AllocationResult<'_>) -> impl Iterator<Item = [&str; 4]> {
    allocation.devices().results().iter().map(|result| {
        [
            result.request(),
            result.driver(),
            result.pool(),
            result.device(),
        ]
        .map(|part| part.get())
    })
}

impl Writer {
    /// Applies a merge patch. A conflict is no failure if `is_done` finds its effect in the object.
    async fn merge_unless_done(
        &self,
        resource: &Resource,
        key: &Key,
        patch: Value,
        is_done: impl Fn(&Value) -> bool,
    ) -> Result<()> {
        match self.client.merge(resource, key, "", patch).await {
            Ok(_) => Ok(()),
            Err(error) if is_conflict(&error) && is_done(&self.get(resource, key).await?) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Pre-binds the chosen PersistentVolume to the PVC, or else names the node on the PVC. The
    /// PersistentVolume controller or a provisioner does the rest.
    pub(super) async fn request_volume(&self, binding: &Binding, node: &Str) -> Result<()> {
        let claim = &binding.claim;
        match &binding.volume {
            Some(volume) if volume.claim.is_none() => {
                let patch = value!({
                    "metadata": {
                        "resourceVersion": (&volume.version),
                        "annotations": {BOUND_BY_CONTROLLER: "yes"},
                    },
                    "spec": {"claimRef": (claim.id.to_value(&claim.version))},
                });
                let key = Key::new("", &volume.name);
                let is_done = |latest: &Value| Volume::new(latest).is_for(claim);
                self.merge_unless_done(PERSISTENT_VOLUMES, &key, patch, is_done)
                    .await
            }
            None if claim.selected_node != node => {
                let patch = value!({
                    "metadata": {
                        "resourceVersion": (&claim.version),
                        "annotations": {SELECTED_NODE: node},
                    },
                });
                let key = Key::new(&claim.id.namespace, &claim.id.name);
                let is_done = |latest: &Value| latest.annotation(SELECTED_NODE) == Some(node);
                self.merge_unless_done(PERSISTENT_VOLUME_CLAIMS, &key, patch, is_done)
                    .await
            }
            // An earlier attempt has asked already.
            _ => Ok(()),
        }
    }

    /// Reserves a ResourceClaim for the pod or its PodGroup, and writes its allocation if that is
    /// new.
    pub(super) async fn reserve(&self, reservation: &Reservation, pod: &Value) -> Result<()> {
        let Some(allocation) = &reservation.allocation else {
            let precondition = value!({"uid": (&reservation.claim.uid)});
            return self.write_status(reservation, precondition, None).await;
        };
        let Some(extended) = &reservation.extended else {
            return self.allocate(reservation, allocation).await;
        };
        let mut claim = extended.object.clone();
        claim
            .entry("metadata")
            .set("finalizers", value!([CLAIM_FINALIZER]));
        let created = self.client.create(RESOURCE_CLAIMS, claim).await?;
        self.write_status(reservation, unchanged_since(&created), Some(allocation))
            .await?;
        let patch = value!({
            "metadata": {"uid": (pod.uid())},
            "status": {"extendedResourceClaimStatus": (&extended.pod_status)},
        });
        self.client
            .merge(PODS, &Key::of(pod), "status", patch)
            .await?;
        Ok(())
    }

    /// Allocates and reserves a claim, or only reserves it if another pod has just given it the
    /// same devices.
    async fn allocate(&self, reservation: &Reservation, allocation: &Value) -> Result<()> {
        let claim = &reservation.claim;
        let mut version = claim.version.clone();
        let mut attempts = 0;
        loop {
            attempts += 1;
            let conflict = match self.try_allocate(reservation, allocation, &version).await {
                Err(error) if is_conflict(&error) => error,
                outcome => return outcome,
            };
            let latest = self.get(RESOURCE_CLAIMS, &claim.key).await?;
            let written = ResourceClaim::of(&latest).status().allocation();
            if latest.uid() != claim.uid {
                return Err(conflict);
            }
            if written.is_set()
                && devices_of(written).eq(devices_of(AllocationResult::of(allocation)))
            {
                let precondition = value!({"uid": (&claim.uid)});
                return self.write_status(reservation, precondition, None).await;
            }
            if written.is_set() || attempts == ALLOCATION_ATTEMPTS {
                return Err(conflict);
            }
            version = latest.resource_version().into();
        }
    }

    /// Gives the claim its finalizer and then its allocation, if it still has this resourceVersion.
    async fn try_allocate(
        &self,
        reservation: &Reservation,
        allocation: &Value,
        version: &str,
    ) -> Result<()> {
        let patch = value!({
            "metadata": {"resourceVersion": version, "finalizers": [CLAIM_FINALIZER]},
        });
        let protected = self
            .client
            .patch(RESOURCE_CLAIMS, &reservation.claim.key, "", patch)
            .await?;
        self.write_status(reservation, unchanged_since(&protected), Some(allocation))
            .await
    }

    /// Adds the consumer to `reservedFor`. `precondition` is the patch's metadata.
    async fn write_status(
        &self,
        reservation: &Reservation,
        precondition: Value,
        allocation: Option<&Value>,
    ) -> Result<()> {
        let mut status = value!({"reservedFor": [(reservation.consumer.to_value())]});
        if let Some(allocation) = allocation {
            status.set("allocation", allocation);
            if self.release.is_enabled(Feature::DRADeviceBindingConditions) {
                status
                    .entry("allocation")
                    .set("allocationTimestamp", Clock::now());
            }
        }
        let patch = value!({"metadata": precondition, "status": status});
        self.client
            .patch(RESOURCE_CLAIMS, &reservation.claim.key, "status", patch)
            .await?;
        Ok(())
    }

    /// Takes a pod off a claim whose devices have failed. A claim is allocated anew only when no
    /// other pod has reserved it.
    pub(super) async fn unreserve(&self, claim: &DeviceClaim, pod: &Value) -> Result<()> {
        let removal = value!({"$patch": "delete", "uid": (pod.uid())});
        let patch = value!({"status": {"reservedFor": [removal]}});
        let outcome = self
            .client
            .patch(RESOURCE_CLAIMS, &claim.key, "status", patch);
        unless_gone(outcome.await)?;
        Ok(())
    }
}

fn unchanged_since(object: &Value) -> Value {
    value!({"resourceVersion": (object.resource_version())})
}
