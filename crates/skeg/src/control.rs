//! The commands that control the throwaway cluster of a `skeg run`: `checkpoint`, `reset`, `fork`,
//! `advance-clock` and `fault`. Each is one request to its control API.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use http::Method;
use skeg_egress::{Kubeconfig, Remote};
use skeg_object::{Value, names, value};

use crate::flags::duration;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Save the objects of a throwaway cluster under a name
    Checkpoint {
        /// The name, which replaces any earlier checkpoint of that name
        #[arg(value_parser = checkpoint_name)]
        name: String,
        #[command(flatten)]
        cluster: ClusterFlag,
    },
    /// Take a throwaway cluster back to a checkpoint
    Reset {
        /// The checkpoint's name
        #[arg(value_parser = checkpoint_name)]
        name: String,
        #[command(flatten)]
        cluster: ClusterFlag,
    },
    /// Start another throwaway cluster with this one's objects, and print its kubeconfig
    Fork {
        /// Start from this checkpoint [default: the present objects]
        #[arg(value_parser = checkpoint_name)]
        checkpoint: Option<String>,
        /// Stop the fork that the kubeconfig names; otherwise it stops with the first cluster
        #[arg(long, conflicts_with = "checkpoint")]
        stop: bool,
        #[command(flatten)]
        cluster: ClusterFlag,
    },
    /// Move the clock of a throwaway cluster forward, and print its new time
    AdvanceClock {
        /// How far, in whole seconds, such as 90s or 2h; at most 24h
        #[arg(value_parser = duration)]
        duration: Duration,
        #[command(flatten)]
        cluster: ClusterFlag,
    },
    /// Make the next matching requests to a throwaway cluster go wrong
    Fault(FaultFlags),
}

#[derive(clap::Args)]
pub(crate) struct ClusterFlag {
    /// The kubeconfig of the cluster [default: the one that kubectl uses]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct FaultFlags {
    /// conflict, too-many-requests, internal-error, lost-answer, restart, dropped-watch, late-watch
    /// or expired-watch
    fault: String,
    /// Only requests with this verb, such as create
    #[arg(long)]
    verb: Option<String>,
    /// Only requests for this resource, such as pods, deployments.apps or websites/status
    #[arg(long)]
    resource: Option<String>,
    /// Only requests in this namespace
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Only requests of this user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// How many times
    #[arg(long, default_value_t = 1)]
    count: u32,
    #[command(flatten)]
    cluster: ClusterFlag,
}

fn checkpoint_name(text: &str) -> Result<String, &'static str> {
    names::config_key(text).map(|()| text.to_owned())
}

impl Command {
    pub(crate) async fn run(self) -> Result<ExitCode> {
        let none = Value::Null;
        match self {
            Self::Checkpoint { name, cluster } => {
                cluster
                    .call(Method::PUT, &format!("checkpoints/{name}"), &none)
                    .await?;
            }
            Self::Reset { name, cluster } => {
                cluster
                    .call(Method::POST, &format!("checkpoints/{name}/reset"), &none)
                    .await?;
            }
            Self::Fork {
                stop: true,
                cluster,
                ..
            } => {
                cluster.call(Method::POST, "stop", &none).await?;
            }
            Self::Fork {
                checkpoint,
                cluster,
                ..
            } => {
                let path =
                    checkpoint.map_or("fork".to_owned(), |it| format!("checkpoints/{it}/fork"));
                let fork = cluster.call(Method::POST, &path, &none).await?;
                let kubeconfig = std::fs::read(fork["kubeconfig"].text())?;
                std::io::stdout().write_all(&kubeconfig)?;
            }
            Self::AdvanceClock { duration, cluster } => {
                ensure!(
                    duration.subsec_nanos() == 0,
                    "the clock moves by whole seconds"
                );
                let body = value!({"seconds": (i64::try_from(duration.as_secs())?)});
                let answer = cluster.call(Method::POST, "clock", &body).await?;
                writeln!(std::io::stdout(), "{}", answer["now"].text())?;
            }
            Self::Fault(flags) => {
                flags
                    .cluster
                    .call(Method::POST, "faults", &flags.rule())
                    .await?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl FaultFlags {
    fn rule(&self) -> Value {
        value!({
            "fault": (self.fault.as_str()),
            "verb": (self.verb.as_deref()),
            "resource": (self.resource.as_deref()),
            "namespace": (self.namespace.as_deref()),
            "user": (self.user.as_deref()),
            "count": (i64::from(self.count)),
        })
    }
}

impl ClusterFlag {
    async fn call(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        let remote = Remote::new(Kubeconfig::resolve(self.kubeconfig.as_deref(), None)?);
        let answer = remote.call(method, &format!("/skeg/v1/{path}"), body).await;
        answer.map_err(|error| anyhow!("{}", error.message))
    }
}
