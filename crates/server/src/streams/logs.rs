//! The `log` subresource of pods: streams a container's log from its kubelet, as plain text or over
//! a WebSocket.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::StatusCode;
use http_body_util::{BodyExt, Empty};
use skeg_egress::body_of;
use skeg_object::{GroupName, Status};
use skeg_registry::Call;
use skeg_schema::api::core::v1::PodLogOptions;
use skeg_subresources::streams::{Location, Log};

use super::error_body;
use crate::request::Request;
use crate::response::{self, Response};
use crate::websocket::{Handshake, Message};
use crate::{Result, Server};

const BINARY: &str = "binary.k8s.io";
const BASE64: &str = "base64.binary.k8s.io";

impl Server {
    /// Serves a request for a pod's log.
    pub(crate) async fn log(&self, call: &Call<'_>, request: &Request<'_>) -> Result<Response> {
        let mut options = request.query.to_object(PodLogOptions::schema())?;
        PodLogOptions::schema()
            .conform(&mut options)
            .map_err(Status::bad_request)?;
        let chunks = match self.config.streams.kubelets.log(call, &options).await? {
            Log::Unscheduled => return Ok(response::empty(StatusCode::NO_CONTENT)),
            Log::Simulated(line) => stream::iter([Ok(line.into())]).boxed(),
            Log::At(location) => self.read_log(call.name(), &location).await?,
        };
        let Some(handshake) = Handshake::of(request)? else {
            let is_followed = PodLogOptions::of(&options).follow().get();
            let chunks = if is_followed {
                chunks.take_until(self.stopped()).boxed()
            } else {
                chunks
            };
            return Ok(response::streamed(200, "text/plain", chunks));
        };
        let protocol = handshake
            .protocols
            .iter()
            .copied()
            .find(|name| [BINARY, BASE64].contains(name));
        if protocol.is_none() && !handshake.protocols.is_empty() {
            return Err(Status::new(
                403,
                "Forbidden",
                format_args!("a log is sent as {BINARY} or {BASE64}"),
            ));
        }
        let wrap = match protocol {
            Some(BASE64) => |chunk| Message::text(BASE64_STANDARD.encode::<Bytes>(chunk)),
            _ => Message::Binary,
        };
        // An empty first message tells the client that it is connected.
        let chunks = stream::iter([Ok(Bytes::new())]).chain(chunks);
        Ok(self.send_only(handshake, protocol, chunks.map_ok(wrap)))
    }

    /// Requests the log from the kubelet, and returns the body as a stream.
    async fn read_log(
        &self,
        pod: &str,
        location: &Location,
    ) -> Result<BoxStream<'static, io::Result<Bytes>>> {
        let streams = &self.config.streams;
        let Location { route, path } = location;
        let request = http::Request::get(path)
            .body(body_of(Empty::new()))
            .map_err(Status::bad_request)?;
        let failed = |why| {
            Status::unclassified(format_args!(
                "Get \"https://{}{path}\": {why}",
                route.authority()
            ))
        };
        let response = streams
            .egress
            .stream(route, request, streams.kubelets.connect_timeout)
            .await;
        let response = response.map_err(|error| failed(error.to_string()))?;
        match response.status() {
            code if code.is_success() => Ok(response
                .into_body()
                .into_data_stream()
                .map_err(io::Error::other)
                .boxed()),
            code if code.is_redirection() => Err(failed("redirects forbidden".to_owned())),
            code => Err(kubelet_error(code, pod, error_body(response).await)),
        }
    }
}

/// Converts a kubelet's error response to the Status that upstream returns for it.
fn kubelet_error(code: StatusCode, pod: &str, text: String) -> Status {
    let (reason, message) = match code.as_u16() {
        400 => return Status::bad_request(text),
        500 => return Status::internal(text),
        401 => (
            "Unauthorized",
            "the server has asked for the client to provide credentials",
        ),
        403 => ("Forbidden", text.as_str()),
        404 => (
            "NotFound",
            "the server could not find the requested resource",
        ),
        429 => ("TooManyRequests", text.as_str()),
        503 => ("ServiceUnavailable", text.as_str()),
        _ => ("", text.as_str()),
    };
    Status::new(
        code.as_u16(),
        reason,
        format_args!("{message} ( pods/log {pod})"),
    )
    .about(GroupName::new("", "pods/log"), pod)
}
