//! The subresources that stream from a node, a pod or a Service: `log`, `exec`, `attach`,
//! `portforward` and `proxy`.
//!
//! `skeg-subresources` decides where each request leads. This module and its submodules carry the
//! bytes, and translate between WebSocket and SPDY where a kubelet needs that.

mod channels;
mod links;
mod logs;
mod proxies;
mod simulated;
mod tunnel;

use std::io;

use bytes::Bytes;
use http::HeaderMap;
use http::header::{CONNECTION, UPGRADE};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Incoming;
use skeg_egress::{Body, Egress, body_of};
use skeg_object::{Access, Decision, Status};
use skeg_registry::Call;
use skeg_release::Feature;
use skeg_subresources::streams::{Kubelets, Session};
use tokio::io::{AsyncWriteExt, WriteHalf};

use crate::input::RequestBody;
use crate::proxy::{Socket, Target, upgrade_of};
use crate::request::Request;
use crate::response::Response;
use crate::websocket::Handshake;
use crate::{Result, Server};

/// The header in which the two ends of a SPDY connection negotiate its subprotocol.
const STREAM_PROTOCOL: &str = "x-stream-protocol-version";
/// The most bytes that are read of a kubelet's error response.
const MAX_ERROR_BYTES: usize = 50_000;

/// The means to reach kubelets, pods and Services.
pub struct Streams {
    /// Opens the outbound connections.
    pub egress: Egress,
    /// Resolves a request to its kubelet or other backend.
    pub kubelets: Kubelets,
}

impl Server {
    /// Serves `exec`, `attach`, `portforward` and `proxy`, the subresources with the verb
    /// `connect`.
    pub(crate) async fn connect(
        &self,
        call: &Call<'_>,
        request: &Request<'_>,
        payload: &mut RequestBody,
    ) -> Result<Response> {
        if request.query.get("dryRun").is_some() {
            return Err(Status::bad_request("dryRun is not supported"));
        }
        if call.subresource() == "proxy" {
            return self.proxy(call, request, payload).await;
        }
        let Streams { egress, kubelets } = &self.config.streams;
        let options = request.query.to_object(call.schema()?)?;
        let options = call.connect(options).await?;
        authorize_session(call).await?;
        let session = kubelets.session(call, &options).await?;
        let Some(upgrade) = upgrade_of(request) else {
            return Err(Status::bad_request("Upgrade request required"));
        };
        let location = match session {
            Session::At(location) => location,
            Session::Simulated(answer) => {
                return self.answer_exec(request, upgrade, &answer, &options);
            }
        };
        let release = call.release();
        let translates = release.is_enabled(Feature::TranslateStreamCloseWebsocketRequests);
        let tunnels = release.is_enabled(Feature::PortForwardWebsockets);
        match (Handshake::of(request)?, call.subresource()) {
            (Some(handshake), "exec" | "attach")
                if translates && handshake.offers(channels::PROTOCOL) =>
            {
                Ok(self.translate(handshake, location, &options))
            }
            (Some(handshake), "portforward") if tunnels && tunnel::is_offered(&handshake) => {
                self.tunnel(handshake, location).await
            }
            // A kubelet speaks SPDY and the older WebSocket protocols itself.
            _ => {
                let target = Target {
                    egress,
                    route: &location.route,
                    path: &location.path,
                    headers: HeaderMap::new(),
                    connect_timeout: kubelets.connect_timeout,
                };
                self.forward(request, payload, target).await
            }
        }
    }
}

/// A WebSocket starts with a GET, which has been authorized as a `get`. Whoever may only read is
/// not to run commands, so a session needs `create` too, as it does over SPDY.
async fn authorize_session(call: &Call<'_>) -> Result<()> {
    let gate = Feature::AuthorizePodWebsocketUpgradeCreatePermission;
    if call.access().verb == "create" || !call.release().is_enabled(gate) {
        return Ok(());
    }
    let access = Access {
        verb: "create",
        ..*call.access()
    };
    let verdict = call.registry().verdict(call.user(), &access, false).await;
    if verdict.decision == Decision::Allow {
        return Ok(());
    }
    Err(match verdict.error {
        Some(error) => Status::unclassified(error),
        None => Status::forbidden(
            call.resource().group_resource(),
            call.name(),
            verdict.reason,
        ),
    })
}

/// Builds a request that asks a kubelet to upgrade to SPDY with one of the subprotocols
/// `protocols`.
fn spdy_request<'a>(
    path: &str,
    protocols: impl IntoIterator<Item = &'a str>,
) -> Result<http::Request<Body>> {
    let mut request = http::Request::post(path)
        .header(CONNECTION, "Upgrade")
        .header(UPGRADE, "SPDY/3.1");
    for protocol in protocols {
        request = request.header(STREAM_PROTOCOL, protocol);
    }
    request
        .body(body_of(Empty::<Bytes>::new()))
        .map_err(Status::bad_request)
}

/// Reads the body of a kubelet's error response. Falls back to the status code if that fails.
async fn error_body(response: http::Response<Incoming>) -> String {
    let (head, body) = response.into_parts();
    match Limited::new(body, MAX_ERROR_BYTES).collect().await {
        Ok(body) => String::from_utf8_lossy(&body.to_bytes()).into_owned(),
        Err(_) => head.status.to_string(),
    }
}

/// Writes to a kubelet's connection, and flushes it.
async fn write(kubelet: &mut WriteHalf<Socket>, bytes: &[u8]) -> io::Result<()> {
    kubelet.write_all(bytes).await?;
    kubelet.flush().await
}
