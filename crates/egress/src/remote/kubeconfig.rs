//! Resolves one context of a kubeconfig to a route and credentials, and sends requests with them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use http::header::{AUTHORIZATION, HOST, USER_AGENT};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use skeg_object::Value;

use super::files::{self, content, named};
use super::in_cluster;
use super::user::{Credentials, IMPERSONATE_USER, User};
use crate::pool::Pool;
use crate::{EgressError, Limits, Proxy, Route, Security, check_roots};

pub(super) const HTTP_PORT: u16 = 80;

/// A kubeconfig could not be loaded, or a request made with it failed. The message names the file.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the kubeconfig {}: {why}", path.display())]
pub struct KubeconfigError {
    path: PathBuf,
    why: String,
}

impl KubeconfigError {
    pub(super) fn new(path: &Path, why: impl ToString) -> Self {
        Self {
            path: path.to_owned(),
            why: why.to_string(),
        }
    }
}

/// What is wrong with a kubeconfig. No message quotes a credential.
#[derive(Debug, thiserror::Error)]
pub(super) enum ConfigError {
    #[error(transparent)]
    Unreadable(std::io::Error),
    #[error("{0}")]
    Syntax(String),
    #[error("it has no {kind} named {name:?}")]
    Missing { kind: &'static str, name: String },
    #[error("its current context names no server")]
    NoServer,
    #[error("{0}-data is not base64")]
    NotBase64(&'static str),
    #[error("{0} is empty")]
    EmptyFile(String),
    #[error("{0} cannot be set beside {1}")]
    Conflict(&'static str, &'static str),
    #[error("{0} holds a character that cannot be sent in a header")]
    NotAHeader(&'static str),
    #[error(
        "the auth-provider {0:?} is not supported, but for oidc with an id-token; use a \
         credential plugin"
    )]
    Provider(String),
    #[error("the credential plugin {command:?} fails: {why}")]
    Plugin { command: String, why: String },
    #[error(transparent)]
    File(#[from] skeg_pki::FileError),
    #[error(transparent)]
    Connection(#[from] EgressError),
}

/// One context of a kubeconfig: its server, and the credentials of its user.
pub struct Kubeconfig {
    /// The server's URL.
    pub server: String,
    /// The route to the server. The client certificate may change, so it is added for each request.
    pub route: Route,
    /// The context's default namespace, which may be empty.
    pub namespace: String,
    /// The path of the server's URL, which prefixes the path of every request.
    pub(crate) path: String,
    /// The first of the merged files, which errors name.
    pub(super) file: PathBuf,
    user: User,
}

impl Kubeconfig {
    /// Loads the current context of one file.
    pub fn load(path: &Path) -> Result<Self, KubeconfigError> {
        Self::resolve(Some(path), None)
    }

    /// Loads the context that kubectl would use with these values of `--kubeconfig` and
    /// `--context`. If the user has a credential plugin, this runs it.
    pub fn resolve(file: Option<&Path>, context: Option<&str>) -> Result<Self, KubeconfigError> {
        let files = file.map_or_else(files::default_files, |file| vec![file.to_owned()]);
        let context = context.filter(|name| !name.is_empty());
        let merged = files::merge(&files);
        // In a pod, kubectl uses the pod's service account unless a kubeconfig chooses a context.
        let is_unconfigured = match &merged {
            Ok(config) => config["current-context"].text().is_empty(),
            Err(_) => !files[0].exists(),
        };
        if file.is_none()
            && context.is_none()
            && is_unconfigured
            && let Some(config) = in_cluster::config()
        {
            let folder = Path::new(in_cluster::FOLDER);
            return Self::of(&config, folder).map_err(|why| KubeconfigError::new(folder, why));
        }
        let mut config = merged?;
        if let Some(context) = context {
            config.set("current-context", context);
        }
        Self::of(&config, &files[0]).map_err(|why| KubeconfigError::new(&files[0], why))
    }

    pub(super) fn direct(route: Route, headers: HeaderMap) -> Self {
        Self {
            server: format!("https://{}", route.url_authority()),
            user: User::with(Credentials {
                headers,
                identity: route.identity.clone(),
            }),
            route,
            namespace: String::new(),
            path: String::new(),
            file: PathBuf::new(),
        }
    }

    fn of(config: &Value, file: &Path) -> Result<Self, ConfigError> {
        let context = named(config, "context", &config["current-context"])?;
        let cluster = named(config, "cluster", &context["cluster"])?;
        let user = named(config, "user", &context["user"])?;
        let server = server_url(cluster, user)?;
        let (mut route, path) = route_to(&server, cluster)?;
        if let Some(url) = cluster["proxy-url"].as_str().filter(|url| !url.is_empty()) {
            route.proxy = Some(Proxy::parse(url, "proxy-url")?);
        }
        // No credential is sent over plain HTTP, such as to `kubectl proxy`.
        let user = if route.security == Security::Plain {
            User::impersonating(user)?
        } else {
            User::of(user, cluster)?
        };
        let namespace = context["namespace"].text().to_owned();
        Ok(Self {
            server,
            route,
            namespace,
            path,
            file: file.to_owned(),
            user,
        })
    }

    /// Adds the `Host` header and the user's credentials to a request. Returns the route for it,
    /// with the current client certificate.
    pub(crate) async fn add_credentials<B>(
        &self,
        request: &mut Request<B>,
    ) -> Result<Route, EgressError> {
        let credentials = self
            .user
            .credentials()
            .await
            .map_err(|why| EgressError::Credentials(why.to_string()))?;
        let host = HeaderValue::try_from(self.route.url_authority())
            .map_err(|error| EgressError::broken(&error))?;
        let headers = request.headers_mut();
        headers.insert(HOST, host);
        headers.insert(USER_AGENT, HeaderValue::from_static("skeg"));
        // As with kubectl's `--as`, a request's own impersonation replaces the kubeconfig's.
        if !headers.contains_key(IMPERSONATE_USER) {
            headers.extend(credentials.headers);
        } else if let Some(authorization) = credentials.headers.get(AUTHORIZATION) {
            headers.insert(AUTHORIZATION, authorization.clone());
        }
        Ok(Route {
            identity: credentials.identity,
            ..self.route.clone()
        })
    }

    /// Sends a request as the user. Its path must already start with the path of the server's URL.
    pub(crate) async fn call(
        &self,
        pool: &Arc<Pool>,
        mut request: Request<Full<Bytes>>,
        limits: Limits,
    ) -> Result<Response<Bytes>, EgressError> {
        let route = self.add_credentials(&mut request).await?;
        let response = pool.call(&route, request, limits).await?;
        self.on_response(response.status()).await;
        Ok(response)
    }

    /// Discards a credential plugin's cached result after a 401, so that the next request runs the
    /// plugin again.
    pub(crate) async fn on_response(&self, status: StatusCode) {
        if status == StatusCode::UNAUTHORIZED {
            self.user.forget().await;
        }
    }
}

/// Returns the server's URL. A bare `host:port` means HTTPS if any TLS setting is present, and
/// otherwise HTTP.
fn server_url(cluster: &Value, user: &Value) -> Result<String, ConfigError> {
    let server = cluster["server"]
        .as_str()
        .filter(|server| !server.is_empty())
        .ok_or(ConfigError::NoServer)?;
    if server.contains("://") {
        return Ok(server.to_owned());
    }
    let has_tls = skips_verification(cluster)
        || !content(cluster, "certificate-authority")?.is_empty()
        || !content(user, "client-certificate")?.is_empty();
    let scheme = if has_tls { "https" } else { "http" };
    Ok(format!("{scheme}://{server}"))
}

fn skips_verification(cluster: &Value) -> bool {
    cluster["insecure-skip-tls-verify"].as_bool() == Some(true)
}

/// Returns the route to `server` with the cluster's TLS settings, and the path of the URL.
fn route_to(server: &str, cluster: &Value) -> Result<(Route, String), ConfigError> {
    if let Ok(uri) = server.parse::<Uri>()
        && uri.scheme_str() == Some("http")
    {
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let mut route = Route::new(host, uri.port_u16().unwrap_or(HTTP_PORT), Security::Plain);
        route.proxy = Proxy::from_environment(&route.host, route.port, false)?;
        return Ok((route, uri.path().to_owned()));
    }
    let roots = content(cluster, "certificate-authority")?;
    let (mut route, path) = Route::to_url(server, roots.as_slice().into())?;
    if skips_verification(cluster) {
        if !roots.is_empty() {
            return Err(ConfigError::Conflict(
                "insecure-skip-tls-verify",
                "a certificate authority",
            ));
        }
        route.security = Security::Unverified;
    } else if !roots.is_empty() {
        check_roots(&roots)?;
    }
    let name = cluster["tls-server-name"].text();
    if !name.is_empty() {
        route.name = name.into();
    }
    Ok((route, path))
}
