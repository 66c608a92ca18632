//! The controllers for PersistentVolumes (PVs) and PersistentVolumeClaims (PVCs). CSI drivers
//! outside of Skeg provision, expand, attach and delete the volumes themselves.

pub(crate) mod attach_detach;
pub(crate) mod ephemeral;
pub(crate) mod expand;
pub(crate) mod persistent_volume;
pub(crate) mod protection;
mod unused;

use skeg_client::{Entry, Indexer, Informer, Key};
use skeg_kinds::storage::matching::claim_names;
use skeg_object::Value;

/// Finds pods by the `namespace/name` of each of their PVCs.
static BY_CLAIM: Indexer = Indexer {
    name: "claim",
    terms: |pod| {
        if !has_claims(pod) {
            return Vec::new();
        }
        claim_keys(&pod.tree())
            .map(|key| key.to_string().into())
            .collect()
    },
};

/// The pods that have a volume from this PVC.
fn pods_using(pods: &Informer, claim: &Entry) -> Vec<Value> {
    pods.by_index(&BY_CLAIM, &claim.key.to_string())
        .iter()
        .map(|pod| pod.tree())
        .collect()
}

/// Whether a pod may have a PVC. This rules most pods out without parsing them.
fn has_claims(pod: &Entry) -> bool {
    pod.mentions_any(&["persistentVolumeClaim", "volumeClaimTemplate"])
}

fn claim_keys(pod: &Value) -> impl Iterator<Item = Key> {
    claim_names(pod).map(|name| Key::new(pod.namespace(), &name))
}
