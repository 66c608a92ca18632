//! Persistent volumes and their claims. Drivers outside of Skeg make, grow, attach and delete the
//! volumes themselves.

pub(crate) mod attachments;
pub(crate) mod binder;
pub(crate) mod ephemeral;
pub(crate) mod expansion;
pub(crate) mod protection;

use skeg_client::{Entry, Indexer, Informer, Key};
use skeg_kinds::storage::matching::claim_names;
use skeg_object::Value;

/// Pods, by the `namespace/name` of each of their claims.
static BY_CLAIM: Indexer = Indexer {
    name: "claim",
    terms: |pod| match has_claims(pod) {
        true => claim_keys(&pod.tree())
            .map(|key| key.to_string().into())
            .collect(),
        false => Vec::new(),
    },
};

/// The pods that have a volume from this claim.
fn users(pods: &Informer, claim: &Entry) -> Vec<Value> {
    pods.by_index(&BY_CLAIM, &claim.key.to_string())
        .iter()
        .map(|pod| pod.tree())
        .collect()
}

/// Rules most pods out without parsing them.
fn has_claims(pod: &Entry) -> bool {
    pod.mentions("persistentVolumeClaim") || pod.mentions("volumeClaimTemplate")
}

fn claim_keys(pod: &Value) -> impl Iterator<Item = Key> {
    claim_names(pod).map(|name| Key::new(pod.namespace(), &name))
}
