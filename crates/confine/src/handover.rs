//! Passes the sockets that listen in the command's namespace from the helper process to Skeg.
//!
//! The two meet at an abstract Unix socket. Each message is one byte that says what it is, with a
//! file descriptor. A failure has its text after that byte instead. The helper's end closes when it
//! has started the command.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use tokio::net::TcpSocket;
use tokio::process::Child;

use crate::Error;
use crate::system::{CLOSE_ON_EXEC, abstract_address};

const PORT: u8 = 0;
const PROXY: u8 = 1;
const COUNTERS: u8 = 2;
const CANNOT_CONFINE: u8 = 3;
const CANNOT_EXECUTE: u8 = 4;
const SOCKET_SOURCE: u8 = 5;
/// The requests to a [`SocketSource`].
const IPV4: u8 = 4;
const IPV6: u8 = 6;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(1));
/// How long the helper may take to start.
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// What Skeg gets from the helper.
pub(crate) struct Handover {
    pub proxy: tokio::net::TcpListener,
    /// The counterparts of the ports on the host's loopback.
    pub ports: Vec<tokio::net::TcpListener>,
    pub counters: File,
    /// Only the helper of an operator offers one.
    pub sockets: Option<SocketSource>,
}

/// Asks an operator's helper for sockets in its namespace. When this is dropped, the helper ends
/// the operator.
pub(crate) struct SocketSource(Mutex<UnixStream>);

impl SocketSource {
    /// Returns a TCP socket that does not block, and has yet to be connected to `address`.
    pub(crate) fn socket_for(&self, address: std::net::SocketAddr) -> io::Result<OwnedFd> {
        let mut stream = self.0.lock();
        stream.write_all(&[if address.is_ipv4() { IPV4 } else { IPV6 }])?;
        let socket = read_message(&stream)?.and_then(|(_, socket)| socket);
        socket.ok_or_else(|| io::Error::other("the operator's helper gave no socket"))
    }
}

/// The helper's end.
pub(crate) struct Sender(UnixStream);

impl Sender {
    pub(crate) fn connect(name: &str) -> io::Result<Self> {
        UnixStream::connect_addr(&abstract_address(name)?).map(Self)
    }

    pub(crate) fn send_port(&self, listener: &TcpListener) -> io::Result<()> {
        self.send(PORT, listener)
    }

    pub(crate) fn send_proxy(&self, listener: &TcpListener) -> io::Result<()> {
        self.send(PROXY, listener)
    }

    pub(crate) fn send_counters(&self, counters: &File) -> io::Result<()> {
        self.send(COUNTERS, counters)
    }

    /// Gives Skeg a [`SocketSource`], and returns the end that answers it.
    pub(crate) fn offer_sockets(&self) -> io::Result<Self> {
        let (own, skegs) = UnixStream::pair()?;
        self.send(SOCKET_SOURCE, skegs)?;
        Ok(Self(own))
    }

    /// Answers a [`SocketSource`] until that is dropped, or Skeg has ended.
    pub(crate) fn supply_sockets(&mut self) -> io::Result<()> {
        let mut request = [0];
        while self.0.read(&mut request)? > 0 {
            let socket = match request {
                [IPV4] => TcpSocket::new_v4(),
                _ => TcpSocket::new_v6(),
            };
            match socket {
                Ok(socket) => self.send(request[0], socket)?,
                // The system may lack IPv6. The answer then comes without a socket.
                Err(_) => self.0.write_all(&request)?,
            }
        }
        Ok(())
    }

    fn send(&self, tag: u8, descriptor: impl AsFd) -> io::Result<()> {
        let descriptors = [descriptor.as_fd()];
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        let tag = [tag];
        let data = [IoSlice::new(&tag)];
        sendmsg(&self.0, &data, &mut control, SendFlags::empty())?;
        Ok(())
    }

    pub(crate) fn fail(mut self, error: &Error) -> io::Result<()> {
        let (tag, text) = match error {
            Error::Confine(text) => (CANNOT_CONFINE, text),
            Error::Execute(text) => (CANNOT_EXECUTE, text),
        };
        self.0.write_all(&[&[tag], text.as_bytes()].concat())
    }
}

/// Skeg's end, before the helper has come.
pub(crate) struct Rendezvous {
    name: String,
    listener: tokio::net::UnixListener,
}

impl Rendezvous {
    pub(crate) fn open() -> io::Result<Self> {
        let name = format!("skeg-{}", uuid::Uuid::new_v4());
        let listener = UnixListener::bind_addr(&abstract_address(&name)?)?;
        listener.set_nonblocking(true)?;
        let listener = listener.try_into()?;
        Ok(Self { name, listener })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) async fn receive(self, helper: &Child) -> Result<Handover, Error> {
        let arrival = tokio::time::timeout(START_TIMEOUT, self.accept(helper.id())).await;
        let stream = arrival.map_err(io::Error::from)??;
        let reading = tokio::task::spawn_blocking(move || read_all(&stream));
        reading.await.map_err(io::Error::from)?
    }

    /// Any process on the machine can connect to an abstract socket, so others are turned away.
    async fn accept(&self, helper: Option<u32>) -> io::Result<UnixStream> {
        loop {
            let (stream, _) = self.listener.accept().await?;
            if stream.peer_cred()?.pid().map(i32::unsigned_abs) == helper {
                let stream = stream.into_std()?;
                stream.set_nonblocking(false)?;
                return Ok(stream);
            }
        }
    }
}

fn read_all(stream: &UnixStream) -> Result<Handover, Error> {
    let mut ports = Vec::new();
    let mut proxy = None;
    let mut counters = None;
    let mut sockets = None;
    while let Some(message) = read_message(stream)? {
        match message {
            (PORT, Some(descriptor)) => ports.push(listener_of(descriptor)?),
            (PROXY, Some(descriptor)) => proxy = Some(listener_of(descriptor)?),
            (COUNTERS, Some(descriptor)) => counters = Some(descriptor.into()),
            (SOCKET_SOURCE, Some(descriptor)) => {
                sockets = Some(SocketSource(Mutex::new(descriptor.into())));
            }
            (CANNOT_EXECUTE, _) => return Err(Error::Execute(io::read_to_string(stream)?)),
            _ => return Err(Error::Confine(io::read_to_string(stream)?)),
        }
    }
    let early_end = || Error::Confine("its helper process ended early".to_owned());
    Ok(Handover {
        proxy: proxy.ok_or_else(early_end)?,
        counters: counters.ok_or_else(early_end)?,
        ports,
        sockets,
    })
}

/// Returns `None` once the helper's end is closed.
fn read_message(stream: &UnixStream) -> io::Result<Option<(u8, Option<OwnedFd>)>> {
    let mut tag = [0];
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let data = &mut [IoSliceMut::new(&mut tag)];
    if rustix::io::retry_on_intr(|| recvmsg(stream, data, &mut control, CLOSE_ON_EXEC))?.bytes == 0
    {
        return Ok(None);
    }
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok(Some((tag[0], descriptor)))
}

fn listener_of(descriptor: OwnedFd) -> io::Result<tokio::net::TcpListener> {
    let listener = TcpListener::from(descriptor);
    listener.set_nonblocking(true)?;
    listener.try_into()
}
