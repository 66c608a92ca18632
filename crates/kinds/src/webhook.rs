//! Validates the `clientConfig` and review versions of a webhook. Admission webhooks and a CRD's
//! conversion webhook share it.

use std::collections::HashSet;

use skeg_object::url::Url;
use skeg_object::{Errors, FieldError, names};
use skeg_schema::api::admissionregistration::v1::WebhookClientConfig;
use skeg_schema::{List, Text, View};

use crate::check::Check;

const FORMAT: &str = "; desired format: https://host[/path]";

pub(crate) fn validate_client(client: WebhookClientConfig<'_>, errors: &mut Errors) {
    let url = client.url();
    let service = client.service();
    if url.is_set() == service.is_set() {
        return errors.push(client.required("exactly one of url or service is required"));
    }
    if service.is_set() {
        errors.required(service.name());
        errors.required(service.namespace());
        crate::net::validate_service_port(service.port(), errors);
        return errors.optional_format(service.path(), path);
    }
    match Url::parse(url.get()) {
        None => errors.push(url.required(format!("url must be a valid URL{FORMAT}"))),
        Some(parts) => {
            let mut refuse_if = |broken: bool, part: &str, why: String| {
                if broken {
                    errors.push(url.path().invalid(part, why));
                }
            };
            let is_https = parts.scheme.eq_ignore_ascii_case("https");
            refuse_if(
                !is_https,
                parts.scheme,
                format!("'https' is the only allowed URL scheme{FORMAT}"),
            );
            refuse_if(
                parts.host.is_empty(),
                "",
                format!("host must be specified{FORMAT}"),
            );
            // The value is not shown, since it may hold a password.
            refuse_if(
                parts.has_user,
                "",
                "user information is not permitted in the URL".into(),
            );
            refuse_if(
                !parts.fragment.is_empty(),
                parts.fragment,
                "fragments are not permitted in the URL".into(),
            );
            refuse_if(
                !parts.query.is_empty(),
                parts.query,
                "query parameters are not permitted in the URL".into(),
            );
        }
    }
}

/// Swaps the paths of errors about a Service's `name` and `namespace`, because upstream reports
/// each at the other's path.
pub(crate) fn swap_name_and_namespace(errors: &mut [FieldError]) {
    for error in errors {
        let swapped = match error.path.as_str().rsplit_once(".service.") {
            Some((client, "name")) => format!("{client}.service.namespace"),
            Some((client, "namespace")) => format!("{client}.service.name"),
            _ => continue,
        };
        error.path = swapped.into();
    }
}

fn path(path: &str) -> Result<(), &'static str> {
    match path.strip_prefix('/') {
        _ if matches!(path, "" | "/") => Ok(()),
        None => Err("must start with a '/'"),
        Some(rest) => rest
            .strip_suffix('/')
            .unwrap_or(rest)
            .split('/')
            .try_for_each(names::dns_subdomain),
    }
}

/// Validates `admissionReviewVersions` or `conversionReviewVersions`.
pub(crate) fn validate_review_versions(
    versions: List<'_, Text<'_>>,
    if_empty: &str,
    errors: &mut Errors,
) {
    if !errors.required_because(versions, if_empty) {
        return;
    }
    let mut seen = HashSet::new();
    for version in versions {
        errors.invalid_if(!seen.insert(version.get()), version, "duplicate version");
        errors.format(version, names::dns_1035_label);
    }
    errors.ratcheted("unknown review versions", |errors| {
        let is_usable = seen.contains("v1") || seen.contains("v1beta1");
        errors.invalid_if(
            !is_usable,
            versions,
            "must include at least one of v1, v1beta1",
        );
    });
}
