//! Deletes the custom resources of a CRD that is being deleted, and then removes its cleanup
//! finalizer, like upstream's `CRDFinalizer`.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use skeg_client::Connection;
use skeg_kinds::apiextensions::CLEANUP_FINALIZER;
use skeg_kinds::conditions::Condition;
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
    crd: Arc<Value>,
) {
    let mut failures = 0;
    while let Err(error) = attempt(&registry, gc_connection.as_ref(), &crd).await {
        // After a conflict (409) try again at once. After a 404 the CRD is gone.
        if is_conflict_or_gone(&error, &crd) {
            if error.code == 404 {
                return;
            }
            continue;
        }
        let message = format!("could not issue all deletes: {}", error.message);
        let reason = "InstanceDeletionFailed";
        // The next attempt sets the condition again.
        if let Err(error) = set_terminating(&registry, &crd, true, reason, &message).await {
            tracing::debug!(error = ?error.message, "cannot report a failed cleanup of a CRD");
        }
        Clock::sleep(BACKOFF.delay(failures)).await;
        failures += 1;
    }
}

/// Makes one attempt to delete the CRD's objects and remove its finalizer.
async fn attempt(
    registry: &Registry,
    gc_connection: Option<&Connection>,
    crd: &Value,
) -> Result<()> {
    let spec = CustomResourceDefinition::of(crd).spec();
    let versions = registry
        .catalog()
        .versions(spec.group().get(), spec.names().plural().get());
    let report = |holds, reason, message| set_terminating(registry, crd, holds, reason, message);
    let stored_version = versions
        .iter()
        .find(|resource| resource.api_version == resource.storage_api_version);
    let Some(resource) = stored_version.filter(|resource| resource.is_custom()) else {
        return report(false, "NeverEstablished", "resource was never established").await;
    };
    // After a restart, the objects may already be gone while their dependents remain.
    let stored_conditions = CustomResourceDefinition::of(crd).status().conditions();
    let is_resumed = stored_conditions.iter().any(|condition| {
        condition.r#type() == "Terminating" && condition.reason() != "InstanceDeletionPending"
    });
    let had_objects = is_resumed || resource.collection().snapshot().iter().len() > 0;
    report(
        true,
        "InstanceDeletionInProgress",
        "CustomResource deletion is in progress",
    )
    .await?;
    delete_all(registry, resource).await?;
    if had_objects && let Some(connection) = gc_connection {
        wait_until_collected(connection, &resource.group, &resource.plural).await?;
    }
    report(false, "InstanceDeletionCompleted", "removed all instances").await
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
    let collection = resource.collection();
    let objects: Vec<_> = collection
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
        let remaining = collection.snapshot();
        if remaining.iter().len() == 0 {
            // Fail if an unreadable object remains, as it would outlive its CRD.
            return collection
                .check_all(collection.prefix())
                .map_err(Status::internal);
        }
        let mut changes = collection
            .watch(remaining.revision(), Default::default())
            .map_err(Status::expired)?;
        changes.next_batch().await.map_err(Status::expired)?;
    }
}

/// Sets the CRD's Terminating condition. Setting it to false also removes the cleanup finalizer.
async fn set_terminating(
    registry: &Registry,
    crd: &Value,
    holds: bool,
    reason: &str,
    message: &str,
) -> Result<()> {
    let call = registry.system(
        "apiextensions.k8s.io/v1",
        "customresourcedefinitions/status",
        "",
        crd.name(),
    )?;
    let mut current = match call.find().await? {
        Some(current) if current.uid() == crd.uid() => current,
        _ => {
            return Err(Status::not_found(
                call.resource().group_resource(),
                crd.name(),
            ));
        }
    };
    let condition = Condition {
        kind: "Terminating",
        holds,
        reason,
        message,
    };
    condition.set(&mut current, Time::now());
    if !holds {
        CustomResourceDefinitionMut::of(&mut current)
            .metadata()
            .finalizers()
            .retain(|name| name.get() != CLEANUP_FINALIZER);
    }
    call.update(current.into(), &WriteOptions::system()).await?;
    Ok(())
}
