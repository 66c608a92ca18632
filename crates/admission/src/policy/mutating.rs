//! The plugin MutatingAdmissionPolicy: changes to an object that CEL computes inside the API
//! server.
//!
//! A policy is invoked once for each of its bindings that matches a request, and for each parameter
//! object of that binding. What matches is decided before the first change. Policies run in the
//! order of their names, and `mutation` applies each of their mutations.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use skeg_cel::Authorizer;
use skeg_cel::admission::Request;
use skeg_object::{Cause, Refusal, Status, Value};
use skeg_registry::{Admission, Attempt, Cache, Operation};
use skeg_schema::api::admissionregistration::v1::{
    MutatingAdmissionPolicy, MutatingAdmissionPolicySpec,
};

use super::mutation::{Mutation, MutationError, Mutations};
use super::source::{Bound, PolicySource};
use super::{Binding, namespace_object, params};
use crate::expression::Inputs;
use crate::matching::{Match, Matcher};
use crate::{Context, Result, without_managed_fields};

pub(crate) struct MutatingPolicies {
    source: PolicySource<Policy>,
    namespaces: Arc<Cache<Value>>,
}

pub(super) struct Policy {
    object: Value,
    matcher: Matcher,
    /// The expressions, compiled when a request first matches.
    mutations: OnceLock<Mutations>,
}

impl Policy {
    pub(super) fn new(object: Value) -> Self {
        let spec = MutatingAdmissionPolicy::of(&object).spec();
        Self {
            matcher: Matcher::of(spec.match_constraints()),
            object: without_managed_fields(object),
            mutations: OnceLock::new(),
        }
    }

    fn spec(&self) -> MutatingAdmissionPolicySpec<'_> {
        MutatingAdmissionPolicy::of(&self.object).spec()
    }

    fn mutations(&self) -> &Mutations {
        self.mutations.get_or_init(|| Mutations::new(self.spec()))
    }
}

/// One run of a policy, with one binding and one parameter object.
struct Invocation<'a> {
    policy: Arc<Policy>,
    binding: Arc<Binding>,
    params: Value,
    matched: Match<'a>,
}

/// The failures of policies whose `failurePolicy` is `Fail`.
#[derive(Default)]
struct Failures {
    messages: Vec<String>,
    /// The reason of the first.
    reason: Option<&'static str>,
}

impl Failures {
    fn add(&mut self, policy: &Policy, binding: Option<&Binding>, reason: &'static str, why: &str) {
        if policy.spec().failure_policy() == "Ignore" {
            return;
        }
        let name = policy.object.name();
        let title = match binding {
            Some(binding) => format!("policy '{name}' with binding '{}'", binding.object.name()),
            None => format!("policy {name:?}"),
        };
        self.messages.push(format!("{title} denied request: {why}"));
        self.reason.get_or_insert(reason);
    }

    fn misconfigured(&mut self, policy: &Policy, binding: Option<&Binding>, why: &Status) {
        let what = binding.map_or("policy", |_| "binding");
        let why = format!("failed to configure {what}: {}", why.message);
        self.add(policy, binding, "Forbidden", &why);
    }

    /// Denies the request if there is any failure.
    fn into_result(self, attempt: &Attempt<'_>) -> Result<()> {
        let Some(reason) = self.reason else {
            return Ok(());
        };
        let causes = self.messages.iter().map(|text| Cause::new("", text, ""));
        let denial = attempt
            .forbidden(&self.messages[0])
            .refused_by(Refusal::Policy);
        Err(Status {
            reason: reason.into(),
            message: self.messages[0].clone(),
            ..denial.caused_by(causes)
        })
    }
}

impl MutatingPolicies {
    pub(crate) fn new(context: &Context) -> Self {
        let from_files = context.static_policies.mutating.clone();
        Self {
            source: PolicySource::new(context, "mutating", Policy::new, from_files),
            namespaces: context.namespaces.clone(),
        }
    }

    /// The invocations that match a request, in the order in which they run.
    async fn invocations<'a>(
        &self,
        attempt: &Attempt<'a>,
        object: &Value,
        failures: &mut Failures,
    ) -> Vec<Invocation<'a>> {
        let mut invocations = Vec::new();
        for bound in self.source.candidates(attempt) {
            let Bound { policy, bindings } = &*bound;
            let found = policy.matcher.find(attempt, Some(object)).await;
            let kind = || params::resource(attempt.call.registry(), policy.spec().param_kind());
            let (matched, kind) = match found.transpose().map(|matched| Ok((matched?, kind()?))) {
                None => continue,
                Some(Ok(found)) => found,
                Some(Err(why)) => {
                    failures.misconfigured(policy, None, &why);
                    continue;
                }
            };
            for binding in bindings {
                match binding.params(attempt, Some(object), kind.as_ref()).await {
                    Ok(all) => invocations.extend(all.into_iter().map(|params| Invocation {
                        policy: policy.clone(),
                        binding: binding.clone(),
                        params,
                        matched: matched.clone(),
                    })),
                    Err(why) => failures.misconfigured(policy, Some(binding), &why),
                }
            }
        }
        invocations
    }
}

impl Invocation<'_> {
    /// Tells this invocation from the others when it is reinvoked.
    fn key(&self) -> String {
        let binding = self.binding.object.name();
        let params = &self.params;
        format!("{binding}/{}/{}", params.namespace(), params.name())
    }

    /// Notes a failure for the policy's `failurePolicy`, or returns one that no policy may ignore.
    fn fail(&self, error: MutationError, failures: &mut Failures) -> Result<()> {
        if let MutationError::Fatal(status) = error {
            return Err(status);
        }
        let why = error.to_string();
        failures.add(&self.policy, Some(&self.binding), "Invalid", &why);
        Ok(())
    }

    async fn meets_conditions(&self, object: &Value) -> Result<bool, MutationError> {
        let conditions = &self.policy.mutations().conditions;
        if conditions.is_empty() {
            return Ok(true);
        }
        let params = &self.params;
        let hold = |request: Request<'_>, authorizer: &dyn Authorizer| {
            conditions.hold(Request { params, ..request }, authorizer)
        };
        let mut inputs = Inputs::new(&self.matched, Some(object)).await?;
        Ok(inputs.evaluate(hold).await?)
    }

    /// The object as one of the policy's mutations leaves it, with its defaults.
    async fn mutated(
        &self,
        mutation: &Mutation,
        object: &Value,
        namespace: &Value,
    ) -> Result<Value, MutationError> {
        let mutations = self.policy.mutations();
        let params = &self.params;
        let build = |request: Request<'_>, authorizer: &dyn Authorizer| {
            let request = Request {
                namespace,
                params,
                ..request
            };
            mutations.build_patch(mutation, request, authorizer)
        };
        let mut inputs = Inputs::new(&self.matched, Some(object)).await?;
        let patch = inputs.evaluate(build).await?;
        let patched = mutation.apply(inputs.object(), patch, self.matched.schema()?)?;
        let mut patched = self.matched.to_requested_version(patched).await?;
        let culprit = format!("policy {:?}", self.policy.object.name());
        self.matched
            .repair_managed_fields(&mut patched, object, &culprit);
        Ok(patched)
    }
}

#[async_trait]
impl Admission for MutatingPolicies {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        attempt.operation != Operation::Delete && !self.source.candidates(attempt).is_empty()
    }

    async fn mutate(&self, attempt: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        let Some(object) = object else { return Ok(()) };
        let call = attempt.call;
        // What the built-in plugins added has no defaults yet.
        call.complete(object)?;
        let mut record = call.begin_invocations(self, Some(object));
        let mut failures = Failures::default();
        let mut has_mutated = false;
        for invocation in self.invocations(attempt, object, &mut failures).await {
            let namespace = namespace_object(&self.namespaces, call.namespace())?;
            match invocation.meets_conditions(object).await {
                Ok(true) if record.is_due(|| invocation.key()) => {}
                Ok(_) => continue,
                Err(error) => {
                    invocation.fail(error, &mut failures)?;
                    continue;
                }
            }
            for mutation in &invocation.policy.mutations().list {
                match invocation.mutated(mutation, object, &namespace).await {
                    Ok(mutated) => {
                        has_mutated = true;
                        *object = mutated;
                    }
                    Err(error) => invocation.fail(error, &mut failures)?,
                }
            }
            if invocation.policy.spec().reinvocation_policy() == "IfNeeded" {
                record.add_reinvocable(invocation.key());
            }
        }
        // Upstream reinvokes after any mutation, even the policy that made it, and even if the
        // object is as it was.
        if has_mutated {
            record.note_change();
        }
        call.end_invocations(self, record, Some(object));
        failures.into_result(attempt)
    }
}
