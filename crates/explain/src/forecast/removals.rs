//! What a change takes out of service: a running workload, a Service, a route, a custom resource.
//!
//! That may well be meant, so each is a warning. `losses` has the deletions that destroy data.

use skeg_client::resources::{CRON_JOBS, JOBS, NAMESPACES, PODS};
use skeg_object::Value;

use super::Forecast;
use super::history::PREEMPTED;
use crate::diagnosis::has_links;
use crate::objects::{controller_of, is_active, is_terminating, is_workload};
use crate::report::{Code, Finding, ObjectRef, counted};
use crate::world::World;

pub(super) fn findings(forecast: &Forecast) -> Vec<Finding> {
    let deleted = forecast.difference.deleted();
    let deleted = deleted.filter(|object| is_gone_on_its_own(forecast, object));
    let findings = deleted.filter_map(|object| {
        let cause = what_stops(&forecast.before, object)?;
        Some(forecast.before.finding(Code::ObjectDeleted, object, cause))
    });
    findings.collect()
}

/// Whether nothing has taken the object's name, and no other finding covers its deletion.
fn is_gone_on_its_own(forecast: &Forecast, object: &Value) -> bool {
    let Forecast { before, after, .. } = forecast;
    let is_there = |object: Option<&Value>| object.is_some_and(|it| !is_terminating(it));
    let reference = ObjectRef::of(object);
    let is_with_namespace = is_there(before.get(NAMESPACES, "", object.namespace()))
        && !is_there(after.get(NAMESPACES, "", object.namespace()));
    let is_with_crd = after.table(&reference.group, &reference.kind).is_none();
    let is_preempted = forecast
        .disruptions
        .get(object.uid())
        .is_some_and(|why| why == PREEMPTED);
    let is_covered =
        is_with_namespace || is_with_crd || is_preempted || controller_of(object).is_some();
    !is_covered && !is_there(after.find(&reference)) && object.annotation("helm.sh/hook").is_none()
}

/// Says what ends with an object, if anything does.
fn what_stops(world: &World, object: &Value) -> Option<String> {
    let reference = ObjectRef::of(object);
    if world.is_custom(object) && !has_links(&reference.group, &reference.kind) {
        return Some("It is deleted, and its operator may delete what it stands for.".to_owned());
    }
    if object.kind() == PODS.kind {
        return is_active(object).then(|| "It is deleted, and nothing replaces it.".to_owned());
    }
    if object.kind() == CRON_JOBS.kind || has_links(&reference.group, &reference.kind) {
        return Some("It is deleted.".to_owned());
    }
    if !is_workload(&reference) {
        return None;
    }
    let running = world
        .pods_of(object)
        .into_iter()
        .filter(|pod| is_active(pod))
        .count();
    if running == 0 {
        // Without its pods, only a Job can be taken to have none that run.
        let may_run = !world.knows(PODS) && object.kind() != JOBS.kind;
        return may_run.then(|| "It is deleted.".to_owned());
    }
    Some(format!(
        "It is deleted, though it has {}.",
        counted(running, "running pod")
    ))
}
