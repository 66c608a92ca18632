//! Carries the connections of a confined command out of its namespace, if the gate admits them.

use std::convert::Infallible;
use std::error::Error;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, Uri};
use http_body_util::{Empty, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use skeg_egress::{Body, HostPort, Security, body_of};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::gate::Gate;

const HTTP_PORT: u16 = 80;

pub(crate) type Failure = Box<dyn Error + Send + Sync>;
/// The work of a `CONNECT` request that goes on after its response.
type Tunnel = Pin<Box<dyn Future<Output = Result<(), Failure>> + Send>>;

/// Leads each connection to the same address on the host's loopback.
pub(crate) async fn serve_port(listener: TcpListener, gate: Arc<Gate>) {
    serve(listener, |client| forward(client, gate.clone())).await;
}

/// Serves as an HTTP proxy.
pub(crate) async fn serve_proxy(listener: TcpListener, gate: Arc<Gate>) {
    serve(listener, |client| proxy(client, gate.clone())).await;
}

/// Handles each connection of a listener on a task of its own.
pub(crate) async fn serve<Connection>(
    listener: TcpListener,
    handle: impl Fn(TcpStream) -> Connection,
) where
    Connection: Future<Output = Result<(), Failure>> + Send + 'static,
{
    // The connections end when this task is aborted.
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let connection = handle(client);
        connections.spawn(async {
            if let Err(error) = connection.await {
                tracing::debug!(%error, "a connection of the confined command failed");
            }
        });
    }
}

async fn forward(mut client: TcpStream, gate: Arc<Gate>) -> Result<(), Failure> {
    client.set_nodelay(true)?;
    let server = client.local_addr()?.into();
    if gate.admit(&server).await.is_ok() {
        let mut server = gate.relay.connect(&server).await?;
        copy_bidirectional(&mut client, &mut server).await?;
    }
    Ok(())
}

async fn proxy(client: TcpStream, gate: Arc<Gate>) -> Result<(), Failure> {
    let (tunnels, mut opened) = mpsc::unbounded_channel();
    let service = service_fn(move |request| {
        let gate = gate.clone();
        let tunnels = tunnels.clone();
        async move {
            let response = answer(request, &gate, &tunnels).await;
            Ok::<_, Infallible>(response.unwrap_or_else(|why| text(StatusCode::BAD_GATEWAY, why)))
        }
    });
    http1::Builder::new()
        .serve_connection(TokioIo::new(client), service)
        .with_upgrades()
        .await?;
    match opened.try_recv() {
        Ok(tunnel) => tunnel.await,
        Err(_) => Ok(()),
    }
}

/// Answers a `CONNECT`, or passes on a request whose target is a whole `http` URL.
async fn answer(
    mut request: Request<Incoming>,
    gate: &Gate,
    tunnels: &mpsc::UnboundedSender<Tunnel>,
) -> Result<Response<Body>, Failure> {
    let server = HostPort::of(request.uri(), HTTP_PORT).ok_or("the request names no host")?;
    if let Err(obstacle) = gate.admit(&server).await {
        let why = format!("skeg rehearse keeps its command from {server}, as {obstacle}");
        return Ok(text(StatusCode::FORBIDDEN, why));
    }
    if request.method() != Method::CONNECT {
        let path = request.uri().path_and_query().cloned();
        *request.uri_mut() = path.map(Uri::from).unwrap_or_default();
        let request = request.map(body_of);
        let response = gate.relay.send(&server, Security::Plain, request).await?;
        return Ok(response.map(body_of));
    }
    let mut server = gate.relay.connect(&server).await?;
    let tunnel = async move {
        let mut client = TokioIo::new(hyper::upgrade::on(request).await?);
        copy_bidirectional(&mut client, &mut server).await?;
        Ok(())
    };
    tunnels
        .send(Box::pin(tunnel))
        .map_err(|_| "the client has gone")?;
    Ok(Response::new(body_of(Empty::new())))
}

fn text(status: StatusCode, text: impl ToString) -> Response<Body> {
    let mut response = Response::new(body_of(Full::new(Bytes::from(text.to_string()))));
    *response.status_mut() = status;
    response
}
