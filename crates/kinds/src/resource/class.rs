//! The strategy of DeviceClasses.

use skeg_object::{Errors, Time, Value, names};
use skeg_release::{Feature, Minor, Release};
use skeg_schema::api::resource::v1::DeviceClass;
use skeg_schema::{Text, View};

use super::{MAX_ITEMS, validate_config, validate_selectors};
use crate::check::Check;
use crate::gates::Gate;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write, amounts, declarative};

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

    fn traits_in(&self, release: Release) -> Traits {
        if !release.is_at_least(Minor::V1_35) {
            return self.traits();
        }
        Traits {
            name: declarative::long_name,
            checks_generate_name: false,
            ..self.traits()
        }
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        DRA_EXTENDED_RESOURCE.drop_disabled_fields(object, write.old, write.release);
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let release = write.release;
        let spec = DeviceClass::of(object).spec();
        validate_selectors(spec.selectors(), release, errors);
        errors.max_items(spec.config(), MAX_ITEMS);
        for config in spec.config().iter() {
            validate_config(config.opaque(), release, errors);
        }
        if let Some(name) = spec.extended_resource_name().present() {
            validate_extended_resource(name, release, errors);
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::NAME, Column::AGE]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        table::row![object.name(), table::age(object, now)]
    }
}

fn validate_extended_resource(name: Text<'_>, release: Release, errors: &mut Errors) {
    if amounts::is_extended(name.get()) {
        return;
    }
    if !declarative::decides(release) {
        return errors.push(name.invalid("must be a valid extended resource name"));
    }
    errors.format(name, |name| {
        names::ensure(
            name.contains('/'),
            "a name must be a domain-prefixed path, such as 'example.com/my-prop'",
        )?;
        names::ensure(
            !name.contains("kubernetes.io/"),
            r#"must not have "kubernetes.io/" domain"#,
        )?;
        names::ensure(
            !name.starts_with("requests."),
            r#"must not have "requests." prefix"#,
        )?;
        // A quota puts this prefix before the name.
        names::qualified_name(&format!("requests.{name}"))
    });
}
