//! A sealed copy of a cluster, in memory. `check`, `doctor`, `why` and `rehearse` read the source
//! once, and do all their work on this copy.
//!
//! The *source* is the real cluster, or a dump of it. *Sealed* means that the copy opens no
//! connection, not even to a webhook. The copy is *at rest* when its controllers, scheduler and
//! simulated nodes have nothing more to do.

mod kubeconfig;
mod stopwatch;

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::stream::select_all;
use futures_util::{FutureExt, StreamExt};
use itertools::Itertools;
use skeg_client::resources::{DAEMON_SETS, PODS, REPLICA_SETS, SERVICES, STATEFUL_SETS};
use skeg_client::{Connection, Informer};
use skeg_cluster::{Cluster, Companions, Config, Copied, PodLimit, Storage};
use skeg_egress::{Seal, SkippedCall};
use skeg_object::{Str, User, Value};
use skeg_registry::Registry;
use tempfile::NamedTempFile;

pub(crate) use self::stopwatch::Stopwatch;
use crate::caller::Permissions;
use crate::diagnosis::extensions::webhook_names;
use crate::objects::is_terminating;
use crate::operators::Operators;
use crate::report::{Finding, Report, Scope, counted, listed};
use crate::source::{Contents, describe_left_out, prepare};
use crate::upgrade::Upgrade;
use crate::world::{Decoded, World, resources};

/// The controllers that a copy leaves out. They act on the clock or on metrics, and so would start
/// Jobs or delete objects in a copy that nobody has touched.
const TIME_DRIVEN_CONTROLLERS: [&str; 5] = [
    "cronjob",
    "csrcleaner",
    "horizontalpodautoscaling",
    "tokencleaner",
    "ttl-after-finished",
];
/// The admission plugins that refuse a pod if an object of the kind in their name is missing. Each
/// is turned off if the source's objects of that kind could not be read.
const PLUGINS_THAT_NEED_A_KIND: [&str; 2] = ["ServiceAccount", "RuntimeClass"];
/// Resources that change all the time, so the copy can be at rest while they are written.
const CHATTY: [&str; 2] = ["events", "leases"];
/// A copy is not at rest while a retry or a timer is due within this horizon. It is longer than any
/// delay of the simulated nodes and pods.
const HORIZON: Duration = Duration::from_millis(400);
/// The horizon while pods are pending, which is longer than the scheduler's backoff.
const HORIZON_WITH_PENDING_PODS: Duration = Duration::from_millis(1200);
/// The shortest horizon, which covers the first retries of a write that has lost a race.
const MIN_HORIZON: Duration = Duration::from_millis(25);
/// How long a new copy may take to come to rest.
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// Whether anything runs in a copy besides the API server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Motion {
    /// The API server runs alone, so every object stays as the source had it.
    Frozen,
    /// The scheduler, the controllers and simulated nodes run too.
    Running,
    /// They do so on a clock that can be moved forward.
    Skipping,
}

/// A running copy of a cluster, which makes no outbound call.
pub struct Replica {
    /// The cluster that holds the copied objects.
    pub cluster: Cluster,
    /// What was read from the source. Its objects have been moved into the cluster.
    pub(crate) source: Contents,
    /// What stands in the way of an upgrade to the copy's version, if that is newer than the source's.
    pub(crate) upgrade_obstacles: Vec<Finding>,
    scope: Scope,
    /// The kubeconfig of the user who makes the change, unless that is the administrator.
    callers_kubeconfig: Option<NamedTempFile>,
    operators_kubeconfigs: Vec<NamedTempFile>,
    seal: Seal,
    /// The webhook calls that the copy did not make during the change.
    pub(crate) skipped_calls: BTreeSet<SkippedCall>,
    pod_limit: Arc<PodLimit>,
    decoded: Decoded,
    pub(crate) stopwatch: Stopwatch,
}

impl Replica {
    /// Starts a copy of `source`, and returns once it is at rest. `config` says where the copy
    /// listens and keeps its keys.
    pub async fn start(mut source: Contents, mut config: Config, motion: Motion) -> Result<Self> {
        let if_offline = config.release.default_minor.filter(|_| source.is_offline);
        let is_version_chosen = config.release.minor.is_some();
        let own_minor = source.minor;
        let minor = source.choose_minor(config.release.minor.or(if_offline));
        source
            .notes
            .extend(source.note_on_guess(config.release.minor));
        let scope = Scope::of(&source, motion);
        config.release.minor = Some(minor);
        let release = config.release.resolve(minor)?;
        let upgrade = Upgrade::between(own_minor, release)
            .filter(|_| is_version_chosen && !source.is_offline);
        let obstacles = upgrade
            .map(|upgrade| upgrade.obstacles(&source.objects))
            .unwrap_or_default();
        source.gaps.extend(obstacles.gaps);
        let (objects, unseen) = prepare(&mut source, release);
        let seal = Seal::following(followed_webhooks(&source, &objects));
        let lacking = PLUGINS_THAT_NEED_A_KIND
            .iter()
            .filter(|&&kind| unseen.kinds.contains(kind));
        config.admission =
            lacking.fold(config.admission, |plugins, plugin| plugins.without(plugin));
        config.companions.controllers = config
            .companions
            .controllers
            .without(&TIME_DRIVEN_CONTROLLERS);
        config.companions.scheduler = config.companions.scheduler.map(|_| source.profile);
        config.companions.can_skip_time = motion == Motion::Skipping || config.testing.is_some();
        if motion == Motion::Frozen {
            config.companions = Companions::default();
        }
        if matches!(config.storage, Storage::Folder) {
            config.storage = Storage::Memory;
        }
        let pod_limit = Arc::new(PodLimit::for_source_with(objects.len()));
        let caller = source.permissions.as_ref().map(Permissions::caller);
        let operators = source.operators.as_ref().map(Operators::accounts);
        config.copied = Some(Copied {
            version: source.version_to_serve(minor),
            caller: caller.clone(),
            operators: operators.clone(),
            seal: seal.clone(),
            unseen: Arc::new(unseen),
            pod_limit: pod_limit.clone(),
        });
        let pods = objects
            .iter()
            .filter(|object| object.kind() == PODS.kind && !is_terminating(object))
            .map(|pod| pod.uid().to_owned())
            .collect();

        let (cluster, left_out) = Cluster::start_holding(&config, objects).await?;
        source.gaps.extend(describe_left_out(
            left_out,
            std::mem::take(&mut source.origins),
        ));
        kubeconfig::choose_namespace(cluster.kubeconfig(), &source.namespace)?;
        let with_token = |token: String| kubeconfig::with_token(cluster.kubeconfig(), &token);
        let callers_kubeconfig = caller.map(|it| with_token(it.token)).transpose()?;
        let operators = operators.into_iter().flat_map(|it| it.users);
        let operators_kubeconfigs = operators
            .map(|(token, _)| with_token(token))
            .collect::<Result<_, _>>()?;
        let mut replica = Self {
            cluster,
            source,
            upgrade_obstacles: obstacles.findings,
            scope,
            callers_kubeconfig,
            operators_kubeconfigs,
            seal,
            skipped_calls: BTreeSet::new(),
            pod_limit,
            decoded: Decoded::default(),
            stopwatch: Stopwatch::start(),
        };
        if motion != Motion::Frozen {
            replica.come_to_rest(pods).await;
        }
        Ok(replica)
    }

    /// The user who makes the change, unless that is the copy's administrator.
    pub(crate) fn caller(&self) -> Option<&User> {
        Some(&self.source.permissions.as_ref()?.user)
    }

    /// The kubeconfig with which a program makes the change.
    pub(crate) fn callers_kubeconfig(&self) -> &Path {
        let own = self.callers_kubeconfig.as_ref();
        own.map_or(self.cluster.kubeconfig(), NamedTempFile::path)
    }

    /// The kubeconfig with which the operator at `index` runs.
    pub(crate) fn operators_kubeconfig(&self, index: usize) -> &Path {
        self.operators_kubeconfigs[index].path()
    }

    /// Lets the controllers finish what the source had left undone, and notes if that changed the
    /// pods. `copied` holds the UIDs of the source's pods, without those that are terminating.
    async fn come_to_rest(&mut self, copied: HashSet<String>) {
        let pods = self.connection().informer(PODS);
        let rest = async {
            loop {
                let has_terminating = pods.all().iter().any(|pod| pod.is_deleted);
                let horizon = if has_terminating {
                    HORIZON
                } else {
                    MIN_HORIZON
                };
                if self.stays_quiet(horizon).await {
                    break;
                }
            }
        };
        let is_at_rest = tokio::time::timeout(START_TIMEOUT, rest).await.is_ok();
        let (kept, new): (Vec<_>, Vec<_>) = pods
            .all()
            .into_iter()
            .filter(|pod| !pod.is_deleted)
            .partition(|pod| copied.contains(pod.uid.as_str()));
        if !is_at_rest || !new.is_empty() || kept.len() < copied.len() {
            let new = counted(new.len(), "pod");
            let lost = copied.len() - kept.len();
            self.source.notes.push(format!(
                "The source was not at rest: left alone, the copy made {new} and removed {lost}."
            ));
        }
        self.forget_skipped_calls();
    }

    /// Forgets the webhook calls that the copy has skipped so far, as no change has caused them.
    pub(crate) fn forget_skipped_calls(&self) {
        self.seal.take();
    }

    pub(crate) fn registry(&self) -> &Registry {
        self.cluster.registry()
    }

    /// Whether the source is of another version than the copy, and so may have fields and kinds
    /// that the copy does not know.
    pub(crate) fn is_other_version(&self) -> bool {
        self.registry().release().minor().number() != self.source.minor
    }

    pub(crate) fn connection(&self) -> &Connection {
        self.cluster.manager().connection()
    }

    /// Waits until the controllers, the scheduler and the simulated nodes have nothing more to do.
    /// Returns false if `timeout` passed first.
    pub(crate) async fn settle(&mut self, timeout: Duration) -> bool {
        let has_settled = tokio::time::timeout(timeout, self.settled()).await.is_ok();
        if !has_settled {
            self.source.gaps.push(format!(
                "The copy was still changing after {timeout:?}; --timeout gives it longer."
            ));
        }
        has_settled
    }

    /// Like [`Self::settle`], without a timeout.
    pub(crate) async fn settled(&self) {
        self.controllers_settled().await;
        let Some(operators) = &self.source.operators else {
            return;
        };
        loop {
            let before = (self.last_write(), operators.progress());
            tokio::time::sleep(operators.quiet_period).await;
            if (self.last_write(), operators.progress()) == before {
                return;
            }
            self.controllers_settled().await;
        }
    }

    async fn controllers_settled(&self) {
        let pods = self.connection().informer(PODS);
        let workloads = [REPLICA_SETS, STATEFUL_SETS, DAEMON_SETS];
        let workloads = workloads.map(|resource| self.connection().informer(resource));
        let mut changes = select_all(workloads.iter().map(Informer::changes));
        loop {
            let has_pending = pods.all().iter().any(|pod| pod.node().is_empty());
            let horizon = if has_pending {
                HORIZON_WITH_PENDING_PODS
            } else {
                HORIZON
            };
            if !self.stays_quiet(horizon).await {
                continue;
            }
            while let Some(Some(_)) = tokio::task::unconstrained(changes.next()).now_or_never() {}
            if !workloads.iter().any(awaits_availability) {
                return;
            }
            // The requeue for `minReadySeconds` is beyond the horizon, and will change a status.
            changes.next().await;
        }
    }

    /// Waits until the runtime is idle, with no retry or requeue due within `horizon`. Returns
    /// whether it got there without a write. If not, the caller should wait again, as a write may
    /// have started a timer that is due later.
    pub(crate) async fn stays_quiet(&self, horizon: Duration) -> bool {
        let before = self.last_write();
        self.cluster.idle(horizon.max(MIN_HORIZON)).await;
        self.last_write() == before
    }

    /// The revision of the latest write that matters.
    fn last_write(&self) -> Option<u64> {
        resources(self.registry())
            .filter(|resource| !CHATTY.contains(&resource.plural.as_str()))
            .map(|resource| resource.collection().changed_at())
            .max()
    }

    /// Lets `duration` pass at once, and the copy do what has come due. Returns whether that has
    /// changed anything. It takes [`Motion::Skipping`].
    pub(crate) async fn skip_time(&self, duration: Duration) -> bool {
        let before = self.last_write();
        self.stopwatch.add(duration);
        self.cluster.skip_time(duration).await;
        self.cluster.idle(Duration::ZERO).await;
        self.last_write() != before
    }

    /// The copy's objects as they are now, for a diagnosis.
    pub(crate) fn world(&self) -> World {
        World::of(self.registry(), &self.source, &self.decoded)
    }

    /// Records the webhook calls that the copy has skipped since they were last recorded or
    /// forgotten, as caused by the change.
    pub(crate) fn record_skipped_calls(&mut self) {
        self.skipped_calls.extend(self.seal.take());
    }

    /// A report with the copy's notes and gaps (what could not be read or checked), and no findings
    /// yet.
    pub(crate) fn report(&self) -> Report {
        let mut gaps = self.source.gaps.iter().unique().cloned().collect_vec();
        gaps.extend(self.skipped_calls.iter().filter_map(gap_of));
        if let Some(permissions) = &self.source.permissions {
            gaps.extend(permissions.gaps());
        }
        let curtailed = self.pod_limit.curtailed();
        if !curtailed.is_empty() {
            let max = self.pod_limit.max_pods();
            gaps.push(format!(
                "The copy holds {max} pods, and fewer large ones, so not all those of {} were \
                 tried.",
                listed(curtailed)
            ));
        }
        Report {
            gaps,
            notes: self.source.notes.clone(),
            scope: self.scope.clone(),
            ..Report::default()
        }
    }

    /// What the user of a copy that keeps running should know.
    pub fn remarks(&self) -> impl Iterator<Item = String> {
        self.source
            .gaps
            .iter()
            .chain(&self.source.notes)
            .map(|remark| skeg_object::printable(remark).into_owned())
    }
}

/// The webhooks that are down in the copy while none of their pods is ready. That takes the
/// source's pods and Services. A webhook that comes with the change is not among them, as no
/// program would answer it anyway.
fn followed_webhooks(source: &Contents, objects: &[Value]) -> BTreeSet<Str> {
    let is_unseen = |resource: &&skeg_client::Resource| source.unseen.contains(&resource.kind);
    if [PODS, SERVICES].iter().any(is_unseen) {
        return BTreeSet::new();
    }
    let names = objects.iter().flat_map(webhook_names);
    names.map(Str::from).collect()
}

fn gap_of(call: &SkippedCall) -> Option<String> {
    match call {
        SkippedCall::Admission(name) => Some(format!(
            "The webhook {name} was skipped; the source would call it."
        )),
        SkippedCall::Conversion(kind) => Some(format!(
            "A request failed, as it needs the conversion webhook of {kind}."
        )),
        // The source would have refused that request too.
        SkippedCall::Outage(_) => None,
    }
}

/// Whether a workload has a pod that is ready, but not yet for its `minReadySeconds`.
fn awaits_availability(workloads: &Informer) -> bool {
    let is_waiting = |workload: Value| {
        // A DaemonSet has other names for these counts than the other kinds.
        let status = &workload["status"];
        let count = |name: &str, alias: &str| {
            status[name]
                .as_int()
                .or(status[alias].as_int())
                .unwrap_or(0)
        };
        count("readyReplicas", "numberReady") > count("availableReplicas", "numberAvailable")
    };
    let mut workloads = workloads.all().into_iter();
    workloads.any(|entry| entry.mentions("minReadySeconds") && is_waiting(entry.tree()))
}
