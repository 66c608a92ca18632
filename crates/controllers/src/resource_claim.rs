//! The ResourceClaim controller of dynamic resource allocation (DRA). It creates the
//! ResourceClaims of pods and PodGroups from their templates, and deallocates the devices that
//! nobody needs any more.

mod templates;

use skeg_client::resources::{POD_GROUPS, PODS, RESOURCE_CLAIM_TEMPLATES, RESOURCE_CLAIMS};
use skeg_client::{Change, Client, Entry, Informer, Key, Resource, Result, pod_group_of};
use skeg_kinds::devices::{
    CLAIM_FINALIZER, Consumer, ConsumerKind, is_group_claim, is_reserved_for,
};
use skeg_object::{Value, value};
use skeg_release::Feature;
use skeg_runtime::{Action, Controller, EventRecorder};
use skeg_schema::View;
use skeg_schema::api::core::v1::Pod;
use skeg_schema::api::resource::v1::{
    ResourceClaim, ResourceClaimConsumerReference, ResourceClaimMut,
};
use skeg_schema::api::scheduling::v1beta1::PodGroup;

use self::templates::{Lookup, claim_status};
use crate::Context;
use crate::pod_group_protection::active_pods_of;

struct ResourceClaimController {
    context: Context,
    client: Client,
    recorder: EventRecorder,
    claims: Informer,
    pods: Informer,
    templates: Informer,
    /// Empty unless PodGroups can have claims.
    groups: Informer,
}

pub(crate) async fn run(context: Context) {
    let this = ResourceClaimController {
        client: context.client.clone(),
        recorder: context.recorder("resource_claim"),
        claims: context.informer(RESOURCE_CLAIMS),
        pods: context.informer(PODS),
        templates: context.informer(RESOURCE_CLAIM_TEMPLATES),
        groups: if has_group_claims(&context) {
            context.informer(POD_GROUPS)
        } else {
            Informer::empty()
        },
        context,
    };
    let for_pods = Controller::new("resource_claim")
        .watch_if(&this.pods, |change| {
            !change.is_removal() && has_claims(change.entry())
        })
        .watch_with(&this.templates, |change| {
            this.pods_that_name(change.entry())
        })
        .watch_with(&this.claims, |change| this.pods_that_name(change.entry()))
        .watch_with(&this.groups, |change| {
            let pods = active_pods_of(&this.pods, &change.entry().key);
            pods.iter().map(|pod| pod.key.clone()).collect()
        });
    let for_groups = Controller::new("resource_claim")
        .watch(&this.groups)
        .watch_with(&this.templates, |change| {
            this.groups_that_name(change.entry())
        })
        .watch_with(&this.claims, |change| this.groups_that_name(change.entry()));
    let for_claims = Controller::new("resource_claim")
        .watch(&this.claims)
        .watch_with(&this.pods, |change| this.claims_of_done_pod(change))
        .watch_with(&this.groups, |change| {
            let group = change.entry();
            keys_mentioning(&this.claims, &group.key.namespace, &group.uid)
        });
    tokio::join!(
        for_pods.run(|key| this.reconcile_pod(key)),
        for_groups.run(|key| this.reconcile_group(key)),
        for_claims.run(|key| this.reconcile_claim(key))
    );
}

fn has_group_claims(context: &Context) -> bool {
    context.is_enabled(Feature::DRAWorkloadResourceClaims)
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

impl ResourceClaimController {
    fn pods_that_name(&self, object: &Entry) -> Vec<Key> {
        keys_mentioning(&self.pods, &object.key.namespace, &object.key.name)
    }

    fn groups_that_name(&self, object: &Entry) -> Vec<Key> {
        keys_mentioning(&self.groups, &object.key.namespace, &object.key.name)
    }

    fn claims_of_done_pod(&self, change: &Change) -> Vec<Key> {
        let pod = change.entry();
        if !(change.is_removal() || is_done(pod)) || !has_claims(pod) {
            return Vec::new();
        }
        keys_mentioning(&self.claims, &pod.key.namespace, &pod.uid)
    }

    /// The PodGroup that may share claims with a pod, if the pod names one.
    fn group_key(&self, pod: &Value) -> Option<Key> {
        pod_group_of(pod).filter(|_| has_group_claims(&self.context))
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
        let group = match self.group_key(&pod).map(|key| self.groups.get(&key)) {
            Some(Some(group)) => group.tree(),
            // Only the group can tell which of the claims are the pod's own.
            Some(None) => return Ok(Action::await_change()),
            None => Value::Null,
        };
        let group_entries = PodGroup::of(&group).spec().resource_claims().as_slice();
        let recorded = Pod::of(&pod).status().resource_claim_statuses();
        let mut statuses = Vec::new();
        for entry in Pod::of(&pod).spec().resource_claims() {
            let (kind, owner) = if is_group_claim(entry, group_entries) {
                (ConsumerKind::PodGroup, &group)
            } else {
                (ConsumerKind::Pod, &pod)
            };
            let claim = match (self.look_up(entry, recorded, owner), kind) {
                (Lookup::Found(claim), _) => {
                    self.reserve(claim.tree(), &pod, Consumer::new(kind, owner))
                        .await?;
                    None
                }
                (Lookup::NotToGenerate, _) => None,
                (Lookup::ToGenerate, ConsumerKind::Pod) => Some(self.generate(&pod, entry).await?),
                // The group's own reconcile creates it.
                (Lookup::ToGenerate, ConsumerKind::PodGroup) => self.generated(&group, entry),
            };
            statuses.extend(claim.map(|claim| claim_status(entry, &claim)));
        }
        self.record(PODS, &pod, statuses).await
    }

    /// Creates the claims that a PodGroup's pods share, and records their names in its status.
    async fn reconcile_group(&self, key: Key) -> Result<Action> {
        let Some(group) = self.groups.get(&key).filter(|group| !group.is_deleted) else {
            return Ok(Action::await_change());
        };
        let group = group.tree();
        // These two lists have the same form as a pod's.
        let entries = PodGroup::of(&group).spec().resource_claims();
        let recorded = PodGroup::of(&group).status().resource_claim_statuses();
        let mut statuses = Vec::new();
        for entry in entries.iter().map(View::cast) {
            if let Lookup::ToGenerate = self.look_up(entry, recorded.cast(), &group) {
                statuses.push(claim_status(entry, &self.generate(&group, entry).await?));
            }
        }
        let resource = self.context.served(POD_GROUPS).await?;
        self.record(&resource, &group, statuses).await
    }

    /// Adds items to the `resourceClaimStatuses` of a pod or a PodGroup.
    async fn record(
        &self,
        resource: &Resource,
        object: &Value,
        statuses: Vec<Value>,
    ) -> Result<Action> {
        if !statuses.is_empty() {
            let patch = value!({
                "metadata": {"uid": (object.uid())},
                "status": {"resourceClaimStatuses": statuses},
            });
            self.client
                .patch(resource, &Key::of(object), "status", patch)
                .await?;
        }
        Ok(Action::await_change())
    }

    /// Reserves an allocated claim for a pod that got its node without the scheduler.
    async fn reserve(&self, mut claim: Value, pod: &Value, consumer: Consumer) -> Result<()> {
        if !Pod::of(pod).spec().node_name().is_empty()
            && ResourceClaim::of(&claim).status().allocation().is_set()
            && !is_reserved_for(&claim, pod)
        {
            ResourceClaimMut::of(&mut claim)
                .status()
                .reserved_for()
                .push(consumer.to_value());
            self.client.update_status(RESOURCE_CLAIMS, claim).await?;
        }
        Ok(())
    }

    /// Drops the reservations of pods that are done and of PodGroups that are gone, deallocates a
    /// claim that none is left on, or deletes the generated claim of a pod that is done. Each write
    /// triggers the reconcile for the next step.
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
            let name = user.name().get();
            let uid = user.uid().get();
            match ConsumerKind::of(user) {
                Some(ConsumerKind::Pod) => pod(name, uid).is_some_and(|pod| !is_done(&pod)),
                Some(ConsumerKind::PodGroup) if has_group_claims(&self.context) => {
                    let group = self.groups.find(&key.namespace, name);
                    group.is_some_and(|group| group.uid == uid)
                }
                // Another controller looks after any other reservation.
                _ => true,
            }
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
