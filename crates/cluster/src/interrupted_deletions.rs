//! Finishes the deletions that a stop has interrupted.
//!
//! A pod with no grace period, or a namespace with no finalizers, gets its deletionTimestamp in one
//! commit and is removed in the next. If the server stops or the store fails in between, no kubelet
//! and no controller would ever remove it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use memchr::memmem;
use skeg_object::{Status, Value};
use skeg_registry::{DeleteOptions, Encoded, Object, Pace, Registry, Resource, Result};
use skeg_runtime::{Action, Controller, WorkQueue};
use skeg_store::Record;

use crate::changes::{Seen, on_each_change};

/// How long the request that marked an object is given to remove it.
const DELAY: Duration = Duration::from_secs(2);

/// What the work queue holds.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Work {
    /// Finds all objects with a deletionTimestamp.
    Search,
    /// Looks at one of those, unless it has been written again since `revision`.
    Marked { key: Arc<str>, revision: u64 },
}

impl Work {
    /// The work for a record, if that may have a deletionTimestamp.
    fn of(record: &Record<Encoded>) -> Option<Self> {
        may_be_marked(record).then(|| Self::Marked {
            key: record.key.clone(),
            revision: record.revision,
        })
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Search => f.write_str("all"),
            Self::Marked { key, .. } => f.write_str(key),
        }
    }
}

/// Watches pods and namespaces, and removes those that are left marked. It runs until it is
/// dropped.
pub(crate) async fn finish(registry: Arc<Registry>) {
    tokio::join!(
        finish_all_of(&registry, "pods", "interrupted_pod_deletions"),
        finish_all_of(&registry, "namespaces", "interrupted_namespace_deletions")
    );
}

async fn finish_all_of(registry: &Registry, plural: &str, controller: &'static str) {
    let Some(resource) = registry.catalog().find("", "v1", plural) else {
        return;
    };
    let collection = resource.collection();
    let queue = WorkQueue::default();
    let on_change = |seen: Seen<'_>| match seen {
        Seen::Gap => queue.add(Work::Search),
        Seen::Change(change) => {
            if let Some(work) = change.current.as_deref().and_then(Work::of) {
                queue.add_after(work, DELAY);
            }
        }
    };
    let watch = on_each_change(
        registry.store(),
        collection.clone(),
        Default::default(),
        on_change,
    );
    queue.add(Work::Search);
    let controller = Controller::with_queue(controller, queue.clone())
        .with_max_backoff(DELAY)
        .run(|work| reconcile(registry, &resource, &queue, work));
    tokio::join!(watch, controller);
}

async fn reconcile(
    registry: &Registry,
    resource: &Arc<Resource>,
    queue: &WorkQueue<Work>,
    work: Work,
) -> Result<Action> {
    match work {
        Work::Search => {
            let mut pace = Pace::default();
            for record in resource.collection().snapshot().into_range("", None) {
                if let Some(work) = Work::of(&record) {
                    queue.add(work);
                }
                pace.step().await;
            }
        }
        Work::Marked { key, revision } => {
            let latest = resource.collection().get(&key);
            if let Some(record) = latest.filter(|record| record.revision == revision) {
                remove_if_abandoned(registry, resource, &record).await?;
            }
        }
    }
    Ok(Action::await_change())
}

/// Whether the object's text mentions a deletionTimestamp. This spares nearly every object a parse.
fn may_be_marked(record: &Record<Encoded>) -> bool {
    memmem::find(
        &Object::from(record).metadata_onwards(),
        br#""deletionTimestamp":"#,
    )
    .is_some()
}

async fn remove_if_abandoned(
    registry: &Registry,
    resource: &Arc<Resource>,
    record: &Record<Encoded>,
) -> Result<()> {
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
