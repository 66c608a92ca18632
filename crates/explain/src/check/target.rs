//! The object of the copy that a manifest names, and the requests about it.

use std::sync::Arc;

use skeg_client::resources::NAMESPACES;
use skeg_object::{Access, Status, User, Value, split_api_version, value};
use skeg_registry::{Call, DeleteOptions, PatchType, Resource, WriteOptions};

use crate::Replica;
use crate::report::ObjectRef;

/// One object of the copy, which need not exist.
pub(super) struct Target<'a> {
    pub replica: &'a Replica,
    pub resource: Arc<Resource>,
    pub object: ObjectRef,
}

impl Target<'_> {
    /// Starts a request as `user`, which may be forbidden, or else as the system.
    pub(super) async fn call<'c>(
        &'c self,
        user: Option<&'c User>,
        verb: &'c str,
    ) -> Result<Call<'c>, Status> {
        let registry = self.replica.registry();
        let name = if verb == "create" {
            ""
        } else {
            &self.object.name
        };
        let Some(user) = user else {
            return registry.system_to(&self.resource, &self.object.namespace, name);
        };
        // A request about a Namespace counts as one within it.
        let is_namespace = self.resource.is("", &NAMESPACES.plural);
        let (group, version) = split_api_version(&self.resource.api_version);
        let access = Access {
            verb,
            group,
            version,
            resource: &self.resource.plural,
            namespace: if is_namespace {
                name
            } else {
                &self.object.namespace
            },
            name,
            ..Access::default()
        };
        registry.call(user, access).await
    }

    /// The object, if the copy has it. Whatever keeps it from being read shows in a write too.
    pub(super) async fn live(&self) -> Option<Value> {
        self.call(None, "get").await.ok()?.find().await.ok()?
    }

    pub(super) async fn delete(&self, grace_period: Option<i64>) -> Result<(), Status> {
        let options = DeleteOptions {
            grace_period_seconds: grace_period,
            propagation_policy: Some("Background".to_owned()),
            ..Default::default()
        };
        self.call(None, "delete").await?.delete(&options).await?;
        Ok(())
    }

    /// Deletes the object without a grace period and past its finalizers, so that its name is free.
    pub(super) async fn delete_at_once(&self) -> Result<(), Status> {
        self.delete(Some(0)).await?;
        let call = self.call(None, "patch").await?;
        let patch = value!({"metadata": {"finalizers": []}});
        call.patch(PatchType::Merge, patch.into(), &WriteOptions::system())
            .await?;
        Ok(())
    }
}
