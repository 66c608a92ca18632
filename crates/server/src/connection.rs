//! Accepting connections, and speaking TLS and HTTP on them.

use std::error::Error;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::HeaderValue;
use http::header::STRICT_TRANSPORT_SECURITY;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use skeg_auth::Peer;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::Server;
use crate::response::Response;

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
/// Also how long an idle HTTP/1.1 connection is kept.
const HEADER_PATIENCE: Duration = Duration::from_secs(90);
/// At a shutdown, for the answers that are still being made, and then for their clients to read them.
const WORK_PATIENCE: Duration = Duration::from_secs(60);
const SENDING_PATIENCE: Duration = Duration::from_secs(2);
/// Finds peers that vanished, whose watches would otherwise run to their timeout.
const PING_INTERVAL: Duration = Duration::from_secs(180);
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
const MAX_HEADER_BYTES: u32 = 1 << 20;
/// An answer's next chunk is made only when less than this of it waits to be sent.
const MAX_UNSENT_BYTES: usize = 16 * 1024;

/// What holds for every connection.
#[derive(Clone, Debug)]
pub struct Connections {
    /// The requests that one HTTP/2 connection may have open.
    pub max_streams: u32,
    pub strict_transport_security: Option<HeaderValue>,
}

/// The other end of a connection.
pub(crate) struct Origin {
    pub address: SocketAddr,
    pub peer: Peer,
}

pub(crate) async fn accept(server: Arc<Server>, listener: TcpListener, stop: impl Future<Output = ()>) {
    // Each answer that is being made holds a receiver.
    let work = watch::Sender::new(());
    let (mut stop, mut connections) = (pin!(stop), JoinSet::new());
    loop {
        tokio::select! {
            () = &mut stop => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, peer)) => {
                    let connection = converse(server.clone(), work.clone(), stream, peer);
                    connections.spawn(async move {
                        if let Err(error) = connection.await {
                            tracing::debug!(%peer, %error, "a connection failed");
                        }
                    });
                }
                // Mostly a lack of file descriptors, which passes as connections close.
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_BACKOFF).await;
                }
            },
        }
    }
    drop(listener);
    timeout(WORK_PATIENCE, work.closed()).await.unwrap_or_default();
    if timeout(SENDING_PATIENCE, connections.join_all()).await.is_err() {
        tracing::debug!("closed connections that were still busy");
    }
}

async fn converse(
    server: Arc<Server>,
    work: watch::Sender<()>,
    stream: TcpStream,
    address: SocketAddr,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    stream.set_nodelay(true)?;
    let authenticator = &server.config.authenticator;
    let acceptor = TlsAcceptor::from(server.config.tls.config(authenticator.authorities())?);
    let stream = tokio::select! {
        stream = timeout(HANDSHAKE_PATIENCE, acceptor.accept(stream)) => stream??,
        () = server.stopped() => return Ok(()),
    };
    let (_, session) = stream.get_ref();
    let origin = Arc::new(Origin { address, peer: Peer::new(session.peer_certificates().unwrap_or_default()) });

    Ok(speak_http(server, origin, work, stream).await?)
}

fn speak_http(
    server: Arc<Server>,
    origin: Arc<Origin>,
    work: watch::Sender<()>,
    stream: TlsStream<TcpStream>,
) -> BoxFuture<'static, hyper::Result<()>> {
    let is_http_2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    let (stopped, max_streams) = (server.stopped(), server.config.connections.max_streams);
    let service = service_fn(move |request| respond(server.clone(), origin.clone(), work.subscribe(), request));
    if is_http_2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL);
        builder.max_concurrent_streams(max_streams).max_header_list_size(MAX_HEADER_BYTES);
        builder.max_send_buf_size(MAX_UNSENT_BYTES);
        drive(builder.serve_connection(TokioIo::new(stream), service), stopped, http2::Connection::graceful_shutdown)
    } else {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEADER_PATIENCE);
        let connection = builder.serve_connection(TokioIo::new(stream), service).with_upgrades();
        drive(connection, stopped, http1::UpgradeableConnection::graceful_shutdown)
    }
}

fn respond(
    server: Arc<Server>,
    origin: Arc<Origin>,
    working: watch::Receiver<()>,
    request: http::Request<Incoming>,
) -> BoxFuture<'static, Result<Response, JoinError>> {
    let is_read = request.method().is_safe();
    let answer = async move {
        let mut response = server.handle(&origin, request).await;
        let policy = server.config.connections.strict_transport_security.clone();
        response.headers_mut().extend(policy.map(|policy| (STRICT_TRANSPORT_SECURITY, policy)));
        drop(working);
        response
    };
    // A write may take several commits, and must not stop between them because its client has left.
    if is_read { answer.map(Ok).boxed() } else { tokio::spawn(answer).boxed() }
}

/// Runs a connection to its end. Once `stopped` completes, it is told to take no more requests.
fn drive<C: Future<Output = hyper::Result<()>> + Send + 'static>(
    connection: C,
    stopped: impl Future<Output = ()> + Send + 'static,
    wind_down: fn(Pin<&mut C>),
) -> BoxFuture<'static, hyper::Result<()>> {
    Box::pin(async move {
        let mut connection = pin!(connection);
        tokio::select! {
            outcome = &mut connection => return outcome,
            () = stopped => wind_down(connection.as_mut()),
        }
        connection.await
    })
}
