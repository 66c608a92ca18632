//! `skeg up`.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use crate::flags::ClusterFlags;
use crate::log::Log;
use crate::shell;
use crate::stop::StopSignals;

pub(crate) async fn up(flags: &ClusterFlags, log: Log) -> anyhow::Result<ExitCode> {
    let signals = StopSignals::listen()?;
    let cluster = flags.start(flags.config(Path::new(".skeg"), 6443)?).await?;

    let export = shell::export("KUBECONFIG", cluster.kubeconfig())?;
    log.announce(&format!(
        "Skeg is ready at {}. To use it, in another terminal:",
        cluster.url()
    ));
    std::io::stdout().write_all(&export).unwrap_or_default();
    Ok(signals.serve(cluster).await)
}
