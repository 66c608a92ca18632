//! Warnings about what is valid in a pod or template but deprecated or probably a mistake, like
//! upstream's `GetWarningsForPod`.

use std::collections::HashSet;

use skeg_object::Warning;
use skeg_schema::View;
use skeg_schema::api::core::v1::{Container, PodSpec, PodTemplateSpec, Volume};

use super::security::{
    APPARMOR_ANNOTATION, SECCOMP_ANNOTATION, SECCOMP_POD_ANNOTATION, annotated_profile,
};
use super::{all_containers, projections, scheduling};
use crate::amounts::ResourceList;
use crate::core::claim;
use crate::{net, selectors};

const RETIRED_VOLUMES: [&str; 9] = [
    "photonPersistentDisk",
    "gitRepo",
    "scaleIO",
    "flocker",
    "storageos",
    "quobyte",
    "glusterfs",
    "cephfs",
    "rbd",
];
const RETIRED_ANNOTATIONS: [&str; 3] = [
    "scheduler.alpha.kubernetes.io/critical-pod",
    "security.alpha.kubernetes.io/sysctls",
    "security.alpha.kubernetes.io/unsafe-sysctls",
];

pub(super) fn collect(
    template: PodTemplateSpec<'_>,
    is_template: bool,
    warnings: &mut Vec<Warning>,
) {
    let spec = template.spec();
    warn_about_annotations(template, is_template, warnings);
    warn_about_placement(spec, warnings);
    for volume in spec.volumes().iter() {
        warn_about_volume(volume, warnings);
    }
    for container in all_containers(spec) {
        warn_about_container(container, warnings);
    }
    warn_about_ports(spec, warnings);
    warn_about_bytes(spec.overhead(), warnings);

    let mut seen = HashSet::new();
    for secret in spec.image_pull_secrets().iter().map(|secret| secret.name()) {
        if secret.is_empty() || !seen.insert(secret.get()) {
            let detail = format!("the name {:?} is empty or repeated", secret.get());
            warnings.push(secret.path().warning(detail));
        }
    }
    seen.clear();
    for address in spec.host_aliases().iter().map(|alias| alias.ip()) {
        if !seen.insert(address.get()) {
            let detail = format!("duplicate ip {:?}", address.get());
            warnings.push(address.path().warning(detail));
        }
        net::warn_if_ambiguous(address, warnings);
    }
    for server in spec.dns_config().nameservers().iter() {
        net::warn_if_ambiguous(server, warnings);
    }
    let grace = spec.termination_grace_period_seconds();
    if grace.get() < 0 {
        let detail = "must be >= 0; a negative value counts as 1";
        warnings.push(grace.path().warning(detail));
    }
}

fn warn_about_annotations(
    template: PodTemplateSpec<'_>,
    is_template: bool,
    warnings: &mut Vec<Warning>,
) {
    let spec = template.spec();
    let context = |name: &str| {
        all_containers(spec)
            .find(|container| container.name() == name)
            .map(|container| container.security_context())
    };
    let pod_context = spec.security_context();
    for (key, value) in template.metadata().annotations().iter() {
        let advice = if RETIRED_ANNOTATIONS.contains(&key) {
            "no longer has any effect"
        } else if (key == SECCOMP_POD_ANNOTATION && !pod_context.seccomp_profile().is_set())
            || key
                .strip_prefix(SECCOMP_ANNOTATION)
                .and_then(context)
                .is_some_and(|context| !context.seccomp_profile().is_set())
        {
            "no longer has any effect; use the \"seccompProfile\" field instead"
        } else if let Some(context) = key.strip_prefix(APPARMOR_ANNOTATION).and_then(context)
            && (!is_template || !context.app_armor_profile().is_set())
            && annotated_profile(value.get())
                .as_ref()
                .is_none_or(|profile| pod_context.app_armor_profile().value() != Some(profile))
        {
            "is deprecated; use the \"appArmorProfile\" field instead"
        } else {
            continue;
        };
        warnings.push(value.path().warning(advice));
    }
}

fn warn_about_placement(spec: PodSpec<'_>, warnings: &mut Vec<Warning>) {
    for (key, value) in spec.node_selector().iter() {
        selectors::warn_about_node_label(key, || value.path(), warnings);
    }
    let nodes = spec.affinity().node_affinity();
    let preferred = nodes
        .preferred_during_scheduling_ignored_during_execution()
        .iter()
        .map(|term| term.preference());
    for term in nodes
        .required_during_scheduling_ignored_during_execution()
        .node_selector_terms()
        .iter()
        .chain(preferred)
    {
        selectors::warn_about_node_term(term, warnings);
    }
    let spread = spec.topology_spread_constraints();
    for constraint in spread.iter() {
        selectors::warn_about_node_label(
            constraint.topology_key().get(),
            || constraint.topology_key().path(),
            warnings,
        )
    }
    let terms = scheduling::pod_affinities(spec)
        .into_iter()
        .flat_map(scheduling::terms)
        .map(|term| term.label_selector());
    for selector in terms
        .chain(spread.iter().map(|constraint| constraint.label_selector()))
        .filter(|selector| !selector.is_set())
    {
        let detail = "a null labelSelector results in matching no pod";
        warnings.push(selector.path().warning(detail));
    }
}

fn warn_about_volume(volume: Volume<'_>, warnings: &mut Vec<Warning>) {
    for source in RETIRED_VOLUMES.iter().filter(|source| {
        volume
            .value()
            .is_some_and(|volume| volume.get(source).is_some())
    }) {
        let detail = "this kind of volume is deprecated, and kubelets no longer mount it";
        warnings.push(volume.path().child(source).warning(detail));
    }
    claim::warn_about_spec(volume.ephemeral().volume_claim_template().spec(), warnings);

    let mut files: Vec<_> = volume
        .config_map()
        .items()
        .iter()
        .chain(volume.secret().items())
        .map(|item| item.path())
        .collect();
    files.extend(volume.downward_api().items().iter().map(|item| item.path()));
    for source in volume.projected().sources() {
        let is_empty = source
            .value()
            .is_none_or(|source| source.entries().next().is_none());
        if is_empty {
            warnings.push(source.path().warning("has no source"));
        }
        files.extend(
            source
                .config_map()
                .items()
                .iter()
                .chain(source.secret().items())
                .map(|item| item.path()),
        );
        files.extend(
            source
                .downward_api()
                .items()
                .iter()
                .map(|item| item.path())
                .chain(source.service_account_token().path().present()),
        );
        files.extend(projections::paths(source));
    }
    let steps = |path: &'_ str| -> Vec<String> {
        path.trim_end_matches('/')
            .split('/')
            .map(str::to_owned)
            .collect()
    };
    files.sort_by_cached_key(|file| steps(file.get()));
    for pair in files
        .windows(2)
        .filter(|pair| steps(pair[1].get()).starts_with(&steps(pair[0].get())))
    {
        let detail = format!("overlaps with {:?}", pair[0].get());
        warnings.push(pair[1].path().warning(detail));
    }
}

fn warn_about_bytes(list: ResourceList<'_>, warnings: &mut Vec<Warning>) {
    for name in ["memory", "ephemeral-storage"] {
        claim::warn_if_fractional(list.get(name), warnings);
    }
}

fn warn_about_container(container: Container<'_>, warnings: &mut Vec<Warning>) {
    warn_about_bytes(container.resources().limits(), warnings);
    warn_about_bytes(container.resources().requests(), warnings);
    let mut seen = HashSet::new();
    for variable in container
        .env()
        .iter()
        .filter(|variable| !seen.insert(variable.name().get()))
    {
        let name = variable.name().get();
        // Redefining a variable in terms of its earlier value, as in `$(PATH):/bin`, is deliberate.
        let value = variable.value().get();
        let itself = format!("$({name})");
        if value == itself || !value.contains(&itself) {
            let detail = format!(
                "hides previous definition of {name:?}, which may be dropped when using apply"
            );
            warnings.push(variable.path().warning(detail));
        }
    }
}

fn warn_about_ports(spec: PodSpec<'_>, warnings: &mut Vec<Warning>) {
    let mut bindings = std::collections::HashMap::<_, Vec<(&str, i64)>>::new();
    let mut names = HashSet::new();
    for port in all_containers(spec).flat_map(|container| container.ports()) {
        let address = port.host_ip().get();
        let number = port.host_port().get();
        let others = bindings
            .entry((port.container_port().get(), port.protocol().get()))
            .or_default();
        let overlaps = |&(other_address, other): &(&str, i64)| {
            (other == number
                && (other_address == address
                    || (number != 0 && other_address.is_empty() != address.is_empty())))
                || (number == 0) != (other == 0)
        };
        let remark = if !address.is_empty() && number == 0 {
            Some("has a hostIP, but no hostPort")
        } else if others.iter().rev().take(16).any(overlaps) {
            Some("duplicates or overlaps an earlier port definition")
        } else {
            port.name()
                .opt()
                .filter(|name| !names.insert(*name))
                .map(|_| "has the name of an earlier port, which services and probes will use")
        };
        others.push((address, number));
        if let Some(remark) = remark {
            warnings.push(port.path().warning(remark));
        }
    }
}
