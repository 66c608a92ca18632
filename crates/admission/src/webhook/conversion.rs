//! The webhooks that convert custom resources between their versions.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use skeg_egress::{Destination, Egress, Limits, Withheld};
use skeg_object::{Refusal, Status, Value, value};
use skeg_registry::{Converter, trace};
use skeg_schema::View;
use skeg_schema::api::apiextensions::v1::WebhookConversion;

use super::review::{self, Review};
use crate::Result;

const LIMITS: Limits = Limits {
    time: Duration::from_secs(30),
    answer_size: super::MAX_ANSWER_SIZE,
};

pub(crate) struct ConversionWebhooks(pub Egress);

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
        self.0
            .seal()
            .inspect(|seal| seal.note(Withheld::Conversion(first.kind().into())));
        let webhook = WebhookConversion::of(webhook);
        let destination = Destination::of(webhook.client_config().cast());
        let version = review::preferred_version(webhook.conversion_review_versions());
        let review = Review::new("apiextensions.k8s.io", version, "ConversionReview");
        let request = value!({"desiredAPIVersion": api_version, "objects": (objects.clone())});
        let since = Instant::now();
        let response = review
            .exchange(&self.0, &destination, request, LIMITS)
            .await;
        trace::waited_for_webhook("conversion", &destination.to_string(), since.elapsed());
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

fn accept_all(
    mut response: Value,
    originals: &[Value],
    api_version: &str,
) -> Result<Vec<Value>, String> {
    match (
        response["result"]["status"].text(),
        response["result"]["message"].text(),
    ) {
        ("Success", _) => {}
        (status, "") => {
            return Err(format!(
                "response.result.status is {status:?}, not \"Success\""
            ));
        }
        (_, message) => return Err(message.to_owned()),
    }
    let mut converted = std::mem::take(
        response
            .entry("convertedObjects")
            .as_list_mut()
            .unwrap_or(&mut Vec::new()),
    );
    if converted.len() != originals.len() {
        return Err(format!(
            "it returned {} objects, expected {}",
            converted.len(),
            originals.len()
        ));
    }
    for (object, original) in converted.iter_mut().zip(originals) {
        accept(object, original, api_version)
            .map_err(|why| format!("the converted {:?} {why}", original.name()))?;
    }
    Ok(converted)
}

/// Of `metadata`, a conversion may change only labels and annotations. Its other changes there are
/// undone.
fn accept(object: &mut Value, original: &Value, api_version: &str) -> Result<(), String> {
    for (field, given, expected) in [
        ("apiVersion", object.api_version(), api_version),
        ("kind", object.kind(), original.kind()),
        ("name", object.name(), original.name()),
        ("namespace", object.namespace(), original.namespace()),
        ("uid", object.uid(), original.uid()),
    ] {
        if given != expected {
            return Err(format!("must have the {field} {expected:?}, not {given:?}"));
        }
    }
    let mut metadata = original["metadata"].clone();
    let mut changed = false;
    for key in ["labels", "annotations"] {
        changed |= object["metadata"][key] != metadata[key];
        metadata.set(key, object.entry("metadata").remove(key));
    }
    object.set("metadata", metadata);
    // What was wrong with them before is for validation to report.
    let fault = changed
        .then(|| skeg_kinds::validate_labelling(object))
        .into_iter()
        .flatten()
        .next();
    fault.map_or(Ok(()), |fault| Err(format!("is invalid: {fault}")))
}
