//! Defaults for pods and pod templates, like upstream's `SetDefaults_Pod` and
//! `SetDefaults_PodSpec`.

use skeg_object::{Value, value};
use skeg_release::{Feature, Release};
use skeg_schema::View;
use skeg_schema::api::core::v1::{
    ContainerMut, ContainerStatusMut, DownwardAPIVolumeFileMut, HTTPGetActionMut, PodSpecMut,
    PodStatusMut, ProbeMut, ResourceRequirementsMut, VolumeMut, VolumeSourceMut,
};

use super::pod_level;
use crate::amounts::round;

const FILE_MODE: i64 = 0o644;

/// Applies the defaults of a Pod's spec. Templates get only [`default_spec`], so that a later release can
/// change the others without restarting every workload.
pub(super) fn default_pod_spec(mut spec: PodSpecMut<'_>, release: Release) {
    let on_host_network = spec.view().host_network().get();
    let complete = |mut container: ContainerMut<'_>| {
        default_requests_to_limits(container.resources());
        for mut port in container.ports().iter().filter(|_| on_host_network) {
            let number = port.view().container_port().get();
            port.host_port().set_if_unset(number);
        }
    };
    for container in spec.containers().iter() {
        complete(container);
    }
    for container in spec.init_containers().iter() {
        complete(container);
    }
    pod_level::default_on_decoding(&mut spec, release);
    spec.enable_service_links().set_if_unset(true);
    if spec.view().termination_grace_period_seconds().get() < 0 {
        spec.termination_grace_period_seconds().set(1);
    }
    default_spec(spec, release);
}

pub(super) fn default_status(mut status: PodStatusMut<'_>) {
    round(status.allocated_resources());
    if let Some(resources) = status.resources().existing() {
        round_requirements(resources);
    }
    for container in status.init_container_statuses().iter() {
        round_status(container);
    }
    for container in status.container_statuses().iter() {
        round_status(container);
    }
    for container in status.ephemeral_container_statuses().iter() {
        round_status(container);
    }
    // `podIP` must equal the first of `podIPs`, and wins if they differ.
    let single = status.view().pod_ip();
    let first = status.view().pod_ips().at(0).ip();
    match (single.opt(), first.opt()) {
        (Some(address), first) if first != Some(address) => {
            let addresses = value!([{"ip": address}]);
            status.pod_ips().set(addresses);
        }
        (None, Some(first)) => {
            let address = Value::from(first);
            status.pod_ip().set(address);
        }
        _ => {}
    }
}

fn round_status(mut status: ContainerStatusMut<'_>) {
    round(status.allocated_resources());
    if let Some(resources) = status.resources().existing() {
        round_requirements(resources);
    }
}

fn default_requests_to_limits(mut resources: ResourceRequirementsMut<'_>) {
    let limits = resources.view().limits();
    let requests = resources.view().requests();
    let missing: Vec<_> = limits
        .as_slice()
        .iter()
        .filter(|(name, _)| !requests.contains_key(name))
        .cloned()
        .collect();
    if !missing.is_empty() {
        resources.requests().edit().extend(missing);
    }
}

pub(super) fn default_spec(mut spec: PodSpecMut<'_>, release: Release) {
    spec.dns_policy().set_if_unset("ClusterFirst");
    spec.restart_policy().set_if_unset("Always");
    spec.scheduler_name().set_if_unset("default-scheduler");
    spec.termination_grace_period_seconds().set_if_unset(30);
    spec.security_context().set_if_unset(Value::map());
    if let Some(account) = spec
        .view()
        .service_account_name()
        .opt()
        .or(spec.view().service_account().opt())
        .map(Value::from)
    {
        spec.service_account_name().set(&account);
        spec.service_account().set(account);
    }
    for volume in spec.volumes().iter() {
        default_volume(volume, release);
    }
    for container in spec.init_containers().iter() {
        default_container(container, release);
    }
    for container in spec.containers().iter() {
        default_container(container, release);
    }
    for mut container in spec.ephemeral_containers().iter() {
        default_container(ContainerMut::of(container.raw()), release);
    }
    round(spec.overhead());
    if let Some(resources) = spec.resources().existing() {
        round_requirements(resources);
    }
}

fn round_requirements(mut resources: ResourceRequirementsMut<'_>) {
    round(resources.limits());
    round(resources.requests());
}

fn default_container(mut container: ContainerMut<'_>, release: Release) {
    if !container.view().image_pull_policy().is_set() {
        let policy = pull_policy_for(container.view().image().get());
        container.image_pull_policy().set(policy);
    }
    container
        .termination_message_path()
        .set_if_unset("/dev/termination-log");
    container.termination_message_policy().set_if_unset("File");
    for mut port in container.ports().iter() {
        port.protocol().set_if_unset("TCP");
    }
    for mut variable in container.env().iter() {
        let Some(mut source) = variable.value_from().existing() else {
            continue;
        };
        if let Some(mut field) = source.field_ref().existing() {
            field.api_version().set_if_unset("v1");
        }
        if let Some(mut file) = source.file_key_ref().existing() {
            file.optional().set_if_unset(false);
        }
    }
    round_requirements(container.resources());
    default_probe(container.liveness_probe().existing(), release);
    default_probe(container.readiness_probe().existing(), release);
    default_probe(container.startup_probe().existing(), release);
    if let Some(mut lifecycle) = container.lifecycle().existing() {
        if let Some(mut hook) = lifecycle.post_start().existing() {
            default_http_get(hook.http_get().existing(), release);
        }
        if let Some(mut hook) = lifecycle.pre_stop().existing() {
            default_http_get(hook.http_get().existing(), release);
        }
    }
}

fn pull_policy_for(image: &str) -> &'static str {
    if is_latest(image) {
        "Always"
    } else {
        "IfNotPresent"
    }
}

/// Whether an image reference is well formed, and has the tag `latest` or neither a tag nor a
/// digest.
fn is_latest(image: &str) -> bool {
    let (named, digest) = image
        .split_once('@')
        .map_or((image, None), |(named, digest)| (named, Some(digest)));
    let (name, tag) = named
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .map_or((named, None), |(name, tag)| (name, Some(tag)));
    let is_host = |first: &str| {
        (first.contains(['.', ':'])
            || first == "localhost"
            || first.contains(|c: char| c.is_ascii_uppercase()))
            && first
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || ".-:[]".contains(c))
    };
    let path = name
        .split_once('/')
        .filter(|(first, _)| is_host(first))
        .map_or(name, |(_, path)| path);
    let is_word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator =
        |run: &str| matches!(run, "." | "_" | "__") || run.bytes().all(|byte| byte == b'-');
    let is_component = |part: &str| {
        part.starts_with(is_word)
            && part.ends_with(is_word)
            && part.split(is_word).all(is_separator)
    };
    let well_formed = path.len() <= 255 && path.split('/').all(is_component);
    well_formed && tag.map_or(digest.is_none(), |tag| tag == "latest")
}

fn default_probe(probe: Option<ProbeMut<'_>>, release: Release) {
    let Some(mut probe) = probe else { return };
    probe.timeout_seconds().set_if_unset(1);
    probe.period_seconds().set_if_unset(10);
    probe.success_threshold().set_if_unset(1);
    probe.failure_threshold().set_if_unset(3);
    default_http_get(probe.http_get().existing(), release);
    if let Some(mut grpc) = probe.grpc().existing() {
        grpc.service().set_if_unset("");
    }
}

fn default_http_get(request: Option<HTTPGetActionMut<'_>>, release: Release) {
    let Some(mut request) = request else { return };
    request.path().set_if_unset("/");
    request.scheme().set_if_unset("HTTP");
    if release.is_enabled(Feature::H2CContainerProbe) {
        request.protocol().set_if_unset("HTTP1");
    }
}

fn default_volume(mut volume: VolumeMut<'_>, release: Release) {
    // A volume without a source is an `emptyDir`.
    if volume.raw().entries().all(|(key, _)| key == "name") {
        volume.empty_dir().edit();
    }
    default_volume_source(volume.volume_source());
    let default_file = |mut file: DownwardAPIVolumeFileMut<'_>| {
        if let Some(mut field) = file.field_ref().existing() {
            field.api_version().set_if_unset("v1");
        }
    };
    if release.is_enabled(Feature::ImageVolume)
        && let Some(mut image) = volume.image().existing()
    {
        let policy = pull_policy_for(image.view().reference().get());
        image.pull_policy().set_if_unset(policy);
    }
    if let Some(mut secret) = volume.secret().existing() {
        secret.default_mode().set_if_unset(FILE_MODE);
    }
    if let Some(mut map) = volume.config_map().existing() {
        map.default_mode().set_if_unset(FILE_MODE);
    }
    if let Some(mut downward) = volume.downward_api().existing() {
        downward.default_mode().set_if_unset(FILE_MODE);
        for item in downward.items().iter() {
            default_file(item);
        }
    }
    if let Some(mut projected) = volume.projected().existing() {
        projected.default_mode().set_if_unset(FILE_MODE);
        for mut source in projected.sources().iter() {
            if let Some(mut downward) = source.downward_api().existing() {
                for item in downward.items().iter() {
                    default_file(item);
                }
            }
            if let Some(mut token) = source.service_account_token().existing() {
                token.expiration_seconds().set_if_unset(3600);
            }
        }
    }
    if let Some(mut template) = volume
        .ephemeral()
        .existing()
        .as_mut()
        .and_then(|volume| volume.volume_claim_template().existing())
    {
        crate::core::claim::default_spec(template.spec());
    }
}

/// Defaults the volume sources that pods and PersistentVolumes have in common.
pub(crate) fn default_volume_source(mut source: VolumeSourceMut<'_>) {
    if let Some(mut host) = source.host_path().existing() {
        host.r#type().set_if_unset("");
    }
    if let Some(mut iscsi) = source.iscsi().existing() {
        iscsi.iscsi_interface().set_if_unset("default");
    }
    if let Some(mut rbd) = source.rbd().existing() {
        rbd.pool().set_if_unset("rbd");
        rbd.user().set_if_unset("admin");
        rbd.keyring().set_if_unset("/etc/ceph/keyring");
    }
    if let Some(mut disk) = source.azure_disk().existing() {
        disk.caching_mode().set_if_unset("ReadWrite");
        disk.kind().set_if_unset("Shared");
        disk.fs_type().set_if_unset("ext4");
        disk.read_only().set_if_unset(false);
    }
    if let Some(mut scale_io) = source.scale_io().existing() {
        scale_io.storage_mode().set_if_unset("ThinProvisioned");
        scale_io.fs_type().set_if_unset("xfs");
    }
}
