//! The strategy of ResourceQuotas. What objects use of a quota is computed in [`crate::usage`].

use std::collections::BTreeSet;

use skeg_object::{Errors, Path, Time, Value};
use skeg_release::Release;
use skeg_schema::View;
use skeg_schema::api::core::v1::{
    ResourceQuota, ResourceQuotaMut, ResourceQuotaSpec, ScopedResourceSelectorRequirement,
};

use crate::amounts::{self, ResourceList};
use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write};

const POD_RESOURCES: &[&str] = &[
    "pods",
    "cpu",
    "memory",
    "limits.cpu",
    "limits.memory",
    "requests.cpu",
    "requests.memory",
];

/// The standard resources that a scope can limit, or `None` if there is no such scope.
fn resources_in(scope: &str) -> Option<&'static [&'static str]> {
    match scope {
        "BestEffort" => Some(&["pods"]),
        "NotBestEffort"
        | "Terminating"
        | "NotTerminating"
        | "PriorityClass"
        | "CrossNamespacePodAffinity" => Some(POD_RESOURCES),
        "VolumeAttributesClass" => Some(&["persistentvolumeclaims", "requests.storage"]),
        _ => None,
    }
}

/// Whether a ResourceQuota can have a scope of this name.
pub fn is_scope(name: &str) -> bool {
    resources_in(name).is_some()
}

pub(crate) struct ResourceQuotas;

impl Strategy for ResourceQuotas {
    fn traits(&self) -> Traits {
        Traits {
            returns_deleted: true,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        let mut quota = ResourceQuotaMut::of(object);
        amounts::round(quota.spec().hard());
        amounts::round(quota.status().hard());
        amounts::round(quota.status().used());
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let spec = ResourceQuota::of(object).spec();
        let status = ResourceQuota::of(object).status();
        if write.is_status() {
            amounts::validate_list(status.hard(), quota_resource_name, errors);
            return amounts::validate_list(status.used(), quota_resource_name, errors);
        }
        validate_spec(spec, errors);
        if let Some(old) = write.old {
            let scopes: BTreeSet<_> = spec.scopes().strs().collect();
            let old: BTreeSet<_> = ResourceQuota::of(old).spec().scopes().strs().collect();
            errors.immutable_if(scopes != old, spec.scopes(), "field is immutable");
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text(
                "Request",
                "What is used of each quota on requests or counts.",
            ),
            Column::text("Limit", "What is used of each quota on limits."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let status = ResourceQuota::of(object).status();
        let usage = |of_limits| {
            let quotas = status
                .hard()
                .iter()
                .filter(|(name, _)| name.starts_with("limits.") == of_limits);
            table::join(
                quotas.map(|(name, hard)| {
                    format!("{name}: {}/{}", status.used().get(name).get(), hard.get())
                }),
                ", ",
            )
        };
        table::row![
            object.name(),
            usage(false),
            usage(true),
            table::age(object, now)
        ]
    }
}

fn quota_resource_name(name: &str) -> Result<(), &'static str> {
    amounts::resource_name(name)?;
    let is_valid = name.contains('/') || amounts::is_standard_for_quota(name);
    skeg_object::names::ensure(is_valid, "must be a standard resource for quota")
}

fn validate_spec(spec: ResourceQuotaSpec<'_>, errors: &mut Errors) {
    amounts::validate_list(spec.hard(), quota_resource_name, errors);
    let scopes: BTreeSet<_> = spec.scopes().strs().collect();
    validate_scopes(&scopes, spec.hard(), &spec.scopes().path(), errors);
    for &scope in scopes.iter().filter(|scope| resources_in(scope).is_none()) {
        errors.push(spec.scopes().path().invalid(scope, "unsupported scope"));
    }

    // Upstream's paths leave out the index of an expression.
    let expressions = spec.scope_selector().match_expressions();
    let scopes = expressions
        .iter()
        .map(|expression| expression.scope_name().get())
        .collect();
    validate_scopes(&scopes, spec.hard(), &expressions.path(), errors);
    for expression in expressions {
        errors.relocated(
            expression,
            || expressions.path(),
            |errors| validate_expression(expression, errors),
        );
    }
}

/// Checks that the scopes do not conflict, and that each applies to every standard resource in
/// `hard`.
fn validate_scopes(
    scopes: &BTreeSet<&str>,
    hard: ResourceList<'_>,
    path: &Path,
    errors: &mut Errors,
) {
    for (scope, resources) in scopes
        .iter()
        .filter_map(|&scope| Some((scope, resources_in(scope)?)))
    {
        if hard
            .keys()
            .any(|name| amounts::is_standard_for_quota(name) && !resources.contains(&name))
        {
            errors.push(path.invalid(scope, "unsupported scope applied to resource"));
        }
        if scope
            .strip_prefix("Not")
            .is_some_and(|opposite| scopes.contains(opposite))
        {
            errors.push(path.invalid(scope, "conflicting scopes"));
        }
    }
}

fn validate_expression(expression: ScopedResourceSelectorRequirement<'_>, errors: &mut Errors) {
    let scope = expression.scope_name();
    let operator = expression.operator();
    let values = expression.values();
    let is_supported = resources_in(scope.get()).is_some();
    errors.invalid_if(!is_supported, scope, "unsupported scope");
    let has_values = matches!(scope.get(), "PriorityClass" | "VolumeAttributesClass");
    let why = "must be 'Exists' when scope is any of ResourceQuotaScopeTerminating, \
               ResourceQuotaScopeNotTerminating, ResourceQuotaScopeBestEffort, \
               ResourceQuotaScopeNotBestEffort or ResourceQuotaScopeCrossNamespacePodAffinity";
    errors.invalid_if(
        is_supported && !has_values && operator != "Exists",
        operator,
        why,
    );
    match operator.get() {
        "In" | "NotIn" => errors.required_if(
            values.is_empty(),
            values,
            "must be at least one value when `operator` is 'In' or 'NotIn' for scope selector",
        ),
        "Exists" | "DoesNotExist" => errors.invalid_if(
            !values.is_empty(),
            values,
            "must be no value when `operator` is 'Exist' or 'DoesNotExist' for scope selector",
        ),
        _ => errors.push(operator.invalid("not a valid selector operator")),
    }
}
