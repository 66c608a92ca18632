//! The signals that end a command in the foreground.

use std::process::ExitCode;

use skeg_cluster::Cluster;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub(crate) struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl StopSignals {
    /// From here on they wait to be received, and do not end the process.
    pub(crate) fn listen() -> std::io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    pub(crate) async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }

    /// Tells systemd, if that is waiting, that the cluster is ready. Stops it at the first signal;
    /// a second does not wait for the requests in progress.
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
