//! Validates a CRD's `spec.conversion`, which says how objects are converted between its versions.

use skeg_object::Errors;
use skeg_schema::View;
use skeg_schema::api::apiextensions::v1::CustomResourceDefinitionSpec;

use crate::check::Check;
use crate::webhook;

/// The errors have the paths that these fields had in `v1beta1`, as upstream's do.
pub(super) fn validate(spec: CustomResourceDefinitionSpec<'_>, errors: &mut Errors) {
    let conversion = spec.conversion();
    let strategy = conversion.strategy();
    let client = conversion.webhook().client_config();
    let versions = conversion.webhook().conversion_review_versions();
    errors.required_one_of(strategy, &["None", "Webhook"]);
    let preserves = spec.preserve_unknown_fields().get() && strategy.get() != "None";
    errors.invalid_if(
        preserves,
        strategy,
        "must be None if spec.preserveUnknownFields is true",
    );

    let calls_webhook = strategy.get() == "Webhook";
    let unused = "should not be set when strategy is not set to Webhook";
    errors.relocated(
        client,
        || conversion.path().child("webhookClientConfig"),
        |errors| match calls_webhook {
            true if !client.is_set() => {
                errors.push(client.required("required when strategy is set to Webhook"))
            }
            true => {
                let errors_before = errors.len();
                webhook::validate_client(client.cast(), errors);
                webhook::swap_name_and_namespace(&mut errors[errors_before..]);
            }
            false => errors.forbidden(client, unused),
        },
    );
    errors.relocated(
        versions,
        || conversion.path().child("conversionReviewVersions"),
        |errors| match calls_webhook {
            true => webhook::validate_review_versions(versions, "", errors),
            false => errors.forbidden_if(!versions.is_empty(), versions, unused),
        },
    );
}
