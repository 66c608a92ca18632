//! `skeg up`.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use crate::flags::ClusterFlags;
use crate::shell;
use crate::stop::StopSignals;

pub(crate) async fn up(flags: &ClusterFlags) -> anyhow::Result<ExitCode> {
    let signals = StopSignals::listen()?;
    let cluster = flags.start(flags.config(Path::new(".skeg"), 6443)?).await?;

    let export = shell::export("KUBECONFIG", cluster.kubeconfig())?;
    // Nobody may be reading, and that is no reason to stop a cluster.
    writeln!(std::io::stderr(), "Skeg is ready at {}. To use it:", cluster.url()).unwrap_or_default();
    std::io::stdout().write_all(&export).unwrap_or_default();
    Ok(signals.stop(cluster).await)
}
