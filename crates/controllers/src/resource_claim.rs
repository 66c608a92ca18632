//! The ResourceClaim controller of dynamic resource allocation (DRA). It creates a pod's
//! ResourceClaims from their templates, and deallocates the devices of pods that are done.

use skeg_client::resources::{PODS, RESOURCE_CLAIM_TEMPLATES, RESOURCE_CLAIMS};
use skeg_client::{Change, Client, Entry, Informer, Key, Owner, Result};
use skeg_kinds::devices::CLAIM_FINALIZER;
use skeg_object::{Status, Value, value};
use skeg_runtime::{Action, Controller, EventRecorder};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Pod, PodResourceClaim};
use skeg_schema::api::resource::v1::{
    ResourceClaim, ResourceClaimConsumerReference, ResourceClaimMut, ResourceClaimTemplate,
};

use crate::Context;

/// The annotation that says which item of its pod's `resourceClaims` a generated claim is for.
const ENTRY_ANNOTATION: &str = "resource.kubernetes.io/pod-claim-name";
/// The longest `generateName` that leaves room for the random ending within the length of a label.
const MAX_PREFIX: usize = 57;

struct ResourceClaimController {
    client: Client,
    recorder: EventRecorder,
    claims: Informer,
    pods: Informer,
    templates: Informer,
}

pub(crate) async fn run(context: Context) {
    let this = ResourceClaimController {
        client: context.client.clone(),
        recorder: context.recorder("resource_claim"),
        claims: context.informer(RESOURCE_CLAIMS),
        pods: context.informer(PODS),
        templates: context.informer(RESOURCE_CLAIM_TEMPLATES),
    };
    let for_pods = Controller::new("resource_claim")
        .watch_if(&this.pods, |change| {
            !change.is_removal() && has_claims(change.entry())
        })
        .watch_with(&this.templates, |change| {
            this.pods_that_name(change.entry())
        })
        .watch_with(&this.claims, |change| this.pods_that_name(change.entry()));
    let for_claims = Controller::new("resource_claim")
        .watch(&this.claims)
        .watch_with(&this.pods, |change| this.claims_of_done_pod(change));
    tokio::join!(
        for_pods.run(|key| this.reconcile_pod(key)),
        for_claims.run(|key| this.reconcile_claim(key))
    );
}

fn has_claims(pod: &Entry) -> bool {
    pod.mentions_any(&["resourceClaims", "extendedResourceClaimStatus"])
}

/// Whether a pod will never run again.
fn is_done(pod: &Entry) -> bool {
    pod.has_finished() || (pod.is_deleted && pod.node().is_empty())
}

/// The keys of the objects in a namespace whose JSON has `text` anywhere.
fn keys_mentioning(objects: &Informer, namespace: &str, text: &str) -> Vec<Key> {
    let objects = objects.in_namespace(namespace);
    let mentioning = objects.iter().filter(|object| object.mentions(text));
    mentioning.map(|object| object.key.clone()).collect()
}

/// The `generateName` of a pod's claim. If that is too long, both parts are cut in proportion.
fn name_prefix(pod: &str, entry: &str) -> String {
    let whole = format!("{pod}-{entry}-");
    let shorten = |name: &str| {
        name[..name.floor_char_boundary(name.len() * MAX_PREFIX / whole.len())]
            .trim_end_matches('.')
            .to_owned()
    };
    if whole.len() <= MAX_PREFIX {
        whole
    } else {
        format!("{}-{}", shorten(pod), shorten(entry))
            .trim_start_matches('-')
            .to_owned()
    }
}

impl ResourceClaimController {
    fn pods_that_name(&self, object: &Entry) -> Vec<Key> {
        keys_mentioning(&self.pods, &object.key.namespace, &object.key.name)
    }

    fn claims_of_done_pod(&self, change: &Change) -> Vec<Key> {
        let pod = change.entry();
        if !has_claims(pod) || !(change.is_removal() || is_done(pod)) {
            return Vec::new();
        }
        keys_mentioning(&self.claims, &pod.key.namespace, &pod.uid)
    }

    /// Creates the claims that a pod needs, and records their names in its status.
    async fn reconcile_pod(&self, key: Key) -> Result<Action> {
        let Some(pod) = self
            .pods
            .get(&key)
            .filter(|pod| !pod.is_deleted && !is_done(pod))
        else {
            return Ok(Action::await_change());
        };
        let pod = pod.tree();
        let view = Pod::of(&pod);
        let mut statuses = Vec::new();
        for entry in view.spec().resource_claims() {
            let recorded = view
                .status()
                .resource_claim_statuses()
                .iter()
                .find(|status| status.name().same(entry.name()));
            let name = entry
                .resource_claim_name()
                .opt()
                .or(recorded.and_then(|status| status.resource_claim_name().opt()));
            let is_generated = entry.resource_claim_template_name().is_set();
            let is_its_own = |claim: &Entry| {
                !is_generated
                    || claim
                        .controller()
                        .is_some_and(|owner| owner.uid == pod.uid())
            };
            match name
                .and_then(|name| self.claims.find(&key.namespace, name))
                .filter(|claim| is_its_own(claim))
            {
                Some(claim) => self.reserve(claim.tree(), &pod).await?,
                // A status without a name says that no claim is needed.
                None if !is_generated || (recorded.is_some() && name.is_none()) => {}
                None => {
                    let claim = self.generate(&pod, entry).await.inspect_err(|error| {
                        let message =
                            format!("PodResourceClaim {}: {}", entry.name().get(), error.message);
                        self.recorder
                            .warning(&pod, "FailedResourceClaimCreation", message);
                    })?;
                    statuses.push(
                        value!({"name": (entry.name().get()), "resourceClaimName": (claim.name())}),
                    );
                }
            }
        }
        if !statuses.is_empty() {
            let patch = value!({
                "metadata": {"uid": (pod.uid())},
                "status": {"resourceClaimStatuses": statuses},
            });
            self.client.patch(PODS, &key, "status", patch).await?;
        }
        Ok(Action::await_change())
    }

    /// Creates a claim from its template, unless an earlier reconcile did and then failed to record
    /// it.
    async fn generate(&self, pod: &Value, entry: PodResourceClaim<'_>) -> Result<Value> {
        let entry_name = entry.name().get();
        let template_name = entry.resource_claim_template_name().get();
        let owned = self
            .claims
            .owned_by(pod.uid())
            .into_iter()
            .filter(|claim| claim.key.namespace == pod.namespace());
        if let Some(made) = owned
            .map(|claim| claim.tree())
            .find(|claim| claim.annotation(ENTRY_ANNOTATION) == Some(entry_name))
        {
            return Ok(made);
        }
        let missing = || {
            Status::bad_request(format_args!(
                "there is no ResourceClaimTemplate {template_name}"
            ))
        };
        let template = self
            .templates
            .find(pod.namespace(), template_name)
            .ok_or_else(missing)?
            .tree();
        let template = ResourceClaimTemplate::of(&template).spec();
        let mut annotations = template.metadata().annotations().to_value();
        annotations.set(ENTRY_ANNOTATION, entry_name);
        let metadata = value!({
            "namespace": (pod.namespace()),
            "generateName": (name_prefix(pod.name(), entry_name)),
            "annotations": annotations,
            "labels": (template.metadata().labels().value()),
            "ownerReferences": [(Owner::reference(pod))],
        });
        self.client
            .create(
                RESOURCE_CLAIMS,
                value!({"metadata": metadata, "spec": (template.spec().value())}),
            )
            .await
    }

    /// Reserves an allocated claim for a pod that got its node without the scheduler.
    async fn reserve(&self, mut claim: Value, pod: &Value) -> Result<()> {
        let status = ResourceClaim::of(&claim).status();
        let is_reserved = status
            .reserved_for()
            .iter()
            .any(|user| user.uid() == pod.uid());
        if !Pod::of(pod).spec().node_name().is_empty()
            && status.allocation().is_set()
            && !is_reserved
        {
            let user = value!({"resource": "pods", "name": (pod.name()), "uid": (pod.uid())});
            ResourceClaimMut::of(&mut claim)
                .status()
                .reserved_for()
                .push(user);
            self.client.update_status(RESOURCE_CLAIMS, claim).await?;
        }
        Ok(())
    }

    /// Drops the reservations of pods that are done, deallocates a claim that none is left on, or
    /// deletes the generated claim of a pod that is done. Each write triggers the reconcile for the
    /// next step.
    async fn reconcile_claim(&self, key: Key) -> Result<Action> {
        let Some(entry) = self.claims.get(&key) else {
            return Ok(Action::await_change());
        };
        let pod = |name: &str, uid: &str| {
            self.pods
                .find(&key.namespace, name)
                .filter(|pod| pod.uid == uid)
        };
        let stays = |user: ResourceClaimConsumerReference<'_>| {
            let is_pod = user.api_group().is_empty() && user.resource() == "pods";
            !is_pod || pod(user.name().get(), user.uid().get()).is_some_and(|pod| !is_done(&pod))
        };
        let mut claim = entry.tree();
        let status = ResourceClaim::of(&claim).status();
        let users = status.reserved_for().len();
        let staying = status
            .reserved_for()
            .iter()
            .filter(|&user| stays(user))
            .count();
        let deallocates =
            entry.has_finalizer(CLAIM_FINALIZER) && staying == 0 && (users > 0 || entry.is_deleted);
        let owner = entry
            .controller()
            .filter(|owner| owner.api_version == "v1" && owner.kind == "Pod");
        if staying < users || deallocates {
            let mut edit = ResourceClaimMut::of(&mut claim);
            edit.status().reserved_for().retain(stays);
            if deallocates {
                edit.status().allocation().clear();
            }
            claim = self.client.update_status(RESOURCE_CLAIMS, claim).await?;
            if deallocates {
                ResourceClaimMut::of(&mut claim)
                    .metadata()
                    .finalizers()
                    .retain(|finalizer| finalizer != CLAIM_FINALIZER);
                self.client.update(RESOURCE_CLAIMS, claim).await?;
            }
        } else if users == 0
            && !entry.is_deleted
            && owner
                .and_then(|owner| pod(&owner.name, &owner.uid))
                .is_some_and(|pod| is_done(&pod))
        {
            self.client.delete(RESOURCE_CLAIMS, &entry).await?;
        }
        Ok(Action::await_change())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_are_shortened_in_proportion() {
        assert_eq!(name_prefix("web", "gpu"), "web-gpu-");
        assert_eq!(
            name_prefix(&"p".repeat(75), &"c".repeat(37)),
            format!("{}-{}", "p".repeat(37), "c".repeat(18))
        );
    }
}
