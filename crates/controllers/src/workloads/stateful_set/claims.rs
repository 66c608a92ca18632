//! The claims of a StatefulSet's pods. Their owner references carry out the retention policy.

use skeg_client::resources::{PODS, STATEFUL_SETS, VOLUME_CLAIMS};
use skeg_client::{Entry, Informer, Owner, Result};
use skeg_object::{Value, value};
use skeg_schema::View;
use skeg_schema::api::apps::v1::{StatefulSet, StatefulSetSpec};
use skeg_schema::api::core::v1::{PersistentVolumeClaim, PodSpec};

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
            format!("{}-{}", template.metadata().name().get(), pod_name(self.set, ordinal))
        };
        self.spec().volume_claim_templates().iter().map(|template| (name(template), template)).collect()
    }

    /// The claims' volumes, then those of the template's that have other names.
    pub(super) fn volumes(&self, ordinal: i64, template: PodSpec<'_>) -> Vec<Value> {
        let volume = |(name, claim): (String, PersistentVolumeClaim<'_>)| value!({"name": (claim.metadata().name().get()), "persistentVolumeClaim": {"claimName": name}});
        let is_claimed =
            |name| self.spec().volume_claim_templates().iter().any(|claim| claim.metadata().name() == name);
        let others = template.volumes().iter().filter(|volume| !is_claimed(volume.name().get())).map(View::to_value);
        self.of(ordinal).into_iter().map(volume).chain(others).collect()
    }

    /// Whether a claim is being deleted, or is about to be with an earlier pod of this ordinal.
    pub(super) fn are_going(&self, ordinal: i64) -> bool {
        let pod = pod_name(self.set, ordinal);
        let mut claims =
            self.of(ordinal).into_iter().filter_map(|(name, _)| self.informer.find(self.set.namespace(), &name));
        claims.any(|claim| {
            claim.is_deleted || matches!(&*claim.owners, [owner] if owner.kind == PODS.kind && owner.name == pod)
        })
    }

    /// Makes those that are missing.
    pub(super) async fn create(&self, ordinal: i64) -> Result<()> {
        for (name, template) in self.of(ordinal) {
            if self.informer.find(self.set.namespace(), &name).is_some() {
                continue;
            }
            let mut claim =
                value!({"metadata": (template.metadata().to_value()), "spec": (template.spec().to_value())});
            let mut own = metadata_mut(&mut claim);
            own.name().set(name.as_str());
            own.namespace().set(self.set.namespace());
            self.spec().selector().match_labels().strs().for_each(|(key, text)| own.labels().insert(key, text));
            let outcome = self.keeper.client.create(VOLUME_CLAIMS, claim).await;
            announce(
                self.keeper,
                self.set,
                "Create",
                &format!("Claim {name} for Pod {}", pod_name(self.set, ordinal)),
                outcome,
            )?;
        }
        Ok(())
    }

    /// Gives a pod's claims to the pod, the set or nobody, so that they go with whichever the policy says.
    pub(super) async fn assign(&self, ordinal: i64, pod: &Entry, is_wanted: bool) -> Result<()> {
        let policy = self.spec().persistent_volume_claim_retention_policy();
        let heir = match (!is_wanted && policy.when_scaled() == "Delete", policy.when_deleted() == "Delete") {
            (true, _) => Some(pod.uid.as_str()),
            (false, goes_with_set) => goes_with_set.then(|| self.set.uid()),
        };
        let is_ours = |uid: &str| uid == pod.uid || uid == self.set.uid();
        let is_namesake = |owner: &Owner| {
            owner.kind == PODS.kind && owner.name == pod.key.name
                || owner.kind == STATEFUL_SETS.kind && owner.name == self.set.name()
        };
        for (name, _) in self.of(ordinal) {
            let Some(entry) = self.informer.find(self.set.namespace(), &name) else { continue };
            let is_foreign = entry.controller().is_some_and(|owner| !is_ours(&owner.uid));
            let heir = heir.filter(|_| !is_foreign);
            let ours = entry.owners.iter().filter(|owner| is_ours(&owner.uid));
            let is_right = ours.map(|owner| (owner.uid.as_str(), owner.controller)).eq(heir.map(|uid| (uid, true)));
            // One that names an earlier pod or set is left to the garbage collector.
            if is_right || entry.owners.iter().any(|owner| is_namesake(owner) && !is_ours(&owner.uid)) {
                continue;
            }
            let mut claim = entry.tree();
            let reference =
                heir.map(|uid| if uid == pod.uid { Owner::reference(&pod.tree()) } else { Owner::reference(self.set) });
            let others = metadata(&claim).owner_references().iter().filter(|owner| !is_ours(owner.uid().get()));
            let references: Value = others.map(View::to_value).chain(reference).collect();
            metadata_mut(&mut claim).owner_references().set(references);
            self.keeper.client.update(VOLUME_CLAIMS, claim).await?;
        }
        Ok(())
    }
}
