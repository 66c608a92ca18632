//! Simulates network partitions. All parties talk through TCP proxies on loopback, which can hold
//! back the bytes that one party sends to another.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use regex::bytes::Regex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

/// One end of a connection: a group of clients, a Skeg replica or an etcd member.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Party {
    Writers,
    Watchers,
    Replica(usize),
    Member(usize),
}

/// A direction of traffic, from the first party to the second.
pub(super) type Direction = (Party, Party);

#[derive(Default)]
struct Conditions {
    /// The directions in which traffic is held back.
    held: Vec<Direction>,
    /// The directions whose connections are closed, which loses the traffic that was held back.
    severed: Vec<Direction>,
    /// The port of each etcd member's peer proxy, by which the member names itself to its peers.
    peers: Vec<u16>,
    has_met_a_peer: AtomicBool,
}

#[derive(Default)]
pub(super) struct Network {
    conditions: watch::Sender<Conditions>,
    proxies: JoinSet<()>,
}

impl Network {
    /// Starts a proxy from `caller` to the `callee` at `port`, and returns the proxy's port.
    ///
    /// Without a caller, it is the single proxy for all peers of an etcd member. The caller of each
    /// connection is then recognized from its request.
    pub(super) async fn link(
        &mut self,
        caller: Option<Party>,
        callee: Party,
        port: u16,
    ) -> Result<u16> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let own = listener.local_addr()?.port();
        let conditions = self.conditions.subscribe();
        if caller.is_none() {
            self.conditions
                .send_modify(|conditions| conditions.peers.push(own));
        }
        let peer_url_pattern = Arc::new(Regex::new(r"(?i)x-peerurls: http://127\.0\.0\.1:(\d+)")?);
        self.proxies.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let connection = Connection {
                    caller: caller.map_or_else(OnceLock::new, OnceLock::from),
                    callee,
                    conditions: conditions.clone(),
                    peer_url_pattern: peer_url_pattern.clone(),
                };
                tokio::spawn(connection.relay(stream, port));
            }
        });
        Ok(own)
    }

    pub(super) fn knows_peers(&self) -> bool {
        self.conditions
            .borrow()
            .has_met_a_peer
            .load(Ordering::Relaxed)
    }

    /// Starts holding back traffic in these directions.
    pub(super) fn hold(&self, directions: impl IntoIterator<Item = Direction>) {
        self.conditions.send_modify(|conditions| {
            conditions.severed.clear();
            conditions.held.extend(directions);
        });
    }

    /// Ends all partitions. With `delivers`, the traffic that was held back arrives late; otherwise
    /// its connections are closed.
    pub(super) async fn heal(&self, delivers: bool) {
        if !delivers {
            self.conditions
                .send_modify(|conditions| conditions.severed.clone_from(&conditions.held));
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        self.conditions.send_modify(|conditions| {
            conditions.held.clear();
            conditions.severed.clear();
        });
    }
}

struct Connection {
    caller: OnceLock<Party>,
    callee: Party,
    conditions: watch::Receiver<Conditions>,
    peer_url_pattern: Arc<Regex>,
}

impl Connection {
    async fn relay(self, mut near: TcpStream, port: u16) -> Option<()> {
        let mut far = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.ok()?;
        near.set_nodelay(true).ok()?;
        far.set_nodelay(true).ok()?;
        let (near_in, near_out) = near.split();
        let (far_in, far_out) = far.split();
        let mut conditions = self.conditions.clone();
        let is_severed = |Conditions { severed, .. }: &Conditions| {
            self.is_among(severed, true) || self.is_among(severed, false)
        };
        tokio::select! {
            _ = self.pump(near_in, far_out, true) => None,
            _ = self.pump(far_in, near_out, false) => None,
            _ = async { conditions.wait_for(is_severed).await.is_ok() } => None,
        }
    }

    /// Copies one direction of the connection, pausing while that direction is held back.
    async fn pump(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        is_from_caller: bool,
    ) -> Option<()> {
        let mut buffer = vec![0; 16 << 10];
        let mut conditions = self.conditions.clone();
        loop {
            let length = from.read(&mut buffer).await.unwrap_or(0);
            if is_from_caller && self.caller.get().is_none() {
                self.recognise(&buffer[..length]);
            }
            // The end of the stream is held back too.
            conditions
                .wait_for(|conditions| !self.is_among(&conditions.held, is_from_caller))
                .await
                .ok()?;
            if length == 0 {
                return None;
            }
            to.write_all(&buffer[..length]).await.ok()?;
        }
    }

    /// Identifies the calling etcd member by the `X-PeerURLs` header in its request.
    fn recognise(&self, request: &[u8]) -> Option<()> {
        let captures = self.peer_url_pattern.captures(request)?;
        let port: u16 = str::from_utf8(&captures[1]).ok()?.parse().ok()?;
        let conditions = self.conditions.borrow();
        let member = conditions.peers.iter().position(|&peer| peer == port)?;
        conditions.has_met_a_peer.store(true, Ordering::Relaxed);
        self.caller.set(Party::Member(member)).ok()
    }

    fn is_among(&self, directions: &[Direction], is_from_caller: bool) -> bool {
        let Some(&caller) = self.caller.get() else {
            return false;
        };
        if is_from_caller {
            directions.contains(&(caller, self.callee))
        } else {
            directions.contains(&(self.callee, caller))
        }
    }
}
