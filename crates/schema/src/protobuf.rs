//! Upstream's protobuf encoding of the built-in kinds (`application/vnd.kubernetes.protobuf`), byte
//! for byte.
//!
//! A whole object is [`MAGIC`] followed by an envelope, upstream's `runtime.Unknown`, which names
//! the `apiVersion` and `kind` and holds the object's own message. The tags come from each kind's
//! [`Schema`].

mod decode;
mod encode;
#[cfg(test)]
mod tests;
pub(crate) mod wire;

use skeg_object::Value;
use wire::{put_bytes, put_header, put_message};

use crate::{Mistyped, Schema};

/// The prefix of every whole object.
pub const MAGIC: &[u8] = b"k8s\0";

/// What follows the message in an envelope: an empty content encoding and content type.
const ENVELOPE_END: &[u8] = b"\x1a\x00\x22\x00";

/// The tags that every list kind has.
const LIST_METADATA: u32 = 1;
const LIST_ITEMS: u32 = 2;

/// Why bytes could not be decoded.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The data does not start with [`MAGIC`].
    #[error("it does not start with the prefix k8s\\0")]
    NoMagic,
    /// The data ends too soon.
    #[error("it ends in the middle of a field")]
    Truncated,
    /// The field with this tag has the wrong wire type.
    #[error("field {0} has the wrong wire type")]
    WireType(u32),
    /// Messages are nested too deeply.
    #[error("it is nested more than {} levels deep", skeg_object::json::MAX_DEPTH)]
    TooDeep,
    /// Lists and maps have too many members in total.
    #[error("it has more than {} list items and map entries", decode::MAX_MEMBERS)]
    TooLarge,
    /// A field holds an invalid value, which the text describes.
    #[error("a field holds {0}")]
    Content(&'static str),
    /// The decoded object does not fit its schema.
    #[error(transparent)]
    Mistyped(#[from] Mistyped),
}

/// Decodes a whole object into canonical form, with the `apiVersion` and `kind` of its envelope.
///
/// `expected` is used unless the envelope names another built-in kind.
pub fn decode(expected: &Schema, bytes: &[u8]) -> Result<Value, Error> {
    decode::Decoder::default().envelope(Some(expected), bytes, 0)
}

/// Whether `bytes` are an object whose envelope names this API version.
pub fn has_api_version(bytes: &[u8], api_version: &str) -> bool {
    // The envelope starts with its type, and that with the API version. Both are field 1, and are
    // short enough for a length of one byte.
    match bytes.strip_prefix(MAGIC) {
        Some([0x0a, _, 0x0a, length, rest @ ..]) => {
            rest.get(..usize::from(*length)) == Some(api_version.as_bytes())
        }
        _ => false,
    }
}

/// Decodes a message that has no envelope, such as a watch event, into canonical form.
pub fn decode_message(schema: &Schema, bytes: &[u8]) -> Result<Value, Error> {
    decode::Decoder::default().canonical(schema, bytes, 0)
}

/// Encodes a whole object, in an envelope that names its `apiVersion` and `kind`.
pub fn encode(schema: &Schema, object: &Value) -> Vec<u8> {
    let mut out = Vec::new();
    write_envelope(
        object["apiVersion"].text(),
        object["kind"].text(),
        &message(schema, object),
        &mut out,
    );
    out
}

/// Encodes an object without its envelope, as a list holds it. A field of the wrong type is written
/// as unset.
pub fn message(schema: &Schema, object: &Value) -> Vec<u8> {
    let mut out = Vec::with_capacity(1024);
    encode::body(schema, object, &mut out);
    out
}

/// Appends a whole object, given its [`message`].
pub fn write_envelope(api_version: &str, kind: &str, message: &[u8], out: &mut Vec<u8>) {
    out.reserve(message.len() + api_version.len() + kind.len() + 24);
    open_envelope(api_version, kind, message.len(), out);
    out.extend_from_slice(message);
    out.extend_from_slice(ENVELOPE_END);
}

fn open_envelope(api_version: &str, kind: &str, message_len: usize, out: &mut Vec<u8>) {
    out.extend_from_slice(MAGIC);
    put_message(1, out, |out| {
        put_bytes(1, api_version.as_bytes(), out);
        put_bytes(2, kind.as_bytes(), out);
    });
    put_header(2, message_len, out);
}

/// The bytes that surround the items of a list, so that a list can be streamed. [`write_list_item`]
/// writes each item.
pub struct ListFrame {
    /// What goes before the items.
    pub opening: Vec<u8>,
    /// What goes after the items.
    pub closing: Vec<u8>,
}

impl ListFrame {
    /// Builds the frame from a `list` that has `apiVersion`, `kind` and `metadata`, and the length
    /// of each item's [`message`].
    pub fn new(list: &Value, item_lens: impl IntoIterator<Item = usize>) -> Self {
        let mut metadata = Vec::new();
        put_message(LIST_METADATA, &mut metadata, |out| {
            encode::body(
                crate::api::meta::v1::ListMeta::schema(),
                &list["metadata"],
                out,
            );
        });
        let items: usize = item_lens
            .into_iter()
            .map(|len| 1 + wire::varint_len(len as u64) + len)
            .sum();
        let mut opening = Vec::new();
        open_envelope(
            list["apiVersion"].text(),
            list["kind"].text(),
            metadata.len() + items,
            &mut opening,
        );
        opening.extend(metadata);
        Self {
            opening,
            closing: ENVELOPE_END.into(),
        }
    }
}

/// Appends one item of a list, given its [`message`].
pub fn write_list_item(message: &[u8], out: &mut Vec<u8>) {
    put_bytes(LIST_ITEMS, message, out);
}

/// Appends one frame of a watch: its length, and an event such as `ADDED`. `object` appends the
/// event's whole object, with its envelope.
pub fn write_watch_event<E>(
    event: &str,
    object: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    out: &mut Vec<u8>,
) -> Result<(), E> {
    // Two headers with the object's length come before it. With this much room for them, only an
    // object under 128 bytes or over 16 KiB has to be moved.
    const ROOM: [u8; 6] = [0; 6];

    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    put_bytes(1, event.as_bytes(), out);
    let room = out.len()..out.len() + ROOM.len();
    out.extend_from_slice(&ROOM);
    object(out)?;

    let object_len = out.len() - room.end;
    let mut headers = Vec::with_capacity(ROOM.len());
    let raw_extension_len = 1 + wire::varint_len(object_len as u64) + object_len;
    put_header(2, raw_extension_len, &mut headers);
    put_header(1, object_len, &mut headers);
    out.splice(room, headers);
    let len = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&len.to_be_bytes());
    Ok(())
}
