//! The strategy of ComponentStatuses. They are computed for each request and never stored, so they
//! need only table columns.

use skeg_object::{Time, Value};
use skeg_schema::api::core::v1::ComponentStatus;

use crate::table::{self, Column, Row};
use crate::{Strategy, Traits};

pub(crate) struct ComponentStatuses;

impl Strategy for ComponentStatuses {
    fn traits(&self) -> Traits {
        Traits {
            deprecation: Some("v1 ComponentStatus is deprecated in v1.19+"),
            ..Traits::DEFAULT
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("Status", "Whether the component is healthy."),
            Column::text("Message", "What it answered."),
            Column::text("Error", "What went wrong."),
        ]
    }

    fn row(&self, object: &Value, _now: Time) -> Row {
        let mut conditions = ComponentStatus::of(object).conditions().iter();
        let Some(health) = conditions.find(|condition| condition.r#type() == "Healthy") else {
            return table::row![object.name(), "Unknown", "", ""];
        };
        let status = if health.status() == "True" {
            "Healthy"
        } else {
            "Unhealthy"
        };
        table::row![
            object.name(),
            status,
            health.message().get(),
            health.error().get()
        ]
    }
}
