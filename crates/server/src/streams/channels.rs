//! Translates `exec` and `attach` from the WebSocket subprotocol `v5.channel.k8s.io` to SPDY, like
//! upstream's `StreamTranslatorHandler`.
//!
//! Version 5 lets a client close stdin. Container runtimes understand such a close only over SPDY,
//! so these sessions cannot simply be proxied.

use std::io;
use std::time::Duration;

use bytes::BytesMut;
use http::StatusCode;
use hyper_util::rt::TokioIo;
use skeg_egress::Egress;
use skeg_object::{Status, Value, json};
use skeg_schema::api::core::v1::PodExecOptions;
use skeg_spdy::{self as spdy, Decoder, Event};
use skeg_subresources::streams::Location;
use tokio::io::{AsyncReadExt, ReadHalf, WriteHalf};
use tokio::time::timeout;

use super::{error_body, spdy_request, write};
use crate::proxy::Socket;
use crate::response::Response;
use crate::websocket::{Handshake, Message, Receiver, Sender, run_session};
use crate::{Result, Server};

/// The WebSocket subprotocol that is translated.
pub(super) const PROTOCOL: &str = "v5.channel.k8s.io";
/// The subprotocol spoken to the kubelet. It is version 5 without the close signal.
pub(super) const KUBELET_PROTOCOL: &str = "v4.channel.k8s.io";

/// The SPDY stream type of each channel. The first byte of a WebSocket message is its channel.
const STREAM_TYPES: [&str; 5] = ["stdin", "stdout", "stderr", "error", "resize"];
const STDIN: u8 = 0;
pub(super) const STDOUT: u8 = 1;
pub(super) const STDERR: u8 = 2;
pub(super) const STATUS: u8 = 3;
const RESIZE: u8 = 4;
/// The close signal. The byte after it is the channel to close.
const CLOSE: u8 = 255;

/// The timeout from sending the request to the kubelet until it has accepted every stream.
pub(super) const OPENING_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_STATUS_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 32 << 10;

/// Returns the SPDY stream ID of a channel. Streams that a client opens have odd IDs.
fn stream_of(channel: u8) -> u32 {
    u32::from(channel) * 2 + 1
}

/// The channels of a session, in the order in which client-go opens their SPDY streams.
pub(super) fn channels_of(options: PodExecOptions<'_>) -> Vec<u8> {
    // A terminal merges stderr into stdout.
    let tty = options.tty().get();
    let channels = [
        (STATUS, true),
        (STDIN, options.stdin().get()),
        (STDOUT, options.stdout().get()),
        (STDERR, options.stderr().get() && !tty),
        (RESIZE, tty),
    ];
    let wanted = channels.into_iter().filter(|(_, is_wanted)| *is_wanted);
    wanted.map(|(channel, _)| channel).collect()
}

impl Server {
    /// Accepts the client's WebSocket, and runs a session that connects it to the kubelet.
    pub(super) fn translate(
        &self,
        handshake: Handshake<'_>,
        location: Location,
        options: &Value,
    ) -> Response {
        let streams = &self.config.streams;
        let mut channels = channels_of(PodExecOptions::of(options));
        // The IDs of SPDY streams must rise.
        channels.sort_unstable();
        let session = Session {
            egress: streams.egress.clone(),
            connect_timeout: streams.kubelets.connect_timeout,
            location,
            channels,
        };
        self.accept(handshake, Some(PROTOCOL), |sender, receiver| {
            session.run(sender, receiver)
        })
    }
}

/// One `exec` or `attach` session.
struct Session {
    egress: Egress,
    connect_timeout: Duration,
    /// The kubelet's endpoint for the session.
    location: Location,
    /// The channels that the client asked for, and the status channel.
    channels: Vec<u8>,
}

impl Session {
    async fn run(self, mut client: Sender, input: Receiver) -> io::Result<()> {
        // An empty message on the first output channel tells the client that it is connected.
        let first = self
            .channels
            .iter()
            .copied()
            .find(|&channel| channel != STDIN)
            .unwrap_or(STATUS);
        client.send(message(first, &[])).await?;
        let timed_out = |_| Err(Status::timeout("the kubelet did not open the streams"));
        let opened = timeout(OPENING_TIMEOUT, self.open()).await;
        match opened.unwrap_or_else(timed_out) {
            Ok((events, kubelet)) => {
                let sending = self.pass_output(events, client);
                run_session(sending, self.pass_input(input, kubelet)).await
            }
            Err(error) => {
                let status = json::to_vec(&error.to_value());
                run_session(end(client, &status), input.ignore()).await
            }
        }
    }

    /// Connects to the kubelet, and opens a SPDY stream for each channel.
    async fn open(&self) -> Result<(Events, WriteHalf<Socket>)> {
        let request = spdy_request(&self.location.path, [KUBELET_PROTOCOL])?;
        let response = self
            .egress
            .stream(&self.location.route, request, self.connect_timeout)
            .await;
        let response = response
            .map_err(|error| Status::internal(format_args!("error dialing backend: {error}")))?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(Status::internal(format!(
                "unable to upgrade connection: {}",
                error_body(response).await.trim()
            )));
        }
        let socket = TokioIo::new(
            hyper::upgrade::on(response)
                .await
                .map_err(Status::internal)?,
        );
        let (from, mut kubelet) = tokio::io::split(socket);
        let streams = self
            .channels
            .iter()
            .map(|&channel| (stream_of(channel), STREAM_TYPES[usize::from(channel)]));
        let frames = spdy::open(streams).map_err(Status::internal)?;
        write(&mut kubelet, &frames)
            .await
            .map_err(Status::internal)?;

        // Data is lost if it is sent before its stream has been accepted.
        let mut events = Events::new(from);
        for _ in &self.channels {
            let Event::Accepted { .. } = events.next().await? else {
                return Err(Status::internal("the kubelet refused a stream"));
            };
        }
        Ok((events, kubelet))
    }

    /// Copies the process's output to the client. The exit status is held back until the end,
    /// because a client stops reading when it arrives.
    async fn pass_output(&self, mut events: Events, mut client: Sender) -> io::Result<()> {
        let mut status = Vec::new();
        let cut_short = loop {
            match events.next().await {
                Ok(Event::Data { stream, bytes }) if stream == stream_of(STATUS) => {
                    if status.len() + bytes.len() > MAX_STATUS_BYTES {
                        status.clear();
                        break Status::internal("the kubelet's status is too large");
                    }
                    status.extend_from_slice(&bytes);
                }
                Ok(Event::Data { stream, bytes }) => {
                    let is_its_channel = |&channel: &u8| stream_of(channel) == stream;
                    if let Some(channel) = [STDOUT, STDERR].into_iter().find(is_its_channel) {
                        client.send(message(channel, &bytes)).await?;
                    }
                }
                Ok(Event::Ended { stream }) if stream == stream_of(STATUS) => {
                    break connection_lost();
                }
                Ok(_) => {}
                Err(error) => break error,
            }
        };
        // Always send a status, because a client that gets none reports success.
        if status.is_empty() {
            status = json::to_vec(&cut_short.to_value());
        }
        end(client, &status).await
    }

    /// Copies stdin and terminal resizes from the client to the kubelet.
    async fn pass_input(&self, mut input: Receiver, mut kubelet: WriteHalf<Socket>) {
        let is_input =
            |channel: &u8| matches!(*channel, STDIN | RESIZE) && self.channels.contains(channel);
        while let Some(message) = input.next().await {
            let mut frames = Vec::new();
            match message {
                // Pings are forwarded, so that the container runtime does not close a quiet
                // session.
                Message::Ping(_) => spdy::ping(&mut frames),
                Message::Binary(_) | Message::Text(_) => match &message.into_data()[..] {
                    [CLOSE, channel] if is_input(channel) => {
                        spdy::finish(stream_of(*channel), &mut frames)
                    }
                    [channel, bytes @ ..] if is_input(channel) => {
                        spdy::data(stream_of(*channel), bytes, &mut frames)
                    }
                    _ => {}
                },
                _ => {}
            }
            // A process may exit without reading its input. Keep the session open, as its output
            // may still be in transit.
            if write(&mut kubelet, &frames).await.is_err() {
                return input.ignore().await;
            }
        }
    }
}

/// Reads and decodes the SPDY frames that the other end sends.
pub(super) struct Events {
    from: ReadHalf<Socket>,
    decoder: Decoder,
    buffer: BytesMut,
}

impl Events {
    pub(super) fn new(from: ReadHalf<Socket>) -> Self {
        Self {
            from,
            decoder: Decoder::default(),
            buffer: BytesMut::new(),
        }
    }

    pub(super) async fn next(&mut self) -> Result<Event> {
        loop {
            let decoded = self.decoder.decode(&mut self.buffer);
            if let Some(event) = decoded.map_err(Status::internal)? {
                return Ok(event);
            }
            self.buffer.reserve(READ_BYTES);
            if let Ok(0) | Err(_) = self.from.read_buf(&mut self.buffer).await {
                return Err(connection_lost());
            }
        }
    }
}

fn connection_lost() -> Status {
    Status::internal("the connection to the kubelet ended before the process did")
}

pub(super) fn message(channel: u8, bytes: &[u8]) -> Message {
    Message::binary([&[channel], bytes].concat())
}

/// Sends the final status, and closes the WebSocket.
async fn end(mut client: Sender, status: &[u8]) -> io::Result<()> {
    client.send(message(STATUS, status)).await?;
    client.close().await
}
