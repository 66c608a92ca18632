//! The registry actions for SubjectAccessReview, its variants and SelfSubjectRulesReview, which
//! report what a user may do.

use std::sync::Arc;

use async_trait::async_trait;
use skeg_object::selector::{FieldSelector, FieldTerm, LabelSelector};
use skeg_object::{Access, Decision, Status, Str, User, Value, value};
use skeg_registry::{Action, Attempt, Result, Verdict};
use skeg_schema::View;
use skeg_schema::api::authorization::v1::{
    ResourceAttributes, SelfSubjectRulesReview, SubjectAccessReview, SubjectAccessReviewSpec,
};

/// The action behind SubjectAccessReview, LocalSubjectAccessReview and SelfSubjectAccessReview.
pub struct AccessReviews;

#[async_trait]
impl Action for AccessReviews {
    async fn perform(&self, attempt: &Attempt<'_>, mut review: Value) -> Result<Value> {
        let spec = SubjectAccessReview::of(&review).spec();
        let user = if review.kind() == "SelfSubjectAccessReview" {
            attempt.call.user()
        } else {
            &subject(spec)
        };
        let fields = field_selector(spec.resource_attributes());
        let labels = label_selector(spec.resource_attributes());
        let access = Access {
            field_selector: &fields.text,
            label_selector: &labels.text,
            ..access(spec)
        };
        let Verdict {
            decision,
            reason,
            error,
        } = attempt.call.registry().verdict(user, &access, true).await;
        let allowed = decision == Decision::Allow;
        let denied = decision == Decision::Deny;
        let errors: Vec<_> = [error, fields.parse_error, labels.parse_error]
            .into_iter()
            .flatten()
            .collect();
        review.set(
            "status",
            value!({
                "allowed": allowed,
                "denied": denied,
                "reason": reason,
                "evaluationError": (errors.join("; ")),
            }),
        );
        Ok(review)
    }
}

/// The valid requirements of a review's selector, and the error about any others. Dropping a
/// requirement is safe, because it only makes the request broader.
struct Selector {
    text: String,
    parse_error: Option<String>,
}

impl Selector {
    fn new(name: &str, parts: Vec<Option<String>>) -> Self {
        let usable: Vec<_> = parts.iter().flatten().map(String::as_str).collect();
        let extent = if usable.is_empty() {
            "ignored"
        } else {
            "partially ignored"
        };
        let parse_error = || format!("spec.resourceAttributes.{name} {extent} due to parse error");
        Self {
            text: usable.join(","),
            parse_error: parts.contains(&None).then(parse_error),
        }
    }
}

fn field_selector(resource: ResourceAttributes<'_>) -> Selector {
    let selector = resource.field_selector();
    let raw = selector
        .raw_selector()
        .opt()
        .map(|text| text.parse::<FieldSelector>().ok().map(|_| text.to_owned()));
    let terms = selector.requirements().iter().map(|term| {
        let field = term.key().get();
        let operator = term.operator().get();
        let values = term.values();
        let is_usable = matches!(operator, "In" | "NotIn")
            && values.len() == 1
            && !field.contains([',', '=', '!', '\\']);
        let term = FieldTerm {
            field: field.into(),
            value: values.at(0).get().into(),
            negated: operator == "NotIn",
        };
        is_usable.then(|| term.to_string())
    });
    Selector::new("fieldSelector", terms.chain(raw).collect())
}

fn label_selector(resource: ResourceAttributes<'_>) -> Selector {
    let selector = resource.label_selector();
    let terms = selector.requirements().iter();
    let terms = terms
        .map(|term| LabelSelector::from_value(&value!({"matchExpressions": [(term.value())]})));
    let parts = terms.chain(selector.raw_selector().opt().map(str::parse));
    Selector::new(
        "labelSelector",
        parts.map(|part| Some(part.ok()?.to_string())).collect(),
    )
}

/// Returns the user that a review asks about.
fn subject(spec: SubjectAccessReviewSpec<'_>) -> User {
    let extra = spec
        .extra()
        .iter()
        .map(|(key, values)| (key.into(), values.strs().map(Str::from).collect()));
    User {
        name: spec.user().get().into(),
        uid: spec.uid().get().into(),
        groups: spec.groups().strs().map(Str::from).collect(),
        extra: extra.collect(),
    }
}

/// Returns the attributes of the request that a review asks about, without its selectors.
fn access(spec: SubjectAccessReviewSpec<'_>) -> Access<'_> {
    let resource = spec.resource_attributes();
    let path = spec.non_resource_attributes();
    if path.is_set() {
        return Access {
            verb: path.verb().get(),
            path: path.path().get(),
            ..Access::default()
        };
    }
    Access {
        verb: resource.verb().get(),
        group: resource.group().get(),
        version: resource.version().opt().unwrap_or("*"),
        resource: resource.resource().get(),
        subresource: resource.subresource().get(),
        namespace: resource.namespace().get(),
        name: resource.name().get(),
        ..Access::default()
    }
}

/// The action behind SelfSubjectRulesReview, which `kubectl auth can-i --list` uses.
pub struct RulesReviews(pub Arc<dyn RuleSource>);

/// An authorizer that can list a user's permissions.
pub trait RuleSource: Send + Sync {
    /// Builds the `status` of a SelfSubjectRulesReview for `user` in `namespace`.
    fn rules_for(&self, user: &User, namespace: &str) -> Value;
}

#[async_trait]
impl Action for RulesReviews {
    async fn perform(&self, attempt: &Attempt<'_>, review: Value) -> Result<Value> {
        let namespace = SelfSubjectRulesReview::of(&review).spec().namespace().get();
        if namespace.is_empty() {
            return Err(Status::bad_request("no namespace on request"));
        }
        let status = self.0.rules_for(attempt.call.user(), namespace);
        Ok(value!({
            "apiVersion": (review.api_version()),
            "kind": (review.kind()),
            "status": status,
        }))
    }
}
