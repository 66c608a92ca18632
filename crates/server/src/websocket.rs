//! The server side of WebSocket connections, for watches, logs, `exec`, `attach` and `portforward`.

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

use crate::proxy::{HALF_CLOSE_TIMEOUT, Socket, protocols_of, upgrade_of};
use crate::request::Request;
use crate::response::{self, Response};
use crate::{Result, Server};

const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// The message size limit for a client that only receives, and so has nothing to send but pings.
const MAX_IGNORED_BYTES: usize = 64 << 10;
const READ_BUFFER_BYTES: usize = 8 << 10;

/// A client's request to open a WebSocket.
pub(crate) struct Handshake<'a> {
    client: OnUpgrade,
    key: &'a str,
    /// The subprotocols that the client offers, in its order of preference.
    pub protocols: Vec<&'a str>,
    max_message_bytes: usize,
}

impl<'a> Handshake<'a> {
    /// Validates a WebSocket handshake. Returns `None` if the request does not ask for a WebSocket.
    pub(crate) fn of(request: &'a Request<'_>) -> Result<Option<Self>> {
        if !request.header(UPGRADE).eq_ignore_ascii_case("websocket") {
            return Ok(None);
        }
        let Some(client) = upgrade_of(request) else {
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

/// The sending half of a WebSocket.
pub(crate) struct Sender(SplitSink<WebSocketStream<Socket>, Message>);

impl Sender {
    pub(crate) async fn send(&mut self, message: Message) -> io::Result<()> {
        self.0.send(message).await.map_err(io::Error::other)
    }

    pub(crate) async fn close(mut self) -> io::Result<()> {
        let frame = CloseFrame {
            code: CloseCode::Normal,
            reason: "".into(),
        };
        self.send(Message::Close(Some(frame))).await
    }
}

/// The receiving half of a WebSocket. Pings are answered only while it is being read.
pub(crate) struct Receiver(SplitStream<WebSocketStream<Socket>>);

impl Receiver {
    /// Returns the next message, or `None` once the client has disconnected or violated the
    /// protocol.
    pub(crate) async fn next(&mut self) -> Option<Message> {
        self.0
            .next()
            .await?
            .inspect_err(|error| tracing::debug!(%error, "a WebSocket broke off"))
            .ok()
    }

    /// Discards messages until the client disconnects.
    pub(crate) async fn ignore(mut self) {
        while self.next().await.is_some() {}
    }
}

/// Runs the sending and the receiving side of a session. The session ends when the sending side is
/// done, or earlier if the client disconnects, which ends the receiving side.
pub(crate) async fn run_session(
    sending: impl Future<Output = io::Result<()>>,
    receiving: impl Future<Output = ()>,
) -> io::Result<()> {
    let mut receiving = pin!(receiving);
    tokio::select! {
        outcome = sending => outcome?,
        () = &mut receiving => return Ok(()),
    }
    // Keep reading for a moment. Closing a socket with unread input resets the connection, and the
    // client would lose the last output.
    Ok(tokio::time::timeout(HALF_CLOSE_TIMEOUT, receiving).await?)
}

impl Server {
    /// Returns the 101 response that opens the WebSocket, and runs `session` on it in a new task.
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
            (CONNECTION, Some("Upgrade")),
            (UPGRADE, Some("websocket")),
            (SEC_WEBSOCKET_ACCEPT, Some(proof.as_str())),
            (SEC_WEBSOCKET_PROTOCOL, protocol),
        ];
        for (name, value) in headers {
            if let Some(value) = value
                && let Ok(value) = HeaderValue::try_from(value)
            {
                response.headers_mut().insert(name, value);
            }
        }
        response
    }

    /// Opens a WebSocket that sends `messages`, and ignores whatever the client sends.
    pub(crate) fn send_only(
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
            let sending = async move {
                let mut messages = pin!(messages);
                while let Some(message) = messages.next().await {
                    sender.send(message?).await?;
                }
                sender.close().await
            };
            run_session(sending, receiver.ignore())
        })
    }
}

/// Wraps bytes in a text message. Fails if they are not UTF-8.
pub(crate) fn text(bytes: Bytes) -> io::Result<Message> {
    bytes
        .try_into()
        .map(Message::Text)
        .map_err(io::Error::other)
}
