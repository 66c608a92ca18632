//! The `proxy` subresource of nodes, pods and Services.
//!
//! Requests are forwarded by the `proxy` module. This one builds the backend's path, and rewrites
//! redirects and HTML links in the response so that they lead back through the proxy.

use std::io::{self, Read};
use std::time::Duration;

use bytes::Bytes;
use flate2::read::GzDecoder;
use futures_util::{StreamExt, stream};
use http::header::{self, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HOST, LOCATION};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, BodyStream};
use hyper::body::Frame;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use skeg_object::{Status, value};
use skeg_registry::Call;
use skeg_schema::api::core::v1::PodProxyOptions;
use skeg_subresources::streams::Proxied;

use super::links::Links;
use crate::input::RequestBody;
use crate::negotiation::MediaRange;
use crate::proxy::{Target, upgrade_of};
use crate::request::Request;
use crate::response::{self, Response};
use crate::{Result, Server};

/// The timeout for connecting to the backend.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The links of a larger page are left as they are.
const MAX_PAGE_BYTES: usize = 8 << 20;
/// The characters that are percent-encoded in a path.
const ESCAPED: &AsciiSet = &{
    let mut set = CONTROLS.add(b' ');
    let mut rest = b"\"#%<>?[\\]^`{|}".as_slice();
    while let [first, others @ ..] = rest {
        set = set.add(*first);
        rest = others;
    }
    set
};
/// The CORS headers, which are removed so that a pod cannot open the API server's origin to other
/// sites.
const CROSS_ORIGIN: [HeaderName; 4] = [
    header::ACCESS_CONTROL_ALLOW_CREDENTIALS,
    header::ACCESS_CONTROL_ALLOW_HEADERS,
    header::ACCESS_CONTROL_ALLOW_METHODS,
    header::ACCESS_CONTROL_ALLOW_ORIGIN,
];

impl Server {
    /// Serves a request for a `proxy` subresource.
    pub(super) async fn proxy(
        &self,
        call: &Call<'_>,
        request: &Request<'_>,
        payload: &mut RequestBody,
    ) -> Result<Response> {
        let head = request.head;
        let streams = &self.config.streams;
        if call.access().verb.is_empty() && head.method != Method::OPTIONS {
            return Err(Status::method_not_allowed(
                "the server does not allow this method on the requested resource",
            ));
        }
        let whole = percent_decode_str(head.uri.path()).decode_utf8_lossy();
        // The prefix is `/api/v1/nodes/NAME/proxy`, or two segments longer with a namespace.
        let prefix_segments = if call.namespace().is_empty() { 5 } else { 7 };
        let (prefix, tail) = split(&whole, prefix_segments);
        let options = call.connect(value!({"path": tail})).await?;
        let Proxied { route, is_kubelet } = streams.kubelets.proxy(call).await?;

        let prefix = escape(&prefix);
        // The options for a node and for a Service have the same one field.
        let tail = PodProxyOptions::of(&options).path().get();
        let is_upgrade = upgrade_of(request).is_some();
        // Drop the query of an upgrade request to a kubelet. Otherwise a user who may only `get`
        // the proxy could run a command there.
        let query = match head.uri.query() {
            Some(query) if !(is_kubelet && is_upgrade) => format!("?{query}"),
            _ => String::new(),
        };
        // Redirect to the path with a trailing slash, so that relative links resolve below the
        // proxy.
        if tail.is_empty() && !is_upgrade && matches!(head.method, Method::GET | Method::HEAD) {
            let mut response = response::empty(StatusCode::MOVED_PERMANENTLY);
            response
                .headers_mut()
                .insert(LOCATION, header_value(format!("{prefix}/{query}"))?);
            return Ok(response);
        }
        let path = escape(&resolve_dots(tail));
        let forwarded = (
            HeaderName::from_static("x-forwarded-uri"),
            header_value(format!("{prefix}{path}"))?,
        );
        let path = &format!("{path}{query}");
        let headers = HeaderMap::from_iter([forwarded]);
        let target = Target {
            egress: &streams.egress,
            route: &route,
            path,
            headers,
            connect_timeout: CONNECT_TIMEOUT,
        };
        let response = self.forward(request, payload, target).await?;

        let api_host = head
            .uri
            .authority()
            .map_or(request.header(HOST), |authority| authority.as_str());
        let backend_host = route.authority();
        let links = Links {
            prefix: &prefix,
            api_host,
            backend_host: &backend_host,
        };
        rewrite_response(response, &links).await
    }
}

/// Splits a path into its first `count` segments and the rest.
fn split(path: &str, count: usize) -> (String, &str) {
    let path = path.trim_start_matches('/');
    let end = path
        .match_indices('/')
        .nth(count - 1)
        .map_or(path.len(), |(index, _)| index);
    let (prefix, tail) = path.split_at(end);
    (format!("/{prefix}"), tail)
}

/// Resolves `.` and `..` segments. The result never leads above the root.
fn resolve_dots(path: &str) -> String {
    let mut kept = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(kept.pop()),
            _ => kept.push(segment),
        }
    }
    if path.ends_with('/') {
        kept.push("");
    }
    format!("/{}", kept.join("/"))
}

fn escape(path: &str) -> String {
    utf8_percent_encode(path, ESCAPED).to_string()
}

fn header_value(text: String) -> Result<HeaderValue> {
    text.try_into().map_err(Status::bad_request)
}

/// Removes CORS headers, and rewrites a redirect or the links of an HTML page.
async fn rewrite_response(mut response: Response, links: &Links<'_>) -> Result<Response> {
    let headers = response.headers_mut();
    for name in CROSS_ORIGIN {
        headers.remove(name);
    }
    let text = |name| {
        headers
            .get(name)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
    };
    if let Some(location) = links.rewrite(text(LOCATION)) {
        headers.insert(LOCATION, header_value(location)?);
        return Ok(response);
    }
    let is_html = MediaRange::parse(text(CONTENT_TYPE)).media_type == "text/html";
    let is_compressed = text(CONTENT_ENCODING) == "gzip";
    let is_decodable = is_compressed || text(CONTENT_ENCODING).is_empty();
    let is_partial = headers.contains_key(header::CONTENT_RANGE);
    if !is_html || !is_decodable || is_partial {
        return Ok(response);
    }
    rewrite_page(response, is_compressed, links).await
}

/// Buffers an HTML page and rewrites its links. A page that is too large, or that cannot be
/// decompressed, is passed on unchanged.
async fn rewrite_page(
    response: Response,
    is_compressed: bool,
    links: &Links<'_>,
) -> Result<Response> {
    let (mut head, mut body) = response.into_parts();
    let mut read = Vec::new();
    while read.len() <= MAX_PAGE_BYTES
        && let Some(frame) = body.frame().await
    {
        if let Ok(data) = frame.map_err(Status::unavailable)?.into_data() {
            read.extend(data);
        }
    }
    let mut inflated = Vec::new();
    let is_whole = !is_compressed
        || GzDecoder::new(&*read)
            .take(MAX_PAGE_BYTES as u64 + 1)
            .read_to_end(&mut inflated)
            .is_ok();
    if is_whole && (1..=MAX_PAGE_BYTES).contains(&read.len().max(inflated.len())) {
        read = links.rewrite_page(if is_compressed { &inflated } else { &read });
        head.headers.remove(CONTENT_ENCODING);
        head.headers.insert(CONTENT_LENGTH, read.len().into());
    }
    let rest = BodyStream::new(body).map(|frame| frame.map_err(io::Error::other));
    let buffered = stream::iter([Ok(Frame::data(Bytes::from(read)))]);
    Ok(response::relayed(head, buffered.chain(rest)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_behind_a_proxy_stays_below_its_root() {
        for (whole, tail, sent) in [
            ("/api/v1/nodes/proxy/proxy", "", "/"),
            ("/api/v1/nodes/n/proxy/", "/", "/"),
            ("//api/v1/nodes/n/proxy/a//b/", "/a//b/", "/a/b/"),
            ("/api/v1/nodes/n/proxy/a/../../../b", "/a/../../../b", "/b"),
            (
                "/api/v1/nodes/n/proxy/a b?%\r\né",
                "/a b?%\r\né",
                "/a%20b%3F%25%0D%0A%C3%A9",
            ),
        ] {
            assert_eq!(split(whole, 5).1, tail);
            assert_eq!(escape(&resolve_dots(tail)), sent);
        }
    }
}
