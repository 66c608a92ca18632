//! The strategy of the bindings that put an admission policy into effect for some resources. A
//! mutating policy's binding has a subset of a validating one's fields, so the same views read both.

use skeg_object::{Errors, Time, Value, Warning, names};
use skeg_release::Release;
use skeg_schema::View;
use skeg_schema::api::admissionregistration::v1::{
    ParamRef, ValidatingAdmissionPolicyBinding as Binding, ValidatingAdmissionPolicyBindingMut,
};

use super::{TRAITS, matching, reserved_names};
use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write, declarative, selectors};

pub(crate) struct PolicyBindings {
    pub mutating: bool,
}

impl Strategy for PolicyBindings {
    fn traits(&self) -> Traits {
        TRAITS
    }

    fn default(&self, object: &mut Value, _release: Release) {
        let is_alpha = object.api_version().ends_with("/v1alpha1");
        let mut binding = ValidatingAdmissionPolicyBindingMut::of(object);
        if is_alpha && let Some(mut params) = binding.spec().param_ref().existing() {
            params.parameter_not_found_action().set_if_unset("Deny");
        }
        if let Some(match_resources) = binding.spec().match_resources().existing() {
            matching::default_resources(match_resources);
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let spec = Binding::of(object).spec();
        reserved_names::validate(object, write, errors);
        errors.required_format(spec.policy_name(), names::dns_subdomain);
        if let Some(params) = spec.param_ref().present() {
            validate_params(params, errors);
        }
        matching::validate_resources(spec.match_resources(), errors);
        if self.mutating {
            return matching::validate_mutating_operations(spec.match_resources(), errors);
        }
        let actions = spec.validation_actions();
        if declarative::decides_everywhere(write.release) {
            errors.required(actions);
        } else {
            errors.required_because(actions, "at least one validation action is required");
        }
        errors.unique(actions);
        for action in actions.iter() {
            errors.one_of(action, &["Audit", "Deny", "Warn"]);
        }
        errors.invalid_if(
            actions.contains("Deny") && actions.contains("Warn"),
            actions,
            "must not contain both Deny and Warn (repeating the same validation failure as a \
             warning tells nothing new)",
        );
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        reserved_names::warn(object, write, warnings);
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("PolicyName", "The policy that it binds."),
            Column::text("ParamRef", "The parameters that it gives the policy."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let spec = Binding::of(object).spec();
        let params = spec.param_ref();
        let params = match params.name().opt() {
            Some(name) => format!("{}/{name}", params.namespace().opt().unwrap_or("*")),
            None => params
                .selector()
                .present()
                .map_or_else(|| "<unset>".into(), selectors::describe),
        };
        table::row![
            object.name(),
            spec.policy_name().get(),
            params,
            table::age(object, now)
        ]
    }
}

fn validate_params(params: ParamRef<'_>, errors: &mut Errors) {
    let name = params.name();
    let selector = params.selector();
    errors.optional_format(name, names::path_segment);
    selectors::validate(selector, errors);
    errors.required_if(
        !name.is_set() && !selector.is_set(),
        params,
        "one of name or selector must be specified",
    );
    if name.is_set() && selector.is_set() {
        let why = "name and selector are mutually exclusive";
        errors.extend([name.forbidden(why), selector.forbidden(why)]);
    }
    errors.required_one_of(params.parameter_not_found_action(), &["Deny", "Allow"]);
}
