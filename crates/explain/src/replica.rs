//! A sealed copy of a cluster, in memory.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use skeg_client::resources::{DAEMON_SETS, PODS, REPLICA_SETS, STATEFUL_SETS};
use skeg_client::{Connection, Resource};
use skeg_cluster::{Cluster, Companions, Config, Copied, PodLimit, Storage};
use skeg_egress::{Seal, Withheld};
use skeg_registry::Registry;
use skeg_schema::yaml;

use crate::report::{Report, counted, listed};
use crate::source::{Contents, describe_left_out, prepare};
use crate::world::{Decoded, World, resources};

/// They act on the clock or on metrics, and so would start jobs or delete things in a copy that
/// nobody has touched.
const RESTLESS: [&str; 5] = [
    "cronjob",
    "csrcleaner",
    "horizontalpodautoscaling",
    "tokencleaner",
    "ttl-after-finished",
];
/// The admission plugins that refuse a pod for want of an object of the kind that they are named
/// after.
const DEMANDING: [&str; 2] = ["ServiceAccount", "RuntimeClass"];
/// Their objects change all the time.
const CHATTY: [&str; 2] = ["events", "leases"];
/// Longer than any wait of the simulator, and than the scheduler's backoff if there are pods that
/// it could concern.
const QUIET: Duration = Duration::from_millis(400);
const QUIET_WITH_PENDING: Duration = Duration::from_millis(1200);
const GLANCE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Motion {
    /// The API server alone: every object stays as the source had it.
    Frozen,
    /// With the scheduler, the controllers and simulated nodes.
    Running,
}

pub struct Replica {
    pub cluster: Cluster,
    /// Without its objects.
    pub(crate) source: Contents,
    pub(crate) notes: Vec<String>,
    seal: Seal,
    pod_limit: Arc<PodLimit>,
    decoded: Decoded,
}

impl Replica {
    /// `config` says where it listens and keeps its keys. It returns once the copy is at rest.
    pub async fn start(mut source: Contents, mut config: Config, motion: Motion) -> Result<Self> {
        let (objects, unseen) = prepare(&mut source);
        let seal = Seal::default();
        let lacking = DEMANDING
            .iter()
            .filter(|&&kind| unseen.kinds.contains(kind));
        config.admission =
            lacking.fold(config.admission, |plugins, plugin| plugins.without(plugin));
        config.companions.controllers = config.companions.controllers.without(&RESTLESS);
        config.companions.scheduler = config.companions.scheduler.map(|_| source.profile);
        if motion == Motion::Frozen {
            config.companions = Companions::default();
        }
        if matches!(config.storage, Storage::Folder) {
            config.storage = Storage::Memory;
        }
        let pod_limit = Arc::new(PodLimit::for_source_with(objects.len()));
        config.copied = Some(Copied {
            seal: seal.clone(),
            unseen: Arc::new(unseen),
            pod_limit: pod_limit.clone(),
        });
        let pods = objects
            .iter()
            .filter(|object| object.kind() == PODS.kind)
            .map(|pod| pod.uid().to_owned())
            .collect();

        let (cluster, left_out) = Cluster::start_holding(&config, objects).await?;
        source.gaps.extend(describe_left_out(
            left_out,
            std::mem::take(&mut source.origins),
        ));
        let mut replica = Self {
            cluster,
            source,
            notes: Vec::new(),
            seal,
            pod_limit,
            decoded: Decoded::default(),
        };
        replica.choose_namespace()?;
        if motion == Motion::Running {
            replica.come_to_rest(pods).await;
        }
        Ok(replica)
    }

    fn choose_namespace(&self) -> Result<()> {
        let mut kubeconfig = yaml::parse(&std::fs::read(self.cluster.kubeconfig())?)?;
        for entry in kubeconfig
            .entry("contexts")
            .as_list_mut()
            .into_iter()
            .flatten()
        {
            entry
                .entry("context")
                .set("namespace", self.source.namespace.as_str());
        }
        Ok(std::fs::write(
            self.cluster.kubeconfig(),
            yaml::to_vec(&kubeconfig),
        )?)
    }

    /// `copied` are the uids of the source's pods.
    async fn come_to_rest(&mut self, copied: std::collections::HashSet<String>) {
        const PATIENCE: Duration = Duration::from_secs(60);
        let pods = self.connection().informer(PODS);
        let time = || {
            if pods.all().iter().any(|pod| pod.is_deleted) {
                QUIET
            } else {
                GLANCE
            }
        };
        let is_at_rest =
            tokio::time::timeout(PATIENCE, async { while !self.stays_quiet(time()).await {} })
                .await
                .is_ok();
        let (kept, new): (Vec<_>, Vec<_>) = pods
            .all()
            .into_iter()
            .partition(|pod| copied.contains(pod.uid.as_str()));
        if !is_at_rest || !new.is_empty() || kept.len() < copied.len() {
            let new = counted(new.len(), "pod");
            let lost = copied.len() - kept.len();
            self.notes.push(format!(
                "The source was not at rest: left alone, the copy made {new} and removed {lost}."
            ));
        }
        self.seal.take();
    }

    pub(crate) fn registry(&self) -> &Registry {
        self.cluster.registry()
    }

    fn connection(&self) -> Connection {
        Connection::local(self.cluster.registry().clone())
    }

    /// Waits until the controllers, the scheduler and the simulated nodes have nothing more to do,
    /// or for `patience`. Gives whether that was enough.
    pub(crate) async fn settle(&mut self, patience: Duration) -> bool {
        let pods = self.connection().informer(PODS);
        let settled = async {
            loop {
                let has_pending = pods.all().iter().any(|pod| pod.node().is_empty());
                let is_quiet = self
                    .stays_quiet(if has_pending {
                        QUIET_WITH_PENDING
                    } else {
                        QUIET
                    })
                    .await;
                if is_quiet
                    && ![REPLICA_SETS, STATEFUL_SETS, DAEMON_SETS]
                        .iter()
                        .any(|it| self.awaits_availability(it))
                {
                    break;
                }
            }
        };
        let has_settled = tokio::time::timeout(patience, settled).await.is_ok();
        let gap =
            format!("The copy was still changing after {patience:?}; --timeout gives it longer.");
        self.source.gaps.extend((!has_settled).then_some(gap));
        has_settled
    }

    /// Whether some pod is ready, and has yet to be so for its owner's `minReadySeconds`.
    fn awaits_availability(&self, resource: &Resource) -> bool {
        let owners = self
            .connection()
            .informer(resource)
            .all()
            .into_iter()
            .filter(|it| it.mentions("minReadySeconds"));
        owners.map(|owner| owner.tree()).any(|owner| {
            let count = |fields: [&str; 2]| {
                fields
                    .iter()
                    .find_map(|&field| owner["status"][field].as_int())
                    .unwrap_or(0)
            };
            count(["readyReplicas", "numberReady"])
                > count(["availableReplicas", "numberAvailable"])
        })
    }

    /// Whether nothing is written for so long, and until no task has work. Time alone would mislead
    /// on a busy machine.
    pub(crate) async fn stays_quiet(&self, time: Duration) -> bool {
        let last_write = || {
            resources(self.registry())
                .filter(|it| !CHATTY.contains(&it.plural.as_str()))
                .map(|it| it.collection().changed_at())
                .max()
        };
        let before = last_write();
        tokio::time::sleep(time).await;
        // This runs outside the workers, and a timer of theirs would wake one just when it looks.
        let has_become_idle = (0..50).any(|_| {
            std::thread::sleep(GLANCE);
            self.cluster.is_idle()
        });
        has_become_idle && last_write() == before
    }

    pub(crate) fn world(&self) -> World {
        World::of(self.registry(), &self.source, &self.decoded)
    }

    /// The calls that the copy has not made since it came to rest, or since this was last asked.
    pub(crate) fn withheld(&mut self) -> Vec<Withheld> {
        let calls = Vec::from_iter(self.seal.take());
        for call in &calls {
            match call {
                Withheld::Admission(name) => self.notes.push(format!(
                    "The webhook {name} was skipped; the source would call it."
                )),
                Withheld::Conversion(kind) => self.source.gaps.push(format!(
                    "A request failed, as it needs the conversion webhook of {kind}."
                )),
            }
        }
        calls
    }

    /// One without findings.
    pub(crate) fn report(&self) -> Report {
        let mut gaps = self.source.gaps.clone();
        let curtailed = self.pod_limit.curtailed();
        if !curtailed.is_empty() {
            let max = self.pod_limit.max_pods();
            gaps.push(format!(
                "The copy holds {max} pods, so not all those of {} were tried.",
                listed(curtailed)
            ));
        }
        Report {
            gaps,
            notes: self.notes.clone(),
            ..Report::default()
        }
    }

    /// What the user of a copy that keeps running should know.
    pub fn remarks(&self) -> impl Iterator<Item = String> {
        self.source
            .gaps
            .iter()
            .chain(&self.notes)
            .map(|remark| skeg_object::printable(remark).into_owned())
    }
}
