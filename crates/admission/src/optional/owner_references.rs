//! The plugin OwnerReferencesPermissionEnforcement. An owner reference makes the garbage collector
//! delete an object, or hold up the deletion of its owner. So it takes the permission to do that.

use async_trait::async_trait;
use skeg_object::{Access, Value};
use skeg_registry::{Admission, Attempt, Operation};
use skeg_schema::api::meta::v1::{ObjectMeta, OwnerReference};
use skeg_schema::{List, View};

use crate::{Result, is_allowed, targets};

pub(crate) struct OwnerReferencesPermissionEnforcement;

fn owners(object: Option<&Value>) -> List<'_, OwnerReference<'_>> {
    ObjectMeta::of(&object.unwrap_or(&Value::Null)["metadata"]).owner_references()
}

#[async_trait]
impl Admission for OwnerReferencesPermissionEnforcement {
    /// A write to a pod's status cannot change its owners, whatever it holds.
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        matches!(attempt.operation, Operation::Create | Operation::Update)
            && !targets(attempt, "", "pods/status")
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let before = owners(attempt.old);
        if owners(object).as_slice() == before.as_slice() {
            return Ok(());
        }
        let deletion = Access {
            verb: "delete",
            name: attempt.name,
            ..*attempt.call.access()
        };
        if attempt.operation == Operation::Update && !is_allowed(attempt, &deletion).await {
            return Err(attempt.forbidden("cannot set an ownerRef on a resource you can't delete"));
        }
        for owner in owners(object) {
            let was_blocking = before
                .iter()
                .any(|old| old.uid().same(owner.uid()) && old.block_owner_deletion().get());
            if owner.block_owner_deletion().get() && !was_blocking {
                check_finalizers(attempt, owner).await?;
            }
        }
        Ok(())
    }
}

/// To block an owner's deletion, a user must be allowed to update its `finalizers`.
async fn check_finalizers(attempt: &Attempt<'_>, owner: OwnerReference<'_>) -> Result<()> {
    let of_anything = Access {
        verb: "update",
        group: "*",
        version: "*",
        resource: "*",
        subresource: "finalizers",
        name: "*",
        ..Access::default()
    };
    if is_allowed(attempt, &of_anything).await {
        return Ok(());
    }
    let api_version = owner.api_version().get();
    let kind = owner.kind().get();
    let catalog = attempt.call.registry().catalog();
    let Some(resource) = catalog.of_kind(api_version, kind) else {
        return Err(attempt.forbidden(format_args!(
            "cannot set blockOwnerDeletion in this case because cannot find RESTMapping for \
             APIVersion {api_version} Kind {kind}"
        )));
    };
    let of_owner = Access {
        group: &resource.group,
        version: &resource.version,
        resource: &resource.plural,
        namespace: if resource.namespaced {
            attempt.call.namespace()
        } else {
            ""
        },
        name: owner.name().get(),
        ..of_anything
    };
    if is_allowed(attempt, &of_owner).await {
        return Ok(());
    }
    Err(attempt.forbidden(
        "cannot set blockOwnerDeletion if an ownerReference refers to a resource you can't set \
         finalizers on",
    ))
}
