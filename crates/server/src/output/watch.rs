//! Streams watch events to a client: as lines of JSON, as length-prefixed protobuf frames, or as
//! WebSocket messages.

use std::future::ready;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use skeg_object::Status;
use skeg_registry::{Event, Watch};
use skeg_release::Feature;
use skeg_schema::api::meta::v1 as meta;
use skeg_schema::protobuf;

use super::shared_chunks::SharedChunks;
use super::{Output, write_tree};
use crate::exchange::Exchange;
use crate::faults::WatchFaults;
use crate::negotiation::{Conversion, Format};
use crate::request::Request;
use crate::response::{self, Response};
use crate::websocket::{self, Handshake, Message};
use crate::{Result, Server};

/// The size at which a chunk is sent. It bounds the memory used by a watcher that does not read.
const CHUNK_BYTES: usize = 48 * 1024;
/// The approximate size of an event's envelope around its object.
const FRAME_BYTES: usize = 32;
/// The size of the length prefix of a protobuf frame.
const LENGTH_BYTES: usize = 4;

/// Encodes the events of a watch into chunks of the response body.
struct WatchEncoder {
    output: Output,
    /// The source of events, or `None` after an error.
    watch: Option<Watch>,
    /// Events that were received from the watch, but are not encoded yet.
    pending: std::vec::IntoIter<Event>,
    /// Whether an event has been sent. Only the first Table of a watch has column definitions.
    has_started: bool,
    /// A chunk that has reached this size takes no more events.
    chunk_bytes: usize,
    faults: Option<WatchFaults>,
    /// `None` if it sends Tables or metadata in place of the objects. Such chunks are not shared.
    shared: Option<Arc<SharedChunks>>,
}

impl Output {
    /// Responds with a stream of events, which ends when the watch does or the server stops.
    pub(crate) fn watch(
        self,
        server: &Server,
        request: &Request<'_>,
        mut watch: Watch,
        faults: Option<WatchFaults>,
    ) -> Result<Response> {
        // The watch keeps its flow control seats while it is initializing.
        if let Some(started) = watch.started()
            && let Some(exchange) = Exchange::current()
        {
            exchange.keep_seats_until(started);
        }
        let is_compressed = watch.is_watch_list()
            && request.release.is_enabled(Feature::WatchListCompression)
            && response::accepts_gzip(request);
        let mut encoder = WatchEncoder::new(self, Some(watch));
        let restart = faults.as_ref().map(WatchFaults::next_restart);
        encoder.faults = faults;
        if encoder.output.conversion == Conversion::Unconverted {
            encoder.shared = Some(server.chunk_sharing.join());
        }
        if Handshake::of(request)?.is_some() {
            // On a WebSocket, each event must be a message of its own.
            encoder.chunk_bytes = 1;
        }
        let format = encoder.output.format;
        let chunks = stream::unfold(encoder, |mut encoder| async move {
            Some((encoder.next().await?, encoder))
        });
        let chunks = match restart {
            Some(restart) => chunks.take_until(restart).left_stream(),
            None => chunks.right_stream(),
        };
        respond(server, request, format, is_compressed, chunks)
    }

    /// Responds with a watch whose only event is an error.
    pub(crate) fn failed_watch(
        self,
        server: &Server,
        request: &Request<'_>,
        error: Status,
    ) -> Result<Response> {
        let format = self.format;
        let mut event = Vec::new();
        WatchEncoder::new(self, None).fail(&error, &mut event);
        respond(server, request, format, false, stream::iter([event.into()]))
    }
}

fn estimated_size(event: &Event) -> usize {
    event.object().size() + FRAME_BYTES
}

fn respond(
    server: &Server,
    request: &Request<'_>,
    format: Format,
    is_compressed: bool,
    chunks: impl Stream<Item = Bytes> + Send + 'static,
) -> Result<Response> {
    if let Some(handshake) = Handshake::of(request)? {
        let messages =
            chunks
                .filter(|event| ready(!event.is_empty()))
                .map(move |event| match format {
                    Format::Protobuf => Ok(Message::Binary(event.slice(LENGTH_BYTES..))),
                    _ => websocket::text(event),
                });
        // A browser drops the connection unless the server selects one of its subprotocols.
        let protocol = handshake.protocols.first().copied();
        return Ok(server.send_only(handshake, protocol, messages));
    }
    let media_type = match format {
        Format::Protobuf => "application/vnd.kubernetes.protobuf;stream=watch",
        format => format.media_type(),
    };
    let chunks = chunks.take_until(server.stopped());
    if is_compressed {
        return Ok(response::streamed_as_gzip(media_type, chunks));
    }
    Ok(response::streamed(200, media_type, chunks.map(Ok)))
}

impl WatchEncoder {
    fn new(output: Output, watch: Option<Watch>) -> Self {
        Self {
            output,
            watch,
            pending: Vec::new().into_iter(),
            has_started: false,
            chunk_bytes: CHUNK_BYTES,
            faults: None,
            shared: None,
        }
    }

    /// Waits for the next events. Faults strike only changes, and not the initial objects.
    async fn next_events(&mut self) -> Option<Result<Vec<Event>>> {
        let watch = self.watch.as_mut()?;
        let is_starting = watch.is_starting();
        let events = watch.next().await?;
        if let Some(faults) = &self.faults
            && let Ok([first, ..]) = events.as_deref()
            && !is_starting
            && !matches!(first, Event::Bookmark(_))
            && let Err(error) = faults.before_events().await?
        {
            return Some(Err(error));
        }
        Some(events)
    }

    /// Waits for events, and returns the next chunk. Returns `None` when the watch has ended.
    async fn next(&mut self) -> Option<Bytes> {
        if self.pending.as_slice().is_empty() {
            match self.next_events().await? {
                Ok(events) => self.pending = events.into_iter(),
                Err(error) => {
                    let mut chunk = Vec::new();
                    self.fail(&error, &mut chunk);
                    return Some(chunk.into());
                }
            }
        }
        let events = self.take_events_for_chunk();
        let format = self.output.format;
        if let Some(chunk) = self.shared.as_ref().and_then(|it| it.find(format, &events)) {
            return Some(chunk);
        }
        let chunk = self.encode(&events);
        let has_failed = self.watch.is_none();
        if !has_failed && let Some(shared) = &self.shared {
            shared.keep(format, events, &chunk);
        }
        Some(chunk)
    }

    /// Takes as many pending events as fill one chunk, going by their stored size.
    fn take_events_for_chunk(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        let mut size = 0;
        while size < self.chunk_bytes
            && let Some(event) = self.pending.next()
        {
            size += estimated_size(&event);
            events.push(event);
        }
        events
    }

    /// Encodes events up to the first that fails, which ends the watch.
    fn encode(&mut self, events: &[Event]) -> Bytes {
        let mut chunk = Vec::with_capacity(events.iter().map(estimated_size).sum());
        for event in events {
            let with_columns = !self.has_started;
            self.has_started = true;
            let start = chunk.len();
            let object =
                |out: &mut Vec<u8>| self.output.write_stored(event.object(), with_columns, out);
            if let Err(error) = self.frame(event.name(), object, &mut chunk) {
                chunk.truncate(start);
                self.fail(&error, &mut chunk);
                break;
            }
        }
        chunk.into()
    }

    /// Ends the watch with an `ERROR` event.
    fn fail(&mut self, error: &Status, out: &mut Vec<u8>) {
        self.watch = None;
        self.pending = Vec::new().into_iter();
        let status = |out: &mut Vec<u8>| {
            write_tree(
                self.output.format,
                meta::Status::schema(),
                &error.to_value(),
                out,
            );
            Ok(())
        };
        // This cannot fail, because `status` does not.
        self.frame("ERROR", status, out).unwrap_or_default();
    }

    /// Appends one event of the type `name`, whose object is written by `object`.
    fn frame(
        &self,
        name: &str,
        object: impl FnOnce(&mut Vec<u8>) -> Result<()>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if self.output.format == Format::Protobuf {
            protobuf::write_watch_event(name, object, out)?;
        } else {
            out.extend_from_slice(br#"{"type":""#);
            out.extend_from_slice(name.as_bytes());
            out.extend_from_slice(br#"","object":"#);
            object(out)?;
            out.extend_from_slice(b"}\n");
        }
        Ok(())
    }
}
