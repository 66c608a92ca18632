//! The strategy of Scale, the kind that every `scale` subresource reads and writes.

use skeg_object::{Errors, Time, Value};
use skeg_schema::api::autoscaling::v1::Scale;

use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Strategy, Write};

pub(crate) struct Scales;

impl Strategy for Scales {
    fn validate(&self, object: &Value, _write: &Write<'_>, errors: &mut Errors) {
        errors.non_negative(Scale::of(object).spec().replicas());
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::text("Name", "The name of the object that is scaled."),
            Column::integer("Desired", "How many replicas are wanted."),
            Column::integer("Available", "How many replicas there are."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let scale = Scale::of(object);
        table::row![
            object.name(),
            scale.spec().replicas().get(),
            scale.status().replicas().get(),
            table::age(object, now)
        ]
    }
}
