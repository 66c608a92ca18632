//! The scheduler, controllers and simulated nodes.

use std::sync::Arc;

use skeg_client::{Connection, Election, Identity};
use skeg_object::User;
use skeg_sim::Simulator;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::StartError;
use crate::threads::{Apart, is_idle};

/// What runs beside the API server. The default is nothing.
#[derive(Clone, Debug, Default)]
pub struct Companions {
    /// Without a profile there is no scheduler.
    pub scheduler: Option<skeg_scheduler::Profile>,
    /// They run only in a cluster that has keys of its own.
    pub controllers: skeg_controllers::Selection,
    /// What nodes' ranges for their pods are taken from.
    pub pod_ranges: Vec<crate::Cidr>,
    /// How many simulated nodes to create. With `None`, no node is simulated, whatever its
    /// annotations say.
    pub simulated_nodes: Option<u16>,
    /// How long a node may be silent before its state is unknown.
    pub node_grace_period: std::time::Duration,
    /// The longest that a certificate lasts which the controllers sign.
    pub signing_duration: std::time::Duration,
    /// Whether a webhook that only simulated pods could serve fails, rather than being skipped.
    pub strict_webhooks: bool,
    /// Whether the scheduler, the controllers and the simulator each run only while they hold a
    /// lease.
    pub elects_leaders: bool,
}

impl Companions {
    /// `place` is this replica's address, by which a lease names its holder.
    pub(crate) async fn start(
        &self,
        connection: &Connection,
        settings: Option<skeg_controllers::Settings>,
        place: &str,
    ) -> Result<Running, StartError> {
        let mut running = Running {
            connection: connection.clone(),
            candidate: self.elects_leaders.then(|| place.to_owned()),
            stop: watch::Sender::new(()),
            elections: JoinSet::new(),
            tasks: JoinSet::new(),
            threads: None,
        };
        let grace_period = self.node_grace_period;
        let unseen = settings.as_ref().and_then(|it| it.unseen.clone());
        let simulator_on =
            move |connection: &_| Simulator::new(connection, grace_period).in_copy(unseen.clone());
        if let Some(count) = self.simulated_nodes {
            let simulator = simulator_on(connection);
            // A webhook that refuses them must not keep its cluster from starting.
            if let Err(error) = simulator.add_nodes(count).await {
                tracing::warn!(error = ?error.message, "cannot create the simulated nodes");
            }
            let start = move |connection: &_, tasks: &mut _| simulator_on(connection).start(tasks);
            running.add("skeg-simulator", simulator.user().clone(), start)?;
        }
        let user = |name| skeg_object::users::authenticated(User::new(name, &[]));
        if let Some(settings) = settings.filter(|_| !self.controllers.is_empty()) {
            let controllers = self.controllers.clone();
            let settings = Arc::new(settings);
            running.add(
                "kube-controller-manager",
                user("system:kube-controller-manager"),
                move |connection, tasks| {
                    controllers.start(connection, &settings, tasks);
                },
            )?;
        }
        if let Some(profile) = self.scheduler {
            running.add(
                "kube-scheduler",
                user("system:kube-scheduler"),
                move |connection, tasks| {
                    let supervisor = connection.supervisor();
                    let connection = connection.clone();
                    tasks.spawn(supervisor.keep("scheduler", move || {
                        skeg_scheduler::run(connection.clone(), profile)
                    }));
                },
            )?;
        }
        Ok(running)
    }
}

pub(crate) struct Running {
    connection: Connection,
    /// Where this replica is, if it has to be elected.
    candidate: Option<String>,
    /// Ends the elections.
    stop: watch::Sender<()>,
    elections: JoinSet<()>,
    tasks: JoinSet<()>,
    /// They outlast [`Self::stop`], as they may drive a connection to a webhook that a last request
    /// uses.
    threads: Option<Apart>,
}

impl Running {
    /// Starts a part at once, or else whenever `user` holds its lease.
    fn add(
        &mut self,
        lease: &'static str,
        user: User,
        start: impl Fn(&Connection, &mut JoinSet<()>) + Send + 'static,
    ) -> Result<(), StartError> {
        let threads = self
            .threads
            .take()
            .map_or_else(Apart::start, Ok)
            .map_err(StartError::Threads)?;
        let threads = self.threads.insert(threads).handle.clone();
        let start = move |connection: &_, tasks: &mut _| {
            let _entered = threads.enter();
            start(connection, tasks);
        };
        let Some(place) = &self.candidate else {
            start(&self.connection, &mut self.tasks);
            return Ok(());
        };
        let election = Election::new(
            &self.connection,
            Identity {
                user,
                field_manager: lease,
            },
            lease,
            place,
        );
        let mut stop = self.stop.subscribe();
        self.elections.spawn(election.run(start, async move {
            stop.changed().await.unwrap_or_default()
        }));
        Ok(())
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.threads.iter().all(|threads| is_idle(&threads.handle))
    }

    /// Also releases their leases.
    pub(crate) async fn stop(&mut self) {
        self.stop.send_replace(());
        self.tasks.shutdown().await;
        while self.elections.join_next().await.is_some() {}
    }
}
