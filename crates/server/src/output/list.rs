//! Lists. Those in JSON and protobuf stream the bytes that each object already has.

use bytes::Bytes;
use skeg_object::{Status, Value, value};
use skeg_registry::{Object, Page};
use skeg_schema::api::meta::v1 as meta;
use skeg_schema::protobuf::{self, ListFrame};

use super::{Output, finish, is_pretty, metadata_of, schema_of, write_tree};
use crate::Result;
use crate::handler::Request;
use crate::negotiation::{Format, Shape};
use crate::response::{self, Response};

const CHUNK_BYTES: usize = 128 * 1024;

impl Output {
    pub(crate) fn list(&self, request: &Request<'_>, page: Page) -> Result<Response> {
        let Page { items, revision, continue_token, remaining } = page;
        let remaining = remaining.and_then(|count| i64::try_from(count).ok());
        let mut metadata = value!({"resourceVersion": (revision.to_string()), "continue": continue_token, "remainingItemCount": remaining});
        meta::ListMeta::schema().conform(&mut metadata).map_err(Status::internal)?;

        let mut body = Vec::new();
        match (self.shape, self.format) {
            (Shape::Table(api_version), _) => {
                let (schema, trees) = (self.resource.rules()?.schema, items.iter().map(Object::tree));
                self.write_table(api_version, &metadata, schema, trees, true, &mut body)?;
            }
            (Shape::MetadataList(api_version), format) => {
                let items: Value =
                    items.iter().map(|item| Ok(metadata_of(item.tree()?, api_version))).collect::<Result<_>>()?;
                let list = value!({
                    "apiVersion": api_version, "kind": "PartialObjectMetadataList", "metadata": metadata, "items": items,
                });
                write_tree(format, schema_of(&list)?, &list, &mut body);
            }
            (_, Format::Protobuf) => return self.protobuf_list(request, &items, metadata),
            (_, format) => {
                let size = items.iter().map(Object::size).sum();
                let chunks = self.json_chunks(items, metadata, size);
                if format == Format::Json && size > CHUNK_BYTES && !is_pretty(request) {
                    return Ok(response::chunked(request, format.media_type(), size, chunks));
                }
                chunks.for_each(|chunk| body.extend_from_slice(&chunk));
            }
        }
        finish(request, 200, self.format, body)
    }

    fn json_chunks(&self, items: Vec<Object>, mut metadata: Value, size: usize) -> impl Iterator<Item = Bytes> + use<> {
        let (resource, custom) = (&self.resource, self.resource.is_custom());
        let mut opening = opening(&resource.api_version, &resource.list_kind);
        if custom {
            // Upstream's lists of custom objects have this key even when it is empty.
            metadata.set("continue", metadata["continue"].text().to_owned());
            skeg_object::json::write(&metadata, &mut opening);
        } else {
            meta::ListMeta::schema().write_json(&metadata, &mut opening);
        }
        opening.extend_from_slice(br#","items":["#);
        let write = move |(index, item): (usize, Object), out: &mut Vec<u8>| {
            out.extend((index > 0).then_some(b','));
            if custom { item.write_json(out) } else { item.write_json_untyped(out) }
        };
        chunks(opening, items.into_iter().enumerate(), write, b"]}".to_vec(), size)
    }

    fn protobuf_list(&self, request: &Request<'_>, items: &[Object], metadata: Value) -> Result<Response> {
        let (resource, schema) = (&self.resource, self.resource.rules()?.schema);
        let messages: Vec<_> = items.iter().map(|item| item.protobuf(schema)).collect::<Result<_>>()?;
        let list = value!({"apiVersion": (&resource.api_version), "kind": (&resource.list_kind), "metadata": metadata});
        let ListFrame { opening, closing } = ListFrame::new(&list, messages.iter().map(Bytes::len));
        let size = messages.iter().map(Bytes::len).sum();
        let write = |message: Bytes, out: &mut Vec<u8>| protobuf::write_list_item(&message, out);
        let chunks = chunks(opening, messages.into_iter(), write, closing, size);
        Ok(response::chunked(request, Format::Protobuf.media_type(), size, chunks))
    }
}

/// The JSON of a list, up to the value of its metadata.
pub(super) fn opening(api_version: &str, kind: &str) -> Vec<u8> {
    format!(r#"{{"kind":{},"apiVersion":{},"metadata":"#, Value::from(kind), Value::from(api_version)).into_bytes()
}

/// `opening`, each item and `closing`, which come to about `size` bytes, in pieces that are worth a write.
fn chunks<T>(
    opening: Vec<u8>,
    mut items: impl Iterator<Item = T>,
    write: impl Fn(T, &mut Vec<u8>),
    closing: Vec<u8>,
    size: usize,
) -> impl Iterator<Item = Bytes> {
    let mut next = Some(opening);
    std::iter::from_fn(move || {
        let mut chunk = next.take()?;
        chunk.reserve(size.min(CHUNK_BYTES + CHUNK_BYTES / 8));
        while chunk.len() < CHUNK_BYTES {
            let Some(item) = items.next() else {
                chunk.extend_from_slice(&closing);
                return Some(chunk.into());
            };
            write(item, &mut chunk);
        }
        next = Some(Vec::new());
        Some(chunk.into())
    })
}
