//! The traits through which other crates plug into the pipeline: authorizers, admission plugins,
//! hooks, actions and conversion webhooks. `skeg-cluster` chooses the implementations.

use std::sync::Arc;

use async_trait::async_trait;
use skeg_audit::Audit;
use skeg_object::{Access, Decision, Refusal, Status, User, Value};

use crate::{Call, Families, Result, StoreWrite};

/// The parts of a cluster that the pipeline calls out to.
pub struct Plugins {
    /// Decides whether a request is allowed.
    pub authorizer: Arc<dyn Authorizer>,
    /// The admission plugins with their names, in the order in which they run.
    pub admission: Vec<(&'static str, Arc<dyn Admission>)>,
    /// The audit log, if the cluster keeps one.
    pub audit: Option<Arc<Audit>>,
    /// Where the cluster's metrics are registered.
    pub metrics: Families,
    /// Calls the conversion webhooks of CRDs.
    pub converter: Option<Arc<dyn Converter>>,
    /// The hooks, each after the API group and the plural of its resource.
    pub hooks: Vec<(&'static str, &'static str, Arc<dyn Hook>)>,
    /// The actions, each after its API group and its plural or `plural/subresource`.
    pub actions: Vec<(&'static str, &'static str, Arc<dyn Action>)>,
    /// The components that run beside the API server, each of which has a ComponentStatus.
    pub components: Vec<crate::Component>,
}

impl Plugins {
    /// Starts with an authorizer and no other plugin.
    pub fn new(authorizer: Arc<dyn Authorizer>) -> Self {
        Self {
            authorizer,
            admission: Vec::new(),
            audit: None,
            metrics: Families::default(),
            converter: None,
            hooks: Vec::new(),
            actions: Vec::new(),
            components: Vec::new(),
        }
    }
}

/// An authorizer's decision, and its reason if it gives one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// Allow, deny or no opinion.
    pub decision: Decision,
    /// Why, in words for the caller and the audit log. It may be empty.
    pub reason: String,
    /// What kept an authorizer from answering, such as a webhook that is down.
    pub error: Option<String>,
}

impl Verdict {
    /// A permission without a reason.
    pub const ALLOW: Self = Self {
        decision: Decision::Allow,
        reason: String::new(),
        error: None,
    };

    /// Turns anything but a permission into an error: a 403, or a 500 if an authorizer failed.
    pub(crate) fn enforce(self, user: &User, access: &Access<'_>) -> Result<()> {
        if self.decision == Decision::Allow {
            return Ok(());
        }
        match self.error {
            Some(error) => Err(Status::internal(error)),
            None => {
                let refusal = access.refusal(user, &self.reason);
                Err(refusal.refused_by(Refusal::Authorization))
            }
        }
    }

    /// Leaves the decision to the next authorizer.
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
    /// Decides one request. A permission needs a reason only if `explain` is set.
    async fn authorize(&self, user: &User, access: &Access<'_>, explain: bool) -> Verdict;
}

/// What a request does, as admission sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// A POST, or an apply that creates.
    Create,
    /// A PUT or a PATCH.
    Update,
    /// The deletion of one object.
    Delete,
    /// A request that opens a stream, such as `exec`.
    Connect,
}

impl Operation {
    /// The operation's name in an AdmissionReview.
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Connect => "CONNECT",
        }
    }
}

/// One try at a write, as admission plugins and hooks see it; upstream calls this the admission
/// attributes. A write that loses a race is tried again from the start.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    /// Who writes, and to what.
    pub call: &'a Call<'a>,
    /// What the write does.
    pub operation: Operation,
    /// The object's name. Empty while it is still to be generated.
    pub name: &'a str,
    /// The object's `metadata.generateName`.
    pub generate_name: &'a str,
    /// What is being replaced or deleted, in the same kind and version as the new object.
    pub old: Option<&'a Value>,
    /// Whether nothing will be stored. A plugin must then have no side effects.
    pub dry_run: bool,
    /// Builds the request's `CreateOptions`, `UpdateOptions` or `DeleteOptions`.
    pub options: &'a (dyn Fn() -> Value + Sync),
}

impl Attempt<'_> {
    /// The 403 with which a plugin refuses this write.
    pub fn forbidden(&self, why: impl std::fmt::Display) -> Status {
        let name = if self.name.is_empty() {
            self.generate_name
        } else {
            self.name
        };
        Status::forbidden(self.call.resource().group_resource(), name, why)
    }
}

/// An admission plugin, which changes or refuses writes. For a delete it gets no object.
#[async_trait]
pub trait Admission: Send + Sync {
    /// Whether the plugin needs to see `attempt`. This is asked for every write, so it must be
    /// cheap.
    fn handles(&self, attempt: &Attempt<'_>) -> bool;

    /// The mutating phase, which runs before the object is validated.
    async fn mutate(&self, _attempt: &Attempt<'_>, _object: Option<&mut Value>) -> Result<()> {
        Ok(())
    }

    /// The validating phase, which sees the object as it will be stored.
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
    /// Performs the action and returns the response: an object of a built-in kind, or a `Status`.
    /// `object` has been defaulted and admitted.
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
