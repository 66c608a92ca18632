//! Wires the other crates into a running cluster.
//!
//! [`Cluster::start`] takes a [`Config`], and in turn:
//!
//! 1. reads every file that flags name (`wiring::Preflight`), and opens the port and the store;
//! 2. builds the registry and the API server (`wiring`);
//! 3. stores the default objects (`bootstrap`);
//! 4. starts the API server's own background tasks, and then the scheduler, the controllers and the
//!    simulated nodes (`companions`);
//! 5. serves requests.
//!
//! [`snapshot`], [`invite`] and [`simulate`] do the work of the commands that act on another
//! cluster.

mod accounts;
mod aggregation;
mod background;
mod bootstrap;
mod companions;
mod config;
mod copy;
mod error;
mod flow_control;
mod folder;
mod identity;
mod interrupted_deletions;
mod join;
mod keys;
mod kubelets;
mod network;
mod pem_files;
mod production;
mod serving;
mod simulation;
pub mod snapshot;
mod storage;
mod threads;
mod wiring;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use skeg_admission::{PodLimit, PodRefusals, Selection as AdmissionPlugins, TolerationSeconds};
pub use skeg_allocator::Ranges;
pub use skeg_audit as audit;
use skeg_authn::PublishedTrust;
pub use skeg_authn::{OidcSettings, ProxySettings, SIGNING_ALGORITHMS};
pub use skeg_authz::Mode as AuthorizationMode;
pub use skeg_controllers::Selection as Controllers;
pub use skeg_egress::review::{ReviewVersion, WebhookSettings};
pub use skeg_kinds::net::Cidr;
use skeg_object::Value;
pub use skeg_object::formats::parse_bool;
pub use skeg_pki::{Cipher, Protocol};
pub use skeg_registry::Config as RegistryConfig;
use skeg_registry::Registry;
use skeg_runtime::Manager;
pub use skeg_scheduler::Profile as SchedulerProfile;
pub use skeg_server::{Connections, Limits, VERSION};
pub use skeg_store::Endpoint;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

pub use self::accounts::Accounts;
pub use self::aggregation::Aggregation;
use self::background::Background;
pub use self::companions::Companions;
pub use self::config::Config;
pub use self::copy::{Copied, Fault, LeftOut};
pub use self::error::StartError;
pub use self::identity::Identity;
pub use self::keys::KeySource;
pub use self::kubelets::Kubelets;
use self::network::{Network, Presence};
pub use self::production::Production;
pub use self::serving::{CertificateFiles, Serving};
pub use self::simulation::simulate;
pub use self::storage::{Etcd, Storage};
pub use self::threads::{STACK_BYTES, runtime};
pub use crate::join::invite;

/// A running cluster.
pub struct Cluster {
    url: String,
    kubeconfig: PathBuf,
    registry: Arc<Registry>,
    pod_refusals: PodRefusals,
    _lock: Option<skeg_store::FolderLock>,
    presence: Presence,
    audit: Option<Arc<audit::Audit>>,
    stop: oneshot::Sender<()>,
    server: JoinHandle<()>,
    background: Background,
    companions: companions::Running,
}

impl Cluster {
    /// Returns once the cluster is ready, and its kubeconfig is written if it has keys of its own.
    pub async fn start(config: &Config) -> Result<Self, StartError> {
        Self::start_holding(config, Vec::new())
            .await
            .map(|(cluster, _)| cluster)
    }

    /// Starts a [copy](Config::copied) with the objects of its source.
    pub async fn start_holding(
        config: &Config,
        objects: Vec<Value>,
    ) -> Result<(Self, Vec<LeftOut>), StartError> {
        // Whatever can be refused comes before the first change to the folder.
        copy::check(config)?;
        let preflight = wiring::Preflight::read(config)?;
        let (listener, addresses) = config.serving.listen()?;
        let facilities = &preflight.facilities;
        let options = skeg_store::Options {
            transformer: Some(facilities.encryption.clone()),
            supervisor: facilities.supervisor.clone(),
            ..Default::default()
        };
        let audit = facilities.audit.clone();
        let (store, _lock) = storage::open(config, options).await?;
        if config.keys == KeySource::Own || matches!(config.storage, Storage::Folder) {
            folder::protect(&config.data_dir)?;
        }

        let network = Network {
            ranges: config.service_ranges.cluster_ips.clone(),
            advertised: addresses.advertised,
            publishes_endpoints: config.serving.publishes_endpoints,
        };
        let wiring::Parts {
            server,
            controllers: settings,
            certificate_renewal: upkeep,
            pod_refusals,
        } = wiring::build(config, &store, preflight, &addresses, &network)?;
        let registry = server.registry.clone();
        let left_out = copy::import(&registry, objects)
            .await
            .map_err(StartError::Bootstrap)?;
        let mut background = Background::new(&registry);
        let authenticator = server.authenticator.clone();
        if let Err(error) = bootstrap::seed(&registry, &network, &authenticator).await {
            // On a full disk, the objects that there are can still be read.
            if store.is_shared() || store.health().is_ok() || !bootstrap::has_been_seeded(&registry)
            {
                return Err(StartError::Bootstrap(error));
            }
            let network = network.clone();
            let authenticator = authenticator.clone();
            background.spawn("bootstrap", move |registry| {
                bootstrap::seed_later(registry, network.clone(), authenticator.clone())
            });
        }
        let connection = background.manager.connection().clone();
        let collected = config
            .companions
            .controllers
            .collects_garbage()
            .then(|| connection.clone());
        background.spawn("custom-resource-definitions", move |registry| {
            skeg_apiextensions::run(registry, collected.clone())
        });
        background.spawn("flow-control-defaults", crate::flow_control::run);
        background.spawn(
            "legacy-token-tracking",
            skeg_authn::service_account::legacy_tracking::keep,
        );
        background.spawn("certificate-renewal", move |_| upkeep.clone().run());
        background.spawn("cluster-authentication-trust", move |registry| {
            PublishedTrust(authenticator.clone()).keep(registry)
        });
        // A copy shows its source as it is, stuck deletions included.
        if config.copied.is_none() {
            background.spawn(
                "interrupted-deletions",
                crate::interrupted_deletions::finish,
            );
        }
        if store.is_shared() {
            background.spawn("service-allocation-repair", skeg_allocator::free_leaks);
        }
        let presence = Presence::announce(&registry, &network).await;
        background.spawn("default-objects", move |registry| {
            bootstrap::keep(registry, network.clone())
        });
        // A copy could only find every aggregated API down, and so keeps what its source had found.
        if config.copied.is_none() {
            let aggregator = server.aggregator.clone();
            let connection = connection.clone();
            background.spawn("api-services", move |_| {
                aggregator.clone().run(connection.clone())
            });
        }
        let companions = config
            .companions
            .start(
                &background.manager,
                &registry.metrics().families,
                settings,
                &addresses.advertised.to_string(),
            )
            .await?;
        let (stop, stopped) = oneshot::channel();
        let server = tokio::spawn(skeg_server::serve(server, listener, async {
            stopped.await.unwrap_or_default()
        }));
        let url = format!("https://{}", addresses.local);
        let kubeconfig = config.data_dir.join("kubeconfig");
        Ok((
            Self {
                url,
                kubeconfig,
                registry,
                pod_refusals,
                _lock,
                presence,
                audit,
                stop,
                server,
                background,
                companions,
            },
            left_out,
        ))
    }

    pub fn registry(&self) -> &Arc<Registry> {
        &self.registry
    }

    /// The manager of the cluster's controllers and background tasks, which knows when they are idle.
    pub fn manager(&self) -> &Manager {
        &self.background.manager
    }

    /// Why admission has refused controllers their pods. Only a copy of a cluster records that.
    pub fn pod_refusals(&self) -> &PodRefusals {
        &self.pod_refusals
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Whether no task has work just now. Ask from a thread that runs none.
    pub fn is_idle(&self) -> bool {
        self.companions.is_idle() && threads::is_idle(&tokio::runtime::Handle::current())
    }

    /// Lets the requests in progress finish, and closes the store.
    pub async fn stop(mut self) {
        self.presence.withdraw().await;
        drop(self.stop);
        self.companions.stop().await;
        self.server.await.unwrap_or_default();
        self.background.shutdown().await;
        let close = move || {
            for audit in self.audit.iter() {
                audit.flush();
            }
            self.registry.store().close();
        };
        tokio::task::spawn_blocking(close).await.unwrap_or_default();
    }
}

/// Whether `GROUP/VERSION`, or `GROUP/VERSION/RESOURCE`, is served without a definition. The core
/// group has no name.
pub fn is_built_in(api: &str) -> bool {
    let is_named = |found: &skeg_schema::builtin::Resource| {
        api == found.api_version || api.rsplit_once('/') == Some((found.api_version, found.plural))
    };
    skeg_schema::builtin::resources().iter().any(is_named)
}
