//! Fences a leader's requests, so that none is sent after its term has ended.
//!
//! Aborting the leader's tasks is not enough. When a process resumes after a pause, they may run
//! before the elector notices that the Lease has expired.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use async_trait::async_trait;
use parking_lot::Mutex;
use skeg_client::resources::Served;
use skeg_client::{Connection, Identity, Informer, Request, Resource, Result, Transport};
use skeg_object::{Status, Value};
use tokio::time::Instant;

/// A term as leader. It ends at its deadline, or when it is dropped.
pub(super) struct Term(Arc<Mutex<Instant>>);

impl Term {
    pub(super) fn until(end: Instant) -> Self {
        Self(Arc::new(Mutex::new(end)))
    }

    pub(super) fn end(&self) -> Instant {
        *self.0.lock()
    }

    pub(super) fn extend(&self, end: Instant) {
        *self.0.lock() = end;
    }

    /// Wraps a connection so that its requests fail once this term has ended.
    pub(super) fn confine(&self, connection: &Connection) -> Connection {
        let fenced = FencedTransport {
            connection: connection.clone(),
            end: self.0.clone(),
        };
        connection.with_transport(Arc::new(fenced))
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        *self.0.lock() = Instant::now();
    }
}

struct FencedTransport {
    connection: Connection,
    end: Arc<Mutex<Instant>>,
}

#[async_trait]
impl Transport for FencedTransport {
    async fn send(&self, identity: &Identity, request: Request<'_>) -> Result<Value> {
        let mut sending = self.connection.transport().send(identity, request);
        // Each poll checks, so a request that has been waiting, as for a webhook, stops too.
        let is_over = || *self.end.lock() <= Instant::now();
        let refusal = || {
            Poll::Ready(Err(Status::unavailable(
                "this replica is no longer the leader",
            )))
        };
        poll_fn(|context| {
            if is_over() {
                refusal()
            } else {
                sending.as_mut().poll(context)
            }
        })
        .await
    }

    fn informer(&self, resource: &Resource) -> Informer {
        self.connection.informer(resource)
    }

    async fn served(&self) -> Result<Vec<Served>> {
        self.connection.served().await
    }

    async fn served_as(&self, group: &str, plural: &str) -> Result<Option<Served>> {
        self.connection.served_as(group, plural).await
    }
}
