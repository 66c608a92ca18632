//! `resource.k8s.io/v1beta1`, whose shape differs from that of later versions in two places: a
//! request has the fields of `exactly` itself, and a device has its fields under `basic`.

use skeg_object::{Errors, FieldError, Problem, Str, Time, Value, Warning};
use skeg_release::{Minor, Release};
use skeg_schema::api::resource::v1::{ExactDeviceRequestMut, ResourceClaimMut};

use super::{allocation, requests};
use crate::table::{Column, Row};
use crate::{Ownable, Strategy, Traits, Write, declarative};

pub(crate) const API_VERSION: &str = "resource.k8s.io/v1beta1";

/// Gives an object of this group the shape that it has in `api_version`.
pub(crate) fn convert(mut object: Value, api_version: &str) -> Value {
    if api_version == API_VERSION {
        lower(&mut object);
    } else if object.api_version() == API_VERSION {
        lift(&mut object);
    }
    object
}

/// Changes v1beta1's shape to v1's.
fn lift(object: &mut Value) {
    for request in requests_of(object) {
        // v1beta1 always has this field, and leaves it empty beside `firstAvailable`.
        if request["deviceClassName"] == "" {
            request.remove("deviceClassName");
        }
        nest(request, "exactly", &["name", "firstAvailable"]);
    }
    for device in devices_of(object) {
        flatten(device, "basic");
    }
}

/// Changes v1's shape to v1beta1's.
fn lower(object: &mut Value) {
    for request in requests_of(object) {
        flatten(request, "exactly");
    }
    for device in devices_of(object) {
        nest(device, "basic", &["name"]);
        device.entry("basic").make_map();
    }
}

/// Moves all fields but those in `staying` into the field `key`, if there are any.
fn nest(parent: &mut Value, key: &str, staying: &[&str]) {
    let mut child = Value::Null;
    parent.make_map().retain(|name, value| {
        let stays = staying.contains(&name);
        if !stays && !value.is_null() {
            child.set(name, value.take());
        }
        stays
    });
    if !child.is_null() {
        parent.set(key, child);
    }
}

/// Replaces the field `key` with its own fields.
fn flatten(parent: &mut Value, key: &str) {
    let child = parent.remove(key).unwrap_or(Value::Null);
    for (name, value) in child.entries() {
        parent.set(name, value);
    }
}

fn requests_of(object: &mut Value) -> &mut [Value] {
    match object.kind() {
        "ResourceClaim" => items_at(object, &["spec", "devices", "requests"]),
        "ResourceClaimTemplate" => items_at(object, &["spec", "spec", "devices", "requests"]),
        _ => &mut [],
    }
}

fn devices_of(object: &mut Value) -> &mut [Value] {
    match object.kind() {
        "ResourceSlice" => items_at(object, &["spec", "devices"]),
        _ => &mut [],
    }
}

fn items_at<'a>(object: &'a mut Value, keys: &[&str]) -> &'a mut [Value] {
    let list = keys
        .iter()
        .try_fold(object, |value, key| value.get_mut(key));
    list.and_then(Value::as_list_mut)
        .map(Vec::as_mut_slice)
        .unwrap_or_default()
}

fn lifted(object: &Value) -> Value {
    let mut object = object.clone();
    lift(&mut object);
    object
}

/// Whether upstream's declarative validation reports an error, which it does at v1beta1's path.
fn is_declarative(error: &FieldError) -> bool {
    let field = error.field();
    let last = field.rsplit('.').next().unwrap_or_default();
    match last {
        "allocationMode" | "effect" | "operator" => !field.contains(".nodeSelector."),
        "key" => field.contains(".tolerations["),
        "selectors" | "bindingConditions" | "bindingFailureConditions" => {
            error.problem == Problem::TooMany
        }
        _ => field.contains(".consumesCounters") || error.detail.starts_with("must specify "),
    }
}

/// Changes a path in v1's shape to the same one in v1beta1's.
fn lowered_path(path: &str) -> String {
    if path.starts_with("spec.devices[") {
        path.replacen("].", "].basic.", 1)
    } else {
        path.replacen("].exactly.", "].", 1)
    }
}

/// The strategy of a kind in v1beta1. It applies v1's strategy to the object in v1's shape, so its
/// errors have v1's paths, as those of upstream's handwritten validation have.
pub(crate) struct Reshaped(pub &'static dyn Strategy);

impl Strategy for Reshaped {
    fn traits(&self) -> Traits {
        self.0.traits()
    }

    fn default(&self, object: &mut Value, release: Release) {
        if object.kind() == "ResourceSlice" {
            lift(object);
            self.0.default(object, release);
            return lower(object);
        }
        for request in requests_of(object) {
            // A request that names no class is one with `firstAvailable`, and gets no count.
            if !request["deviceClassName"].text().is_empty() {
                requests::default_exact(ExactDeviceRequestMut::of(request));
            }
            for choice in items_at(request, &["firstAvailable"]) {
                requests::default_exact(ExactDeviceRequestMut::of(choice));
            }
        }
        if object.kind() == "ResourceClaim" {
            allocation::default(ResourceClaimMut::of(object).status());
        }
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        let old = write.old.map(lifted);
        let old = old.as_ref();
        lift(object);
        self.0.prepare(object, &Write { old, ..*write });
        lower(object);
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let old = write.old.map(lifted);
        let old = old.as_ref();
        self.0
            .validate(&lifted(object), &Write { old, ..*write }, errors);
        if declarative::decides(write.release) {
            for error in errors.iter_mut().filter(|error| is_declarative(error)) {
                error.path = lowered_path(error.field()).into();
            }
        }
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        self.0.warn(object, write, warnings);
    }

    fn ownable_in(&self, subresource: &str, release: Release) -> Option<Ownable> {
        self.0.ownable_in(subresource, release)
    }

    fn selectable<'a>(&'a self, field: &'a str) -> Option<&'a str> {
        self.0.selectable(field)
    }

    fn selectable_since(&self, field: &str) -> Minor {
        self.0.selectable_since(field)
    }

    fn fields(&self, object: &Value) -> Vec<(Str, Str)> {
        self.0.fields(object)
    }

    fn columns(&self) -> Vec<Column> {
        self.0.columns()
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        self.0.row(object, now)
    }
}
