//! The extension points of the request pipeline: authorization, admission, hooks, actions and
//! conversion webhooks.

use std::sync::Arc;

use async_trait::async_trait;
use skeg_audit::Audit;
use skeg_object::{Access, Decision, Status, User, Value};

use crate::{Call, Families, Result, StoreWrite};

/// The parts of a cluster that the pipeline calls out to.
pub struct Plugins {
    pub authorizer: Arc<dyn Authorizer>,
    /// The admission plugins with their names, in the order in which they run.
    pub admission: Vec<(&'static str, Arc<dyn Admission>)>,
    pub audit: Option<Arc<Audit>>,
    /// What the cluster's metrics are added to.
    pub metrics: Families,
    pub converter: Option<Arc<dyn Converter>>,
    /// The hooks, each with the group and plural of its resource.
    pub hooks: Vec<(&'static str, &'static str, Arc<dyn Hook>)>,
    /// The actions, each with its group, and its plural or `plural/subresource`.
    pub actions: Vec<(&'static str, &'static str, Arc<dyn Action>)>,
}

impl Plugins {
    /// Nothing but an authorizer.
    pub fn new(authorizer: Arc<dyn Authorizer>) -> Self {
        Self {
            authorizer,
            admission: Vec::new(),
            audit: None,
            metrics: Families::default(),
            converter: None,
            hooks: Vec::new(),
            actions: Vec::new(),
        }
    }
}

/// An authorizer's decision, and its reason if it gives one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub decision: Decision,
    pub reason: String,
    /// What kept an authorizer from answering.
    pub error: Option<String>,
}

impl Verdict {
    pub const ALLOW: Self = Self {
        decision: Decision::Allow,
        reason: String::new(),
        error: None,
    };

    pub(crate) fn enforce(self, user: &User, access: &Access<'_>) -> Result<()> {
        match self {
            Self {
                decision: Decision::Allow,
                ..
            } => Ok(()),
            Self {
                error: Some(error), ..
            } => Err(Status::internal(error)),
            Self { reason, .. } => Err(access.refusal(user, &reason)),
        }
    }

    pub fn no_opinion(reason: impl Into<String>) -> Self {
        Self {
            decision: Decision::NoOpinion,
            reason: reason.into(),
            error: None,
        }
    }
}

/// Decides who may do what. It is not asked about members of `system:masters`.
#[async_trait]
pub trait Authorizer: Send + Sync {
    /// Decides one request. An `Allow` needs a reason only if `explain` is set.
    async fn authorize(&self, user: &User, access: &Access<'_>, explain: bool) -> Verdict;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

impl Operation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Connect => "CONNECT",
        }
    }
}

/// One try at a write. A write that loses a race is tried again from the start.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    /// Who writes, and to what.
    pub call: &'a Call<'a>,
    pub operation: Operation,
    /// Empty while a name is still to be generated.
    pub name: &'a str,
    /// What that name will start with.
    pub generate_name: &'a str,
    /// What is being replaced or deleted, in the same kind and version as the new object.
    pub old: Option<&'a Value>,
    pub dry_run: bool,
    /// Builds the request's `CreateOptions`, `UpdateOptions` or `DeleteOptions`.
    pub options: &'a (dyn Fn() -> Value + Sync),
}

impl Attempt<'_> {
    /// A refusal of this write.
    pub fn forbidden(&self, why: impl std::fmt::Display) -> Status {
        let name = if self.name.is_empty() {
            self.generate_name
        } else {
            self.name
        };
        Status::forbidden(self.call.resource().group_resource(), name, why)
    }
}

/// Changes or refuses writes. There is no object for a delete.
#[async_trait]
pub trait Admission: Send + Sync {
    /// Whether the plugin applies to `attempt`. Most plugins apply to few requests.
    fn handles(&self, attempt: &Attempt<'_>) -> bool;

    async fn mutate(&self, _attempt: &Attempt<'_>, _object: Option<&mut Value>) -> Result<()> {
        Ok(())
    }

    async fn validate(&self, _attempt: &Attempt<'_>, _object: Option<&Value>) -> Result<()> {
        Ok(())
    }
}

/// A resource's rules that involve other objects. Unlike admission, they cannot be turned off.
#[async_trait]
pub trait Hook: Send + Sync {
    /// Runs on a create or update, after mutating admission and before the kind's own rules.
    async fn prepare(&self, _attempt: &Attempt<'_>, _object: &mut Value) -> Result<()> {
        Ok(())
    }

    /// Writes to commit atomically with the final object, or with its removal if there is none.
    async fn companions(
        &self,
        _attempt: &Attempt<'_>,
        _object: Option<&Value>,
    ) -> Result<Vec<StoreWrite>> {
        Ok(Vec::new())
    }
}

/// Answers a POST that stores nothing itself, such as a review or an eviction.
#[async_trait]
pub trait Action: Send + Sync {
    /// `object` has been defaulted and admitted. The answer is an object of a built-in kind, or a
    /// `Status`.
    async fn perform(&self, attempt: &Attempt<'_>, object: Value) -> Result<Value>;
}

/// Calls the conversion webhooks of custom resources.
#[async_trait]
pub trait Converter: Send + Sync {
    /// Converts `objects` to `api_version`, in order. `webhook` is the CRD's
    /// `spec.conversion.webhook`.
    async fn convert(
        &self,
        webhook: &Value,
        objects: Vec<Value>,
        api_version: &str,
    ) -> Result<Vec<Value>>;
}
