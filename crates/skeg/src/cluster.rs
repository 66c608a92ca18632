//! The public library: a cluster that lives as long as a value, for use in tests.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::JoinHandle;

use clap::Parser;

use crate::flags::ClusterFlags;

/// A running cluster on loopback. Dropping it stops it, and removes its files.
///
/// It runs on threads of its own, so it works in any test, async or not, and any number can run at
/// once.
#[derive(Debug)]
pub struct Cluster {
    url: String,
    kubeconfig: PathBuf,
    running: Option<Running>,
}

/// The thread that runs a cluster.
#[derive(Debug)]
struct Running {
    /// The cluster stops when this is dropped.
    stop: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

/// Why a cluster, or a client for it, could not be made.
#[derive(Debug)]
pub struct Error(String);

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Arguments {
    #[command(flatten)]
    flags: ClusterFlags,
}

impl Cluster {
    /// Starts a cluster without nodes, and returns when it is ready.
    pub fn start() -> Result<Self, Error> {
        Self::with_flags::<&str>([])
    }

    /// Starts a cluster with the flags of `skeg run`, such as `["--nodes", "3"]`.
    pub fn with_flags<Flag: Into<OsString>>(
        flags: impl IntoIterator<Item = Flag>,
    ) -> Result<Self, Error> {
        let Arguments { flags } =
            crate::flags::parse(flags.into_iter().map(Into::into)).map_err(Error::new)?;
        let (config, folder) = flags.throwaway().map_err(Error::new)?;
        let runtime = skeg_cluster::runtime().map_err(Error::new)?;
        let (announce, ready) = mpsc::channel();
        let (stop, stopped) = mpsc::channel();
        let run = move || {
            let outcome = runtime.block_on(flags.start(config));
            let addresses = match &outcome {
                Ok(cluster) => Ok((cluster.url().to_owned(), cluster.kubeconfig().to_owned())),
                Err(error) => Err(Error::new(error)),
            };
            // The caller waits for this, so it cannot fail.
            announce.send(addresses).unwrap_or_default();
            if let Ok(cluster) = outcome {
                // Nothing is ever sent: this returns when `stop` is dropped.
                stopped.recv().unwrap_or_default();
                runtime.block_on(cluster.stop());
            }
            drop(folder);
        };
        let thread = std::thread::Builder::new()
            .name("skeg".to_owned())
            .spawn(run)
            .map_err(Error::new)?;
        // If the start fails, dropping this waits for the thread.
        let mut cluster = Self {
            url: String::new(),
            kubeconfig: PathBuf::new(),
            running: Some(Running { stop, thread }),
        };
        (cluster.url, cluster.kubeconfig) = ready.recv().map_err(Error::new)??;
        Ok(cluster)
    }

    /// Where the API server listens, such as `https://127.0.0.1:41234`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The administrator's kubeconfig, which has its credentials inline.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A client with the administrator's rights.
    #[cfg(feature = "kube")]
    pub async fn client(&self) -> Result<kube::Client, Error> {
        let file = kube::config::Kubeconfig::read_from(&self.kubeconfig).map_err(Error::new)?;
        let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default())
            .await
            .map_err(Error::new)?;
        // A proxy from the environment could not reach this machine's loopback.
        config.proxy_url = None;
        kube::Client::try_from(config).map_err(Error::new)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if let Some(Running { stop, thread }) = self.running.take() {
            drop(stop);
            // A panic of that thread has been printed, and a second one here could abort.
            thread.join().unwrap_or_default();
        }
    }
}

impl Error {
    fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}
