//! The handler chain that every request passes through.
//!
//! The order is authentication, audit, impersonation, flow control, authorization and dispatch, all
//! within the request's timeout and with panics caught. A request for a resource goes to
//! `resources`, one for an aggregated API goes to `aggregation`, and other paths are routed here.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use http::Method;
use hyper::body::{Body, Incoming};
use skeg_object::{Access, Status, User};
use skeg_release::Feature;
use skeg_testkit::Answer;

use crate::connection::ClientConnection;
use crate::exchange::{self, Exchange};
use crate::input::RequestBody;
use crate::priority_and_fairness::RetryAfter;
use crate::query::Query;
use crate::request::Request;
use crate::resources::Unchanged;
use crate::response::{self, Response};
use crate::route::RequestInfo;
use crate::{
    Result, Server, control, discovery, freshness, health, metrics, openapi, output, snapshot,
    zpages,
};

/// What a request asks for.
struct RequestTarget<'a> {
    /// The percent-decoded path.
    path: &'a str,
    /// The parts of the path, if it names a resource.
    route: Option<&'a RequestInfo<'a>>,
    /// The attributes by which the request is authorized, audited and classified.
    access: &'a Access<'a>,
}

impl Server {
    /// Handles one request. An error, a timeout or a panic becomes a Status response.
    pub(crate) async fn handle(
        &self,
        connection: &ClientConnection,
        request: http::Request<Incoming>,
    ) -> Response {
        let (mut head, body) = request.into_parts();
        let id = exchange::assign_id(&mut head.headers);
        let request = Request {
            head: &head,
            query: Query::parse(head.uri.query().unwrap_or_default()),
            client_ip: connection.address.ip().to_canonical(),
            release: self.registry().release(),
        };
        let path = percent_encoding::percent_decode_str(head.uri.path()).decode_utf8_lossy();
        let route = RequestInfo::of(&head.method, &path, &request.query);
        let verb = if route.is_none() {
            head.method.as_str().to_ascii_lowercase()
        } else {
            String::new()
        };
        let access = match &route {
            Some(route) => route.access(),
            None => Access {
                verb: &verb,
                path: &path,
                ..Access::default()
            },
        };
        let exchange = Exchange::begin(self, &request, &access, id, body.size_hint().lower());
        let mut payload = RequestBody::new(body);
        let target = RequestTarget {
            path: &path,
            route: route.as_ref(),
            access: &access,
        };

        let respond = async {
            let chain = self.run_chain(&exchange, connection, &request, &target, &mut payload);
            let limit = if exchange.is_long_running {
                Duration::MAX
            } else {
                exchange.timeout
            };
            let guarded = AssertUnwindSafe(chain).catch_unwind();
            let error = match tokio::time::timeout(limit, guarded).await {
                Ok(Ok(Ok(response))) => return response,
                Ok(Ok(Err(error))) => error,
                Ok(Err(_panic)) => exchange.panicked(),
                Err(_elapsed) => exchange.timed_out(),
            };
            exchange.audit_unauthenticated(connection, &request, &access);
            output::failure(&request, &error)
        };
        let response = exchange.follow(respond).await;
        tracing::debug!(
            client = %connection.address,
            method = %head.method,
            uri = %head.uri,
            status = response.status().as_u16(),
            "answered"
        );
        if let Some(observer) = &self.config.observer
            && let Some(user) = exchange.acting_user()
        {
            observer.answered(&Answer {
                user: &user,
                access: &access,
                is_dry_run: request.query.get("dryRun").is_some(),
                object: response.extensions().get(),
                store: self.registry().store(),
                has_changed_nothing: response.extensions().get::<Unchanged>().is_some(),
                code: response.status().as_u16(),
                error: response.extensions().get(),
            });
        }
        let response = exchange.send(response);
        payload.discard().await;
        response
    }

    /// Runs the steps of the handler chain.
    async fn run_chain(
        &self,
        exchange: &Exchange,
        connection: &ClientConnection,
        request: &Request<'_>,
        target: &RequestTarget<'_>,
        payload: &mut RequestBody,
    ) -> Result<Response> {
        let RequestTarget {
            path,
            route,
            access,
        } = *target;
        if !exchange.is_long_running {
            exchange::requested_timeout(request)?;
        }
        // Catch up first, because authentication and authorization read stored objects too.
        let freshness = freshness::catch_up(self.registry(), request, access).await;
        let sender = self.authenticate(&connection.peer, request.head).await;
        // If catching up failed, report that in place of a 401: the token may be unknown only
        // because this replica is behind.
        let sender = sender.map_err(|refusal| freshness.clone().err().unwrap_or(refusal))?;
        exchange.set_user(&sender, connection, request, access)?;
        freshness?;
        let user = self.impersonate(sender, request.head, access).await?;
        if self.config.observer.is_some() {
            exchange.set_acting_user(&user);
        }
        if let Err(RetryAfter(seconds)) = exchange.queue(self, &user, access, request).await {
            return Ok(response::too_many_requests(request, seconds));
        }
        let remote = self.aggregated(path);
        if let (Some(route), None) = (route, &remote) {
            if let Some(peer) = self.peer_for(request, access) {
                return Box::pin(self.proxy_to_peer(peer, &user, access, request, payload)).await;
            }
            // The registry authorizes requests for local resources itself.
            return self.serve_resource(&user, route, request, payload).await;
        }
        self.registry().authorize_request(&user, access).await?;
        match remote {
            Some(api) => {
                Box::pin(self.proxy_to_extension_server(&api, &user, request, payload)).await
            }
            None if let Some(path) = path.strip_prefix(control::PREFIX) => {
                Box::pin(self.serve_control(&user, path, request, payload)).await
            }
            None => self.serve_path(&user, path, request).await,
        }
    }

    /// Refuses a user who may not do everything. For a path that shows or changes every object,
    /// access to it is not enough: a monitoring role may well allow every non-resource URL.
    pub(crate) async fn require_administrator(&self, user: &User) -> Result<()> {
        let everything = Access {
            verb: "*",
            group: "*",
            resource: "*",
            ..Access::default()
        };
        self.registry().authorize_request(user, &everything).await
    }

    /// Serves a non-resource path, such as discovery, OpenAPI, health checks and metrics.
    async fn serve_path(&self, user: &User, path: &str, request: &Request<'_>) -> Result<Response> {
        if !matches!(request.head.method, Method::GET | Method::HEAD) {
            return Err(Status::method_not_allowed(
                "the server does not allow this method on the requested resource",
            ));
        }
        let documents = &self.config.documents;
        if let Some(document) = documents.iter().find(|document| document.path == path) {
            return Ok(response::buffered(
                request,
                200,
                document.media_type,
                document.body.clone(),
            ));
        }
        let catalog = self.registry().catalog();
        let release = self.registry().release();
        match path.trim_matches('/').split('/').collect::<Vec<_>>()[..] {
            [""] => discovery::paths(request, &self.groups(), documents, release),
            ["flagz"] if release.is_enabled(Feature::ComponentFlagz) => {
                zpages::flagz(self, request)
            }
            ["statusz"] if release.is_enabled(Feature::ComponentStatusz) => {
                zpages::statusz(self, request)
            }
            ["metrics"] => metrics::page(self, request),
            ["metrics", "slis"] => metrics::health_page(self, request),
            ["snapshot"] => snapshot::stream(self, user).await,
            ["version"] => discovery::version(request),
            [probe @ ("healthz" | "livez" | "readyz"), ref check @ ..] => {
                Ok(health::probe(self, request, probe, check))
            }
            ["api"] => discovery::core(request, &self.groups(), &self.config.address),
            ["api", version] => discovery::resources(request, catalog, "", version),
            ["apis"] => {
                let of_peers = self.config.aggregator.peer_resources();
                discovery::groups(request, &self.groups(), &of_peers)
            }
            ["apis", group] => discovery::group(request, &self.groups(), group),
            ["apis", group, version] => discovery::resources(request, catalog, group, version),
            ["openapi", "v2"] => self.openapi.v2(request, self.groups()).await,
            ["openapi", "v3"] => openapi::index(request, &self.groups()),
            ["openapi", "v3", "api", version] => {
                self.openapi.v3(request, catalog, "", version).await
            }
            ["openapi", "v3", "apis", group, version] => {
                self.openapi.v3(request, catalog, group, version).await
            }
            _ => Ok(response::page_not_found(request)),
        }
    }
}
