//! The helper process: it moves into a network namespace of its own, and then becomes the command.
//! That of an operator stays as its parent instead, to let calls in.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Signal, kill_current_process_group};

use crate::handover::Sender;
use crate::system::{bring_up_loopback, leave_network};
use crate::{Error, listeners};

/// Confines this process, which must have only one thread, and executes `command` in it. `name` is
/// that of the [`Confinement`](crate::Confinement) that waits for it.
///
/// It returns only if that failed. The confinement has then been told why, unless this is an error.
pub fn enter(name: &str, command: &[OsString]) -> io::Result<()> {
    let sender = Sender::connect(name)?;
    let error = match confine(&sender) {
        Ok(proxy) => Error::Execute(with_proxy(command, proxy).exec().to_string()),
        Err(error) => error.into(),
    };
    sender.fail(&error)
}

/// Like [`enter`], for an operator. This process must lead a process group. It lets calls in, and
/// kills that group when Skeg has ended. Returns how `command` ended, if it could be started.
pub fn host(name: &str, command: &[OsString]) -> io::Result<Option<ExitStatus>> {
    let sender = Sender::connect(name)?;
    let (mut operator, mut supplier) = match start_operator(&sender, command) {
        Ok(started) => started,
        Err(error) => return sender.fail(&error).map(|()| None),
    };
    drop(sender);
    std::thread::spawn(move || {
        // However the link has ended, the rehearsal is over.
        supplier.supply_sockets().unwrap_or_default();
        kill_current_process_group(Signal::KILL)
    });
    operator.wait().map(Some)
}

fn start_operator(sender: &Sender, command: &[OsString]) -> Result<(Child, Sender), Error> {
    let proxy = confine(sender)?;
    let supplier = sender.offer_sockets()?;
    match with_proxy(command, proxy).spawn() {
        Ok(operator) => Ok((operator, supplier)),
        Err(error) => Err(Error::Execute(error.to_string())),
    }
}

/// Returns the address of the proxy.
fn confine(sender: &Sender) -> io::Result<SocketAddr> {
    let addresses = listeners::on_loopback();
    leave_network().map_err(during("the system allows no network namespace"))?;
    bring_up_loopback().map_err(during("the system allows no loopback device for it"))?;
    for address in addresses {
        // The namespace may lack IPv6, and the command then finds that port closed.
        if let Ok(listener) = TcpListener::bind(address) {
            sender.send_port(&listener)?;
        }
    }
    let proxy = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    sender.send_proxy(&proxy)?;
    sender.send_counters(&File::open("/proc/net/snmp")?)?;
    proxy.local_addr()
}

fn during(step: &str) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::other(format!("{step}: {error}"))
}

/// Programs differ in whether they read these variables in upper or in lower case.
fn with_proxy(words: &[OsString], proxy: SocketAddr) -> Command {
    let url = format!("http://{proxy}");
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    for (name, value) in [
        ("HTTP_PROXY", url.as_str()),
        ("HTTPS_PROXY", &url),
        ("NO_PROXY", "localhost,127.0.0.1,::1"),
    ] {
        command.env(name, value).env(name.to_lowercase(), value);
    }
    command.env_remove("ALL_PROXY").env_remove("all_proxy");
    command
}

/// Whether the namespace's `/proc/net/snmp` counts a packet that had no route, or a datagram that
/// found no listener, as a DNS query to a local resolver does.
pub(crate) fn has_undeliverable_packets(snmp: &str) -> bool {
    // Each protocol has a line of names, and then one of numbers.
    let lines: Vec<_> = snmp.lines().collect();
    let mut counters = lines
        .as_chunks()
        .0
        .iter()
        .flat_map(|[names, numbers]| names.split(' ').zip(numbers.split(' ')));
    counters.any(|(name, number)| matches!(name, "OutNoRoutes" | "NoPorts") && number != "0")
}
