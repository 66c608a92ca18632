//! Where a webhook is, for admission and for conversion.

use std::collections::HashSet;

use skeg_object::{Errors, FieldError, names};
use skeg_schema::api::admissionregistration::v1::WebhookClientConfig;
use skeg_schema::{List, Text, View};

use crate::check::Check;
use crate::url::Url;

pub(crate) fn validate_client(client: WebhookClientConfig<'_>, errors: &mut Errors) {
    let (url, service) = (client.url(), client.service());
    if url.is_set() == service.is_set() {
        return errors.push(client.required("exactly one of url or service is required"));
    }
    if service.is_set() {
        errors.required(service.name());
        errors.required(service.namespace());
        errors.within(service.port(), 1..=65535);
        return errors.optional_form(service.path(), path);
    }
    match Url::parse(url.get()) {
        None => errors.push(url.required("must be a URL of the form https://host[:port][/path]")),
        Some(parts) => {
            let plain =
                !parts.host.is_empty() && !parts.has_user && parts.query.is_empty() && parts.fragment.is_empty();
            let why = "must have the form https://host[:port][/path], with no user, query or fragment";
            errors.invalid_if(!parts.scheme.eq_ignore_ascii_case("https") || !plain, url, why);
        }
    }
}

/// Upstream reports a Service's missing name at `namespace`, and the other way round.
pub(crate) fn swap_name_and_namespace(errors: &mut [FieldError]) {
    for error in errors {
        let swapped = match error.path.as_str().rsplit_once(".service.") {
            Some((client, "name")) => (format!("{client}.service.namespace"), "the Service's name is missing"),
            Some((client, "namespace")) => (format!("{client}.service.name"), "the Service's namespace is missing"),
            _ => continue,
        };
        (error.path, error.detail) = (swapped.0.into(), swapped.1.to_owned());
    }
}

fn path(path: &str) -> Result<(), &'static str> {
    match path.strip_prefix('/') {
        _ if matches!(path, "" | "/") => Ok(()),
        None => Err("must start with a '/'"),
        Some(rest) => rest.strip_suffix('/').unwrap_or(rest).split('/').try_for_each(names::dns_subdomain),
    }
}

/// The versions of the review that a webhook understands.
pub(crate) fn validate_review_versions(versions: List<'_, Text<'_>>, errors: &mut Errors) {
    if !errors.required(versions) {
        return;
    }
    let mut seen = HashSet::new();
    for version in versions {
        errors.invalid_if(!seen.insert(version.get()), version, "duplicate version");
        errors.form(version, names::dns_1035_label);
    }
    errors.invalid_if(
        !seen.contains("v1") && !seen.contains("v1beta1"),
        versions,
        "must include at least one of v1, v1beta1",
    );
}
