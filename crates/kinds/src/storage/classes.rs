//! The strategies of StorageClasses and VolumeAttributesClasses.

use std::collections::{BTreeMap, BTreeSet};

use skeg_object::{Errors, Time, Value, Warning, names};
use skeg_release::{Minor, Release};
use skeg_schema::api::core::v1::TopologySelectorTerm;
use skeg_schema::api::storage::v1::{StorageClass, StorageClassMut, VolumeAttributesClass};
use skeg_schema::{Dict, List, Text, View};

use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write, selectors};

const MAX_PARAMETERS: usize = 512;

/// Whether a StorageClass is marked as the default for PVCs that name no class.
pub fn is_default_class(class: &Value) -> bool {
    [
        "storageclass.kubernetes.io/is-default-class",
        "storageclass.beta.kubernetes.io/is-default-class",
    ]
    .iter()
    .any(|key| class.annotation(key) == Some("true"))
}

pub(crate) struct StorageClasses;

impl Strategy for StorageClasses {
    fn traits(&self) -> Traits {
        Traits {
            returns_deleted: true,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        let mut class = StorageClassMut::of(object);
        class.reclaim_policy().set_if_unset("Delete");
        class.volume_binding_mode().set_if_unset("Immediate");
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let class = StorageClass::of(object);
        validate_driver(class.provisioner(), class.parameters(), errors);
        if !class.reclaim_policy().is_empty() {
            errors.one_of(class.reclaim_policy(), &["Delete", "Retain"]);
        }
        errors.one_of(
            class.volume_binding_mode(),
            &["Immediate", "WaitForFirstConsumer"],
        );
        validate_topologies(class.allowed_topologies(), errors);
        if let Some(old) = write.old.map(StorageClass::of) {
            if write.release.is_at_least(Minor::V1_36) {
                errors.immutable(class.parameters(), old.parameters());
                errors.immutable(class.provisioner(), old.provisioner());
                errors.immutable(class.reclaim_policy(), old.reclaim_policy());
            } else {
                forbid_change(class.parameters(), old.parameters(), errors);
                forbid_change(class.provisioner(), old.provisioner(), errors);
                forbid_change(class.reclaim_policy(), old.reclaim_policy(), errors);
            }
            errors.immutable(class.volume_binding_mode(), old.volume_binding_mode());
        }
    }

    fn warn(&self, object: &Value, _write: &Write<'_>, warnings: &mut Vec<Warning>) {
        let terms = StorageClass::of(object).allowed_topologies();
        for key in terms
            .iter()
            .flat_map(|term| term.match_label_expressions())
            .map(|expression| expression.key())
        {
            selectors::warn_about_node_label(key.get(), || key.path(), warnings);
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("Provisioner", "What makes the volumes."),
            Column::text(
                "ReclaimPolicy",
                "What becomes of a volume once its claim is gone.",
            ),
            Column::text("VolumeBindingMode", "When a claim is bound."),
            Column::text("AllowVolumeExpansion", "Whether volumes can grow."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let class = StorageClass::of(object);
        table::row![
            format!(
                "{}{}",
                object.name(),
                if is_default_class(object) {
                    " (default)"
                } else {
                    ""
                }
            ),
            class.provisioner().get(),
            class.reclaim_policy().get(),
            class.volume_binding_mode().get(),
            class.allow_volume_expansion().get(),
            table::age(object, now),
        ]
    }
}

pub(crate) struct VolumeAttributesClasses;

impl Strategy for VolumeAttributesClasses {
    fn traits(&self) -> Traits {
        Traits {
            returns_deleted: true,
            ..Traits::DEFAULT
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let class = VolumeAttributesClass::of(object);
        validate_driver(class.driver_name(), class.parameters(), errors);
        errors.required_if(
            class.parameters().is_empty(),
            class.parameters(),
            "must contain at least one key/value pair",
        );
        if let Some(old) = write.old.map(VolumeAttributesClass::of) {
            forbid_change(class.driver_name(), old.driver_name(), errors);
            forbid_change(class.parameters(), old.parameters(), errors);
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("DriverName", "The CSI driver that the attributes are for."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        table::row![
            object.name(),
            VolumeAttributesClass::of(object).driver_name().get(),
            table::age(object, now)
        ]
    }
}

fn forbid_change<'a, V: View<'a>>(field: V, old: V, errors: &mut Errors) {
    if !field.same(old) {
        errors.push(
            field
                .forbidden(format!("updates to {} are forbidden.", field.path()))
                .immutable(),
        );
    }
}

fn validate_driver(name: Text<'_>, parameters: Dict<'_, Text<'_>>, errors: &mut Errors) {
    if errors.required(name) {
        let lowercase = name.get().to_lowercase();
        if let Err(why) = names::qualified_name(&lowercase) {
            errors.push(name.path().invalid(lowercase, why));
        }
    }
    if parameters.len() > MAX_PARAMETERS {
        let why = format!("may not have more than {MAX_PARAMETERS} entries");
        return errors.push(parameters.path().error(skeg_object::Problem::TooLong, why));
    }
    errors.malformed_if(
        parameters.contains_key(""),
        parameters,
        "field can not be empty.",
    );
    super::validate_size(parameters, errors);
}

fn validate_topologies(terms: List<'_, TopologySelectorTerm<'_>>, errors: &mut Errors) {
    // The set starts with the empty term, so that such a term is reported as a duplicate.
    let mut seen = BTreeSet::from([BTreeMap::new()]);
    for expressions in terms
        .iter()
        .map(TopologySelectorTerm::match_label_expressions)
    {
        errors.unique(expressions.iter().map(|expression| expression.key()));
        let mut meaning = BTreeMap::new();
        for expression in expressions {
            errors.format(expression.key(), names::qualified_name);
            errors.required(expression.values());
            errors.unique(expression.values());
            meaning.insert(
                expression.key().get(),
                expression.values().strs().collect::<BTreeSet<_>>(),
            );
        }
        if !seen.insert(meaning) {
            errors.push(expressions.path().duplicate(""));
        }
    }
}
