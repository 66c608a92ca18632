//! `skeg up`: runs a cluster in the foreground, with its objects and keys in a data folder.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use crate::flags::{CERT_DIR_VARIABLE, ClusterFlags};
use crate::log::Log;
use crate::shell;
use crate::stop::StopSignals;

pub(crate) async fn up(flags: &ClusterFlags, log: Log) -> anyhow::Result<ExitCode> {
    let signals = StopSignals::listen()?;
    let config = flags.config(Path::new(".skeg"), 6443)?;
    let has_services = !config.local_services.is_empty();
    let cert_dir = config.service_cert_dir.clone();
    let cluster = flags.start(config).await?;

    let mut export = shell::export("KUBECONFIG", cluster.kubeconfig())?;
    if has_services {
        export.extend(shell::export(CERT_DIR_VARIABLE, &cert_dir)?);
    }
    log.announce(&format!(
        "Skeg is ready at {}. To use it, in another terminal:",
        cluster.url()
    ));
    // Nobody may be reading, and that is no reason to stop the cluster.
    std::io::stdout().write_all(&export).unwrap_or_default();
    Ok(signals.serve(cluster).await)
}
