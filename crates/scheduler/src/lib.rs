//! Chooses a node for each pod.
//!
//! A decision is a pure function of a pod and a [`Snapshot`]: an [`Attempt`] says why a node does
//! not fit, how the others score, and whom preemption would remove. [`run`] keeps a snapshot
//! current and carries decisions out.

mod attempt;
mod decision;
mod driver;
mod metrics;
mod preemption;
mod reasons;
mod rules;
mod scores;
mod snapshot;
#[cfg(test)]
mod tests;

use std::str::FromStr;

pub use self::attempt::{Attempt, Candidate};
pub use self::decision::{Decision, Failure, Placement, decide};
pub use self::driver::run;
pub use self::metrics::Metrics;
pub use self::reasons::Reason;
pub use self::rules::node::cordon_toleration;
pub use self::scores::{Score, WEIGHTS};
pub use self::snapshot::{Host, Snapshot};

/// The `schedulerName` of the pods that this scheduler places.
const SCHEDULER_NAME: &str = "default-scheduler";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Profile {
    /// A cordoned node is the last resort, even for a pod that tolerates the cordon.
    #[default]
    Skeg,
    Upstream,
}

impl FromStr for Profile {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "skeg" => Ok(Self::Skeg),
            "upstream" => Ok(Self::Upstream),
            _ => Err("the profiles are skeg and upstream"),
        }
    }
}
