//! The `leadership` suite. On one etcd, leadership passes from upstream's controller manager and
//! scheduler to Skeg, then between two Skeg replicas, and then back to upstream.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde_json::{Value, json};
use skeg_testbed::client::Client;
use skeg_testbed::ports::free_ports;
use skeg_testbed::process::{Process, eventually};
use skeg_testbed::server::{Program, Server, share_keys};
use tempfile::TempDir;

use super::controllers::Component;
use super::transcript::{self, Shell, Test};
use super::{Report, Setting};

const LEASES: [&str; 2] = ["kube-controller-manager", "kube-scheduler"];
const MANAGER_FLAGS: &[&str] = &[
    "--use-service-account-credentials",
    "--allocate-node-cidrs",
    "--cluster-cidr=10.128.0.0/10",
];
/// The namespace of the probe pods, which show that some process is leading.
const PROBES: &str = "default";

struct Replica {
    process: Process,
    /// The prefix of the `holderIdentity` in this replica's Leases.
    identity_prefix: String,
}

struct Cluster {
    client: Client,
    shell: Shell,
    reconcile: Test,
}

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let skeg = setting.skeg().await?;
    let folder = TempDir::with_prefix("skeg-leadership-")?;
    let upstream = Server::start(&Program::Upstream).await?;
    let start =
        |name, flags| Component::start(name, flags, &setting.clients, &upstream, folder.path());
    let start_components =
        || anyhow::Ok([start(LEASES[0], MANAGER_FLAGS)?, start(LEASES[1], &[])?]);
    let components = start_components()?;

    let [roll_out, reconcile] = transcript::load("leadership.txt")?
        .try_into()
        .ok()
        .context("it needs two sessions")?;
    let shell = Shell::new(&upstream, &setting.clients, "helm")?;
    let cluster = Cluster {
        client: upstream.connect().await?,
        shell,
        reconcile,
    };
    let first = eventually(async || cluster.holders().await)
        .await
        .context("upstream does not lead")?;
    let mut replicas = Vec::new();
    for number in 0..2 {
        replicas.push(Replica::start(&skeg, &upstream, folder.path(), number).await?);
    }
    let undisturbed = async {
        cluster.probe().await?;
        cluster.shell.play(&roll_out).await?;
        ensure!(
            cluster.holders().await? == first,
            "a lease has changed hands"
        );
        Ok(())
    };
    report
        .test(
            "leadership: two replicas stand by while upstream leads",
            undisturbed,
        )
        .await;

    let kill = || {
        drop(components);
        Ok(())
    };
    cluster
        .hand_over("upstream is killed", kill, report)
        .await?;
    report
        .test(
            "leadership: Skeg rolls out workloads of its own",
            cluster.shell.play(&roll_out),
        )
        .await;

    let holder = cluster.holders().await?.remove(0);
    let leader = replicas
        .iter()
        .position(|replica| holder.starts_with(&replica.identity_prefix))
        .context("no replica leads")?;
    let mut leader = replicas.remove(leader);
    cluster
        .hand_over(
            "the leading replica is killed",
            || leader.process.kill(),
            report,
        )
        .await?;

    let _components = start_components()?;
    let last = &mut replicas[0].process;
    let mut simulate = Command::new(&skeg);
    let mut _simulator = None;
    simulate
        .args(["simulate", "--nodes", "2", "--kubeconfig"])
        .arg(upstream.kubeconfig());
    let stop = || {
        last.signal(Signal::TERM)?;
        last.wait()?;
        let log = folder.path().join("simulator.log");
        _simulator = Some(Process::start(simulate, log)?);
        Ok(())
    };
    cluster
        .hand_over("the last replica stops, and upstream starts", stop, report)
        .await
}

impl Replica {
    async fn start(skeg: &Path, upstream: &Server, folder: &Path, number: usize) -> Result<Self> {
        let port = free_ports()?;
        let data = folder.join(format!("replica-{number}"));
        if number > 0 {
            share_keys(&folder.join("replica-0"), &data)?;
        }
        let mut command = Command::new(skeg);
        command.args([
            "up",
            "--secure-port",
            &port.to_string(),
            "--etcd-servers",
            &upstream.own_etcd(),
        ]);
        command.args(["--nodes", "2", "--data-dir"]).arg(&data);
        let mut process = Process::start(command, data.with_extension("log"))?;
        let is_ready = async || Client::connect(&data.join("kubeconfig"), port, "").await;
        let ready = eventually(is_ready).await;
        process.ensure_running()?;
        ready?;
        Ok(Self {
            process,
            identity_prefix: format!("127.0.0.1:{port}_"),
        })
    }
}

impl Cluster {
    /// Ends the current leader with `depose`. Checks that another takes over, and that no existing
    /// pod or template revision is replaced.
    async fn hand_over(
        &self,
        event: &str,
        depose: impl FnOnce() -> Result<()>,
        report: &mut Report,
    ) -> Result<()> {
        let before = self.inventory().await?;
        let holders = self.holders().await?;
        let started = Instant::now();
        depose()?;
        let seconds = self.probe().await?.as_secs_f64();
        let outcome = async {
            ensure!(
                self.holders().await?[0] != holders[0],
                "{holders:?} still lead"
            );
            self.shell.play(&self.reconcile).await?;
            let changed: Vec<_> = before
                .symmetric_difference(&self.inventory().await?)
                .cloned()
                .collect();
            ensure!(
                changed.is_empty(),
                "these came or went:\n{}",
                changed.join("\n")
            );
            Ok(())
        };
        let outcome = outcome.await;
        let kept = before.len();
        let name = format!(
            "leadership: {event}; a new pod is placed in {seconds:.1} s, and {kept} objects stay"
        );
        report.record(&name, started, outcome);
        Ok(())
    }

    /// Creates a ReplicaSet, and measures how long it takes until its pod is bound to a node.
    async fn probe(&self) -> Result<Duration> {
        let started = Instant::now();
        let name = format!("probe-{}", fastrand::u32(..));
        let labels = json!({"probe": name});
        let pod = json!({
            "metadata": {"labels": labels},
            "spec": {"containers": [{"name": "main", "image": "probe"}]},
        });
        let set = json!({
            "metadata": {"name": name},
            "spec": {"selector": {"matchLabels": labels}, "template": pod},
        });
        let sets = format!("/apis/apps/v1/namespaces/{PROBES}/replicasets");
        self.client.create(&sets, set.to_string()).await?;
        let path =
            format!("/api/v1/pods?labelSelector=probe%3D{name}&fieldSelector=spec.nodeName!%3D");
        eventually(async || self.list(&path).await?.pop().context("nobody places a pod")).await?;
        Ok(started.elapsed())
    }

    async fn holders(&self) -> Result<Vec<String>> {
        let leases = self
            .list("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases")
            .await?;
        let leases = leases
            .iter()
            .filter(|lease| LEASES.iter().any(|name| lease["metadata"]["name"] == *name));
        let holders: Vec<_> = leases
            .filter_map(|lease| lease["spec"]["holderIdentity"].as_str().map(str::to_owned))
            .collect();
        ensure!(
            holders.len() == LEASES.len(),
            "the leases are held by {holders:?}"
        );
        Ok(holders)
    }

    /// Lists the identities of all pods, ReplicaSets and ControllerRevisions, except the probes.
    async fn inventory(&self) -> Result<BTreeSet<String>> {
        let mut identities = BTreeSet::new();
        for path in [
            "/api/v1/pods",
            "/apis/apps/v1/replicasets",
            "/apis/apps/v1/controllerrevisions",
        ] {
            for object in self.list(path).await? {
                let metadata = &object["metadata"];
                if metadata["namespace"] == PROBES {
                    continue;
                }
                let fields = ["namespace", "name", "uid", "deletionTimestamp"]
                    .map(|field| metadata[field].to_string());
                identities.insert(format!("{path} {}", fields.join(" ")));
            }
        }
        ensure!(!identities.is_empty(), "there are no workloads");
        Ok(identities)
    }

    async fn list(&self, path: &str) -> Result<Vec<Value>> {
        let mut list = self.client.get_json(path).await?;
        Ok(serde_json::from_value(list["items"].take())?)
    }
}
