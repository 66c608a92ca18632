//! A running cluster: the order of its start, and of its stop.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use skeg_admission::PodRefusals;
use skeg_aggregation::Aggregator;
use skeg_audit::Audit;
use skeg_egress::{LocalService, LocalServices};
use skeg_object::Value;
use skeg_pki::FileError;
use skeg_registry::Registry;
use skeg_runtime::Manager;
use skeg_store::FolderLock;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::background::Background;
use crate::control::{self, Controls};
use crate::copy::{self, LeftOut};
use crate::identity_lease::IdentityLease;
use crate::network::{Network, Presence};
use crate::production::Facilities;
use crate::storage::Opened;
use crate::wiring::{self, Preflight};
use crate::{
    Config, KeySource, StartError, Storage, Testing, companions, folder, release, storage, tasks,
    threads,
};

/// A running cluster.
pub struct Cluster {
    url: String,
    kubeconfig: PathBuf,
    test_kubeconfig: Option<PathBuf>,
    controls: Option<Arc<Controls>>,
    registry: Arc<Registry>,
    pod_refusals: PodRefusals,
    local_services: LocalServices,
    aggregator: Arc<Aggregator>,
    /// The lock on a data folder that holds keys but no store.
    _lock: Option<FolderLock>,
    presence: Presence,
    identity_lease: IdentityLease,
    audit: Option<Arc<Audit>>,
    /// Dropping this makes the API server shut down.
    stop: oneshot::Sender<()>,
    server: JoinHandle<()>,
    background: Background,
    companions: companions::Running,
}

impl Cluster {
    /// Starts a cluster. It returns once the cluster is ready, and its kubeconfig is written if it
    /// has keys of its own.
    pub async fn start(config: &Config) -> Result<Self, StartError> {
        let (cluster, _) = Self::start_holding(config, Vec::new()).await?;
        Ok(cluster)
    }

    /// Starts a [copy](Config::copied) with the objects of its source. It also returns those that
    /// could not be imported.
    pub async fn start_holding(
        config: &Config,
        objects: Vec<Value>,
    ) -> Result<(Self, Vec<LeftOut>), StartError> {
        // Whatever can be refused comes before the first change to the data folder.
        copy::check(config)?;
        let preflight = Preflight::read(config)?;
        let (listener, addresses) = config.serving.listen()?;

        let audit = preflight.facilities.audit.clone();
        let Opened {
            store,
            release,
            lock: _lock,
        } = open_store(config, &preflight.facilities).await?;
        release::warn_of_unbuilt_features(release);
        let network = Network {
            ranges: config.service_ranges.cluster_ips.clone(),
            advertised: addresses.advertised,
            publishes_endpoints: config.serving.publishes_endpoints,
        };
        let mut parts = wiring::build(config, &store, release, preflight, &addresses, &network)?;
        // An upgrade cannot be undone, so it waits until the flags are known to fit the version.
        release::remember(&store, release).await?;
        let registry = parts.server.registry.clone();
        let left_out = copy::import(&registry, objects)
            .await
            .map_err(StartError::Bootstrap)?;

        let mut background = Background::new(&registry);
        match config.inheritance() {
            // A fork has just the objects of its checkpoint, even if defaults are missing there.
            Some(inheritance) => registry.advance_clock(inheritance.seconds_ahead),
            None => tasks::store_default_objects(&mut background, &parts.server, &network).await?,
        }
        let presence = Presence::announce(&registry, &network).await;
        tasks::spawn_all(&mut background, config, &parts, network);
        let families = &registry.metrics().families;
        let advertised = addresses.advertised.to_string();
        let companions = config
            .companions
            .start(
                &background.manager,
                families,
                parts.controllers,
                &advertised,
                Duration::from_secs(registry.seconds_ahead().unsigned_abs()),
            )
            .await?;

        let controls = Controls::new(config, &registry, &parts.local_services, &companions);
        let controls = controls.map(Arc::new);
        parts.server.faults = controls.as_ref().map(|controls| controls.faults.clone());
        parts.server.control = controls.clone().map(|controls| controls as _);
        let kubeconfig = config.data_dir.join("kubeconfig");
        let write = |testing: &Testing| control::write_kubeconfig(&kubeconfig, &testing.token);
        let test_kubeconfig = config.testing.as_ref().map(write).transpose()?;

        let identity_lease = IdentityLease::announce(&registry, parts.identity);
        let (stop, stopped) = oneshot::channel();
        // Nothing is ever sent: this ends when `stop` is dropped.
        let stopped = async { stopped.await.unwrap_or_default() };
        let aggregator = parts.server.aggregator.clone();
        let server = tokio::spawn(skeg_server::serve(parts.server, listener, stopped));
        let cluster = Self {
            url: format!("https://{}", addresses.local),
            kubeconfig,
            test_kubeconfig,
            controls,
            registry,
            pod_refusals: parts.pod_refusals,
            local_services: parts.local_services,
            aggregator,
            _lock,
            presence,
            identity_lease,
            audit,
            stop,
            server,
            background,
            companions,
        };
        Ok((cluster, left_out))
    }

    /// The request pipeline, for callers in the same process.
    pub fn registry(&self) -> &Arc<Registry> {
        &self.registry
    }

    /// The manager of the cluster's controllers and background tasks, which knows when they are
    /// idle.
    pub fn manager(&self) -> &Manager {
        &self.background.manager
    }

    /// Why admission has refused controllers their pods. Only a copy of a cluster records that.
    pub fn pod_refusals(&self) -> &PodRefusals {
        &self.pod_refusals
    }

    /// Leads the calls to these Services to local processes, and writes their certificate to
    /// `folder`. It is for a cluster that was started without [`Config::local_services`].
    pub fn open_local_services(
        &self,
        services: Vec<LocalService>,
        folder: &Path,
    ) -> Result<(), FileError> {
        self.local_services.open(services, folder)?;
        for api in self.aggregator.all() {
            self.aggregator.suspect(&api);
        }
        Ok(())
    }

    /// Whether requests for the APIService of this name may be passed on to its server.
    pub fn calls_api_service(&self, name: &str) -> bool {
        let apis = self.aggregator.all();
        apis.iter()
            .any(|api| api.name == name && self.aggregator.is_called(api))
    }

    /// Where a client on this machine finds the API server.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The kubeconfig of the administrator who gets no faults. Only a throwaway cluster has one.
    pub fn test_kubeconfig(&self) -> Option<&Path> {
        self.test_kubeconfig.as_deref()
    }

    /// Whether no task has work just now. Ask from a thread that runs none of them.
    pub fn is_idle(&self) -> bool {
        self.companions.is_idle() && threads::is_idle(&tokio::runtime::Handle::current())
    }

    /// Waits until the scheduler, the controllers and the simulated nodes have no work that is due
    /// within `horizon`.
    pub async fn idle(&self, horizon: Duration) {
        self.companions.idle(horizon).await;
    }

    /// Moves their clock forward, so that their timers fire. The API server's stays as it is.
    ///
    /// # Panics
    ///
    /// Without [`Companions::can_skip_time`](crate::Companions::can_skip_time).
    pub async fn skip_time(&self, duration: Duration) {
        if let Some(clock) = self.companions.clock() {
            clock.advance(duration).await;
        }
    }

    /// Lets the requests in progress finish, and closes the store.
    pub async fn stop(mut self) {
        if let Some(controls) = &self.controls {
            controls.close().await;
        }
        tokio::join!(self.presence.withdraw(), self.identity_lease.withdraw());
        drop(self.stop);
        self.companions.stop().await;
        if let Err(error) = self.server.await {
            tracing::error!(%error, "the API server did not shut down in order");
        }
        self.background.shutdown().await;
        let close = move || {
            if let Some(audit) = &self.audit {
                audit.flush();
            }
            self.registry.store().close();
        };
        if let Err(error) = tokio::task::spawn_blocking(close).await {
            tracing::error!(%error, "the store was not closed in order");
        }
    }
}

/// Opens the store, and makes the files in the data folder private if the cluster uses that.
async fn open_store(config: &Config, facilities: &Facilities) -> Result<Opened, StartError> {
    let options = skeg_store::Options {
        transformer: Some(facilities.encryption.clone()),
        supervisor: facilities.supervisor.clone(),
        ..Default::default()
    };
    let opened = storage::open(config, options).await?;
    if config.keys == KeySource::Own || matches!(config.storage, Storage::Folder) {
        folder::protect(&config.data_dir)?;
    }
    Ok(opened)
}
