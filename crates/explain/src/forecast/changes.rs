//! How two worlds of one copy differ, in the terms that its users think in.
//!
//! A [`Difference`] holds the objects that were written or removed. It describes them
//! as changes: a pod that went and one that came, under the same owner, become one move.

use std::collections::HashMap;

use itertools::Itertools;
use skeg_object::{Str, Value};
use skeg_registry::Object;
use skeg_schema::api::core::v1::Secret;

use super::history::PREEMPTED;
use crate::fields;
use crate::objects::{controller_of, has_ended, is_namespace_default, is_terminating, node_name};
use crate::report::{Action, Change, ObjectRef};
use crate::world::{Table, World, decode};

/// The kinds whose objects only follow from others, and are left out.
pub(super) const DERIVED: [&str; 7] = [
    "ControllerRevision",
    "EndpointSlice",
    "Endpoints",
    "Event",
    "IPAddress",
    "Lease",
    "VolumeAttachment",
];

/// The objects in which two worlds differ. One that was recreated under its name is in both lists.
#[derive(Default)]
pub(crate) struct Difference {
    pub written: Vec<Written>,
    pub removed: Vec<Value>,
}

/// An object that was created or updated.
pub(crate) struct Written {
    /// The object as it was, or null if it is new.
    pub old: Value,
    pub new: Value,
}

impl Difference {
    /// Compares revisions, so that only the objects that differ are decoded.
    pub(crate) fn between(before: &World, after: &World) -> Self {
        let mut difference = Self::default();
        let kinds = before
            .tables
            .iter()
            .chain(&after.tables)
            .map(|table| (&table.resource.group, &table.resource.kind))
            .filter(|(_, kind)| !DERIVED.contains(&kind.as_str()));
        for (group, kind) in kinds.unique() {
            difference.add_tables(before.table(group, kind), after.table(group, kind));
        }
        difference
    }

    /// A table is missing from one side if its CRD was created or deleted.
    fn add_tables(&mut self, before: Option<&Table>, after: Option<&Table>) {
        let tables = [before, after].into_iter().flatten();
        for key in tables.map(|table| table.stored.keys()).kmerge().dedup() {
            let old = before.and_then(|table| table.stored.get(key));
            let new = after.and_then(|table| table.stored.get(key));
            if old.map(Object::revision) == new.map(Object::revision) {
                continue;
            }
            let mut old = old.map_or(Value::Null, decode);
            let new = new.map_or(Value::Null, decode);
            if !old.is_null() && old.uid() != new.uid() {
                self.removed.push(old.take());
            }
            if !new.is_null() {
                self.written.push(Written { old, new });
            }
        }
    }

    /// The objects that the change has deleted, as they were before it. A finalizer may still hold
    /// some of them.
    pub(super) fn deleted(&self) -> impl Iterator<Item = &Value> {
        let held = self
            .written
            .iter()
            .filter(|write| is_terminating(&write.new));
        held.map(|write| &write.old)
            .chain(&self.removed)
            .filter(|object| !object.is_null() && !is_terminating(object))
    }

    /// The changes to report. `disruptions` has the reason of each removed pod's `DisruptionTarget`
    /// condition, by the pod's uid.
    pub(crate) fn describe(
        &self,
        before: &World,
        after: &World,
        disruptions: &HashMap<Str, Str>,
    ) -> Vec<Change> {
        let mut new_pods = self
            .written
            .iter()
            .filter(|write| write.old.is_null() && is_pod(&write.new))
            .map(|write| &write.new)
            .into_group_map_by(|pod| root_owner(after, pod));
        let mut changes = Vec::new();
        for object in self.removed.iter().filter(|object| is_reported(object)) {
            if !is_pod(object)
                && let Some(namesake) = after.find(&ObjectRef::of(object))
            {
                let change = Change::new(Action::Replaced, object, "deleted, and created anew");
                changes.push(change.with_fields(fields::between(object, namesake)));
                continue;
            }
            let replacement = match new_pods.get_mut(&root_owner(before, object)) {
                Some(siblings) if is_pod(object) => take_replacement(object, siblings),
                _ => None,
            };
            let disruption = disruptions.get(object.uid()).map(Str::as_str);
            changes.push(removal(object, replacement, disruption));
            if let Some(pod) = replacement
                && node_name(pod).is_empty()
            {
                changes.push(Change::new(Action::Pending, pod, ""));
            }
        }
        changes.extend(new_pods.into_values().flatten().map(added_pod));
        let written = self.written.iter().filter(|write| {
            let is_recreated =
                write.old.is_null() && before.find(&ObjectRef::of(&write.new)).is_some();
            is_reported(&write.new) && !is_recreated
        });
        changes.extend(written.filter_map(Written::change));
        changes.sort_by(|one, other| (one.action, &one.object).cmp(&(other.action, &other.object)));
        changes
    }
}

impl Written {
    /// The change to report, unless the object is a new pod or only its bookkeeping changed.
    fn change(&self) -> Option<Change> {
        let Self { old, new } = self;
        if old.is_null() {
            let change = Change::new(Action::Created, new, "");
            return (!is_pod(new)).then(|| change.with_fields(fields::between(old, new)));
        }
        if is_terminating(new) && !is_terminating(old) {
            return Some(Change::new(Action::Deleted, new, "but it is still there"));
        }
        let fields = fields::between(old, new);
        let change = Change::new(Action::Changed, new, fields::summary(&fields));
        (!fields.is_empty()).then(|| change.with_fields(fields))
    }
}

fn is_pod(object: &Value) -> bool {
    object.api_version() == "v1" && object.kind() == "Pod"
}

fn root_owner(world: &World, object: &Value) -> ObjectRef {
    world
        .owners(object)
        .pop()
        .unwrap_or_else(|| ObjectRef::of(object))
}

/// Takes the new pod that best stands for a removed one: of the same name, or on the same node.
fn take_replacement<'a>(removed: &Value, new_pods: &mut Vec<&'a Value>) -> Option<&'a Value> {
    let best = new_pods.iter().position_max_by_key(|pod| {
        (
            pod.name() == removed.name(),
            node_name(pod) == node_name(removed),
        )
    })?;
    Some(new_pods.remove(best))
}

/// A Deployment's ReplicaSets, the objects that every namespace gets, and Helm's release records
/// would only bury the rest.
fn is_reported(object: &Value) -> bool {
    match object.kind() {
        "ReplicaSet" => controller_of(object).is_none(),
        "Secret" => Secret::of(object).r#type() != "helm.sh/release.v1",
        _ => !is_namespace_default(object),
    }
}

/// Describes a new pod that replaces none.
fn added_pod(pod: &Value) -> Change {
    match node_name(pod) {
        "" => Change::new(Action::Pending, pod, ""),
        node if has_ended(pod) => {
            Change::new(Action::Created, pod, format!("on {node}, and ended"))
        }
        node => Change::new(Action::Created, pod, format!("on {node}")),
    }
}

/// Describes a removed object, and for a pod where its replacement runs.
fn removal(object: &Value, replacement: Option<&Value>, disruption: Option<&str>) -> Change {
    let change = |action, detail: &str| Change::new(action, object, detail);
    let placed = replacement
        .map(|pod| (pod.name(), node_name(pod)))
        .filter(|(_, node)| !node.is_empty());
    let Some(disruption) = disruption else {
        return match placed {
            Some((name, to)) => change(Action::Replaced, &format!("by {name} on {to}")),
            None => change(Action::Deleted, ""),
        };
    };
    let how = if disruption == PREEMPTED {
        "preempted"
    } else {
        "evicted"
    };
    let from = node_name(object);
    let (action, then) = match placed {
        Some((name, to)) if to == from => (Action::Evicted, format!("and back there as {name}")),
        Some((name, to)) => (Action::Moved, format!("now on {to} as {name}")),
        None => (Action::Evicted, "and not running elsewhere".to_owned()),
    };
    change(action, &format!("{how} from {from}, {then}"))
}
