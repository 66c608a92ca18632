//! A way to one cluster, which its clients and informers share.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use skeg_object::{Access, User, Value, split_api_version};
use skeg_registry::{DeleteOptions, PatchType, Registry};
use skeg_supervisor::Supervisor;

use crate::informer::WeakInformer;
use crate::local::Local;
use crate::resources::{NAMESPACES, Served};
use crate::{Client, Informer, Resource, Result};

/// Who makes a request, and under which name the fields that it sets are tracked.
#[derive(Clone, Debug)]
pub struct Identity {
    pub user: User,
    pub field_manager: &'static str,
}

pub struct Request<'a> {
    pub resource: &'a Resource,
    pub namespace: &'a str,
    /// Empty for the creation of an object.
    pub name: &'a str,
    pub subresource: &'a str,
    pub operation: Operation,
    /// If not, a success may be answered with null.
    pub reads_answer: bool,
}

impl<'a> Request<'a> {
    /// What it has to be authorized for.
    pub fn access(&self) -> Access<'a> {
        let Self {
            resource,
            name,
            subresource,
            ..
        } = *self;
        let verb = match self.operation {
            Operation::Get => "get",
            Operation::Create(_) => "create",
            Operation::Update(_) => "update",
            Operation::Patch(..) => "patch",
            Operation::Delete(_) => "delete",
        };
        let (group, version) = split_api_version(&resource.api_version);
        // A request for a namespace counts as being inside it.
        let namespace = if resource == NAMESPACES {
            name
        } else {
            self.namespace
        };
        Access {
            verb,
            group,
            version,
            resource: &resource.plural,
            subresource,
            namespace,
            name,
            ..Access::default()
        }
    }
}

pub enum Operation {
    Get,
    Create(Value),
    Update(Value),
    Patch(PatchType, Value),
    Delete(DeleteOptions),
}

/// Carries requests to a cluster, in this process or over the network.
#[async_trait]
pub trait Transport: Send + Sync {
    async fn send(&self, identity: &Identity, request: Request<'_>) -> Result<Value>;

    /// Starts an informer. It stops when its last clone is dropped.
    fn informer(&self, resource: &Resource) -> Informer;

    /// Each resource that can be listed, watched and deleted, once, in its preferred version.
    async fn served(&self) -> Result<Vec<Served>>;

    /// One of those.
    async fn served_as(&self, group: &str, plural: &str) -> Result<Option<Served>> {
        let mut served = self.served().await?.into_iter();
        Ok(served
            .find(|served| served.resource.group() == group && served.resource.plural == plural))
    }
}

#[derive(Clone)]
pub struct Connection {
    pub(crate) transport: Arc<dyn Transport>,
    informers: Arc<Mutex<HashMap<Resource, WeakInformer>>>,
    supervisor: Supervisor,
}

impl Connection {
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self::supervised_by(Supervisor::default(), transport)
    }

    pub(crate) fn supervised_by(supervisor: Supervisor, transport: Arc<dyn Transport>) -> Self {
        Self {
            transport,
            informers: Arc::default(),
            supervisor,
        }
    }

    /// To the cluster in this process. Its writes are authorized and admitted like any other.
    pub fn local(registry: Arc<Registry>) -> Self {
        Self::supervised_by(
            registry.store().supervisor().clone(),
            Arc::new(Local(registry)),
        )
    }

    /// What every long-lived task that uses this connection runs under.
    pub fn supervisor(&self) -> &Supervisor {
        &self.supervisor
    }

    pub fn client(&self, identity: Identity) -> Client {
        Client {
            transport: self.transport.clone(),
            identity: Arc::new(identity),
            supervisor: self.supervisor.clone(),
        }
    }

    /// The one informer of a resource. It holds objects in the version in which they are stored.
    pub fn informer(&self, resource: &Resource) -> Informer {
        let mut informers = self.informers.lock();
        let known = informers.entry(resource.clone()).or_default();
        known.upgrade().unwrap_or_else(|| {
            let informer = self.transport.informer(resource);
            *known = informer.downgrade();
            informer
        })
    }

    /// See [`Transport::served`]. It changes with the CustomResourceDefinitions.
    pub async fn served(&self) -> Result<Vec<Served>> {
        self.transport.served().await
    }

    pub async fn served_as(&self, group: &str, plural: &str) -> Result<Option<Served>> {
        self.transport.served_as(group, plural).await
    }
}
