//! A watch in JSON that counts events without parsing them.

use anyhow::{Context, Result};
use hyper::body::Incoming;
use memchr::{memchr_iter, memrchr};
use serde_json::Value;

use crate::client::{Client, JSON, next_chunk};

pub(super) struct Watcher<'a> {
    client: &'a Client,
    collection: &'a str,
    body: Incoming,
}

impl<'a> Watcher<'a> {
    pub(super) async fn open(client: &'a Client, collection: &'a str, version: &str) -> Result<Watcher<'a>> {
        let body = client.stream(&format!("{collection}?watch=true&resourceVersion={version}"), JSON).await?;
        Ok(Watcher { client, collection, body })
    }

    /// Reads `events` events, and returns their length in bytes. A server may cut off a watch that falls behind, and
    /// upstream does in a burst; like any real client, this one then resumes after its last event.
    pub(super) async fn receive(&mut self, events: usize, mut keep: Option<&mut Vec<u8>>) -> Result<usize> {
        let (mut seen, mut length) = (0, 0);
        let (mut latest_lines, mut pending) = (Vec::new(), Vec::new());
        while seen < events {
            let Some(chunk) = next_chunk(&mut self.body).await? else {
                let version = last_version(&latest_lines)
                    .with_context(|| format!("a watch ended after {seen} of {events} events, and cannot be resumed"))?;
                *self = Watcher::open(self.client, self.collection, &version).await?;
                pending.clear();
                continue;
            };
            let (complete, partial) = chunk.split_at(memrchr(b'\n', &chunk).map_or(0, |newline| newline + 1));
            if !complete.is_empty() {
                std::mem::swap(&mut latest_lines, &mut pending);
                latest_lines.extend_from_slice(complete);
                pending.clear();
                seen += memchr_iter(b'\n', complete).count();
                length += latest_lines.len();
                if let Some(kept) = &mut keep {
                    kept.extend_from_slice(&latest_lines);
                }
            }
            pending.extend_from_slice(partial);
        }
        Ok(length)
    }
}

fn last_version(lines: &[u8]) -> Option<String> {
    let event: Value = serde_json::from_slice(lines.trim_ascii_end().rsplit(|&byte| byte == b'\n').next()?).ok()?;
    event["object"]["metadata"]["resourceVersion"].as_str().map(str::to_owned)
}
