//! Waits for the command of `skeg run` or `skeg rehearse`, and passes signals on to it.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::{Cause, Origin};
use tokio::process::Child;
use tokio::sync::mpsc;

/// Starts to catch the signals that are passed on. From here on, they do not end this process.
pub(crate) fn forwarded_signals() -> io::Result<SignalsInfo<WithOrigin>> {
    SignalsInfo::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])
}

/// The child's process id, unless it has been waited for.
pub(crate) fn pid_of(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}

/// Waits for the child to end, and sends it each signal that this process gets meanwhile.
pub(crate) async fn supervise(
    child: &mut Child,
    mut signals: SignalsInfo<WithOrigin>,
) -> io::Result<ExitStatus> {
    let (sender, mut received) = mpsc::unbounded_channel();
    // The child did not exist yet when these came, so it gets even the typed ones.
    for early in signals.pending() {
        sender.send(early.signal).unwrap_or_default();
    }
    std::thread::spawn(move || {
        for origin in signals.forever().filter(|origin| !is_typed(origin)) {
            if sender.send(origin.signal).is_err() {
                return;
            }
        }
    });
    loop {
        tokio::select! {
            status = child.wait() => return status,
            Some(number) = received.recv() => forward(child, number),
        }
    }
}

/// Whether a signal comes from a key in the terminal. The child has then had it too, and a second
/// Ctrl-C makes many programs skip their cleanup.
fn is_typed(origin: &Origin) -> bool {
    origin.cause == Cause::Kernel && matches!(origin.signal, SIGINT | SIGQUIT)
}

fn forward(child: &Child, number: i32) {
    if let Some(pid) = pid_of(child)
        && let Some(signal) = Signal::from_named_raw(number)
    {
        // This fails if the child has ended just now, which the caller sees next.
        kill_process(pid, signal).unwrap_or_default();
    }
}

/// The code that a shell would give: for a command that a signal killed, 128 plus its number.
pub(crate) fn exit_code(status: ExitStatus) -> u8 {
    let by_signal = status.signal().map(|signal| 128 + signal);
    status.code().or(by_signal).unwrap_or(1) as u8
}
