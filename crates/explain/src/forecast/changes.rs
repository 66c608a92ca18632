//! How two states of a cluster differ, in the terms that its users think in.

use std::collections::HashMap;

use itertools::Itertools;
use skeg_object::{Str, Value};

use crate::report::{Action, Change, Subject, listed};
use crate::world::{World, controller_of, has_ended, is_deleted, node_name};

/// Their objects only follow from others.
const DERIVED: [&str; 7] = [
    "ControllerRevision",
    "EndpointSlice",
    "Endpoints",
    "Event",
    "IPAddress",
    "Lease",
    "VolumeAttachment",
];
const BOOKKEEPING: [&str; 7] = [
    "status",
    "metadata.generation",
    "metadata.managedFields",
    "metadata.resourceVersion",
    "metadata.annotations.deployment.kubernetes.io/revision",
    "metadata.annotations.deprecated.daemonset.template.generation",
    "metadata.annotations.kubectl.kubernetes.io/last-applied-configuration",
];
const MAX_VALUE_BYTES: usize = 60;

#[derive(Default)]
pub(crate) struct Difference {
    /// Each as it was, which is null for a new one, and as it is.
    pub written: Vec<(Value, Value)>,
    pub removed: Vec<Value>,
}

impl Difference {
    pub(crate) fn between(before: &World, after: &World) -> Self {
        let mut difference = Self::default();
        let kinds = before
            .tables
            .iter()
            .chain(&after.tables)
            .map(|table| (&table.resource.group, &table.resource.kind));
        for (group, kind) in kinds
            .unique()
            .filter(|(_, kind)| !DERIVED.contains(&kind.as_str()))
        {
            let tables = [before, after].map(|world| world.table(group, kind));
            for key in tables
                .iter()
                .flatten()
                .map(|table| table.stored.keys())
                .kmerge()
                .dedup()
            {
                let [old, new] = tables.map(|table| table?.stored.get(key));
                if old.map(|it| it.revision()) != new.map(|it| it.revision()) {
                    let [mut old, new] = [old, new]
                        .map(|object| object.and_then(|it| it.tree().ok()).unwrap_or_default());
                    difference
                        .removed
                        .extend((!old.is_null() && old.uid() != new.uid()).then(|| old.take()));
                    difference
                        .written
                        .extend((!new.is_null()).then_some((old, new)));
                }
            }
        }
        difference
    }

    /// `disruptions` are the reasons for which pods were removed, by uid.
    pub(crate) fn describe(
        &self,
        before: &World,
        after: &World,
        disruptions: &HashMap<Str, Str>,
    ) -> Vec<Change> {
        let root = |world: &World, pod: &Value| {
            world.owners(pod).pop().unwrap_or_else(|| Subject::of(pod))
        };
        let is_pod = |object: &Value| object.api_version() == "v1" && object.kind() == "Pod";
        let new_pods = self
            .written
            .iter()
            .filter(|(old, new)| old.is_null() && is_pod(new))
            .map(|(_, pod)| pod);
        let mut successors = new_pods.into_group_map_by(|pod| root(after, pod));
        let mut changes = Vec::new();
        let mut add = |action, object: &Value, detail| {
            changes.push(Change {
                action,
                subject: Subject::of(object),
                detail,
            })
        };

        for object in self
            .removed
            .iter()
            .filter(|object| is_worth_telling(object))
        {
            let successor = successors
                .get_mut(&root(before, object))
                .filter(|_| is_pod(object))
                .and_then(|pods| {
                    let best = pods.iter().position_max_by_key(|pod| {
                        (
                            pod.name() == object.name(),
                            node_name(pod) == node_name(object),
                        )
                    })?;
                    Some(pods.remove(best))
                });
            let (action, detail) = departure(
                object,
                successor,
                disruptions.get(object.uid()).map(Str::as_str),
            );
            add(action, object, detail);
            successor
                .filter(|pod| node_name(pod).is_empty())
                .inspect(|pod| add(Action::Pending, pod, String::new()));
        }
        for pod in successors.into_values().flatten() {
            match node_name(pod) {
                "" => add(Action::Pending, pod, String::new()),
                node => add(
                    Action::Created,
                    pod,
                    format!(
                        "on {node}{}",
                        if has_ended(pod) { ", and ended" } else { "" }
                    ),
                ),
            }
        }
        for (old, new) in self.written.iter().filter(|(_, new)| is_worth_telling(new)) {
            let mut fields = Vec::new();
            compare(old, new, "", new.kind() != "Secret", &mut fields);
            match old.is_null() {
                true if is_pod(new) => {}
                true => add(Action::Created, new, String::new()),
                false if is_deleted(new) && !is_deleted(old) => {
                    add(Action::Deleted, new, "but it is still there".to_owned())
                }
                false if !fields.is_empty() => add(Action::Changed, new, listed(fields)),
                false => {}
            }
        }
        changes
            .into_iter()
            .sorted_by(|one, other| (one.action, &one.subject).cmp(&(other.action, &other.subject)))
            .collect()
    }
}

/// A Deployment's sets, what every namespace gets, and Helm's records would only bury the rest.
fn is_worth_telling(object: &Value) -> bool {
    match (object.kind(), object.name()) {
        ("ConfigMap", "kube-root-ca.crt") | ("ServiceAccount", "default") => false,
        ("ReplicaSet", _) => controller_of(object).is_none(),
        _ => object["type"] != "helm.sh/release.v1",
    }
}

fn departure(
    object: &Value,
    successor: Option<&Value>,
    disruption: Option<&str>,
) -> (Action, String) {
    let from = node_name(object);
    let to = successor.map_or("", node_name);
    let how = match disruption {
        Some("PreemptionByScheduler") => "preempted",
        Some(_) => "evicted",
        None => "deleted",
    };
    match successor.map(Value::name).filter(|_| !to.is_empty()) {
        Some(name) if disruption.is_some() && from == to => (
            Action::Evicted,
            format!("{how} from {from}, and back there as {name}"),
        ),
        Some(name) if disruption.is_some() => (
            Action::Moved,
            format!("{how} from {from}, now on {to} as {name}"),
        ),
        Some(name) => (Action::Replaced, format!("by {name} on {to}")),
        None if disruption.is_some() => (
            Action::Evicted,
            format!("{how} from {from}, and not running elsewhere"),
        ),
        None => (Action::Deleted, String::new()),
    }
}

/// Adds the path of each field that differs, and with `shows_values` its short values.
fn compare(old: &Value, new: &Value, path: &str, shows_values: bool, fields: &mut Vec<String>) {
    match (old, new) {
        _ if old == new || BOOKKEEPING.contains(&path) => {}
        (Value::Map(_) | Value::Null, Value::Map(_)) | (Value::Map(_), Value::Null) => {
            for key in old
                .entries()
                .chain(new.entries())
                .map(|(key, _)| key)
                .sorted()
                .dedup()
            {
                compare(
                    &old[key],
                    &new[key],
                    format!("{path}.{key}").trim_start_matches('.'),
                    shows_values,
                    fields,
                );
            }
        }
        (Value::List(old), Value::List(new)) if old.len() == new.len() => {
            let pairs = old.iter().zip(new).enumerate();
            for (index, (old, new)) in pairs {
                compare(old, new, &format!("{path}[{index}]"), shows_values, fields);
            }
        }
        _ => {
            let [old, new] = [old, new].map(|value| {
                if value.is_null() {
                    "unset".to_owned()
                } else {
                    value.to_string()
                }
            });
            let is_shown = shows_values && old.len().max(new.len()) <= MAX_VALUE_BYTES;
            fields.push(if is_shown {
                format!("{path} {old} → {new}")
            } else {
                path.to_owned()
            });
        }
    }
}
