//! Deletes what a revision no longer has, where Flux or Argo CD would.

use std::collections::HashSet;

use skeg_object::Value;

use super::Rollout;
use crate::check::target::Target;
use crate::check::trial::Trial;
use crate::gitops::{self, Kind, Removal};
use crate::helm::helm;
use crate::report::{Code, Finding, ObjectRef};

/// An object that the earlier revision had. It is deleted unless this one has it too.
pub(super) struct Dropped {
    pub object: ObjectRef,
    /// The deployer that decides on it, and why. A root has none, and always goes.
    pub by: Option<(Value, Removal)>,
}

impl Rollout<'_, '_> {
    pub(super) async fn prune(&mut self) {
        // A root that a deployer has deployed too is that one's to prune.
        let had_deployer: HashSet<_> = self.earlier.inventories.values().flatten().collect();
        let roots = self.earlier.roots.iter();
        for object in roots.filter(|root| !had_deployer.contains(root)).cloned() {
            self.dropped.push(Dropped { object, by: None });
        }
        let inventories = self.current.inventories.values().flatten();
        let rendered: HashSet<_> = inventories.chain(&self.current.roots).cloned().collect();

        let world = self.trial.replica.world();
        let mut deleted = HashSet::new();
        while let Some(Dropped {
            object: reference,
            by,
        }) = self.dropped.pop()
        {
            let found = world.find(&reference);
            let Some(object) = found.or(self.earlier.declaration(&reference)).cloned() else {
                continue;
            };
            let is_kept = by.is_some_and(|(by, removal)| !gitops::deletes(&by, removal, &object));
            if !is_kept && !rendered.contains(&reference) && deleted.insert(reference.clone()) {
                self.delete(reference, &object).await;
            }
        }
        if !deleted.is_empty() && !self.current.unrendered.is_empty() {
            let gap = "What is deleted here may only have moved to what was not rendered.";
            self.note_gap(gap.to_owned());
        }
    }

    async fn delete(&mut self, reference: ObjectRef, object: &Value) {
        self.note_if_unknown_before(&reference);
        match Kind::of(object) {
            Some(Kind::HelmRelease) if !gitops::is_suspended(object) => {
                self.uninstall(object).await
            }
            Some(_) => self.drop_inventory(object, Removal::Cascade),
            None => {}
        }
        let Some(resource) = self.trial.served(object) else {
            return;
        };
        let target = Target {
            replica: self.trial.replica,
            resource,
            object: reference,
        };
        // The finalizers of Flux and Argo CD wait for what has just been done.
        let result = if gitops::is_of_a_gitops_tool(object) {
            target.delete_at_once().await
        } else {
            target.delete(None).await
        };
        if let Err(error) = result
            && error.code != 404
        {
            let cause = format!("It cannot be pruned: {}", error.explanation());
            let finding = Finding::new(Code::Refused, object, cause);
            self.trial.findings.push(finding);
        }
    }

    pub(super) async fn uninstall(&mut self, helm_release: &Value) {
        let (namespace, name) = gitops::release_of(helm_release);
        let uninstall = async |trial: &mut Trial<'_>| {
            let arguments = ["uninstall", "--no-hooks", "--", &name];
            helm(
                trial.replica,
                trial.replica.cluster.kubeconfig(),
                &arguments,
                "",
            )
            .await
        };
        if self.trial.in_namespace(namespace, uninstall).await.is_err() {
            self.note_gap(format!(
                "Flux uninstalls the release {name}, and what that has could not be told."
            ));
        }
    }
}
