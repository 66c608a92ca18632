//! The requests that carry out a decision.

use std::time::Duration;

use futures_util::future::{try_join, try_join_all};
use skeg_client::resources::{PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, PODS, RESOURCE_CLAIMS};
use skeg_client::{Client, DeleteOptions, Key, Operation, Recorder, Result, unless_gone};
use skeg_kinds::conditions::{self, Condition};
use skeg_kinds::storage::matching::{BOUND_BY_CONTROLLER, SELECTED_NODE};
use skeg_object::{Status, Str, Time, Value, value};
use skeg_schema::api::core::v1::{Pod, PodMut};
use tokio::sync::oneshot;

use crate::rules::devices::{DeviceClaim, Reservation};
use crate::rules::volumes::Binding;
use crate::snapshot::pod::PREEMPTED;
use crate::{Failure, Placement};

/// How long a pod keeps its place on a node while its volumes are made.
const VOLUME_TIMEOUT: Duration = Duration::from_secs(600);
const DEVICE_FINALIZER: &str = "resource.kubernetes.io/delete-protection";

/// Tells that a pod's claims are bound, or why they will not be.
pub(super) type VolumesReady = oneshot::Receiver<Result<(), String>>;

pub(super) struct Writer {
    pub client: Client,
    pub recorder: Recorder,
}

/// Sets a condition along with the generation that it speaks of. Returns it.
fn set_condition(pod: &mut Value, condition: Condition<'_>) -> Value {
    condition.set(pod, Time::now());
    let generation = Pod::of(pod).metadata().generation().get();
    let mut edit = PodMut::of(pod);
    if let Some(mut set) = edit
        .status()
        .conditions()
        .iter()
        .find(|set| set.view().r#type() == condition.kind)
    {
        set.observed_generation().set(generation);
    }
    conditions::find(pod, condition.kind)
        .cloned()
        .unwrap_or_default()
}

impl Writer {
    pub(super) async fn bind(
        &self,
        pod: &Value,
        placement: &Placement,
        volumes: Option<VolumesReady>,
    ) -> Result<()> {
        let key = Key::of(pod);
        let node = &placement.node;
        try_join_all(
            placement
                .volumes
                .iter()
                .map(|binding| self.request_volume(binding, node)),
        )
        .await?;
        if let Some(ready) = volumes {
            let outcome = tokio::time::timeout(VOLUME_TIMEOUT, ready)
                .await
                .ok()
                .and_then(Result::ok);
            let outcome = outcome.unwrap_or_else(|| Err("they were not bound in time".to_owned()));
            outcome.map_err(|why| Status::unclassified(format_args!("binding volumes: {why}")))?;
        }
        try_join_all(
            placement
                .devices
                .iter()
                .map(|reservation| self.reserve(reservation, pod)),
        )
        .await?;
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
        for warning in placement.warning.iter() {
            self.recorder
                .warning(pod, "ScheduledOnCordonedNode", warning);
        }
        Ok(())
    }

    /// The volume controller, or a provisioner, does the rest.
    async fn request_volume(&self, Binding { claim, volume }: &Binding, node: &Str) -> Result<()> {
        let (resource, key, patch) = match volume {
            Some(volume) if volume.claim.is_some() => return Ok(()),
            Some(volume) => {
                let metadata = value!({"resourceVersion": (&volume.version), "annotations": {BOUND_BY_CONTROLLER: "yes"}});
                let patch = value!({"metadata": metadata, "spec": {"claimRef": (claim.id.to_value(&claim.version))}});
                (PERSISTENT_VOLUMES, Key::new("", &volume.name), patch)
            }
            None if claim.selected_node == node => return Ok(()),
            None => {
                let metadata = value!({"resourceVersion": (&claim.version), "annotations": {SELECTED_NODE: node}});
                (
                    PERSISTENT_VOLUME_CLAIMS,
                    Key::new(&claim.id.namespace, &claim.id.name),
                    value!({"metadata": metadata}),
                )
            }
        };
        self.client.merge(resource, &key, "", patch).await.map(drop)
    }

    async fn reserve(
        &self,
        Reservation { claim, allocation }: &Reservation,
        pod: &Value,
    ) -> Result<()> {
        let mut metadata = value!({"uid": (&claim.uid)});
        if allocation.is_some() {
            let protect = value!({"metadata": {"resourceVersion": (&claim.version), "finalizers": [DEVICE_FINALIZER]}});
            let protected = self
                .client
                .patch(RESOURCE_CLAIMS, &claim.key, "", protect)
                .await?;
            metadata.set("resourceVersion", protected.resource_version());
        }
        let mut status = value!({"reservedFor": [{"resource": "pods", "name": (pod.name()), "uid": (pod.uid())}]});
        for allocation in allocation.iter() {
            status.set("allocation", allocation);
        }
        let patch = value!({"metadata": metadata, "status": status});
        self.client
            .patch(RESOURCE_CLAIMS, &claim.key, "status", patch)
            .await
            .map(drop)
    }

    pub(super) async fn fail(&self, pod: &Value, failure: &Failure) -> Result<()> {
        let node = failure.nominated.as_deref();
        // After a crash, the nomination is what keeps the pod from choosing other victims.
        self.report(pod, "Unschedulable", &failure.message, node)
            .await?;
        let evictions = failure
            .victims
            .iter()
            .map(|(key, uid)| self.evict(key, uid, pod, node.unwrap_or_default()));
        try_join(
            try_join_all(evictions),
            try_join_all(failure.release.iter().map(|claim| self.release(claim))),
        )
        .await
        .map(drop)
    }

    /// Says why a pod is pending, unless it says so already. Fails if the pod has changed, as it
    /// may have a node now.
    pub(super) async fn report(
        &self,
        pod: &Value,
        reason: &str,
        message: &str,
        nominated: Option<&str>,
    ) -> Result<()> {
        let mut changed = pod.clone();
        let condition = set_condition(
            &mut changed,
            Condition {
                kind: "PodScheduled",
                holds: false,
                reason,
                message,
            },
        );
        let old = conditions::find(pod, "PodScheduled").unwrap_or(&Value::Null);
        let is_news = condition
            .entries()
            .any(|(field, value)| old[field] != *value);
        if is_news || Pod::of(pod).status().nominated_node_name().opt() != nominated {
            PodMut::of(&mut changed)
                .status()
                .nominated_node_name()
                .set_raw(nominated.map(Value::from));
            self.client.update_status(PODS, changed).await?;
        }
        if is_news {
            self.recorder.warning(pod, "FailedScheduling", message);
        }
        Ok(())
    }

    async fn evict(&self, key: &Key, uid: &str, preemptor: &Value, node: &str) -> Result<()> {
        let victim = unless_gone(self.client.send(PODS, key, "", Operation::Get).await)?;
        let Some(mut victim) = victim.filter(|victim| victim.uid() == uid) else {
            return Ok(());
        };
        let message = "default-scheduler: preempting to accommodate a higher priority pod";
        let condition = Condition {
            kind: "DisruptionTarget",
            holds: true,
            reason: PREEMPTED,
            message,
        };
        let patch = value!({"metadata": {"uid": uid}, "status": {"conditions": [(set_condition(&mut victim, condition))]}});
        unless_gone(self.client.patch(PODS, key, "status", patch).await)?;
        let options = DeleteOptions {
            uid: Some(uid.to_owned()),
            ..DeleteOptions::default()
        };
        unless_gone(
            self.client
                .send(PODS, key, "", Operation::Delete(options))
                .await,
        )?;
        self.recorder.normal(
            &victim,
            "Preempted",
            format_args!("Preempted by pod {} on node {node}", preemptor.uid()),
        );
        Ok(())
    }

    async fn release(&self, claim: &DeviceClaim) -> Result<()> {
        let status = value!({"allocation": null, "reservedFor": null, "devices": null});
        let patch = value!({"metadata": {"resourceVersion": (&claim.version)}, "status": status});
        self.client
            .merge(RESOURCE_CLAIMS, &claim.key, "status", patch)
            .await
            .map(drop)
    }
}
