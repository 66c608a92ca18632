//! The mixed version proxy: passes a request for a resource that this server lacks to another API
//! server of the cluster that has it. `skeg-aggregation` knows which one does.

use http::{HeaderName, HeaderValue};
use prometheus::IntCounterVec;
use skeg_aggregation::identity_headers;
use skeg_egress::Route;
use skeg_object::{Access, User};
use skeg_registry::Families;

use crate::aggregation::CONNECT_TIMEOUT;
use crate::input::RequestBody;
use crate::proxy::Target;
use crate::request::Request;
use crate::response::Response;
use crate::{Result, Server};

/// Marks a request that a peer has passed on. It is never passed on again, so it cannot loop.
const PEER_PROXIED: HeaderName = HeaderName::from_static("x-kubernetes-peer-proxied");

pub(crate) fn rerouted_requests(families: &Families) -> IntCounterVec {
    families.counter(
        "apiserver_rerouted_request_total{code,group,resource,version} Requests passed to a peer",
    )
}

impl Server {
    /// The route to the peer that is to serve a request for a resource, if any is.
    pub(crate) fn peer_for(
        &self,
        request: &Request<'_>,
        access: &Access<'_>,
    ) -> Option<Result<Route>> {
        let aggregator = &self.config.aggregator;
        let route = aggregator.route_to_peer(access.group, access.version, access.resource)?;
        (request.header(PEER_PROXIED) != "true").then_some(route)
    }

    /// Authorizes a request, and proxies it as its user. The peer authorizes it again.
    pub(crate) async fn proxy_to_peer(
        &self,
        route: Result<Route>,
        user: &User,
        access: &Access<'_>,
        request: &Request<'_>,
        payload: &mut RequestBody,
    ) -> Result<Response> {
        self.registry().authorize_request(user, access).await?;
        let mut headers = identity_headers(user, request.release)?;
        headers.insert(PEER_PROXIED, HeaderValue::from_static("true"));
        let path = request.head.uri.path_and_query();
        let target = Target {
            egress: &self.config.aggregator.config.egress,
            route: &route?,
            path: path.map_or("/", |path| path.as_str()),
            headers,
            connect_timeout: CONNECT_TIMEOUT,
        };
        let outcome = self.forward(request, payload, target).await;
        let code = match &outcome {
            Ok(response) => response.status().as_u16(),
            Err(error) => error.code,
        };
        let labels = [
            &code.to_string(),
            access.group,
            access.resource,
            access.version,
        ];
        self.rerouted_requests.with_label_values(&labels).inc();
        outcome
    }
}
