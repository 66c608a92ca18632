//! The only ways to write past the pipeline.
//!
//! An ordinary write is authorized, defaulted, admitted, validated and committed. The API server
//! itself must sometimes skip some of those steps. Each such write goes through a function in this
//! file, so a search for `bypass` finds them all. No request for a resource can ask for one.
//!
//! | Function | Skips | Used for |
//! | --- | --- | --- |
//! | [`Call::bypass_admission`] | admission | what follows from an admitted request, such as the delete within an eviction |
//! | [`Registry::bypass_bootstrap`] | admission | the default namespaces, roles and other objects that every cluster has |
//! | [`Call::bypass_create`] | admission | the IPAddress that is committed together with its Service |
//! | [`Call::bypass_update`] | admission, validation, field tracking | binding a pod; the label that records a legacy token's use |
//! | [`Call::bypass_touch`] | every step | a conflict that a test has asked for |
//! | [`Registry::bypass_reset`] | every step | taking a throwaway cluster back to a checkpoint |
//! | [`bypass_commit`] | every step | importing a copy; an upgrade; the API servers' leases; freeing leaked cluster IPs and node ports |
//!
//! A restore from a snapshot is not among them, as it writes to a store that no server has open.

use std::sync::Arc;

use futures_util::future::join_all;
use skeg_kinds::Write;
use skeg_object::{Status, Value};
use skeg_store::{Checkpoint, CommitError};

use crate::call::status_of_failed_commit;
use crate::write::{BodyOrigin, fill_system_fields};
use crate::{Attempt, Call, Encoded, Operation, Registry, Result, Store, StoreWrite, WriteOptions};

/// Commits writes exactly as they are given. The caller answers for their bytes being valid.
#[expect(clippy::disallowed_methods, reason = "this is the door for raw writes")]
pub async fn bypass_commit(store: &Store, writes: Vec<StoreWrite>) -> Result<(), CommitError> {
    store.commit(writes).await?;
    Ok(())
}

impl Registry {
    /// Brings back the objects of a checkpoint, and returns how many writes that took.
    pub async fn bypass_reset(&self, checkpoint: Arc<Checkpoint<Encoded>>) -> Result<usize> {
        let reset = self.store().reset(checkpoint, Encoded::is_same_object);
        reset.await.map_err(status_of_failed_commit)
    }

    /// Creates or replaces built-in objects without admission, as they may depend on each other.
    ///
    /// The embedded store takes them in one commit. On etcd each has a commit of its own, and a 409
    /// means that another API server wrote some of them first.
    pub async fn bypass_bootstrap(&self, objects: Vec<Value>) -> Result<()> {
        let mut commits = Vec::new();
        for object in objects {
            let resource = self
                .catalog()
                .of_kind(object.api_version(), object.kind())
                .ok_or_else(Status::no_such_resource)?;
            let namespace = object.namespace().to_owned();
            let name = object.name().to_owned();
            let call = self
                .system_to(&resource, &namespace, &name)?
                .bypass_admission();
            commits.push(call.stage(object, &WriteOptions::system()).await?);
        }
        if !self.store().is_shared() {
            commits = vec![commits.into_iter().flatten().collect()];
        }
        commits.retain(|writes| !writes.is_empty());
        let commit = |writes| bypass_commit(self.store(), writes);
        for outcome in join_all(commits.into_iter().map(commit)).await {
            outcome.map_err(status_of_failed_commit)?;
        }
        Ok(())
    }
}

impl Call<'_> {
    /// Makes this call skip the admission plugins.
    pub fn bypass_admission(mut self) -> Self {
        self.runs_admission = false;
        self
    }

    /// Stores the object once more as it is, so that it gets a new resourceVersion. It does nothing
    /// if there is no such object, or if someone else has just written it.
    pub async fn bypass_touch(&self) -> Result<()> {
        let collection = self.resource().collection();
        let key = self.resource().key(self.namespace(), self.name())?;
        let Some(record) = collection.get(&key) else {
            return Ok(());
        };
        let write = StoreWrite::update(collection, key, record.revision, record.object.clone());
        match bypass_commit(self.registry().store(), vec![write]).await {
            Ok(()) | Err(CommitError::Conflict { .. }) => Ok(()),
            Err(error) => Err(status_of_failed_commit(error)),
        }
    }

    /// Returns the writes that would create `object` without admission, for the caller to commit.
    /// If the object exists by then, that commit conflicts.
    pub async fn bypass_create(
        &self,
        object: Value,
        options: &WriteOptions,
    ) -> Result<Vec<StoreWrite>> {
        let mut object = self.decode(object.into(), &Value::Null, options, BodyOrigin::Request)?;
        self.ensure_name_matches(&mut object)?;
        self.update_managed_fields(None, &mut object, options)
            .await?;
        fill_system_fields(&mut object, self.name(), self.registry().now());
        let attempt = self.attempt(self.name(), None, options, &Value::map);
        self.apply_strategy(&attempt, &mut object, Write::create(self.release()))
            .await?;
        Ok(self.store_plan(&attempt, object, None).await?.writes)
    }

    /// Stores what `change` makes of the object, without admission, validation or managed fields,
    /// and returns the object's revision. `change` runs again if another writer comes first.
    ///
    /// This is how a binding sets a pod's `nodeName`, which no update may change.
    pub async fn bypass_update(
        &self,
        dry_run: bool,
        change: impl Fn(&mut Value) -> Result<()>,
    ) -> Result<u64> {
        loop {
            let live = self.existing(self.name()).await?;
            let mut object = live.tree.clone();
            change(&mut object)?;
            let attempt = Attempt {
                call: self,
                operation: Operation::Update,
                name: self.name(),
                generate_name: "",
                old: Some(&live.tree),
                dry_run,
                options: &Value::map,
            };
            let plan = self.store_plan(&attempt, object, Some(&live)).await?;
            if let Some(stored) = self.execute(plan).await? {
                return Ok(stored.revision);
            }
        }
    }
}
