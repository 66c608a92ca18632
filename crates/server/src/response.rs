//! Builds HTTP responses, buffered or streamed, with gzip compression, ETags and warnings.

use std::io::{self, Write};

use bytes::Bytes;
use flate2::write::GzEncoder;
use flate2::{Compression, Crc};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use http::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, ETAG, IF_NONE_MATCH, VARY, WARNING,
    X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderValue, StatusCode};
use http_body_util::{Either, Full, StreamBody};
use hyper::body::Frame;
use skeg_release::Feature;

use crate::negotiation::MediaRange;
use crate::request::Request;

/// Only bodies larger than this are compressed.
const COMPRESSION_THRESHOLD: usize = 128 * 1024;
/// A smaller chunk of a compressed stream is sent as it is.
const MEMBER_THRESHOLD: u16 = 16 * 1024;
/// The size of the chunks in which a large body is sent.
pub(crate) const CHUNK_BYTES: usize = 128 * 1024;
/// A longer warning is truncated.
const MAX_WARNING_BYTES: usize = 2048;
/// Warnings beyond this total size are dropped.
const MAX_ALL_WARNINGS_BYTES: usize = 16 * 1024;

type Body = Either<Full<Bytes>, StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>>;
/// A response whose body is either complete (`Left`) or streamed (`Right`).
pub(crate) type Response = http::Response<Body>;

fn new(code: u16, media_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() =
        StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

/// Builds a response from a complete body, compressed if it is large and the client accepts gzip.
pub(crate) fn buffered(
    request: &Request<'_>,
    code: u16,
    media_type: &'static str,
    body: impl Into<Bytes>,
) -> Response {
    let body = body.into();
    if should_compress(request, body.len()) {
        return compressed(code, media_type, pieces(body).map(Ok));
    }
    new(code, media_type, Either::Left(Full::new(body)))
}

/// Builds a response of about `size` bytes, each chunk of which is produced only when the client is
/// ready for it.
pub(crate) fn chunked(
    request: &Request<'_>,
    media_type: &'static str,
    size: usize,
    chunks: impl Iterator<Item = io::Result<Bytes>> + Send + 'static,
) -> Response {
    if should_compress(request, size) {
        return compressed(200, media_type, chunks);
    }
    streamed(200, media_type, stream::iter(chunks))
}

/// Builds an uncompressed response from a stream of chunks.
pub(crate) fn streamed(
    code: u16,
    media_type: &'static str,
    chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
) -> Response {
    let frames = chunks.map(|chunk| chunk.map(Frame::data)).boxed();
    new(code, media_type, Either::Right(StreamBody::new(frames)))
}

/// Builds a response from the head and the body frames of a backend's response.
pub(crate) fn relayed(
    head: http::response::Parts,
    frames: impl Stream<Item = io::Result<Frame<Bytes>>> + Send + 'static,
) -> Response {
    Response::from_parts(head, Either::Right(StreamBody::new(frames.boxed())))
}

pub(crate) fn empty(code: StatusCode) -> Response {
    let mut response = Response::new(Either::Left(Full::default()));
    *response.status_mut() = code;
    response
}

/// Splits a body into chunks, without copying it.
pub(crate) fn pieces(whole: Bytes) -> impl Iterator<Item = Bytes> {
    (0..whole.len())
        .step_by(CHUNK_BYTES)
        .map(move |start| whole.slice(start..whole.len().min(start + CHUNK_BYTES)))
}

fn should_compress(request: &Request<'_>, size: usize) -> bool {
    size > COMPRESSION_THRESHOLD
        && request.release.is_enabled(Feature::APIResponseCompression)
        && accepts_gzip(request)
}

pub(crate) fn accepts_gzip(request: &Request<'_>) -> bool {
    let mut codings = request.header(ACCEPT_ENCODING).split(',');
    codings.any(|coding| MediaRange::parse(coding).media_type == "gzip")
}

fn compressed(
    code: u16,
    media_type: &'static str,
    mut chunks: impl Iterator<Item = io::Result<Bytes>> + Send + 'static,
) -> Response {
    let mut encoder = Some(GzEncoder::new(Vec::new(), Compression::fast()));
    let chunks = std::iter::from_fn(move || {
        let gzip = encoder.as_mut()?;
        match chunks.next() {
            Some(chunk) => Some(chunk.and_then(|chunk| compress(gzip, &chunk))),
            None => Some(encoder.take()?.finish().map(Bytes::from)),
        }
    });
    marked_as_gzip(streamed(code, media_type, stream::iter(chunks)))
}

/// Builds a compressed response from chunks that must each reach the client at once.
///
/// Every chunk becomes a gzip member of its own, so that an idle stream holds no compressor. A
/// member's data is flushed before its last block. Otherwise Go's reader would hold the data back
/// until the next member began.
pub(crate) fn streamed_as_gzip(
    media_type: &'static str,
    chunks: impl Stream<Item = Bytes> + Send + 'static,
) -> Response {
    let members = chunks.map(|chunk| match u16::try_from(chunk.len()) {
        Ok(length) if length < MEMBER_THRESHOLD => Ok(stored_member(&chunk, length)),
        _ => {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
            gzip.write_all(&chunk)?;
            gzip.flush()?;
            gzip.finish().map(Bytes::from)
        }
    });
    marked_as_gzip(streamed(200, media_type, members))
}

/// A gzip member (RFC 1952) that holds `chunk` as it is. The library can write one too, but it
/// first sets up a compressor, which costs many times what delivering an event does.
fn stored_member(chunk: &[u8], length: u16) -> Bytes {
    const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
    const STORED_BLOCK: [u8; 1] = [0];
    const FLUSH: [u8; 5] = [0, 0, 0, 0xff, 0xff];
    const EMPTY_LAST_BLOCK: [u8; 5] = [1, 0, 0, 0xff, 0xff];
    let mut checksum = Crc::new();
    checksum.update(chunk);
    let parts: [&[u8]; 9] = [
        &HEADER,
        &STORED_BLOCK,
        &length.to_le_bytes(),
        &(!length).to_le_bytes(),
        chunk,
        &FLUSH,
        &EMPTY_LAST_BLOCK,
        &checksum.sum().to_le_bytes(),
        &checksum.amount().to_le_bytes(),
    ];
    parts.concat().into()
}

fn marked_as_gzip(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    headers.append(VARY, HeaderValue::from_static("Accept-Encoding"));
    response
}

/// Feeds a chunk to the encoder, and takes the output that it has produced so far.
fn compress(gzip: &mut GzEncoder<Vec<u8>>, chunk: &[u8]) -> io::Result<Bytes> {
    gzip.write_all(chunk)?;
    Ok(std::mem::take(gzip.get_mut()).into())
}

/// Builds a plain text response.
pub(crate) fn text(request: &Request<'_>, code: u16, body: impl Into<Bytes>) -> Response {
    let mut response = buffered(request, code, "text/plain; charset=utf-8", body);
    response
        .headers_mut()
        .insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// Builds the 429 response for a request that flow control rejected.
pub(crate) fn too_many_requests(request: &Request<'_>, retry_after: u32) -> Response {
    let mut response = text(request, 429, "Too many requests, please try again later.\n");
    response
        .headers_mut()
        .insert(http::header::RETRY_AFTER, retry_after.into());
    response
}

/// Builds the plain text 404 that upstream sends for an unknown path, which is not a Status.
pub(crate) fn page_not_found(request: &Request<'_>) -> Response {
    text(request, 404, "404 page not found\n")
}

/// Adds an ETag to `response`, or replaces it with a 304 if the client already has that version.
pub(crate) fn with_etag(request: &Request<'_>, version: u64, mut response: Response) -> Response {
    let tag = format!("\"{version:016X}\"");
    if request.header(IF_NONE_MATCH) == tag {
        response = empty(StatusCode::NOT_MODIFIED);
    }
    let headers = response.headers_mut();
    if let Ok(tag) = HeaderValue::try_from(tag) {
        headers.insert(ETAG, tag);
    }
    headers.append(VARY, HeaderValue::from_static("Accept"));
    response
}

/// Adds a `Warning` header for each of `warnings`, up to the size limit.
pub(crate) fn add_warnings(response: &mut Response, warnings: &[String]) {
    let mut total_bytes = 0;
    for warning in warnings {
        let header = warning_header(warning);
        total_bytes += header.len();
        if total_bytes > MAX_ALL_WARNINGS_BYTES {
            break;
        }
        if let Ok(header) = HeaderValue::from_bytes(header.as_bytes()) {
            response.headers_mut().append(WARNING, header);
        }
    }
}

/// Formats a `Warning` header. Warnings quote user input and clients print them, so quotes are
/// escaped and control characters replaced.
fn warning_header(warning: &str) -> String {
    let text = &warning[..warning.floor_char_boundary(MAX_WARNING_BYTES)];
    let escaped = text
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace(char::is_control, " ");
    format!("299 - \"{escaped}\"")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_warning_cannot_leave_its_quotes_or_its_line() {
        assert_eq!(
            super::warning_header("a \"b\"\\\r\nSet-Cookie: \x1b[0m"),
            r#"299 - "a \"b\"\\  Set-Cookie:  [0m""#
        );
    }
}
