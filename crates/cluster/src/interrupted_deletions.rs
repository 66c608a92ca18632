//! Finishes the deletions that a stop has interrupted.
//!
//! A pod with no grace period, or a namespace with no finalizers, gets its deletionTimestamp in one
//! commit and is removed in the next. If the server stops or the store fails in between, no kubelet
//! and no controller would ever remove it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use memchr::memmem;
use skeg_object::{Status, Value};
use skeg_registry::{DeleteOptions, Encoded, Object, Pace, Registry, Resource, Result};
use skeg_store::{Gone, Record};
use tokio::time::{Instant, sleep_until};

/// How long the request that marked an object is given to remove it. A removal that fails here is
/// retried after the same time.
const DELAY: Duration = Duration::from_secs(2);

/// Watches pods and namespaces, and removes those that are left marked. It runs until it is
/// dropped.
pub(crate) async fn finish(registry: Arc<Registry>) {
    let follow = async |plural| {
        if let Some(resource) = registry.catalog().find("", "v1", plural) {
            // It fails only if its watch has expired, and then lists again.
            while finish_all_of(&registry, &resource).await.is_err() {}
        }
    };
    tokio::join!(follow("pods"), follow("namespaces"));
}

async fn finish_all_of(registry: &Registry, resource: &Arc<Resource>) -> Result<(), Gone> {
    let collection = resource.collection();
    let snapshot = collection.snapshot();
    let mut changes = collection.watch(snapshot.revision(), Default::default())?;
    // The objects with a deletionTimestamp, each with the time at which to look at it.
    let mut marked = VecDeque::new();
    let mut pace = Pace::default();
    for record in snapshot.into_range("", None) {
        if may_be_marked(&record) {
            marked.push_back((Instant::now(), record));
        }
        pace.step().await;
    }
    loop {
        let due = marked.front().map(|(time, _)| *time);
        tokio::select! {
            batch = changes.next_batch() => {
                let written = batch?.into_iter().filter_map(|change| change.current.clone());
                let due = Instant::now() + DELAY;
                for record in written.filter(may_be_marked) {
                    marked.push_back((due, record));
                }
            }
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                while let Some((_, record)) = marked.pop_front_if(|(time, _)| *time <= Instant::now()) {
                    if remove_if_abandoned(registry, resource, &record).await.is_err() {
                        marked.push_back((Instant::now() + DELAY, record));
                    }
                    pace.step().await;
                }
            }
        }
    }
}

/// Whether the object's text mentions a deletionTimestamp. This spares nearly every object a parse.
fn may_be_marked(record: &Arc<Record<Encoded>>) -> bool {
    memmem::find(
        &Object::from(&**record).metadata_onwards(),
        br#""deletionTimestamp":"#,
    )
    .is_some()
}

async fn remove_if_abandoned(
    registry: &Registry,
    resource: &Arc<Resource>,
    record: &Record<Encoded>,
) -> Result<()> {
    if resource
        .collection()
        .get(&record.key)
        .is_none_or(|latest| latest.revision != record.revision)
    {
        return Ok(());
    }
    let object: Value = Object::from(record).tree_without_managed_fields()?;
    if !resource.rules()?.is_finalized(&object, &object) {
        return Ok(());
    }
    // The deletion was admitted when it began.
    let call = registry
        .system_to(resource, object.namespace(), object.name())?
        .bypass_admission();
    let options = DeleteOptions {
        resource_version: Some(object.resource_version().to_owned()),
        ..Default::default()
    };
    match call.delete(&options).await {
        Ok(_) => tracing::info!(key = ?record.key, "finished a deletion that was interrupted"),
        Err(Status {
            code: 404 | 409, ..
        }) => {}
        Err(error) => return Err(error),
    }
    Ok(())
}
