//! Starts the processes under test: one Skeg on its embedded store, or three replicas and three
//! etcd members. They reach each other through the proxies of `network`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use skeg_testbed::client::Client;
use skeg_testbed::ports::free_port_ranges;
use skeg_testbed::process::{Process, eventually};
use skeg_testbed::programs::run;
use skeg_testbed::server::share_keys;
use tempfile::TempDir;
use tokio::time::timeout;

use super::Backend;
use super::network::{Network, Party};

const CONNECT_LIMIT: Duration = Duration::from_secs(2);
/// Short etcd timeouts, so that most faults last long enough to cause a leader election.
const QUICK_ELECTIONS: [&str; 4] = ["--heartbeat-interval", "50", "--election-timeout", "500"];

/// The address and the credentials for connecting to one replica.
pub(super) struct ReplicaAddress {
    kubeconfig: PathBuf,
    port: u16,
    token: String,
}

impl ReplicaAddress {
    pub(super) async fn open(&self) -> Result<Client> {
        let connecting = Client::connect(&self.kubeconfig, self.port, &self.token);
        timeout(CONNECT_LIMIT, connecting).await?
    }
}

pub(super) struct Cluster {
    /// The Skeg processes.
    pub replicas: Vec<Process>,
    /// The etcd members. There are none with the embedded store.
    pub members: Vec<Process>,
    /// The proxies between all parties.
    pub network: Network,
    /// The first of three consecutive ports for each replica and the etcd member of the same index.
    /// They are the replica's, the member's client port and the member's peer port.
    ports: Vec<u16>,
    token: String,
    folder: TempDir,
}

fn url(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}

impl Cluster {
    pub(super) async fn start(backend: Backend, skeg: &Path) -> Result<Self> {
        let ports = free_port_ranges(if backend == Backend::Etcd { 3 } else { 1 })?;
        let token = format!("{:032x}", fastrand::u128(..));
        let folder = TempDir::with_prefix("skeg-chaos-")?;

        let mut cluster = Self {
            replicas: Vec::new(),
            members: Vec::new(),
            network: Default::default(),
            ports,
            token,
            folder,
        };
        fs::write(
            cluster.path("tokens.csv"),
            format!("{},admin,admin,system:masters\n", cluster.token),
        )?;
        if backend == Backend::Etcd {
            cluster.start_members().await?;
        }
        for index in 0..cluster.ports.len() {
            cluster.start_replica(index, skeg).await?;
        }
        Ok(cluster)
    }

    async fn start_members(&mut self) -> Result<()> {
        let mut peers = Vec::new();
        for (index, port) in self.ports.iter().enumerate() {
            let member = Party::Member(index);
            let proxy = self.network.link(None, member, port + 2).await?;
            peers.push(url(proxy));
        }
        let initial_cluster: Vec<_> = peers
            .iter()
            .enumerate()
            .map(|(index, peer)| format!("member-{index}={peer}"))
            .collect();
        for (index, port) in self.ports.iter().enumerate() {
            let name = format!("member-{index}");
            let mut command = skeg_testbed::etcd::program().into_std();
            command
                .args(["--name", &name, "--logger", "zap", "--data-dir"])
                .arg(self.path(&name));
            command
                .args(["--listen-client-urls", &url(port + 1)])
                .args(["--advertise-client-urls", &url(port + 1)])
                .args(["--listen-peer-urls", &url(port + 2)])
                .args(["--initial-advertise-peer-urls", &peers[index]])
                .args(["--initial-cluster", &initial_cluster.join(",")])
                .args(QUICK_ELECTIONS);
            self.members
                .push(Process::start(command, self.path(&format!("{name}.log")))?);
        }
        eventually(async || self.etcdctl(&["endpoint", "health"]).await)
            .await
            .context("etcd does not start")
    }

    async fn start_replica(&mut self, index: usize, skeg: &Path) -> Result<()> {
        let name = format!("replica-{index}");
        let mut command = Command::new(skeg);
        command.args([
            "up",
            "--api-only",
            "--secure-port",
            &self.ports[index].to_string(),
            "--data-dir",
        ]);
        command
            .arg(self.path(&name))
            .arg("--token-auth-file")
            .arg(self.path("tokens.csv"));
        let mut endpoints = Vec::new();
        for (member, port) in self.ports.iter().enumerate().take(self.members.len()) {
            let caller = Some(Party::Replica(index));
            let callee = Party::Member(member);
            let proxy = self.network.link(caller, callee, port + 1).await?;
            endpoints.push(url(proxy));
        }
        if !endpoints.is_empty() {
            // Each replica prefers the member of its own index.
            endpoints.rotate_left(index);
            command.args(["--etcd-servers", &endpoints.join(",")]);
        }
        if index > 0 {
            share_keys(&self.path("replica-0"), &self.path(&name))?;
        }
        self.replicas
            .push(Process::start(command, self.path(&format!("{name}.log")))?);
        let address = self.address(index, self.ports[index]);
        let ready = eventually(async || address.open().await?.get("/readyz", "*/*").await).await;
        self.replicas[index].ensure_running()?;
        ready.context("a replica does not get ready")?;
        Ok(())
    }

    /// Opens a proxy from `party` to each replica, and returns the addresses.
    pub(super) async fn addresses(&mut self, party: Party) -> Result<Vec<ReplicaAddress>> {
        let mut addresses = Vec::new();
        for index in 0..self.ports.len() {
            let port = self
                .network
                .link(Some(party), Party::Replica(index), self.ports[index])
                .await?;
            addresses.push(self.address(index, port));
        }
        Ok(addresses)
    }

    /// Returns the address of the first replica that bypasses the proxies.
    pub(super) fn direct_address(&self) -> ReplicaAddress {
        self.address(0, self.ports[0])
    }

    fn address(&self, index: usize, port: u16) -> ReplicaAddress {
        ReplicaAddress {
            kubeconfig: self.path(&format!("replica-{index}/kubeconfig")),
            port,
            token: self.token.clone(),
        }
    }

    pub(super) async fn etcdctl(&self, arguments: &[&str]) -> Result<()> {
        let endpoints: Vec<_> = self.ports.iter().map(|port| url(port + 1)).collect();
        let mut command = tokio::process::Command::new("etcdctl");
        command
            .args(["--endpoints", &endpoints.join(",")])
            .args(arguments);
        run(&mut command, Duration::from_secs(30))
            .await?
            .success()?;
        Ok(())
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Kills all processes, and returns the folder with their data and logs.
    pub(super) fn stop(self) -> TempDir {
        self.folder
    }
}
