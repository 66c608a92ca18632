//! The smallest change that lets a pod fit. Each is tried on the scheduler's own filters, so what
//! is named works.

use std::cmp::Reverse;

use itertools::Itertools;
use skeg_client::resources::NODES;
use skeg_kinds::taints::{UNSCHEDULABLE, tolerates};
use skeg_object::{Quantity, Value, value};
use skeg_scheduler::{Attempt, Candidate, Host, Snapshot};
use skeg_schema::api::core::v1::{Node, Pod};

use crate::report::quoted;
use crate::world::World;

/// Of nodes that have the same reasons, so many are tried.
const TRIED_PER_GROUP: usize = 16;
const MAX_CHANGES: usize = 8;
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// `groups` are the nodes by their reasons.
pub(super) fn smallest<'a>(
    world: &World,
    pod: &Value,
    snapshot: &Snapshot,
    groups: impl Iterator<Item = (&'a str, &'a [&'a Host])>,
) -> Option<String> {
    let promising = groups.flat_map(|(reasons, hosts)| {
        let lacking = reasons
            .split(", ")
            .find_map(|reason| reason.strip_prefix("Insufficient "))
            .unwrap_or("cpu");
        hosts
            .iter()
            .sorted_by_key(|host| (Reverse(host.free(lacking)), host.name()))
            .take(TRIED_PER_GROUP)
    });
    let plans = promising.filter_map(|host| {
        Some((
            host,
            plan(
                pod.clone(),
                world.get(NODES, "", host.name())?,
                host,
                snapshot,
            )?,
        ))
    });
    let (host, changes) = plans.min_by_key(|(_, changes)| changes.len())?;
    Some(format!(
        "It would fit on {} if you {}.",
        host.name(),
        changes.join(", and ")
    ))
}

fn plan(mut pod: Value, node: &Value, host: &Host, snapshot: &Snapshot) -> Option<Vec<String>> {
    let mut changes = Vec::new();
    while changes.len() < MAX_CHANGES {
        let candidate = Candidate::new(&pod);
        let Err(reasons) = Attempt::new(&candidate, snapshot).ok()?.filter(host) else {
            return Some(changes);
        };
        let reason = reasons.first()?.to_string();
        changes.push(match reason.strip_prefix("Insufficient ") {
            Some(resource) => {
                let wanted = candidate.request(resource);
                ask_for_less(&mut pod, resource, wanted, host.free(resource))
            }
            None => give_way(&mut pod, node, &reason)?,
        });
    }
    None
}

fn ask_for_less(pod: &mut Value, resource: &str, wanted: i128, free: i128) -> String {
    let spec = pod.entry("spec");
    spec.entry("resources").entry("requests").remove(resource);
    each_container(spec, |container| {
        drop(
            container
                .entry("resources")
                .entry("requests")
                .remove(resource),
        )
    });
    let show = |amount: i128| {
        let text = match resource {
            "cpu" => format!("{amount}m"),
            "memory" | "ephemeral-storage" if amount >= 1 << 20 => format!("{}Mi", amount >> 20),
            _ => amount.to_string(),
        };
        text.parse::<Quantity>()
            .map_or(text, |quantity| quantity.to_string())
    };
    match free {
        ..=0 => format!(
            "drop its request for {} of {resource}, of which none is free there",
            show(wanted)
        ),
        _ => format!(
            "lower its request for {resource} from {} to {}",
            show(wanted),
            show(free)
        ),
    }
}

fn each_container(spec: &mut Value, mut change: impl FnMut(&mut Value)) {
    for list in ["initContainers", "containers"] {
        spec.get_mut(list)
            .and_then(Value::as_list_mut)
            .into_iter()
            .flatten()
            .for_each(&mut change);
    }
}

/// Changes the pod so that one of the scheduler's reasons no longer holds, and says how.
fn give_way(pod: &mut Value, node: &Value, reason: &str) -> Option<String> {
    let drop_rule = |pod: &mut Value, rule: &str| {
        pod.entry("spec")
            .entry("affinity")
            .entry(rule)
            .remove(REQUIRED)
    };
    match reason.trim_start_matches("node(s) ") {
        "were unschedulable" => {
            tolerate(pod, UNSCHEDULABLE);
            Some(format!("run kubectl uncordon {}", quoted(node.name())))
        }
        "had untolerated taint(s)" => {
            let tolerations = Pod::of(pod).spec().tolerations();
            let mut taints = Node::of(node)
                .spec()
                .taints()
                .iter()
                .filter(|taint| taint.effect() != "PreferNoSchedule");
            let taint = taints.find(|&taint| {
                !tolerations
                    .iter()
                    .any(|toleration| tolerates(toleration, taint))
            })?;
            tolerate(pod, taint.key().get());
            let value = taint
                .value()
                .opt()
                .map(|value| format!("={value}"))
                .unwrap_or_default();
            Some(format!(
                "let it tolerate the taint {}{value}:{}",
                taint.key().get(),
                taint.effect().get()
            ))
        }
        "didn't match Pod's node affinity/selector" => {
            let selector = pod["spec"]["nodeSelector"].clone();
            let Some((key, wanted)) = selector
                .entries()
                .find(|(key, wanted)| node.label(key) != wanted.as_str())
            else {
                return drop_rule(pod, "nodeAffinity")
                    .map(|rule| format!("relax its node affinity {rule}"));
            };
            pod.entry("spec").entry("nodeSelector").remove(key);
            let or_label = if key.contains("kubernetes.io/") {
                ""
            } else {
                ", or give that node this label"
            };
            Some(format!(
                "take {key}={} out of its nodeSelector{or_label}",
                wanted.text()
            ))
        }
        "didn't have free ports for the requested pod ports" => {
            each_container(pod.entry("spec"), |container| {
                drop(container.remove("ports"))
            });
            Some("use another hostPort".to_owned())
        }
        "didn't match pod affinity rules" => {
            drop_rule(pod, "podAffinity").map(|_| "make its pod affinity a preference".to_owned())
        }
        "didn't match pod anti-affinity rules" => drop_rule(pod, "podAntiAffinity")
            .map(|_| "make its pod anti-affinity a preference".to_owned()),
        spread if spread.starts_with("didn't match pod topology spread constraints") => {
            let constraints = pod.entry("spec").remove("topologySpreadConstraints");
            constraints.map(|_| {
                "set whenUnsatisfiable: ScheduleAnyway in its topologySpreadConstraints".to_owned()
            })
        }
        _ => None,
    }
}

fn tolerate(pod: &mut Value, key: &str) {
    let tolerations = [
        pod["spec"]["tolerations"].items(),
        &[value!({"key": key, "operator": "Exists"})],
    ]
    .concat();
    pod.entry("spec").set("tolerations", tolerations);
}
