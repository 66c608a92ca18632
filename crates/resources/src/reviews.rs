//! The reviews: who a token or a caller is, and what they may do.

use std::sync::Arc;

use async_trait::async_trait;
use skeg_auth::Authenticator;
use skeg_object::selector::{FieldSelector, LabelSelector};
use skeg_object::{Access, Decision, Status, Str, User, Value, value};
use skeg_registry::{Action, Attempt, Verdict};
use skeg_schema::View;
use skeg_schema::api::authentication::v1::TokenReview;
use skeg_schema::api::authorization::v1::{
    ResourceAttributes, SelfSubjectRulesReview, SubjectAccessReview, SubjectAccessReviewSpec,
};

use crate::Result;
use crate::rbac::Rbac;

/// SubjectAccessReview, and its local and self variants.
pub struct AccessReviews;

#[async_trait]
impl Action for AccessReviews {
    async fn perform(&self, attempt: &Attempt<'_>, mut review: Value) -> Result<Value> {
        let spec = SubjectAccessReview::of(&review).spec();
        let user = if review.kind() == "SelfSubjectAccessReview" { attempt.call.user() } else { &subject(spec) };
        let Verdict { decision, reason } = attempt.call.registry().verdict(user, &access(spec), true).await;
        let (allowed, denied) = (decision == Decision::Allow, decision == Decision::Deny);
        let trouble = unusable_selectors(spec.resource_attributes());
        review.set(
            "status",
            value!({"allowed": allowed, "denied": denied, "reason": reason, "evaluationError": trouble}),
        );
        Ok(review)
    }
}

/// Leaving out a selector, or a part of one, only makes the question wider.
fn unusable_selectors(resource: ResourceAttributes<'_>) -> String {
    let (fields, labels) = (resource.field_selector(), resource.label_selector());
    let of_fields = fields
        .requirements()
        .iter()
        .map(|term| matches!(term.operator().get(), "In" | "NotIn") && term.values().len() == 1);
    let of_labels = labels
        .requirements()
        .iter()
        .map(|term| matches!(term.operator().get(), "In" | "NotIn" | "Exists" | "DoesNotExist"));
    let usable: [(_, Vec<_>); 2] = [
        (
            "field",
            of_fields.chain(fields.raw_selector().opt().map(|text| text.parse::<FieldSelector>().is_ok())).collect(),
        ),
        (
            "label",
            of_labels.chain(labels.raw_selector().opt().map(|text| text.parse::<LabelSelector>().is_ok())).collect(),
        ),
    ];
    let complaints = usable.iter().filter(|(_, parts)| parts.contains(&false)).map(|(name, parts)| {
        let extent = if parts.contains(&true) { "partially ignored" } else { "ignored" };
        format!("spec.resourceAttributes.{name}Selector {extent} due to parse error")
    });
    complaints.collect::<Vec<_>>().join("; ")
}

fn subject(spec: SubjectAccessReviewSpec<'_>) -> User {
    let extra = spec.extra().iter().map(|(key, values)| (key.into(), values.strs().map(Str::from).collect()));
    User {
        name: spec.user().get().into(),
        uid: spec.uid().get().into(),
        groups: spec.groups().strs().map(Str::from).collect(),
        extra: extra.collect(),
    }
}

fn access(spec: SubjectAccessReviewSpec<'_>) -> Access<'_> {
    let (resource, path) = (spec.resource_attributes(), spec.non_resource_attributes());
    if path.is_set() {
        return Access { verb: path.verb().get(), path: path.path().get(), ..Access::default() };
    }
    Access {
        verb: resource.verb().get(),
        group: resource.group().get(),
        version: resource.version().opt().unwrap_or("*"),
        resource: resource.resource().get(),
        subresource: resource.subresource().get(),
        namespace: resource.namespace().get(),
        name: resource.name().get(),
        path: "",
    }
}

/// SelfSubjectRulesReview.
pub struct RulesReviews(pub Arc<Rbac>);

#[async_trait]
impl Action for RulesReviews {
    async fn perform(&self, attempt: &Attempt<'_>, review: Value) -> Result<Value> {
        let namespace = SelfSubjectRulesReview::of(&review).spec().namespace().get();
        if namespace.is_empty() {
            return Err(Status::bad_request("no namespace on request"));
        }
        let status = self.0.rules_for(attempt.call.user(), namespace);
        Ok(value!({"apiVersion": (review.api_version()), "kind": (review.kind()), "status": status}))
    }
}

/// SelfSubjectReview.
pub struct SelfReviews;

#[async_trait]
impl Action for SelfReviews {
    async fn perform(&self, attempt: &Attempt<'_>, review: Value) -> Result<Value> {
        Ok(value!({
            "apiVersion": (review.api_version()),
            "kind": (review.kind()),
            "metadata": {"creationTimestamp": (skeg_object::Time::now())},
            "status": {"userInfo": (attempt.call.user().to_value())},
        }))
    }
}

/// TokenReview.
pub struct TokenReviews(pub Arc<Authenticator>);

#[async_trait]
impl Action for TokenReviews {
    async fn perform(&self, _: &Attempt<'_>, mut review: Value) -> Result<Value> {
        let spec = TokenReview::of(&review).spec();
        if spec.token().is_empty() {
            return Err(Status::bad_request("token is required for TokenReview in authentication"));
        }
        let audiences: Vec<_> = spec.audiences().strs().map(Str::from).collect();
        let status = match self.0.review(spec.token().get(), &audiences).await {
            Ok(identity) => value!({
                "authenticated": true, "user": (identity.user().to_value()), "audiences": (identity.audiences().to_vec()),
            }),
            Err(why) => value!({"error": (why.to_string())}),
        };
        review.set("status", status);
        Ok(review)
    }
}
