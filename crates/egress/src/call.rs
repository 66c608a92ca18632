//! Retries and redirects, as client-go handles them, on top of the connection pool's single
//! requests.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, HOST, LOCATION, RETRY_AFTER};
use http::{HeaderMap, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use tokio::time::{Instant, sleep, timeout_at};

use crate::pool::Pool;
use crate::{DestinationError, EgressError, Limits, Route, Security};

pub(crate) const MAX_RETRIES: usize = 10;
const MAX_REDIRECTS: usize = 10;

impl Pool {
    /// Sends a request, following redirects and retrying when the server sends `Retry-After`.
    ///
    /// Returns the last response, whatever its status. The time limit covers all attempts together.
    pub(crate) async fn call(
        self: &Arc<Self>,
        route: &Route,
        mut request: Request<Full<Bytes>>,
        limits: Limits,
    ) -> Result<Response<Bytes>, EgressError> {
        let deadline = Instant::now() + limits.time;
        let mut route = route.clone();
        let mut retries = 0;
        let mut redirects = 0;
        loop {
            let response = timeout_at(deadline, self.fetch(&route, request.clone(), limits)).await;
            let response = response.map_err(|_| EgressError::Timeout(limits.time))??;
            if let Some(pause) = retry_after(response.status(), response.headers())
                && retries < MAX_RETRIES
                && Instant::now() + pause < deadline
            {
                retries += 1;
                sleep(pause).await;
            } else if let Some(location) = location(&request, &response) {
                redirects += 1;
                if redirects > MAX_REDIRECTS {
                    return Err(DestinationError::TooManyRedirects(MAX_REDIRECTS).into());
                }
                redirect(&mut route, &mut request, location)?;
            } else {
                return Ok(response);
            }
        }
    }
}

/// Returns the delay before a retry, if a 429 or 5xx response asks for one.
pub(crate) fn retry_after(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    if status != StatusCode::TOO_MANY_REQUESTS && !status.is_server_error() {
        return None;
    }
    let seconds: u32 = headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds.into()))
}

/// Returns the location of a redirect that should be followed. One that would turn a write into a
/// GET, and so drop its body, is not.
fn location<'a, B>(request: &Request<B>, response: &'a Response<Bytes>) -> Option<&'a str> {
    let is_followed = match response.status().as_u16() {
        307 | 308 => true,
        301..=303 => request.method().is_safe(),
        _ => false,
    };
    if !is_followed {
        return None;
    }
    response.headers().get(LOCATION)?.to_str().ok()
}

/// Points `route` and `request` at a redirect's location.
///
/// A redirect to another server is followed only if the request carries no credential and the route
/// verifies certificates. The other server is verified against the same roots.
fn redirect<B>(
    route: &mut Route,
    request: &mut Request<B>,
    location: &str,
) -> Result<(), DestinationError> {
    let refusal = || DestinationError::RedirectRefused(location.to_owned());
    let target = if let Some(rest) = location.strip_prefix("//") {
        format!("https://{rest}")
    } else if location.starts_with('/') || location.contains("://") {
        location.to_owned()
    } else {
        let folder = request
            .uri()
            .path()
            .rsplit_once('/')
            .map_or("", |(folder, _)| folder);
        format!("{folder}/{location}")
    };
    let uri: Uri = target.parse().map_err(|_| refusal())?;
    let path = uri.path_and_query().map_or("/", |path| path.as_str());
    *request.uri_mut() = path.parse().map_err(|_| refusal())?;
    if uri.host().is_none() {
        return Ok(());
    }
    let roots = match &route.security {
        Security::Verified(roots) => Some(roots.clone()),
        _ => None,
    };
    let (other, _) =
        Route::to_url(&target, roots.clone().unwrap_or_default()).map_err(|_| refusal())?;
    if other.port == route.port && (other.host == route.host || other.host == route.name) {
        return Ok(());
    }
    let has_credential = route.identity.is_some() || request.headers().contains_key(AUTHORIZATION);
    if roots.is_none() || has_credential {
        return Err(refusal());
    }
    let host = other.url_authority().try_into().map_err(|_| refusal())?;
    request.headers_mut().insert(HOST, host);
    *route = other;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_follows_a_redirect_only_within_its_server() {
        for (has_token, location, is_followed) in [
            (true, "https://localhost:1/b", true),
            (true, "https://localhost:2/b", false),
            (true, "//127.0.0.1:1/b", false),
            (false, "https://localhost:2/b", true),
        ] {
            let mut route = Route::new("localhost", 1, Security::Verified(Arc::default()));
            let mut request = Request::new(());
            if has_token {
                request
                    .headers_mut()
                    .insert(AUTHORIZATION, "Bearer a".try_into().unwrap());
            }
            assert_eq!(
                redirect(&mut route, &mut request, location).is_ok(),
                is_followed,
                "{location}"
            );
        }
    }
}
