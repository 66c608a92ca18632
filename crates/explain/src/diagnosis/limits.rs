//! Objects and address ranges that are close to a limit, and CRDs with a stored version that is
//! left over from an upgrade.

use std::ops::RangeInclusive;

use itertools::Itertools;
use skeg_client::resources::{CRDS, LIMIT_RANGES, NODES, PODS, SERVICE_CIDRS, SERVICES};
use skeg_kinds::net::{Cidr, parse_ip};
use skeg_object::{Value, json, value};
use skeg_schema::api::apiextensions::v1::CustomResourceDefinition;
use skeg_schema::api::core::v1::{ConfigMap, Node, Pod, Secret, Service};
use skeg_schema::api::networking::v1::ServiceCIDR;
use skeg_schema::{Dict, View};

use crate::objects::{has_ended, metadata, node_name};
use crate::report::{Basis, Code, Finding, listed, shell_quoted};
use crate::world::World;

/// From this share of a limit on, there is a warning.
const WARNING_PERCENT: u128 = 80;
const KIB: usize = 1024;
/// The limit on the data of a Secret or a ConfigMap.
const MAX_DATA_KIB: usize = 1024;
const MAX_ANNOTATIONS_KIB: usize = 256;
/// etcd's default limit on a request.
const MAX_OBJECT_KIB: usize = 1536;
/// The default range of node ports. No API tells a cluster's own range, and few change it.
const NODE_PORTS: RangeInclusive<i64> = 30_000..=32_767;

fn is_nearly_full(used: usize, limit: u128) -> bool {
    used as u128 * 100 >= limit.saturating_mul(WARNING_PERCENT)
}

/// Reports an object that is nearly too large, or a CRD that has a stale stored version.
pub(crate) fn review(world: &World, object: &Value) -> impl Iterator<Item = Finding> + use<> {
    [
        near_size_limit(object),
        stale_stored_versions(world, object),
    ]
    .into_iter()
    .flatten()
}

/// Names the LimitRanges in the findings that one is behind, as its own refusal does not.
pub(crate) fn name_limit_ranges<'a>(
    world: &World,
    findings: impl IntoIterator<Item = &'a mut Finding>,
) {
    for finding in findings {
        if finding
            .basis
            .take_if(|basis| *basis == Basis::LimitRange)
            .is_none()
        {
            continue;
        }
        let names = listed(
            world
                .within(LIMIT_RANGES, &finding.object.namespace)
                .map(Value::name),
        );
        if !names.is_empty() {
            finding
                .evidence
                .push(format!("The namespace has the LimitRange {names}."));
            finding.fix = "Set requests and limits within that range, or change it.".to_owned();
        }
    }
}

fn near_size_limit(object: &Value) -> Option<Finding> {
    let check = |what: &str, bytes: usize, limit_kib: usize, fix: &str| {
        is_nearly_full(bytes, (limit_kib * KIB) as u128).then(|| {
            let kib = bytes / KIB;
            let cause = format!("Its {what} {kib} KiB. Past {limit_kib} KiB, writes are refused.");
            Finding::new(Code::NearSizeLimit, object, cause).with_fix(fix)
        })
    };
    let data = data_bytes(object);
    let fix = "Split it, or keep the data elsewhere.";
    if let Some(finding) = check("data takes", data, MAX_DATA_KIB, fix) {
        return Some(finding);
    }
    let annotations = map_bytes(metadata(object).annotations());
    let fix = "Apply it with --server-side, which keeps no copy in an annotation.";
    if let Some(finding) = check("annotations take", annotations, MAX_ANNOTATIONS_KIB, fix) {
        return Some(finding);
    }
    // JSON would overstate the size of binary data, whose own limit comes first anyway.
    if data > 0 {
        return None;
    }
    let whole = json::to_vec(object).len();
    let fix = "Make it smaller, or split it.";
    check("stored form takes about", whole, MAX_OBJECT_KIB, fix)
}

/// About how many bytes of data a Secret or a ConfigMap holds, once base64 is decoded.
fn data_bytes(object: &Value) -> usize {
    let decoded = |base64_bytes: usize| base64_bytes / 4 * 3;
    match (object.api_version(), object.kind()) {
        ("v1", "Secret") => decoded(map_bytes(Secret::of(object).data())),
        ("v1", "ConfigMap") => {
            let map = ConfigMap::of(object);
            map_bytes(map.data()) + decoded(map_bytes(map.binary_data()))
        }
        _ => 0,
    }
}

fn map_bytes<'a, T: View<'a>>(map: Dict<'a, T>) -> usize {
    map.as_slice()
        .iter()
        .map(|(key, value)| key.len() + value.text().len())
        .sum()
}

fn stale_stored_versions(world: &World, object: &Value) -> Option<Finding> {
    if object.kind() != CRDS.kind {
        return None;
    }
    let crd = CustomResourceDefinition::of(object);
    let mut versions = crd.spec().versions().iter();
    let current = versions
        .find(|version| version.storage().get())?
        .name()
        .get();
    let stored = crd.status().stored_versions().strs();
    let stale = listed(stored.filter(|version| *version != current));
    if stale.is_empty() {
        return None;
    }
    let cause = format!(
        "Some of its objects may still be stored as {stale}, not {current}. \
         An upgrade that drops {stale} is refused."
    );
    let patch = shell_quoted(&value!({"status": {"storedVersions": [current]}}).to_string());
    let kubectl = world.commands.kubectl();
    let fix = format!(
        "{kubectl} get {} -A -o json | {kubectl} replace -f - && \
         {} --subresource status --type merge -p {patch}",
        shell_quoted(object.name()),
        world.commands.on(object, "patch"),
    );
    Some(Finding::new(Code::StaleStoredVersion, object, cause).with_fix(fix))
}

/// Reports the ranges of cluster IPs, node ports and pod IPs that are nearly used up.
pub(crate) fn nearly_full_ranges(world: &World) -> Vec<Finding> {
    let ipv4 = cluster_ips(world, |range| range.address.is_ipv4());
    let ipv6 = cluster_ips(world, |range| range.address.is_ipv6());
    let of_services = [ipv4, ipv6, node_ports(world)].into_iter().flatten();
    of_services.chain(pod_ips(world)).collect()
}

/// How many addresses a range has, without its first and its last.
fn capacity(range: Cidr) -> u128 {
    range.host_mask().saturating_sub(1)
}

fn contains(range: &Cidr, address: std::net::IpAddr) -> bool {
    range.offset(address).is_some()
}

/// Adds up the ServiceCIDRs of one IP family.
fn cluster_ips(world: &World, is_in_family: fn(&Cidr) -> bool) -> Option<Finding> {
    if !world.knows(SERVICE_CIDRS) {
        return None;
    }
    let first = world.all(SERVICE_CIDRS).next()?;
    let widest_first = world
        .all(SERVICE_CIDRS)
        .flat_map(|object| ServiceCIDR::of(object).spec().cidrs().strs())
        .filter_map(Cidr::parse)
        .filter(is_in_family)
        .sorted_by_key(|range| range.prefix);
    // ServiceCIDRs may overlap, and an address must count once.
    let mut ranges = Vec::<Cidr>::new();
    for range in widest_first {
        if !ranges.iter().any(|wider| contains(wider, range.address)) {
            ranges.push(range);
        }
    }
    let used = world
        .all(SERVICES)
        .flat_map(|service| Service::of(service).spec().cluster_ips().strs())
        .filter_map(parse_ip)
        .filter(|&address| ranges.iter().any(|range| contains(range, address)))
        .count();
    let total = ranges
        .iter()
        .copied()
        .map(capacity)
        .reduce(u128::saturating_add)?;
    if !is_nearly_full(used, total) {
        return None;
    }
    let ranges = listed(&ranges);
    let cause = format!("Services use {used} of the {total} cluster IPs in {ranges}.");
    Some(Finding::new(Code::RangeNearlyFull, first, cause).with_fix("Create another ServiceCIDR."))
}

fn node_ports_of(service: &Value) -> impl Iterator<Item = i64> {
    let spec = Service::of(service).spec();
    let ports = spec.ports().iter().map(|port| port.node_port().get());
    ports
        .chain([spec.health_check_node_port().get()])
        .filter(|&port| port > 0)
}

/// The finding is about the Service that has the most node ports.
fn node_ports(world: &World) -> Option<Finding> {
    let ports = world.all(SERVICES).flat_map(node_ports_of);
    let used = ports
        .filter(|port| NODE_PORTS.contains(port))
        .unique()
        .count();
    let total = NODE_PORTS.count();
    if !is_nearly_full(used, total as u128) {
        return None;
    }
    let service = world
        .all(SERVICES)
        .max_by_key(|service| node_ports_of(service).count())?;
    let cause = format!(
        "Services use {used} of the {total} node ports in the default range. \
         This Service uses the most."
    );
    let fix = "Widen --service-node-port-range, \
               or set allocateLoadBalancerNodePorts: false where none is needed.";
    Some(Finding::new(Code::RangeNearlyFull, service, cause).with_fix(fix))
}

fn pod_ips(world: &World) -> impl Iterator<Item = Finding> {
    let addresses_by_node = world
        .all(PODS)
        .filter(|pod| !has_ended(pod) && !Pod::of(pod).spec().host_network().get())
        .filter_map(|pod| {
            let address = parse_ip(Pod::of(pod).status().pod_ip().get())?;
            Some((node_name(pod), address))
        })
        .into_group_map();
    world.all(NODES).filter_map(move |node| {
        let range = Cidr::parse(Node::of(node).spec().pod_cidr().get())?;
        let addresses = addresses_by_node.get(node.name())?.iter();
        let used = addresses
            .filter(|&&address| contains(&range, address))
            .count();
        let total = capacity(range);
        if !is_nearly_full(used, total) {
            return None;
        }
        let cause = format!("Its pods use {used} of the {total} addresses in {range}.");
        let fix = "Lower the kubelet's maxPods, or give new nodes a wider range.";
        Some(Finding::new(Code::RangeNearlyFull, node, cause).with_fix(fix))
    })
}
