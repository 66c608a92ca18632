//! Persistent volumes and their claims. Drivers outside of Skeg make, grow, attach and delete the volumes themselves.

pub(crate) mod attachments;
pub(crate) mod binder;
pub(crate) mod ephemeral;
pub(crate) mod expansion;
pub(crate) mod protection;

use skeg_client::{Entry, Informer, Key};
use skeg_kinds::storage::matching::claim_names;
use skeg_object::Value;

/// The pods that have a volume from this claim.
fn users(pods: &Informer, claim: &Entry) -> Vec<Value> {
    let may_use = |pod: &Entry| pod.mentions(&claim.key.name) || claim.controller().is_some_and(|it| it.uid == pod.uid);
    let near = pods.in_namespace(&claim.key.namespace).into_iter().filter(|pod| may_use(pod));
    near.map(|pod| pod.tree()).filter(|pod| claim_names(pod).any(|name| name == claim.key.name)).collect()
}

fn claim_keys(pod: &Value) -> impl Iterator<Item = Key> {
    claim_names(pod).map(|name| Key::new(pod.namespace(), &name))
}
