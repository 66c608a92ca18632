//! The smallest change that lets an unschedulable pod fit on a node.
//!
//! Each change is made to a copy of the pod and tried on the scheduler's own filters, so a fix that
//! is suggested works.

use std::cmp::Reverse;

use itertools::Itertools;
use skeg_client::resources::NODES;
use skeg_kinds::taints::{UNSCHEDULABLE, tolerates};
use skeg_object::{Quantity, Value, value};
use skeg_scheduler::{Attempt, Candidate, Host, Reason, Snapshot};
use skeg_schema::api::core::v1::{ContainerMut, Node, Pod, PodMut};

use crate::world::World;

/// How many of the nodes that have the same reasons are tried.
const MAX_NODES_PER_GROUP: usize = 16;
/// A fix that takes more changes than this is not suggested.
const MAX_CHANGES: usize = 8;

/// Nodes that do not fit a pod for the same reasons.
pub(super) struct UnfitNodes<'a> {
    pub reasons: Vec<Reason>,
    pub hosts: Vec<&'a Host>,
}

impl<'a> UnfitNodes<'a> {
    /// The nodes that have the most left of the resource that they lack, or else of CPU.
    fn most_promising(&self) -> impl Iterator<Item = &'a Host> {
        let lacking = self.reasons.iter().find_map(|reason| match reason {
            Reason::Insufficient { resource, .. } => Some(resource.as_str()),
            _ => None,
        });
        let resource = lacking.unwrap_or("cpu");
        self.hosts
            .iter()
            .copied()
            .sorted_by_key(|host| (Reverse(host.free(resource)), host.name()))
            .take(MAX_NODES_PER_GROUP)
    }
}

/// A sentence that names the node that takes the fewest changes, and those changes.
pub(super) fn smallest<'a>(
    world: &World,
    pod: &Value,
    snapshot: &Snapshot,
    groups: impl Iterator<Item = &'a UnfitNodes<'a>>,
) -> Option<String> {
    let plans = groups
        .flat_map(UnfitNodes::most_promising)
        .filter_map(|host| {
            let node = world.get(NODES, "", host.name())?;
            let changes = changes_to_fit(world, pod.clone(), node, host, snapshot)?;
            Some((host.name(), changes))
        });
    let (node, changes) = plans.min_by_key(|(_, changes)| changes.len())?;
    Some(format!(
        "It would fit on {node} if you {}.",
        changes.join(", and ")
    ))
}

/// Removes one reason after another until the pod fits on the node, and describes each change.
fn changes_to_fit(
    world: &World,
    mut pod: Value,
    node: &Value,
    host: &Host,
    snapshot: &Snapshot,
) -> Option<Vec<String>> {
    let mut changes = Vec::new();
    while changes.len() < MAX_CHANGES {
        let candidate = Candidate::new(&pod);
        let Err(reasons) = Attempt::new(&candidate, snapshot).ok()?.filter(host) else {
            return Some(changes);
        };
        changes.push(match reasons.first()? {
            Reason::Insufficient { resource, .. } => {
                let requested = candidate.request(resource);
                request_less(&mut pod, resource, requested, host.free(resource))
            }
            reason => remove_reason(world, &mut pod, node, reason)?,
        });
    }
    None
}

/// Takes the pod's request for a resource away, and says how much of it would fit.
fn request_less(pod: &mut Value, resource: &str, requested: i128, free: i128) -> String {
    PodMut::of(pod)
        .spec()
        .resources()
        .edit()
        .requests()
        .remove(resource);
    edit_containers(pod, |mut container| {
        container.resources().requests().remove(resource);
    });
    let requested = quantity(resource, requested);
    if free <= 0 {
        return format!(
            "drop its request for {requested} of {resource}, of which none is free there"
        );
    }
    let free = quantity(resource, free);
    format!("lower its request for {resource} from {requested} to {free}")
}

/// Prints an amount in the scheduler's units as a manifest would have it.
fn quantity(resource: &str, amount: i128) -> String {
    let text = match resource {
        "cpu" => format!("{amount}m"),
        "memory" | "ephemeral-storage" if amount >= 1 << 20 => format!("{}Mi", amount >> 20),
        _ => amount.to_string(),
    };
    text.parse::<Quantity>()
        .map_or(text, |quantity| quantity.to_string())
}

fn edit_containers(pod: &mut Value, mut edit: impl FnMut(ContainerMut<'_>)) {
    for container in PodMut::of(pod).spec().init_containers().iter() {
        edit(container);
    }
    for container in PodMut::of(pod).spec().containers().iter() {
        edit(container);
    }
}

/// Changes the pod so that one of the scheduler's reasons no longer holds, and says how. Gives
/// `None` for a reason that no simple change removes.
fn remove_reason(world: &World, pod: &mut Value, node: &Value, reason: &Reason) -> Option<String> {
    let mut edit = PodMut::of(pod);
    let mut spec = edit.spec();
    let change = match reason {
        Reason::Unschedulable => {
            // To the filters, tolerating the cordon is the same as lifting it.
            tolerate(pod, UNSCHEDULABLE);
            return Some(format!("run {}", world.commands.on(node, "uncordon")));
        }
        Reason::UntoleratedTaint => return tolerate_next_taint(pod, node),
        Reason::NodeAffinity => return relax_node_selection(pod, node),
        Reason::HostPortInUse => {
            edit_containers(pod, |mut container| container.ports().clear());
            "use another hostPort, or let the pod that holds it stop first"
        }
        Reason::PodAffinity => {
            spec.affinity()
                .edit()
                .pod_affinity()
                .edit()
                .required_during_scheduling_ignored_during_execution()
                .take()?;
            "make its pod affinity a preference"
        }
        Reason::PodAntiAffinity => {
            spec.affinity()
                .edit()
                .pod_anti_affinity()
                .edit()
                .required_during_scheduling_ignored_during_execution()
                .take()?;
            "make its pod anti-affinity a preference"
        }
        Reason::TopologySpread | Reason::MissingTopologyLabel => {
            spec.topology_spread_constraints().take()?;
            "set whenUnsatisfiable: ScheduleAnyway in its topologySpreadConstraints"
        }
        _ => return None,
    };
    Some(change.to_owned())
}

/// Lets the pod tolerate the first of the node's taints that keeps it away.
fn tolerate_next_taint(pod: &mut Value, node: &Value) -> Option<String> {
    let tolerations = Pod::of(pod).spec().tolerations();
    let taint = Node::of(node)
        .spec()
        .taints()
        .iter()
        .filter(|taint| taint.effect() != "PreferNoSchedule")
        .find(|&taint| {
            !tolerations
                .iter()
                .any(|toleration| tolerates(toleration, taint))
        })?;
    let key = taint.key().get();
    let effect = taint.effect().get();
    tolerate(pod, key);
    Some(match taint.value().opt() {
        Some(value) => format!("let it tolerate the taint {key}={value}:{effect}"),
        None => format!("let it tolerate the taint {key}:{effect}"),
    })
}

/// Removes the first entry of the pod's nodeSelector that the node lacks, or else the pod's
/// required node affinity.
fn relax_node_selection(pod: &mut Value, node: &Value) -> Option<String> {
    let unmatched = Pod::of(pod)
        .spec()
        .node_selector()
        .strs()
        .find(|&(key, value)| node.label(key) != Some(value))
        .map(|(key, value)| (key.to_owned(), value.to_owned()));
    let mut pod = PodMut::of(pod);
    let mut spec = pod.spec();
    let Some((key, value)) = unmatched else {
        let required = spec
            .affinity()
            .edit()
            .node_affinity()
            .edit()
            .required_during_scheduling_ignored_during_execution()
            .take()?;
        return Some(format!("relax its node affinity {required}"));
    };
    spec.node_selector().remove(&key);
    // Kubernetes' own labels state facts about a node, such as its zone.
    let or_label = if key.contains("kubernetes.io/") {
        ""
    } else {
        ", or give that node this label"
    };
    Some(format!(
        "take {key}={value} out of its nodeSelector{or_label}"
    ))
}

fn tolerate(pod: &mut Value, key: &str) {
    let toleration = value!({"key": key, "operator": "Exists"});
    PodMut::of(pod).spec().tolerations().push(toleration);
}
