//! The control API of a throwaway cluster: checkpoints, resets, forks, faults and the clock.
//!
//! `docs/reference/control-api.md` describes the routes. The server has made sure that the caller is
//! an administrator.

mod clock;
mod forks;
mod test_user;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::Method;
use parking_lot::Mutex;
use skeg_egress::LocalServices;
use skeg_object::{Status, Value, json, names, value};
use skeg_registry::{Encoded, Registry};
use skeg_testkit::{FaultLog, Faults, RbacReport, Rule};

use self::forks::Forks;
pub(crate) use self::forks::Inheritance;
pub(crate) use self::test_user::{test_user, write_kubeconfig};
use crate::Config;
use crate::companions::{MovableClock, Running, Tasks};

pub(crate) type Checkpoint = skeg_store::Checkpoint<Encoded>;

const MAX_CHECKPOINTS: usize = 1000;

/// What a throwaway cluster shares with its forks.
#[derive(Clone)]
pub struct Testing {
    /// The seed of `--faults`.
    pub seed: Option<u64>,
    /// The faults that have been injected.
    pub fault_log: Arc<FaultLog>,
    /// The record for `--rbac-report`.
    pub rbac_report: Option<Arc<RbacReport>>,
    /// The bearer token of the user who gets no faults.
    pub(crate) token: String,
    /// Set for a fork.
    pub(crate) inheritance: Option<Inheritance>,
}

impl Default for Testing {
    fn default() -> Self {
        Self {
            seed: None,
            fault_log: Arc::default(),
            rbac_report: None,
            token: uuid::Uuid::new_v4().to_string(),
            inheritance: None,
        }
    }
}

/// Answers the control API of one cluster.
pub(crate) struct Controls {
    /// The cluster's own, from which that of a fork is made.
    config: Config,
    testing: Testing,
    registry: Arc<Registry>,
    local_services: LocalServices,
    pub faults: Arc<Faults>,
    /// The tasks of the controllers, the scheduler and the simulated nodes.
    companions: Tasks,
    /// `None` if no controller, scheduler or simulated node runs.
    clock: Option<MovableClock>,
    /// Only one request moves the clock at a time.
    moving_clock: tokio::sync::Mutex<()>,
    checkpoints: Mutex<BTreeMap<String, Arc<Checkpoint>>>,
    forks: Forks,
}

impl Controls {
    /// Returns `None` unless the cluster is a throwaway one.
    pub(crate) fn new(
        config: &Config,
        registry: &Arc<Registry>,
        local_services: &LocalServices,
        companions: &Running,
    ) -> Option<Self> {
        let testing = config.testing.clone()?;
        let inherited = testing
            .inheritance
            .as_ref()
            .map(|it| it.checkpoints.clone());
        Some(Self {
            config: config.clone(),
            registry: registry.clone(),
            local_services: local_services.clone(),
            faults: Arc::new(Faults::new(testing.seed, testing.fault_log.clone())),
            companions: companions.tasks.clone(),
            clock: companions.clock(),
            moving_clock: tokio::sync::Mutex::default(),
            checkpoints: Mutex::new(inherited.unwrap_or_default()),
            forks: Forks::default(),
            testing,
        })
    }

    /// Call this before the cluster stops.
    pub(crate) async fn close(&self) {
        self.forks.stop_all().await;
        if let Some(report) = &self.testing.rbac_report {
            report.note_roles(self.registry.store());
        }
    }

    async fn route(&self, method: &Method, path: &str, body: Value) -> Result<Value, Status> {
        let segments: Vec<_> = path.split('/').collect();
        match (method.as_str(), &segments[..]) {
            ("PUT", ["checkpoints", name]) => self.take_checkpoint(name),
            ("POST", ["checkpoints", name, "reset"]) => self.reset(name).await,
            ("POST", ["checkpoints", name, "fork"]) => self.fork(self.checkpoint(name)?).await,
            ("POST", ["fork"]) => {
                self.fork(Arc::new(self.registry.store().checkpoint()))
                    .await
            }
            ("POST", ["stop"]) => self.stop_fork(),
            ("POST", ["clock"]) => self.advance_clock(&body).await,
            ("POST", ["faults"]) => self.add_fault(&body),
            ("GET", ["faults"]) => Ok(self.describe_faults()),
            ("DELETE", ["faults"]) => {
                self.faults.clear();
                Ok(self.describe_faults())
            }
            _ => {
                let why = format!("the control API has no route {method} /skeg/v1/{path}");
                Err(Status::new(404, "NotFound", why))
            }
        }
    }

    fn take_checkpoint(&self, name: &str) -> Result<Value, Status> {
        names::config_key(name).map_err(|why| {
            Status::bad_request(format_args!("the name {name:?} is refused: {why}"))
        })?;
        let mut checkpoints = self.checkpoints.lock();
        if checkpoints.len() >= MAX_CHECKPOINTS && !checkpoints.contains_key(name) {
            let why = format!("a cluster holds at most {MAX_CHECKPOINTS} checkpoints");
            return Err(Status::bad_request(why));
        }
        let checkpoint = self.registry.store().checkpoint();
        let answer = value!({"resourceVersion": (checkpoint.revision().to_string())});
        checkpoints.insert(name.to_owned(), Arc::new(checkpoint));
        Ok(answer)
    }

    fn checkpoint(&self, name: &str) -> Result<Arc<Checkpoint>, Status> {
        let found = self.checkpoints.lock().get(name).cloned();
        found.ok_or_else(|| {
            Status::new(
                404,
                "NotFound",
                format_args!("there is no checkpoint {name:?}"),
            )
        })
    }

    async fn reset(&self, name: &str) -> Result<Value, Status> {
        let checkpoint = self.checkpoint(name)?;
        // The controllers start anew. Otherwise a write that one has under way would land after the
        // reset, and they would remember what has been undone, such as an owner's deletion.
        let stopped = self.companions.stop_for_now().await;
        let writes = self.registry.bypass_reset(checkpoint).await?;
        drop(stopped);
        self.faults.clear();
        let revision = self.registry.store().revision().to_string();
        Ok(value!({"writes": (writes as i64), "resourceVersion": revision}))
    }

    fn add_fault(&self, rule: &Value) -> Result<Value, Status> {
        // Read straight from the text, an error would name a line and column that nobody wrote.
        let rule: Rule = serde_json::from_slice(&json::to_vec(rule))
            .and_then(serde_json::from_value)
            .map_err(Status::bad_request)?;
        let groups = self.registry.catalog().groups();
        let versions = groups.iter().flat_map(|group| &group.versions);
        let mut served = versions.flat_map(|(_, resources)| resources);
        if !served.any(|resource| rule.is_for(resource)) {
            let why = "the cluster serves no such resource; give its plural name, such as \
                       deployments, deployments.apps or pods/status, and a namespace only if it has one";
            return Err(Status::bad_request(why));
        }
        self.faults.add(rule).map_err(Status::bad_request)?;
        Ok(self.describe_faults())
    }

    fn describe_faults(&self) -> Value {
        value!({"pending": (self.faults.pending() as i64)})
    }
}

impl skeg_server::Control for Controls {
    fn perform<'a>(
        &'a self,
        method: &'a Method,
        path: &'a str,
        body: Value,
    ) -> BoxFuture<'a, Result<Value, Status>> {
        Box::pin(self.route(method, path, body))
    }
}
