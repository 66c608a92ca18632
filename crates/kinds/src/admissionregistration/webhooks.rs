//! The strategy of MutatingWebhookConfigurations and ValidatingWebhookConfigurations. A validating
//! webhook has a subset of a mutating one's fields, so the mutating views read both.

use skeg_object::{Errors, Time, Value, Warning};
use skeg_release::{Feature, Release};
use skeg_schema::View;
use skeg_schema::api::admissionregistration::v1::{
    MutatingWebhook as Webhook, MutatingWebhookConfiguration as Configuration,
    MutatingWebhookConfigurationMut, RuleWithOperations,
};

use super::expressions::Expressions;
use super::matching::{self, MATCH_POLICIES};
use super::{FAILURE_POLICIES, TRAITS, reserved_names};
use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write, net, selectors, webhook};

/// The resources that no webhook is called for, each after its group.
const REVIEWS: [(&str, &str); 6] = [
    ("authentication.k8s.io", "selfsubjectreviews"),
    ("authentication.k8s.io", "tokenreviews"),
    ("authorization.k8s.io", "localsubjectaccessreviews"),
    ("authorization.k8s.io", "selfsubjectaccessreviews"),
    ("authorization.k8s.io", "selfsubjectrulesreviews"),
    ("authorization.k8s.io", "subjectaccessreviews"),
];

pub(crate) struct WebhookConfigurations {
    pub mutating: bool,
}

impl Strategy for WebhookConfigurations {
    fn traits(&self) -> Traits {
        TRAITS
    }

    fn default(&self, object: &mut Value, _release: Release) {
        for mut hook in MutatingWebhookConfigurationMut::of(object)
            .webhooks()
            .iter()
        {
            hook.failure_policy().set_if_unset("Fail");
            hook.match_policy().set_if_unset("Equivalent");
            hook.namespace_selector().edit();
            hook.object_selector().edit();
            hook.timeout_seconds().set_if_unset(10);
            for mut rule in hook.rules().iter() {
                rule.scope().set_if_unset("*");
            }
            if let Some(mut service) = hook.client_config().service().existing() {
                service.port().set_if_unset(443);
            }
            if self.mutating {
                hook.reinvocation_policy().set_if_unset("Never");
            }
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        reserved_names::validate(object, write, errors);
        let hooks = Configuration::of(object).webhooks();
        let old_hooks = Configuration::of(write.old.unwrap_or(&Value::Null)).webhooks();
        let stored = old_hooks
            .iter()
            .flat_map(Webhook::match_conditions)
            .map(|old| old.expression().get())
            .collect();
        let expressions = Expressions {
            env: skeg_cel::admission::env(false),
            stored: &stored,
            release: write.release,
        };
        // Duplicate names, and side effects that only v1beta1 allowed, may stay if they were
        // stored.
        let mut repeats = Errors::new();
        repeats.unique(old_hooks.iter().map(Webhook::name));
        if repeats.is_empty() {
            errors.unique(
                hooks
                    .iter()
                    .map(Webhook::name)
                    .filter(|name| !name.is_empty()),
            );
        }
        let had_effects = old_hooks
            .iter()
            .any(|old| !old.side_effects().get().starts_with("None"));
        let effects: &[&str] = if had_effects {
            &["None", "NoneOnDryRun", "Some", "Unknown"]
        } else {
            &["None", "NoneOnDryRun"]
        };
        for hook in hooks {
            validate_hook(hook, effects, errors);
            expressions.check_conditions(hook.match_conditions(), errors);
        }
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        reserved_names::warn(object, write, warnings);
        if write
            .release
            .is_enabled(Feature::ExcludeAdmissionWebhookVirtualResources)
        {
            let hooks = Configuration::of(object).webhooks().iter();
            for rule in hooks.flat_map(Webhook::rules) {
                warn_of_reviews(rule, warnings);
            }
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::integer("Webhooks", "How many webhooks it has."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        table::row![
            object.name(),
            Configuration::of(object).webhooks().len(),
            table::age(object, now)
        ]
    }
}

/// Warns of each review that a rule names. A wildcard names none.
fn warn_of_reviews(rule: RuleWithOperations<'_>, warnings: &mut Vec<Warning>) {
    if rule.api_groups().contains("*") || rule.resources().contains("*") {
        return;
    }
    for group in rule.api_groups().strs() {
        for resource in rule.resources().strs() {
            if REVIEWS.contains(&(group, resource)) {
                let text = format!(
                    "{}: {resource}.{group} is excluded from admission webhooks; this rule will \
                     have no effect",
                    rule.path().as_str()
                );
                warnings.push(text.into());
            }
        }
    }
}

fn validate_hook(hook: Webhook<'_>, effects: &[&str], errors: &mut Errors) {
    net::validate_qualified_domain(hook.name().get(), 3, || hook.name().path(), errors);
    for rule in hook.rules().iter() {
        matching::validate_rule(rule, errors);
    }
    errors.optional_one_of(hook.failure_policy(), FAILURE_POLICIES);
    errors.optional_one_of(hook.match_policy(), MATCH_POLICIES);
    errors.optional_one_of(hook.reinvocation_policy(), &["IfNeeded", "Never"]);
    errors.required_if(
        !hook.side_effects().is_set(),
        hook.side_effects(),
        "must specify one of None, NoneOnDryRun",
    );
    errors.optional_one_of(hook.side_effects(), effects);
    let timeout = hook.timeout_seconds();
    let is_out_of_range = timeout
        .opt()
        .is_some_and(|seconds| !(1..=30).contains(&seconds));
    errors.invalid_if(
        is_out_of_range,
        timeout,
        "the timeout value must be between 1 and 30 seconds",
    );
    selectors::validate(hook.namespace_selector(), errors);
    selectors::validate(hook.object_selector(), errors);
    let errors_before = errors.len();
    webhook::validate_client(hook.client_config(), errors);
    webhook::swap_name_and_namespace(&mut errors[errors_before..]);
    webhook::validate_review_versions(
        hook.admission_review_versions(),
        "must specify one of v1, v1beta1",
        errors,
    );
}
