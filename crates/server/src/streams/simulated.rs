//! Answers an `exec` in a simulated pod as a container runtime would, over a WebSocket or SPDY.

use std::collections::HashMap;
use std::io;

use futures_util::stream;
use http::header::{CONNECTION, UPGRADE};
use http::{HeaderValue, StatusCode};
use hyper::upgrade::OnUpgrade;
use skeg_object::{Status, Value, json, value};
use skeg_schema::api::core::v1::PodExecOptions;
use skeg_spdy::{self as spdy, Acceptor, Event};
use skeg_subresources::streams::ExecAnswer;
use tokio::time::timeout;

use super::channels::{
    Events, KUBELET_PROTOCOL, OPENING_TIMEOUT, PROTOCOL, STATUS, STDERR, STDOUT, channels_of,
    message,
};
use super::{STREAM_PROTOCOL, write};
use crate::proxy::{HALF_CLOSE_TIMEOUT, Socket};
use crate::request::Request;
use crate::response::{self, Response};
use crate::websocket::Handshake;
use crate::{Result, Server};

/// What is sent, in order, each with its channel.
type Output = Vec<(u8, Vec<u8>)>;

impl Server {
    pub(super) fn answer_exec(
        &self,
        request: &Request<'_>,
        upgrade: OnUpgrade,
        answer: &ExecAnswer,
        options: &Value,
    ) -> Result<Response> {
        let options = PodExecOptions::of(options);
        let channels = channels_of(options);
        let mut output = output_of(answer, options.tty().get());
        output.retain(|(channel, _)| channels.contains(channel));
        let too_old = || {
            let why = format!("a simulated pod answers exec over {KUBELET_PROTOCOL} or later");
            Status::bad_request(why)
        };

        if let Some(handshake) = Handshake::of(request)? {
            let mut protocols = [PROTOCOL, KUBELET_PROTOCOL].into_iter();
            let protocol = protocols
                .find(|it| handshake.offers(it))
                .ok_or_else(too_old)?;
            let messages = output.into_iter();
            let messages = messages.map(|(channel, bytes)| Ok(message(channel, &bytes)));
            return Ok(self.send_only(handshake, Some(protocol), stream::iter(messages)));
        }

        let mut offers = request.head.headers.get_all(STREAM_PROTOCOL).into_iter();
        if !offers.any(|offer| offer == KUBELET_PROTOCOL) {
            return Err(too_old());
        }
        self.after_upgrade(upgrade, |socket| send_over_spdy(socket, channels, output));
        let mut response = response::empty(StatusCode::SWITCHING_PROTOCOLS);
        let headers = response.headers_mut();
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("SPDY/3.1"));
        headers.insert(STREAM_PROTOCOL, HeaderValue::from_static(KUBELET_PROTOCOL));
        Ok(response)
    }
}

fn output_of(answer: &ExecAnswer, has_terminal: bool) -> Output {
    let status = match answer.exit_code {
        0 => value!({"metadata": {}, "status": "Success"}),
        code => value!({
            "metadata": {},
            "status": "Failure",
            "message": (format!("command terminated with non-zero exit code: {code}")),
            "reason": "NonZeroExitCode",
            "details": {"causes": [{"reason": "ExitCode", "message": (code.to_string())}]},
        }),
    };
    let stderr = if has_terminal { STDOUT } else { STDERR };
    vec![
        (STDOUT, answer.stdout.clone().into()),
        (stderr, answer.stderr.clone().into()),
        (STATUS, json::to_vec(&status)),
    ]
}

/// The streams are told apart by the order in which they are opened. Their headers are compressed
/// with a dictionary that Skeg does not have, and client-go is the one client that speaks SPDY.
async fn send_over_spdy(socket: Socket, channels: Vec<u8>, output: Output) -> io::Result<()> {
    let (from, mut client) = tokio::io::split(socket);
    let mut events = Events::new(from);
    let mut acceptor = Acceptor::default();
    let mut streams = HashMap::new();
    while let Some(&channel) = channels.get(streams.len()) {
        let event = timeout(OPENING_TIMEOUT, events.next()).await?;
        if let Event::Opened { stream } =
            event.map_err(|it| io::Error::other(it.message.clone()))?
        {
            write(&mut client, &acceptor.accept(stream)?).await?;
            streams.insert(channel, stream);
        }
    }

    let mut frames = Vec::new();
    for (channel, bytes) in &output {
        spdy::data(streams[channel], bytes, &mut frames);
    }
    for &stream in streams.values() {
        spdy::finish(stream, &mut frames);
    }
    write(&mut client, &frames).await?;
    // Closing a socket with unread input resets it, and the client would lose the output.
    let disconnection = async { while events.next().await.is_ok() {} };
    Ok(timeout(HALF_CLOSE_TIMEOUT, disconnection).await?)
}
