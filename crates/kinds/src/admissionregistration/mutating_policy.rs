//! The strategy of MutatingAdmissionPolicies, which have the same fields in all their versions.

use std::collections::HashSet;

use skeg_cel::admission::{self, Purpose};
use skeg_object::{Errors, Time, Value, Warning};
use skeg_release::Release;
use skeg_schema::View;
use skeg_schema::api::admissionregistration::v1::{
    MutatingAdmissionPolicy as Policy, MutatingAdmissionPolicyMut,
    MutatingAdmissionPolicySpec as Spec, Mutation,
};

use super::expressions::Expressions;
use super::policy::{describe_param_kind, validate_param_kind};
use super::{FAILURE_POLICIES, TRAITS, matching, reserved_names};
use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write};

pub(crate) struct MutatingAdmissionPolicies;

impl Strategy for MutatingAdmissionPolicies {
    fn traits(&self) -> Traits {
        TRAITS
    }

    fn default(&self, object: &mut Value, _release: Release) {
        let mut policy = MutatingAdmissionPolicyMut::of(object);
        policy.spec().failure_policy().set_if_unset("Fail");
        if let Some(match_constraints) = policy.spec().match_constraints().existing() {
            matching::default_resources(match_constraints);
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let spec = Policy::of(object).spec();
        reserved_names::validate(object, write, errors);
        errors.optional_one_of(spec.failure_policy(), FAILURE_POLICIES);
        errors.required_one_of(spec.reinvocation_policy(), &["IfNeeded", "Never"]);
        if let Some(kind) = spec.param_kind().present() {
            validate_param_kind(kind, errors);
        }
        if errors.required(spec.match_constraints()) {
            errors.required(spec.match_constraints().resource_rules());
            matching::validate_resources(spec.match_constraints(), errors);
            matching::validate_mutating_operations(spec.match_constraints(), errors);
        }
        errors.required_because(spec.mutations(), "mutations must contain at least one item");

        let stored = &sources(Policy::of(write.old.unwrap_or(&Value::Null)).spec());
        let has_params = spec.param_kind().is_set();
        let mut expressions = Expressions {
            env: admission::env(has_params),
            stored,
            release: write.release,
        };
        expressions.check_conditions(spec.match_conditions(), errors);
        expressions.env = admission::policy_env(has_params);
        for variable in spec.variables() {
            expressions.define(variable, errors);
        }
        admission::add_patch_types(&mut expressions.env);
        for mutation in spec.mutations() {
            validate_mutation(mutation, &expressions, errors);
        }
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        reserved_names::warn(object, write, warnings);
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::integer("Mutations", "How many mutations it has."),
            Column::text("ParamKind", "The kind of its parameters."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let spec = Policy::of(object).spec();
        table::row![
            object.name(),
            spec.mutations().len(),
            describe_param_kind(spec.param_kind()),
            table::age(object, now)
        ]
    }
}

/// Every CEL expression in a policy.
fn sources(spec: Spec<'_>) -> HashSet<&str> {
    let mut sources = HashSet::new();
    for mutation in spec.mutations() {
        sources.insert(mutation.apply_configuration().expression().get());
        sources.insert(mutation.json_patch().expression().get());
    }
    for condition in spec.match_conditions() {
        sources.insert(condition.expression().get());
    }
    for variable in spec.variables() {
        sources.insert(variable.expression().get());
    }
    sources
}

/// A mutation has the one field that its `patchType` names.
fn validate_mutation(mutation: Mutation<'_>, expressions: &Expressions<'_>, errors: &mut Errors) {
    let patch_type = mutation.patch_type();
    let configuration = mutation.apply_configuration();
    let json_patch = mutation.json_patch().cast();
    let (purpose, wanted, unwanted, shown) = match patch_type.get() {
        "ApplyConfiguration" => (
            Purpose::ApplyConfiguration,
            configuration,
            json_patch,
            "{jsonPatch}",
        ),
        "JSONPatch" => (
            Purpose::JsonPatch,
            json_patch,
            configuration,
            "{applyConfiguration}",
        ),
        _ => {
            errors.required_one_of(patch_type, &["ApplyConfiguration", "JSONPatch"]);
            return;
        }
    };
    let when = format!("be specified when patchType is {}", patch_type.get());
    if wanted.is_set() {
        expressions.check(wanted.expression(), purpose, errors);
    } else {
        errors.push(wanted.required(format!("must {when}")));
    }
    if unwanted.is_set() {
        errors.push(unwanted.path().invalid(shown, format!("must not {when}")));
    }
}
