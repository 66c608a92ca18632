//! A throwaway etcd cluster on loopback.

use std::fs::{self, File};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::Signal;
use skeg_store::etcd::client::messages::Range;
use skeg_store::etcd::client::{Connection, Endpoint};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use crate::ports::free_port_ranges;
use crate::programs;

const LIMIT: Duration = Duration::from_secs(60);

/// Returns the command for etcd: the program that `ETCD` names, or else the one on the `PATH`.
pub fn program() -> Command {
    Command::new(std::env::var_os("ETCD").unwrap_or_else(|| "etcd".into()))
}

struct Member {
    /// The client port. The peer port is the next one.
    port: u16,
    /// The process, if the member is running.
    process: Option<Child>,
}

/// A running etcd cluster. Dropping it kills its members and removes their data.
pub struct Etcd {
    members: Vec<Member>,
    folder: TempDir,
}

impl Etcd {
    /// Starts a cluster with this many members, and waits until all respond.
    pub async fn start(members: usize) -> Result<Self> {
        let ports = free_port_ranges(members)?;
        let members = ports
            .into_iter()
            .map(|port| Member {
                port,
                process: None,
            })
            .collect();
        let mut etcd = Self {
            members,
            folder: TempDir::with_prefix("skeg-etcd-")?,
        };
        etcd.revive().await?;
        Ok(etcd)
    }

    /// Returns a member's client URL.
    pub fn url(&self, member: usize) -> String {
        format!("http://127.0.0.1:{}", self.members[member].port)
    }

    /// Returns the `--etcd-servers` flag with all members, for Skeg or upstream.
    pub fn flag(&self) -> String {
        let urls: Vec<_> = (0..self.members.len())
            .map(|member| self.url(member))
            .collect();
        format!("--etcd-servers={}", urls.join(","))
    }

    /// Returns a member's address for Skeg's etcd client.
    pub fn endpoint(&self, member: usize) -> Result<Endpoint> {
        Endpoint::parse(&self.url(member), false).context("the member has no URL")
    }

    /// Connects to a member with Skeg's etcd client.
    pub async fn connect(&self, member: usize) -> Result<Connection> {
        Ok(Connection::open(&self.endpoint(member)?, None).await?)
    }

    /// Returns the process IDs of the running members.
    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.members
            .iter()
            .filter_map(|member| member.process.as_ref()?.id())
    }

    /// Runs etcdctl against the first member, and returns its output.
    pub async fn etcdctl(&self, arguments: &[&str]) -> Result<String> {
        let mut etcdctl = Command::new("etcdctl");
        etcdctl.args(["--endpoints", &self.url(0)]).args(arguments);
        programs::run(&mut etcdctl, LIMIT).await?.success()
    }

    /// Sends a signal to a running member.
    pub fn signal(&self, member: usize, signal: Signal) -> Result<()> {
        let process = self.members[member].process.as_ref();
        programs::signal(process.context("the member is not running")?, signal)
    }

    /// Kills a running member, and waits until it has exited.
    pub async fn kill(&mut self, member: usize) -> Result<()> {
        let process = self.members[member].process.take();
        process.context("the member is not running")?.kill().await?;
        Ok(())
    }

    /// Deletes the data of a stopped member, so that it starts empty.
    pub fn wipe(&self, member: usize) -> Result<()> {
        let data = self.folder.path().join(member.to_string());
        Ok(fs::remove_dir_all(data)?)
    }

    /// Starts the members that are not running, and waits until all respond.
    pub async fn revive(&mut self) -> Result<()> {
        for member in 0..self.members.len() {
            if self.members[member].process.is_none() {
                self.members[member].process = Some(self.spawn(member)?);
            }
        }
        for member in 0..self.members.len() {
            let ready = timeout(LIMIT, self.wait_for(member))
                .await
                .map_err(Into::into)
                .flatten();
            let log = || {
                fs::read_to_string(self.folder.path().join(format!("{member}.log")))
                    .unwrap_or_default()
            };
            ready.with_context(|| format!("etcd did not become ready:\n{}", log()))?;
        }
        Ok(())
    }

    fn spawn(&self, member: usize) -> Result<Child> {
        let peer = |member: usize| format!("http://127.0.0.1:{}", self.members[member].port + 1);
        let peers = Vec::from_iter(
            (0..self.members.len()).map(|member| format!("{member}={}", peer(member))),
        );
        let name = member.to_string();
        let mut etcd = program();
        etcd.args(["--name", &name])
            .args(["--data-dir", &name])
            .args(["--initial-cluster", &peers.join(",")])
            .args(["--listen-client-urls", &self.url(member)])
            .args(["--advertise-client-urls", &self.url(member)])
            .args(["--listen-peer-urls", &peer(member)])
            .args(["--initial-advertise-peer-urls", &peer(member)])
            .args(["--logger", "zap", "--log-level", "warn"]);
        let log = File::create(self.folder.path().join(format!("{member}.log")))?;
        Ok(etcd
            .current_dir(&self.folder)
            .stdin(Stdio::null())
            .stderr(log)
            .kill_on_drop(true)
            .spawn()?)
    }

    async fn wait_for(&mut self, member: usize) -> Result<()> {
        let probe = Range {
            key: "/".into(),
            ..Range::default()
        };
        loop {
            if let Some(process) = &mut self.members[member].process
                && let Some(status) = process.try_wait()?
            {
                bail!("it ended with {status}");
            }
            if let Ok(connection) = self.connect(member).await
                && connection.call(&probe).await.is_ok()
            {
                return Ok(());
            }
            sleep(Duration::from_millis(20)).await;
        }
    }
}
