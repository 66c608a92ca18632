//! LimitRanges.

use skeg_object::{Errors, Quantity, Value, names};
use skeg_schema::api::core::v1::{LimitRange, LimitRangeItem, LimitRangeItemMut, LimitRangeMut};
use skeg_schema::{Amount, View};

use crate::amounts::{self, HUGE_PAGES, ResourceList};
use crate::check::Check;
use crate::{Strategy, Traits, Write};

pub(crate) struct LimitRanges;

impl Strategy for LimitRanges {
    fn traits(&self) -> Traits {
        Traits { create_on_update: true, ..Traits::USUAL }
    }

    fn default(&self, object: &mut Value) {
        LimitRangeMut::of(object).spec().limits().iter().for_each(default_item);
    }

    fn prepare(&self, object: &mut Value, _write: &Write<'_>) {
        // Alone among kinds, it needs no name.
        let uid = Value::from(object.uid());
        LimitRangeMut::of(object).metadata().name().or(uid);
    }

    fn validate(&self, object: &Value, _write: &Write<'_>, errors: &mut Errors) {
        let items = LimitRange::of(object).spec().limits();
        errors.unique(items.iter().map(|item| item.r#type()));
        items.iter().for_each(|item| validate_item(item, errors));
    }
}

/// A container's limit defaults to the maximum, and its request to that limit, or else to the minimum.
fn default_item(mut item: LimitRangeItemMut<'_>) {
    if item.view().r#type() == "Container" {
        let first_of = |lists: &[ResourceList<'_>]| -> Value {
            let entries = lists.iter().rev().flat_map(|list| list.as_slice()).cloned();
            Value::Map(entries.collect())
        };
        let limits = first_of(&[item.view().default(), item.view().max()]);
        item.default().set(limits);
        let requests = first_of(&[item.view().default_request(), item.view().default(), item.view().min()]);
        item.default_request().set(requests);
    }
    amounts::round(item.max());
    amounts::round(item.min());
    amounts::round(item.default());
    amounts::round(item.default_request());
    amounts::round(item.max_limit_request_ratio());
}

fn subject(kind: &str) -> Result<(), &'static str> {
    names::qualified_name(kind)?;
    let known = kind.contains('/') || matches!(kind, "Pod" | "Container" | "PersistentVolumeClaim");
    if known { Ok(()) } else { Err("must be Pod, Container or PersistentVolumeClaim, or have a domain") }
}

fn validate_item(item: LimitRangeItem<'_>, errors: &mut Errors) {
    let kind = item.r#type();
    errors.form(kind, subject);
    let mut lists = vec![item.max(), item.min(), item.max_limit_request_ratio()];
    if kind == "Pod" {
        for list in [item.default(), item.default_request()] {
            errors.forbidden_if(!list.is_empty(), list, "may not be specified when `type` is 'Pod'");
        }
    } else {
        lists.extend([item.default(), item.default_request()]);
        validate_defaults(item, errors);
    }
    let of_pods = matches!(kind.get(), "Pod" | "Container");
    let rule = if of_pods { amounts::container_resource_name } else { amounts::resource_name };
    for (name, amount) in lists.into_iter().flat_map(|list| list.iter()) {
        errors.extend(rule(name).err().map(|why| amount.path().invalid(name, why)));
    }
    if kind == "PersistentVolumeClaim" && !item.min().contains_key("storage") && !item.max().contains_key("storage") {
        errors.push(item.path().child("limits").required("must have a minimum or a maximum for storage"));
    }
    item.min().iter().for_each(|(name, min)| at_most(min, item.max().get(name), errors));
    for (name, ratio) in item.max_limit_request_ratio().iter() {
        errors.invalid_if(ratio.get() < Quantity::from(1), ratio, "must be at least 1");
        let (min, max) = (item.min().get(name), item.max().get(name));
        let [ratio_value, least, most] = [ratio, min, max].map(|amount| amount.get().nanos() as f64);
        let unreachable = min.is_set() && max.is_set() && ratio_value / 1e9 > most / least;
        errors.invalid_if(unreachable, ratio, "must not be greater than max divided by min");
    }
}

fn validate_defaults(item: LimitRangeItem<'_>, errors: &mut Errors) {
    for (name, amount) in item.default().iter().chain(item.default_request().iter()) {
        let min = item.min().get(name);
        errors.extend(
            (min.is_set() && amount.get() < min.get())
                .then(|| amount.invalid(format!("must be at least {}", min.path()))),
        );
        at_most(amount, item.max().get(name), errors);
    }
    for (name, request) in item.default_request().iter() {
        let limit = item.default().get(name);
        at_most(request, limit, errors);
        let is_exclusive = !amounts::is_native(name) || name.starts_with(HUGE_PAGES);
        let why = "must equal the default limit, as this resource cannot be overcommitted";
        errors.invalid_if(is_exclusive && limit.is_set() && request.get() < limit.get(), request, why);
    }
}

fn at_most(amount: Amount<'_>, bound: Amount<'_>, errors: &mut Errors) {
    if bound.is_set() && amount.get() > bound.get() {
        errors.push(amount.invalid(format!("must not be greater than {}", bound.path())));
    }
}
