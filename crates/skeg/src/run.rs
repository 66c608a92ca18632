//! `skeg run`: starts a throwaway cluster, runs one command against it, and ends as that command
//! did.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::ExitCode;

use tokio::process::Command;

use crate::child::{exit_code, forwarded_signals, supervise};
use crate::flags::{CERT_DIR_VARIABLE, ClusterFlags};
use crate::log::Log;

/// The exit codes that a shell gives for a command that it cannot find, or cannot execute.
const NOT_FOUND: u8 = 127;
const NOT_EXECUTABLE: u8 = 126;

pub(crate) async fn run(
    flags: &ClusterFlags,
    command: &[OsString],
    log: Log,
) -> anyhow::Result<ExitCode> {
    // From here on a signal goes to the command, and cannot leave the temporary folder behind.
    let signals = forwarded_signals()?;
    let (config, _folder) = flags.throwaway()?;
    let has_services = !config.local_services.is_empty();
    let cert_dir = has_services.then(|| (CERT_DIR_VARIABLE, config.service_cert_dir.clone()));
    let cluster = flags.start(config).await?;
    let program = &command[0];
    let child = Command::new(program)
        .args(&command[1..])
        .env("KUBECONFIG", cluster.kubeconfig())
        .envs(cert_dir)
        .spawn();
    let outcome = match child {
        Ok(mut child) => supervise(&mut child, signals).await,
        Err(error) => Err(error),
    };
    cluster.stop().await;

    Ok(ExitCode::from(match outcome {
        Ok(status) => exit_code(status),
        Err(error) => {
            log.fail(&format!("cannot run {program:?}: {error}"));
            if error.kind() == ErrorKind::NotFound {
                NOT_FOUND
            } else {
                NOT_EXECUTABLE
            }
        }
    }))
}
