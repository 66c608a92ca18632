//! A namespace's LimitRanges: default requests and limits, and the bounds on them.

use std::cmp::Ordering::{Greater, Less};

use async_trait::async_trait;
use skeg_kinds::amounts::ResourceList;
use skeg_kinds::core::pod::resources::{self, Side, Totals};
use skeg_object::{Map, Value};
use skeg_registry::{Admission, Attempt, Cache};
use skeg_schema::api::core::v1::{
    ContainerMut, LimitRange, LimitRangeItem, PersistentVolumeClaim, Pod, PodMut,
};

use crate::{Result, creates, updates};

pub(crate) struct LimitRanger(pub Cache<Value>);

#[async_trait]
impl Admission for LimitRanger {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        let claims = "persistentvolumeclaims";
        let is_relevant = creates(attempt, "", "pods")
            || updates(attempt, "", "pods/resize")
            || creates(attempt, "", claims)
            || updates(attempt, "", claims);
        is_relevant
            && attempt
                .old
                .is_none_or(|old| old["metadata"]["deletionTimestamp"].is_null())
    }

    async fn mutate(&self, attempt: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        if let Some(pod) = object.filter(|object| object.kind() == "Pod") {
            for range in self.0.list(attempt.call.namespace()).iter() {
                fill_in(LimitRange::of(range), pod);
            }
        }
        Ok(())
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let Some(object) = object else { return Ok(()) };
        for range in self.0.list(attempt.call.namespace()) {
            let items = LimitRange::of(&range).spec().limits().iter();
            let breaches: Vec<_> = items.flat_map(|item| breaches(item, object)).collect();
            match breaches.as_slice() {
                [] => {}
                [only] => return Err(attempt.forbidden(only)),
                several => return Err(attempt.forbidden(format_args!("[{}]", several.join(", ")))),
            }
        }
        Ok(())
    }
}

fn fill_in(range: LimitRange<'_>, pod: &mut Value) {
    let mut requests = Map::new();
    let mut limits = Map::new();
    for item in range
        .spec()
        .limits()
        .iter()
        .filter(|item| item.r#type() == "Container")
    {
        requests.extend(item.default_request().as_slice().iter().cloned());
        limits.extend(item.default().as_slice().iter().cloned());
    }
    let mut notes = Vec::new();
    let mut fill = |role: &str, mut container: ContainerMut<'_>| {
        let name = container.view().name().get().to_owned();
        for (side, noun, defaults) in [
            (Side::Requests, "request", &requests),
            (Side::Limits, "limit", &limits),
        ] {
            let given = side.of(container.view().resources());
            let missing: Vec<_> = defaults
                .keys()
                .filter(|resource| !given.contains_key(resource))
                .collect();
            if missing.is_empty() {
                continue;
            }
            let mut resources = container.resources();
            let mut list = if side == Side::Requests {
                resources.requests()
            } else {
                resources.limits()
            };
            for resource in missing.iter() {
                list.insert(resource, defaults.get(resource));
            }
            notes.push(format!("{} {noun} for {role} {name}", missing.join(", ")));
        }
    };
    let mut pod = PodMut::of(pod);
    for container in pod.spec().containers().iter() {
        fill("container", container);
    }
    for container in pod.spec().init_containers().iter() {
        fill("init container", container);
    }
    if !notes.is_empty() {
        let note = format!("LimitRanger plugin set: {}", notes.join("; "));
        pod.metadata()
            .annotations()
            .insert("kubernetes.io/limit-ranger", note);
    }
}

fn breaches(item: LimitRangeItem<'_>, object: &Value) -> Vec<String> {
    let totals = |list: ResourceList<'_>| {
        list.iter()
            .map(|(name, amount)| (name.into(), amount.get()))
            .collect()
    };
    let spec = Pod::of(object).spec();
    let subjects: Vec<[Totals; 2]> = match (object.kind(), item.r#type().get()) {
        ("Pod", "Pod") => {
            vec![[Side::Requests, Side::Limits].map(|side| resources::without_overhead(spec, side))]
        }
        ("Pod", "Container") => (spec.containers().iter().chain(spec.init_containers()))
            .map(|container| {
                [Side::Requests, Side::Limits].map(|side| totals(side.of(container.resources())))
            })
            .collect(),
        ("PersistentVolumeClaim", "PersistentVolumeClaim") => {
            vec![[
                totals(
                    PersistentVolumeClaim::of(object)
                        .spec()
                        .resources()
                        .requests(),
                ),
                Totals::new(),
            ]]
        }
        _ => Vec::new(),
    };
    subjects
        .iter()
        .flat_map(|[requests, limits]| judge(item, requests, limits))
        .collect()
}

fn judge(item: LimitRangeItem<'_>, requests: &Totals, limits: &Totals) -> Vec<String> {
    let per = item.r#type().get();
    let mut found = Vec::new();
    let request = ("request", requests);
    let limit = ("limit", limits);
    // The first amount must be given. A claim has no limit, so its request is what a maximum
    // bounds.
    let capped = if per == "PersistentVolumeClaim" {
        [request, limit]
    } else {
        [limit, request]
    };
    let bounds = [
        ("minimum", item.min(), [request, limit], Less),
        ("maximum", item.max(), capped, Greater),
    ];
    for (bound, list, sides, beyond) in bounds {
        for (name, allowed) in list.iter().map(|(name, amount)| (name, amount.get())) {
            let rule = format!("{bound} {name} usage per {per} is {allowed}");
            let mut given = sides
                .iter()
                .filter_map(|(noun, amounts)| Some((noun, amounts.get(name)?)));
            if !sides[0].1.contains_key(name) {
                found.push(format!("{rule}.  No {} is specified", sides[0].0));
            } else if let Some((noun, amount)) =
                given.find(|&(_, amount)| amount.cmp(&allowed) == beyond)
            {
                found.push(format!("{rule}, but {noun} is {amount}"));
            }
        }
    }
    for (name, allowed) in item
        .max_limit_request_ratio()
        .iter()
        .map(|(name, amount)| (name, amount.get()))
    {
        let rule = format!("{name} max limit to request ratio per {per} is {allowed}");
        match [requests, limits].map(|amounts| amounts.get(name).map_or(0, |amount| amount.nanos()))
        {
            [0, _] | [_, 0] => found.push(format!(
                "{rule}, which needs both a request and a limit above 0"
            )),
            [request, limit] => {
                let ratio = limit as f64 / request as f64;
                let is_too_high = ratio * 1000.0 > allowed.millis() as f64;
                found.extend(
                    is_too_high.then(|| format!("{rule}, but provided ratio is {ratio:.6}")),
                );
            }
        }
    }
    found
}
