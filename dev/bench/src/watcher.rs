//! A watch on pods that counts events without parsing them, so that the client stays cheap.

use anyhow::{Context, Result};
use hyper::body::Incoming;
use memchr::{memchr, memmem};
use skeg_object::{Value, json};
use skeg_schema::api::core::v1::Pod;
use skeg_schema::protobuf;
use skeg_testbed::client::{Client, JSON, next_chunk};

use super::PODS;

/// The size of the length prefix of a protobuf frame.
const LENGTH_BYTES: usize = 4;

pub(super) struct Watcher<'a> {
    client: &'a Client,
    media_type: &'static str,
    body: Incoming,
}

impl<'a> Watcher<'a> {
    pub(super) async fn open(
        client: &'a Client,
        media_type: &'static str,
        version: &str,
    ) -> Result<Watcher<'a>> {
        let path = format!("{PODS}?watch=true&resourceVersion={version}");
        let body = client.stream(&path, media_type).await?;
        Ok(Watcher {
            client,
            media_type,
            body,
        })
    }

    /// Reads `count` events, and returns their total length in bytes.
    ///
    /// A server may end a watch that falls behind, as upstream does in a burst. Like a real client,
    /// this one then resumes after its last event.
    pub(super) async fn receive(
        &mut self,
        count: usize,
        mut keep: Option<&mut Vec<u8>>,
    ) -> Result<usize> {
        let mut seen = 0;
        let mut length = 0;
        let mut latest = Vec::new();
        let mut pending = Vec::new();
        while seen < count {
            let Some(chunk) = next_chunk(&mut self.body).await? else {
                let (_, pod) = (events(&latest, self.media_type)?.pop()).with_context(|| {
                    format!("a watch ended after {seen} of {count} events, and cannot be resumed")
                })?;
                *self = Watcher::open(self.client, self.media_type, pod.resource_version()).await?;
                pending.clear();
                continue;
            };
            pending.extend_from_slice(&chunk);
            let mut complete = 0;
            let mut last = None;
            for frame in frames(&pending, self.media_type) {
                seen += 1;
                complete += frame.len();
                last = Some(frame);
            }
            if let Some(frame) = last {
                frame.clone_into(&mut latest);
            }
            if let Some(kept) = &mut keep {
                kept.extend_from_slice(&pending[..complete]);
            }
            length += pending.drain(..complete).len();
        }
        Ok(length)
    }
}

/// Splits off the complete events at the start of `stream`.
fn frames<'a>(mut stream: &'a [u8], media_type: &str) -> impl Iterator<Item = &'a [u8]> {
    let is_json = media_type == JSON;
    std::iter::from_fn(move || {
        let length = if is_json {
            memchr(b'\n', stream)? + 1
        } else {
            LENGTH_BYTES + u32::from_be_bytes(*stream.first_chunk()?) as usize
        };
        stream.split_off(..length)
    })
}

/// Decodes the type and the pod of each event in `stream`.
pub(super) fn events(stream: &[u8], media_type: &str) -> Result<Vec<(String, Value)>> {
    let decode = |frame: &[u8]| {
        if media_type == JSON {
            let mut event = json::parse(frame)?;
            return Ok((
                event["type"].text().to_owned(),
                event.entry("object").take(),
            ));
        }
        // A protobuf event starts with a tag, a length and the type, and ends with the object in
        // its envelope.
        let length = usize::from(frame[LENGTH_BYTES + 1]);
        let name = String::from_utf8_lossy(&frame[LENGTH_BYTES + 2..][..length]);
        let start = memmem::find(frame, protobuf::MAGIC).context("an event has no object")?;
        let pod = protobuf::decode(Pod::schema(), &frame[start..])?;
        Ok((name.into_owned(), pod))
    };
    frames(stream, media_type).map(decode).collect()
}
