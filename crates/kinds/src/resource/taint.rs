//! Device taints and tolerations, and the strategy of DeviceTaintRules, which taint devices without
//! their driver's help.

use skeg_object::{Errors, Time, Value, names};
use skeg_release::{Minor, Release};
use skeg_schema::View;
use skeg_schema::api::resource::v1::{
    DeviceTaint, DeviceTaintRule, DeviceTaintRuleMut, DeviceToleration,
};
use skeg_schema::api::resource::v1alpha3::DeviceTaintSelector;

use super::{validate_driver, validate_pool, validate_selectors};
use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Ownable, Strategy, Traits, Write, conditions, metadata, wording};

fn effects(release: Release) -> &'static [&'static str] {
    if release.is_at_least(Minor::V1_35) {
        &["NoExecute", "NoSchedule", "None"]
    } else {
        &["NoExecute", "NoSchedule"]
    }
}

/// Validates a taint. An effect that the `old` taint has is accepted, since a later release may
/// have stored it.
pub(super) fn validate<'a>(
    taint: DeviceTaint<'a>,
    old: Option<DeviceTaint<'a>>,
    release: Release,
    errors: &mut Errors,
) {
    errors.format(taint.key(), names::qualified_name);
    errors.format(taint.value(), wording::label_value);
    if !old.is_some_and(|old| old.effect().same(taint.effect())) {
        errors.required_one_of(taint.effect(), effects(release));
    }
}

pub(super) fn validate_toleration(
    toleration: DeviceToleration<'_>,
    release: Release,
    errors: &mut Errors,
) {
    let value = toleration.value();
    errors.optional_format(toleration.key(), names::qualified_name);
    match toleration.operator().get() {
        "Exists" => errors.invalid_if(value.is_set(), value, "must be empty for operator `Exists`"),
        "Equal" => errors.format(value, wording::label_value),
        _ => errors.push(toleration.operator().not_supported(&["Equal", "Exists"])),
    }
    errors.optional_one_of(toleration.effect(), effects(release));
}

pub(crate) struct DeviceTaintRules {
    /// Whether this is an alpha or beta version, which have laxer updates and fuller deletes.
    pub is_prerelease: bool,
}

impl Strategy for DeviceTaintRules {
    fn traits(&self) -> Traits {
        Traits {
            generation: true,
            unconditional_update: self.is_prerelease,
            returns_deleted: self.is_prerelease,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        let mut rule = DeviceTaintRuleMut::of(object);
        rule.spec().taint().time_added().set_if_unset(Time::now());
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        let Some(old) = write.old else { return };
        if write.is_status() {
            return metadata::reset_for_status(object, old);
        }
        // `tolerationSeconds` count from `timeAdded`, so a new effect starts the clock again.
        let old = DeviceTaintRule::of(old).spec().taint();
        let taint = DeviceTaintRule::of(object).spec().taint();
        if write.release.is_at_least(Minor::V1_36)
            && !taint.effect().same(old.effect())
            && taint.time_added().same(old.time_added())
        {
            let mut rule = DeviceTaintRuleMut::of(object);
            rule.spec().taint().time_added().set(Time::now());
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let rule = DeviceTaintRule::of(object);
        let release = write.release;
        if write.is_status() {
            errors.max_items(rule.status().conditions(), 8);
            return conditions::validate(rule.status().conditions(), release, errors);
        }
        // This version's view has the two fields that only 1.34 knows.
        let selector: DeviceTaintSelector<'_> = rule.spec().device_selector().cast();
        errors.optional_format(selector.device_class_name(), names::dns_subdomain);
        validate_selectors(selector.selectors(), release, errors);
        if selector.driver().is_set() {
            validate_driver(selector.driver(), release, errors);
        }
        if selector.pool().is_set() {
            validate_pool(selector.pool(), errors);
        }
        errors.optional_format(selector.device(), names::dns_label);
        let old = write.old.map(|old| DeviceTaintRule::of(old).spec().taint());
        validate(rule.spec().taint(), old, release, errors);
    }

    fn ownable(&self, subresource: &str) -> Option<Ownable> {
        (subresource == "status").then_some(Ownable::AllBut(&["metadata", "spec"]))
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("Key", "The taint's key."),
            Column::text("Value", "The taint's value."),
            Column::text("Effect", "What it does to claims that do not tolerate it."),
            Column::text("TimeAdded", "The time since it took effect."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let taint = DeviceTaintRule::of(object).spec().taint();
        table::row![
            object.name(),
            taint.key().get(),
            taint.value().get(),
            taint.effect().get(),
            table::since(taint.time_added().opt(), now),
            table::age(object, now),
        ]
    }
}
