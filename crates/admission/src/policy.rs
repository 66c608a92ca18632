//! The plugin ValidatingAdmissionPolicy.

mod params;
mod program;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use skeg_cel::admission::Request;
use skeg_object::{Cause, GroupName, Refusal, Status, Value, value};
use skeg_registry::{Admission, Attempt, Cache, Resource};
use skeg_schema::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
    ValidatingAdmissionPolicyBindingSpec, ValidatingAdmissionPolicySpec,
};

use self::program::{Failure, Findings, Program};
use crate::expression::Subject;
use crate::matching::Matcher;
use crate::{Context, Result, trimmed};

const GROUP: &str = "admissionregistration.k8s.io";
const FAILURE_ANNOTATION: &str = "validation.policy.admission.k8s.io/validation_failure";

pub(crate) struct Policies {
    policies: Cache<Policy>,
    bindings: Cache<Binding>,
    namespaces: Arc<Cache<Value>>,
}

struct Policy {
    object: Value,
    matcher: Matcher,
    /// Compiled when a request first matches.
    program: OnceLock<Program>,
}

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
            object: trimmed(object),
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
            object: trimmed(object),
            matcher,
        }
    }

    fn spec(&self) -> ValidatingAdmissionPolicyBindingSpec<'_> {
        ValidatingAdmissionPolicyBinding::of(&self.object).spec()
    }
}

impl Policies {
    pub(crate) fn new(context: &Context) -> Self {
        Self {
            policies: Cache::new(
                &context.store,
                GROUP,
                "validatingadmissionpolicies",
                Policy::new,
            ),
            bindings: Cache::new(
                &context.store,
                GROUP,
                "validatingadmissionpolicybindings",
                Binding::new,
            ),
            namespaces: context.namespaces.clone(),
        }
    }

    fn namespace(&self, name: &str) -> Result<Arc<Value>> {
        match self.namespaces.get("", name) {
            None if !name.is_empty() => {
                Err(Status::not_found(GroupName::new("", "namespaces"), name))
            }
            found => Ok(found.unwrap_or_default()),
        }
    }

    async fn apply(
        &self,
        review: &mut Review<'_>,
        bindings: &[Arc<Binding>],
        object: Option<&Value>,
    ) -> Result<()> {
        let attempt = review.attempt;
        let policy = review.policy;
        let prepared = async {
            let Some(found) = policy.matcher.find(&attempt, object).await? else {
                return Ok(None);
            };
            let kind = params::resource(attempt.call.registry(), policy.spec().param_kind())?;
            Ok(Some((kind, Subject::new(&found, object).await?)))
        };
        let (kind, mut subject) = match prepared.await {
            Ok(Some(prepared)) => prepared,
            Ok(None) => return Ok(()),
            Err(why) => {
                review.misconfigured(None, &why);
                return Ok(());
            }
        };
        let program = policy.program.get_or_init(|| Program::new(policy.spec()));
        for binding in bindings {
            let all_params = binding.params(&attempt, object, kind.as_ref()).await;
            for params in all_params
                .inspect_err(|why| review.misconfigured(Some(binding), why))
                .unwrap_or_default()
            {
                let namespace = &*self.namespace(attempt.call.namespace())?;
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
                review.record(binding, subject.evaluate(run).await);
            }
        }
        Ok(())
    }
}

impl Binding {
    /// The policy runs once with each. There are none if the binding is not for this request.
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

#[async_trait]
impl Admission for Policies {
    /// No policy can get in the way of repairing one, or of asking who may do what.
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        let resource = attempt.call.resource();
        let exempt = match resource.group.as_str() {
            GROUP => resource.plural.contains("admissionpolic"),
            group => matches!(group, "authentication.k8s.io" | "authorization.k8s.io"),
        };
        !exempt && !self.bindings.list("").is_empty()
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let mut bindings = self.bindings.list("");
        bindings.sort_by(|a, b| {
            a.spec()
                .policy_name()
                .get()
                .cmp(b.spec().policy_name().get())
        });
        let groups: Vec<_> = bindings
            .chunk_by(|a, b| a.spec().policy_name() == b.spec().policy_name().get())
            .collect();
        // The policies after a denial still run, for their warnings and annotations.
        let mut denial = None;
        for bindings in groups {
            let Some(policy) = self
                .policies
                .get("", bindings[0].spec().policy_name().get())
            else {
                continue;
            };
            let mut review = Review {
                attempt: *attempt,
                policy: &policy,
                denial: None,
                annotations: BTreeMap::new(),
            };
            self.apply(&mut review, bindings, object).await?;
            denial = denial.or(review.finish());
        }
        denial.map_or(Ok(()), Err)
    }
}

/// What one policy has to say about one request.
struct Review<'a> {
    attempt: Attempt<'a>,
    policy: &'a Policy,
    denial: Option<Status>,
    /// The distinct values that its bindings give each key.
    annotations: BTreeMap<String, Vec<String>>,
}

impl Review<'_> {
    fn fails_open(&self) -> bool {
        self.policy.spec().failure_policy() == "Ignore"
    }

    fn title(&self, binding: Option<&Binding>) -> String {
        let binding = binding.map(|binding| format!(" with binding '{}'", binding.object.name()));
        format!(
            "ValidatingAdmissionPolicy '{}'{}",
            self.policy.object.name(),
            binding.unwrap_or_default()
        )
    }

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

    /// This denies whatever the binding's actions are.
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

    fn record(&mut self, binding: &Binding, findings: Findings<'_>) {
        let fails_open = self.fails_open();
        for failure in findings
            .failures
            .iter()
            .filter(|failure| !(failure.is_error && fails_open))
        {
            self.act(binding, failure);
        }
        for (key, outcome) in findings.annotations {
            match outcome {
                Ok(text) => {
                    let values = self
                        .annotations
                        .entry(format!("{}/{key}", self.policy.object.name()))
                        .or_default();
                    values.extend(Some(text).filter(|text| !values.contains(text)));
                }
                Err(why) if !fails_open => self.deny(Some(binding), "", &why),
                Err(_) => {}
            }
        }
    }

    fn act(
        &mut self,
        binding: &Binding,
        Failure {
            index,
            reason,
            message,
            ..
        }: &Failure<'_>,
    ) {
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
            let failures = value!([{
                "message": message,
                "policy": (self.policy.object.name()),
                "binding": (binding.object.name()),
                "expressionIndex": (*index),
                "validationActions": (actions.as_slice().to_vec()),
            }]);
            call.annotate(|| (FAILURE_ANNOTATION.to_owned(), failures.to_string()));
        }
    }

    fn finish(self) -> Option<Status> {
        for (key, values) in self.annotations {
            self.attempt.call.annotate(|| (key, values.join(", ")));
        }
        self.denial
    }
}
