//! Keeps the default FlowSchemas and PriorityLevelConfigurations, unless users have taken them
//! over.
//!
//! The annotation `apf.kubernetes.io/autoupdate-spec` says who owns a suggested object's spec. This
//! mirrors upstream's APF bootstrap ensurer.

use skeg_kinds::flowcontrol::mandatory_objects;
use skeg_object::formats::parse_bool;
use skeg_object::{Value, value};
use skeg_registry::{DeleteOptions, Registry, Result};
use skeg_schema::api::meta::v1::PartialObjectMetadata;

use super::objects::{API_VERSION, FLOW_SCHEMAS, PRIORITY_LEVELS, stored};
use super::suggested;

const AUTO_UPDATE: &str = "apf.kubernetes.io/autoupdate-spec";

/// An object that every cluster has.
struct DefaultObject {
    kind: &'static str,
    name: &'static str,
    spec: Value,
    is_mandatory: bool,
}

fn default_objects() -> impl Iterator<Item = DefaultObject> {
    let mandatory = mandatory_objects().map(|(kind, name, spec)| DefaultObject {
        kind,
        name,
        spec,
        is_mandatory: true,
    });
    let suggested = |kind| {
        move |(name, spec)| DefaultObject {
            kind,
            name,
            spec,
            is_mandatory: false,
        }
    };
    mandatory
        .chain(suggested::priority_levels().map(suggested("PriorityLevelConfiguration")))
        .chain(suggested::flow_schemas().map(suggested("FlowSchema")))
}

impl DefaultObject {
    fn is(&self, object: &Value) -> bool {
        object.kind() == self.kind && object.name() == self.name
    }

    /// The object as it should be, given the `current` one.
    fn desired(self, current: Option<&Value>) -> Value {
        let Self { kind, name, .. } = self;
        let mut object = match current {
            Some(current) => current.clone(),
            None => value!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}}),
        };
        // Without a valid annotation, an object whose spec was ever changed belongs to its user.
        let is_untouched = current.is_none_or(|current| {
            PartialObjectMetadata::of(current)
                .metadata()
                .generation()
                .get()
                == 1
        });
        let is_auto_updated = self.is_mandatory || auto_update(&object).unwrap_or(is_untouched);
        if auto_update(&object) != Some(is_auto_updated) {
            let annotations = object.entry("metadata").entry("annotations");
            annotations.set(AUTO_UPDATE, is_auto_updated.to_string());
        }
        // Validation keeps the spec of a mandatory object as it must be, but for what users may
        // tune.
        if current.is_none() || (is_auto_updated && !self.is_mandatory) {
            object.set("spec", self.spec);
        }
        object
    }
}

/// The default objects to write: those that are missing, and those that differ from what their
/// annotation asks for.
pub(crate) fn repairs(registry: &Registry) -> Result<Vec<Value>> {
    let mut objects = stored(registry, FLOW_SCHEMAS)?;
    objects.extend(stored(registry, PRIORITY_LEVELS)?);
    let mut repairs = Vec::new();
    for default in default_objects() {
        let current = objects.iter().find(|object| default.is(object));
        let desired = default.desired(current);
        if current != Some(&desired) {
            repairs.push(desired);
        }
    }
    Ok(repairs)
}

/// Writes the repairs, and deletes the objects that claim to be defaults and are not, such as those
/// of another Kubernetes version.
pub(super) async fn restore(registry: &Registry) -> Result<()> {
    registry.bypass_bootstrap(repairs(registry)?).await?;
    let defaults: Vec<_> = default_objects().collect();
    for plural in [FLOW_SCHEMAS, PRIORITY_LEVELS] {
        for object in stored(registry, plural)? {
            let is_default = defaults.iter().any(|default| default.is(&object));
            if !is_default && auto_update(&object) == Some(true) {
                let options = DeleteOptions {
                    resource_version: Some(object.resource_version().into()),
                    ..Default::default()
                };
                let call = registry.system(API_VERSION, plural, "", object.name())?;
                call.delete(&options).await?;
            }
        }
    }
    Ok(())
}

fn auto_update(object: &Value) -> Option<bool> {
    parse_bool(object.annotation(AUTO_UPDATE)?)
}
