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

use crate::programs;
use crate::server::free_ports;

const LIMIT: Duration = Duration::from_secs(60);

/// The program, which `ETCD` can name in place of the one on the PATH.
pub fn program() -> Command {
    Command::new(std::env::var_os("ETCD").unwrap_or_else(|| "etcd".into()))
}

/// Dropping it kills its members and removes their data.
pub struct Etcd {
    /// Each with its port for clients, after which comes that for peers.
    members: Vec<(u16, Option<Child>)>,
    folder: TempDir,
}

impl Etcd {
    pub async fn start(members: usize) -> Result<Self> {
        let members = (0..members)
            .map(|_| Ok((free_ports()?, None)))
            .collect::<Result<_>>()?;
        let mut etcd = Self {
            members,
            folder: TempDir::with_prefix("skeg-etcd-")?,
        };
        etcd.revive().await?;
        Ok(etcd)
    }

    pub fn url(&self, member: usize) -> String {
        format!("http://127.0.0.1:{}", self.members[member].0)
    }

    /// The flag that names all members, for Skeg or upstream.
    pub fn flag(&self) -> String {
        format!(
            "--etcd-servers={}",
            Vec::from_iter((0..self.members.len()).map(|member| self.url(member))).join(",")
        )
    }

    pub fn endpoint(&self, member: usize) -> Result<Endpoint> {
        Endpoint::parse(&self.url(member), false).context("the member has no URL")
    }

    pub async fn connect(&self, member: usize) -> Result<Connection> {
        Ok(Connection::open(&self.endpoint(member)?, None).await?)
    }

    /// The ids of the members that are running.
    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.members
            .iter()
            .filter_map(|(_, member)| member.as_ref()?.id())
    }

    /// Runs etcdctl.
    pub async fn control(&self, arguments: &[&str]) -> Result<String> {
        programs::run(
            Command::new("etcdctl")
                .args(["--endpoints", &self.url(0)])
                .args(arguments),
            LIMIT,
        )
        .await?
        .success()
    }

    pub fn signal(&self, member: usize, signal: Signal) -> Result<()> {
        programs::signal(
            self.members[member]
                .1
                .as_ref()
                .context("the member is not running")?,
            signal,
        )
    }

    pub async fn kill(&mut self, member: usize) -> Result<()> {
        Ok(self.members[member]
            .1
            .take()
            .context("the member is not running")?
            .kill()
            .await?)
    }

    /// Makes a member that is not running start anew.
    pub fn wipe(&self, member: usize) -> Result<()> {
        Ok(fs::remove_dir_all(
            self.folder.path().join(member.to_string()),
        )?)
    }

    /// Starts the members that are not running, and waits until all answer.
    pub async fn revive(&mut self) -> Result<()> {
        for member in 0..self.members.len() {
            if self.members[member].1.is_none() {
                self.members[member].1 = Some(self.spawn(member)?);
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
        let peer = |member: usize| format!("http://127.0.0.1:{}", self.members[member].0 + 1);
        let peers = Vec::from_iter(
            (0..self.members.len()).map(|member| format!("{member}={}", peer(member))),
        );
        let name = member.to_string();
        let mut etcd = program();
        etcd.args([
            "--name",
            &name,
            "--data-dir",
            &name,
            "--initial-cluster",
            &peers.join(","),
        ])
        .args([
            "--listen-client-urls",
            &self.url(member),
            "--advertise-client-urls",
            &self.url(member),
        ])
        .args([
            "--listen-peer-urls",
            &peer(member),
            "--initial-advertise-peer-urls",
            &peer(member),
        ])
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
        loop {
            if let Some(status) = self.members[member]
                .1
                .as_mut()
                .map(Child::try_wait)
                .transpose()?
                .flatten()
            {
                bail!("it ended with {status}");
            }
            if let Ok(connection) = self.connect(member).await
                && connection
                    .call(&Range {
                        key: "/".into(),
                        ..Range::default()
                    })
                    .await
                    .is_ok()
            {
                return Ok(());
            }
            sleep(Duration::from_millis(20)).await;
        }
    }
}
