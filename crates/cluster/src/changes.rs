//! Event handlers on the store itself, for the API server's own controllers.
//!
//! Those run even with `--api-only`, and each cares about a few objects. An informer would keep an
//! entry for every ConfigMap in the cluster, and wake for each write to one.

use skeg_registry::{Collection, Encoded, Store};
use skeg_store::{Change, Scope};

/// What an event handler is told.
pub(crate) enum Seen<'a> {
    Change(&'a Change<Encoded>),
    /// Changes may have been missed, so any object may be different.
    Gap,
}

/// Returns a future that calls `on_change` for the changes in `scope`, until it is dropped. No
/// change after this call is missed, even if the future is first polled later.
pub(crate) fn on_each_change(
    store: &Store,
    collection: Collection,
    scope: Scope,
    on_change: impl Fn(Seen<'_>),
) -> impl Future<Output = ()> {
    let mut revision = store.revision();
    async move {
        loop {
            if let Ok(mut watch) = collection.watch(revision, scope.clone()) {
                while let Ok(batch) = watch.next_batch().await {
                    for change in batch {
                        on_change(Seen::Change(&change));
                    }
                }
            }
            // A watch fails when it has fallen behind, so it may have missed a change.
            revision = store.revision();
            on_change(Seen::Gap);
            tokio::task::yield_now().await;
        }
    }
}
