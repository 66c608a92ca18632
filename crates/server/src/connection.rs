//! Accepting connections, and speaking TLS and HTTP on them.

use std::error::Error;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::Server;

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
/// Also how long an idle HTTP/1.1 connection is kept.
const HEADER_PATIENCE: Duration = Duration::from_secs(90);
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(2);
/// Finds peers that vanished, whose watches would otherwise run to their timeout.
const PING_INTERVAL: Duration = Duration::from_secs(180);
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
const MAX_STREAMS: u32 = 1000;
const MAX_HEADER_BYTES: u32 = 1 << 20;

pub(crate) async fn accept(server: Arc<Server>, listener: TcpListener, stop: impl Future<Output = ()>) {
    let acceptor = TlsAcceptor::from(Arc::new(server.config.tls.clone()));
    let (mut stop, mut connections) = (pin!(stop), JoinSet::new());
    loop {
        tokio::select! {
            () = &mut stop => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, peer)) => {
                    let connection = converse(server.clone(), acceptor.clone(), stream);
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
    if timeout(SHUTDOWN_PATIENCE, connections.join_all()).await.is_err() {
        tracing::debug!("closed connections that were still busy");
    }
}

async fn converse(
    server: Arc<Server>,
    acceptor: TlsAcceptor,
    stream: TcpStream,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    stream.set_nodelay(true)?;
    let mut stopped = pin!(server.stopped());
    let stream = tokio::select! {
        stream = timeout(HANDSHAKE_PATIENCE, acceptor.accept(stream)) => stream??,
        () = &mut stopped => return Ok(()),
    };
    let (_, session) = stream.get_ref();
    let peer = Arc::new(server.config.client_cas.peer(session.peer_certificates().unwrap_or_default()));

    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_PATIENCE);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEADER_BYTES);
    let builder = if session.alpn_protocol() == Some(b"h2") { builder.http2_only() } else { builder.http1_only() };
    let service = service_fn(|request: http::Request<hyper::body::Incoming>| {
        let (server, peer) = (server.clone(), peer.clone());
        async move {
            let is_read = request.method().is_safe();
            let answer = async move { server.handle(&peer, request).await };
            // A write may take several commits, and must not stop between them because its client has left.
            if is_read { Ok(answer.await) } else { tokio::spawn(answer).await }
        }
    });

    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        outcome = &mut connection => return outcome,
        () = stopped => connection.as_mut().graceful_shutdown(),
    }
    connection.await
}
