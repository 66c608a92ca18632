//! `skeg doctor`: what is wrong with a cluster as a whole, or soon will be.

pub(crate) mod extensions;
pub(crate) mod limits;

use itertools::Itertools;
use skeg_client::resources::{NODES, PODS};
use skeg_object::{Time, Value};
use skeg_schema::api::meta::v1::ObjectMeta;

use crate::Replica;
use crate::report::Report;
use crate::why::{deletion, drain, folded, unready_node};
use crate::world::World;

/// How long Kubernetes' own controllers get to finish a deletion.
const PATIENCE_SECONDS: i64 = 60;

pub fn doctor(replica: &Replica) -> Report {
    let world = replica.world();
    let mut report = replica.report();
    let objects = || world.tables.iter().flat_map(|table| table.objects());
    let findings = extensions::review_all(&world)
        .into_iter()
        .chain(world.all(NODES).filter_map(unready_node))
        .chain(drain::obstacles(
            &world,
            &world
                .all(PODS)
                .filter(|pod| world.node_of(pod).is_some())
                .collect_vec(),
        ))
        .chain(
            objects()
                .filter(|object| is_overdue(&world, object))
                .flat_map(|object| deletion::explain(&world, object)),
        )
        .chain(objects().flat_map(limits::review))
        .chain(limits::ranges(&world));
    report.findings = folded(findings.collect());
    report.tidied()
}

/// Nothing tells how long another program's finalizer may take, so one of those counts at once.
fn is_overdue(world: &World, object: &Value) -> bool {
    let metadata = ObjectMeta::of(&object["metadata"]);
    metadata.deletion_timestamp().opt().is_some_and(|due| {
        let is_foreign = |name: &str| {
            name != "batch.kubernetes.io/job-tracking"
                && deletion::waits_for(world, object, name).is_none()
        };
        due.plus_seconds(PATIENCE_SECONDS) < Time::now()
            || (due <= Time::now() && metadata.finalizers().strs().any(is_foreign))
    })
}
