//! Proxies requests for aggregated APIs to their extension API servers.
//!
//! The `skeg-aggregation` crate tracks APIServices and their availability. The request handler
//! calls this module once it has authorized a request whose path belongs to one of them.

use std::sync::Arc;
use std::time::Duration;

use http::header::LOCATION;
use skeg_aggregation::{Api, identity_headers};
use skeg_object::{Status, User};

use crate::input::RequestBody;
use crate::proxy::Target;
use crate::request::Request;
use crate::response::Response;
use crate::{Result, Server};

/// The timeout for connecting to an extension API server or a peer.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

impl Server {
    /// Finds the aggregated API that serves `path`, or whose OpenAPI v3 document is at `path`.
    pub(crate) fn aggregated(&self, path: &str) -> Option<Arc<Api>> {
        let path = path.strip_prefix("/openapi/v3").unwrap_or(path);
        let mut segments = path.strip_prefix("/apis/")?.split('/');
        let group = segments.next()?;
        let version = segments.next()?;
        self.config.aggregator.find(group, version)
    }

    /// Proxies an authorized request to the extension API server of `api`.
    ///
    /// The user's identity travels in the front proxy headers (`X-Remote-User` and so on), so that
    /// the extension API server can authorize the request again.
    pub(crate) async fn proxy_to_extension_server(
        &self,
        api: &Api,
        user: &User,
        request: &Request<'_>,
        payload: &mut RequestBody,
    ) -> Result<Response> {
        let aggregator = &self.config.aggregator;
        let target = Target {
            egress: &aggregator.config.egress,
            route: &aggregator.route(api)?,
            path: request
                .head
                .uri
                .path_and_query()
                .map_or("/", |path| path.as_str()),
            headers: identity_headers(user, request.release)?,
            connect_timeout: CONNECT_TIMEOUT,
        };
        let response = self
            .forward(request, payload, target)
            .await
            .inspect_err(|_| aggregator.suspect(api))?;
        // Redirects are rejected by default: a client would follow one, with its credentials, to
        // wherever the extension API server chose.
        if response.status().is_redirection()
            && response.headers().contains_key(LOCATION)
            && !aggregator.config.forwards_redirects
        {
            return Err(Status::new(
                502,
                "",
                "the backend attempted to redirect this request, which is not permitted",
            ));
        }
        Ok(response)
    }
}
