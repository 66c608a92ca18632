//! The `scale` subresource: an object's replica count, read and written as a `Scale`.

use skeg_kinds::{Rules, ScalePaths, Write};
use skeg_object::selector::LabelSelector;
use skeg_object::{GroupName, Status, Value, value};
use skeg_patch::ScaleOwnership;
use skeg_schema::api::autoscaling::v1::Scale;
use skeg_schema::api::meta::v1::ObjectMeta;

use crate::{Call, Result};

/// Stands in for `spec.replicas` when the object has none, so that a patch that leaves the count
/// alone does not set it to 0.
const NO_COUNT: i64 = i32::MIN as i64;

impl Call<'_> {
    pub(crate) fn is_scale(&self) -> bool {
        self.subresource() == "scale"
    }

    /// Where the kind keeps its replica counts and selector. It fails with a 501 if the kind has no
    /// such paths.
    fn scale_paths(&self) -> Result<ScalePaths> {
        self.resource()
            .rules()?
            .strategy
            .scale()
            .ok_or_else(|| self.not_implemented())
    }

    /// The object's `Scale`. It fails if the object has no replica count.
    pub(crate) fn scale_of(&self, object: &Value) -> Result<Value> {
        let desired = self.scale_paths()?.desired;
        if object.at(&desired).is_none() {
            return Err(Status::internal(format_args!(
                "the spec replicas field \".{}\" does not exist",
                desired.join(".")
            )));
        }
        self.build_scale(object)
    }

    /// The `Scale` that a write starts from. Its managed fields say who owns the replica count.
    pub(super) fn owned_scale(&self, object: &Value) -> Result<Value> {
        let mut scale = self.build_scale(object)?;
        if object.at(self.scale_paths()?.desired).is_none() {
            scale.entry("spec").set("replicas", NO_COUNT);
        }
        self.with_scale_ownership(object, |ownership| {
            ownership.copy_to_scale(object, &mut scale)
        })?;
        Ok(scale)
    }

    /// Gives `work` the path of the replica count in this version, and in each other version that a
    /// field manager of `object` has used. A CRD can put the count elsewhere in each version.
    fn with_scale_ownership(
        &self,
        object: &Value,
        work: impl FnOnce(ScaleOwnership<'_>),
    ) -> Result<()> {
        let managers = ObjectMeta::of(&object["metadata"]).managed_fields().iter();
        let versions = managers.map(|entry| entry.api_version().get());
        let paths: Vec<_> = versions
            .filter(|version| *version != self.resource().api_version)
            .filter_map(|version| {
                let paths = self.resource().rules_in(version)?.strategy.scale()?;
                Some((version, paths.desired.join(".")))
            })
            .collect();
        let elsewhere: Vec<_> = paths
            .iter()
            .map(|(version, path)| (*version, path.as_str()))
            .collect();
        work(ScaleOwnership {
            replicas: &self.scale_paths()?.desired.join("."),
            elsewhere: &elsewhere,
        });
        Ok(())
    }

    /// Builds the `Scale` from the object's replica counts and selector.
    fn build_scale(&self, object: &Value) -> Result<Value> {
        let ScalePaths {
            desired,
            actual,
            selector,
        } = self.scale_paths()?;
        let selector = match object.at(&selector).filter(|_| !selector.is_empty()) {
            Some(labels @ Value::Map(_)) => {
                let is_structured = labels.entries().any(|(_, value)| value.as_str().is_none());
                let selector = if is_structured {
                    labels.clone()
                } else {
                    value!({"matchLabels": labels})
                };
                LabelSelector::from_value(&selector)
                    .map_err(Status::bad_request)?
                    .to_string()
                    .into()
            }
            text => Value::from(text),
        };
        let identity = [
            "name",
            "namespace",
            "uid",
            "resourceVersion",
            "creationTimestamp",
        ];
        let metadata: skeg_object::Map = object["metadata"]
            .entries()
            .filter(|(key, _)| identity.contains(key))
            .collect();
        let mut scale = value!({
            "apiVersion": "autoscaling/v1",
            "kind": "Scale",
            "metadata": metadata,
            "spec": {"replicas": (object.at(&desired))},
            "status": {"replicas": (object.at(&actual)), "selector": selector},
        });
        Scale::schema()
            .conform(&mut scale)
            .map_err(Status::internal)?;
        Ok(scale)
    }

    /// Returns `object` with the replica count, its owners and the resourceVersion from `scale`.
    pub(super) fn rescaled(&self, object: &Value, scale: &Value) -> Result<Value> {
        let desired = self.scale_paths()?.desired;
        let replicas = Scale::of(scale).spec().replicas().get();
        if replicas == NO_COUNT && object.at(&desired).is_none() {
            return Err(Status::bad_request(format_args!(
                "the spec replicas field \".{}\" cannot be empty",
                desired.join(".")
            )));
        }
        if !self.resource().is_custom() {
            let strategy = skeg_kinds::strategy("autoscaling/v1", "Scale");
            let rules = Rules {
                release: self.release(),
                schema: Scale::schema(),
                strategy,
                namespaced: true,
                has_status: false,
            };
            let refusal = |errors| {
                Status::invalid(GroupName::new("autoscaling", "Scale"), self.name(), errors)
            };
            rules
                .enforce(&mut scale.clone(), &Write::create(self.release()))
                .map_err(refusal)?;
        }
        let mut rescaled = object.clone();
        let mut count = &mut rescaled;
        for key in &desired {
            count = count.entry(key);
        }
        *count = replicas.into();
        rescaled
            .entry("metadata")
            .set("resourceVersion", scale.resource_version());
        self.with_scale_ownership(object, |ownership| {
            ownership.copy_to_parent(scale, &mut rescaled)
        })?;
        Ok(rescaled)
    }
}
