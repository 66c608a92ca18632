//! The faults that a run injects, and the seeded plan that picks their order, targets and lengths.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use rustix::process::Signal;
use serde_json::json;
use skeg_testbed::client::JSON;
use skeg_testbed::process::eventually;
use tokio::time::sleep;

use super::cluster::Cluster;
use super::history::Recorder;
use super::network::Party::{self, Member, Replica, Watchers, Writers};
use super::{Bug, Options};

/// A kind of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    KillReplica,
    PauseReplica,
    CutOffClients,
    /// History is compacted away while the watchers, or a replica, are cut off.
    Compact,
    KillMember,
    /// All etcd members are killed at once.
    KillEtcd,
    PauseMember,
    /// An etcd member is cut off from its peers, but not from the replicas.
    CutOffMember,
    /// A replica is cut off from one etcd member or from all, but not from its clients.
    CutOffReplica,
    /// A replica's requests reach etcd, but no response comes back.
    LoseAnswers,
}

use Fault::*;

/// The faults that apply to both backends. One that is listed twice occurs twice as often.
const ANYWHERE: [Fault; 5] = [
    KillReplica,
    KillReplica,
    PauseReplica,
    CutOffClients,
    Compact,
];
const ON_ETCD: [Fault; 6] = [
    KillMember,
    KillEtcd,
    PauseMember,
    CutOffMember,
    CutOffReplica,
    LoseAnswers,
];

pub(super) struct Plan {
    random: Rng,
    kinds: Vec<Fault>,
    /// The shuffled faults that are still to come in this round. Each kind occurs before the next
    /// round starts, so that even a short run has them all.
    shuffled: Vec<Fault>,
    left: usize,
}

impl Plan {
    pub(super) fn new(options: &Options, has_etcd: bool) -> Self {
        let mut kinds = ANYWHERE.to_vec();
        if has_etcd {
            kinds.extend(ON_ETCD);
        }
        Self {
            random: Rng::with_seed(options.seed),
            kinds,
            shuffled: Vec::new(),
            left: options.faults,
        }
    }

    /// Injects one fault or two overlapping ones, and then repairs them. Returns which they were,
    /// or `None` when the plan is finished.
    pub(super) async fn inject_next(
        &mut self,
        cluster: &mut Cluster,
        recorder: &Recorder,
    ) -> Result<Option<Vec<Fault>>> {
        for process in cluster.replicas.iter_mut().chain(&mut cluster.members) {
            process.ensure_running()?;
        }
        let mut faults = Vec::new();
        while self.left > 0 && self.wants_another(faults.len()) {
            if self.shuffled.is_empty() {
                self.shuffled.clone_from(&self.kinds);
                self.random.shuffle(&mut self.shuffled);
            }
            // Compaction needs a working server, so it is never the second fault.
            let Some(fault) = self
                .shuffled
                .pop_if(|fault| faults.is_empty() || *fault != Compact)
            else {
                break;
            };
            self.inject(fault, cluster, recorder)
                .await
                .with_context(|| format!("during {fault:?}"))?;
            let milliseconds = match self.random.u8(..4) {
                _ if cluster.members.is_empty() => 0..600,
                // Long enough for a replica to give up on its etcd member and on its pending
                // requests.
                0 => 4000..11_000,
                _ => 0..2000,
            };
            sleep(Duration::from_millis(self.random.u64(milliseconds))).await;
            faults.push(fault);
            self.left -= 1;
        }
        for process in cluster.members.iter_mut().chain(&mut cluster.replicas) {
            process.revive()?;
        }
        let delivers = self.random.bool() && !faults.contains(&Compact);
        cluster.network.heal(delivers).await;
        if faults.is_empty() {
            return Ok(None);
        }
        Ok(Some(faults))
    }

    /// Whether to add a fault to those that are in effect. A second one follows one time in three.
    fn wants_another(&mut self, in_effect: usize) -> bool {
        match in_effect {
            0 => true,
            1 => self.random.u8(..3) == 0,
            _ => false,
        }
    }

    async fn inject(
        &mut self,
        fault: Fault,
        cluster: &mut Cluster,
        recorder: &Recorder,
    ) -> Result<()> {
        let target = self.random.usize(..cluster.replicas.len());
        let members: Vec<_> = (0..cluster.members.len()).map(Member).collect();
        let cut = |one: Party, others: &[Party]| {
            cluster.network.hold(
                others
                    .iter()
                    .flat_map(|&other| [(one, other), (other, one)]),
            );
        };
        match fault {
            KillReplica if recorder.bug == Some(Bug::LostWrites) => {
                kill_and_forget(cluster).await?
            }
            KillReplica => cluster.replicas[target].kill()?,
            PauseReplica => cluster.replicas[target].signal(Signal::STOP)?,
            KillMember => cluster.members[target].kill()?,
            KillEtcd => {
                for member in &mut cluster.members {
                    member.kill()?;
                }
            }
            PauseMember => cluster.members[target].signal(Signal::STOP)?,
            CutOffClients if self.random.bool() => cut(Replica(target), &[Watchers]),
            CutOffClients => cut(Replica(target), &[Watchers, Writers]),
            CutOffMember => {
                ensure!(
                    cluster.network.knows_peers(),
                    "the proxies cannot tell the members apart"
                );
                cut(Member(target), &members);
            }
            CutOffReplica if self.random.bool() => cut(Replica(target), &[Member(target)]),
            CutOffReplica => cut(Replica(target), &members),
            LoseAnswers => cluster
                .network
                .hold(members.iter().map(|&member| (member, Replica(target)))),
            Compact if members.is_empty() => {
                cut(Replica(target), &[Watchers]);
                overflow_history(cluster).await?;
            }
            Compact => {
                cut(Replica(target), &members);
                sleep(Duration::from_millis(500)).await;
                let revision = recorder.last_revision().to_string();
                let arguments = ["compact", "--physical", &revision];
                let compact = async || match cluster.etcdctl(&arguments).await {
                    Err(error) if !error.to_string().contains("has been compacted") => Err(error),
                    _ => Ok(()),
                };
                eventually(compact).await?;
            }
        }
        Ok(())
    }
}

/// Overwrites more bytes than the embedded store keeps in its watch history.
async fn overflow_history(cluster: &Cluster) -> Result<()> {
    let address = cluster.direct_address();
    let collection = "/api/v1/namespaces/kube-public/configmaps";
    let client = eventually(async || address.open().await).await?;
    let path = &format!("{collection}/ballast");
    if client.get(path, JSON).await.is_err() {
        let ballast =
            json!({"metadata": {"name": "ballast"}, "data": {"filler": "x".repeat(1_000_000)}});
        client.create(collection, ballast.to_string()).await?;
    }
    for round in 0..35 {
        let patch = json!({"data": {"round": round.to_string()}});
        client.patch(path, patch.to_string()).await?;
    }
    Ok(())
}

/// Plants [`Bug::LostWrites`]: kills the server, and puts back a slightly older copy of its data
/// file.
async fn kill_and_forget(cluster: &mut Cluster) -> Result<()> {
    let file = cluster.path("replica-0/store.redb");
    cluster.replicas[0].signal(Signal::STOP)?;
    sleep(Duration::from_millis(100)).await;
    let earlier = fs::read(&file)?;
    cluster.replicas[0].revive()?;
    sleep(Duration::from_millis(300)).await;
    cluster.replicas[0].kill()?;
    Ok(fs::write(file, earlier)?)
}
