//! A ResourceQuota's status: its limits, and how much of each the namespace uses.

use std::time::Duration;

use skeg_client::resources::QUOTAS;
use skeg_client::{Change, Client, Controller, Informer, Key, Next, Queue, Result};
use skeg_kinds::usage::Meter;
use skeg_object::{GroupName, Map, Quantity, value};
use skeg_schema::View;
use skeg_schema::api::core::v1::ResourceQuota;

use crate::Context;
use crate::everything::{Everything, Source};

/// Admission charges for a write before it is stored, and the write may yet fail. A count this much later sees both.
const SETTLING_TIME: Duration = Duration::from_secs(10);

pub(crate) async fn run(context: Context) {
    let (quotas, everything, queue) = (context.informer(QUOTAS), Everything::default(), Queue::default());
    let hearing = everything.follow(&context.connection, |source, change| hear(source, change, &quotas, &queue));
    let controller = Controller::with_queue(context.name, queue.clone());
    tokio::join!(hearing, controller.run(|key| recount(&context.client, &quotas, &everything, key)));
}

fn meter(source: &Source) -> Meter<'_> {
    Meter(GroupName::new(source.resource.group(), &source.resource.plural))
}

fn hear(source: &Source, change: &Change, quotas: &Informer, queue: &Queue) {
    let (key, meter) = (&change.entry().key, meter(source));
    if source.resource == *QUOTAS {
        let quota = change.new_tree();
        match quota["spec"] == change.old_tree()["spec"] && quota["spec"]["hard"] == quota["status"]["hard"] {
            true => queue.add_after(key.clone(), SETTLING_TIME),
            false => queue.add(key.clone()),
        }
    }
    let affected = quotas.in_namespace(&key.namespace);
    // What admission has charged for needs no count; only what is given back does.
    let gives_back = || match (&change.old, &change.new) {
        (_, None) => true,
        (None, _) => false,
        _ => meter.changes_through("") && meter.usage(change.old_tree()) != meter.usage(change.new_tree()),
    };
    if !affected.is_empty() && gives_back() {
        affected.iter().for_each(|quota| queue.add(quota.key.clone()));
    }
}

async fn recount(client: &Client, quotas: &Informer, everything: &Everything, key: Key) -> Result<Next> {
    let Some(mut quota) = quotas.get(&key).map(|found| found.tree()) else { return Ok(Next::Never) };
    let (spec, mut used) = (ResourceQuota::of(&quota).spec(), Map::new());
    for source in everything.sources().iter().filter(|source| source.namespaced) {
        let meter = meter(source);
        let mut totals: Vec<_> =
            spec.hard().keys().filter(|name| meter.measures(name)).map(|name| (name, Quantity::default())).collect();
        let objects = if totals.is_empty() { Vec::new() } else { source.objects.in_namespace(&key.namespace) };
        for object in objects.iter().map(|entry| entry.tree()).filter(|object| meter.is_in_scope(object, spec)) {
            let usage = meter.usage(&object);
            totals.iter_mut().for_each(|(name, total)| *total = *total + usage.get(*name).copied().unwrap_or_default());
        }
        used.extend(totals);
    }
    // A limit on a kind that is not served yet has no usage, which makes admission refuse that kind.
    let is_complete = used.len() == spec.hard().len();
    let status = value!({"hard": (spec.hard().value()), "used": used});
    if !skeg_schema::api::core::v1::ResourceQuotaStatus::schema().same(&status, &quota["status"]) {
        quota.set("status", status);
        client.update_status(QUOTAS, quota).await?;
    }
    Ok(if is_complete { Next::Never } else { Next::After(SETTLING_TIME) })
}
