//! The `resource.k8s.io` group, for dynamic resource allocation (DRA). This file holds the
//! validation that ResourceClaims, DeviceClasses and ResourceSlices share.

mod allocation;
mod claim;
mod class;
mod requests;
mod slice;

pub(crate) use claim::{ResourceClaimTemplates, ResourceClaims};
pub(crate) use class::DeviceClasses;
use skeg_cel::Origin;
use skeg_object::{Errors, FieldError, Path, Value, names};
use skeg_release::Release;
use skeg_schema::api::resource::v1::{DeviceSelector, OpaqueDeviceConfiguration};
use skeg_schema::{List, Raw, Text, View};
pub(crate) use slice::ResourceSlices;

use crate::check::Check;
use crate::core::pod::validate_csi_driver_name as validate_driver;

/// The limit on the length of most lists in the group.
const MAX_ITEMS: usize = 32;
/// The limit, in bytes, on a CEL expression and on a driver's opaque data.
const MAX_SIZE: usize = 10 * 1024;
const MAX_COST: u64 = 1_000_000;

fn validate_selectors(
    selectors: List<'_, DeviceSelector<'_>>,
    release: Release,
    errors: &mut Errors,
) {
    errors.max_items(selectors, MAX_ITEMS);
    for selector in selectors.iter().take(MAX_ITEMS).map(DeviceSelector::cel) {
        if errors.required(selector) {
            validate_expression(selector.expression(), release, errors);
        }
    }
}

fn validate_expression(source: Text<'_>, release: Release, errors: &mut Errors) {
    if source.get().len() > MAX_SIZE {
        return errors.push(source.too_long(MAX_SIZE));
    }
    match skeg_cel::device::compile(source.get(), Origin::New(release)) {
        Ok((_, cost)) => {
            errors.forbidden_if(cost > MAX_COST, source, "too complex, exceeds cost limit")
        }
        Err(why) => errors.ratcheted("selector for gated fields", |errors| {
            errors.push(source.invalid(format!("compilation failed: {why}")))
        }),
    }
}

fn validate_config(opaque: OpaqueDeviceConfiguration<'_>, errors: &mut Errors) {
    if errors.required(opaque) {
        validate_driver(opaque.driver(), errors);
        validate_data(opaque.parameters(), errors);
    }
}

/// Validates opaque data, which must be a JSON object. Only the driver understands its contents.
fn validate_data(data: Raw<'_>, errors: &mut Errors) {
    match data.opt() {
        None => errors.push(data.required("")),
        Some(value) if value.to_string().len() > MAX_SIZE => errors.push(data.too_long(MAX_SIZE)),
        Some(Value::Map(_)) => {}
        Some(_) => errors.push(
            data.path()
                .invalid("<value omitted>", "must be a valid JSON object"),
        ),
    }
}

fn validate_pool(name: Text<'_>, errors: &mut Errors) {
    errors.max_length(name, 253);
    errors.required_format(name, |name| {
        name.split('/').try_for_each(names::dns_subdomain)
    });
}

/// Validates the name of a device's attribute or capacity: a C identifier, after an optional domain
/// and slash.
fn attribute_name_errors(name: &str, path: impl Fn() -> Path) -> impl Iterator<Item = FieldError> {
    let identifier: names::Rule = |text| {
        let valid = !text.starts_with(|c: char| c.is_ascii_digit())
            && text
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if valid {
            Ok(())
        } else {
            Err(
                "a valid C identifier must start with alphabetic character or '_', followed by \
                 letters, digits and '_'",
            )
        }
    };
    let domain: names::Rule = |text| names::dns_subdomain(&text.to_lowercase());
    let parts = match name.split_once('/') {
        None => vec![(name, 32, identifier)],
        // Upstream accepts any name that has several slashes.
        Some((_, rest)) if rest.contains('/') => Vec::new(),
        Some((prefix, rest)) => vec![(prefix, 63, domain), (rest, 32, identifier)],
    };
    parts.into_iter().flat_map(move |(part, max, rule)| {
        let fault = match part {
            "" => Some(path().required("name required")),
            _ => rule(part).err().map(|why| path().invalid(part, why)),
        };
        (part.len() > max)
            .then(|| path().too_long(max))
            .into_iter()
            .chain(fault)
    })
}
