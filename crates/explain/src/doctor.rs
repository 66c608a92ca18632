//! `skeg doctor`: what is wrong with a cluster as a whole, or soon will be.
//!
//! This module chooses the objects to look at. `diagnosis` judges them.

use itertools::Itertools;
use skeg_client::resources::{NODES, PODS};
use skeg_object::{Time, Value};

use crate::Replica;
use crate::diagnosis::{deletion, drain, extensions, limits, readiness};
use crate::objects::metadata;
use crate::report::{Report, fold_sibling_pods};
use crate::world::World;

/// How long Kubernetes' own controllers get to finish a deletion.
const DELETION_GRACE_SECONDS: i64 = 60;

/// Looks for webhooks and aggregated APIs that are down, nodes that are not ready, obstacles to a
/// drain, stuck deletions, and limits that are nearly reached.
pub fn doctor(replica: &Replica) -> Report {
    let world = replica.world();
    let objects = || world.tables.iter().flat_map(|table| table.objects());

    let mut findings = extensions::review_all(&world);
    findings.extend(world.all(NODES).filter_map(readiness::unready_node));
    let pods_on_nodes = world.all(PODS).filter(|pod| world.node_of(pod).is_some());
    findings.extend(drain::obstacles(&world, &pods_on_nodes.collect_vec()));
    for object in objects().filter(|object| is_deletion_overdue(&world, object)) {
        findings.extend(deletion::explain(&world, object));
    }
    findings.extend(objects().flat_map(limits::review));
    findings.extend(limits::nearly_full_ranges(&world));

    let report = Report {
        findings: fold_sibling_pods(findings),
        ..replica.report()
    };
    report.sorted()
}

/// Whether a terminating object should be gone by now. Nothing tells how long another program's
/// finalizer may take, so one of those counts at once.
fn is_deletion_overdue(world: &World, object: &Value) -> bool {
    let Some(due) = metadata(object).deletion_timestamp().opt() else {
        return false;
    };
    let is_foreign = |finalizer: &str| {
        finalizer != "batch.kubernetes.io/job-tracking"
            && deletion::blockers(world, object, finalizer).is_none()
    };
    let now = Time::now();
    due.plus_seconds(DELETION_GRACE_SECONDS) < now
        || (due <= now && metadata(object).finalizers().strs().any(is_foreign))
}
