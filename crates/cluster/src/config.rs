//! What can be chosen about a cluster.

use std::path::PathBuf;

use skeg_allocator::Ranges;

use crate::{Accounts, Aggregation, Companions, Identity, KeySource, Serving};

pub struct Config {
    /// Holds the embedded store and the cluster's own keys and kubeconfig, if it has them.
    pub data_dir: PathBuf,
    pub storage: crate::Storage,
    pub keys: KeySource,
    pub serving: Serving,
    pub accounts: Accounts,
    pub identity: Identity,
    pub aggregation: Aggregation,
    pub kubelets: crate::Kubelets,
    pub production: crate::Production,
    pub registry: skeg_registry::Config,
    pub service_ranges: Ranges,
    pub admission: skeg_admission::Selection,
    /// How long a pod bears a node that is not ready, and one that is unreachable, unless it says
    /// otherwise.
    pub toleration_seconds: [i64; 2],
    pub companions: Companions,
    /// Set if it is a copy of another cluster.
    pub copied: Option<crate::Copied>,
}
