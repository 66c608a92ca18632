//! Everything that can be chosen about a cluster. The `skeg` crate fills it in from flags.

use std::collections::BTreeMap;
use std::path::PathBuf;

use skeg_admission::TolerationSeconds;
use skeg_allocator::Ranges;
use skeg_egress::LocalService;

use crate::control::Inheritance;
use crate::{
    Accounts, Aggregation, Companions, Copied, Identity, KeySource, Kubelets, Production,
    ReleaseRequest, Serving, Storage, Testing,
};

/// The configuration of one cluster.
#[derive(Clone)]
pub struct Config {
    /// Holds the embedded store and the cluster's own keys and kubeconfig, if it has them.
    pub data_dir: PathBuf,
    /// Which release of Kubernetes to be.
    pub release: ReleaseRequest,
    /// Where objects are kept.
    pub storage: Storage,
    /// Whether the cluster makes the keys that no flag names.
    pub keys: KeySource,
    /// Where the API server listens, and with which certificates.
    pub serving: Serving,
    /// Service account tokens.
    pub accounts: Accounts,
    /// Authentication and authorization.
    pub identity: Identity,
    /// Connections to aggregated APIs.
    pub aggregation: Aggregation,
    /// The Services whose calls go to processes on this machine.
    pub local_services: Vec<LocalService>,
    /// The folder for the certificate of those processes.
    pub service_cert_dir: PathBuf,
    /// Connections to kubelets.
    pub kubelets: Kubelets,
    /// Load limits, audit and encryption at rest.
    pub production: Production,
    /// The settings of the request pipeline.
    pub registry: skeg_registry::Config,
    /// Where Services get their cluster IPs and node ports.
    pub service_ranges: Ranges,
    /// The admission plugins that run.
    pub admission: skeg_admission::Selection,
    /// The file with the settings of the admission plugins.
    pub admission_config_file: Option<PathBuf>,
    /// How long a pod stays on a failed node, unless it says otherwise.
    pub toleration_seconds: TolerationSeconds,
    /// The scheduler, the controllers and the simulated nodes.
    pub companions: Companions,
    /// Set if the cluster is a copy of another.
    pub copied: Option<Copied>,
    /// Set if it is a throwaway cluster, which tests can control. It must then be in memory.
    pub testing: Option<Testing>,
    /// The flags that this was made from, by name, for `/flagz`.
    pub flags: BTreeMap<String, String>,
}

impl Config {
    /// What the cluster takes over from another, if it is a fork.
    pub(crate) fn inheritance(&self) -> Option<&Inheritance> {
        self.testing.as_ref()?.inheritance.as_ref()
    }
}
