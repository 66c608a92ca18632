//! The scheduler, which chooses a node for each pod.
//!
//! A decision is a pure function of a pod and a [`Snapshot`] of the cluster. An [`Attempt`] runs
//! the plugins: its filters say why a node does not fit, its scores rank the nodes that do, and its
//! preemption says which pods would have to go. [`decide`] puts those together. [`run`] is the
//! scheduling loop, which keeps a snapshot current and carries the decisions out. `skeg why` uses
//! the same functions to explain a pending pod. `pod_group` decides for the pods of a PodGroup
//! together.

#![warn(missing_docs)]

mod attempt;
mod cluster_events;
mod configuration;
mod decision;
mod driver;
mod metrics;
mod plugins;
mod pod_group;
mod preemption;
mod reasons;
mod scores;
mod snapshot;
#[cfg(test)]
mod tests;

use std::str::FromStr;

pub use self::attempt::{Attempt, Candidate};
pub use self::configuration::{Configuration, ConfigurationError};
pub use self::decision::{Decision, Failure, Placement, decide};
pub use self::driver::run;
pub use self::metrics::Metrics;
pub use self::plugins::node_constraints::cordon_toleration;
pub use self::reasons::Reason;
pub use self::scores::{Score, WEIGHTS};
pub use self::snapshot::{Host, Snapshot};

/// The `schedulerName` of the pods that this scheduler places.
const SCHEDULER_NAME: &str = "default-scheduler";

/// How the scheduler treats a cordoned node, which is where Skeg may differ from upstream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Profile {
    /// A cordoned node is the last resort, even for a pod that tolerates the cordon.
    #[default]
    Skeg,
    /// A pod that tolerates the cordon treats a cordoned node like any other.
    Upstream,
}

/// The error for a name that is no [`Profile`].
#[derive(Debug, thiserror::Error)]
#[error("the profiles are skeg and upstream")]
pub struct UnknownProfile;

impl FromStr for Profile {
    type Err = UnknownProfile;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "skeg" => Ok(Self::Skeg),
            "upstream" => Ok(Self::Upstream),
            _ => Err(UnknownProfile),
        }
    }
}
