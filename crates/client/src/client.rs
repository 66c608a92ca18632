//! The client with which a controller reads and writes objects under its own identity.

use std::sync::Arc;

use skeg_object::{User, Value, value};
use skeg_registry::{DeleteOptions, PatchType};
use skeg_supervisor::Supervisor;

use crate::{Entry, Identity, Key, Operation, Request, Resource, Result, Transport, unless_gone};

/// Makes requests as one identity. It comes from a [`Connection`](crate::Connection), and clones
/// are cheap.
#[derive(Clone)]
pub struct Client {
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) identity: Arc<Identity>,
    pub(crate) supervisor: Supervisor,
}

impl Client {
    /// The user as whom requests are authorized.
    pub fn user(&self) -> &User {
        &self.identity.user
    }

    /// The supervisor of this client's connection.
    pub fn supervisor(&self) -> &Supervisor {
        &self.supervisor
    }

    /// Sends any request for one object, or for a subresource of it, and returns the answer.
    pub async fn send(
        &self,
        resource: &Resource,
        key: &Key,
        subresource: &str,
        operation: Operation,
    ) -> Result<Value> {
        let Key { namespace, name } = key;
        let request = Request {
            resource,
            namespace,
            name,
            subresource,
            operation,
            reads_answer: true,
        };
        self.transport.send(&self.identity, request).await
    }

    /// As [`Self::send`], but saves the time of parsing the answer.
    pub async fn submit(
        &self,
        resource: &Resource,
        key: &Key,
        subresource: &str,
        operation: Operation,
    ) -> Result<()> {
        let Key { namespace, name } = key;
        let request = Request {
            resource,
            namespace,
            name,
            subresource,
            operation,
            reads_answer: false,
        };
        self.transport.send(&self.identity, request).await?;
        Ok(())
    }

    /// Creates an object. A built-in one needs no `apiVersion` or `kind`.
    pub async fn create(&self, resource: &Resource, object: Value) -> Result<Value> {
        self.send(
            resource,
            &Key::new(object.namespace(), ""),
            "",
            Operation::Create(object),
        )
        .await
    }

    /// Replaces an object. Fails with a 409 if its resourceVersion is not the latest.
    pub async fn update(&self, resource: &Resource, object: Value) -> Result<Value> {
        self.send(resource, &Key::of(&object), "", Operation::Update(object))
            .await
    }

    /// As [`Self::update`], through the `status` subresource.
    pub async fn update_status(&self, resource: &Resource, object: Value) -> Result<Value> {
        self.send(
            resource,
            &Key::of(&object),
            "status",
            Operation::Update(object),
        )
        .await
    }

    /// Sends a JSON merge patch for an object or a subresource.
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

    /// Sends a strategic merge patch for an object or a subresource.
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

    /// Patches fields of the metadata, such as `finalizers`. Fails with a 409 if the object has
    /// changed since `entry`, and succeeds if it is gone.
    pub async fn set_metadata(
        &self,
        resource: &Resource,
        entry: &Entry,
        mut fields: Value,
    ) -> Result<()> {
        fields.set("resourceVersion", entry.resource_version());
        let patch = value!({"metadata": fields});
        unless_gone(self.merge(resource, &entry.key, "", patch).await)?;
        Ok(())
    }

    /// Adds a finalizer if it is `wanted`, or else removes it. Writes nothing if that is so
    /// already.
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
        let names = entry.finalizers.iter().map(|name| name.as_str());
        let mut finalizers: Vec<_> = names
            .filter(|name| *name != finalizer)
            .map(Value::from)
            .collect();
        if wanted {
            finalizers.push(finalizer.into());
        }
        self.set_metadata(resource, entry, value!({"finalizers": finalizers}))
            .await
    }

    /// As [`Self::delete_with`], with the propagation policy `Background`.
    pub async fn delete(&self, resource: &Resource, entry: &Entry) -> Result<()> {
        let options = DeleteOptions {
            propagation_policy: Some("Background".to_owned()),
            ..DeleteOptions::default()
        };
        self.delete_with(resource, entry, options).await
    }

    /// Deletes an object, with its UID as a precondition, so that a later one of the same name is
    /// safe. Succeeds if the object is gone already.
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
        let delete = Operation::Delete(options);
        unless_gone(self.submit(resource, &entry.key, "", delete).await)?;
        Ok(())
    }
}
