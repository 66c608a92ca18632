//! The stream of a watch: a line of JSON, or a protobuf frame, for each event.

use std::future::ready;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use skeg_object::Status;
use skeg_registry::{Event, Watch};
use skeg_schema::api::meta::v1 as meta;
use skeg_schema::protobuf;

use super::{Output, write_tree};
use crate::exchange::Exchange;
use crate::handler::Request;
use crate::negotiation::Format;
use crate::response::{self, Response};
use crate::websocket::{self, Handshake, Message};
use crate::{Result, Server};

/// Bounds what a watcher that does not read holds in memory.
const CHUNK_BYTES: usize = 48 * 1024;
/// About what surrounds an object.
const FRAME_BYTES: usize = 32;
/// What a protobuf frame starts with.
const LENGTH_BYTES: usize = 4;

struct Feed {
    output: Output,
    /// `None` after an error.
    watch: Option<Watch>,
    pending: std::vec::IntoIter<Event>,
    /// Only the first of a watch's tables names its columns.
    has_started: bool,
    /// No event is added to a chunk of this size.
    chunk_bytes: usize,
}

impl Output {
    pub(crate) fn watch(
        self,
        server: &Server,
        request: &Request<'_>,
        mut watch: Watch,
    ) -> Result<Response> {
        if let Some((exchange, started)) = Exchange::current().zip(watch.started()) {
            exchange.keep_seats_until(started);
        }
        let format = self.format;
        let handshake = Handshake::of(request)?;
        // Each event is a message of its own.
        let chunk_bytes = if handshake.is_some() { 1 } else { CHUNK_BYTES };
        let feed = Feed {
            output: self,
            watch: Some(watch),
            pending: Vec::new().into_iter(),
            has_started: false,
            chunk_bytes,
        };
        let chunks = stream::unfold(
            feed,
            |mut feed| async move { Some((feed.next().await?, feed)) },
        );
        if let Some(handshake) = handshake {
            let messages = chunks
                .filter(|event| ready(!event.is_empty()))
                .map(move |event| match format {
                    Format::Protobuf => Ok(Message::Binary(event.slice(LENGTH_BYTES..))),
                    _ => websocket::text(event),
                });
            // A browser drops the connection unless one of its protocols is chosen.
            let protocol = handshake.protocols.first().copied();
            return Ok(server.broadcast(handshake, protocol, messages));
        }
        let media_type = match format {
            Format::Protobuf => "application/vnd.kubernetes.protobuf;stream=watch",
            format => format.media_type(),
        };
        Ok(response::streamed(
            200,
            media_type,
            chunks.map(Ok).take_until(server.stopped()),
        ))
    }
}

impl Feed {
    async fn next(&mut self) -> Option<Bytes> {
        let mut chunk = Vec::new();
        if self.pending.as_slice().is_empty() {
            match self.watch.as_mut()?.next().await? {
                Ok(events) => self.pending = events.into_iter(),
                Err(error) => self.fail(&error, &mut chunk),
            }
        }
        let mut room = 0;
        for event in self.pending.as_slice() {
            room += event.object().size() + FRAME_BYTES;
            if room >= self.chunk_bytes + FRAME_BYTES {
                break;
            }
        }
        chunk.reserve(room);
        while chunk.len() < self.chunk_bytes
            && let Some(event) = self.pending.next()
        {
            let with_columns = !std::mem::replace(&mut self.has_started, true);
            let start = chunk.len();
            let object =
                |out: &mut Vec<u8>| self.output.write_stored(event.object(), with_columns, out);
            if let Err(error) = self.frame(event.name(), object, &mut chunk) {
                chunk.truncate(start);
                self.fail(&error, &mut chunk);
            }
        }
        Some(chunk.into())
    }

    /// Ends the watch with an event that says why.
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
        self.frame("ERROR", status, out).unwrap_or_default();
    }

    fn frame(
        &self,
        name: &str,
        object: impl FnOnce(&mut Vec<u8>) -> Result<()>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if self.output.format == Format::Protobuf {
            let mut whole = Vec::new();
            object(&mut whole)?;
            protobuf::write_watch_event(name, &whole, out);
        } else {
            for part in [r#"{"type":""#, name, r#"","object":"#].iter() {
                out.extend_from_slice(part.as_bytes());
            }
            object(out)?;
            out.extend_from_slice(b"}\n");
        }
        Ok(())
    }
}
