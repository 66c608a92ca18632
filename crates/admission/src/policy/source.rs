//! Where the policies of one kind and their bindings come from: files, and the API.

use std::sync::Arc;

use skeg_object::Value;
use skeg_registry::{Attempt, Cache};

use super::{Binding, GROUP};
use crate::static_manifests::{StaticManifests, is_binding};
use crate::{Context, matching};

/// A policy with its bindings.
pub(crate) struct Bound<Policy> {
    pub(super) policy: Arc<Policy>,
    pub(super) bindings: Vec<Arc<Binding>>,
}

pub(super) struct PolicySource<Policy> {
    from_files: StaticManifests<Arc<Bound<Policy>>>,
    policies: Cache<Policy>,
    bindings: Cache<Binding>,
}

impl<Policy: Send + Sync + 'static> PolicySource<Policy> {
    /// `prefix` is `mutating` or `validating`.
    pub(super) fn new(
        context: &Context,
        prefix: &str,
        read: fn(Value) -> Policy,
        from_files: StaticManifests<Arc<Bound<Policy>>>,
    ) -> Self {
        let store = &context.store;
        let bindings = format!("{prefix}admissionpolicybindings");
        Self {
            from_files,
            policies: Cache::new(store, GROUP, &format!("{prefix}admissionpolicies"), read),
            bindings: Cache::new(store, GROUP, &bindings, Binding::new),
        }
    }

    /// The policies that may apply to a request, in the order in which they run: those from files
    /// first, and each group by name.
    pub(super) fn candidates(&self, attempt: &Attempt<'_>) -> Vec<Arc<Bound<Policy>>> {
        if matching::is_review(attempt) {
            return Vec::new();
        }
        let mut candidates = self.from_files.current();
        // A broken policy in the API must not prevent its own repair.
        let resource = attempt.call.resource();
        if resource.group == GROUP && resource.plural.contains("admissionpolic") {
            return candidates;
        }
        let mut bindings = self.bindings.list("");
        bindings.sort_by(|a, b| a.policy_name().cmp(b.policy_name()));
        for bindings in bindings.chunk_by(|a, b| a.policy_name() == b.policy_name()) {
            if let Some(policy) = self.policies.get("", bindings[0].policy_name()) {
                let bindings = bindings.to_vec();
                candidates.push(Arc::new(Bound { policy, bindings }));
            }
        }
        candidates
    }
}

/// Pairs the policies among `objects` with their bindings. One without a binding is left out.
pub(super) fn bind<Policy>(
    objects: Vec<Value>,
    read: fn(Value) -> Policy,
) -> Vec<Arc<Bound<Policy>>> {
    let (bindings, policies): (Vec<_>, Vec<_>) = objects.into_iter().partition(is_binding);
    let bindings = Vec::from_iter(bindings.into_iter().map(Binding::new).map(Arc::new));
    let mut bound = Vec::new();
    for policy in policies {
        let mut bindings = bindings.clone();
        bindings.retain(|binding| binding.policy_name() == policy.name());
        if bindings.is_empty() {
            tracing::warn!(policy = ?policy.name(), "a static policy has no binding, and no effect");
            continue;
        }
        let policy = Arc::new(read(policy));
        bound.push(Arc::new(Bound { policy, bindings }));
    }
    bound
}
