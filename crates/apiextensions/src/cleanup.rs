//! Deletes the custom resources of a CRD that is being deleted, and then removes its cleanup
//! finalizer, like upstream's `CRDFinalizer`.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use skeg_client::Connection;
use skeg_kinds::apiextensions::CLEANUP_FINALIZER;
use skeg_kinds::conditions::{self, Condition};
use skeg_object::{Status, Time, Value};
use skeg_registry::{DeleteOptions, Object, Registry, Resource, Result, WriteOptions};
use skeg_runtime::{Backoff, Clock};
use skeg_schema::api::apiextensions::v1::{CustomResourceDefinition, CustomResourceDefinitionMut};

use super::dependents::wait_until_collected;
use super::{RETRY_DELAY, is_conflict_or_gone};

const BACKOFF: Backoff = Backoff::new(RETRY_DELAY, Duration::from_secs(60));
const CONCURRENT_DELETES: usize = 64;

/// Cleans up after one CRD, retrying with backoff. It runs until all of the CRD's objects are gone,
/// which their finalizers may delay indefinitely.
///
/// `gc_connection` is a connection to this cluster if a garbage collector runs on it. The CRD then
/// also stays until the dependents of its objects are deleted.
pub(super) async fn run(
    registry: Arc<Registry>,
    gc_connection: Option<Connection>,
    definition: Arc<Value>,
) {
    let mut failures = 0;
    while let Err(error) = attempt(&registry, gc_connection.as_ref(), &definition).await {
        // After a conflict (409) try again at once. After a 404 the CRD is gone.
        if !is_conflict_or_gone(&error, &definition) {
            let message = format!("could not issue all deletes: {}", error.message);
            // A failure to set the condition can be ignored, as the next attempt sets it again.
            drop(
                set_terminating(
                    &registry,
                    &definition,
                    true,
                    "InstanceDeletionFailed",
                    &message,
                )
                .await,
            );
            Clock::sleep(BACKOFF.delay(failures)).await;
            failures += 1;
        } else if error.code == 404 {
            return;
        }
    }
}

/// Makes one attempt to delete the CRD's objects and remove its finalizer.
async fn attempt(
    registry: &Registry,
    gc_connection: Option<&Connection>,
    definition: &Value,
) -> Result<()> {
    let spec = CustomResourceDefinition::of(definition).spec();
    let versions = registry
        .catalog()
        .versions(spec.group().get(), spec.names().plural().get());
    match versions
        .iter()
        .find(|resource| resource.api_version == resource.storage_api_version)
    {
        Some(resource) if resource.is_custom() => {
            // After a restart, the objects may already be gone while their dependents remain.
            let is_resumed = conditions::find(definition, "Terminating")
                .is_some_and(|found| found["reason"] != "InstanceDeletionPending");
            let had_objects = is_resumed || resource.collection().snapshot().iter().len() > 0;
            set_terminating(
                registry,
                definition,
                true,
                "InstanceDeletionInProgress",
                "CustomResource deletion is in progress",
            )
            .await?;
            delete_all(registry, resource).await?;
            if let Some(connection) = gc_connection.filter(|_| had_objects) {
                wait_until_collected(connection, &resource.group, &resource.plural).await?;
            }
            set_terminating(
                registry,
                definition,
                false,
                "InstanceDeletionCompleted",
                "removed all instances",
            )
            .await
        }
        _ => {
            set_terminating(
                registry,
                definition,
                false,
                "NeverEstablished",
                "resource was never established",
            )
            .await
        }
    }
}

/// Deletes every object of a resource, and waits until all are gone.
async fn delete_all(registry: &Registry, resource: &Arc<Resource>) -> Result<()> {
    let delete = |object: Object| async move {
        let object = object.tree()?;
        // Admission is skipped, because the operator behind a webhook is often uninstalled before
        // its CRDs.
        let call = registry
            .system_to(resource, object.namespace(), object.name())?
            .bypass_admission();
        match call.delete(&DeleteOptions::default()).await {
            Err(error) if error.code != 404 => Err(error),
            _ => Ok(()),
        }
    };
    let objects: Vec<_> = resource
        .collection()
        .snapshot()
        .iter()
        .map(|record| Object::from(&**record))
        .collect();
    stream::iter(objects)
        .map(delete)
        .buffer_unordered(CONCURRENT_DELETES)
        .try_collect::<()>()
        .await?;
    loop {
        let left = resource.collection().snapshot();
        if left.iter().len() == 0 {
            // Fail if an unreadable object remains, as it would outlive its CRD.
            return resource
                .collection()
                .check_all(resource.collection().prefix())
                .map_err(Status::internal);
        }
        let mut changes = resource
            .collection()
            .watch(left.revision(), Default::default())
            .map_err(Status::expired)?;
        changes.next_batch().await.map_err(Status::expired)?;
    }
}

/// Sets the CRD's Terminating condition. Setting it to false also removes the cleanup finalizer.
async fn set_terminating(
    registry: &Registry,
    definition: &Value,
    holds: bool,
    reason: &str,
    message: &str,
) -> Result<()> {
    let call = registry.system(
        "apiextensions.k8s.io/v1",
        "customresourcedefinitions/status",
        "",
        definition.name(),
    )?;
    let found = call
        .find()
        .await?
        .filter(|found| found.uid() == definition.uid());
    let mut current = found
        .ok_or_else(|| Status::not_found(call.resource().group_resource(), definition.name()))?;
    Condition {
        kind: "Terminating",
        holds,
        reason,
        message,
    }
    .set(&mut current, Time::now());
    if !holds {
        CustomResourceDefinitionMut::of(&mut current)
            .metadata()
            .finalizers()
            .retain(|name| name.get() != CLEANUP_FINALIZER);
    }
    call.update(current.into(), &WriteOptions::system())
        .await
        .map(drop)
}
