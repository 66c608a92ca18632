//! Which requests a webhook, policy or binding applies to.

use std::collections::HashSet;

use skeg_object::{Errors, names};
use skeg_schema::api::admissionregistration::v1::{MatchResources, MatchResourcesMut, RuleWithOperations};
use skeg_schema::{List, Text, View};

use crate::check::Check;
use crate::selectors;

pub(super) const MATCH_POLICIES: &[&str] = &["Equivalent", "Exact"];

pub(super) fn default_resources(mut resources: MatchResourcesMut<'_>) {
    resources.match_policy().or("Equivalent");
    resources.namespace_selector().edit();
    resources.object_selector().edit();
    resources.resource_rules().iter().for_each(|mut rule| rule.scope().or("*"));
    resources.exclude_resource_rules().iter().for_each(|mut rule| rule.scope().or("*"));
}

pub(super) fn validate_resources(resources: MatchResources<'_>, errors: &mut Errors) {
    errors.optional_one_of(resources.match_policy(), MATCH_POLICIES);
    selectors::validate(resources.namespace_selector(), errors);
    selectors::validate(resources.object_selector(), errors);
    for rule in resources.resource_rules().iter().chain(resources.exclude_resource_rules()) {
        rule.resource_names().iter().for_each(|name| errors.form(name, names::path_segment));
        errors.unique(rule.resource_names());
        validate_rule(rule.cast(), errors);
    }
}

pub(super) fn validate_rule(rule: RuleWithOperations<'_>, errors: &mut Errors) {
    for list in [rule.operations(), rule.api_groups(), rule.api_versions()] {
        errors.required(list);
        errors.invalid_if(list.len() > 1 && list.contains("*"), list, "'*' must stand alone");
    }
    for operation in rule.operations() {
        errors.one_of(operation, &["*", "CONNECT", "CREATE", "DELETE", "UPDATE"]);
    }
    for name in rule.api_versions().iter().chain(rule.resources()) {
        errors.required(name);
    }
    errors.required(rule.resources());
    validate_overlaps(rule.resources(), errors);
    errors.optional_one_of(rule.scope(), &["*", "Cluster", "Namespaced"]);
}

fn validate_overlaps(resources: List<'_, Text<'_>>, errors: &mut Errors) {
    let mut earlier = HashSet::new();
    for entry in resources {
        if let Some((resource, subresource)) = entry.get().split_once('/') {
            let covered = earlier.contains(&(resource, "*")) || earlier.contains(&("*", subresource));
            errors.invalid_if(covered, entry, "is covered by an earlier wildcard");
            earlier.insert((resource, subresource));
        }
    }
    errors.invalid_if(resources.len() > 1 && resources.contains("*/*"), resources, "'*/*' must stand alone");
    // Upstream looks only at the last.
    let last = resources.strs().rfind(|entry| !entry.is_empty() && !entry.contains('/'));
    errors.invalid_if(
        resources.contains("*") && last != Some("*"),
        resources,
        "beside '*', only subresources may be named",
    );
}
