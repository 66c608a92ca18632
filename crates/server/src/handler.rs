//! What every request goes through: who sent it, whether they may, and which part answers.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use http::header::CACHE_CONTROL;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method};
use hyper::body::Incoming;
use skeg_object::{Access, Status};

use crate::connection::Origin;
use crate::input::Payload;
use crate::query::Query;
use crate::response::{self, Response};
use crate::route::Route;
use crate::{Result, Server, discovery, health, openapi, output};

/// How long a request may take to get its answer started.
const PATIENCE: Duration = Duration::from_secs(60);

/// A request without its body.
pub(crate) struct Request<'a> {
    pub head: &'a Parts,
    pub query: Query<'a>,
}

impl Request<'_> {
    /// Empty if it is missing or is not text.
    pub(crate) fn header(&self, name: HeaderName) -> &str {
        self.head.headers.get(name).and_then(|value| std::str::from_utf8(value.as_bytes()).ok()).unwrap_or_default()
    }
}

impl Server {
    pub(crate) async fn handle(&self, origin: &Origin, request: http::Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        let request = Request { head: &head, query: Query::parse(head.uri.query().unwrap_or_default()) };
        let mut payload = Payload::new(body);

        let answer = AssertUnwindSafe(self.answer(origin, &request, &mut payload)).catch_unwind();
        let outcome = match tokio::time::timeout(PATIENCE, answer).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => Err(Status::internal("this request made the server panic; its log says where")),
            Err(_) => Err(Status::timeout("request did not complete within the allotted timeout")),
        };
        payload.discard().await;

        let mut response = outcome.unwrap_or_else(|error| output::failure(&request, &error));
        let headers = response.headers_mut();
        headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-cache, private"));
        let id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid();
        headers.extend(HeaderValue::try_from(id.to_string()).map(|id| (HeaderName::from_static("audit-id"), id)));
        tracing::debug!(client = %origin.address, method = %head.method, uri = %head.uri, status = response.status().as_u16(), "answered");
        response
    }

    async fn answer(&self, origin: &Origin, request: &Request<'_>, payload: &mut Payload) -> Result<Response> {
        let user = self.identify(&origin.peer, request.head).await?;
        let path = percent_encoding::percent_decode_str(request.head.uri.path()).decode_utf8_lossy();
        let (route, remote) = (Route::of(&request.head.method, &path, &request.query), self.aggregated(&path));
        if let (Some(route), None) = (&route, &remote) {
            return self.serve_resource(&user, route, request, payload).await;
        }
        let verb = request.head.method.as_str().to_ascii_lowercase();
        let access = route.as_ref().map_or(Access { verb: &verb, path: &path, ..Access::default() }, Route::access);
        self.registry().authorize(&user, &access).await?;
        match remote {
            Some(api) => Box::pin(self.delegate(&api, &user, request, payload)).await,
            None => self.serve_path(&path, request).await,
        }
    }

    /// The paths that name no resource.
    async fn serve_path(&self, path: &str, request: &Request<'_>) -> Result<Response> {
        if !matches!(request.head.method, Method::GET | Method::HEAD) {
            return Err(Status::method_not_allowed("the server does not allow this method on the requested resource"));
        }
        if let Some(document) = self.config.documents.iter().find(|document| document.path == path) {
            return Ok(response::whole(request, 200, document.media_type, document.body.clone()));
        }
        let catalog = self.registry().catalog();
        match path.trim_matches('/').split('/').collect::<Vec<_>>()[..] {
            [""] => discovery::paths(request, &self.groups(), &self.config.documents),
            ["version"] => discovery::version(request),
            [probe @ ("healthz" | "livez" | "readyz"), ref check @ ..] => {
                Ok(health::probe(self, request, probe, check))
            }
            ["api"] => discovery::core(request, &self.groups(), &self.config.address),
            ["api", version] => discovery::resources(request, catalog, "", version),
            ["apis"] => discovery::groups(request, &self.groups()),
            ["apis", group] => discovery::group(request, &self.groups(), group),
            ["apis", group, version] => discovery::resources(request, catalog, group, version),
            ["openapi", "v2"] => self.openapi.v2(request, self.groups()).await,
            ["openapi", "v3"] => openapi::index(request, &self.groups()),
            ["openapi", "v3", "api", version] => self.openapi.v3(request, catalog, "", version).await,
            ["openapi", "v3", "apis", group, version] => self.openapi.v3(request, catalog, group, version).await,
            _ => Ok(response::no_such_page(request)),
        }
    }
}
