//! Clients for the services that the server's configuration names: authentication and authorization
//! webhooks, and OIDC issuers.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, HOST, USER_AGENT};
use http::request::Builder;
use http::{Request, Response, Uri};
use http_body_util::Full;

use crate::pool::Pool;
use crate::{EgressError, JSON, Kubeconfig, KubeconfigError, Limits, Route, check_roots};

/// A webhook at the server URL of a kubeconfig, called with that kubeconfig's credentials.
pub struct Endpoint {
    target: Kubeconfig,
    pool: Arc<Pool>,
}

impl Endpoint {
    /// Reads the current context of a kubeconfig file.
    pub fn load(kubeconfig: &Path) -> Result<Self, KubeconfigError> {
        Ok(Self {
            target: Kubeconfig::load(kubeconfig)?,
            pool: Arc::default(),
        })
    }

    /// Posts JSON, and returns the body of a successful response. The server may receive the
    /// request twice.
    pub async fn post(&self, body: Bytes, limits: Limits) -> Result<Bytes, EgressError> {
        let path = format!("{}?timeout={:?}", self.target.path, limits.time);
        let request = finish(Request::post(path).header(CONTENT_TYPE, JSON), body)?;
        success(self.target.call(&self.pool, request, limits).await?)
    }
}

/// A client that fetches public documents over HTTPS, such as an OIDC issuer's keys.
pub struct HttpsClient {
    roots: Arc<[u8]>,
    pool: Arc<Pool>,
}

impl HttpsClient {
    /// Creates a client that trusts `roots`, in PEM, or the system's roots if that is empty.
    pub fn trusting(roots: &[u8]) -> Result<Self, EgressError> {
        if !roots.is_empty() {
            check_roots(roots)?;
        }
        Ok(Self {
            roots: roots.into(),
            pool: Arc::default(),
        })
    }

    /// Fetches `url`, following redirects, and returns the body of a successful response.
    pub async fn get(&self, url: &str, limits: Limits) -> Result<Bytes, EgressError> {
        let (route, path) = Route::to_url(url, self.roots.clone())?;
        let uri = url.parse::<Uri>().map_err(http::Error::from)?;
        let path = match uri.query() {
            Some(query) => format!("{path}?{query}"),
            None => path,
        };
        let request = Request::get(path)
            .header(HOST, route.url_authority())
            .header(USER_AGENT, "skeg");
        let request = finish(request, Bytes::new())?;
        success(self.pool.call(&route, request, limits).await?)
    }
}

fn finish(request: Builder, body: Bytes) -> Result<Request<Full<Bytes>>, EgressError> {
    Ok(request.header(ACCEPT, JSON).body(Full::new(body))?)
}

/// Returns the body of a 2xx response, and turns any other response into an error.
pub(crate) fn success(response: Response<Bytes>) -> Result<Bytes, EgressError> {
    match response.status() {
        status if status.is_success() => Ok(response.into_body()),
        status => Err(EgressError::refused(status, response.body())),
    }
}
