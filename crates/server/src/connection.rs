//! Accepts TCP connections, and serves TLS and then HTTP/1.1 or HTTP/2 on them.
//!
//! Each connection runs in a task of its own and passes its requests to the `handler` module. The
//! connection timeouts and the graceful shutdown are here too.

mod occupancy;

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
use rustix::io::Errno;
use skeg_authn::Peer;
use tokio::io::AsyncBufReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

pub(crate) use self::occupancy::InFlight;
use self::occupancy::{Activity, Occupancy};
use crate::Server;
use crate::response::Response;

/// The timeout for the TLS handshake, and then again for the first bytes of HTTP/2.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an idle connection stays open, and how long an HTTP/1.1 client may take to send its
/// headers.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// How long a shutdown waits for request handlers that are still running.
const SHUTDOWN_HANDLER_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a shutdown then waits for clients to read their responses.
const SENDING_TIMEOUT: Duration = Duration::from_secs(2);
/// How long an idle connection stays open after its graceful shutdown (GOAWAY in HTTP/2) began.
const GOAWAY_TIMEOUT: Duration = Duration::from_secs(5);
/// The interval of HTTP/2 pings. They detect clients that have vanished, whose watches would
/// otherwise run until their timeout.
const PING_INTERVAL: Duration = Duration::from_secs(180);
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
const MAX_HEADER_BYTES: u32 = 1 << 20;
/// The most headers in an HTTP/1.1 request. The limit is high because a front proxy sends one
/// header for each group of the user.
const MAX_HEADERS: usize = 4096;
/// How many times over a client may reset all of its HTTP/2 streams at once, before that counts as
/// a rapid reset attack.
const RESETS_PER_STREAM: usize = 4;
const MIN_RESETS: usize = 1000;
/// The next chunk of a response is produced only when fewer bytes than this wait to be sent.
const MAX_UNSENT_BYTES: usize = 16 * 1024;

/// Settings that apply to every client connection.
#[derive(Clone, Debug)]
pub struct Connections {
    /// The most concurrent requests on one HTTP/2 connection.
    pub max_streams: u32,
    /// The `Strict-Transport-Security` header to add to every response, if any.
    pub strict_transport_security: Option<HeaderValue>,
}

/// The client's end of a connection, which all requests on that connection share.
pub(crate) struct ClientConnection {
    /// The client's IP address and port.
    pub address: SocketAddr,
    /// The certificates that the client presented in the TLS handshake.
    pub peer: Peer,
    /// Tracks whether the connection is idle.
    pub activity: Arc<Activity>,
}

/// Serves connections until `stop` completes, then waits for the requests in flight.
pub(crate) async fn accept(
    server: Arc<Server>,
    listener: TcpListener,
    stop: impl Future<Output = ()>,
) {
    // Each running request handler holds a receiver, so `closed()` completes when the last one
    // ends.
    let work = watch::Sender::new(());
    let mut connections = JoinSet::new();
    let mut occupancy = Occupancy::default();
    let mut task = server.registry().store().supervisor().task("listener");
    let listen = async {
        loop {
            task.attempt(accept_loop(
                &server,
                &listener,
                &work,
                &mut connections,
                &mut occupancy,
            ))
            .await;
        }
    };
    tokio::select! {
        () = stop => {}
        () = listen => {}
    }
    drop(listener);
    if timeout(SHUTDOWN_HANDLER_TIMEOUT, work.closed())
        .await
        .is_err()
    {
        tracing::debug!("gave up waiting for request handlers");
    }
    let ended = async { while connections.join_next().await.is_some() {} };
    if timeout(SENDING_TIMEOUT, ended).await.is_err() {
        tracing::debug!("closed connections that were still busy");
    }
}

/// Accepts connections and spawns a task for each, until this future is dropped.
async fn accept_loop(
    server: &Arc<Server>,
    listener: &TcpListener,
    work: &watch::Sender<()>,
    connections: &mut JoinSet<()>,
    occupancy: &mut Occupancy,
) {
    let mut times_full = 0_u64;
    loop {
        let accepted = tokio::select! {
            Some(ended) = connections.join_next_with_id() => {
                occupancy.remove(match ended {
                    Ok((id, ())) => id,
                    Err(error) => error.id(),
                });
                continue;
            }
            accepted = listener.accept() => accepted,
        };
        let (stream, peer) = match accepted {
            Ok(accepted) => accepted,
            // The usual cause is a lack of file descriptors, which ends as connections close.
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                if let Some(Errno::MFILE | Errno::NFILE) = Errno::from_io_error(&error) {
                    make_room(occupancy, &mut times_full);
                }
                sleep(ACCEPT_BACKOFF).await;
                continue;
            }
        };
        if occupancy.is_full() {
            make_room(occupancy, &mut times_full);
            // Let the aborted tasks be dropped, which closes their sockets.
            tokio::task::yield_now().await;
        }
        let activity = Activity::new();
        let connection =
            serve_connection(server.clone(), work.clone(), stream, peer, activity.clone());
        let task = connections.spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!(%peer, %error, "a connection failed");
            }
        });
        occupancy.insert(task, activity);
    }
}

/// Closes some connections to free their file descriptors. `times` counts the calls, so that a
/// flood is logged ever more rarely.
fn make_room(occupancy: &mut Occupancy, times: &mut u64) {
    let closed = occupancy.make_room();
    *times += 1;
    if times.is_power_of_two() {
        tracing::warn!(
            closed,
            times,
            "closing idle connections, as the limit of open files is near"
        );
    }
}

/// Serves one connection: performs the TLS handshake, then handles HTTP requests until it closes.
async fn serve_connection(
    server: Arc<Server>,
    work: watch::Sender<()>,
    stream: TcpStream,
    address: SocketAddr,
    activity: Arc<Activity>,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    stream.set_nodelay(true)?;
    let authenticator = &server.config.authenticator;
    let acceptor = TlsAcceptor::from(server.config.tls.config(authenticator.authorities())?);
    let handshake = async {
        let mut stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await??;
        if is_http_2(&stream) {
            timeout(HANDSHAKE_TIMEOUT, stream.fill_buf()).await??;
        }
        Ok::<_, std::io::Error>(stream)
    };
    let stream = tokio::select! {
        stream = handshake => stream?,
        () = server.stopped() => return Ok(()),
    };
    let (_, session) = stream.get_ref();
    let peer = Peer::new(session.peer_certificates().unwrap_or_default());
    let origin = Arc::new(ClientConnection {
        address,
        peer,
        activity,
    });

    Ok(serve_http(server, origin, work, stream).await?)
}

fn is_http_2(stream: &TlsStream<TcpStream>) -> bool {
    let (_, session) = stream.get_ref();
    session.alpn_protocol() == Some(b"h2")
}

/// Serves HTTP on a TLS stream, in the version that ALPN selected.
fn serve_http(
    server: Arc<Server>,
    origin: Arc<ClientConnection>,
    work: watch::Sender<()>,
    stream: TlsStream<TcpStream>,
) -> BoxFuture<'static, hyper::Result<()>> {
    let activity = origin.activity.clone();
    let stopped = server.stopped();
    let max_streams = server.config.connections.max_streams;
    let service = service_fn(move |request| {
        respond(server.clone(), origin.clone(), work.subscribe(), request)
    });
    if is_http_2(&stream) {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        let max_resets = MIN_RESETS.max(max_streams as usize * RESETS_PER_STREAM);
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .max_concurrent_streams(max_streams)
            .max_header_list_size(MAX_HEADER_BYTES)
            .max_send_buf_size(MAX_UNSENT_BYTES)
            .max_pending_accept_reset_streams(max_resets);
        let connection = builder.serve_connection(TokioIo::new(stream), service);
        drive(
            connection,
            activity,
            stopped,
            http2::Connection::graceful_shutdown,
        )
    } else {
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_headers(MAX_HEADERS)
            .max_buf_size(MAX_HEADER_BYTES as usize);
        let connection = builder
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades();
        drive(
            connection,
            activity,
            stopped,
            http1::UpgradeableConnection::graceful_shutdown,
        )
    }
}

/// Handles one request. Holding `working` makes a shutdown wait for the handler.
fn respond(
    server: Arc<Server>,
    origin: Arc<ClientConnection>,
    working: watch::Receiver<()>,
    request: http::Request<Incoming>,
) -> BoxFuture<'static, Result<Response, JoinError>> {
    let is_read = request.method().is_safe();
    let handle = async move {
        let mut response = server.handle(&origin, request).await;
        if let Some(policy) = &server.config.connections.strict_transport_security {
            response
                .headers_mut()
                .insert(STRICT_TRANSPORT_SECURITY, policy.clone());
        }
        drop(working);
        response
    };
    // A write runs in a task of its own. It may take several commits, and must not be cancelled
    // between them when its client disconnects.
    if is_read {
        handle.map(Ok).boxed()
    } else {
        tokio::spawn(handle).boxed()
    }
}

/// Runs a connection until it closes. Its graceful shutdown starts when it has been idle for too
/// long, or when `stopped` completes.
fn drive<C: Future<Output = hyper::Result<()>> + Send + 'static>(
    connection: C,
    activity: Arc<Activity>,
    stopped: impl Future<Output = ()> + Send + 'static,
    graceful_shutdown: fn(Pin<&mut C>),
) -> BoxFuture<'static, hyper::Result<()>> {
    Box::pin(async move {
        let mut connection = pin!(connection);
        tokio::select! {
            outcome = &mut connection => return outcome,
            () = stopped => {}
            () = activity.idle_for(IDLE_TIMEOUT) => {}
        }
        graceful_shutdown(connection.as_mut());
        // Do not wait forever for a client that ignores the shutdown.
        tokio::select! {
            outcome = connection => outcome,
            () = activity.idle_for(GOAWAY_TIMEOUT) => Ok(()),
        }
    })
}
