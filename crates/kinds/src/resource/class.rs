//! DeviceClasses.

use skeg_object::{Errors, Time, Value};
use skeg_schema::api::resource::v1::{DeviceClass, DeviceClassMut};

use super::{MAX_ITEMS, validate_config, validate_selectors};
use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write};

pub(crate) struct Classes;

impl Strategy for Classes {
    fn traits(&self) -> Traits {
        Traits { generation: true, returns_deleted: true, ..Traits::USUAL }
    }

    /// Extended resources are behind a feature gate.
    fn prepare(&self, object: &mut Value, _write: &Write<'_>) {
        DeviceClassMut::of(object).spec().extended_resource_name().clear();
    }

    fn validate(&self, object: &Value, _write: &Write<'_>, errors: &mut Errors) {
        let spec = DeviceClass::of(object).spec();
        validate_selectors(spec.selectors(), errors);
        errors.max_items(spec.config(), MAX_ITEMS);
        spec.config().iter().for_each(|config| validate_config(config.opaque(), errors));
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::NAME, Column::AGE]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        table::row![object.name(), table::age(object, now)]
    }
}
