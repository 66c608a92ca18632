//! Keeps a real Node from becoming a simulated one, whose pods would be reported as done without
//! having run.

use async_trait::async_trait;
use skeg_kinds::simulation::{MARK, is_simulated};
use skeg_object::Value;
use skeg_registry::{Attempt, Hook, Result};

/// Lets a Node get the annotation [`MARK`], which makes it simulated, only when it is created. A
/// kubelet may add neither that annotation nor the label with the same key.
pub struct SimulationMark;

#[async_trait]
impl Hook for SimulationMark {
    async fn prepare(&self, attempt: &Attempt<'_>, node: &mut Value) -> Result<()> {
        let gains_mark = is_simulated(node) && !attempt.old.is_some_and(is_simulated);
        let gains_label =
            node.label(MARK).is_some() && attempt.old.is_none_or(|old| old.label(MARK).is_none());
        if (gains_mark || gains_label) && attempt.call.user().node().is_some() {
            return Err(attempt.forbidden(format_args!(
                "a kubelet cannot give its node the mark {MARK}"
            )));
        }
        if gains_mark && attempt.old.is_some() {
            let why = format_args!(
                "a real node cannot become simulated; create a new Node with the annotation {MARK}"
            );
            return Err(attempt.forbidden(why));
        }
        Ok(())
    }
}
