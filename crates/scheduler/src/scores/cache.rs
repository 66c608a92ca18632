//! Reuses scores from one pod to the next, as the pods of a workload come in runs and are alike.
//!
//! Only scores that depend on the pod and one node alone are kept. The snapshot forgets a node's
//! scores whenever that node or its pods change, so a kept score is always the one that the plugins
//! would give.

use skeg_object::Value;
use skeg_schema::View;

use crate::Attempt;
use crate::snapshot::amounts::Amounts;

/// The scores of one node that no other node has a bearing on, before any is normalized.
#[derive(Clone, Copy)]
pub(crate) struct LocalScores {
    pub untolerated_soft_taints: i64,
    pub node_affinity: i64,
    pub fit: i64,
    pub balanced_allocation: i64,
}

/// All of a pod that its [`LocalScores`] depend on, like upstream's pod signature.
#[derive(Default, PartialEq)]
struct Signature {
    requests: Amounts,
    presumed: Amounts,
    tolerations: Value,
    node_affinity: Value,
}

impl Signature {
    fn of(attempt: &Attempt<'_>) -> Self {
        let spec = attempt.view.spec();
        Self {
            requests: attempt.pod.requests.clone(),
            presumed: attempt.pod.presumed.clone(),
            tolerations: spec.tolerations().to_value(),
            node_affinity: spec.affinity().node_affinity().to_value(),
        }
    }
}

/// The scores for pods that are like the last one scored.
#[derive(Default)]
pub(crate) struct ScoreCache {
    signature: Signature,
    by_slot: Vec<Option<LocalScores>>,
}

impl ScoreCache {
    /// The known scores for the attempt's pod, by the slot of each node, to read and to fill in.
    pub(super) fn for_pod(&mut self, attempt: &Attempt<'_>) -> &mut [Option<LocalScores>] {
        let signature = Signature::of(attempt);
        if signature != self.signature {
            self.signature = signature;
            self.by_slot.clear();
        }
        self.by_slot.resize(attempt.snapshot.slots().len(), None);
        &mut self.by_slot
    }

    /// Forgets the scores of one node.
    pub(crate) fn forget(&mut self, slot: usize) {
        if let Some(scores) = self.by_slot.get_mut(slot) {
            *scores = None;
        }
    }
}
