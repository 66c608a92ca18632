//! `skeg run`: starts a throwaway cluster, runs one command against it, and ends as that command
//! did.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use tokio::process::Command;

use crate::child::{forwarded_signals, supervise};
use crate::flags::ClusterFlags;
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
    let cluster = flags.start(config).await?;
    let program = &command[0];
    let child = Command::new(program)
        .args(&command[1..])
        .env("KUBECONFIG", cluster.kubeconfig())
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

/// The code that a shell would give: for a command that a signal killed, 128 plus its number.
fn exit_code(status: ExitStatus) -> u8 {
    let by_signal = status.signal().map(|signal| 128 + signal);
    status.code().or(by_signal).unwrap_or(1) as u8
}
