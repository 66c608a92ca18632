//! Starts and stops the companions of the API server: the scheduler, the controllers and the
//! simulated nodes. Each runs either always, or only while this replica holds its Lease.

mod tasks;

use std::sync::Arc;
use std::time::Duration;

use skeg_client::{Connection, Identity};
use skeg_object::User;
use skeg_registry::{Component, Families};
use skeg_runtime::{LeaderElector, Manager};
use skeg_sim::Simulator;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;

pub(crate) use self::tasks::Tasks;
use crate::StartError;
use crate::threads::{CompanionThreads, advance_clock, is_idle};

const SCHEDULER_TASK: &str = "scheduler";

/// What runs beside the API server. The default is nothing.
#[derive(Clone, Debug, Default)]
pub struct Companions {
    /// The scheduler's profile. With `None` there is no scheduler.
    pub scheduler: Option<skeg_scheduler::Profile>,
    /// How the scheduler ranks nodes.
    pub scheduler_configuration: skeg_scheduler::Configuration,
    /// The controllers to run. They run only in a cluster that has keys of its own.
    pub controllers: skeg_controllers::Selection,
    /// The cluster CIDRs, from which each node gets its pod CIDRs.
    pub pod_ranges: Vec<crate::Cidr>,
    /// How many simulated nodes to create. With `None`, no node is simulated, whatever its
    /// annotations say.
    pub simulated_nodes: Option<u16>,
    /// How long a node may go without a heartbeat before its conditions become `Unknown`.
    pub node_grace_period: Duration,
    /// The longest lifetime of a certificate that is signed for a CertificateSigningRequest.
    pub signing_duration: Duration,
    /// Whether a webhook that only simulated pods could serve fails, rather than being skipped.
    pub strict_webhooks: bool,
    /// Whether the scheduler, the controllers and the simulator each run only while they hold a
    /// Lease.
    pub elects_leaders: bool,
    /// Whether [`Cluster::skip_time`](crate::Cluster::skip_time) works. They then share one thread.
    pub can_skip_time: bool,
}

impl Companions {
    /// Those that have a ComponentStatus.
    pub(crate) fn components(&self) -> Vec<Component> {
        let mut components = Vec::new();
        if self.scheduler.is_some() {
            components.push(Component {
                name: "scheduler",
                tasks: vec![SCHEDULER_TASK],
            });
        }
        if !self.controllers.is_empty() {
            components.push(Component {
                name: "controller-manager",
                tasks: self.controllers.names(),
            });
        }
        components
    }

    /// `address` is this replica's own, by which a Lease names its holder. Their clock starts so far
    /// `ahead`.
    pub(crate) async fn start(
        &self,
        manager: &Manager,
        families: &Families,
        settings: Option<skeg_controllers::Settings>,
        address: &str,
        ahead: Duration,
    ) -> Result<Running, StartError> {
        let mut running = Running {
            manager: manager.clone(),
            candidate: self.elects_leaders.then(|| address.to_owned()),
            stop: watch::Sender::new(()),
            elections: JoinSet::new(),
            tasks: Tasks::default(),
            threads: None,
            can_skip_time: self.can_skip_time,
            ahead,
        };
        if let Some(count) = self.simulated_nodes {
            let grace_period = self.node_grace_period;
            let unseen = settings
                .as_ref()
                .and_then(|settings| settings.unseen.clone());
            let new_simulator = move |manager: &Manager| {
                Simulator::new(manager.connection(), grace_period).in_copy(unseen.clone())
            };
            let simulator = new_simulator(manager);
            // A webhook that refuses the nodes must not keep its cluster from starting.
            if let Err(error) = simulator.add_nodes(count).await {
                tracing::warn!(error = ?error.message, "cannot create the simulated nodes");
            }
            let user = simulator.user().clone();
            running
                .add("skeg-simulator", user, move |manager, tasks| {
                    new_simulator(manager).start(manager, tasks);
                })
                .await?;
        }
        if let Some(settings) = settings
            && !self.controllers.is_empty()
        {
            let controllers = self.controllers.clone();
            let settings = Arc::new(settings);
            let user = system_user("system:kube-controller-manager");
            running
                .add("kube-controller-manager", user, move |manager, tasks| {
                    controllers.start(manager, &settings, tasks);
                })
                .await?;
        }
        if let Some(profile) = self.scheduler {
            let metrics = Arc::new(skeg_scheduler::Metrics::new(families));
            let configuration = self.scheduler_configuration.clone();
            let user = system_user("system:kube-scheduler");
            running
                .add("kube-scheduler", user, move |manager, tasks| {
                    let connection = manager.connection().clone();
                    let metrics = metrics.clone();
                    let configuration = configuration.clone();
                    manager.spawn(tasks, SCHEDULER_TASK, move || {
                        skeg_scheduler::run(
                            connection.clone(),
                            profile,
                            configuration.clone(),
                            metrics.clone(),
                        )
                    });
                })
                .await?;
        }
        Ok(running)
    }
}

fn system_user(name: &str) -> User {
    skeg_object::users::authenticated(User::new(name, &[]))
}

/// The companions that have been started.
pub(crate) struct Running {
    manager: Manager,
    /// This replica's address, if it has to be elected.
    candidate: Option<String>,
    /// Ends the elections.
    stop: watch::Sender<()>,
    elections: JoinSet<()>,
    /// The tasks that run without an election.
    pub tasks: Tasks,
    /// The threads outlast [`Self::stop`], as they may drive a connection to a webhook that one of
    /// the last requests uses.
    threads: Option<CompanionThreads>,
    can_skip_time: bool,
    ahead: Duration,
}

impl Running {
    /// Calls `start` at once, or with leader election each time that `user` acquires the Lease.
    async fn add(
        &mut self,
        lease: &'static str,
        user: User,
        start: impl Fn(&Manager, &mut JoinSet<()>) + Send + 'static,
    ) -> Result<(), StartError> {
        let threads = match self.threads.take() {
            Some(threads) => threads,
            None if self.can_skip_time => CompanionThreads::start_with_movable_clock(self.ahead)
                .map_err(StartError::Threads)?,
            None => CompanionThreads::start().map_err(StartError::Threads)?,
        };
        let threads = self.threads.insert(threads).handle.clone();
        let manager = self.manager.clone();
        let lead = move |connection: &Connection, tasks: &mut JoinSet<()>| {
            let _entered = threads.enter();
            start(&manager.with_connection(connection.clone()), tasks);
        };
        let connection = self.manager.connection();
        let Some(address) = &self.candidate else {
            let connection = connection.clone();
            self.tasks
                .start(move |tasks| lead(&connection, tasks))
                .await;
            return Ok(());
        };
        let identity = Identity {
            user,
            field_manager: lease,
        };
        let elector = LeaderElector::new(connection, identity, lease, address);
        let mut stop = self.stop.subscribe();
        // An error means that the sender was dropped, which is a stop too.
        let stopped = async move { stop.changed().await.unwrap_or_default() };
        self.elections.spawn(elector.run(lead, stopped));
        Ok(())
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.threads.iter().all(|threads| is_idle(&threads.handle))
    }

    /// Their clock, unless none of them runs.
    pub(crate) fn clock(&self) -> Option<MovableClock> {
        Some(MovableClock {
            manager: self.manager.clone(),
            threads: self.threads.as_ref()?.handle.clone(),
            can_move: self.can_skip_time,
        })
    }

    /// As [`Manager::idle`], by the companions' own clock.
    pub(crate) async fn idle(&self, horizon: Duration) {
        match self.clock() {
            Some(clock) => clock.idle(horizon).await,
            None => self.manager.idle(horizon).await,
        }
    }

    /// Stops the companions, and releases their Leases.
    pub(crate) async fn stop(&mut self) {
        self.stop.send_replace(());
        self.tasks.stop_for_good().await;
        while self.elections.join_next().await.is_some() {}
    }
}

/// The clock of the companions' threads.
pub(crate) struct MovableClock {
    manager: Manager,
    threads: Handle,
    can_move: bool,
}

impl MovableClock {
    /// As [`Manager::idle`], by this clock.
    pub(crate) async fn idle(&self, horizon: Duration) {
        let manager = self.manager.clone();
        self.run(async move { manager.idle(horizon).await }).await;
    }

    pub(crate) async fn advance(&self, duration: Duration) {
        assert!(self.can_move, "these companions run on real time");
        self.run(advance_clock(duration)).await;
    }

    /// Runs `work` on the companions' threads, until it ends or this future is dropped.
    async fn run(&self, work: impl Future<Output = ()> + Send + 'static) {
        let mut task = JoinSet::new();
        task.spawn_on(work, &self.threads);
        task.join_all().await;
    }
}
