//! Adoption and release through the ControllerRef, the owner reference with `controller: true`.
//!
//! A workload adopts each orphan that its selector matches, and releases each dependent that it no
//! longer matches. Upstream does this in `ControllerRefManager`.

use std::sync::Arc;

use skeg_client::resources::REPLICATION_CONTROLLERS;
use skeg_client::{Change, Client, Entry, Informer, Key, Owner, Resource, Result};
use skeg_object::selector::LabelSelector;
use skeg_object::{GroupName, Status, Value, value};
use skeg_schema::View;

use crate::Context;
use crate::util::{is_deleted, metadata, write_all};

/// Adopts and releases dependents for the workloads of one kind.
pub(super) struct ControllerRefManager {
    client: Client,
    owners: Informer,
    owner_resource: &'static Resource,
    /// A finalizer that an object gets when it is adopted.
    pub finalizer: Option<&'static str>,
}

/// A workload's `spec.selector`. It is `None` if that is invalid, or would select everything.
pub(super) fn selector(owner: &Value) -> Option<LabelSelector> {
    let selector = &owner["spec"]["selector"];
    let compiled = if owner.kind() == REPLICATION_CONTROLLERS.kind {
        LabelSelector::from_value(&value!({"matchLabels": selector}))
    } else {
        LabelSelector::from_value(selector)
    };
    compiled.ok().filter(|selector| !selector.is_empty())
}

/// The objects in `dependents` whose ControllerRef points to `owner`.
pub(super) fn controlled_by(dependents: &Informer, owner: &Value) -> Vec<Arc<Entry>> {
    let namespace = owner.namespace();
    let uid = owner.uid();
    let mut entries = dependents.owned_by(uid);
    entries.retain(|entry| has_controller(entry, namespace, uid));
    entries
}

pub(super) fn is_controlled_by(dependent: &Entry, owner: &Value) -> bool {
    has_controller(dependent, owner.namespace(), owner.uid())
}

fn has_controller(dependent: &Entry, namespace: &str, uid: &str) -> bool {
    dependent.key.namespace == namespace
        && dependent
            .controller()
            .is_some_and(|controller| controller.uid == uid)
}

/// Creates a dependent, unless its owner's selector would not match it. The owner would release
/// such an object at once, and create another without end.
pub(super) async fn create_dependent(
    client: &Client,
    owner: &Value,
    resource: &Resource,
    draft: Value,
) -> Result<Value> {
    if selector(owner).is_some_and(|selector| !selector.matches(|key| draft.label(key))) {
        let why = format!(
            "spec.selector must not name a label that the controller sets on each {}",
            resource.kind
        );
        return Err(Status::bad_request(why));
    }
    client.create(resource, draft).await
}

impl ControllerRefManager {
    pub(super) fn new(context: &Context, owner_resource: &'static Resource) -> Self {
        Self {
            client: context.client.clone(),
            owners: context.informer(owner_resource),
            owner_resource,
            finalizer: None,
        }
    }

    /// The workloads that select an object which has just become an orphan, or which is an orphan
    /// with new labels.
    pub(super) fn possible_adopters(&self, change: &Change) -> Vec<Key> {
        let Some(orphan) = change.new.as_ref().filter(|new| new.controller().is_none()) else {
            return Vec::new();
        };
        let was_offered_before = change
            .old
            .as_ref()
            .is_some_and(|old| old.controller().is_none() && old.labels() == orphan.labels());
        if was_offered_before || orphan.labels().entries().next().is_none() {
            return Vec::new();
        }
        let mut adopters = Vec::new();
        for owner in self.owners.in_namespace(&orphan.key.namespace) {
            if selector(&owner.tree()).is_some_and(|selector| orphan.matches(&selector)) {
                adopters.push(owner.key.clone());
            }
        }
        adopters
    }

    /// Adopts and releases dependents, and returns those that `owner` then controls, like
    /// upstream's `ClaimPods`. Dependents that `filter` rejects are neither changed nor returned.
    pub(super) async fn claim(
        &self,
        owner: &Value,
        resource: &Resource,
        dependents: &Informer,
        filter: impl Fn(&Entry) -> bool,
    ) -> Result<Vec<Arc<Entry>>> {
        let Some(selector) = selector(owner) else {
            return Ok(Vec::new());
        };
        let is_selected = |entry: &Entry| entry.matches(&selector);
        let filtered = |mut entries: Vec<Arc<Entry>>| {
            entries.retain(|entry| filter(entry));
            entries
        };
        let mut owned = filtered(controlled_by(dependents, owner));
        let mut changing = filtered(dependents.orphans(owner.namespace()));
        changing.retain(|orphan| !orphan.is_deleted && is_selected(orphan));
        changing.extend(owned.extract_if(.., |entry| !is_selected(entry)));
        if changing.is_empty() || is_deleted(owner) {
            return Ok(owned);
        }
        self.adopt_or_release(owner, resource, &changing, is_selected)
            .await?;
        Ok(filtered(controlled_by(dependents, owner)))
    }

    /// Adopts those of `dependents` that `belongs` accepts, and releases the others.
    pub(super) async fn adopt_or_release(
        &self,
        owner: &Value,
        resource: &Resource,
        dependents: &[Arc<Entry>],
        belongs: impl Fn(&Entry) -> bool,
    ) -> Result<()> {
        self.check_can_adopt(owner)?;
        let writes = dependents.iter().map(|entry| {
            let fields = self.new_ownership(owner, entry, belongs(entry));
            self.client.set_metadata(resource, entry, fields)
        });
        write_all(writes.collect()).await
    }

    /// Fails if the owner has been deleted since it was read. That deletion may be the very reason
    /// why its dependents are orphans.
    fn check_can_adopt(&self, owner: &Value) -> Result<()> {
        let current = self.owners.get(&Key::of(owner));
        if current.is_none_or(|current| current.is_deleted || current.uid != owner.uid()) {
            let resource = GroupName::new(self.owner_resource.group(), &self.owner_resource.plural);
            return Err(Status::modified(resource, owner.name()));
        }
        Ok(())
    }

    /// The owner references and finalizers of a dependent after it is adopted or released.
    fn new_ownership(&self, owner: &Value, dependent: &Entry, adopts: bool) -> Value {
        let tree = dependent.tree();
        let references = metadata(&tree).owner_references().iter();
        let others = references.filter(|reference| reference.uid() != owner.uid());
        let mut references: Vec<_> = others.map(View::to_value).collect();
        let mut finalizers: Vec<_> = metadata(&tree).finalizers().strs().collect();
        if adopts {
            references.push(Owner::reference(owner));
            if let Some(finalizer) = self.finalizer
                && !dependent.has_finalizer(finalizer)
            {
                finalizers.push(finalizer);
            }
        }
        value!({"ownerReferences": references, "finalizers": finalizers})
    }
}
