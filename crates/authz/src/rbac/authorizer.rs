//! Connects the RBAC policy to the registry: as an authorizer, and as the hook that prevents
//! privilege escalation.

use std::sync::Arc;

use async_trait::async_trait;
use skeg_object::{Access, Refusal, User, Value};
use skeg_registry::{
    Attempt, Authorizer, Hook, Mirror, Object, Projection, Result, Store, Verdict, collection_of,
};

use crate::rbac::{GROUP, Kind, Policy};
use crate::reviews::RuleSource;

/// The RBAC authorizer. Its policy always reflects the last acknowledged write.
pub struct Rbac(Mirror<Stored>);

#[derive(Default)]
struct Stored(Policy);

impl Projection for Stored {
    fn put(&mut self, source: usize, tree: Value, _: Object) {
        self.0.upsert(Kind::ALL[source], &tree);
    }

    fn remove(&mut self, source: usize, namespace: &str, name: &str) {
        self.0.remove(Kind::ALL[source], namespace, name);
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

impl Rbac {
    /// Creates an authorizer for the roles and bindings in `store`.
    pub fn new(store: &Store) -> Self {
        let sources = Kind::ALL.map(|kind| collection_of(store, GROUP, kind.resource()));
        Self(Mirror::new(sources.into(), Stored::default()))
    }

    /// Decides a request. With `explain`, the reason of an allowed request names the binding that
    /// grants it.
    pub fn verdict(&self, user: &User, access: &Access<'_>, explain: bool) -> Verdict {
        let policy = &self.0.read().0;
        match policy.authorize(user, access) {
            Some(grant) if explain => Verdict {
                reason: grant.to_string(),
                ..Verdict::ALLOW
            },
            Some(_) => Verdict::ALLOW,
            None => Verdict::no_opinion(policy.refusal_reason(user, access.namespace)),
        }
    }
}

impl RuleSource for Rbac {
    fn rules_for(&self, user: &User, namespace: &str) -> Value {
        self.0.read().0.rules_for(user, namespace)
    }
}

#[async_trait]
impl Authorizer for Rbac {
    async fn authorize(&self, user: &User, access: &Access<'_>, explain: bool) -> Verdict {
        self.verdict(user, access, explain)
    }
}

/// The hook that rejects a role or binding that grants more than its author holds.
pub struct EscalationCheck {
    /// The policy that says what the author holds.
    pub rbac: Arc<Rbac>,
    /// The kind of object whose writes this hook checks.
    pub kind: Kind,
}

#[async_trait]
impl Hook for EscalationCheck {
    async fn prepare(&self, attempt: &Attempt<'_>, object: &mut Value) -> Result<()> {
        let call = attempt.call;
        let escalation = self.rbac.0.read().0.escalation(
            call.user(),
            call.access(),
            self.kind,
            object,
            attempt.old,
        );
        match escalation {
            Some(found) => call
                .registry()
                .authorize(call.user(), &found.unless)
                .await
                .map_err(|_| found.refusal.refused_by(Refusal::Authorization)),
            None => Ok(()),
        }
    }
}
