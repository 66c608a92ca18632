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
use crate::{EgressError, Limits, Route, Security};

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
            let answer = timeout_at(deadline, self.fetch(&route, request.clone(), limits)).await;
            let answer = answer.map_err(|_| EgressError::Timeout(limits.time))??;
            let pause = retry_after(answer.status(), answer.headers());
            if let Some(pause) =
                pause.filter(|&pause| retries < MAX_RETRIES && Instant::now() + pause < deadline)
            {
                retries += 1;
                sleep(pause).await;
            } else if let Some(location) = location(&request, &answer) {
                redirects += 1;
                if redirects > MAX_REDIRECTS {
                    return Err(EgressError::Destination(format!(
                        "there are more than {MAX_REDIRECTS} redirects"
                    )));
                }
                redirect(&mut route, &mut request, location)?;
            } else {
                return Ok(answer);
            }
        }
    }
}

/// Returns the delay before a retry, if a 429 or 5xx response asks for one.
pub(crate) fn retry_after(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    let seconds: u32 = headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    (status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error())
        .then(|| Duration::from_secs(seconds.into()))
}

/// Returns the location of a redirect that should be followed. One that would turn a write into a
/// GET, and so drop its body, is not.
fn location<'a, B>(request: &Request<B>, answer: &'a Response<Bytes>) -> Option<&'a str> {
    let is_followed = match answer.status().as_u16() {
        307 | 308 => true,
        301..=303 => request.method().is_safe(),
        _ => false,
    };
    answer
        .headers()
        .get(LOCATION)
        .filter(|_| is_followed)?
        .to_str()
        .ok()
}

/// Points `route` and `request` at a redirect's location.
///
/// A redirect to another server is followed only if the request carries no credential and the route
/// verifies certificates. The other server is verified against the same roots.
fn redirect<B>(
    route: &mut Route,
    request: &mut Request<B>,
    location: &str,
) -> Result<(), EgressError> {
    let refusal =
        || EgressError::Destination(format!("a redirect to {location:?} is not followed"));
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
    *request.uri_mut() = uri
        .path_and_query()
        .map_or("/", |path| path.as_str())
        .parse()
        .map_err(|_| refusal())?;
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
    if roots.is_none() || route.identity.is_some() || request.headers().contains_key(AUTHORIZATION)
    {
        return Err(refusal());
    }
    request.headers_mut().insert(
        HOST,
        other.url_authority().try_into().map_err(|_| refusal())?,
    );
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
