//! The requests that carry out a decision, each of which the driver runs in a task. This module has
//! upstream's binding cycle for a pod that fits, `claims` the writes to its claims, and `failure` what
//! is done for a pod that does not fit.

mod claims;
mod failure;

use std::time::Duration;

use futures_util::future::try_join_all;
use skeg_client::resources::PODS;
use skeg_client::{Client, Key, Operation, Resource, Result};
use skeg_object::{Status, Value, value};
use skeg_release::{Feature, Release};
use skeg_runtime::EventRecorder;
use skeg_schema::View;
use skeg_schema::api::core::v1::Pod;
use tokio::sync::oneshot;

pub(super) use self::failure::GroupOutcome;
use super::assumed::PreBindError;
use crate::Placement;

/// How long an assumed pod keeps its place on a node while its volumes are provisioned, or its
/// devices are prepared.
const PREBIND_TIMEOUT: Duration = Duration::from_secs(600);

/// Tells that a pod's PVCs are bound and its devices ready, or why they will not be.
type PreBindSignal = oneshot::Receiver<Result<(), PreBindError>>;

pub(super) struct Writer {
    pub client: Client,
    pub recorder: EventRecorder,
    pub release: Release,
}

fn is_conflict(error: &Status) -> bool {
    error.code == 409
}

/// `what` is what the pod waits for.
async fn wait_for(what: &str, ready: PreBindSignal) -> Result<()> {
    let outcome = match tokio::time::timeout(PREBIND_TIMEOUT, ready).await {
        Ok(Ok(outcome)) => outcome,
        // The driver drops the sender when the pod is deleted or is bound by someone else.
        Ok(Err(_)) | Err(_) => Err(PreBindError::TimedOut),
    };
    outcome.map_err(|why| Status::unclassified(format_args!("binding {what}: {why}")))
}

impl Writer {
    async fn get(&self, resource: &Resource, key: &Key) -> Result<Value> {
        self.client.send(resource, key, "", Operation::Get).await
    }

    /// Names the chosen node in the status of a pod whose binding may take a while, so that a node
    /// autoscaler does not remove that node. Returns the pod as it is then.
    pub(super) async fn announce(&self, pod: Value, placement: &Placement) -> Value {
        let has_work = !placement.volumes.is_empty() || !placement.devices.is_empty();
        if !has_work
            || !self
                .release
                .is_enabled(Feature::NominatedNodeNameForExpectation)
        {
            return pod;
        }
        let patch = value!({
            "metadata": {"uid": (pod.uid())},
            "status": {"nominatedNodeName": (&placement.node)},
        });
        match self
            .client
            .patch(PODS, &Key::of(&pod), "status", patch)
            .await
        {
            Ok(announced) => announced,
            // The binding does not depend on it.
            Err(error) => {
                tracing::debug!(error = ?error.message, "cannot nominate a pod's node");
                pod
            }
        }
    }

    /// Has the pod's PVCs bound and its ResourceClaims reserved, and then binds it to its node.
    pub(super) async fn bind(
        &self,
        pod: &Value,
        placement: &Placement,
        ready: Option<PreBindSignal>,
    ) -> Result<()> {
        let key = Key::of(pod);
        let node = &placement.node;
        let volumes = placement.volumes.iter();
        try_join_all(volumes.map(|binding| self.request_volume(binding, node))).await?;
        let devices = placement.devices.iter();
        let reserve = try_join_all(devices.map(|reservation| self.reserve(reservation, pod)));
        match ready {
            // A driver prepares a device only once it is allocated.
            Some(ready) if placement.awaits_devices() => {
                reserve.await?;
                let message = format!("waiting for binding conditions for device on node {node}");
                self.recorder
                    .normal(pod, "BindingConditionsPending", message);
                if let Err(error) = wait_for("devices", ready).await {
                    let devices = placement.devices.iter();
                    try_join_all(devices.map(|it| self.unreserve(&it.claim, pod))).await?;
                    return Err(error);
                }
            }
            Some(ready) => {
                wait_for("volumes", ready).await?;
                reserve.await?;
            }
            None => drop(reserve.await?),
        }
        self.forget_earlier_extended_claim(pod, placement).await?;
        let binding = value!({
            "apiVersion": "v1", "kind": "Binding", "target": {"kind": "Node", "name": node},
            "metadata": {"namespace": (&key.namespace), "name": (&key.name), "uid": (pod.uid())},
        });
        self.client
            .submit(PODS, &key, "binding", Operation::Create(binding))
            .await?;
        self.recorder.normal(
            pod,
            "Scheduled",
            format_args!("Successfully assigned {key} to {node}"),
        );
        if let Some(warning) = &placement.warning {
            self.recorder
                .warning(pod, "ScheduledOnCordonedNode", warning);
        }
        Ok(())
    }

    /// An earlier attempt may have made a claim for extended resources that this node provides
    /// without one. The kubelet must not look for that claim.
    async fn forget_earlier_extended_claim(
        &self,
        pod: &Value,
        placement: &Placement,
    ) -> Result<()> {
        let names_claim = Pod::of(pod)
            .status()
            .extended_resource_claim_status()
            .is_set();
        let needs_claim = placement.devices.iter().any(|it| it.extended.is_some());
        if names_claim && !needs_claim {
            let patch = value!({
                "metadata": {"uid": (pod.uid())},
                "status": {"extendedResourceClaimStatus": null},
            });
            self.client
                .merge(PODS, &Key::of(pod), "status", patch)
                .await?;
        }
        Ok(())
    }
}
