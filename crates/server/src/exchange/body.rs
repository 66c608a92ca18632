//! Sends a response body while keeping its exchange alive, so that the metrics, the audit event and
//! the flow control seats cover the time spent sending.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use http::HeaderValue;
use http::header::{CACHE_CONTROL, CONTENT_LENGTH};
use http_body_util::{Either, StreamBody};
use hyper::body::{Body, Frame};
use skeg_audit::Stage;
use tokio::sync::oneshot;

use super::{AUDIT_ID, Exchange, GaugeGuard, ResponseStart};
use crate::response::{self, CHUNK_BYTES, Response};

type Part = io::Result<Frame<Bytes>>;

impl Exchange {
    /// Adds the headers that every response has, and ties the exchange to the body.
    ///
    /// The request ends at once if the body is small, and otherwise when the body has been sent.
    pub(crate) fn send(self: Arc<Self>, mut response: Response) -> Response {
        if let Some(warning) = self.trace.credential_warning() {
            response::add_warnings(&mut response, &[warning.to_owned()]);
        }
        let (mut head, body) = response.into_parts();
        let code = head.status.as_u16();
        let size = body.size_hint().exact().map(|size| size as usize);
        let small = size.filter(|&size| size <= CHUNK_BYTES);
        head.headers
            .entry(CACHE_CONTROL)
            .or_insert(HeaderValue::from_static("no-cache, private"));
        let mut id = self.id.clone();
        // Keep the ID out of HTTP/2's header compression table. It never repeats, so it would only
        // evict useful entries.
        id.set_sensitive(true);
        head.headers.insert(AUDIT_ID, id);

        let mut progress = self.progress.lock();
        if let Some(classification) = progress.headers.take() {
            head.headers.extend(classification);
        }
        progress.response = Some(ResponseStart {
            code,
            ready_at: Instant::now(),
        });
        progress.response_bytes = small.unwrap_or(0);
        // A long-running request gives up its seats once its response starts.
        let starts_long_running = self.is_long_running && progress.user.is_some();
        if starts_long_running {
            progress.seats = None;
            if code < 400 {
                let gauge = self
                    .meters
                    .long_running(self.registry.metrics(), &self.labels);
                progress.long_running = Some(GaugeGuard::new(&gauge));
            }
        }
        drop(progress);
        if starts_long_running {
            self.trace.write_event(Stage::ResponseStarted, code);
        }

        if small.is_some() {
            return Response::from_parts(head, body);
        }
        let parts = match body {
            Either::Right(parts) if self.is_long_running => self.long_running_body(parts).boxed(),
            Either::Right(parts) => self.paced_body(parts.boxed()).boxed(),
            Either::Left(whole) => {
                if let Some(size) = size {
                    head.headers.insert(CONTENT_LENGTH, size.into());
                }
                // Split the body, because a connection buffers one large frame whole, however
                // slowly its client reads.
                let pieces = response::pieces(whole.into_inner().unwrap_or_default());
                self.paced_body(stream::iter(pieces.map(Frame::data).map(Ok)).boxed())
                    .boxed()
            }
        };
        Response::from_parts(head, Either::Right(StreamBody::new(parts)))
    }

    /// Adds a frame's length to the recorded size of the response.
    fn count(&self, part: &Part) {
        if let Ok(frame) = part
            && let Some(data) = frame.data_ref()
        {
            self.progress.lock().response_bytes += data.len();
        }
    }

    /// Wraps the body of a long-running request, only to count its bytes and keep the exchange
    /// alive.
    fn long_running_body(
        self: Arc<Self>,
        parts: impl Stream<Item = Part>,
    ) -> impl Stream<Item = Part> {
        parts.inspect(move |part| self.count(part))
    }

    /// Wraps a large body. The request keeps its seats until the body is sent, yields to other
    /// tasks before each chunk, and is aborted at its timeout.
    fn paced_body(self: Arc<Self>, parts: BoxStream<'static, Part>) -> impl Stream<Item = Part> {
        let (sending, sent) = oneshot::channel();
        self.keep_seats_until(sent);
        stream::unfold(
            (self, parts, sending),
            |(exchange, mut parts, sending)| async move {
                skeg_registry::give_way().await;
                let next = poll_fn(|context| {
                    let since = Instant::now();
                    let polled = parts.poll_next_unpin(context);
                    exchange.progress.lock().encoding_time += since.elapsed();
                    polled
                });
                let remaining = exchange.timeout.checked_sub(exchange.arrived.elapsed());
                let part = match tokio::time::timeout(remaining.unwrap_or_default(), next).await {
                    Ok(None) => return None,
                    Ok(Some(part)) if remaining.is_some() => part,
                    _ => Err(io::Error::other(exchange.timed_out().message)),
                };
                exchange.count(&part);
                Some((part, (exchange, parts, sending)))
            },
        )
    }
}
