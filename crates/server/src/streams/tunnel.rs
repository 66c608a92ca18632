//! `portforward` for clients that tunnel SPDY through a WebSocket, like upstream's
//! `TunnelingHandler`. The server unwraps the bytes and passes them to the kubelet unparsed.

use std::io;

use bytes::BytesMut;
use http::StatusCode;
use hyper_util::rt::TokioIo;
use skeg_object::Status;
use skeg_subresources::streams::Location;
use tokio::io::{AsyncReadExt, ReadHalf, WriteHalf};

use super::{STREAM_PROTOCOL, spdy_request, write};
use crate::proxy::{Socket, failed_dial, not_switched, relay};
use crate::response::Response;
use crate::websocket::{Handshake, Message, Receiver, Sender, run_session};
use crate::{Result, Server};

/// The prefix of the WebSocket subprotocols that tunnel SPDY.
const PREFIX: &str = "SPDY/3.1+";
const READ_BYTES: usize = 32 << 10;

/// Lists the subprotocols that the client offers to speak inside the tunnel.
fn inner_protocols<'a>(handshake: &Handshake<'a>) -> impl Iterator<Item = &'a str> {
    handshake
        .protocols
        .iter()
        .filter_map(|name| name.strip_prefix(PREFIX))
        .filter(|name| name.ends_with(".k8s.io"))
}

/// Whether the client asks to tunnel SPDY.
pub(super) fn is_offered(handshake: &Handshake<'_>) -> bool {
    inner_protocols(handshake).next().is_some()
}

impl Server {
    /// Opens a SPDY connection to the kubelet, then accepts the client's WebSocket and joins the
    /// two.
    pub(super) async fn tunnel(
        &self,
        handshake: Handshake<'_>,
        location: Location,
    ) -> Result<Response> {
        let streams = &self.config.streams;
        let request = spdy_request(&location.path, inner_protocols(&handshake))?;
        let response =
            streams
                .egress
                .stream(&location.route, request, streams.kubelets.connect_timeout);
        let response = response.await.map_err(failed_dial)?;
        match response.status() {
            StatusCode::SWITCHING_PROTOCOLS => {}
            code if code.as_u16() < 400 => return Err(not_switched(code)),
            _ => return Ok(relay(response, self.stopped())),
        }
        let agreed = response
            .headers()
            .get(STREAM_PROTOCOL)
            .and_then(|name| name.to_str().ok());
        let agreed = agreed.map(|name| format!("{PREFIX}{name}"));
        let kubelet = TokioIo::new(
            hyper::upgrade::on(response)
                .await
                .map_err(Status::internal)?,
        );
        let session = |client, input| {
            let (from_kubelet, to_kubelet) = tokio::io::split(kubelet);
            run_session(
                pass_output(from_kubelet, client),
                pass_input(input, to_kubelet),
            )
        };
        Ok(self.accept(handshake, agreed.as_deref(), session))
    }
}

/// Wraps the kubelet's bytes in WebSocket messages, until its connection ends.
async fn pass_output(mut kubelet: ReadHalf<Socket>, mut client: Sender) -> io::Result<()> {
    let mut buffer = BytesMut::with_capacity(READ_BYTES);
    while let Ok(1..) = kubelet.read_buf(&mut buffer).await {
        client
            .send(Message::Binary(buffer.split().freeze()))
            .await?;
        buffer.reserve(READ_BYTES);
    }
    client.close().await
}

/// Writes the content of the client's binary messages to the kubelet.
async fn pass_input(mut input: Receiver, mut kubelet: WriteHalf<Socket>) {
    while let Some(message) = input.next().await {
        if message.is_binary() && write(&mut kubelet, &message.into_data()).await.is_err() {
            return input.ignore().await;
        }
    }
}
