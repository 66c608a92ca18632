//! The plugin ValidatingAdmissionPolicy: rules in CEL that run inside the API server.
//!
//! A policy runs once for each of its bindings that matches a request, and for each parameter
//! object of that binding (`params`). `program` holds its compiled expressions. The binding's
//! `validationActions` say whether a failure denies the request, warns, or is audited.
//!
//! The plugin MutatingAdmissionPolicy is in `mutating`, and shares the bindings, their `params`,
//! and their `source`.

mod mutating;
mod mutation;
mod params;
mod program;
mod source;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use skeg_cel::admission::Request;
use skeg_object::{Cause, GroupName, Refusal, Status, Value, value};
use skeg_pki::FileError;
use skeg_registry::{Admission, Attempt, Cache, Resource};
use skeg_release::{Minor, Release};
use skeg_schema::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
    ValidatingAdmissionPolicyBindingSpec, ValidatingAdmissionPolicySpec,
};

pub(crate) use self::mutating::MutatingPolicies;
use self::program::{Evaluation, Failure, Program};
use self::source::{Bound, PolicySource};
use crate::expression::Inputs;
use crate::matching::Matcher;
use crate::static_manifests::StaticManifests;
use crate::{Configuration, Context, Result, without_managed_fields};

const GROUP: &str = "admissionregistration.k8s.io";
const FAILURE_ANNOTATION: &str = "validation.policy.admission.k8s.io/validation_failure";
const MAX_AUDITED_FAILURES: usize = 50;

pub(crate) struct Policies {
    source: PolicySource<Policy>,
    namespaces: Arc<Cache<Value>>,
}

/// The policies of both kinds that come from files.
#[derive(Default)]
pub(crate) struct StaticPolicies {
    mutating: StaticManifests<Arc<Bound<mutating::Policy>>>,
    validating: StaticManifests<Arc<Bound<Policy>>>,
}

impl StaticPolicies {
    pub(crate) fn load(configuration: &Configuration, release: Release) -> Result<Self, FileError> {
        Ok(Self {
            mutating: StaticManifests::load(
                configuration.mutating_policies_folder.as_deref(),
                release,
                &["MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"],
                |objects| source::bind(objects, mutating::Policy::new),
            )?,
            validating: StaticManifests::load(
                configuration.validating_policies_folder.as_deref(),
                release,
                &[
                    "ValidatingAdmissionPolicy",
                    "ValidatingAdmissionPolicyBinding",
                ],
                |objects| source::bind(objects, Policy::new),
            )?,
        })
    }
}

struct Policy {
    object: Value,
    matcher: Matcher,
    /// The expressions, compiled when a request first matches.
    program: OnceLock<Program>,
}

/// A binding of either kind. A mutating policy's has a subset of a validating one's fields.
struct Binding {
    object: Value,
    matcher: Matcher,
}

impl Policy {
    fn new(object: Value) -> Self {
        let matcher = Matcher::of(
            ValidatingAdmissionPolicy::of(&object)
                .spec()
                .match_constraints(),
        );
        Self {
            object: without_managed_fields(object),
            matcher,
            program: OnceLock::new(),
        }
    }

    fn spec(&self) -> ValidatingAdmissionPolicySpec<'_> {
        ValidatingAdmissionPolicy::of(&self.object).spec()
    }
}

impl Binding {
    fn new(object: Value) -> Self {
        let matcher = Matcher::of(
            ValidatingAdmissionPolicyBinding::of(&object)
                .spec()
                .match_resources(),
        );
        Self {
            object: without_managed_fields(object),
            matcher,
        }
    }

    fn spec(&self) -> ValidatingAdmissionPolicyBindingSpec<'_> {
        ValidatingAdmissionPolicyBinding::of(&self.object).spec()
    }

    fn policy_name(&self) -> &str {
        self.spec().policy_name().get()
    }
}

impl Policies {
    pub(crate) fn new(context: &Context) -> Self {
        let from_files = context.static_policies.validating.clone();
        Self {
            source: PolicySource::new(context, "validating", Policy::new, from_files),
            namespaces: context.namespaces.clone(),
        }
    }

    /// Runs one policy with each of its bindings, and records the results in `review`.
    async fn apply(
        &self,
        review: &mut Review<'_>,
        bindings: &[Arc<Binding>],
        object: Option<&Value>,
    ) -> Result<()> {
        let attempt = review.attempt;
        let policy = review.policy;
        let prepared = async {
            let Some(matched) = policy.matcher.find(&attempt, object).await? else {
                return Ok(None);
            };
            let kind = params::resource(attempt.call.registry(), policy.spec().param_kind())?;
            Ok(Some((kind, Inputs::new(&matched, object).await?)))
        };
        let (kind, mut inputs) = match prepared.await {
            Ok(Some(prepared)) => prepared,
            Ok(None) => return Ok(()),
            Err(why) => {
                review.misconfigured(None, &why);
                return Ok(());
            }
        };
        let program = policy.program.get_or_init(|| Program::new(policy.spec()));
        for binding in bindings {
            let all_params = match binding.params(&attempt, object, kind.as_ref()).await {
                Ok(all_params) => all_params,
                Err(why) => {
                    review.misconfigured(Some(binding), &why);
                    continue;
                }
            };
            for params in all_params {
                let namespace = &*namespace_object(&self.namespaces, attempt.call.namespace())?;
                let params = &params;
                let run = |request: Request<'_>, authorizer: &dyn skeg_cel::Authorizer| {
                    program.run(
                        Request {
                            namespace,
                            params,
                            ..request
                        },
                        authorizer,
                    )
                };
                review.record(binding, inputs.evaluate(run).await);
            }
        }
        Ok(())
    }
}

impl Binding {
    /// The parameter objects, with each of which the policy runs once. There are none if the
    /// binding does not match the request.
    async fn params(
        &self,
        attempt: &Attempt<'_>,
        object: Option<&Value>,
        kind: Option<&Arc<Resource>>,
    ) -> Result<Vec<Value>> {
        match self.matcher.find(attempt, object).await? {
            Some(_) => params::collect(attempt.call, kind, self.spec().param_ref()).await,
            None => Ok(Vec::new()),
        }
    }
}

/// The value of `namespaceObject`, which is null for a cluster-scoped request.
fn namespace_object(namespaces: &Cache<Value>, name: &str) -> Result<Arc<Value>> {
    match namespaces.get("", name) {
        None if !name.is_empty() => Err(Status::not_found(GroupName::new("", "namespaces"), name)),
        namespace => Ok(namespace.unwrap_or_default()),
    }
}

#[async_trait]
impl Admission for Policies {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        !self.source.candidates(attempt).is_empty()
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        // The policies after a denial still run, for their warnings and audit annotations.
        let mut denial = None;
        let mut audited = Vec::new();
        for bound in self.source.candidates(attempt) {
            let mut review = Review {
                attempt: *attempt,
                policy: &bound.policy,
                denial: None,
                annotations: BTreeMap::new(),
                audited: &mut audited,
            };
            self.apply(&mut review, &bound.bindings, object).await?;
            denial = denial.or(review.finish());
        }
        audit_failures(attempt, audited);
        denial.map_or(Ok(()), Err)
    }
}

/// Notes the failures of bindings with the action `Audit` in the request's audit event. Before
/// 1.37, only the first one is noted.
fn audit_failures(attempt: &Attempt<'_>, mut failures: Vec<Value>) {
    let call = attempt.call;
    let notes_several = call.release().is_at_least(Minor::V1_37);
    failures.truncate(if notes_several {
        MAX_AUDITED_FAILURES
    } else {
        1
    });
    if !failures.is_empty() {
        call.annotate(|| {
            (
                FAILURE_ANNOTATION.to_owned(),
                Value::from(failures).to_string(),
            )
        });
    }
}

/// What one policy has to say about one request.
struct Review<'a> {
    attempt: Attempt<'a>,
    policy: &'a Policy,
    /// The first denial.
    denial: Option<Status>,
    /// The audit annotations: the distinct values that the policy's bindings give each key.
    annotations: BTreeMap<String, Vec<String>>,
    /// The failures for the audit log, of this policy and those before it.
    audited: &'a mut Vec<Value>,
}

impl Review<'_> {
    fn fails_open(&self) -> bool {
        self.policy.spec().failure_policy() == "Ignore"
    }

    /// How messages name the policy and the binding.
    fn title(&self, binding: Option<&Binding>) -> String {
        let binding = binding.map(|binding| format!(" with binding '{}'", binding.object.name()));
        format!(
            "ValidatingAdmissionPolicy '{}'{}",
            self.policy.object.name(),
            binding.unwrap_or_default()
        )
    }

    /// `reason` is that of the failed validation, and chooses the status code.
    fn deny(&mut self, binding: Option<&Binding>, reason: &str, why: &str) {
        let message = format!("{} denied request: {why}", self.title(binding));
        let (code, reason) = match reason {
            "Forbidden" => (403, reason),
            "RequestEntityTooLarge" => (413, reason),
            _ => (422, "Invalid"),
        };
        let denial = self
            .attempt
            .forbidden(&message)
            .refused_by(Refusal::Policy)
            .caused_by([Cause::new("", message, "")]);
        self.denial.get_or_insert(Status {
            code,
            reason: reason.into(),
            ..denial
        });
    }

    /// Handles a policy or a binding that cannot be run. Unless the policy fails open, that denies
    /// the request, whatever the binding's actions are.
    fn misconfigured(&mut self, binding: Option<&Binding>, why: &Status) {
        if !self.fails_open() {
            let what = if binding.is_some() {
                "binding"
            } else {
                "policy"
            };
            self.deny(
                binding,
                "",
                &format!("failed to configure {what}: {}", why.message),
            );
        }
    }

    fn record(&mut self, binding: &Binding, evaluation: Evaluation<'_>) {
        let fails_open = self.fails_open();
        for failure in &evaluation.failures {
            if !(failure.is_error && fails_open) {
                self.act(binding, failure);
            }
        }
        for (key, outcome) in evaluation.annotations {
            match outcome {
                Ok(text) => {
                    let key = format!("{}/{key}", self.policy.object.name());
                    let values = self.annotations.entry(key).or_default();
                    if !values.contains(&text) {
                        values.push(text);
                    }
                }
                Err(error) if !fails_open => self.deny(Some(binding), "", &error.to_string()),
                Err(_) => {}
            }
        }
    }

    /// Takes each of the binding's `validationActions` for a failure.
    fn act(&mut self, binding: &Binding, failure: &Failure<'_>) {
        let Failure {
            index,
            reason,
            message,
            ..
        } = failure;
        let call = self.attempt.call;
        let actions = binding.spec().validation_actions();
        if actions.contains("Deny") {
            self.deny(Some(binding), reason, message);
        }
        if actions.contains("Warn") {
            call.warn(format!(
                "Validation failed for {}: {message}",
                self.title(Some(binding))
            ));
        }
        if actions.contains("Audit") {
            self.audited.push(value!({
                "message": message,
                "policy": (self.policy.object.name()),
                "binding": (binding.object.name()),
                "expressionIndex": (*index),
                "validationActions": (actions.as_slice().to_vec()),
            }));
        }
    }

    /// Adds the audit annotations to the request, and returns the denial if there is one.
    fn finish(self) -> Option<Status> {
        for (key, values) in self.annotations {
            self.attempt.call.annotate(|| (key, values.join(", ")));
        }
        self.denial
    }
}
