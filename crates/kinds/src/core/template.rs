//! PodTemplates.

use skeg_object::{Errors, Time, Value};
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

    fn default(&self, object: &mut Value) {
        pod::default_template(PodTemplateMut::of(object).template());
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        pod::prepare_template(object, write, &["template"]);
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        pod::validate_template(PodTemplate::of(object).template(), write, errors);
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<String>) {
        if workload::is_new_generation(object, write) {
            pod::warn_of_template(PodTemplate::of(object).template(), warnings);
        }
    }

    fn columns(&self) -> Vec<Column> {
        let [containers, images] = pod::container_columns().map(|column| Column {
            priority: 0,
            ..column
        });
        vec![
            Column::NAME,
            containers,
            images,
            Column::text("Pod Labels", "The labels that the pods get."),
        ]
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
