//! Simulated nodes, with their pods, volumes and load balancers. It is an ordinary client, so it
//! can drive any cluster.

mod annotations;
mod balancers;
mod fleet;
mod nodes;
mod pods;
mod pool;
mod volumes;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use skeg_client::resources::NODES;
use skeg_client::{Client, Connection, Identity, Informer, Resource, Result};
use skeg_kinds::simulation::Unseen;
use skeg_object::User;
use skeg_runtime::{EventRecorder, Manager};
use tokio::task::JoinSet;

use self::fleet::Fleet;

const FIELD_MANAGER: &str = "skeg-simulator";

/// Clones are cheap.
#[derive(Clone)]
pub struct Simulator {
    connection: Connection,
    client: Client,
    fleet: Arc<Fleet>,
    heartbeat: Duration,
    /// Set in a copy of a cluster.
    unseen: Option<Arc<Unseen>>,
}

impl Simulator {
    /// `grace_period` is how long the cluster lets a node be silent.
    pub fn new(connection: &Connection, grace_period: Duration) -> Self {
        let user = User::new(
            "system:skeg-simulator",
            &["system:masters", "system:authenticated"],
        );
        Self {
            connection: connection.clone(),
            client: connection.client(Identity {
                user,
                field_manager: FIELD_MANAGER,
            }),
            fleet: Arc::new(Fleet::new(connection.informer(NODES))),
            heartbeat: (grace_period / 3).max(Duration::from_millis(100)),
            unseen: None,
        }
    }

    pub fn user(&self) -> &User {
        self.client.user()
    }

    /// In a copy of a cluster, it also stands in for every provisioner of volumes.
    pub fn in_copy(self, unseen: Option<Arc<Unseen>>) -> Self {
        Self { unseen, ..self }
    }

    fn cannot_see(&self, resource: &Resource) -> bool {
        self.unseen
            .as_ref()
            .is_some_and(|unseen| unseen.kinds.contains(&resource.kind))
    }

    /// Creates those of `node-1` to `node-COUNT` that do not exist, and the storage class that goes
    /// with them.
    pub async fn add_nodes(&self, count: u16) -> Result<()> {
        self.fleet.count().await;
        let is_reserved = self.fleet.runs_real_pods() || self.fleet.has_reserved();
        let names = (1..=count).map(|number| format!("node-{number}"));
        let missing: Vec<_> = names
            .filter(|name| self.fleet.nodes.find("", name).is_none())
            .collect();
        for batch in missing.chunks(64) {
            let outcomes = join_all(
                batch
                    .iter()
                    .map(|name| self.client.create(NODES, nodes::new(name, is_reserved))),
            )
            .await;
            // Another replica may be creating them too.
            outcomes
                .into_iter()
                .filter_map(Result::err)
                .find(|error| error.code != 409)
                .map_or(Ok(()), Err)?;
        }
        volumes::install_class(self).await
    }

    /// Each part is a task, and runs until that is dropped.
    pub fn start(&self, manager: &Manager, tasks: &mut JoinSet<()>) {
        self.spawn(manager, tasks, "simulated-nodes", nodes::report);
        self.spawn(manager, tasks, "simulated-leases", nodes::renew_leases);
        self.spawn(manager, tasks, "simulated-pods", pods::run);
        self.spawn(
            manager,
            tasks,
            "simulated-storage-class",
            volumes::keep_class,
        );
        self.spawn(
            manager,
            tasks,
            "simulated-default-class",
            volumes::give_up_default,
        );
        self.spawn(manager, tasks, "simulated-provisioner", volumes::provision);
        self.spawn(manager, tasks, "simulated-reclaimer", volumes::reclaim);
        self.spawn(manager, tasks, "simulated-load-balancers", balancers::run);
    }

    fn spawn<Part>(
        &self,
        manager: &Manager,
        tasks: &mut JoinSet<()>,
        name: &'static str,
        run: fn(Self) -> Part,
    ) where
        Part: Future<Output = ()> + Send + 'static,
    {
        let simulator = self.clone();
        manager.spawn(tasks, name, move || run(simulator.clone()));
    }

    fn informer(&self, resource: &Resource) -> Informer {
        self.connection.informer(resource)
    }

    fn recorder(&self, component: &str) -> EventRecorder {
        EventRecorder::new(self.client.clone(), component, "")
    }
}
