//! `skeg why`: the cause of one object's state, followed down to its root.

mod claims;
pub(crate) mod deletion;
pub(crate) mod drain;
mod pending;
mod placement;
mod readiness;
mod remedies;
pub(crate) mod services;
pub(crate) mod workloads;

use anyhow::{Context, Result};
use itertools::Itertools;
use skeg_client::Key;
use skeg_object::Value;

pub(crate) use self::readiness::unready_node;
use crate::doctor::extensions;
use crate::report::{Finding, Report, Subject, counted};
use crate::world::{Table, World, has_ended, is_deleted, node_name};
use crate::{Replica, doctor};

/// `target` is `KIND/NAME`, with any name for the kind that kubectl takes.
pub fn why(replica: &Replica, target: &str) -> Result<Report> {
    let world = replica.world();
    let mut report = replica.report();
    let (kind, name) = target
        .split_once('/')
        .with_context(|| format!("{target:?} is not KIND/NAME, such as pod/web"))?;
    let caveat = report.gaps.iter().map(|gap| format!(" {gap}")).join("");
    let table = world
        .tables
        .iter()
        .find(|table| is_called(table, &kind.to_lowercase()));
    let table = table.with_context(|| format!("the cluster has no kind {kind:?}.{caveat}"))?;
    let namespace = if table.resource.namespaced {
        replica.source.namespace.as_str()
    } else {
        ""
    };
    let object = table.get(namespace, name).with_context(|| {
        let elsewhere = table
            .objects()
            .find(|other| other.name() == name)
            .map(Value::namespace);
        let hint = elsewhere
            .map(|other| format!(" There is one in {other}: add -n {other}."))
            .unwrap_or_default();
        format!(
            "there is no {} {}.{hint}{caveat}",
            table.resource.kind,
            Key::new(namespace, name)
        )
    })?;

    report.findings = troubles(&world, object);
    for pod in world
        .pods_of(object)
        .into_iter()
        .filter(|pod| !is_deleted(pod) && !has_ended(pod))
    {
        report.findings.extend(placement::surprise(&world, pod));
    }
    report
        .findings
        .extend(drain::obstacles(&world, &world.pods_of(object)));
    if report.is_clean() {
        let place = Some(node_name(object))
            .filter(|node| !node.is_empty())
            .map(|node| format!(" on the node {node}"));
        report.notes.push(format!(
            "Nothing is wrong with {}{}.",
            Subject::of(object),
            place.unwrap_or_default()
        ));
    }
    report.findings = folded(report.findings);
    Ok(report.tidied())
}

fn is_called(table: &Table, word: &str) -> bool {
    let resource = &table.resource;
    let (name, group) = word.split_once('.').unwrap_or((word, ""));
    let mut names = [&resource.plural, &resource.singular, &resource.kind]
        .into_iter()
        .chain(&resource.short_names);
    names.any(|known| known.eq_ignore_ascii_case(name))
        && (resource.group.starts_with(group)
            || group == format!("{}.{}", resource.version, resource.group))
}

/// Why an object does not do its job.
pub(crate) fn troubles(world: &World, object: &Value) -> Vec<Finding> {
    if is_deleted(object) {
        return deletion::explain(world, object);
    }
    let subject = Subject::of(object);
    match (subject.group.as_str(), object.kind()) {
        ("", "Pod") if node_name(object).is_empty() && !has_ended(object) => {
            pending::explain(world, object)
        }
        ("", "Pod") => readiness::explain(world, object),
        ("", "Node") => drain::explain(world, object),
        ("", "Service") => services::explain(world, object),
        ("", "PersistentVolumeClaim") => claims::explain(world, object),
        ("", "ReplicationController") | ("apps" | "batch", _) => workloads::explain(world, object),
        ("policy", "PodDisruptionBudget") => Vec::from_iter(drain::hopeless_budget(object)),
        _ => {
            let own = extensions::review(world, object)
                .into_iter()
                .chain(doctor::limits::review(object));
            own.chain(workloads::of_operator(world, object)).collect()
        }
    }
}

/// Of the pods of one owner that have the same trouble, one stands for all.
pub(crate) fn folded(findings: Vec<Finding>) -> Vec<Finding> {
    let likeness = |finding: &Finding| {
        let is_pod = finding.subject.kind == "Pod";
        (
            finding.code,
            if is_pod {
                finding.root()
            } else {
                &finding.subject
            }
            .clone(),
            (!is_pod).then(|| finding.cause.clone()),
        )
    };
    let distinct = findings
        .iter()
        .unique_by(|finding| (finding.code, &finding.subject, &finding.cause));
    let counts = distinct.map(likeness).counts();
    let firsts = findings
        .iter()
        .unique_by(|finding| likeness(finding))
        .map(|finding| {
            let others = Some(counts[&likeness(finding)] - 1).filter(|&others| others > 0);
            finding.clone().shown_by(others.map(|others| {
                format!(
                    "The same goes for {} of {}.",
                    counted(others, "more pod"),
                    finding.root()
                )
            }))
        });
    firsts.collect()
}
