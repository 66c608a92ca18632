//! Makes a pod's resource claims from their templates, and frees the devices of pods that are done.

use skeg_client::resources::{PODS, RESOURCE_CLAIM_TEMPLATES, RESOURCE_CLAIMS};
use skeg_client::{Change, Client, Entry, Informer, Key, Owner, Result};
use skeg_object::{Status, Value, value};
use skeg_runtime::{Action, Controller, EventRecorder};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Pod, PodResourceClaim};
use skeg_schema::api::resource::v1::{
    ResourceClaim, ResourceClaimConsumerReference, ResourceClaimMut, ResourceClaimTemplate,
};

use crate::Context;

/// Says which of its pod's claims a generated claim is.
const ENTRY_ANNOTATION: &str = "resource.kubernetes.io/pod-claim-name";
/// The scheduler adds this to the claims that it allocates.
const FINALIZER: &str = "resource.kubernetes.io/delete-protection";
/// Leaves room for a random ending, within the length of a label.
const MAX_PREFIX: usize = 57;

struct Claims {
    client: Client,
    recorder: EventRecorder,
    claims: Informer,
    pods: Informer,
    templates: Informer,
}

pub(crate) async fn run(context: Context) {
    let [claims, pods, templates] =
        [RESOURCE_CLAIMS, PODS, RESOURCE_CLAIM_TEMPLATES].map(|it| context.informer(it));
    let this = Claims {
        client: context.client.clone(),
        recorder: context.recorder("resource_claim"),
        claims,
        pods,
        templates,
    };
    let has_claims = |pod: &Entry| pod.mentions("resourceClaims");
    let naming = |change: &Change| {
        let Key { namespace, name } = &change.entry().key;
        this.pods
            .in_namespace(namespace)
            .iter()
            .filter(|pod| pod.mentions(name))
            .map(|pod| pod.key.clone())
            .collect()
    };
    let for_pods = Controller::new("resource_claim")
        .watch_with(&this.pods, |change| {
            change
                .new
                .iter()
                .filter(|pod| has_claims(pod))
                .map(|pod| pod.key.clone())
                .collect()
        })
        .watch_with(&this.templates, naming)
        .watch_with(&this.claims, naming);
    let for_claims = Controller::new("resource_claim")
        .watch(&this.claims)
        .watch_with(&this.pods, |change| {
            let pod = change.entry();
            let near = (has_claims(pod) && change.new.as_deref().is_none_or(is_done))
                .then(|| this.claims.in_namespace(&pod.key.namespace));
            near.iter()
                .flatten()
                .filter(|claim| claim.mentions(&pod.uid))
                .map(|claim| claim.key.clone())
                .collect()
        });
    tokio::join!(
        for_pods.run(|key| this.provide(key)),
        for_claims.run(|key| this.clean(key))
    );
}

/// Whether a pod will never run again.
fn is_done(pod: &Entry) -> bool {
    matches!(pod.field("status.phase"), "Succeeded" | "Failed")
        || (pod.is_deleted && pod.node().is_empty())
}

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

impl Claims {
    async fn provide(&self, key: Key) -> Result<Action> {
        let pod = self
            .pods
            .get(&key)
            .filter(|pod| !pod.is_deleted && !is_done(pod))
            .map(|pod| pod.tree())
            .unwrap_or_default();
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
            let patch = value!({"metadata": {"uid": (pod.uid())}, "status": {"resourceClaimStatuses": statuses}});
            self.client.patch(PODS, &key, "status", patch).await?;
        }
        Ok(Action::await_change())
    }

    /// An earlier reconcile may have made the claim and then failed to record it.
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
            "namespace": (pod.namespace()), "generateName": (name_prefix(pod.name(), entry_name)),
            "annotations": annotations,
            "labels": (template.metadata().labels().value()), "ownerReferences": [(Owner::reference(pod))],
        });
        self.client
            .create(
                RESOURCE_CLAIMS,
                value!({"metadata": metadata, "spec": (template.spec().value())}),
            )
            .await
    }

    /// For a pod that got its node without the scheduler.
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

    /// Takes one step. The change that it makes brings on the next.
    async fn clean(&self, key: Key) -> Result<Action> {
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
        let frees =
            entry.has_finalizer(FINALIZER) && staying == 0 && (users > 0 || entry.is_deleted);
        let owner = entry
            .controller()
            .filter(|owner| owner.api_version == "v1" && owner.kind == "Pod");
        if staying < users || frees {
            let mut edit = ResourceClaimMut::of(&mut claim);
            edit.status().reserved_for().retain(stays);
            if frees {
                edit.status().allocation().clear();
            }
            claim = self.client.update_status(RESOURCE_CLAIMS, claim).await?;
            if frees {
                ResourceClaimMut::of(&mut claim)
                    .metadata()
                    .finalizers()
                    .retain(|finalizer| finalizer != FINALIZER);
                self.client.update(RESOURCE_CLAIMS, claim).await?;
            }
        } else if users == 0
            && !entry.is_deleted
            && owner
                .and_then(|it| pod(&it.name, &it.uid))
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
