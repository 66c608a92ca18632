//! Asks what the scheduler would make of a world's pods, if they had to be placed again.

use std::cell::RefCell;

use itertools::Itertools;
use skeg_object::Value;
use skeg_scheduler::Snapshot;
use skeg_schema::api::core::v1::{NodeMut, PodMut};

use super::World;

impl World {
    fn scheduling(&self) -> &RefCell<Snapshot> {
        self.scheduling.get_or_init(|| {
            let mut snapshot = Snapshot::new(self.release, Default::default());
            for object in Snapshot::resources().flat_map(|resource| self.all(resource)) {
                snapshot.insert(object);
            }
            RefCell::new(snapshot)
        })
    }

    /// Lets `ask` see what the scheduler would make of a pod if it were new. `ask` gets the pod
    /// without its node and status, and a snapshot in which it takes no room. The node `drained`
    /// counts as cordoned there.
    pub(crate) fn reschedule<T>(
        &self,
        pod: &Value,
        drained: Option<&Value>,
        ask: impl FnOnce(&Value, &Snapshot) -> T,
    ) -> T {
        self.reschedule_all(&[pod], drained, |unplaced, snapshot| {
            ask(&unplaced[0], snapshot)
        })
    }

    /// As [`Self::reschedule`], for several pods. `ask` may place them in the snapshot, which is
    /// put back afterwards.
    pub(crate) fn reschedule_all<T>(
        &self,
        pods: &[&Value],
        drained: Option<&Value>,
        ask: impl FnOnce(Vec<Value>, &mut Snapshot) -> T,
    ) -> T {
        let mut snapshot = self.scheduling().borrow_mut();
        let mut unplaced = pods.iter().copied().cloned().collect_vec();
        for pod in &mut unplaced {
            PodMut::of(pod).spec().node_name().set("");
            pod.remove("status");
            snapshot.insert(pod);
        }
        if let Some(mut node) = drained.cloned() {
            NodeMut::of(&mut node).spec().unschedulable().set(true);
            snapshot.insert(&node);
        }
        let answer = ask(unplaced, &mut snapshot);
        for object in pods.iter().chain(&drained) {
            snapshot.insert(object);
        }
        answer
    }
}
