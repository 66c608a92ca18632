//! The requests that the control plane itself sends to extension API servers, as opposed to those
//! that it proxies for clients.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, USER_AGENT};
use http::{Method, Request, Response};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use skeg_egress::{EgressError, Limits, Route};
use skeg_object::{Access, Status, User, Value, json};

use crate::{Aggregator, Result, identity_headers};

pub(crate) const JSON: &str = "application/json";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'*');
const LIMITS: Limits = Limits {
    time: Duration::from_secs(30),
    max_response_bytes: 64 << 20,
};
/// The limits for probes, discovery and OpenAPI requests.
const INQUIRY_LIMITS: Limits = Limits {
    time: Duration::from_secs(5),
    max_response_bytes: 32 << 20,
};

impl Aggregator {
    /// Authorizes a `get`, `list` or `delete` of a resource that an extension API server or a
    /// peer serves, and sends it as `user`.
    pub async fn send(
        &self,
        user: &User,
        access: &Access<'_>,
        query: &[(&str, &str)],
    ) -> Result<Value> {
        let Access {
            group,
            version,
            namespace,
            resource,
            name,
            subresource,
            ..
        } = *access;
        let absent = || {
            Status::new(
                404,
                "NotFound",
                format_args!("the API {group}/{version} is not served"),
            )
        };
        let route = self
            .route_for(group, version, resource)
            .ok_or_else(absent)?;
        self.registry.authorize(user, access).await?;
        let place = ["namespaces", namespace]
            .into_iter()
            .filter(|_| !namespace.is_empty());
        let segments = place
            .chain([resource, name, subresource])
            .filter(|segment| !segment.is_empty());
        let path: String = segments
            .map(|segment| format!("/{}", utf8_percent_encode(segment, ESCAPED)))
            .collect();
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(query)
            .finish();
        let method = if access.verb == "delete" {
            Method::DELETE
        } else {
            Method::GET
        };
        let root = if group.is_empty() {
            format!("/api/{version}")
        } else {
            format!("/apis/{group}/{version}")
        };
        let request = self.new_request(method, &format!("{root}{path}?{query}"), user, JSON)?;

        let answer = self.config.egress.fetch(&route?, request, LIMITS).await;
        if answer.is_err()
            && let Some(api) = self.find(group, version)
        {
            self.suspect(&api);
        }
        let answer = answer.map_err(Status::unavailable)?;
        match json::parse(answer.body()) {
            Ok(body) if answer.status().is_success() => Ok(body),
            Ok(body) if body.kind() == "Status" => Err(Status::new(
                answer.status().as_u16(),
                body["reason"].text(),
                body["message"].text(),
            )),
            _ => Err(Status::unavailable(format_args!(
                "{version}.{group} gave no object, and the status {}",
                answer.status()
            ))),
        }
    }

    /// Sends a GET as `system:kube-aggregator`. With the ETag `tag`, the response may be a 304.
    pub(crate) async fn get_as_aggregator(
        &self,
        route: &Route,
        path: &str,
        accept: &str,
        tag: Option<&http::HeaderValue>,
    ) -> Result<Response<Bytes>, EgressError> {
        let request = self.new_request(
            Method::GET,
            path,
            &User::new("system:kube-aggregator", &[User::MASTERS]),
            accept,
        );
        let mut request =
            request.map_err(|error| EgressError::InvalidRequest(error.message.into()))?;
        request
            .headers_mut()
            .extend(tag.map(|tag| (http::header::IF_NONE_MATCH, tag.clone())));
        self.config
            .egress
            .fetch(route, request, INQUIRY_LIMITS)
            .await
    }

    /// Fetches and parses a JSON document. Returns `None` after any failure.
    pub(crate) async fn document(&self, route: &Route, path: &str, accept: &str) -> Option<Value> {
        let answer = self
            .get_as_aggregator(route, path, accept, None)
            .await
            .ok()
            .filter(|answer| answer.status().is_success())?;
        json::parse(answer.body()).ok()
    }

    fn new_request(
        &self,
        method: Method,
        path: &str,
        user: &User,
        accept: &str,
    ) -> Result<Request<Bytes>> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(ACCEPT, accept)
            .header(USER_AGENT, "kube-apiserver");
        let mut request = request.body(Bytes::new()).map_err(Status::bad_request)?;
        request
            .headers_mut()
            .extend(identity_headers(user, self.registry.release())?);
        Ok(request)
    }
}
