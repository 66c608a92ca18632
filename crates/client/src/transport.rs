//! The [`Transport`] trait, and the requests that it carries from a [`Client`](crate::Client) to a
//! cluster.

use async_trait::async_trait;
use skeg_object::{Access, User, Value, split_api_version};
use skeg_registry::{DeleteOptions, PatchType};

use crate::resources::{NAMESPACES, Served};
use crate::{Informer, Resource, Result};

/// Who makes a request.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The user whose permissions apply.
    pub user: User,
    /// The name under which `managedFields` records the fields that the request sets.
    pub field_manager: &'static str,
}

/// One request for one object.
pub struct Request<'a> {
    /// The object's resource.
    pub resource: &'a Resource,
    /// Empty for a cluster-scoped object.
    pub namespace: &'a str,
    /// Empty for the creation of an object.
    pub name: &'a str,
    /// Such as `status`. Empty for the object itself.
    pub subresource: &'a str,
    /// The verb, with its body or options.
    pub operation: Operation,
    /// If this is false, the transport may answer a success with null.
    pub reads_answer: bool,
}

impl<'a> Request<'a> {
    /// The attributes by which the request is authorized and audited.
    pub fn access(&self) -> Access<'a> {
        let verb = match self.operation {
            Operation::Get => "get",
            Operation::Create(_) => "create",
            Operation::Update(_) => "update",
            Operation::Patch(..) => "patch",
            Operation::Delete(_) => "delete",
        };
        let (group, version) = split_api_version(&self.resource.api_version);
        // A request for a Namespace counts as being inside that namespace.
        let namespace = if self.resource == NAMESPACES {
            self.name
        } else {
            self.namespace
        };
        Access {
            verb,
            group,
            version,
            resource: &self.resource.plural,
            subresource: self.subresource,
            namespace,
            name: self.name,
            ..Access::default()
        }
    }
}

/// The verb of a request.
pub enum Operation {
    /// Reads the object from the API server, past any informer.
    Get,
    /// Creates this object, or posts it to a subresource.
    Create(Value),
    /// Replaces the object with this one.
    Update(Value),
    /// Applies a patch of this type.
    Patch(PatchType, Value),
    /// Deletes the object.
    Delete(DeleteOptions),
}

/// Carries requests to a cluster, in this process or over the network.
#[async_trait]
pub trait Transport: Send + Sync {
    /// Makes a request, and returns the answer.
    async fn send(&self, identity: &Identity, request: Request<'_>) -> Result<Value>;

    /// Starts an informer, which stops when its last clone is dropped.
    fn informer(&self, resource: &Resource) -> Informer;

    /// Waits until the writes that the cluster is storing now have been answered, if this transport
    /// can tell.
    async fn flush(&self) {}

    /// Lists each resource that can be listed, watched and deleted, once, in its preferred version.
    async fn served(&self) -> Result<Vec<Served>>;

    /// Finds one of the resources of [`Self::served`].
    async fn served_as(&self, group: &str, plural: &str) -> Result<Option<Served>> {
        let mut served = self.served().await?.into_iter();
        Ok(served
            .find(|served| served.resource.group() == group && served.resource.plural == plural))
    }
}
