//! The strategy of DeviceClasses.

use skeg_object::{Errors, Time, Value};
use skeg_release::Feature;
use skeg_schema::api::resource::v1::DeviceClass;

use super::{MAX_ITEMS, validate_config, validate_selectors};
use crate::check::Check;
use crate::gates::Gate;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write};

/// The field that is dropped because the feature gate `DRAExtendedResource` is off.
const DRA_EXTENDED_RESOURCE: Gate =
    Gate(Feature::DRAExtendedResource, &["spec.extendedResourceName"]);

pub(crate) struct DeviceClasses;

impl Strategy for DeviceClasses {
    fn traits(&self) -> Traits {
        Traits {
            generation: true,
            returns_deleted: true,
            ..Traits::DEFAULT
        }
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        DRA_EXTENDED_RESOURCE.drop_disabled_fields(object, write.old, write.release);
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let spec = DeviceClass::of(object).spec();
        validate_selectors(spec.selectors(), write.release, errors);
        errors.max_items(spec.config(), MAX_ITEMS);
        for config in spec.config().iter() {
            validate_config(config.opaque(), errors);
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::NAME, Column::AGE]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        table::row![object.name(), table::age(object, now)]
    }
}
