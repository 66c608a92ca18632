//! SIGINT and SIGTERM, which end a command that runs in the foreground.

use std::process::ExitCode;

use anyhow::{Result, bail};
use skeg_cluster::Cluster;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Runs `work` until it ends or a signal comes. Unlike a signal that ends the process, this lets
/// temporary folders be removed, such as the one with the keys of a sealed copy of a cluster.
pub(crate) async fn unless_stopped<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut signals = StopSignals::listen()?;
    tokio::select! {
        outcome = work => outcome,
        () = signals.next() => bail!("interrupted"),
    }
}

/// The two signals, caught.
pub(crate) struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl StopSignals {
    /// From here on the signals wait to be received, and do not end the process.
    pub(crate) fn listen() -> std::io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    /// Waits for either signal.
    pub(crate) async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }

    /// Reports that the cluster is ready to systemd, if it runs as a `Type=notify` service, and
    /// stops the cluster at the first signal. After a second signal, the requests in progress are
    /// not waited for.
    pub(crate) async fn serve(mut self, cluster: Cluster) -> ExitCode {
        if let Err(error) = sd_notify::notify(&[sd_notify::NotifyState::Ready]) {
            tracing::warn!("cannot tell systemd that the cluster is ready: {error}");
        }
        self.next().await;
        tokio::select! {
            () = cluster.stop() => ExitCode::SUCCESS,
            () = self.next() => ExitCode::FAILURE,
        }
    }
}
