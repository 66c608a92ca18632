//! What is close to a limit, or left over from an upgrade.

use itertools::Itertools;
use skeg_client::resources::{NODES, PODS, SERVICE_CIDRS, SERVICES};
use skeg_kinds::net::{Cidr, parse_ip};
use skeg_object::{Value, json};
use skeg_schema::api::apiextensions::v1::CustomResourceDefinition;
use skeg_schema::api::core::v1::{Node, Pod, Service};
use skeg_schema::api::networking::v1::ServiceCIDR;

use crate::report::{Code, Finding, Subject, listed, quoted};
use crate::world::{World, has_ended, node_name};

const NEARLY_PERCENT: u128 = 80;
const KIB: usize = 1024;
/// No API tells a cluster's range, and few change it.
const NODE_PORTS: std::ops::RangeInclusive<i64> = 30_000..=32_767;

fn is_nearly(used: usize, limit: u128) -> bool {
    used as u128 * 100 >= limit.saturating_mul(NEARLY_PERCENT)
}

pub(crate) fn review(object: &Value) -> impl Iterator<Item = Finding> + use<> {
    size(object).into_iter().chain(stored_versions(object))
}

fn size(object: &Value) -> Option<Finding> {
    let bytes = |map: &Value| {
        map.entries()
            .map(|(key, value)| key.len() + value.text().len())
            .sum::<usize>()
    };
    let data = match (object.api_version(), object.kind()) {
        ("v1", "Secret") => bytes(&object["data"]) / 4 * 3,
        ("v1", "ConfigMap") => bytes(&object["data"]) + bytes(&object["binaryData"]) / 4 * 3,
        _ => 0,
    };
    let sizes = [
        (
            "data takes",
            data,
            1024,
            "Split it, or keep the data elsewhere.",
        ),
        (
            "annotations take",
            bytes(&object["metadata"]["annotations"]),
            256,
            "Apply it with --server-side, which keeps no copy in an annotation.",
        ),
        (
            "stored form takes about",
            if data > 0 {
                0
            } else {
                json::to_vec(object).len()
            },
            1536,
            "Make it smaller, or split it.",
        ),
    ];
    let (what, size, limit, fix) = sizes
        .into_iter()
        .find(|&(_, size, limit, _)| is_nearly(size, (limit * KIB) as u128))?;
    let cause = format!(
        "Its {what} {} KiB. Past {limit} KiB, writes are refused.",
        size / KIB
    );
    Some(Finding::new(Code::NearSizeLimit, object, cause).fixed_by(fix))
}

fn stored_versions(object: &Value) -> Option<Finding> {
    let definition = (object.kind() == "CustomResourceDefinition")
        .then(|| CustomResourceDefinition::of(object))?;
    let current = definition
        .spec()
        .versions()
        .iter()
        .find(|version| version.storage().get())?
        .name()
        .get();
    let stale = listed(
        definition
            .status()
            .stored_versions()
            .strs()
            .filter(|version| *version != current),
    );
    let cause = format!(
        "Some of its objects may still be stored as {stale}, not {current}. An upgrade that drops {stale} is refused."
    );
    let patch = quoted(&skeg_object::value!({"status": {"storedVersions": [current]}}).to_string());
    let fix = format!(
        "kubectl get {} -A -o json | kubectl replace -f - && {} --subresource status --type merge -p {patch}",
        quoted(object.name()),
        Subject::of(object).kubectl("patch"),
    );
    (!stale.is_empty()).then(|| Finding::new(Code::StaleStoredVersion, object, cause).fixed_by(fix))
}

pub(super) fn ranges(world: &World) -> impl Iterator<Item = Finding> {
    [true, false]
        .into_iter()
        .filter_map(|is_ipv4| cluster_ips(world, is_ipv4))
        .chain(node_ports(world))
        .chain(pod_ips(world))
}

/// Without its first and last address.
fn capacity(range: Cidr) -> u128 {
    range.host_mask().saturating_sub(1)
}

fn cluster_ips(world: &World, is_ipv4: bool) -> Option<Finding> {
    let first = world
        .all(SERVICE_CIDRS)
        .next()
        .filter(|_| world.knows(SERVICE_CIDRS))?;
    let ranges = world
        .all(SERVICE_CIDRS)
        .flat_map(|it| ServiceCIDR::of(it).spec().cidrs().strs())
        .filter_map(Cidr::parse);
    let mut outermost = Vec::<Cidr>::new();
    for range in ranges
        .filter(|range| range.address.is_ipv4() == is_ipv4)
        .sorted_by_key(|range| range.prefix)
    {
        outermost.extend(
            outermost
                .iter()
                .all(|wider| wider.offset(range.address).is_none())
                .then_some(range),
        );
    }
    let addresses = world
        .all(SERVICES)
        .flat_map(|it| Service::of(it).spec().cluster_ips().strs())
        .filter_map(parse_ip);
    let used = addresses
        .filter(|&address| {
            outermost
                .iter()
                .any(|range| range.offset(address).is_some())
        })
        .count();
    let all = outermost
        .iter()
        .map(|&range| capacity(range))
        .reduce(u128::saturating_add)?;
    let cause = format!(
        "Services use {used} of the {all} cluster IPs in {}.",
        listed(&outermost)
    );
    is_nearly(used, all).then(|| {
        Finding::new(Code::RangeNearlyFull, first, cause).fixed_by("Create another ServiceCIDR.")
    })
}

fn node_ports(world: &World) -> Option<Finding> {
    let ports_of = |service| {
        let spec = Service::of(service).spec();
        spec.ports()
            .iter()
            .map(|port| port.node_port().get())
            .chain([spec.health_check_node_port().get()])
    };
    let used = world
        .all(SERVICES)
        .flat_map(ports_of)
        .filter(|port| NODE_PORTS.contains(port))
        .unique()
        .count();
    let greediest = world
        .all(SERVICES)
        .max_by_key(|service| ports_of(service).filter(|&port| port > 0).count())?;
    let cause = format!(
        "Services use {used} of the {} node ports in the default range, and this one the most.",
        NODE_PORTS.count()
    );
    let fix = "Widen --service-node-port-range, or set allocateLoadBalancerNodePorts: false where none is needed.";
    is_nearly(used, NODE_PORTS.count() as u128)
        .then(|| Finding::new(Code::RangeNearlyFull, greediest, cause).fixed_by(fix))
}

fn pod_ips(world: &World) -> impl Iterator<Item = Finding> {
    let pods = world
        .all(PODS)
        .filter(|pod| !has_ended(pod) && !Pod::of(pod).spec().host_network().get());
    let addresses = pods
        .filter_map(|pod| {
            Some((
                node_name(pod),
                parse_ip(Pod::of(pod).status().pod_ip().get())?,
            ))
        })
        .into_group_map();
    world.all(NODES).filter_map(move |node| {
        let range = Cidr::parse(Node::of(node).spec().pod_cidr().get())?;
        let used = addresses
            .get(node.name())?
            .iter()
            .filter(|&&address| range.offset(address).is_some())
            .count();
        let cause = format!(
            "Its pods use {used} of the {} addresses in {range}.",
            capacity(range)
        );
        let fix = "Lower the kubelet's maxPods, or give new nodes a wider range.";
        is_nearly(used, capacity(range))
            .then(|| Finding::new(Code::RangeNearlyFull, node, cause).fixed_by(fix))
    })
}
