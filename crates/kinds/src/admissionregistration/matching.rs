//! Defaults and validates the rules that say which requests a webhook, policy or binding applies
//! to.

use std::collections::HashSet;

use skeg_object::{Errors, names};
use skeg_schema::api::admissionregistration::v1::{
    MatchResources, MatchResourcesMut, RuleWithOperations,
};
use skeg_schema::{List, Text, View};

use crate::check::Check;
use crate::selectors;

pub(super) const MATCH_POLICIES: &[&str] = &["Equivalent", "Exact"];

pub(super) fn default_resources(mut resources: MatchResourcesMut<'_>) {
    resources.match_policy().set_if_unset("Equivalent");
    resources.namespace_selector().edit();
    resources.object_selector().edit();
    for mut rule in resources.resource_rules().iter() {
        rule.scope().set_if_unset("*");
    }
    for mut rule in resources.exclude_resource_rules().iter() {
        rule.scope().set_if_unset("*");
    }
}

pub(super) fn validate_resources(resources: MatchResources<'_>, errors: &mut Errors) {
    errors.optional_one_of(resources.match_policy(), MATCH_POLICIES);
    selectors::validate(resources.namespace_selector(), errors);
    selectors::validate(resources.object_selector(), errors);
    for rule in resources
        .resource_rules()
        .iter()
        .chain(resources.exclude_resource_rules())
    {
        for name in rule.resource_names().iter() {
            errors.format(name, names::path_segment);
        }
        errors.unique(rule.resource_names());
        validate_rule(rule.cast(), errors);
    }
}

/// A delete has no object that a policy could mutate. Upstream's path for that error has no
/// indexes.
pub(super) fn validate_mutating_operations(resources: MatchResources<'_>, errors: &mut Errors) {
    let rules = resources.resource_rules();
    for operation in rules.iter().flat_map(|rule| rule.operations()) {
        errors.relocated(
            operation,
            || rules.path().child("operations"),
            |errors| errors.one_of(operation, &["*", "CONNECT", "CREATE", "UPDATE"]),
        );
    }
}

pub(super) fn validate_rule(rule: RuleWithOperations<'_>, errors: &mut Errors) {
    let lists = [rule.operations(), rule.api_groups(), rule.api_versions()];
    for (list, what) in lists
        .into_iter()
        .zip(["operations", "API groups", "API versions"])
    {
        errors.required(list);
        errors.invalid_if(
            list.len() > 1 && list.contains("*"),
            list,
            &format!("if '*' is present, must not specify other {what}"),
        );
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

/// Rejects resources that a wildcard in the same list already covers.
fn validate_overlaps(resources: List<'_, Text<'_>>, errors: &mut Errors) {
    let mut earlier = HashSet::new();
    for entry in resources {
        if let Some((resource, subresource)) = entry.get().split_once('/') {
            for (resource, subresource) in [(resource, "*"), ("*", subresource)]
                .iter()
                .filter(|wildcard| earlier.contains(*wildcard))
            {
                errors.push(entry.invalid(format!(
                    "if '{resource}/{subresource}' is present, must not specify {}",
                    entry.get()
                )));
            }
            earlier.insert((resource, subresource));
        }
    }
    errors.invalid_if(
        resources.len() > 1 && resources.contains("*/*"),
        resources,
        "if '*/*' is present, must not specify other resources",
    );
    // Upstream looks only at the last entry without a subresource.
    let last = resources
        .strs()
        .rfind(|entry| !entry.is_empty() && !entry.contains('/'));
    errors.invalid_if(
        resources.contains("*") && last != Some("*"),
        resources,
        "if '*' is present, must not specify other resources without subresources",
    );
}
