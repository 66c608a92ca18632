//! The plugin NamespaceLifecycle. Objects can be created only in a namespace that exists and is not
//! terminating, and the system's own namespaces cannot be deleted.

use std::sync::Arc;

use async_trait::async_trait;
use skeg_object::{Cause, GroupName, Status, Value};
use skeg_registry::{Admission, Attempt, Cache, Operation};
use skeg_schema::api::core::v1::Namespace;

use crate::{Context, Result, targets};

/// The namespaces that cannot be deleted.
const IMMORTAL: [&str; 3] = ["default", "kube-public", "kube-system"];

pub(crate) struct NamespaceLifecycle {
    namespaces: Arc<Cache<Value>>,
}

impl NamespaceLifecycle {
    pub(crate) fn new(context: &Context) -> Self {
        Self {
            namespaces: context.namespaces.clone(),
        }
    }
}

#[async_trait]
impl Admission for NamespaceLifecycle {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        if attempt.operation == Operation::Delete {
            return targets(attempt, "", "namespaces") && IMMORTAL.contains(&attempt.name);
        }
        // A LocalSubjectAccessReview must not give away whether a namespace exists.
        !attempt.call.namespace().is_empty()
            && !targets(attempt, "authorization.k8s.io", "localsubjectaccessreviews")
    }

    async fn mutate(&self, attempt: &Attempt<'_>, _: Option<&mut Value>) -> Result<()> {
        self.validate(attempt, None).await
    }

    /// This runs in both phases, as the namespace may have gone while webhooks were called.
    async fn validate(&self, attempt: &Attempt<'_>, _: Option<&Value>) -> Result<()> {
        if attempt.operation == Operation::Delete {
            return Err(attempt.forbidden("this namespace may not be deleted"));
        }
        let name = attempt.call.namespace();
        let namespace = self
            .namespaces
            .get("", name)
            .ok_or_else(|| Status::not_found(GroupName::new("", "namespaces"), name))?;
        if attempt.operation != Operation::Create
            || Namespace::of(&namespace).status().phase() != "Terminating"
        {
            return Ok(());
        }
        let cause = Cause::new(
            "NamespaceTerminating",
            format!("namespace {name} is being terminated"),
            "metadata.namespace",
        );
        let why = format!(
            "unable to create new content in namespace {name} because it is being terminated"
        );
        Err(attempt.forbidden(why).caused_by([cause]))
    }
}
