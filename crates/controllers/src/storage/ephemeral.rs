//! Each ephemeral volume of a pod gets a claim, which the pod owns.

use futures_util::future::join_all;
use skeg_client::resources::{PERSISTENT_VOLUME_CLAIMS, PODS};
use skeg_client::{Key, Owner, Result};
use skeg_kinds::storage::matching::claim_name;
use skeg_object::{Status, Value, value};
use skeg_runtime::{Action, Controller};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Pod, Volume};

use crate::Context;

pub(crate) async fn run(context: Context) {
    let pods = context.informer(PODS);
    let claims = context.informer(PERSISTENT_VOLUME_CLAIMS);
    let recorder = context.recorder("ephemeral_volume");
    let provide = async |pod: &Value, volume: Volume<'_>| -> Result<()> {
        let name = claim_name(pod.name(), volume).unwrap_or_default();
        let outcome = match claims.find(pod.namespace(), &name) {
            Some(claim)
                if claim
                    .controller()
                    .is_some_and(|owner| owner.uid == pod.uid()) =>
            {
                Ok(())
            }
            Some(_) => Err(Status::bad_request(format_args!(
                "claim {name} exists, but was not created for this pod"
            ))),
            None => context
                .client
                .create(PERSISTENT_VOLUME_CLAIMS, claim(pod, volume, &name))
                .await
                .map(drop),
        };
        let report = |why: &str| {
            recorder.warning(
                pod,
                "FailedBinding",
                format_args!("ephemeral volume {}: {why}", volume.name().get()),
            )
        };
        outcome.inspect_err(|error| report(&error.message))
    };
    let reconcile = async |key: Key| {
        let pod = pods
            .get(&key)
            .filter(|pod| !pod.is_deleted)
            .map(|pod| pod.tree())
            .unwrap_or_default();
        let volumes = Pod::of(&pod)
            .spec()
            .volumes()
            .iter()
            .filter(|volume| volume.ephemeral().is_set());
        let writes: Vec<_> = volumes.map(|volume| provide(&pod, volume)).collect();
        join_all(writes)
            .await
            .into_iter()
            .collect::<Result<()>>()
            .map(|()| Action::await_change())
    };
    Controller::new("ephemeral_volume")
        .watch_with(&pods, |change| {
            let is_new = change.old.is_none() && change.entry().mentions("volumeClaimTemplate");
            Vec::from_iter(is_new.then(|| change.entry().key.clone()))
        })
        .watch_with(&claims, |change| {
            // The claim's name is that of a pod, a dash, and that of a volume.
            let Key { namespace, name } = &change.entry().key;
            let dashes = name.match_indices('-').filter(|_| change.new.is_none());
            dashes
                .map(|(index, _)| Key::new(namespace, &name[..index]))
                .collect()
        })
        .run(reconcile)
        .await;
}

fn claim(pod: &Value, volume: Volume<'_>, name: &str) -> Value {
    let template = volume.ephemeral().volume_claim_template();
    let metadata = value!({
        "namespace": (pod.namespace()), "name": name, "ownerReferences": [(Owner::reference(pod))],
        "labels": (template.metadata().labels().value()), "annotations": (template.metadata().annotations().value()),
    });
    value!({"metadata": metadata, "spec": (template.spec().value())})
}
