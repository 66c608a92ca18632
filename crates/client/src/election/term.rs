//! Keeps a leader's requests within its term.
//!
//! Ending its tasks is not enough: when a process goes on after a pause, they may run before the
//! election does.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use async_trait::async_trait;
use parking_lot::Mutex;
use skeg_object::{Status, Value};
use tokio::time::Instant;

use crate::resources::Served;
use crate::{Connection, Identity, Informer, Request, Resource, Result, Transport};

/// It ends at its time, or when it is dropped.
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

    pub(super) fn confine(&self, connection: &Connection) -> Connection {
        let confined = Confined {
            connection: connection.clone(),
            end: self.0.clone(),
        };
        Connection::supervised_by(connection.supervisor().clone(), Arc::new(confined))
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        *self.0.lock() = Instant::now();
    }
}

struct Confined {
    connection: Connection,
    end: Arc<Mutex<Instant>>,
}

#[async_trait]
impl Transport for Confined {
    async fn send(&self, identity: &Identity, request: Request<'_>) -> Result<Value> {
        let mut sending = self.connection.transport.send(identity, request);
        // Also one that has waited, such as for a webhook, goes no further.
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
