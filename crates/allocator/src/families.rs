//! Defaults and validates a Service's `ipFamilyPolicy` and `ipFamilies` against the cluster's IP
//! families, like upstream's `initIPFamilyFields`.

use skeg_kinds::core::service::{Family, is_external_name, is_headless, validate_addresses};
use skeg_kinds::net::parse_ip;
use skeg_object::{Errors, Value};
use skeg_schema::api::core::v1::{ServiceSpec, ServiceSpecMut};
use skeg_schema::{List, Text, View};

const SINGLE: &str = "SingleStack";
const PREFER_DUAL: &str = "PreferDualStack";
const REQUIRE_DUAL: &str = "RequireDualStack";

/// Fills in `ipFamilyPolicy` and `ipFamilies`, or returns the validation errors. `cluster_families`
/// holds the cluster's IP families, the primary one first.
pub(super) fn init_ip_family_fields(
    mut spec: ServiceSpecMut<'_>,
    old: Option<ServiceSpec<'_>>,
    cluster_families: &[Family],
) -> Result<(), Errors> {
    if is_external_name(spec.view()) || old.is_some_and(|old| stays_as_it_is(spec.view(), old)) {
        return Ok(());
    }
    // A headless Service without a selector is only a DNS name, so it may have any IP family.
    let is_only_a_name = spec.view().cluster_ip() == "None" && spec.view().selector().is_empty();
    let usual = if is_only_a_name { REQUIRE_DUAL } else { SINGLE };
    spec.ip_family_policy().set_if_unset(
        old.and_then(|old| old.ip_family_policy().opt())
            .unwrap_or(usual),
    );
    check(spec.view(), validate_addresses)?;

    let is_single = spec.view().ip_family_policy() == SINGLE;
    if let Some(old) = old.filter(|_| is_single) {
        drop_second_address(&mut spec, old);
    }
    check(spec.view(), |spec, errors| {
        validate_policy(spec, old, cluster_families, errors)
    })?;

    let mut families: Vec<_> = spec
        .view()
        .ip_families()
        .strs()
        .filter_map(Family::named)
        .collect();
    families.extend(addresses_without_family(spec.view()).map(|(_, family)| family));
    if !is_only_a_name {
        check(spec.view(), |spec, errors| {
            validate_offered(spec, cluster_families, errors)
        })?;
    }
    if families.is_empty() {
        families.extend(cluster_families.first());
    }
    // Add the second family if the policy is dual-stack and the Service can have both.
    if let (&[only], false, true) = (
        &families[..],
        is_single,
        is_only_a_name || cluster_families.len() > 1,
    ) {
        families.push(only.other());
    }
    spec.ip_families()
        .set(families.into_iter().map(Family::name).collect::<Value>());
    Ok(())
}

/// Runs validation `rules`, and prefixes the paths of their errors with `spec`. The prefix is
/// missing because the view of a mutable spec starts its paths there.
fn check(
    spec: ServiceSpec<'_>,
    rules: impl FnOnce(ServiceSpec<'_>, &mut Errors),
) -> Result<(), Errors> {
    let mut errors = Errors::new();
    rules(spec, &mut errors);
    for error in errors.iter_mut() {
        error.path = format!("spec.{}", error.path).into();
    }
    if errors.is_empty() {
        Ok(())
    } else {
        Err(errors)
    }
}

/// Whether an update leaves a `PreferDualStack` Service's families alone. Such a Service does not
/// gain or lose a family only because the cluster has.
fn stays_as_it_is(spec: ServiceSpec<'_>, old: ServiceSpec<'_>) -> bool {
    [spec, old]
        .iter()
        .all(|spec| spec.ip_family_policy() == PREFER_DUAL)
        && spec.r#type().same(old.r#type())
        && spec.cluster_ips().same(old.cluster_ips())
        && spec.ip_families().same(old.ip_families())
}

/// Drops the secondary cluster IP and family when an update switches to `SingleStack` without
/// touching them.
fn drop_second_address(spec: &mut ServiceSpecMut<'_>, old: ServiceSpec<'_>) {
    if old.cluster_ips().len() > 1 && spec.view().cluster_ips().same(old.cluster_ips()) {
        spec.cluster_ips().edit().truncate(1);
    }
    if old.ip_families().len() > 1 && spec.view().ip_families().same(old.ip_families()) {
        spec.ip_families().edit().truncate(1);
    }
}

/// Returns the cluster IPs that have no entry in `ipFamilies` yet, each with its family.
fn addresses_without_family(spec: ServiceSpec<'_>) -> impl Iterator<Item = (Text<'_>, Family)> {
    let addresses = spec
        .cluster_ips()
        .iter()
        .skip(spec.ip_families().len())
        .filter(move |_| !is_headless(spec));
    addresses.filter_map(|address| Some((address, Family::of(parse_ip(address.get())?))))
}

/// Checks that the number of cluster IPs and families fits `ipFamilyPolicy`, and that the cluster
/// has the family of each new address.
fn validate_policy(
    spec: ServiceSpec<'_>,
    old: Option<ServiceSpec<'_>>,
    cluster_families: &[Family],
    errors: &mut Errors,
) {
    let policy = spec.ip_family_policy();
    let lists = [
        (
            spec.cluster_ips(),
            old.map(|old| old.cluster_ips()),
            "cluster IP",
            "cluster IPs",
        ),
        (
            spec.ip_families(),
            old.map(|old| old.ip_families()),
            "IP family",
            "IP families",
        ),
    ];
    for (list, stored, one, several) in lists {
        if policy == SINGLE && list.len() == 2 {
            let rule = format!(
                "must be 'RequireDualStack' or 'PreferDualStack' when multiple {several} are \
                 specified"
            );
            errors.push(policy.invalid(rule));
        }
        if policy != SINGLE && list.len() == 1 && stored.map(List::len) == Some(2) {
            errors.push(policy.invalid(format!(
                "must be 'SingleStack' to release the secondary {one}"
            )));
        }
    }
    for (address, family) in
        addresses_without_family(spec).filter(|(_, family)| !cluster_families.contains(family))
    {
        errors.push(address.invalid(format!(
            "{} is not configured on this cluster",
            family.name()
        )));
    }
}

/// Checks that the cluster has the IP families that the Service requires.
fn validate_offered(spec: ServiceSpec<'_>, cluster_families: &[Family], errors: &mut Errors) {
    if spec.ip_family_policy() == REQUIRE_DUAL && cluster_families.len() < 2 {
        errors.push(
            spec.ip_family_policy()
                .invalid("this cluster is not configured for dual-stack services"),
        );
    }
    let missing = spec
        .ip_families()
        .iter()
        .filter(|name| !cluster_families.iter().any(|family| *name == family.name()));
    errors.extend(missing.map(|name| name.invalid("not configured on this cluster")));
}
