//! Notes why each evicted or preempted pod of a copy was removed. Its `DisruptionTarget` condition
//! says so, and is gone with the pod.

use std::collections::HashMap;

use skeg_object::Str;
use skeg_registry::{Object, collection_of};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::Replica;
use crate::objects::condition;
use crate::world::decode;

/// The reason of a pod that the scheduler has removed to make room for another.
pub(super) const PREEMPTED: &str = "PreemptionByScheduler";

/// A watch of the pods that are removed.
pub(super) struct Disruptions {
    /// Each pod's uid, with the reason of that condition.
    reasons: mpsc::UnboundedReceiver<(Str, Str)>,
    /// Dropping this ends the watch.
    _watcher: JoinSet<()>,
}

impl Disruptions {
    pub(super) fn watch(replica: &Replica) -> Self {
        let store = replica.registry().store();
        let (sender, reasons) = mpsc::unbounded_channel();
        let watch = collection_of(store, "", "pods").watch(store.revision(), Default::default());
        let mut watcher = JoinSet::new();
        // If the watch fails, the pods that go later are reported as deleted, not as evicted.
        watcher.spawn(async move {
            let Ok(mut watch) = watch else { return };
            while let Ok(batch) = watch.next_batch().await {
                for removal in batch.iter().filter(|change| change.current.is_none()) {
                    let pod = decode(&Object::from(&**removal.record()));
                    let Some(target) = condition(&pod, "DisruptionTarget") else {
                        continue;
                    };
                    if sender
                        .send((pod.uid().into(), target.reason().get().into()))
                        .is_err()
                    {
                        return;
                    }
                }
            }
        });
        Self {
            reasons,
            _watcher: watcher,
        }
    }

    pub(super) fn by_pod(mut self) -> HashMap<Str, Str> {
        std::iter::from_fn(|| self.reasons.try_recv().ok()).collect()
    }
}
