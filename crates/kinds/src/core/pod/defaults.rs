//! What a pod gets for the fields that it leaves out.

use skeg_object::{Value, value};
use skeg_schema::View;
use skeg_schema::api::core::v1::{
    ContainerMut, ContainerStatusMut, DownwardAPIVolumeFileMut, HTTPGetActionMut, PodMut,
    PodSpecMut, ProbeMut, ResourceRequirementsMut, VolumeMut, VolumeSourceMut,
};

use super::resources::{self, Side};
use crate::amounts::{HUGE_PAGES, round};

const FILE_MODE: i64 = 0o644;

/// Templates do not get these, so that a later release can change them without restarting every
/// workload.
pub(super) fn default_pod(mut pod: PodMut<'_>) {
    let mut spec = pod.spec();
    let on_host_network = spec.view().host_network().get();
    let complete = |mut container: ContainerMut<'_>| {
        request_the_limits(container.resources());
        for mut port in container.ports().iter().filter(|_| on_host_network) {
            let number = port.view().container_port().get();
            port.host_port().or(number);
        }
    };
    spec.containers().iter().for_each(complete);
    spec.init_containers().iter().for_each(complete);
    default_pod_resources(&mut spec);
    spec.enable_service_links().or(true);
    if spec.view().termination_grace_period_seconds().get() < 0 {
        spec.termination_grace_period_seconds().set(1);
    }
    default_spec(spec);

    let mut status = pod.status();
    status
        .init_container_statuses()
        .iter()
        .for_each(round_status);
    status.container_statuses().iter().for_each(round_status);
    status
        .ephemeral_container_statuses()
        .iter()
        .for_each(round_status);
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
    status
        .resources()
        .existing()
        .into_iter()
        .for_each(round_requirements);
}

fn request_the_limits(mut resources: ResourceRequirementsMut<'_>) {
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

/// A pod with limits of its own requests what its containers do, or else its limits.
fn default_pod_resources(spec: &mut PodSpecMut<'_>) {
    let own = spec.view().resources();
    if own.limits().is_empty() && own.requests().is_empty() {
        return;
    }
    let mut limits = resources::of_containers(spec.view(), Side::Limits);
    let mut requests = resources::of_containers(spec.view(), Side::Requests);
    limits.retain(|name, _| {
        name.starts_with(HUGE_PAGES)
            && !own.limits().contains_key(name)
            && !own.requests().contains_key(name)
    });
    requests.retain(|name, _| {
        matches!(name.as_str(), "cpu" | "memory") && !own.requests().contains_key(name)
    });
    let mut own = spec.resources().edit();
    own.limits().edit().extend(limits);
    if !own.view().limits().is_empty() {
        own.requests().edit().extend(requests);
        let unrequested = own
            .view()
            .limits()
            .as_slice()
            .iter()
            .filter(|(name, _)| !own.view().requests().contains_key(name));
        let unrequested: Vec<_> = unrequested
            .filter(|(name, _)| resources::is_pod_level(name))
            .cloned()
            .collect();
        own.requests().edit().extend(unrequested);
    }
}

pub(super) fn default_spec(mut spec: PodSpecMut<'_>) {
    spec.dns_policy().or("ClusterFirst");
    spec.restart_policy().or("Always");
    spec.scheduler_name().or("default-scheduler");
    spec.termination_grace_period_seconds().or(30);
    spec.security_context().or(Value::map());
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
    spec.volumes().iter().for_each(default_volume);
    spec.init_containers().iter().for_each(default_container);
    spec.containers().iter().for_each(default_container);
    for mut container in spec.ephemeral_containers().iter() {
        default_container(ContainerMut::of(container.raw()));
    }
    round(spec.overhead());
    spec.resources().existing().map(round_requirements);
}

fn round_requirements(mut resources: ResourceRequirementsMut<'_>) {
    round(resources.limits());
    round(resources.requests());
}

fn default_container(mut container: ContainerMut<'_>) {
    if !container.view().image_pull_policy().is_set() {
        let policy = if is_latest(container.view().image().get()) {
            "Always"
        } else {
            "IfNotPresent"
        };
        container.image_pull_policy().set(policy);
    }
    container
        .termination_message_path()
        .or("/dev/termination-log");
    container.termination_message_policy().or("File");
    for mut port in container.ports().iter() {
        port.protocol().or("TCP");
    }
    for mut variable in container.env().iter() {
        if let Some(mut field) = variable
            .value_from()
            .existing()
            .as_mut()
            .and_then(|source| source.field_ref().existing())
        {
            field.api_version().or("v1");
        }
    }
    round_requirements(container.resources());
    container.liveness_probe().existing().map(default_probe);
    container.readiness_probe().existing().map(default_probe);
    container.startup_probe().existing().map(default_probe);
    if let Some(mut lifecycle) = container.lifecycle().existing() {
        lifecycle
            .post_start()
            .existing()
            .as_mut()
            .and_then(|handler| handler.http_get().existing())
            .map(default_request);
        lifecycle
            .pre_stop()
            .existing()
            .as_mut()
            .and_then(|handler| handler.http_get().existing())
            .map(default_request);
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

fn default_probe(mut probe: ProbeMut<'_>) {
    probe.timeout_seconds().or(1);
    probe.period_seconds().or(10);
    probe.success_threshold().or(1);
    probe.failure_threshold().or(3);
    probe.http_get().existing().map(default_request);
    if let Some(mut grpc) = probe.grpc().existing() {
        grpc.service().or("");
    }
}

fn default_request(mut request: HTTPGetActionMut<'_>) {
    request.path().or("/");
    request.scheme().or("HTTP");
}

fn default_volume(mut volume: VolumeMut<'_>) {
    if volume.raw().entries().all(|(key, _)| key == "name") {
        volume.empty_dir().edit();
    }
    default_volume_source(volume.volume_source());
    let default_file = |mut file: DownwardAPIVolumeFileMut<'_>| {
        if let Some(mut field) = file.field_ref().existing() {
            field.api_version().or("v1");
        }
    };
    if let Some(mut secret) = volume.secret().existing() {
        secret.default_mode().or(FILE_MODE);
    }
    if let Some(mut map) = volume.config_map().existing() {
        map.default_mode().or(FILE_MODE);
    }
    if let Some(mut downward) = volume.downward_api().existing() {
        downward.default_mode().or(FILE_MODE);
        downward.items().iter().for_each(default_file);
    }
    if let Some(mut projected) = volume.projected().existing() {
        projected.default_mode().or(FILE_MODE);
        for mut source in projected.sources().iter() {
            if let Some(mut downward) = source.downward_api().existing() {
                downward.items().iter().for_each(default_file);
            }
            if let Some(mut token) = source.service_account_token().existing() {
                token.expiration_seconds().or(3600);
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

/// The sources that persistent volumes have too, with the same defaults.
pub(crate) fn default_volume_source(mut source: VolumeSourceMut<'_>) {
    if let Some(mut host) = source.host_path().existing() {
        host.r#type().or("");
    }
    if let Some(mut iscsi) = source.iscsi().existing() {
        iscsi.iscsi_interface().or("default");
    }
    if let Some(mut rbd) = source.rbd().existing() {
        rbd.pool().or("rbd");
        rbd.user().or("admin");
        rbd.keyring().or("/etc/ceph/keyring");
    }
    if let Some(mut disk) = source.azure_disk().existing() {
        disk.caching_mode().or("ReadWrite");
        disk.kind().or("Shared");
        disk.fs_type().or("ext4");
        disk.read_only().or(false);
    }
    if let Some(mut scale_io) = source.scale_io().existing() {
        scale_io.storage_mode().or("ThinProvisioned");
        scale_io.fs_type().or("xfs");
    }
}
