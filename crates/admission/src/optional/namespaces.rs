//! The plugins NamespaceAutoProvision and NamespaceExists: what becomes of a request in a namespace
//! that is not there.

use std::sync::Arc;

use async_trait::async_trait;
use skeg_object::{GroupName, Status, Value, value};
use skeg_registry::{Admission, Attempt, Cache, Operation, WriteOptions};

use crate::{Context, Result};

fn is_missing(namespaces: &Cache<Value>, attempt: &Attempt<'_>) -> bool {
    let name = attempt.call.namespace();
    !name.is_empty() && namespaces.get("", name).is_none()
}

/// Creates the namespace along with its first object.
pub(crate) struct NamespaceAutoProvision(Arc<Cache<Value>>);

impl NamespaceAutoProvision {
    pub(crate) fn new(context: &Context) -> Self {
        Self(context.namespaces.clone())
    }
}

#[async_trait]
impl Admission for NamespaceAutoProvision {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        attempt.operation == Operation::Create && !attempt.dry_run && is_missing(&self.0, attempt)
    }

    async fn mutate(&self, attempt: &Attempt<'_>, _: Option<&mut Value>) -> Result<()> {
        let namespace = value!({"metadata": {"name": (attempt.call.namespace())}});
        let call = attempt.call.registry().system("v1", "namespaces", "", "")?;
        match call.create(namespace.into(), &WriteOptions::system()).await {
            Err(error) if error.reason != "AlreadyExists" => Err(attempt.forbidden(error.message)),
            _ => Ok(()),
        }
    }
}

/// Refuses the request.
pub(crate) struct NamespaceExists(Arc<Cache<Value>>);

impl NamespaceExists {
    pub(crate) fn new(context: &Context) -> Self {
        Self(context.namespaces.clone())
    }
}

#[async_trait]
impl Admission for NamespaceExists {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        attempt.operation != Operation::Connect && is_missing(&self.0, attempt)
    }

    async fn validate(&self, attempt: &Attempt<'_>, _: Option<&Value>) -> Result<()> {
        let namespaces = GroupName::new("", "namespaces");
        Err(Status::not_found(namespaces, attempt.call.namespace()))
    }
}
