//! Validates a pod's spec, like upstream's `ValidatePodSpec`, by calling the modules beside this
//! one. It also holds the rules for annotations, DNS and resource claims.

use std::collections::HashSet;

use skeg_object::{Errors, Path, Value, json, names};
use skeg_release::{Feature, Release};
use skeg_schema::api::core::v1::{Pod, PodSpec};
use skeg_schema::{Dict, Text, View};

use super::{
    MIRROR_ANNOTATION, all_containers, containers, groups, is_mirror, restarts, scheduling,
    security, volumes,
};
use crate::check::Check;
use crate::metadata::validate_labels;
use crate::{Settings, Write, net};

pub(super) const DEADLINES: std::ops::RangeInclusive<i64> = 1..=i32::MAX as i64;

/// What the validation of a spec depends on, like upstream's `PodValidationOptions`.
#[derive(Clone, Copy)]
pub(super) struct Options {
    pub(super) release: Release,
    pub(super) settings: Settings,
    /// Whether the spec is a Pod's, and not a template's.
    pub(super) is_pod: bool,
    /// Whether the stored object has an `seLinuxChangePolicy`, which allows any value in an update.
    pub(super) has_stored_change_policy: bool,
}

impl Options {
    pub(super) fn for_pod(write: &Write<'_>) -> Self {
        Self {
            is_pod: true,
            ..Self::for_template(write)
        }
    }

    pub(super) fn for_template(write: &Write<'_>) -> Self {
        Self {
            release: write.release,
            settings: write.settings,
            is_pod: false,
            has_stored_change_policy: write.old.is_some_and(has_change_policy),
        }
    }
}

/// Looks in each place where a kind may have its pod spec.
fn has_change_policy(object: &Value) -> bool {
    let spec = &object["spec"];
    let pod_specs = [
        spec,
        &object["template"]["spec"],
        &spec["template"]["spec"],
        &spec["jobTemplate"]["spec"]["template"]["spec"],
    ];
    pod_specs.into_iter().any(|spec| {
        PodSpec::of(spec)
            .security_context()
            .se_linux_change_policy()
            .is_set()
    })
}

/// Validates a Pod: the rules of every spec, and those that do not apply to templates.
pub(super) fn validate_pod(pod: Pod<'_>, options: Options, errors: &mut Errors) {
    let metadata = pod.metadata();
    let spec = pod.spec();
    validate_annotations(metadata.annotations(), spec, options.release, errors);
    validate_generated_claims(pod, errors);
    validate(spec, options, errors);
    if !spec.service_account_name().is_set() {
        for source in spec
            .volumes()
            .iter()
            .flat_map(|volume| volume.projected().sources())
        {
            errors.forbidden(
                source.service_account_token(),
                "must not be specified when serviceAccountName is not set",
            );
        }
    }
    if is_mirror(pod) && !spec.resource_claims().is_empty() {
        errors.push(Path::from("[]").forbidden("static pods do not support resource claims"));
    }
    for image in all_containers(spec).map(|container| container.image()) {
        errors.invalid_if(
            image.get().trim() != image.get(),
            image,
            "must not have leading or trailing whitespace",
        );
    }
    for port in spec
        .containers()
        .iter()
        .flat_map(|container| container.ports())
        .filter(|_| spec.host_network().get())
    {
        let is_unmapped = !port.host_port().is_set() && port.container_port().is_set();
        errors.invalid_if(
            is_unmapped,
            port.host_port(),
            containers::HOST_PORT_MISMATCH,
        );
    }
}

/// Validates the names of the PVCs that ephemeral volumes will get, which are `POD-VOLUME`.
fn validate_generated_claims(pod: Pod<'_>, errors: &mut Errors) {
    let Some(name) = pod.metadata().name().opt() else {
        return;
    };
    let volumes = pod.spec().volumes();
    let mut generated = HashSet::new();
    for volume in volumes
        .iter()
        .filter(|volume| volume.ephemeral().is_set() && volume.name().is_set())
    {
        let claim = format!("{name}-{}", volume.name().get());
        if let Err(why) = names::dns_subdomain(&claim) {
            errors.push(volume.name().invalid(format!("PVC name {claim:?}: {why}")));
        }
        generated.insert(claim);
    }
    for claim in volumes
        .iter()
        .map(|volume| volume.persistent_volume_claim().claim_name())
    {
        errors.invalid_if(
            generated.contains(claim.get()),
            claim,
            "must not reference a PVC that gets created for an ephemeral volume",
        );
    }
}

/// The rules that apply only when a Pod is created.
pub(super) fn validate_new(pod: Pod<'_>, errors: &mut Errors) {
    let spec = pod.spec();
    errors.forbidden(
        spec.ephemeral_containers(),
        "cannot be set on create; use the ephemeralcontainers subresource instead",
    );
    if !spec.scheduling_gates().is_empty() {
        errors.forbidden(
            spec.node_name(),
            "cannot be set until all schedulingGates have been cleared",
        );
    }
    security::validate_against_annotations(pod.metadata().annotations(), spec, errors);
}

pub(super) fn validate_annotations(
    annotations: Dict<'_, Text<'_>>,
    spec: PodSpec<'_>,
    release: Release,
    errors: &mut Errors,
) {
    for (key, value) in annotations.iter() {
        match key {
            MIRROR_ANNOTATION => errors.invalid_if(
                !spec.node_name().is_set(),
                value,
                "must set spec.nodeName if mirror pod annotation is set",
            ),
            "controller.kubernetes.io/pod-deletion-cost"
                if release.is_enabled(Feature::PodDeletionCost) =>
            {
                let text = value.get();
                let valid = text.parse::<i32>().is_ok()
                    && !text.starts_with('+')
                    && (text == "0" || !text.starts_with('0'));
                errors.ratcheted("deletion cost", |errors| {
                    errors.invalid_if(!valid, value, "must be a 32bit integer")
                });
            }
            "scheduler.alpha.kubernetes.io/tolerations" if !value.is_empty() => {
                let is_list =
                    json::parse(value.get().as_bytes()).is_ok_and(|list| list.as_list().is_some());
                if !is_list {
                    errors.push(
                        annotations
                            .path()
                            .invalid(key, "must be a JSON list of tolerations"),
                    );
                }
            }
            _ => security::validate_annotation(key, annotations, spec, errors),
        }
    }
}

/// Validates the spec of a Pod or of a pod template.
pub(super) fn validate(spec: PodSpec<'_>, options: Options, errors: &mut Errors) {
    let release = options.release;
    let volumes = volumes::validate(spec.volumes(), options, errors);
    validate_claims(spec, errors);
    containers::validate(spec, &volumes, release, errors);
    security::validate(spec, options, errors);
    scheduling::validate(spec, release, errors);
    validate_dns(spec, release, errors);
    validate_hostname_override(spec, errors);
    restarts::validate(spec, release, errors);
    groups::validate(spec, errors);
    errors.one_of(spec.restart_policy(), &["Always", "OnFailure", "Never"]);
    validate_labels(spec.node_selector(), errors);
    for name in [
        spec.service_account_name(),
        spec.node_name(),
        spec.priority_class_name(),
        spec.runtime_class_name(),
    ] {
        errors.optional_format(name, names::dns_subdomain);
    }
    errors.optional_format(spec.hostname(), names::dns_label);
    errors.optional_format(spec.subdomain(), names::dns_label);
    errors.optional_within(spec.active_deadline_seconds(), DEADLINES);
    for gate in spec.readiness_gates() {
        errors.format(gate.condition_type(), names::qualified_name);
    }
    for alias in spec.host_aliases() {
        errors.format(alias.ip(), net::ip_rule(release));
        for name in alias.hostnames().iter() {
            errors.format(name, names::dns_subdomain);
        }
    }
    if spec.preemption_policy().is_set() {
        errors.required_one_of(spec.preemption_policy(), &["PreemptLowerPriority", "Never"]);
    }
    super::validate_overhead(spec.overhead(), errors);
    match spec.os().name().get() {
        _ if !spec.os().is_set() => {}
        "" => errors.push(spec.os().name().required("")),
        "linux" | "windows" => {}
        other => errors.push(spec.os().path().not_supported(other, &["linux", "windows"])),
    }
}

fn validate_claims(spec: PodSpec<'_>, errors: &mut Errors) {
    let claims = spec.resource_claims();
    errors.unique(
        claims
            .iter()
            .map(|claim| claim.name())
            .filter(|name| names::dns_label(name.get()).is_ok()),
    );
    for claim in claims {
        errors.required_format(claim.name(), names::dns_label);
        let existing = claim.resource_claim_name();
        let template = claim.resource_claim_template_name();
        let why = if existing.is_set() {
            "at most one of `resourceClaimName` or `resourceClaimTemplateName` may be specified"
        } else {
            "must specify one of: `resourceClaimName`, `resourceClaimTemplateName`"
        };
        errors.invalid_if(existing.is_set() == template.is_set(), claim, why);
        errors.optional_format(existing, names::dns_subdomain);
        errors.optional_format(template, names::dns_subdomain);
    }
}

fn validate_hostname_override(spec: PodSpec<'_>, errors: &mut Errors) {
    let Some(hostname) = spec.hostname_override().present() else {
        return;
    };
    errors.max_length(hostname, 64);
    errors.format(hostname, names::dns_subdomain);
    errors.forbidden_if(
        spec.set_hostname_as_fqdn().get(),
        hostname,
        "may not be specified when setHostnameAsFQDN is true",
    );
    errors.forbidden_if(
        spec.host_network().get(),
        hostname,
        "may not be specified when hostNetwork is true",
    );
}

fn validate_dns(spec: PodSpec<'_>, release: Release, errors: &mut Errors) {
    errors.one_of(
        spec.dns_policy(),
        &["ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"],
    );
    let config = spec.dns_config();
    let servers = config.nameservers();
    let searches = config.searches();
    if spec.dns_policy() == "None" && servers.is_empty() {
        if errors.required_because(config, "must provide `dnsConfig` when `dnsPolicy` is None") {
            errors.push(
                servers
                    .required("must provide at least one DNS nameserver when `dnsPolicy` is None"),
            );
        }
        return;
    }
    errors.invalid_if(
        servers.len() > 3,
        servers,
        "must not have more than 3 nameservers",
    );
    for server in servers.iter() {
        errors.format(server, net::ip_rule(release));
    }
    let length: usize = searches.strs().map(|search| search.len() + 1).sum();
    errors.invalid_if(
        searches.len() > 32,
        searches,
        "must not have more than 32 search paths",
    );
    let why = "must not have more than 2048 characters (including spaces) in the search list";
    errors.invalid_if(length > 2049, searches, why);
    for search in searches.iter().filter(|search| *search != ".") {
        errors.format(search, |search| {
            // A label may have underscores inside it and at its start.
            let name = search.strip_suffix('.').unwrap_or(search);
            let labels = name
                .split('.')
                .map(|label| label.strip_prefix('_').unwrap_or(label).replace('_', "-"));
            names::dns_subdomain(&labels.collect::<Vec<_>>().join("."))
        });
    }
    for option in config.options() {
        errors.required_if(option.name().is_empty(), option, "must not be empty");
    }
}
