//! A watch on one server, whose events the tests read one by one.

use anyhow::{Context, Result};
use hyper::body::Incoming;
use serde_json::Value;
use skeg_testbed::client::{Client, JSON, next_chunk};
use tokio::time::timeout;

use super::TIMEOUT;

pub(super) struct Watch {
    body: Incoming,
    unread: Vec<u8>,
}

impl Watch {
    /// Starts a watch from the collection's current resourceVersion.
    pub(super) async fn open(client: &Client, collection: &str) -> Result<Self> {
        let version = super::version(&client.get_json(collection).await?)?;
        let path = format!("{collection}?watch=true&resourceVersion={version}");
        let body = client.stream(&path, JSON).await?;
        Ok(Self {
            body,
            unread: Vec::new(),
        })
    }

    /// Reads the next `count` events, each with its `type` and `object`.
    pub(super) async fn take(&mut self, count: usize) -> Result<Vec<Value>> {
        let mut events = Vec::new();
        while events.len() < count {
            if let Some(end) = memchr::memchr(b'\n', &self.unread) {
                let line = self.unread.drain(..=end);
                events.push(serde_json::from_slice(line.as_slice())?);
                continue;
            }
            let too_few = || format!("the watch brought only {events:?}");
            let chunk = timeout(TIMEOUT, next_chunk(&mut self.body)).await;
            let chunk = chunk.with_context(too_few)??;
            self.unread.extend(chunk.with_context(too_few)?);
        }
        Ok(events)
    }
}
