//! `skeg run`.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::Cause;
use tokio::process::{Child, Command};
use tokio::sync::mpsc;

use crate::flags::ClusterFlags;
use crate::log::Log;

pub(crate) async fn run(
    flags: &ClusterFlags,
    command: &[OsString],
    log: Log,
) -> anyhow::Result<ExitCode> {
    // From here on a signal goes to the command, and cannot leave the folder behind.
    let signals = forwarded_signals()?;
    let (config, _folder) = flags.throwaway()?;
    let cluster = flags.start(config).await?;
    let mut child = Command::new(&command[0]);
    child
        .args(&command[1..])
        .env("KUBECONFIG", cluster.kubeconfig());
    let outcome = async { supervise(&mut child.spawn()?, signals).await }.await;
    cluster.stop().await;

    // These are the codes that a shell would give.
    Ok(ExitCode::from(match outcome {
        Ok(status) => status
            .code()
            .or(status.signal().map(|signal| 128 + signal))
            .map_or(1, |code| code as u8),
        Err(error) => {
            log.fail(&format!("cannot run {:?}: {error}", command[0]));
            if error.kind() == ErrorKind::NotFound {
                127
            } else {
                126
            }
        }
    }))
}

pub(crate) fn forwarded_signals() -> io::Result<SignalsInfo<WithOrigin>> {
    SignalsInfo::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])
}

pub(crate) async fn supervise(
    child: &mut Child,
    mut signals: SignalsInfo<WithOrigin>,
) -> io::Result<ExitStatus> {
    let (sender, mut received) = mpsc::unbounded_channel();
    for early in signals.pending() {
        sender.send(early.signal).unwrap_or_default();
    }
    std::thread::spawn(move || {
        // A key in the terminal signals the command too, and a second Ctrl-C makes many programs
        // skip their cleanup.
        let is_typed =
            |signal, cause| cause == Cause::Kernel && [SIGINT, SIGQUIT].contains(&signal);
        let mut sent = signals
            .forever()
            .filter(|origin| !is_typed(origin.signal, origin.cause));
        sent.try_for_each(|origin| sender.send(origin.signal))
    });
    loop {
        tokio::select! {
            status = child.wait() => return status,
            Some(number) = received.recv() => {
                let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
                if let Some((pid, signal)) = pid.zip(Signal::from_named_raw(number)) {
                    // It may have ended just now, which the next turn sees.
                    kill_process(pid, signal).unwrap_or_default();
                }
            }
        }
    }
}
