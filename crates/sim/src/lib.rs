//! Simulated nodes, with their pods, volumes and load balancers.
//!
//! The [`Simulator`] plays the parts that need real machines: the kubelet (`nodes` and `pods`), a
//! CSI driver (`volumes`) and a cloud's load balancer controller (`load_balancers`). Each part is a
//! controller on `skeg_runtime` and an ordinary client, so it can drive any cluster.

#![warn(missing_docs)]

mod annotations;
mod fleet;
mod load_balancers;
mod nodes;
mod pods;
mod pool;
mod storage_class;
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
const CONCURRENT_CREATES: usize = 64;

/// Simulates each node that has the annotation `sim.skeg.dev/node`. Clones are cheap.
#[derive(Clone)]
pub struct Simulator {
    connection: Connection,
    client: Client,
    fleet: Arc<Fleet>,
    /// How often a node renews its Lease.
    heartbeat: Duration,
    /// If the cluster is a copy of another, what could not be read from that one.
    unseen: Option<Arc<Unseen>>,
}

impl Simulator {
    /// `grace_period` is how long the cluster lets a node go without a heartbeat.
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

    /// The user as whom the simulator writes.
    pub fn user(&self) -> &User {
        self.client.user()
    }

    /// Says that the cluster is a copy, if `unseen` is set. The simulator then also stands in for
    /// every provisioner of volumes.
    pub fn in_copy(self, unseen: Option<Arc<Unseen>>) -> Self {
        Self { unseen, ..self }
    }

    fn is_in_copy(&self) -> bool {
        self.unseen.is_some()
    }

    /// Whether the cluster is a sealed copy of another, whose objects of this resource could not be
    /// read.
    fn cannot_see(&self, resource: &Resource) -> bool {
        self.unseen
            .as_ref()
            .is_some_and(|unseen| unseen.kinds.contains(&resource.kind))
    }

    /// Creates those of `node-1` to `node-COUNT` that do not exist, and the StorageClass for
    /// simulated volumes.
    pub async fn add_nodes(&self, count: u16) -> Result<()> {
        self.fleet.read_all().await;
        let is_reserved = self.fleet.runs_real_pods() || self.fleet.has_reserved();
        let names = (1..=count).map(|number| format!("node-{number}"));
        let missing: Vec<_> = names
            .filter(|name| self.fleet.nodes.find("", name).is_none())
            .collect();
        for batch in missing.chunks(CONCURRENT_CREATES) {
            let creations = batch.iter().map(|name| {
                self.client.create(
                    NODES,
                    nodes::new(name, is_reserved, self.connection.release()),
                )
            });
            for outcome in join_all(creations).await {
                // Another replica may be creating the same nodes.
                if let Err(error) = outcome
                    && error.code != 409
                {
                    return Err(error);
                }
            }
        }
        storage_class::install(self).await
    }

    /// Spawns a task for each part into `tasks`. They run until they are dropped.
    pub fn start(&self, manager: &Manager, tasks: &mut JoinSet<()>) {
        let mut parts = Parts {
            simulator: self,
            manager,
            tasks,
        };
        parts.spawn("simulated-nodes", nodes::report);
        parts.spawn("simulated-leases", nodes::renew_leases);
        parts.spawn("simulated-pods", pods::run);
        parts.spawn(
            "simulated-storage-class",
            storage_class::install_with_first_node,
        );
        parts.spawn("simulated-default-class", storage_class::give_up_default);
        parts.spawn("simulated-provisioner", volumes::provision);
        parts.spawn("simulated-reclaimer", volumes::reclaim);
        parts.spawn("simulated-load-balancers", load_balancers::run);
    }

    fn informer(&self, resource: &Resource) -> Informer {
        self.connection.informer(resource)
    }

    fn recorder(&self, component: &str) -> EventRecorder {
        EventRecorder::new(self.client.clone(), component, "")
    }
}

/// Spawns the parts of one simulator.
struct Parts<'a> {
    simulator: &'a Simulator,
    manager: &'a Manager,
    tasks: &'a mut JoinSet<()>,
}

impl Parts<'_> {
    fn spawn<Part>(&mut self, name: &'static str, run: fn(Simulator) -> Part)
    where
        Part: Future<Output = ()> + Send + 'static,
    {
        let simulator = self.simulator.clone();
        self.manager
            .spawn(self.tasks, name, move || run(simulator.clone()));
    }
}
