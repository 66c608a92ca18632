//! Validates and prints the label selectors and node selectors inside objects. Matching is done by
//! `skeg_object::selector` and [`crate::placement`].

use skeg_object::selector::LabelSelector as Compiled;
use skeg_object::{Errors, Warning, names};
use skeg_schema::api::core::v1::{NodeSelector, NodeSelectorRequirement, NodeSelectorTerm};
use skeg_schema::api::meta::v1::LabelSelector;
use skeg_schema::{Dict, Text, View};

use crate::check::Check;
use crate::metadata::validate_labels;
use crate::table::or_none;

pub(crate) fn validate(selector: LabelSelector<'_>, errors: &mut Errors) {
    validate_labels(selector.match_labels(), errors);
    for expression in selector.match_expressions() {
        if !validate_set_operator(expression.cast(), errors) {
            errors.push(
                expression
                    .operator()
                    .invalid("not a valid selector operator"),
            );
        }
        errors.format(expression.key(), names::qualified_name);
        errors.ratcheted("value in a label selector", |errors| {
            validate_values(expression.values(), errors)
        });
    }
}

fn validate_values(values: skeg_schema::List<'_, Text<'_>>, errors: &mut Errors) {
    for value in values {
        errors.format(value, crate::wording::label_value);
    }
}

/// Validates the values of a requirement whose operator is `In`, `NotIn`, `Exists` or
/// `DoesNotExist`. Returns false for any other operator, which is left to the caller.
pub(crate) fn validate_set_operator(
    expression: NodeSelectorRequirement<'_>,
    errors: &mut Errors,
) -> bool {
    let values = expression.values();
    match expression.operator().get() {
        "In" | "NotIn" => errors.required_if(
            values.is_empty(),
            values,
            "must be specified when `operator` is 'In' or 'NotIn'",
        ),
        "Exists" | "DoesNotExist" => {
            errors.forbidden_if(
                !values.is_empty(),
                values,
                "may not be specified when `operator` is 'Exists' or 'DoesNotExist'",
            );
        }
        _ => return false,
    }
    true
}

pub(crate) fn is_empty(selector: LabelSelector<'_>) -> bool {
    selector.match_labels().is_empty() && selector.match_expressions().is_empty()
}

/// Whether a selector matches `labels`, or `None` if the selector is invalid. An unset selector
/// matches nothing.
pub(crate) fn matches(selector: LabelSelector<'_>, labels: Dict<'_, Text<'_>>) -> Option<bool> {
    let Some(selector) = selector.value() else {
        return Some(false);
    };
    Some(
        Compiled::from_value(selector)
            .ok()?
            .matches(|key| labels.text(key)),
    )
}

/// Prints a selector in the syntax of `kubectl -l`, or as `<none>`.
pub(crate) fn describe(selector: LabelSelector<'_>) -> String {
    Compiled::from_value(&selector.to_value()).map_or_else(
        |_| "<error>".to_owned(),
        |selector| or_none(selector.to_string()),
    )
}

/// Prints labels as `a=1,b=2`, or as `<none>`.
pub(crate) fn describe_labels(labels: Dict<'_, Text<'_>>) -> String {
    crate::table::joined(
        labels.strs().map(|(key, value)| format!("{key}={value}")),
        ",",
    )
}

pub(crate) fn validate_node_selector(selector: NodeSelector<'_>, errors: &mut Errors) {
    let terms = selector.node_selector_terms();
    errors.required_if(
        terms.is_empty(),
        terms,
        "must have at least one node selector term",
    );
    for term in terms.iter() {
        validate_node_term(term, true, errors);
    }
}

/// Validates a node selector term. The values of a preferred term need not be valid label values.
pub(crate) fn validate_node_term(
    term: NodeSelectorTerm<'_>,
    is_required: bool,
    errors: &mut Errors,
) {
    for expression in term.match_expressions() {
        let values = expression.values();
        if matches!(expression.operator().get(), "Gt" | "Lt") {
            errors.required_if(
                values.len() != 1,
                values,
                "must be specified single value when `operator` is 'Lt' or 'Gt'",
            );
        } else if !validate_set_operator(expression, errors) {
            errors.push(
                expression
                    .operator()
                    .invalid("not a valid selector operator"),
            );
        }
        errors.format(expression.key(), names::qualified_name);
        if is_required {
            errors.ratcheted("value in a node selector", |errors| {
                validate_values(values, errors)
            });
        }
    }
    for field in term.match_fields() {
        let is_supported = matches!(field.operator().get(), "In" | "NotIn");
        errors.invalid_if(
            !is_supported,
            field.operator(),
            "not a valid selector operator",
        );
        errors.required_if(
            is_supported && field.values().len() != 1,
            field.values(),
            "must be only one value when `operator` is 'In' or 'NotIn' for node field selector",
        );
        let by_name = field.key() == "metadata.name";
        errors.invalid_if(!by_name, field.key(), "not a valid field selector key");
        for value in field.values().iter().filter(|_| by_name) {
            errors.format(value, names::dns_subdomain);
        }
    }
}

/// The node label that replaces `key`, if `key` is deprecated.
pub(crate) fn replacement_label(key: &str) -> Option<&'static str> {
    Some(match key {
        "beta.kubernetes.io/arch" => "kubernetes.io/arch",
        "beta.kubernetes.io/os" => "kubernetes.io/os",
        "beta.kubernetes.io/instance-type" => "node.kubernetes.io/instance-type",
        "failure-domain.beta.kubernetes.io/region" => "topology.kubernetes.io/region",
        "failure-domain.beta.kubernetes.io/zone" => "topology.kubernetes.io/zone",
        "node-role.kubernetes.io/master" => "node-role.kubernetes.io/control-plane",
        _ => return None,
    })
}

/// Warns if `key` is a deprecated node label.
pub(crate) fn warn_about_node_label(
    key: &str,
    field: impl Fn() -> skeg_object::Path,
    warnings: &mut Vec<Warning>,
) {
    let Some(successor) = replacement_label(key) else {
        return;
    };
    let detail = format!("{key} is deprecated; use {successor:?} instead");
    warnings.push(field().warning(detail));
}

pub(crate) fn warn_about_node_term(term: NodeSelectorTerm<'_>, warnings: &mut Vec<Warning>) {
    for expression in term.match_expressions() {
        warn_about_node_label(expression.key().get(), || expression.key().path(), warnings);
        for value in expression
            .values()
            .iter()
            .filter(|value| crate::wording::label_value(value.get()).is_err())
        {
            let detail = format!(
                "{:?} is not a valid label value, so no node has it",
                value.get()
            );
            warnings.push(value.path().warning(detail));
        }
    }
}
