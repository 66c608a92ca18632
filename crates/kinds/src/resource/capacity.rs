//! Validates the request policy of a device's capacity, which says what amounts the claims that
//! share the device can take.

use std::collections::HashSet;

use skeg_object::{Errors, Quantity};
use skeg_release::{Feature, Minor, Release};
use skeg_schema::api::resource::v1::{CapacityRequestPolicy, Device};
use skeg_schema::{Amount, View};

use crate::check::Check;

const MAX_VALID_VALUES: usize = 10;
const RANGE_NEEDS_IT: &str = "required when validRange is defined";

pub(super) fn validate(device: Device<'_>, release: Release, errors: &mut Errors) {
    let allows_fractions = release.is_enabled(Feature::DRAFractionalCapacityRange);
    for (_, capacity) in device.capacity().iter() {
        let policy = capacity.request_policy();
        let total = capacity.value().get();
        if !device.allow_multiple_allocations().get() {
            errors.forbidden(policy, "allowMultipleAllocations must be true");
            continue;
        }
        let has_values = !policy.valid_values().is_empty();
        let has_range = policy.valid_range().is_set();
        let default = policy.default();
        if has_values && has_range {
            errors.push(policy.forbidden(
                "exactly one policy can be specified, cannot specify \"validValues\" and \
                 \"validRange\" at the same time",
            ));
        } else if has_values {
            if errors.required_because(default, "required when validValues is defined") {
                validate_values(policy, total, allows_fractions, errors);
            }
        } else if has_range && errors.required_because(default, RANGE_NEEDS_IT) {
            validate_range(policy, total, release, errors);
        }
    }
}

fn validate_values(
    policy: CapacityRequestPolicy<'_>,
    total: Quantity,
    allows_fractions: bool,
    errors: &mut Errors,
) {
    let values = policy.valid_values();
    errors.max_items(values, MAX_VALID_VALUES);
    for (previous, value) in values.iter().zip(values.iter().skip(1)) {
        let why = "values must be sorted in ascending order";
        errors.invalid_if(previous.get() > value.get(), value, why);
    }
    let mut seen = HashSet::new();
    for value in values {
        let amount = value.get();
        if amount > total {
            errors.push(value.invalid(format!("option is larger than capacity value: {total}")));
        }
        let key = if allows_fractions {
            amount.nanos()
        } else {
            amount.units().into()
        };
        if !seen.insert(key) {
            errors.push(value.duplicate());
        }
    }
    let default = policy.default().get();
    if !values.iter().any(|value| value.get() == default) {
        let why = "default value is not valid according to the requestPolicy";
        errors.push(values.path().invalid(default, why));
    }
}

fn validate_range(
    policy: CapacityRequestPolicy<'_>,
    total: Quantity,
    release: Release,
    errors: &mut Errors,
) {
    let allows_fractions = release.is_enabled(Feature::DRAFractionalCapacityRange);
    let range = policy.valid_range();
    if !errors.required_because(range.min(), RANGE_NEEDS_IT) {
        return;
    }
    let min = range.min().get();
    let default = policy.default().get();
    // Upstream names `default` as if it were a field of the range.
    let mut refuse = |field: &str, value: Quantity, why: String| {
        errors.push(range.path().child(field).invalid(value, why));
    };
    if min > total {
        refuse(
            "min",
            min,
            format!("min is larger than capacity value: {total}"),
        );
    }
    if default < min {
        let field = if release.is_at_least(Minor::V1_37) {
            "default"
        } else {
            "min"
        };
        refuse(field, default, format!("default is less than min: {min}"));
    }
    if let Some(max) = range.max().opt() {
        if min > max {
            refuse("max", min, format!("min is larger than max: {max}"));
        }
        if max > total {
            refuse(
                "max",
                max,
                format!("max is larger than capacity value: {total}"),
            );
        }
        if default > max {
            refuse(
                "default",
                default,
                format!("default is more than max: {max}"),
            );
        }
    }
    let amounts = [
        ("default", Some(default)),
        ("min", Some(min)),
        ("max", range.max().opt()),
        ("step", range.step().opt()),
    ];
    let mut is_representable = true;
    for (field, amount) in amounts {
        if let Some(amount) = amount
            && allows_fractions
            && amount != amount.round_to_millis()
        {
            refuse(
                field,
                amount,
                "value cannot be represented as a milli value".to_owned(),
            );
            is_representable = false;
        }
    }
    if is_representable && range.step().is_set() {
        let on_steps = [policy.default(), range.max()];
        validate_step(range.step(), min, on_steps, total, allows_fractions, errors);
    }
}

/// Checks that one step fits in the capacity, and that steps from `min` reach each of `on_steps`.
fn validate_step(
    field: Amount<'_>,
    min: Quantity,
    on_steps: [Amount<'_>; 2],
    total: Quantity,
    allows_fractions: bool,
    errors: &mut Errors,
) {
    let step = field.get();
    if step.is_negative() || step.is_zero() {
        return errors.push(field.invalid("must be greater than zero"));
    }
    let second = min + step;
    if second > total {
        let why = format!("one step {second} is larger than capacity value: {total}");
        errors.push(field.invalid(why));
    }
    // Without the gate, fractions are rounded up to whole numbers.
    let number = |amount: Quantity| {
        if allows_fractions {
            amount.nanos()
        } else {
            amount.units().into()
        }
    };
    for value in on_steps.into_iter().filter_map(Amount::opt) {
        let distance = number(value).saturating_sub(number(min));
        if distance.checked_rem(number(step)) != Some(0) {
            let why = format!("value is not a multiple of a given step ({step}) from ({min})");
            errors.push(field.path().invalid(value, why));
        }
    }
}
