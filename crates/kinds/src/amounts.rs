//! Resource names and amounts, and counts that may be percentages.

use skeg_object::{Errors, Quantity, names};
use skeg_schema::{Amount, Dict, IntOrString, Slot, View};

use crate::check::Check;

/// Amounts by resource name.
pub type ResourceList<'a> = Dict<'a, Amount<'a>>;

pub(crate) const HUGE_PAGES: &str = "hugepages-";

const COMPUTE: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
const COUNTED: [&str; 9] = [
    "pods",
    "resourcequotas",
    "services",
    "replicationcontrollers",
    "secrets",
    "configmaps",
    "persistentvolumeclaims",
    "services.nodeports",
    "services.loadbalancers",
];

/// Rounds each amount up to a thousandth, as upstream does with every list of resources.
pub(crate) fn round(list: Slot<'_, Dict<'static, Amount<'static>>>) {
    for (_, amount) in list.iter() {
        if let Some(exact) = amount
            .text()
            .parse::<Quantity>()
            .ok()
            .filter(|exact| exact.round_to_millis() != *exact)
        {
            *amount = exact.round_to_millis().into();
        }
    }
}

pub(crate) fn is_native(name: &str) -> bool {
    !name.contains('/') || name.contains("kubernetes.io/")
}

/// Whether a resource is one that a device plugin or an operator adds, such as `example.com/gpu`.
pub fn is_extended(name: &str) -> bool {
    !is_native(name)
        && !name.starts_with("requests.")
        && names::qualified_name(&format!("requests.{name}")).is_ok()
}

/// Whether a quota can limit a resource that has no domain.
pub(crate) fn is_standard_for_quota(name: &str) -> bool {
    let requested = name.strip_prefix("requests.").unwrap_or(name);
    COUNTED.contains(&name)
        || name == "requests.storage"
        || requested.starts_with(HUGE_PAGES)
        || COMPUTE.contains(&name.strip_prefix("limits.").unwrap_or(requested))
}

pub(crate) fn resource_name(name: &str) -> Result<(), &'static str> {
    names::qualified_name(name)?;
    let known = name.contains('/') || name == "storage" || is_standard_for_quota(name);
    if known {
        Ok(())
    } else {
        Err("must be a standard resource type or fully qualified")
    }
}

pub(crate) fn container_resource_name(name: &str) -> Result<(), &'static str> {
    resource_name(name)?;
    match name.contains('/') {
        false if !COMPUTE.contains(&name) && !name.starts_with(HUGE_PAGES) => {
            Err("must be a standard resource for containers")
        }
        true if !is_native(name) && !is_extended(name) => {
            Err("doesn't follow extended resource name standard")
        }
        _ => Ok(()),
    }
}

/// Checks each name with `rule`, and each amount.
pub(crate) fn validate_list(list: ResourceList<'_>, rule: names::Rule, errors: &mut Errors) {
    for (name, amount) in list.iter() {
        errors.extend(rule(name).err().map(|why| amount.path().invalid(name, why)));
        validate_amount(name, amount, errors);
    }
}

pub(crate) fn validate_amount(name: &str, amount: Amount<'_>, errors: &mut Errors) {
    let quantity = amount.get();
    errors.invalid_if(
        quantity.is_negative(),
        amount,
        "must be greater than or equal to 0",
    );
    let is_split = !quantity.is_whole() && (COUNTED.contains(&name) || is_extended(name));
    errors.invalid_if(is_split, amount, "must be an integer");
}

pub(crate) fn validate_positive(amount: Amount<'_>, errors: &mut Errors) {
    errors.invalid_if(
        amount.get() <= Quantity::default(),
        amount,
        "must be greater than zero",
    );
}

fn percentage(text: &str) -> Option<i64> {
    let digits = text.strip_suffix('%').filter(|digits| {
        !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit())
    })?;
    Some(digits.parse().unwrap_or(i64::MAX))
}

/// The number in a count or a percentage, or in text that is just a number. Otherwise 0.
pub(crate) fn count_or_percentage(share: IntOrString<'_>) -> i64 {
    share
        .int()
        .or_else(|| {
            share
                .text()
                .and_then(|text| percentage(text).or(text.parse().ok()))
        })
        .unwrap_or(0)
}

/// A count or a percentage, which may exceed 100% unless it is `capped`.
pub(crate) fn validate_share(share: IntOrString<'_>, capped: bool, errors: &mut Errors) {
    match share.text().map(percentage) {
        None => errors.non_negative(share.cast()),
        Some(None) => {
            errors.push(share.invalid(
                "a valid percent string must be a numeric string followed by an ending '%'",
            ))
        }
        Some(Some(percent)) => errors.invalid_if(
            capped && percent > 100,
            share,
            "must not be greater than 100%",
        ),
    }
}
