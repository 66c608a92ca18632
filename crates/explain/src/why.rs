//! `skeg why`: the cause of an object's state, followed down to its root.
//!
//! This module finds the object that the user named. `diagnosis` explains it.

use anyhow::{Result, bail};
use itertools::Itertools;
use skeg_client::Key;
use skeg_object::Value;

use crate::Replica;
use crate::diagnosis::{can_vouch_for, diagnose, drain, latent, placement};
use crate::objects::{is_active, node_name};
use crate::report::{Finding, ObjectRef, Report, fold_sibling_pods};
use crate::world::{Table, World};

/// Explains each object. A target is `KIND/NAME`, with any name for the kind that kubectl takes.
pub fn why(replica: &Replica, targets: &[String]) -> Result<Report> {
    let world = replica.world();
    let mut report = replica.report();
    let objects: Vec<_> = targets
        .iter()
        .map(|target| find_target(&world, target, &replica.source.namespace, &report.gaps))
        .try_collect()?;

    let mut findings = Vec::new();
    for object in objects {
        let reference = ObjectRef::of(object);
        let own = findings_about(&world, object);
        if !own.is_empty() {
            findings.extend(own);
        } else if can_vouch_for(&world, object) {
            report.notes.push(match node_name(object) {
                "" => format!("Nothing is wrong with {reference}."),
                node => format!("Nothing is wrong with {reference} on the node {node}."),
            });
        } else {
            report.gaps.push(format!(
                "Nothing tells whether {reference} does its job: Skeg has no rule for its kind, \
                 and it has no condition such as Ready."
            ));
            let events = world.warnings(object);
            report
                .notes
                .extend(events.map(|event| format!("{reference} has the warning {event}")));
        }
    }
    report.findings = fold_sibling_pods(findings);
    Ok(report.sorted())
}

fn findings_about(world: &World, object: &Value) -> Vec<Finding> {
    let mut findings = diagnose(world, object);
    if findings.is_empty() {
        findings = latent::review(world, object);
    }
    let pods = world.pods_of(object);
    findings.extend(pods.iter().filter_map(|pod| latent::restarts(world, pod)));
    let active = pods.iter().filter(|pod| is_active(pod));
    findings.extend(active.filter_map(|pod| placement::unexpected_node(world, pod)));
    findings.extend(drain::obstacles(world, &pods));
    findings
}

/// An error repeats the `gaps`, as one of them may be why the object is missing.
fn find_target<'a>(
    world: &'a World,
    target: &str,
    namespace: &str,
    gaps: &[String],
) -> Result<&'a Value> {
    let Some((kind, name)) = target.split_once('/') else {
        bail!("{target:?} is not KIND/NAME, such as pod/web");
    };
    let caveat = gaps.iter().map(|gap| format!(" {gap}")).join("");
    let lower_case = kind.to_lowercase();
    let Some(table) = world
        .tables
        .iter()
        .find(|table| is_called(table, &lower_case))
    else {
        bail!("the cluster has no kind {kind:?}.{caveat}");
    };
    let namespace = if table.resource.namespaced {
        namespace
    } else {
        ""
    };
    if let Some(object) = table.get(namespace, name) {
        return Ok(object);
    }
    let namesake = table.objects().find(|other| other.name() == name);
    let hint = match namesake.map(Value::namespace) {
        Some(other) => format!(" There is one in {other}: add -n {other}."),
        None => String::new(),
    };
    let key = Key::new(namespace, name);
    bail!("there is no {} {key}.{hint}{caveat}", table.resource.kind)
}

/// Whether kubectl would take `word` for this resource, as it takes `deploy`, `deployments.apps`
/// and `deployment.v1.apps`.
fn is_called(table: &Table, word: &str) -> bool {
    let resource = &table.resource;
    let (name, group) = word.split_once('.').unwrap_or((word, ""));
    let mut names = [&resource.plural, &resource.singular, &resource.kind]
        .into_iter()
        .chain(&resource.short_names);
    let is_in_group = resource.group.starts_with(group)
        || group == format!("{}.{}", resource.version, resource.group);
    is_in_group && names.any(|own| own.eq_ignore_ascii_case(name))
}
