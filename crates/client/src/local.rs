//! Requests that skip the network, but no step of the registry.

use std::sync::Arc;

use async_trait::async_trait;
use skeg_object::{Access, Value, split_api_version};
use skeg_registry::{Registry, WriteOptions};

use crate::resources::Served;
use crate::{Identity, Informer, Operation, Request, Resource, Result, Transport};

pub(crate) struct Local(pub Arc<Registry>);

#[async_trait]
impl Transport for Local {
    async fn send(&self, identity: &Identity, request: Request<'_>) -> Result<Value> {
        let Request { resource, namespace, name, subresource, operation } = request;
        let verb = match operation {
            Operation::Get => "get",
            Operation::Create(_) => "create",
            Operation::Update(_) => "update",
            Operation::Patch(..) => "patch",
            Operation::Delete(_) => "delete",
        };
        let (group, version) = split_api_version(&resource.api_version);
        // A request for a namespace counts as being inside it.
        let namespace = if resource == crate::resources::NAMESPACES { name } else { namespace };
        let access = Access {
            verb,
            group,
            version,
            resource: &resource.plural,
            subresource,
            namespace,
            name,
            ..Access::default()
        };
        let call = self.0.call(&identity.user, access).await?;
        let options = WriteOptions { field_manager: identity.field_manager.to_owned(), ..WriteOptions::default() };
        let reply = match operation {
            Operation::Get => call.get("").await,
            Operation::Create(object) => call.create(object.into(), &options).await,
            Operation::Update(object) => call.update(object.into(), &options).await,
            Operation::Patch(patch_type, patch) => call.patch(patch_type, patch.into(), &options).await,
            Operation::Delete(options) => call.delete(&options).await,
        };
        reply?.object.tree()
    }

    fn informer(&self, resource: &Resource) -> Informer {
        let versions = self.0.catalog().versions(resource.group(), &resource.plural);
        versions.first().map_or_else(Informer::empty, |found| Informer::of(found.collection().clone()))
    }

    async fn served(&self) -> Result<Vec<Served>> {
        let mut served = Vec::<Served>::new();
        for found in self.0.catalog().groups().into_iter().flat_map(|group| group.versions).flat_map(|(_, all)| all) {
            let is_stored_here = split_api_version(&found.storage_api_version).0 == found.group;
            let is_whole = ["list", "watch", "delete"].iter().all(|verb| found.verbs.iter().any(|known| known == verb));
            let is_known = |other: &Served| found.is(other.resource.group(), &other.resource.plural);
            if is_stored_here && is_whole && !served.iter().any(is_known) {
                let (api_version, kind, plural) = (found.api_version.clone(), found.kind.clone(), found.plural.clone());
                served.push(Served { resource: Resource { api_version, kind, plural }, namespaced: found.namespaced });
            }
        }
        Ok(served)
    }
}
