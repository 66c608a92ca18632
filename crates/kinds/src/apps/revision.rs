//! The strategy of ControllerRevisions, which hold the rollout history of StatefulSets and
//! DaemonSets.

use skeg_object::{Errors, GroupName, Time, Value, split_api_version};
use skeg_schema::View;
use skeg_schema::api::apps::v1::ControllerRevision;

use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Strategy, Write};

pub(crate) struct ControllerRevisions;

impl Strategy for ControllerRevisions {
    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let revision = ControllerRevision::of(object);
        errors.non_negative(revision.revision());
        match write.old {
            None if !revision.data().is_set() => {
                errors.push(revision.data().required("data is mandatory"))
            }
            None => {
                let is_object = revision.data().get().as_map().is_some();
                errors.required_if(
                    !is_object,
                    revision.data(),
                    "data must be a valid JSON object",
                );
            }
            Some(old) => errors.immutable(revision.data(), ControllerRevision::of(old).data()),
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("Controller", "The object whose history this is part of."),
            Column::text("Revision", "Its place in that history."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let revision = ControllerRevision::of(object);
        let owner = revision
            .metadata()
            .owner_references()
            .iter()
            .find(|owner| owner.controller().get());
        let controller = owner.map(|owner| {
            let kind = GroupName::new(
                split_api_version(owner.api_version().get()).0,
                owner.kind().get(),
            );
            format!("{}/{}", kind.to_string().to_lowercase(), owner.name().get())
        });
        table::row![
            object.name(),
            table::or_none(controller.unwrap_or_default()),
            revision.revision().get(),
            table::age(object, now),
        ]
    }
}
