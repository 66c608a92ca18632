//! The ephemeral volume controller, which creates a PVC for each generic ephemeral volume of a pod.
//! The pod owns the PVC, so both are deleted together.

use skeg_client::resources::{PERSISTENT_VOLUME_CLAIMS, PODS};
use skeg_client::{Change, Client, Informer, Key, Owner, Result};
use skeg_kinds::storage::matching::claim_name;
use skeg_object::{Status, Value, value};
use skeg_runtime::{Action, Controller, EventRecorder};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Pod, Volume};

use crate::Context;
use crate::util::write_all;

struct EphemeralVolumeController {
    client: Client,
    recorder: EventRecorder,
    pods: Informer,
    claims: Informer,
}

pub(crate) async fn run(context: Context) {
    let this = EphemeralVolumeController {
        client: context.client.clone(),
        recorder: context.recorder("ephemeral_volume"),
        pods: context.informer(PODS),
        claims: context.informer(PERSISTENT_VOLUME_CLAIMS),
    };
    Controller::new("ephemeral_volume")
        .watch_if(&this.pods, |change| {
            change.old.is_none() && change.entry().mentions("volumeClaimTemplate")
        })
        .watch_with(&this.claims, possible_pods_of_removed_claim)
        .run(|key| this.reconcile(key))
        .await;
}

/// An ephemeral volume's PVC is named `POD-VOLUME`, and both of those names may have dashes.
fn possible_pods_of_removed_claim(change: &Change) -> Vec<Key> {
    if !change.is_removal() {
        return Vec::new();
    }
    let Key { namespace, name } = &change.entry().key;
    name.match_indices('-')
        .map(|(dash, _)| Key::new(namespace, &name[..dash]))
        .collect()
}

impl EphemeralVolumeController {
    async fn reconcile(&self, key: Key) -> Result<Action> {
        let Some(pod) = self.pods.get(&key).filter(|pod| !pod.is_deleted) else {
            return Ok(Action::await_change());
        };
        let pod = pod.tree();
        let mut writes = Vec::new();
        for volume in Pod::of(&pod).spec().volumes() {
            if volume.ephemeral().is_set() {
                writes.push(self.handle_volume(&pod, volume));
            }
        }
        write_all(writes).await?;
        Ok(Action::await_change())
    }

    async fn handle_volume(&self, pod: &Value, volume: Volume<'_>) -> Result<()> {
        let outcome = self.ensure_claim(pod, volume).await;
        if let Err(error) = &outcome {
            let message = format!(
                "ephemeral volume {}: {}",
                volume.name().get(),
                error.message
            );
            self.recorder.warning(pod, "FailedBinding", message);
        }
        outcome
    }

    async fn ensure_claim(&self, pod: &Value, volume: Volume<'_>) -> Result<()> {
        let name = claim_name(pod.name(), volume).unwrap_or_default();
        let Some(claim) = self.claims.find(pod.namespace(), &name) else {
            self.client
                .create(PERSISTENT_VOLUME_CLAIMS, new_claim(pod, volume, &name))
                .await?;
            return Ok(());
        };
        if claim
            .controller()
            .is_none_or(|owner| owner.uid != pod.uid())
        {
            return Err(Status::bad_request(format_args!(
                "claim {name} exists, but was not created for this pod"
            )));
        }
        Ok(())
    }
}

fn new_claim(pod: &Value, volume: Volume<'_>, name: &str) -> Value {
    let template = volume.ephemeral().volume_claim_template();
    value!({
        "metadata": {
            "namespace": (pod.namespace()),
            "name": name,
            "ownerReferences": [(Owner::reference(pod))],
            "labels": (template.metadata().labels().value()),
            "annotations": (template.metadata().annotations().value()),
        },
        "spec": (template.spec().value()),
    })
}
