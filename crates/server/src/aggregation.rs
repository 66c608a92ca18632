//! Requests that another server answers.

use std::sync::Arc;
use std::time::Duration;

use http::header::LOCATION;
use skeg_aggregation::{Api, identity_headers};
use skeg_object::{Status, User};

use crate::handler::Request;
use crate::input::Payload;
use crate::proxy::Target;
use crate::response::Response;
use crate::{Result, Server};

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);

impl Server {
    /// The API that a path is within, or whose OpenAPI document it is.
    pub(crate) fn aggregated(&self, path: &str) -> Option<Arc<Api>> {
        let mut segments = path
            .strip_prefix("/openapi/v3")
            .unwrap_or(path)
            .strip_prefix("/apis/")?
            .split('/');
        self.config
            .aggregator
            .find(segments.next()?, segments.next()?)
    }

    /// The request has been authorized. The other server is told who asks, and decides again.
    pub(crate) async fn delegate(
        &self,
        api: &Api,
        user: &User,
        request: &Request<'_>,
        payload: &mut Payload,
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
            headers: identity_headers(user)?,
            patience: CONNECT_PATIENCE,
        };
        let response = self
            .forward(request, payload, target)
            .await
            .inspect_err(|_| aggregator.suspect(api))?;
        // A client would follow it with its credentials, to wherever that server chose.
        if response.status().is_redirection()
            && response.headers().contains_key(LOCATION)
            && !aggregator.config.passes_redirects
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
