//! Carries the copy's calls into the namespace of an operator, for its webhooks.
//!
//! A socket belongs to the network namespace in which it was made. So the operator's helper makes
//! one whenever Skeg asks, and Skeg connects it.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;

use crate::handover::SocketSource;
use crate::{Confined, relay};

/// The way in to the programs of a rehearsal. Dropping it closes every connection.
#[derive(Default)]
pub struct Inbound {
    namespaces: Namespaces,
    servers: JoinSet<()>,
}

#[derive(Clone, Default)]
struct Namespaces(Arc<Mutex<Vec<Arc<SocketSource>>>>);

impl Inbound {
    /// Lets calls reach an operator that has been started.
    pub fn add(&self, operator: &Confined) {
        self.namespaces.0.lock().extend(operator.sockets.clone());
    }

    /// Whether a connection to `address` would be accepted now.
    pub async fn is_listening(&self, address: SocketAddr) -> bool {
        self.namespaces.connect(address).await.is_ok()
    }

    /// Returns an address on the host's loopback that leads to `address`.
    pub async fn expose(&mut self, address: SocketAddr) -> io::Result<SocketAddr> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let exposed = listener.local_addr()?;
        let namespaces = self.namespaces.clone();
        self.servers
            .spawn(relay::serve(listener, move |mut client| {
                let namespaces = namespaces.clone();
                async move {
                    client.set_nodelay(true)?;
                    let mut server = namespaces.connect(address).await?;
                    server.set_nodelay(true)?;
                    copy_bidirectional(&mut client, &mut server).await?;
                    Ok(())
                }
            }));
        Ok(exposed)
    }
}

impl Namespaces {
    /// Connects to the first operator that listens at `address`, or else to a process on the host.
    async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let sources = self.0.lock().clone();
        for source in sources {
            if let Ok(stream) = connect_within(source, address).await {
                return Ok(stream);
            }
        }
        TcpStream::connect(address).await
    }
}

async fn connect_within(source: Arc<SocketSource>, address: SocketAddr) -> io::Result<TcpStream> {
    let socket = tokio::task::spawn_blocking(move || source.socket_for(address)).await??;
    TcpSocket::from_std_stream(socket.into())
        .connect(address)
        .await
}
