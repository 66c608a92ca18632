//! Small helpers that many controllers use.

use std::time::Duration;

use futures_util::future::join_all;
use skeg_client::Result;
use skeg_object::{Status, Value};
use skeg_runtime::Clock;
use skeg_schema::api::meta::v1::{ObjectMeta, ObjectMetaMut};

/// The typed view of the metadata of an object of any kind.
pub(crate) fn metadata(object: &Value) -> ObjectMeta<'_> {
    ObjectMeta::of(&object["metadata"])
}

pub(crate) fn metadata_mut(object: &mut Value) -> ObjectMetaMut<'_> {
    ObjectMetaMut::of(object.entry("metadata"))
}

/// Whether an object has a deletionTimestamp.
pub(crate) fn is_deleted(object: &Value) -> bool {
    metadata(object).deletion_timestamp().opt().is_some()
}

/// Whether a creation was refused because its namespace is being deleted. That is no fault of the
/// owner, which is about to be deleted too.
pub(crate) fn is_namespace_terminating(error: &Status) -> bool {
    error
        .causes()
        .iter()
        .any(|cause| cause.reason == "NamespaceTerminating")
}

/// Makes all of the writes at once. Waits for them all, and returns the first failure.
pub(crate) async fn write_all<Write: Future<Output = Result<()>>>(
    writes: Vec<Write>,
) -> Result<()> {
    join_all(writes).await.into_iter().collect()
}

/// Ends a reconcile with a pause that grows with the number of objects that it has parsed. The
/// changes that come meanwhile then share the next reconcile. This keeps the work linear where a
/// change to one object makes a controller read many again.
pub(crate) async fn pause_after_reading(objects: usize) {
    const FEW: usize = 50;
    const PAUSE_PER_OBJECT: Duration = Duration::from_micros(200);
    if objects > FEW {
        Clock::sleep(PAUSE_PER_OBJECT * objects as u32).await;
    }
}
