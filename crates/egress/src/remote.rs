//! A client for another cluster's API server, configured by a kubeconfig.
//!
//! [`Remote`] implements the `Transport` of `skeg-client`, so that code written for the in-process
//! client can also run against a cluster across the network.

mod download;
mod files;
mod in_cluster;
mod known;
mod kubeconfig;
mod plugin;
mod user;
mod watch;
mod webhook_users;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::request::Builder;
use http::{HeaderMap, Method, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use skeg_client::resources::Served;
use skeg_client::{
    Connection, Identity, Informer, Operation, PatchType, Request, Resource, Result, Transport,
};
use skeg_object::{Status, User, Value, join_api_version, json, value};
use skeg_release::{Minor, Release};
use skeg_schema::View;
use skeg_schema::api::apidiscovery::v2::{APIGroupDiscovery, APIResourceDiscovery};
use skeg_schema::api::meta::v1 as meta;

pub use self::known::known_clusters;
pub use self::kubeconfig::{Kubeconfig, KubeconfigError};
pub use self::webhook_users::WebhookUsers;
use crate::call::{MAX_RETRIES, retry_after};
use crate::connection::Connection as Link;
use crate::pool::Pool;
use crate::{EgressError, JSON, Limits, Route};

const LIMITS: Limits = Limits {
    time: Duration::from_secs(70),
    max_response_bytes: 256 << 20,
};
/// The number of objects in a page of a list.
const PAGE_SIZE: usize = 500;
const DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// The API server of another cluster.
///
/// Every request is made as the kubeconfig's user, whatever the identity of the client that sends
/// it. Unlike in-process informers, these informers may lag behind the cluster.
#[derive(Clone)]
pub struct Remote {
    target: Arc<Kubeconfig>,
    pool: Arc<Pool>,
}

impl Remote {
    /// Creates a client, without contacting the server.
    pub fn new(target: Kubeconfig) -> Self {
        Self {
            target: Arc::new(target),
            pool: Arc::default(),
        }
    }

    /// Creates a client without a kubeconfig, which adds `headers` to every request.
    pub fn direct(route: Route, headers: HeaderMap) -> Self {
        Self::new(Kubeconfig::direct(route, headers))
    }

    /// Creates an informer that calls `connect` before each list and watch, for a server whose
    /// address or credentials may change.
    pub fn informer_through(
        connect: impl Fn() -> Result<Self> + Clone + Send + Sync + 'static,
        resource: &Resource,
    ) -> Informer {
        let resource = resource.clone();
        Informer::fed(move |feed| watch::list_and_watch(connect.clone(), resource.clone(), feed))
    }

    /// Fetches `/version`.
    pub async fn version(&self) -> Result<Value> {
        self.get("/version", JSON).await
    }

    /// Posts a review, such as a SelfSubjectAccessReview, which the server answers and does not
    /// store. With `impersonated`, it is posted as that user.
    pub async fn review(
        &self,
        path: &str,
        review: &Value,
        impersonated: Option<&User>,
    ) -> Result<Value> {
        let mut request = self
            .request(Method::POST, path, JSON)
            .header(CONTENT_TYPE, JSON);
        if let Some(user) = impersonated {
            request = request.header(user::IMPERSONATE_USER, user.name.as_bytes());
            for group in &user.groups {
                request = request.header(user::IMPERSONATE_GROUP, group.as_bytes());
            }
        }
        self.exchange(request, json::to_vec(review).into()).await
    }

    /// Sends a request with a body in JSON to a path that is no resource's.
    pub async fn call(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        let request = self.request(method, path, JSON).header(CONTENT_TYPE, JSON);
        self.exchange(request, json::to_vec(body).into()).await
    }

    /// Lists a resource page by page, and passes each object to `take`. An empty `namespace` means
    /// all namespaces. Returns the list's resourceVersion.
    pub async fn list(
        &self,
        resource: &Resource,
        namespace: &str,
        mut take: impl FnMut(Value),
    ) -> Result<String> {
        let path = path_of(resource, namespace, "", "");
        let mut token = String::new();
        loop {
            let page_path = format!("{path}?limit={PAGE_SIZE}&continue={}", escape(&token));
            let mut page = self.get(&page_path, JSON).await?;
            for item in page.entry("items").as_list_mut().into_iter().flatten() {
                set_type(item, resource);
                take(item.take());
            }
            let metadata = meta::ListMeta::of(&page["metadata"]);
            metadata.r#continue().get().clone_into(&mut token);
            if token.is_empty() {
                return Ok(page.resource_version().to_owned());
            }
        }
    }

    /// Checks that the server accepts the kubeconfig's user, and returns a connection for clients.
    pub async fn connect(target: Kubeconfig) -> Result<Connection, KubeconfigError> {
        let remote = Self::new(target);
        let refusal = |error: Status| KubeconfigError::new(&remote.target.file, error.message);
        remote.get("/api", JSON).await.map_err(refusal)?;
        let version = remote.version().await.map_err(refusal)?;
        let release = Release::of(nearest_minor(&version));
        Ok(Connection::new(Arc::new(remote)).with_release(release))
    }

    fn request(&self, method: Method, path: &str, accept: &str) -> Builder {
        let prefix = self.target.path.trim_end_matches('/');
        http::Request::builder()
            .method(method)
            .uri(format!("{prefix}{path}"))
            .header(ACCEPT, accept)
    }

    /// Starts a GET on a connection of its own, for a response that is streamed. The caller must
    /// keep the connection until it has read the body.
    async fn open(
        &self,
        path: &str,
        accept: &str,
    ) -> Result<(Link, Response<Incoming>), EgressError> {
        let mut retries = 0;
        loop {
            let mut request = self
                .request(Method::GET, path, accept)
                .body(Full::default())?;
            let route = self.target.add_credentials(&mut request).await?;
            let mut link = Link::open(&route, None).await?;
            let response = link
                .send(request)
                .await
                .map_err(|error| EgressError::broken(&error))?;
            self.target.on_response(response.status()).await;
            match retry_after(response.status(), response.headers()) {
                Some(pause) if retries < MAX_RETRIES => tokio::time::sleep(pause).await,
                _ => return Ok((link, response)),
            }
            retries += 1;
        }
    }

    async fn get(&self, path: &str, accept: &str) -> Result<Value> {
        self.exchange(self.request(Method::GET, path, accept), Bytes::new())
            .await
    }

    /// Sends a request and parses its JSON response. An error response becomes a `Status`.
    async fn exchange(&self, request: Builder, body: Bytes) -> Result<Value> {
        let request = request.body(Full::new(body)).map_err(Status::bad_request)?;
        let response = self.target.call(&self.pool, request, LIMITS).await?;
        let code = response.status();
        let body = response.into_body();
        let parsed = json::parse(&body);
        if code.is_success() {
            return parsed.map_err(Status::internal);
        }
        Err(match parsed {
            Ok(status) if status.kind() == "Status" => failure(code, &status),
            _ => Status::new(code.as_u16(), "", EgressError::refused(code, &body)),
        })
    }
}

#[async_trait]
impl Transport for Remote {
    async fn send(&self, identity: &Identity, request: Request<'_>) -> Result<Value> {
        let Request {
            resource,
            namespace,
            name,
            subresource,
            operation,
            ..
        } = request;
        let typed = |mut object: Value| {
            if object.kind().is_empty() && subresource.is_empty() {
                set_type(&mut object, resource);
            }
            object
        };
        let (method, media_type, body) = match operation {
            Operation::Get => (Method::GET, JSON, None),
            Operation::Create(object) => (Method::POST, JSON, Some(typed(object))),
            Operation::Update(object) => (Method::PUT, JSON, Some(typed(object))),
            Operation::Patch(patch_type, patch) => {
                (Method::PATCH, media_type_of(patch_type), Some(patch))
            }
            Operation::Delete(options) => {
                let options = value!({
                    "dryRun": (options.dry_run),
                    "gracePeriodSeconds": (options.grace_period_seconds),
                    "orphanDependents": (options.orphan_dependents),
                    "propagationPolicy": (options.propagation_policy),
                    "preconditions": {
                        "uid": (options.uid),
                        "resourceVersion": (options.resource_version),
                    },
                });
                (Method::DELETE, JSON, Some(options))
            }
        };
        let path = format!(
            "{}?fieldManager={}",
            path_of(resource, namespace, name, subresource),
            identity.field_manager
        );
        let body = body.map(|body| json::to_vec(&body)).unwrap_or_default();
        let request = self
            .request(method, &path, JSON)
            .header(CONTENT_TYPE, media_type);
        self.exchange(request, body.into()).await
    }

    fn informer(&self, resource: &Resource) -> Informer {
        let remote = self.clone();
        Self::informer_through(move || Ok(remote.clone()), resource)
    }

    async fn served(&self) -> Result<Vec<Served>> {
        let (core, named) =
            tokio::try_join!(self.get("/api", DISCOVERY), self.get("/apis", DISCOVERY))?;
        let mut served = Vec::new();
        for group in core["items"].items().iter().chain(named["items"].items()) {
            // `events.k8s.io` only serves the core group's Events a second time.
            if group.name() == "events.k8s.io" {
                continue;
            }
            for version in APIGroupDiscovery::of(group).versions() {
                let resources = version.resources().value().map_or(&[][..], Value::items);
                add_served(
                    &mut served,
                    group.name(),
                    version.version().get(),
                    resources,
                );
            }
        }
        Ok(served)
    }
}

/// The version that a server's `/version` names, or the nearest one that Skeg can be.
fn nearest_minor(version: &Value) -> Minor {
    let minor = version.get("emulationMinor").unwrap_or(&version["minor"]);
    // Some providers write `35+`.
    let number: u8 = minor.text().trim_end_matches('+').parse().unwrap_or(0);
    Minor::nearest_to(number)
}

/// Adds the resources of one group version, in the format of aggregated discovery, to `served`.
///
/// Only resources that support `list`, `watch` and `delete` are added. A resource that is there
/// already gains the version, so the preferred version must come first.
pub fn add_served(served: &mut Vec<Served>, group: &str, version: &str, resources: &[Value]) {
    for discovered in resources.iter().map(APIResourceDiscovery::of) {
        let verbs = discovered.verbs();
        let is_deletable = ["list", "watch", "delete"]
            .iter()
            .all(|&verb| verbs.contains(verb));
        if !is_deletable {
            continue;
        }
        let plural = discovered.resource().get();
        let is_same = |other: &&mut Served| {
            other.resource.group() == group && other.resource.plural == plural
        };
        match served.iter_mut().find(is_same) {
            Some(earlier) => earlier.versions.push(version.into()),
            None => served.push(Served {
                resource: Resource {
                    api_version: join_api_version(group, version),
                    kind: discovered.response_kind().kind().get().into(),
                    plural: plural.into(),
                },
                namespaced: discovered.scope() == "Namespaced",
                versions: vec![version.into()],
            }),
        }
    }
}

/// Sets an object's `apiVersion` and `kind`.
fn set_type(object: &mut Value, resource: &Resource) {
    object.set("apiVersion", &resource.api_version);
    object.set("kind", &resource.kind);
}

fn escape(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, ESCAPED)
}

/// Builds the URL path of a collection, an object or a subresource. Empty parts are left out.
fn path_of(resource: &Resource, namespace: &str, name: &str, subresource: &str) -> String {
    let root = if resource.group().is_empty() {
        "api"
    } else {
        "apis"
    };
    let scope = if namespace.is_empty() {
        ""
    } else {
        "namespaces"
    };
    let mut path = format!("/{root}/{}", resource.api_version);
    for segment in [scope, namespace, &resource.plural, name, subresource] {
        if !segment.is_empty() {
            path = format!("{path}/{}", escape(segment));
        }
    }
    path
}

fn media_type_of(patch_type: PatchType) -> &'static str {
    match patch_type {
        PatchType::Json => "application/json-patch+json",
        PatchType::Merge => "application/merge-patch+json",
        PatchType::Strategic => "application/strategic-merge-patch+json",
        PatchType::Apply => "application/apply-patch+yaml",
    }
}

/// Converts the Status object in an error response to an error.
fn failure(code: StatusCode, status: &Value) -> Status {
    let status = meta::Status::of(status);
    let causes = status.details().causes().iter().map(|cause| {
        skeg_object::Cause::new(
            cause.reason().get(),
            cause.message().get(),
            cause.field().get(),
        )
    });
    Status::new(code.as_u16(), status.reason().get(), status.message().get()).caused_by(causes)
}

impl From<EgressError> for Status {
    fn from(error: EgressError) -> Self {
        Self::unavailable(error)
    }
}
