//! The strategy of ValidatingAdmissionPolicies.

use std::collections::HashSet;

use skeg_cel::admission::{self, Purpose};
use skeg_object::{Errors, Time, Value, Warning, names, split_api_version};
use skeg_release::Release;
use skeg_schema::View;
use skeg_schema::api::admissionregistration::v1::{
    ParamKind, ValidatingAdmissionPolicy as Policy, ValidatingAdmissionPolicyMut,
    ValidatingAdmissionPolicySpec as Spec, ValidatingAdmissionPolicyStatus as Status, Validation,
};

use super::expressions::{Expressions, require_text};
use super::{FAILURE_POLICIES, TRAITS, matching, reserved_names};
use crate::check::Check;
use crate::jsonpath::JsonPath;
use crate::table::{self, Column, Row};
use crate::{Ownable, Strategy, Traits, Write, conditions, metadata};

const MAX_ANNOTATIONS: usize = 20;
const MAX_ANNOTATION_SOURCE: usize = 5 << 10;

pub(crate) struct ValidatingAdmissionPolicies;

impl Strategy for ValidatingAdmissionPolicies {
    fn traits(&self) -> Traits {
        TRAITS
    }

    fn default(&self, object: &mut Value, _release: Release) {
        let mut policy = ValidatingAdmissionPolicyMut::of(object);
        policy.spec().failure_policy().set_if_unset("Fail");
        if let Some(match_constraints) = policy.spec().match_constraints().existing() {
            matching::default_resources(match_constraints);
        }
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        if let Some(old) = write.old.filter(|_| write.is_status()) {
            metadata::reset_for_status(object, old);
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let policy = Policy::of(object);
        if write.is_status() {
            return validate_status(policy.status(), write.release, errors);
        }
        let spec = policy.spec();
        reserved_names::validate(object, write, errors);
        errors.optional_one_of(spec.failure_policy(), FAILURE_POLICIES);
        if let Some(kind) = spec.param_kind().present() {
            validate_param_kind(kind, errors);
        }
        if errors.required(spec.match_constraints()) {
            errors.required(spec.match_constraints().resource_rules());
            matching::validate_resources(spec.match_constraints(), errors);
        }
        if spec.validations().is_empty() && spec.audit_annotations().is_empty() {
            let why = "validations or auditAnnotations must contain at least one item";
            errors.extend([
                spec.validations().required(why),
                spec.audit_annotations().required(why),
            ]);
        }

        let stored = &sources(Policy::of(write.old.unwrap_or(&Value::Null)).spec());
        let params = spec.param_kind().is_set();
        let mut expressions = Expressions {
            env: admission::env(params),
            stored,
            release: write.release,
        };
        expressions.check_conditions(spec.match_conditions(), errors);
        expressions.env = admission::policy_env(params);
        for variable in spec.variables().iter() {
            expressions.define(variable, errors);
        }
        for validation in spec.validations().iter() {
            validate_validation(validation, &expressions, errors);
        }
        validate_annotations(policy, &expressions, errors);
    }

    fn ownable(&self, subresource: &str) -> Option<Ownable> {
        (subresource == "status").then_some(Ownable::AllBut(&["metadata", "spec"]))
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        reserved_names::warn(object, write, warnings);
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::integer("Validations", "How many validations it has."),
            Column::text("ParamKind", "The kind of its parameters."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let spec = Policy::of(object).spec();
        table::row![
            object.name(),
            spec.validations().len(),
            describe_param_kind(spec.param_kind()),
            table::age(object, now)
        ]
    }
}

/// Every CEL expression in a policy.
fn sources(spec: Spec<'_>) -> HashSet<&str> {
    let mut sources = HashSet::new();
    for validation in spec.validations() {
        sources.insert(validation.expression().get());
        sources.insert(validation.message_expression().get());
    }
    for condition in spec.match_conditions() {
        sources.insert(condition.expression().get());
    }
    for variable in spec.variables() {
        sources.insert(variable.expression().get());
    }
    for annotation in spec.audit_annotations() {
        sources.insert(annotation.value_expression().get());
    }
    sources
}

/// The cell of the column ParamKind.
pub(super) fn describe_param_kind(kind: ParamKind<'_>) -> String {
    match kind.present() {
        Some(kind) => format!("{}/{}", kind.api_version().get(), kind.kind().get()),
        None => "<unset>".to_owned(),
    }
}

pub(super) fn validate_param_kind(kind: ParamKind<'_>, errors: &mut Errors) {
    errors.required_format(kind.api_version(), |api_version| {
        match split_api_version(api_version) {
            ("", version) => names::dns_1035_label(version),
            (group, version) => names::dns_subdomain(group).and(names::dns_1035_label(version)),
        }
    });
    errors.required_format(kind.kind(), names::kind);
}

fn validate_validation(
    validation: Validation<'_>,
    expressions: &Expressions<'_>,
    errors: &mut Errors,
) {
    expressions.check(validation.expression(), Purpose::Condition, errors);
    let message = validation.message();
    let computed = validation.message_expression();
    for text in [message, computed] {
        errors.invalid_if(
            text.is_set() && text.get().trim().is_empty(),
            text,
            "must be non-empty if specified",
        );
    }
    errors.invalid_if(
        message.get().trim().contains(['\n', '\r']),
        message,
        "must not contain line breaks",
    );
    if !computed.get().trim().is_empty() {
        expressions.check(computed, Purpose::Message, errors);
    }
    errors.optional_one_of(
        validation.reason(),
        &["Forbidden", "Invalid", "RequestEntityTooLarge"],
    );
}

fn validate_annotations(policy: Policy<'_>, expressions: &Expressions<'_>, errors: &mut Errors) {
    let annotations = policy.spec().audit_annotations();
    errors.invalid_if(
        annotations.len() > MAX_ANNOTATIONS,
        annotations,
        "must have at most 20 items",
    );
    errors.unique(annotations.iter().map(|annotation| annotation.key()));
    for annotation in annotations {
        let key = annotation.key();
        let source = annotation.value_expression();
        let full_key = format!("{}/{}", policy.metadata().name().get(), key.get());
        if policy.metadata().name().is_empty() {
            errors.push(key.invalid("requires metadata.name be non-empty"));
        } else if let Err(why) = names::qualified_name(&full_key) {
            errors.push(key.path().invalid(full_key, why));
        }
        if source.get().trim().len() > MAX_ANNOTATION_SOURCE {
            errors.push(source.required(format!("must not exceed {MAX_ANNOTATION_SOURCE} bytes")));
        } else {
            expressions.check(source, Purpose::AuditAnnotation, errors);
        }
    }
}

fn validate_status(status: Status<'_>, release: Release, errors: &mut Errors) {
    conditions::validate(status.conditions(), release, errors);
    for warning in status.type_checking().expression_warnings() {
        errors.required(warning.warning());
        let field = warning.field_ref();
        if require_text(field, errors) {
            let path = format!(".{}", field.get().trim().trim_start_matches('.'));
            errors.invalid_if(
                JsonPath::parse(&path).is_none(),
                field,
                "must be a JSONPath",
            );
        }
    }
}
