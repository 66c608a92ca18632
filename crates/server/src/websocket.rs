//! The server's side of a WebSocket.

use std::io;
use std::pin::pin;

use bytes::Bytes;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, Stream, StreamExt};
use http::header::{
    CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL,
    SEC_WEBSOCKET_VERSION, UPGRADE,
};
use http::{HeaderValue, Method, StatusCode};
use hyper::upgrade::OnUpgrade;
use skeg_object::Status;
use tokio_tungstenite::WebSocketStream;
pub(crate) use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};

use crate::handler::Request;
use crate::proxy::{LINGER, Socket, protocols_of, upgrade_of};
use crate::response::{self, Response};
use crate::{Result, Server};

const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// A client that only listens has nothing to say but pings.
const MAX_IGNORED_BYTES: usize = 64 << 10;
const READ_BUFFER_BYTES: usize = 8 << 10;

/// A client's request for a WebSocket.
pub(crate) struct Handshake<'a> {
    client: OnUpgrade,
    key: &'a str,
    /// In the client's order.
    pub protocols: Vec<&'a str>,
    max_message_bytes: usize,
}

impl<'a> Handshake<'a> {
    /// `None` for any other request.
    pub(crate) fn of(request: &'a Request<'_>) -> Result<Option<Self>> {
        let is_asked = request.header(UPGRADE).eq_ignore_ascii_case("websocket");
        let Some(client) = is_asked.then(|| upgrade_of(request)).flatten() else {
            return Ok(None);
        };
        let key = request.header(SEC_WEBSOCKET_KEY);
        if request.head.method != Method::GET
            || key.is_empty()
            || request.header(SEC_WEBSOCKET_VERSION) != "13"
        {
            return Err(Status::bad_request(
                "a WebSocket needs GET, a Sec-WebSocket-Key and Sec-WebSocket-Version: 13",
            ));
        }
        let protocols = protocols_of(&request.head.headers).collect();
        Ok(Some(Self {
            client,
            key,
            protocols,
            max_message_bytes: MAX_MESSAGE_BYTES,
        }))
    }

    pub(crate) fn offers(&self, protocol: &str) -> bool {
        self.protocols.contains(&protocol)
    }
}

pub(crate) struct Sender(SplitSink<WebSocketStream<Socket>, Message>);

impl Sender {
    pub(crate) async fn send(&mut self, message: Message) -> io::Result<()> {
        self.0.send(message).await.map_err(io::Error::other)
    }

    pub(crate) async fn close(mut self) -> io::Result<()> {
        self.send(Message::Close(Some(CloseFrame {
            code: CloseCode::Normal,
            reason: "".into(),
        })))
        .await
    }
}

/// Pings are answered for as long as it is read.
pub(crate) struct Receiver(SplitStream<WebSocketStream<Socket>>);

impl Receiver {
    /// `None` once the client has gone, or has broken the protocol.
    pub(crate) async fn next(&mut self) -> Option<Message> {
        self.0
            .next()
            .await?
            .inspect_err(|error| tracing::debug!(%error, "a WebSocket broke off"))
            .ok()
    }

    pub(crate) async fn ignore(mut self) {
        while self.next().await.is_some() {}
    }
}

/// Runs `speaking` to its end, unless the client leaves first, which ends `listening`.
pub(crate) async fn converse(
    speaking: impl Future<Output = io::Result<()>>,
    listening: impl Future<Output = ()>,
) -> io::Result<()> {
    let mut listening = pin!(listening);
    tokio::select! {
        outcome = speaking => outcome?,
        () = &mut listening => return Ok(()),
    }
    // To close with input unread would reset the connection, and lose the last output.
    Ok(tokio::time::timeout(LINGER, listening).await?)
}

impl Server {
    /// The answer that opens the WebSocket, on which `session` then runs.
    pub(crate) fn accept<F: Future<Output = io::Result<()>> + Send>(
        &self,
        handshake: Handshake<'_>,
        protocol: Option<&str>,
        session: impl FnOnce(Sender, Receiver) -> F + Send + 'static,
    ) -> Response {
        let limit = Some(handshake.max_message_bytes);
        let config = WebSocketConfig::default().read_buffer_size(READ_BUFFER_BYTES);
        let config = config.max_message_size(limit).max_frame_size(limit);
        self.after_upgrade(handshake.client, move |socket| async move {
            let (sink, stream) =
                WebSocketStream::from_raw_socket(socket, Role::Server, Some(config))
                    .await
                    .split();
            session(Sender(sink), Receiver(stream)).await
        });
        let mut response = response::empty(StatusCode::SWITCHING_PROTOCOLS);
        let proof = derive_accept_key(handshake.key.as_bytes());
        let headers = [
            (CONNECTION, "Upgrade"),
            (UPGRADE, "websocket"),
            (SEC_WEBSOCKET_ACCEPT, &proof),
        ];
        for (name, value) in headers
            .into_iter()
            .chain(protocol.map(|protocol| (SEC_WEBSOCKET_PROTOCOL, protocol)))
        {
            response
                .headers_mut()
                .extend(HeaderValue::try_from(value).map(|value| (name, value)));
        }
        response
    }

    /// A WebSocket whose client only listens.
    pub(crate) fn broadcast(
        &self,
        handshake: Handshake<'_>,
        protocol: Option<&str>,
        messages: impl Stream<Item = io::Result<Message>> + Send + 'static,
    ) -> Response {
        let handshake = Handshake {
            max_message_bytes: MAX_IGNORED_BYTES,
            ..handshake
        };
        self.accept(handshake, protocol, |mut sender, receiver| {
            let speaking = async move {
                let mut messages = pin!(messages);
                while let Some(message) = messages.next().await {
                    sender.send(message?).await?;
                }
                sender.close().await
            };
            converse(speaking, receiver.ignore())
        })
    }
}

pub(crate) fn text(bytes: Bytes) -> io::Result<Message> {
    bytes
        .try_into()
        .map(Message::Text)
        .map_err(io::Error::other)
}
