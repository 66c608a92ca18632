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
        self.conditions
            .send_modify(|it| it.peers.extend(caller.is_none().then_some(own)));
        let peer_url_pattern = Arc::new(Regex::new(r"(?i)x-peerurls: http://127\.0\.0\.1:(\d+)")?);
        self.proxies.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let conditions = conditions.clone();
                let peer_url_pattern = peer_url_pattern.clone();
                let caller = caller.map_or_else(OnceLock::new, OnceLock::from);
                tokio::spawn(
                    Connection {
                        caller,
                        callee,
                        conditions,
                        peer_url_pattern,
                    }
                    .relay(stream, port),
                );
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
        self.conditions.send_modify(|it| {
            it.severed.clear();
            it.held.extend(directions);
        });
    }

    /// Ends all partitions. With `delivers`, the traffic that was held back arrives late; otherwise
    /// its connections are closed.
    pub(super) async fn heal(&self, delivers: bool) {
        if !delivers {
            self.conditions
                .send_modify(|it| it.severed.clone_from(&it.held));
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        self.conditions
            .send_modify(|it| (it.held, it.severed) = Default::default());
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
        near.set_nodelay(true).and(far.set_nodelay(true)).ok()?;
        let (near_in, near_out) = near.split();
        let (far_in, far_out) = far.split();
        let mut conditions = self.conditions.clone();
        let is_severed = |it: &Conditions| {
            [true, false]
                .iter()
                .any(|&up| self.is_among(&it.severed, up))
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
                .wait_for(|it| !self.is_among(&it.held, is_from_caller))
                .await
                .ok()?;
            to.write_all(&buffer[..length])
                .await
                .ok()
                .filter(|()| length > 0)?;
        }
    }

    /// Identifies the calling etcd member by the `X-PeerURLs` header in its request.
    fn recognise(&self, request: &[u8]) -> Option<()> {
        let port: u16 = str::from_utf8(&self.peer_url_pattern.captures(request)?[1])
            .ok()?
            .parse()
            .ok()?;
        let member = self
            .conditions
            .borrow()
            .peers
            .iter()
            .position(|&peer| peer == port)?;
        self.conditions
            .borrow()
            .has_met_a_peer
            .store(true, Ordering::Relaxed);
        self.caller.set(Party::Member(member)).ok()
    }

    fn is_among(&self, directions: &[Direction], is_from_caller: bool) -> bool {
        let direction = |&caller| {
            if is_from_caller {
                (caller, self.callee)
            } else {
                (self.callee, caller)
            }
        };
        self.caller
            .get()
            .is_some_and(|caller| directions.contains(&direction(caller)))
    }
}
