//! The claims of a StatefulSet's pods. Their owner references carry out the retention policy.

use std::sync::Arc;

use skeg_client::resources::{PERSISTENT_VOLUME_CLAIMS, PODS, STATEFUL_SETS};
use skeg_client::{Entry, Informer, Owner, Result};
use skeg_object::{Status, Value, value};
use skeg_schema::View;
use skeg_schema::api::apps::v1::{StatefulSet, StatefulSetSpec};
use skeg_schema::api::core::v1::{PersistentVolumeClaim, Pod, PodSpec};

use super::{announce, pod_name};
use crate::workloads::keeper::Keeper;
use crate::workloads::{metadata, metadata_mut};

pub(super) struct Claims<'a> {
    pub keeper: &'a Keeper,
    pub informer: &'a Informer,
    pub set: &'a Value,
}

impl Claims<'_> {
    fn spec(&self) -> StatefulSetSpec<'_> {
        StatefulSet::of(self.set).spec()
    }

    /// Each claim's name and template.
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

    /// The claims' volumes, then those of the template's that have other names.
    pub(super) fn volumes(&self, ordinal: i64, template: PodSpec<'_>) -> Vec<Value> {
        let volume = |(name, claim): (String, PersistentVolumeClaim<'_>)| value!({"name": (claim.metadata().name().get()), "persistentVolumeClaim": {"claimName": name}});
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

    /// Whether a claim is about to be deleted along with an earlier pod of this ordinal.
    pub(super) fn are_going(&self, ordinal: i64) -> bool {
        let pod = pod_name(self.set, ordinal);
        let mut claims = self
            .of(ordinal)
            .into_iter()
            .filter_map(|(name, _)| self.informer.find(self.set.namespace(), &name));
        claims.any(|claim| matches!(&*claim.owners, [owner] if owner.kind == PODS.kind && owner.name == pod))
    }

    /// One that is being deleted counts as missing.
    pub(super) fn are_missing(&self, ordinal: i64) -> bool {
        let is_missing = |name: &str| {
            self.informer
                .find(self.set.namespace(), name)
                .is_none_or(|claim| claim.is_deleted)
        };
        self.of(ordinal).iter().any(|(name, _)| is_missing(name))
    }

    /// Whether a pod has a volume for each of its claims. One that was adopted may not.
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

    /// Makes those that are missing.
    pub(super) async fn create(&self, ordinal: i64) -> Result<()> {
        for (name, template) in self.of(ordinal) {
            let what = format!("Claim {name} for Pod {}", pod_name(self.set, ordinal));
            match self.informer.find(self.set.namespace(), &name) {
                Some(claim) if claim.is_deleted => {
                    let refusal = Status::bad_request(format_args!("pvc {name} is being deleted"));
                    return announce::<()>(self.keeper, self.set, "Create", &what, Err(refusal));
                }
                Some(_) => continue,
                None => {}
            }
            let mut claim = value!({"metadata": (template.metadata().to_value()), "spec": (template.spec().to_value())});
            let mut own = metadata_mut(&mut claim);
            own.name().set(name.as_str());
            own.namespace().set(self.set.namespace());
            for (key, text) in self.spec().selector().match_labels().strs() {
                own.labels().insert(key, text);
            }
            let outcome = self
                .keeper
                .client
                .create(PERSISTENT_VOLUME_CLAIMS, claim)
                .await;
            announce(self.keeper, self.set, "Create", &what, outcome)?;
        }
        Ok(())
    }

    /// The owner that a pod's claims should go with, by its uid: the pod, the set or nobody.
    fn heir<'a>(&'a self, pod: &'a Entry, is_wanted: bool) -> Option<&'a str> {
        let policy = self.spec().persistent_volume_claim_retention_policy();
        if !is_wanted && policy.when_scaled() == "Delete" {
            return Some(&pod.uid);
        }
        (policy.when_deleted() == "Delete").then(|| self.set.uid())
    }

    fn is_ours(&self, owner: &Owner, pod: &Entry) -> bool {
        owner.uid == pod.uid || owner.uid == self.set.uid()
    }

    /// A pod's claims, but for those that name an earlier pod or set. They are left to the garbage
    /// collector.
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

    /// The claims whose owner is not the one that the retention policy calls for, each as it should
    /// be.
    pub(super) fn to_assign(&self, ordinal: i64, pod: &Entry, is_wanted: bool) -> Vec<Value> {
        let mut changed = Vec::new();
        for claim in self.existing(ordinal, pod) {
            let is_foreign = claim
                .controller()
                .is_some_and(|owner| !self.is_ours(owner, pod));
            let heir = self.heir(pod, is_wanted).filter(|_| !is_foreign);
            let ours = claim.owners.iter().filter(|owner| self.is_ours(owner, pod));
            if !ours
                .map(|owner| (owner.uid.as_str(), owner.controller))
                .eq(heir.map(|uid| (uid, true)))
            {
                let owner = heir.map(|uid| {
                    if uid == pod.uid {
                        pod.tree()
                    } else {
                        self.set.clone()
                    }
                });
                changed.push(with_owners(
                    &claim,
                    |known| !self.is_ours(known, pod),
                    owner.as_ref(),
                ));
            }
        }
        changed
    }

    /// The claims that would go with an owner that the retention policy no longer names, each
    /// without that owner.
    pub(super) fn to_spare(&self, ordinal: i64, pod: &Entry, is_wanted: bool) -> Vec<Value> {
        let goes_with_set = self
            .spec()
            .persistent_volume_claim_retention_policy()
            .when_deleted()
            == "Delete";
        let may_stay = |owner: &Owner| {
            !self.is_ours(owner, pod)
                || self.heir(pod, is_wanted) == Some(&owner.uid)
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
            self.keeper
                .client
                .update(PERSISTENT_VOLUME_CLAIMS, claim)
                .await?;
        }
        Ok(())
    }
}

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
