//! The strategies of the `rbac.authorization.k8s.io` group: Roles, ClusterRoles and their bindings.
//! They are only validated here. `skeg-authz` evaluates them.

use skeg_object::{Errors, Time, Value, names};
use skeg_release::{Minor, Release};
use skeg_schema::View;
use skeg_schema::api::rbac::v1::{ClusterRole, PolicyRule, RoleBinding, RoleBindingMut, Subject};

use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write, declarative, selectors};

const GROUP: &str = "rbac.authorization.k8s.io";
const TRAITS: Traits = Traits {
    name: names::path_segment,
    create_on_update: true,
    ..Traits::DEFAULT
};

/// The strategy of Roles if `namespaced`, and otherwise of ClusterRoles.
pub(crate) struct Roles {
    pub namespaced: bool,
}

impl Strategy for Roles {
    fn traits(&self) -> Traits {
        TRAITS
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let role = ClusterRole::of(object);
        for rule in role.rules().iter() {
            let why = if declarative::decides_everywhere(write.release) {
                ""
            } else {
                "verbs must contain at least one value"
            };
            errors.required_because(rule.verbs(), why);
            self.validate_rule(rule, errors);
        }
        let selectors = role.aggregation_rule().cluster_role_selectors();
        errors.required_if(
            role.aggregation_rule().is_set() && selectors.is_empty(),
            selectors,
            "at least one clusterRoleSelector required if aggregationRule is non-nil",
        );
        for selector in selectors {
            let errors_before = errors.len();
            selectors::validate(selector, errors);
            errors.invalid_if(
                errors.len() > errors_before,
                selector,
                "invalid label selector",
            );
        }
    }
}

impl Roles {
    fn validate_rule(&self, rule: PolicyRule<'_>, errors: &mut Errors) {
        let urls = rule.non_resource_urls();
        if urls.is_empty() {
            errors.required_if(
                rule.api_groups().is_empty(),
                rule.api_groups(),
                "resource rules must supply at least one api group",
            );
            return errors.required_if(
                rule.resources().is_empty(),
                rule.resources(),
                "resource rules must supply at least one resource",
            );
        }
        errors.invalid_if(
            self.namespaced,
            urls,
            "namespaced rules cannot apply to non-resource URLs",
        );
        let mixed = [rule.api_groups(), rule.resources(), rule.resource_names()]
            .iter()
            .any(|list| !list.is_empty());
        errors.invalid_if(
            mixed,
            urls,
            "rules cannot apply to both regular resources and non-resource URLs",
        );
    }
}

/// The strategy of RoleBindings if `namespaced`, and otherwise of ClusterRoleBindings.
pub(crate) struct RoleBindings {
    pub namespaced: bool,
}

impl Strategy for RoleBindings {
    fn traits(&self) -> Traits {
        TRAITS
    }

    fn default(&self, object: &mut Value, _release: Release) {
        let mut binding = RoleBindingMut::of(object);
        binding.role_ref().api_group().set_if_unset(GROUP);
        for mut subject in binding
            .subjects()
            .iter()
            .filter(|subject| matches!(subject.view().kind().get(), "User" | "Group"))
        {
            subject.api_group().set_if_unset(GROUP);
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let binding = RoleBinding::of(object);
        let role = binding.role_ref();
        errors.one_of(role.api_group(), &[GROUP]);
        errors.one_of(
            role.kind(),
            if self.namespaced {
                &["Role", "ClusterRole"]
            } else {
                &["ClusterRole"]
            },
        );
        errors.required_format(role.name(), names::path_segment);
        for subject in binding.subjects().iter() {
            self.validate_subject(subject, errors);
        }
        let why = if write.release.is_at_least(Minor::V1_37) {
            "field is immutable"
        } else {
            "cannot change roleRef"
        };
        let old = write.old.map(|old| RoleBinding::of(old).role_ref());
        errors.immutable_if(old.is_some_and(|old| !role.same(old)), role, why);
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("Role", "The role that is granted."),
            Column::AGE,
            Column::text("Users", "The users who get it.").wide(),
            Column::text("Groups", "The groups that get it.").wide(),
            Column::text("ServiceAccounts", "The service accounts that get it.").wide(),
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let binding = RoleBinding::of(object);
        let subjects = |kind| {
            let names = binding
                .subjects()
                .iter()
                .filter(|subject| subject.kind() == kind)
                .map(|subject| match kind {
                    "ServiceAccount" => {
                        format!("{}/{}", subject.namespace().get(), subject.name().get())
                    }
                    _ => subject.name().get().to_owned(),
                });
            table::join(names, ", ")
        };
        let role = format!(
            "{}/{}",
            binding.role_ref().kind().get(),
            binding.role_ref().name().get()
        );
        table::row![
            object.name(),
            role,
            table::age(object, now),
            subjects("User"),
            subjects("Group"),
            subjects("ServiceAccount")
        ]
    }
}

impl RoleBindings {
    fn validate_subject(&self, subject: Subject<'_>, errors: &mut Errors) {
        errors.required(subject.name());
        errors.one_of(subject.kind(), &["ServiceAccount", "User", "Group"]);
        match subject.kind().get() {
            "ServiceAccount" => {
                errors.optional_format(subject.name(), names::dns_subdomain);
                errors.one_of(subject.api_group(), &[""]);
                errors.required_if(
                    !self.namespaced && subject.namespace().is_empty(),
                    subject.namespace(),
                    "",
                );
            }
            "User" | "Group" => errors.one_of(subject.api_group(), &[GROUP]),
            _ => {}
        }
    }
}
