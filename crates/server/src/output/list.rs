//! Encodes list responses.
//!
//! A large list is encoded in chunks while it is sent. Unless the client asked for a conversion,
//! each item is copied from bytes that the object already has.

use std::io;
use std::time::Instant;

use bytes::Bytes;
use skeg_object::{Status, Str, Time, Value, value};
use skeg_registry::trace::{self, Phase};
use skeg_registry::{Object, Pace, Page, ProtobufMessage};
use skeg_schema::api::meta::v1 as meta;
use skeg_schema::protobuf::{self, ListFrame};

use super::layout::Layout;
use super::table::{TableLayout, table_opening};
use super::{Output, is_pretty, metadata_of};
use crate::Result;
use crate::negotiation::{Conversion, Format};
use crate::request::Request;
use crate::response::{self, CHUNK_BYTES, Response};

type Chunks = Box<dyn Iterator<Item = Result<Bytes>> + Send>;

impl Output {
    /// Responds with one page of a list.
    pub(crate) async fn list(self, request: &Request<'_>, page: Page) -> Result<Response> {
        trace::listed(&self.resource, &page).await?;
        let since = Instant::now();
        let response = self.encode_list(request, page).await?;
        trace::spent(Phase::Encoding, since);
        Ok(response)
    }

    async fn encode_list(self, request: &Request<'_>, page: Page) -> Result<Response> {
        let Page {
            items,
            revision,
            continue_token,
            remaining,
        } = page;
        let remaining = remaining.and_then(|count| i64::try_from(count).ok());
        let mut metadata = value!({
            "resourceVersion": (revision.to_string()),
            "continue": continue_token,
            "remainingItemCount": remaining,
        });
        meta::ListMeta::schema()
            .conform(&mut metadata)
            .map_err(Status::internal)?;

        let format = self.format;
        let size = items.iter().map(Object::size).sum();
        let chunks = match format {
            Format::Protobuf => self.protobuf_chunks(items, metadata).await?,
            Format::Yaml => self.text_chunks(items, size, metadata, Layout::Yaml)?,
            Format::Json if is_pretty(request) => {
                self.text_chunks(items, size, metadata, Layout::Indented)?
            }
            Format::Json => self.text_chunks(items, size, metadata, Layout::Compact)?,
        };
        if size <= CHUNK_BYTES {
            return Ok(response::buffered(
                request,
                200,
                format.media_type(),
                joined(chunks)?,
            ));
        }
        let chunks = chunks.map(|chunk| chunk.map_err(|error| io::Error::other(error.message)));
        Ok(response::chunked(
            request,
            format.media_type(),
            size,
            chunks,
        ))
    }

    /// Returns the `apiVersion` and `kind` of the list.
    fn kind_of_list(&self) -> (Str, Str) {
        match self.conversion {
            Conversion::MetadataList(api_version) => {
                (api_version.into(), "PartialObjectMetadataList".into())
            }
            _ => (
                self.resource.api_version.clone(),
                self.resource.list_kind.clone(),
            ),
        }
    }

    /// Encodes a list or a Table as JSON or YAML. `size` is the stored size of all items.
    fn text_chunks(
        self,
        items: Vec<Object>,
        size: usize,
        mut metadata: Value,
        layout: Layout,
    ) -> Result<Chunks> {
        let is_custom = self.resource.is_custom();
        let now = Time::now().plus_seconds(self.seconds_ahead);
        let mut table = None;
        let opening = if let Conversion::Table(api_version) = self.conversion {
            let rules = self.resource.rules()?;
            table = Some(TableLayout::new(rules.strategy, rules.release));
            table_opening(api_version, &metadata, table.as_ref())
        } else {
            let (api_version, kind) = self.kind_of_list();
            let mut opening = opening(&api_version, &kind);
            if is_custom && self.conversion == Conversion::Unconverted {
                // Upstream's lists of custom objects have this key even when it is empty.
                let token = meta::ListMeta::of(&metadata).r#continue().get().to_owned();
                metadata.set("continue", token);
                skeg_object::json::write(&metadata, &mut opening);
            } else {
                meta::ListMeta::schema().write_json(&metadata, &mut opening);
            }
            [&opening[..], br#","items":["#].concat()
        };
        let (opening, closing) = layout.frame(&opening, items.is_empty())?;
        let write = move |(index, item): (usize, Object), out: &mut Vec<u8>| {
            let is_first = index == 0;
            match (self.conversion, &table) {
                (Conversion::Table(api_version), Some(table)) => {
                    let rules = self.resource.rules()?;
                    let tree = item.tree()?;
                    let row = table.row(rules.strategy, &tree, now);
                    layout.write_item(is_first, out, |out| {
                        self.write_row(api_version, rules.schema, row, tree, out)
                    })
                }
                (Conversion::MetadataList(api_version), _) => {
                    let schema = meta::PartialObjectMetadata::schema();
                    let tree = metadata_of(item.tree()?, api_version);
                    layout.write_item(is_first, out, |out| schema.write_json(&tree, out))
                }
                _ if is_custom => layout.write_item(is_first, out, |out| item.write_json(out)),
                _ => layout.write_item(is_first, out, |out| item.write_json_untyped(out)),
            }?;
            Ok(item.size())
        };
        Ok(chunks(
            opening,
            items.into_iter().enumerate(),
            write,
            closing,
            size,
        ))
    }

    /// Encodes a list as protobuf.
    ///
    /// The total length precedes the items, so each item is encoded once to measure it before any
    /// is sent. The encodings are not held meanwhile: those that have left the cache are encoded
    /// again.
    async fn protobuf_chunks(self, items: Vec<Object>, metadata: Value) -> Result<Chunks> {
        let mut lengths = Vec::with_capacity(items.len());
        let mut pace = Pace::default();
        for item in &items {
            lengths.push(self.message_of(item)?.size());
            pace.step().await;
        }
        let (api_version, kind) = self.kind_of_list();
        let list = value!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
        let size = lengths.iter().sum();
        let ListFrame { opening, closing } = ListFrame::new(&list, lengths);
        let write = move |item: Object, out: &mut Vec<u8>| {
            let message = self.message_of(&item)?;
            protobuf::write_list_item(&message.bytes(), out);
            Ok(message.size())
        };
        Ok(chunks(opening, items.into_iter(), write, closing, size))
    }

    /// Returns the protobuf message of one item.
    fn message_of(&self, item: &Object) -> Result<ProtobufMessage> {
        let Conversion::MetadataList(api_version) = self.conversion else {
            return item.protobuf(self.resource.rules()?.schema);
        };
        let metadata = metadata_of(item.tree()?, api_version);
        let message = protobuf::message(meta::PartialObjectMetadata::schema(), &metadata);
        Ok(message.as_slice().into())
    }
}

/// Returns the JSON of a list, up to where the value of `metadata` starts.
pub(super) fn opening(api_version: &str, kind: &str) -> Vec<u8> {
    format!(
        r#"{{"kind":{},"apiVersion":{},"metadata":"#,
        Value::from(kind),
        Value::from(api_version)
    )
    .into_bytes()
}

fn joined(mut chunks: Chunks) -> Result<Vec<u8>> {
    // The first chunk's buffer is reused, so a list of one chunk is not copied.
    let mut whole: Vec<u8> = chunks.next().transpose()?.unwrap_or_default().into();
    for chunk in chunks {
        whole.extend_from_slice(&chunk?);
    }
    Ok(whole)
}

/// Yields `opening`, the items and `closing`, in chunks that take about equal work to produce.
///
/// `write` appends an item, and returns how many bytes of the total `size` that item accounts for.
fn chunks<T>(
    opening: Vec<u8>,
    mut items: impl Iterator<Item = T> + Send + 'static,
    write: impl Fn(T, &mut Vec<u8>) -> Result<usize> + Send + 'static,
    closing: Vec<u8>,
    size: usize,
) -> Chunks {
    let mut next = Some(opening);
    Box::new(std::iter::from_fn(move || {
        let mut chunk = next.take()?;
        let mut done = 0;
        chunk.reserve(size.min(CHUNK_BYTES + CHUNK_BYTES / 8));
        while done < CHUNK_BYTES {
            let Some(item) = items.next() else {
                chunk.extend_from_slice(&closing);
                return Some(Ok(chunk.into()));
            };
            match write(item, &mut chunk) {
                Ok(bytes) => done += bytes,
                Err(error) => return Some(Err(error)),
            }
        }
        next = Some(Vec::new());
        Some(Ok(chunk.into()))
    }))
}
