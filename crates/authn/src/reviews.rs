//! The registry actions for TokenReview and SelfSubjectReview, which report the user behind a token
//! or behind the request itself.

use std::sync::Arc;

use async_trait::async_trait;
use skeg_object::{Status, Str, Value, value};
use skeg_registry::{Action, Attempt, Result};
use skeg_schema::api::authentication::v1::TokenReview;

use crate::Authenticator;

/// The action behind SelfSubjectReview, which `kubectl auth whoami` uses.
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

/// The action behind TokenReview, which checks a token with the server's authenticator.
pub struct TokenReviews(pub Arc<Authenticator>);

#[async_trait]
impl Action for TokenReviews {
    async fn perform(&self, _: &Attempt<'_>, mut review: Value) -> Result<Value> {
        let spec = TokenReview::of(&review).spec();
        if spec.token().is_empty() {
            return Err(Status::bad_request(
                "token is required for TokenReview in authentication",
            ));
        }
        let audiences: Vec<_> = spec.audiences().strs().map(Str::from).collect();
        let status = match self.0.review(spec.token().get(), &audiences).await {
            Ok(identity) => value!({
                "authenticated": true,
                "user": (identity.user().to_value()),
                "audiences": (identity.audiences().to_vec()),
            }),
            Err(why) => value!({"error": (why.to_string())}),
        };
        review.set("status", status);
        Ok(review)
    }
}
