//! The PVCs of a StatefulSet's pods. Their owner references carry out the set's
//! `persistentVolumeClaimRetentionPolicy`: the garbage collector deletes a PVC with its owner.

use std::sync::Arc;

use skeg_client::resources::{PERSISTENT_VOLUME_CLAIMS, PODS, STATEFUL_SETS};
use skeg_client::{Entry, Informer, Owner, Result};
use skeg_object::{Status, Value, value};
use skeg_schema::View;
use skeg_schema::api::apps::v1::{StatefulSet, StatefulSetSpec};
use skeg_schema::api::core::v1::{PersistentVolumeClaim, Pod, PodSpec};

use super::identity::{pod_name, record_write};
use crate::util::{metadata, metadata_mut};
use crate::workloads::control::WorkloadControl;

/// The PVCs of one set. In its methods, `is_wanted` is false for a pod that a scale-down removes.
pub(super) struct Claims<'a> {
    pub control: &'a WorkloadControl,
    pub informer: &'a Informer,
    pub set: &'a Value,
}

impl Claims<'_> {
    fn spec(&self) -> StatefulSetSpec<'_> {
        StatefulSet::of(self.set).spec()
    }

    /// The name and the template of each PVC of one ordinal.
    fn of(&self, ordinal: i64) -> Vec<(String, PersistentVolumeClaim<'_>)> {
        let name = |template: PersistentVolumeClaim<'_>| {
            format!(
                "{}-{}",
                template.metadata().name().get(),
                pod_name(self.set, ordinal)
            )
        };
        self.spec()
            .volume_claim_templates()
            .iter()
            .map(|template| (name(template), template))
            .collect()
    }

    /// A pod's volumes: one for each PVC, and then those of the pod template that have other names.
    pub(super) fn volumes(&self, ordinal: i64, template: PodSpec<'_>) -> Vec<Value> {
        let volume = |(name, claim): (String, PersistentVolumeClaim<'_>)| {
            let source = value!({"claimName": name});
            value!({"name": (claim.metadata().name().get()), "persistentVolumeClaim": source})
        };
        let is_claimed = |name| {
            self.spec()
                .volume_claim_templates()
                .iter()
                .any(|claim| claim.metadata().name() == name)
        };
        let others = template
            .volumes()
            .iter()
            .filter(|volume| !is_claimed(volume.name().get()))
            .map(View::to_value);
        self.of(ordinal)
            .into_iter()
            .map(volume)
            .chain(others)
            .collect()
    }

    /// Whether a PVC is about to be deleted along with an earlier pod of this ordinal.
    pub(super) fn are_going(&self, ordinal: i64) -> bool {
        let pod = pod_name(self.set, ordinal);
        let is_owned_by_pod_alone = |claim: Arc<Entry>| match &*claim.owners {
            [owner] => owner.kind == PODS.kind && owner.name == pod,
            _ => false,
        };
        self.of(ordinal)
            .into_iter()
            .filter_map(|(name, _)| self.informer.find(self.set.namespace(), &name))
            .any(is_owned_by_pod_alone)
    }

    /// Whether any PVC of this ordinal does not exist, or is being deleted.
    pub(super) fn are_missing(&self, ordinal: i64) -> bool {
        let is_missing = |name: &str| {
            self.informer
                .find(self.set.namespace(), name)
                .is_none_or(|claim| claim.is_deleted)
        };
        self.of(ordinal).iter().any(|(name, _)| is_missing(name))
    }

    /// Whether a pod has a volume for each of its PVCs. An adopted pod may not.
    pub(super) fn are_mounted(&self, ordinal: i64, pod: &Entry) -> bool {
        let claims = self.of(ordinal);
        let pod = if claims.is_empty() {
            Value::Null
        } else {
            pod.tree()
        };
        claims.iter().all(|(name, template)| {
            let mut volumes = Pod::of(&pod).spec().volumes().iter();
            let volume = volumes.find(|volume| volume.name().same(template.metadata().name()));
            volume.is_some_and(|volume| {
                volume.persistent_volume_claim().claim_name() == name.as_str()
            })
        })
    }

    /// Creates the PVCs of this ordinal that are missing.
    pub(super) async fn create(&self, ordinal: i64) -> Result<()> {
        for (name, template) in self.of(ordinal) {
            let what = format!("Claim {name} for Pod {}", pod_name(self.set, ordinal));
            match self.informer.find(self.set.namespace(), &name) {
                Some(claim) if claim.is_deleted => {
                    let refusal = Status::bad_request(format_args!("pvc {name} is being deleted"));
                    return record_write::<()>(
                        self.control,
                        self.set,
                        "Create",
                        &what,
                        Err(refusal),
                    );
                }
                Some(_) => continue,
                None => {}
            }
            let mut claim = value!({
                "metadata": (template.metadata().to_value()),
                "spec": (template.spec().to_value()),
            });
            let mut own = metadata_mut(&mut claim);
            own.name().set(name.as_str());
            own.namespace().set(self.set.namespace());
            for (key, text) in self.spec().selector().match_labels().strs() {
                own.labels().insert(key, text);
            }
            let outcome = self
                .control
                .client
                .create(PERSISTENT_VOLUME_CLAIMS, claim)
                .await;
            record_write(self.control, self.set, "Create", &what, outcome)?;
        }
        Ok(())
    }

    /// The UID of the object with which a pod's PVCs should be deleted: the pod, the set or none.
    fn wanted_owner<'a>(&'a self, pod: &'a Entry, is_wanted: bool) -> Option<&'a str> {
        let policy = self.spec().persistent_volume_claim_retention_policy();
        if !is_wanted && policy.when_scaled() == "Delete" {
            return Some(&pod.uid);
        }
        (policy.when_deleted() == "Delete").then(|| self.set.uid())
    }

    fn is_ours(&self, owner: &Owner, pod: &Entry) -> bool {
        owner.uid == pod.uid || owner.uid == self.set.uid()
    }

    /// A pod's PVCs, except those that an earlier pod or set of the same name owns. Those are left
    /// to the garbage collector.
    fn existing(&self, ordinal: i64, pod: &Entry) -> Vec<Arc<Entry>> {
        let is_namesake = |owner: &Owner| {
            owner.kind == PODS.kind && owner.name == pod.key.name
                || owner.kind == STATEFUL_SETS.kind && owner.name == self.set.name()
        };
        let is_stale = |claim: &Entry| {
            claim
                .owners
                .iter()
                .any(|owner| is_namesake(owner) && !self.is_ours(owner, pod))
        };
        let claims = self
            .of(ordinal)
            .into_iter()
            .filter_map(|(name, _)| self.informer.find(self.set.namespace(), &name));
        claims.filter(|claim| !is_stale(claim)).collect()
    }

    /// The PVCs whose owner is not the one that the retention policy calls for, each with the right
    /// owner references. A PVC that something else controls gets neither the pod nor the set.
    pub(super) fn to_assign(&self, ordinal: i64, pod: &Entry, is_wanted: bool) -> Vec<Value> {
        let mut changed = Vec::new();
        for claim in self.existing(ordinal, pod) {
            let is_foreign = claim
                .controller()
                .is_some_and(|owner| !self.is_ours(owner, pod));
            let wanted_owner = self.wanted_owner(pod, is_wanted).filter(|_| !is_foreign);
            let ours = claim.owners.iter().filter(|owner| self.is_ours(owner, pod));
            let actual = ours.map(|owner| (owner.uid.as_str(), owner.controller));
            if actual.eq(wanted_owner.map(|uid| (uid, true))) {
                continue;
            }
            let owner = wanted_owner.map(|uid| {
                if uid == pod.uid {
                    pod.tree()
                } else {
                    self.set.clone()
                }
            });
            let is_kept = |owner: &Owner| !self.is_ours(owner, pod);
            changed.push(with_owners(&claim, is_kept, owner.as_ref()));
        }
        changed
    }

    /// The PVCs that would be deleted with an owner that the retention policy no longer names, each
    /// without that owner.
    pub(super) fn to_spare(&self, ordinal: i64, pod: &Entry, is_wanted: bool) -> Vec<Value> {
        let goes_with_set = self
            .spec()
            .persistent_volume_claim_retention_policy()
            .when_deleted()
            == "Delete";
        let may_stay = |owner: &Owner| {
            !self.is_ours(owner, pod)
                || self.wanted_owner(pod, is_wanted) == Some(&owner.uid)
                || (goes_with_set && owner.uid == self.set.uid())
        };
        let endangered = self
            .existing(ordinal, pod)
            .into_iter()
            .filter(|claim| !claim.owners.iter().all(may_stay));
        endangered
            .map(|claim| with_owners(&claim, may_stay, None))
            .collect()
    }

    pub(super) async fn write(&self, claims: Vec<Value>) -> Result<()> {
        for claim in claims {
            self.control
                .client
                .update(PERSISTENT_VOLUME_CLAIMS, claim)
                .await?;
        }
        Ok(())
    }
}

/// A PVC with only the owner references that `is_kept` accepts, and a ControllerRef to `added`.
fn with_owners(claim: &Entry, is_kept: impl Fn(&Owner) -> bool, added: Option<&Value>) -> Value {
    let mut tree = claim.tree();
    let kept = metadata(&tree)
        .owner_references()
        .iter()
        .zip(&claim.owners)
        .filter(|(_, owner)| is_kept(owner));
    let references: Value = kept
        .map(|(reference, _)| reference.to_value())
        .chain(added.map(Owner::reference))
        .collect();
    metadata_mut(&mut tree).owner_references().set(references);
    tree
}
