//! The strategy of LimitRanges. The LimitRanger admission plugin applies them to pods and PVCs.

use skeg_object::{Errors, Quantity, Value, names};
use skeg_release::Release;
use skeg_schema::api::core::v1::{LimitRange, LimitRangeItem, LimitRangeItemMut, LimitRangeMut};
use skeg_schema::{Amount, View};

use crate::amounts::{self, HUGE_PAGES, ResourceList};
use crate::check::Check;
use crate::{Strategy, Traits, Write};

pub(crate) struct LimitRanges;

impl Strategy for LimitRanges {
    fn traits(&self) -> Traits {
        Traits {
            create_on_update: true,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        for item in LimitRangeMut::of(object).spec().limits().iter() {
            default_item(item);
        }
    }

    fn prepare(&self, object: &mut Value, _write: &Write<'_>) {
        // Unlike every other kind, a LimitRange needs no name. It then takes its UID as one.
        let uid = Value::from(object.uid());
        LimitRangeMut::of(object)
            .metadata()
            .name()
            .set_if_unset(uid);
    }

    fn validate(&self, object: &Value, _write: &Write<'_>, errors: &mut Errors) {
        let items = LimitRange::of(object).spec().limits();
        errors.unique(items.iter().map(|item| item.r#type()));
        for item in items.iter() {
            validate_item(item, errors);
        }
    }
}

/// For containers, the default limit falls back to `max`. The default request falls back to the
/// default limit, and then to `min`.
fn default_item(mut item: LimitRangeItemMut<'_>) {
    if item.view().r#type() == "Container" {
        let first_of = |lists: &[ResourceList<'_>]| -> Value {
            let entries = lists.iter().rev().flat_map(|list| list.as_slice()).cloned();
            Value::Map(entries.collect())
        };
        let limits = first_of(&[item.view().default(), item.view().max()]);
        item.default().set(limits);
        let requests = first_of(&[
            item.view().default_request(),
            item.view().default(),
            item.view().min(),
        ]);
        item.default_request().set(requests);
    }
    amounts::round(item.max());
    amounts::round(item.min());
    amounts::round(item.default());
    amounts::round(item.default_request());
    amounts::round(item.max_limit_request_ratio());
}

fn limit_type(kind: &str) -> Result<(), &'static str> {
    names::qualified_name(kind)?;
    let is_valid =
        kind.contains('/') || matches!(kind, "Pod" | "Container" | "PersistentVolumeClaim");
    names::ensure(is_valid, "must be a standard limit type or fully qualified")
}

fn validate_item(item: LimitRangeItem<'_>, errors: &mut Errors) {
    let kind = item.r#type();
    errors.format(kind, limit_type);
    let mut lists = vec![item.max(), item.min(), item.max_limit_request_ratio()];
    if kind == "Pod" {
        for list in [item.default(), item.default_request()] {
            errors.forbidden_if(
                !list.is_empty(),
                list,
                "may not be specified when `type` is 'Pod'",
            );
        }
    } else {
        lists.extend([item.default(), item.default_request()]);
        validate_defaults(item, errors);
    }
    let of_pods = matches!(kind.get(), "Pod" | "Container");
    let rule = if of_pods {
        amounts::container_resource_name
    } else {
        amounts::resource_name
    };
    for (name, amount) in lists.into_iter().flat_map(|list| list.iter()) {
        if let Err(why) = rule(name) {
            errors.push(amount.path().invalid(name, why));
        }
    }
    if kind == "PersistentVolumeClaim"
        && !item.min().contains_key("storage")
        && !item.max().contains_key("storage")
    {
        errors.push(item.path().child("limits").required(
            "either minimum or maximum storage value is required, but neither was provided",
        ));
    }
    for (name, min) in item.min().iter() {
        errors.extend(
            out_of_order(("min", min), ("max", item.max().get(name))).map(|why| min.invalid(why)),
        );
    }
    for (name, ratio) in item.max_limit_request_ratio().iter() {
        errors.invalid_if(
            ratio.get() < Quantity::from(1),
            ratio,
            &format!("ratio {} is less than 1", ratio.get()),
        );
        let min = item.min().get(name);
        let max = item.max().get(name);
        let ratio_value = ratio.get().nanos() as f64;
        let least = min.get().nanos() as f64;
        let most = max.get().nanos() as f64;
        let unreachable = min.is_set() && max.is_set() && ratio_value / 1e9 > most / least;
        let why = format!(
            "ratio {} is greater than max/min = {:.6}",
            ratio.get(),
            most / least
        );
        errors.invalid_if(unreachable, ratio, &why);
    }
}

fn validate_defaults(item: LimitRangeItem<'_>, errors: &mut Errors) {
    for (name, limit) in item.default().iter() {
        let min = item.min().get(name);
        let max = item.max().get(name);
        // Upstream's errors show the bound as the invalid value, not the default.
        if let Some(why) = out_of_order(("min", min), ("default", limit)) {
            errors.push(min.invalid(why).at(limit.path()));
        }
        if let Some(why) = out_of_order(("default", limit), ("max", max)) {
            errors.push(max.invalid(why).at(limit.path()));
        }
    }
    for (name, request) in item.default_request().iter() {
        let limit = item.default().get(name);
        let named = ("default request", request);
        let faults = [
            out_of_order(("min", item.min().get(name)), named),
            out_of_order(named, ("max", item.max().get(name))),
            out_of_order(named, ("default limit", limit)),
        ];
        errors.extend(faults.into_iter().flatten().map(|why| request.invalid(why)));
        let is_exclusive = !amounts::is_native(name) || name.starts_with(HUGE_PAGES);
        if is_exclusive && limit.is_set() && request.get() < limit.get() {
            let why = format!(
                "default value {} must equal to defaultRequest value {} in {name}",
                limit.get(),
                request.get()
            );
            errors.push(request.invalid(why));
        }
    }
}

/// Returns a message if both quantities are set and the first is greater. Each comes with its name
/// for that message.
fn out_of_order(
    (low_name, low): (&str, Amount<'_>),
    (high_name, high): (&str, Amount<'_>),
) -> Option<String> {
    let (low, high) = low.opt().zip(high.opt())?;
    (low > high).then(|| format!("{low_name} value {low} is greater than {high_name} value {high}"))
}
