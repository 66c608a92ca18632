//! Requests under one identity.

use std::sync::Arc;

use skeg_object::{User, Value, value};
use skeg_registry::{DeleteOptions, PatchType};

use crate::{Entry, Identity, Key, Operation, Request, Resource, Result, Transport, unless_gone};

/// Clones are cheap.
#[derive(Clone)]
pub struct Client {
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) identity: Arc<Identity>,
    pub(crate) supervisor: skeg_supervisor::Supervisor,
}

impl Client {
    pub fn user(&self) -> &User {
        &self.identity.user
    }

    /// Any request for one object, or for a subresource of it.
    pub async fn send(
        &self,
        resource: &Resource,
        key: &Key,
        subresource: &str,
        operation: Operation,
    ) -> Result<Value> {
        let Key { namespace, name } = key;
        let reads_answer = true;
        let request = Request {
            resource,
            namespace,
            name,
            subresource,
            operation,
            reads_answer,
        };
        self.transport.send(&self.identity, request).await
    }

    /// As [`Self::send`], but the answer is not parsed.
    pub async fn submit(
        &self,
        resource: &Resource,
        key: &Key,
        subresource: &str,
        operation: Operation,
    ) -> Result<()> {
        let Key { namespace, name } = key;
        let reads_answer = false;
        let request = Request {
            resource,
            namespace,
            name,
            subresource,
            operation,
            reads_answer,
        };
        self.transport.send(&self.identity, request).await.map(drop)
    }

    /// A built-in object needs no `apiVersion` or `kind`.
    pub async fn create(&self, resource: &Resource, object: Value) -> Result<Value> {
        self.send(
            resource,
            &Key::new(object.namespace(), ""),
            "",
            Operation::Create(object),
        )
        .await
    }

    /// Fails with a 409 if the object's resourceVersion is not the latest.
    pub async fn update(&self, resource: &Resource, object: Value) -> Result<Value> {
        self.send(resource, &Key::of(&object), "", Operation::Update(object))
            .await
    }

    pub async fn update_status(&self, resource: &Resource, object: Value) -> Result<Value> {
        self.send(
            resource,
            &Key::of(&object),
            "status",
            Operation::Update(object),
        )
        .await
    }

    /// A JSON merge patch of the object, or of a subresource.
    pub async fn merge(
        &self,
        resource: &Resource,
        key: &Key,
        subresource: &str,
        patch: Value,
    ) -> Result<Value> {
        self.send(
            resource,
            key,
            subresource,
            Operation::Patch(PatchType::Merge, patch),
        )
        .await
    }

    /// A strategic merge patch of the object, or of a subresource.
    pub async fn patch(
        &self,
        resource: &Resource,
        key: &Key,
        subresource: &str,
        patch: Value,
    ) -> Result<Value> {
        self.send(
            resource,
            key,
            subresource,
            Operation::Patch(PatchType::Strategic, patch),
        )
        .await
    }

    /// Sets fields of the metadata, such as `finalizers`, unless the object has changed since
    /// `entry`.
    pub async fn set_metadata(
        &self,
        resource: &Resource,
        entry: &Entry,
        mut fields: Value,
    ) -> Result<()> {
        fields.set("resourceVersion", entry.resource_version());
        unless_gone(
            self.merge(resource, &entry.key, "", value!({"metadata": fields}))
                .await,
        )
        .map(drop)
    }

    /// Adds or removes a finalizer, if the object needs that.
    pub async fn set_finalizer(
        &self,
        resource: &Resource,
        entry: &Entry,
        finalizer: &str,
        wanted: bool,
    ) -> Result<()> {
        if entry.has_finalizer(finalizer) == wanted {
            return Ok(());
        }
        let others = entry
            .finalizers
            .iter()
            .map(|known| known.as_str())
            .filter(|known| *known != finalizer);
        let finalizers: Value = others.chain(wanted.then_some(finalizer)).collect();
        self.set_metadata(resource, entry, value!({"finalizers": finalizers}))
            .await
    }

    /// Deletes this object and no later one of its name, with its dependents in the background.
    pub async fn delete(&self, resource: &Resource, entry: &Entry) -> Result<()> {
        let options = DeleteOptions {
            propagation_policy: Some("Background".to_owned()),
            ..DeleteOptions::default()
        };
        self.delete_with(resource, entry, options).await
    }

    /// It is no failure if the object has gone already.
    pub async fn delete_with(
        &self,
        resource: &Resource,
        entry: &Entry,
        options: DeleteOptions,
    ) -> Result<()> {
        let options = DeleteOptions {
            uid: Some(entry.uid.to_string()),
            ..options
        };
        unless_gone(
            self.submit(resource, &entry.key, "", Operation::Delete(options))
                .await,
        )
        .map(drop)
    }
}
