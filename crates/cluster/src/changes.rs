//! Event handlers on the store itself, for the API server's own controllers.
//!
//! Those run even with `--api-only`, and each cares about a few objects. An informer would keep an
//! entry for every ConfigMap in the cluster, and wake for each write to one.

use skeg_registry::{Collection, Store};
use skeg_store::Scope;

/// Returns a future that calls `on_change` after the changes in `scope`, until it is dropped. No
/// change after this call is missed, even if the future is first polled later.
pub(crate) fn on_each_change(
    store: &Store,
    collection: Collection,
    scope: Scope,
    on_change: impl Fn(),
) -> impl Future<Output = ()> {
    let mut revision = store.revision();
    async move {
        loop {
            if let Ok(mut watch) = collection.watch(revision, scope.clone()) {
                while watch.next_batch().await.is_ok() {
                    on_change();
                }
            }
            // A watch fails when it has fallen behind, so it may have missed a change.
            revision = store.revision();
            on_change();
            tokio::task::yield_now().await;
        }
    }
}
