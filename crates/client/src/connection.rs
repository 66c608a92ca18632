//! The way to one cluster. It makes clients, and is the shared informer factory.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use skeg_registry::Registry;
use skeg_release::Release;
use skeg_supervisor::Supervisor;

use crate::informer::WeakInformer;
use crate::local::Local;
use crate::resources::Served;
use crate::{Client, Identity, Informer, Resource, Result, Transport};

/// A connection to one cluster. Clones share the transport and the informers.
#[derive(Clone)]
pub struct Connection {
    transport: Arc<dyn Transport>,
    informers: Arc<Mutex<HashMap<Resource, WeakInformer>>>,
    supervisor: Supervisor,
    release: Release,
}

impl Connection {
    /// Connects through any transport, such as one to a cluster on the network.
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self {
            transport,
            informers: Arc::default(),
            supervisor: Supervisor::default(),
            release: Release::default(),
        }
    }

    /// Connects to the cluster in this process. Requests are authorized and admitted like any
    /// other.
    pub fn local(registry: Arc<Registry>) -> Self {
        Self {
            supervisor: registry.store().supervisor().clone(),
            release: registry.release(),
            informers: Arc::default(),
            transport: Arc::new(Local(registry)),
        }
    }

    /// A connection with the same supervisor and another transport, such as one that wraps this
    /// connection's.
    pub fn with_transport(&self, transport: Arc<dyn Transport>) -> Self {
        Self {
            transport,
            informers: Arc::default(),
            ..self.clone()
        }
    }

    /// Says which release a cluster on the network is.
    pub fn with_release(self, release: Release) -> Self {
        Self { release, ..self }
    }

    /// The release whose rules the controllers on this connection follow.
    pub fn release(&self) -> Release {
        self.release
    }

    /// The transport that carries this connection's requests.
    pub fn transport(&self) -> &dyn Transport {
        &*self.transport
    }

    /// The supervisor of every long-lived task that uses this connection.
    pub fn supervisor(&self) -> &Supervisor {
        &self.supervisor
    }

    /// A client that makes its requests as `identity`.
    pub fn client(&self, identity: Identity) -> Client {
        Client {
            transport: self.transport.clone(),
            identity: Arc::new(identity),
            supervisor: self.supervisor.clone(),
        }
    }

    /// The shared informer of a resource, which is started if nobody holds it yet. It has objects
    /// in their storage version.
    pub fn informer(&self, resource: &Resource) -> Informer {
        let mut informers = self.informers.lock();
        let shared = informers.entry(resource.clone()).or_default();
        shared.upgrade().unwrap_or_else(|| {
            let informer = self.transport.informer(resource);
            *shared = informer.downgrade();
            informer
        })
    }

    /// Waits for the writes that are being stored, and then delivers all changes so far to the
    /// listeners of every informer. Only an in-process connection can promise that.
    pub async fn flush(&self) {
        self.transport.flush().await;
        let informers: Vec<_> = self
            .informers
            .lock()
            .values()
            .filter_map(WeakInformer::upgrade)
            .collect();
        for informer in informers {
            informer.catch_up();
        }
    }

    /// Discovery: see [`Transport::served`]. The answer changes as CRDs come and go.
    pub async fn served(&self) -> Result<Vec<Served>> {
        self.transport.served().await
    }

    /// Discovery of one resource: see [`Transport::served_as`].
    pub async fn served_as(&self, group: &str, plural: &str) -> Result<Option<Served>> {
        self.transport.served_as(group, plural).await
    }
}
