//! Calls a CRD's conversion webhook, which converts custom resources between their versions.
//!
//! The registry calls this through its `Converter` trait, on reads as well as on writes.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use skeg_egress::{Destination, Egress, Limits, SkippedCall};
use skeg_object::{Refusal, Status, Value, value};
use skeg_registry::{Converter, trace};
use skeg_schema::View;
use skeg_schema::api::apiextensions::v1::WebhookConversion;

use super::error::CallError;
use super::review::{self, Review};
use crate::Result;

const LIMITS: Limits = Limits {
    time: Duration::from_secs(30),
    max_response_bytes: super::MAX_ANSWER_SIZE,
};

pub(crate) struct ConversionWebhooks {
    pub egress: Egress,
}

#[async_trait]
impl Converter for ConversionWebhooks {
    async fn convert(
        &self,
        webhook: &Value,
        objects: Vec<Value>,
        api_version: &str,
    ) -> Result<Vec<Value>> {
        let Some(first) = objects.first() else {
            return Ok(objects);
        };
        let webhook = WebhookConversion::of(webhook);
        let destination = Destination::of(webhook.client_config().cast());
        // A copy of a cluster opens no connection, so the call below fails. Its report says why.
        if let Some(seal) = self.egress.seal_against(&destination) {
            seal.note(SkippedCall::Conversion(first.kind().into()));
        }
        let version = review::preferred_version(webhook.conversion_review_versions());
        let review = Review::new("apiextensions.k8s.io", version, "ConversionReview");
        let request = value!({"desiredAPIVersion": api_version, "objects": (objects.clone())});
        let start = Instant::now();
        let response = review
            .exchange(&self.egress, &destination, request, LIMITS)
            .await;
        trace::waited_for_webhook("conversion", &destination.to_string(), start.elapsed());
        response
            .and_then(|response| accept_all(response, &objects, api_version))
            .map_err(|cause| {
                let from = first.api_version();
                let kind = first.kind();
                Status::unclassified(format_args!(
                    "conversion webhook for {from}, Kind={kind} failed: {destination}: {cause}"
                ))
                .refused_by(Refusal::ConversionWebhook)
            })
    }
}

/// Checks a `ConversionResponse` against the objects that were sent, and returns its objects.
fn accept_all(
    mut response: Value,
    originals: &[Value],
    api_version: &str,
) -> Result<Vec<Value>, CallError> {
    let result = &response["result"];
    match (result["status"].text(), result["message"].text()) {
        ("Success", _) => {}
        (status, "") => return Err(CallError::ConversionStatus(status.to_owned())),
        (_, message) => return Err(CallError::ConversionFailed(message.to_owned())),
    }
    let mut converted = match response.remove("convertedObjects") {
        Some(Value::List(objects)) => objects,
        _ => Vec::new(),
    };
    if converted.len() != originals.len() {
        return Err(CallError::WrongCount {
            given: converted.len(),
            expected: originals.len(),
        });
    }
    for (object, original) in converted.iter_mut().zip(originals) {
        check_identity(object, original, api_version)?;
        restore_metadata(object, original)?;
    }
    Ok(converted)
}

/// A converted object must be the same object, in the version that was asked for.
fn check_identity(object: &Value, original: &Value, api_version: &str) -> Result<(), CallError> {
    let check = |field, given: &str, expected: &str| {
        if given == expected {
            return Ok(());
        }
        Err(CallError::ChangedIdentity {
            name: original.name().to_owned(),
            field,
            expected: expected.to_owned(),
            given: given.to_owned(),
        })
    };
    check("apiVersion", object.api_version(), api_version)?;
    check("kind", object.kind(), original.kind())?;
    check("name", object.name(), original.name())?;
    check("namespace", object.namespace(), original.namespace())?;
    check("uid", object.uid(), original.uid())
}

/// Of `metadata`, a conversion may change only labels and annotations. Its other changes there are
/// undone.
fn restore_metadata(object: &mut Value, original: &Value) -> Result<(), CallError> {
    let mut metadata = original["metadata"].clone();
    let mut has_changed = false;
    for key in ["labels", "annotations"] {
        has_changed |= object["metadata"][key] != metadata[key];
        metadata.set(key, object.entry("metadata").remove(key));
    }
    object.set("metadata", metadata);
    // If the webhook left them alone, what is wrong with them is for validation to report.
    if has_changed
        && let Some(error) = skeg_kinds::validate_labels_and_annotations(object)
            .into_iter()
            .next()
    {
        return Err(CallError::InvalidMetadata {
            name: original.name().to_owned(),
            error: Box::new(error),
        });
    }
    Ok(())
}
