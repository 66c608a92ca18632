//! The strategy of PodTemplates. The rules of the template itself are in [`super::pod`].

use skeg_object::{Errors, Time, Value, Warning};
use skeg_release::Release;
use skeg_schema::api::core::v1::{PodTemplate, PodTemplateMut};

use super::pod;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write, selectors, workload};

pub(crate) struct PodTemplates;

impl Strategy for PodTemplates {
    fn traits(&self) -> Traits {
        Traits {
            returns_deleted: true,
            ..workload::TRAITS
        }
    }

    fn default(&self, object: &mut Value, release: Release) {
        pod::default_template(PodTemplateMut::of(object).template(), release);
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        pod::prepare_template(object, write, &["template"]);
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        pod::validate_template(PodTemplate::of(object).template(), write, errors);
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        if workload::is_new_generation(object, write) {
            pod::warn_about_template(PodTemplate::of(object).template(), warnings);
        }
    }

    fn columns(&self) -> Vec<Column> {
        let mut columns = vec![Column::NAME];
        for column in pod::container_columns() {
            // Other kinds show these only with `-o wide`.
            columns.push(Column {
                priority: 0,
                ..column
            });
        }
        columns.push(Column::text("Pod Labels", "The labels that the pods get."));
        columns
    }

    fn row(&self, object: &Value, _now: Time) -> Row {
        let template = PodTemplate::of(object).template();
        table::row![
            object.name(),
            pod::container_names(template.spec()),
            pod::images(template.spec()),
            selectors::describe_labels(template.metadata().labels()),
        ]
    }
}
