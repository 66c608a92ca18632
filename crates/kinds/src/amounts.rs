//! Validation of resource names and quantities (a `ResourceList`), and of fields such as
//! `maxUnavailable` that hold a count or a percentage. Pods, quotas and workloads share it.

use skeg_object::{Errors, Quantity, Value, names};
use skeg_schema::{Amount, Dict, IntOrString, Slot, View};

use crate::check::Check;

/// Quantities by resource name, as in `resources.requests`.
pub type ResourceList<'a> = Dict<'a, Amount<'a>>;

pub(crate) const HUGE_PAGES: &str = "hugepages-";

const COMPUTE: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
/// The resources whose quota is a number of objects, and so must be an integer.
const OBJECT_COUNTS: [&str; 9] = [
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

/// Rounds each quantity up to a thousandth, as upstream's `SetDefaults_ResourceList` does.
pub(crate) fn round(list: Slot<'_, Dict<'static, Amount<'static>>>) {
    // Only a fraction, an exponent or the suffixes `u` and `n` can be finer than that. Looking for
    // them first leaves a list that is shared with an earlier version uncopied.
    let may_be_finer = |amount: &Value| amount.text().contains(['.', 'e', 'E', 'u', 'n']);
    if !list
        .view()
        .as_slice()
        .iter()
        .any(|(_, amount)| may_be_finer(amount))
    {
        return;
    }
    for (_, amount) in list.iter() {
        let Ok(exact) = amount.text().parse::<Quantity>() else {
            continue;
        };
        let rounded = exact.round_to_millis();
        if rounded != exact {
            *amount = rounded.into();
        }
    }
}

/// Whether Kubernetes itself defines the resource: it has no domain, or one under `kubernetes.io`.
pub(crate) fn is_native(name: &str) -> bool {
    !name.contains('/') || name.contains("kubernetes.io/")
}

/// Whether this is an extended resource, which a device plugin or an operator adds, such as
/// `example.com/gpu`.
pub fn is_extended(name: &str) -> bool {
    !is_native(name)
        && !name.starts_with("requests.")
        && names::qualified_name(&format!("requests.{name}")).is_ok()
}

/// Whether `name` is one of the resources without a domain that a ResourceQuota can limit.
pub(crate) fn is_standard_for_quota(name: &str) -> bool {
    let requested = name.strip_prefix("requests.").unwrap_or(name);
    OBJECT_COUNTS.contains(&name)
        || name == "requests.storage"
        || requested.starts_with(HUGE_PAGES)
        || COMPUTE.contains(&name.strip_prefix("limits.").unwrap_or(requested))
}

/// The rule for the name of any resource, such as `cpu` or `example.com/gpu`.
pub(crate) fn resource_name(name: &str) -> Result<(), &'static str> {
    names::qualified_name(name)?;
    let is_valid = name.contains('/') || name == "storage" || is_standard_for_quota(name);
    names::ensure(
        is_valid,
        "must be a standard resource type or fully qualified",
    )
}

/// The stricter rule for the name of a resource that a container asks for.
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

/// Validates a `ResourceList`: each name with `rule`, and each quantity.
pub(crate) fn validate_list(list: ResourceList<'_>, rule: names::Rule, errors: &mut Errors) {
    for (name, amount) in list.iter() {
        if let Err(why) = rule(name) {
            errors.push(amount.path().invalid(name, why));
        }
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
    let must_be_integer = OBJECT_COUNTS.contains(&name) || is_extended(name);
    errors.invalid_if(
        must_be_integer && !quantity.is_whole(),
        amount,
        "must be an integer",
    );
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

/// The number in `3`, `"3%"` or `"3"`. Anything else counts as 0.
pub(crate) fn count_or_percentage(value: IntOrString<'_>) -> i64 {
    match value.text() {
        Some(text) => percentage(text).or(text.parse().ok()).unwrap_or(0),
        None => value.int().unwrap_or(0),
    }
}

/// Which way a percentage is rounded.
#[derive(Clone, Copy)]
pub enum Round {
    /// As for a Deployment's `maxUnavailable`.
    Down,
    /// As for its `maxSurge`.
    Up,
}

/// Resolves a number or a percentage of `total`, like upstream's `GetScaledValueFromIntOrPercent`.
/// It is 0 if the field is unset.
pub fn scaled_value(field: IntOrString<'_>, total: i64, round: Round) -> i64 {
    let Some(text) = field.text() else {
        return field.int().unwrap_or(0);
    };
    let percent = text.trim_end_matches('%').parse::<i64>().unwrap_or(0);
    let hundredths = percent.saturating_mul(total);
    match round {
        Round::Down => hundredths / 100,
        Round::Up => hundredths.saturating_add(99) / 100,
    }
}

/// Validates a count or a percentage. If it is `capped`, a percentage may not exceed 100%.
pub(crate) fn validate_int_or_percent(value: IntOrString<'_>, capped: bool, errors: &mut Errors) {
    match value.text().map(percentage) {
        None => errors.non_negative(value.cast()),
        Some(None) => {
            errors.push(value.invalid(
                "a valid percent string must be a numeric string followed by an ending '%'",
            ))
        }
        Some(Some(percent)) => errors.invalid_if(
            capped && percent > 100,
            value,
            "must not be greater than 100%",
        ),
    }
}
