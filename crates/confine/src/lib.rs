//! Runs the command of `skeg rehearse` so that it can reach no Kubernetes cluster but the copy.
//!
//! The command runs in a Linux network namespace that has only a loopback device. Its way out is
//! through sockets that listen in that namespace and that Skeg serves from outside:
//!
//! - one for each port that listens on the host's loopback, such as the copy or a local registry;
//! - an HTTP proxy for all other hosts, which `HTTPS_PROXY` and `HTTP_PROXY` name.
//!
//! A helper process makes the namespace and then becomes the command (`namespace`). It passes the
//! sockets to Skeg (`handover`), where the `gate` decides on each connection and `relay` carries
//! it. An operator's webhooks are called the other way, through `inbound`.
//!
//! This guards against mistakes. It is no defence against a hostile program, which still has the
//! user's files and Unix sockets.

#![warn(missing_docs)]

mod gate;
mod handover;
mod inbound;
mod listeners;
mod namespace;
mod relay;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod system;

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use skeg_egress::HostPort;
use tokio::process::Child;
use tokio::task::JoinSet;

use self::gate::Gate;
pub use self::gate::{Obstacle, Reach};
use self::handover::{Handover, Rendezvous, SocketSource};
pub use self::inbound::Inbound;
pub use self::namespace::{enter, host};

/// Why a command was not started.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system does not allow the namespace.
    #[error("cannot confine the command: {0}")]
    Confine(String),
    /// The command itself could not be executed.
    #[error("{0}")]
    Execute(String),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Confine(error.to_string())
    }
}

/// The confinement of a command that has yet to start.
pub struct Confinement {
    rendezvous: Rendezvous,
    gate: Gate,
}

impl Confinement {
    /// `copy` is the one API server that the command may reach. `closed` are addresses that are
    /// refused without a look at what answers there.
    pub fn new(copy: SocketAddr, closed: Vec<HostPort>, reach: Reach) -> Result<Self, Error> {
        Ok(Self {
            rendezvous: Rendezvous::open()?,
            gate: Gate::new(copy, closed, reach),
        })
    }

    /// The name that the helper process has to pass to [`enter`] or [`host`].
    pub fn name(&self) -> &str {
        self.rendezvous.name()
    }

    /// Waits until `helper` has started the command, and starts to serve its connections.
    pub async fn attach(self, helper: &Child) -> Result<Confined, Error> {
        let Handover {
            proxy,
            ports,
            counters,
            sockets,
        } = self.rendezvous.receive(helper).await?;
        let gate = Arc::new(self.gate);
        let mut servers = JoinSet::new();
        servers.spawn(relay::serve_proxy(proxy, gate.clone()));
        for port in ports {
            servers.spawn(relay::serve_port(port, gate.clone()));
        }
        Ok(Confined {
            gate,
            counters,
            sockets: sockets.map(Arc::new),
            _servers: servers,
        })
    }
}

/// The way out for a running command. Dropping it closes every connection.
pub struct Confined {
    gate: Arc<Gate>,
    /// The namespace's `/proc/net/snmp`.
    counters: File,
    sockets: Option<Arc<SocketSource>>,
    _servers: JoinSet<()>,
}

/// What a command tried to reach, and was kept from.
pub struct Blocked {
    /// The connections that came to the gate.
    pub at_gate: Vec<(HostPort, Obstacle)>,
    /// Whether it also tried to connect or to look up a name without the proxy.
    pub has_bypassed_proxy: bool,
}

impl Confined {
    /// Cuts off whatever the command has left running.
    pub fn close(self) -> io::Result<Blocked> {
        let counters = io::read_to_string(&self.counters)?;
        Ok(Blocked {
            at_gate: self.gate.blocked(),
            has_bypassed_proxy: namespace::has_undeliverable_packets(&counters),
        })
    }
}
