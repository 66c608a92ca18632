//! Starts and controls a throwaway API server or whole cluster on loopback, either Skeg or
//! upstream.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Signal, kill_process};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use crate::client::Client;
use crate::etcd::Etcd;
use crate::ports::free_ports;
use crate::programs::{pid_of, project_path, run};

const START_LIMIT: Duration = Duration::from_secs(180);
const STOP_LIMIT: Duration = Duration::from_secs(20);

const LOG_LINES_SHOWN: usize = 20;

/// The environment variable that makes every Skeg run on a throwaway etcd in place of its embedded
/// store.
pub const ON_ETCD: &str = "SKEG_ON_ETCD";

/// The server that a task tests or measures.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Against {
    /// Tests or measures Skeg
    Skeg,
    /// Checks the task itself
    Upstream,
}

/// The server implementation to start.
#[derive(Clone)]
pub enum Program {
    /// Upstream Kubernetes, started by `tools/upstream`.
    Upstream,
    /// The Skeg binary at this path.
    Skeg(PathBuf),
}

impl Program {
    /// Returns the name for reports: `upstream` or `skeg`.
    pub fn name(&self) -> &'static str {
        match self {
            Program::Upstream => "upstream",
            Program::Skeg(_) => "skeg",
        }
    }
}

/// The simulated nodes of a whole cluster.
#[derive(Clone, Copy)]
pub struct Nodes {
    /// The number of nodes.
    pub count: u16,
    /// The value of `--node-monitor-grace-period`, after which a silent node counts as unreachable.
    pub grace_period: &'static str,
}

impl Nodes {
    /// Returns `count` nodes with upstream's default grace period.
    pub const fn with_default_grace(count: u16) -> Self {
        Self {
            count,
            grace_period: "50s",
        }
    }
}

/// A running server. Dropping it kills its processes and removes its folder.
pub struct Server {
    program: Program,
    port: u16,
    token: String,
    /// The process of Skeg, or of the script that starts upstream.
    child: Option<Child>,
    /// The simulated nodes. It is `None` for an API server without controllers and a scheduler.
    nodes: Option<Nodes>,
    /// The `skeg simulate` process that simulates upstream's nodes.
    simulator: Option<Child>,
    /// The etcd that was started for this Skeg because of [`ON_ETCD`].
    etcd: Option<Etcd>,
    folder: TempDir,
    /// Extra flags for the API server's next start.
    pub flags: Vec<String>,
    /// How long the latest start took, up to the first 200 from `/readyz`.
    pub time_to_ready: Duration,
}

impl Server {
    /// Starts an API server without controllers in an empty folder, and waits until it is ready.
    pub async fn start(program: &Program) -> Result<Server> {
        Self::start_with(program, None, Vec::new()).await
    }

    /// Starts a whole cluster that has no nodes yet.
    pub async fn start_without_nodes(program: &Program, flags: Vec<String>) -> Result<Server> {
        Self::start_with(program, Some(Nodes::with_default_grace(0)), flags).await
    }

    /// Starts a whole cluster, and waits until its nodes can take pods. For upstream, the binary
    /// `skeg` simulates the nodes.
    pub async fn start_cluster(program: &Program, skeg: &Path, nodes: Nodes) -> Result<Server> {
        Self::start_cluster_with(program, skeg, nodes, Vec::new()).await
    }

    /// Like [`Self::start_cluster`], with extra flags for the API server.
    pub async fn start_cluster_with(
        program: &Program,
        skeg: &Path,
        nodes: Nodes,
        flags: Vec<String>,
    ) -> Result<Server> {
        let is_upstream = matches!(program, Program::Upstream);
        ensure!(
            !is_upstream || crate::sandbox::is_inside(),
            "upstream has simulated nodes only in a sandbox"
        );
        let mut server = Self::start_with(program, Some(nodes), flags).await?;
        if is_upstream {
            let mut simulate = Command::new(skeg);
            simulate.args([
                "simulate",
                "--nodes",
                &nodes.count.to_string(),
                "--node-monitor-grace-period",
                nodes.grace_period,
            ]);
            simulate
                .arg("--kubeconfig")
                .arg(server.kubeconfig())
                .stderr(File::create(server.path("simulator.log"))?);
            server.simulator = Some(simulate.kill_on_drop(true).spawn()?);
        }
        let ready = timeout(START_LIMIT, server.wait_for_nodes(nodes.count))
            .await
            .map_err(Into::into)
            .flatten();
        ready.with_context(|| {
            format!(
                "the nodes did not become ready; the log ends:\n{}\n",
                server.log()
            )
        })?;
        Ok(server)
    }

    /// Waits until there are `count` nodes that can take pods.
    pub async fn wait_for_nodes(&mut self, count: u16) -> Result<()> {
        let client = self.connect().await?;
        loop {
            if let Some(simulator) = &mut self.simulator
                && let Some(status) = simulator.try_wait()?
            {
                bail!("the simulator ended with {status}");
            }
            let asked = Instant::now();
            let list = client.get_json("/api/v1/nodes").await?;
            let nodes = list["items"].as_array().into_iter().flatten();
            let schedulable = nodes.filter(|node| {
                let spec = &node["spec"];
                spec["taints"].is_null() && spec["podCIDR"].is_string()
            });
            if schedulable.count() == usize::from(count) {
                return Ok(());
            }
            // The lists must not take much of the time of a server that is being measured.
            sleep(Duration::from_millis(20).max(3 * asked.elapsed())).await;
        }
    }

    /// Starts a server with extra `flags`, and waits until it is ready. With `nodes`, it also runs
    /// the controllers and the scheduler.
    pub async fn start_with(
        program: &Program,
        nodes: Option<Nodes>,
        flags: Vec<String>,
    ) -> Result<Server> {
        let has_etcd = flags.iter().any(|flag| flag.starts_with("--etcd-servers"));
        let etcd = match program {
            Program::Skeg(_) if !has_etcd && std::env::var_os(ON_ETCD).is_some() => {
                Some(Etcd::start(1).await?)
            }
            _ => None,
        };
        let mut server = Server {
            program: program.clone(),
            port: free_ports()?,
            token: format!("{:032x}", fastrand::u128(..)),
            child: None,
            nodes,
            simulator: None,
            etcd,
            flags,
            folder: TempDir::with_prefix("skeg-xtask-")?,
            time_to_ready: Duration::ZERO,
        };
        match program {
            Program::Upstream => fs::write(server.path("token"), &server.token)?,
            Program::Skeg(_) => fs::write(
                server.path("tokens.csv"),
                format!("{},admin,admin,system:masters\n", server.token),
            )?,
        }
        server.launch().await?;
        Ok(server)
    }

    /// Stops the server, and starts it again on the same data. Fails unless Skeg exits cleanly on
    /// SIGTERM.
    pub async fn restart(&mut self) -> Result<()> {
        if let Program::Skeg(_) = self.program
            && let Some(child) = &mut self.child
            && child.id().is_some()
        {
            kill_process(pid_of(child)?, Signal::TERM)?;
            let status = timeout(STOP_LIMIT, child.wait())
                .await
                .context("skeg did not stop on SIGTERM")??;
            ensure!(
                status.success(),
                "skeg ended with {status} on SIGTERM\n{}",
                self.log()
            );
        }
        self.kill();
        self.launch().await
    }

    /// Restarts the API server alone. The next restart is of the whole cluster again.
    pub async fn restart_without_controllers(&mut self) -> Result<()> {
        let nodes = self.nodes.take();
        let outcome = self.restart().await;
        self.nodes = nodes;
        outcome
    }

    /// Ends Skeg with SIGKILL, and starts it again on the same data.
    pub async fn kill_and_restart(&mut self) -> Result<()> {
        self.child
            .as_mut()
            .context("skeg is not running")?
            .kill()
            .await?;
        self.launch().await
    }

    /// Sends a signal to Skeg's process.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        crate::programs::signal(self.child.as_ref().context("skeg is not running")?, signal)
    }

    /// Expires every resourceVersion but the latest. A restart does that for Skeg, whose history is
    /// in memory; upstream's etcd is compacted too.
    pub async fn compact(&mut self) -> Result<()> {
        if let Program::Upstream = self.program {
            let list = self.connect().await?.get_json("/api/v1/events").await?;
            let revision = list["metadata"]["resourceVersion"]
                .as_str()
                .context("a list has no resourceVersion")?;
            let mut compact = Command::new("etcdctl");
            compact.args([
                "--endpoints",
                &format!("127.0.0.1:{}", self.port + 1),
                "compact",
                "--physical",
                revision,
            ]);
            run(&mut compact, STOP_LIMIT).await?.success()?;
        }
        self.restart().await
    }

    /// Returns the path of the administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        match self.program {
            Program::Upstream => self.path("kubeconfig"),
            Program::Skeg(_) => self.path("data/kubeconfig"),
        }
    }

    /// Returns the path of Skeg's embedded store.
    pub fn data_file(&self) -> PathBuf {
        self.path("data").join(skeg_store::DATA_FILE)
    }

    /// Returns the URL of the etcd that was started for upstream.
    pub fn own_etcd(&self) -> String {
        format!("http://127.0.0.1:{}", self.port + 1)
    }

    /// Opens a connection as an administrator.
    pub async fn connect(&self) -> Result<Client> {
        Client::connect(&self.kubeconfig(), self.port, &self.token).await
    }

    /// Like [`Self::connect`], as a future that can be moved to another thread.
    pub fn connect_later(&self) -> impl Future<Output = Result<Client>> + use<> {
        let kubeconfig = self.kubeconfig();
        let port = self.port;
        let token = self.token.clone();
        async move { Client::connect(&kubeconfig, port, &token).await }
    }

    /// Returns the process IDs of the control plane. For upstream they include its etcd, but not
    /// the simulator of its nodes.
    pub fn pids(&self) -> Result<Vec<u32>> {
        if let Program::Skeg(_) = self.program {
            let pid = self.child.as_ref().and_then(Child::id);
            return Ok(vec![pid.context("skeg is not running")?]);
        }
        let mut files = vec!["kube-apiserver.pid", "etcd.pid"];
        if self.nodes.is_some() {
            files.extend(["kube-controller-manager.pid", "kube-scheduler.pid"]);
        }
        let read_pid = |file| Ok(fs::read_to_string(self.path(file))?.trim().parse()?);
        files.into_iter().map(read_pid).collect()
    }

    /// Returns the last lines that the server logged.
    pub fn log(&self) -> String {
        let logs = ["launch.log", "kube-apiserver.log", "simulator.log"]
            .map(|file| fs::read_to_string(self.path(file)));
        let lines: Vec<&str> = logs.iter().flatten().flat_map(|log| log.lines()).collect();
        lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n")
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn command(&self) -> Command {
        let port = self.port.to_string();
        match &self.program {
            Program::Upstream => {
                let mut command = Command::new(project_path("tools/upstream"));
                command.arg("up").arg(self.folder.path()).arg(port);
                if let Some(nodes) = self.nodes {
                    command.arg("--full");
                    command.env("UPSTREAM_NODE_GRACE_PERIOD", nodes.grace_period);
                }
                command.arg("--").args(&self.flags);
                command
            }
            Program::Skeg(binary) => {
                let mut command = Command::new(binary);
                command
                    .args(["up", "--secure-port", &port, "--data-dir"])
                    .arg(self.path("data"));
                command
                    .arg("--token-auth-file")
                    .arg(self.path("tokens.csv"))
                    .args(&self.flags);
                if let Some(etcd) = &self.etcd {
                    command.arg(etcd.flag());
                }
                match self.nodes {
                    None => command.arg("--api-only"),
                    Some(nodes) => command
                        .args([
                            "--nodes",
                            &nodes.count.to_string(),
                            "--scheduler-profile",
                            "upstream",
                        ])
                        .args(["--node-monitor-grace-period", nodes.grace_period]),
                };
                command
            }
        }
    }

    async fn launch(&mut self) -> Result<()> {
        let log = File::create(self.path("launch.log"))?;
        let mut command = self.command();
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .kill_on_drop(true);
        let started = Instant::now();
        self.child = Some(command.spawn()?);
        let ready = timeout(START_LIMIT, self.wait_until_ready())
            .await
            .map_err(Into::into)
            .flatten();
        self.time_to_ready = started.elapsed();
        ready.with_context(|| {
            format!(
                "{} did not become ready; its log ends:\n{}\n",
                self.program.name(),
                self.log()
            )
        })
    }

    async fn wait_until_ready(&mut self) -> Result<()> {
        loop {
            let ended = match &mut self.child {
                Some(child) => child.try_wait()?,
                None => None,
            };
            match (&self.program, ended) {
                (Program::Upstream, Some(status)) if status.success() => return Ok(()),
                (_, Some(status)) => bail!("it ended with {status}"),
                (Program::Skeg(_), None) if self.check_ready().await.is_ok() => return Ok(()),
                (_, None) => sleep(Duration::from_millis(1)).await,
            }
        }
    }

    async fn check_ready(&self) -> Result<()> {
        let client = self.connect().await?;
        client.get("/readyz", "*/*").await?;
        Ok(())
    }

    fn kill(&mut self) {
        self.child = None;
        if let Program::Upstream = self.program {
            let mut down = std::process::Command::new(project_path("tools/upstream"));
            down.arg("down").arg(self.folder.path());
            if !down.status().is_ok_and(|status| status.success()) {
                eprintln!(
                    "warning: could not stop upstream in {}",
                    self.folder.path().display()
                );
            }
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Copies the PKI from one replica's data folder into that of a new replica.
pub fn share_keys(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.join("pki"))?;
    for file in fs::read_dir(from.join("pki"))? {
        let file = file?;
        fs::copy(file.path(), to.join("pki").join(file.file_name()))?;
    }
    Ok(())
}
