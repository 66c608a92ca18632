//! `skeg up`.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;

use skeg_cluster::Cluster;
use tokio::signal::unix::{SignalKind, signal};

use crate::flags::ClusterFlags;

pub(crate) async fn up(flags: &ClusterFlags) -> anyhow::Result<ExitCode> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let cluster = Cluster::start(&flags.config(Path::new(".skeg"), 6443)?).await?;

    let path = shlex::bytes::try_quote(cluster.kubeconfig().as_os_str().as_bytes())?;
    // Nobody may be reading, and that is no reason to stop a cluster.
    writeln!(std::io::stderr(), "Skeg is ready at {}. To use it:", cluster.url()).unwrap_or_default();
    std::io::stdout().write_all(&[b"export KUBECONFIG=", &*path, b"\n"].concat()).unwrap_or_default();

    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    cluster.stop().await;
    Ok(ExitCode::SUCCESS)
}
