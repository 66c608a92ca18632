//! The plugin LimitRanger. It gives containers the default requests and limits of their namespace's
//! LimitRanges, and refuses pods and PVCs that are outside their bounds.

use std::cmp::Ordering;

use async_trait::async_trait;
use skeg_kinds::amounts::ResourceList;
use skeg_kinds::core::pod::resources::{self, Side, Totals};
use skeg_object::{Map, Quantity, Refusal, Value};
use skeg_registry::{Admission, Attempt, Cache};
use skeg_schema::View;
use skeg_schema::api::core::v1::{
    ContainerMut, LimitRange, LimitRangeItem, PersistentVolumeClaim, Pod, PodMut,
};
use skeg_schema::api::meta::v1::PartialObjectMetadata;

use crate::{Context, Result, creates, updates};

pub(crate) struct LimitRanger {
    ranges: Cache<Value>,
}

impl LimitRanger {
    pub(crate) fn new(context: &Context) -> Self {
        Self {
            ranges: context.cache("", "limitranges"),
        }
    }
}

#[async_trait]
impl Admission for LimitRanger {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        let claims = "persistentvolumeclaims";
        let is_relevant = creates(attempt, "", "pods")
            || updates(attempt, "", "pods/resize")
            || creates(attempt, "", claims)
            || updates(attempt, "", claims);
        // An object that is being deleted must be able to lose its finalizers.
        let is_terminating = |old| {
            PartialObjectMetadata::of(old)
                .metadata()
                .deletion_timestamp()
                .is_set()
        };
        is_relevant && !attempt.old.is_some_and(is_terminating)
    }

    async fn mutate(&self, attempt: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        if let Some(pod) = object.filter(|object| object.kind() == "Pod") {
            for range in self.ranges.list(attempt.call.namespace()) {
                apply_defaults(LimitRange::of(&range), pod);
            }
        }
        Ok(())
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let Some(object) = object else { return Ok(()) };
        for range in self.ranges.list(attempt.call.namespace()) {
            let items = LimitRange::of(&range).spec().limits().iter();
            let violations: Vec<_> = items.flat_map(|item| violations(item, object)).collect();
            let refusal = match violations.as_slice() {
                [] => continue,
                [only] => attempt.forbidden(only),
                several => attempt.forbidden(format_args!("[{}]", several.join(", "))),
            };
            return Err(refusal.refused_by(Refusal::LimitRange));
        }
        Ok(())
    }
}

/// Fills in the requests and limits that containers lack, and lists them in an annotation.
fn apply_defaults(range: LimitRange<'_>, pod: &mut Value) {
    let mut requests = Map::new();
    let mut limits = Map::new();
    let items = range.spec().limits().iter();
    for item in items.filter(|item| item.r#type() == "Container") {
        requests.extend(item.default_request().as_slice().iter().cloned());
        limits.extend(item.default().as_slice().iter().cloned());
    }
    let mut notes = Vec::new();
    let mut fill = |role: &str, mut container: ContainerMut<'_>| {
        let name = container.view().name().get().to_owned();
        for (side, defaults) in [(Side::Requests, &requests), (Side::Limits, &limits)] {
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
            let missing = missing.join(", ");
            notes.push(format!("{missing} {} for {role} {name}", noun(side)));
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

/// What one item of a LimitRange judges: a container, a whole pod or a PVC.
struct Usage {
    requests: Totals,
    limits: Totals,
}

impl Usage {
    fn amount(&self, side: Side, resource: &str) -> Option<Quantity> {
        let amounts = match side {
            Side::Requests => &self.requests,
            Side::Limits => &self.limits,
        };
        amounts.get(resource).copied()
    }
}

fn noun(side: Side) -> &'static str {
    match side {
        Side::Requests => "request",
        Side::Limits => "limit",
    }
}

fn totals(list: ResourceList<'_>) -> Totals {
    list.iter()
        .map(|(name, amount)| (name.into(), amount.get()))
        .collect()
}

/// The parts of an object that an item's `type` applies to.
fn usages(item: LimitRangeItem<'_>, object: &Value) -> Vec<Usage> {
    let spec = Pod::of(object).spec();
    match (object.kind(), item.r#type().get()) {
        ("Pod", "Pod") => vec![Usage {
            requests: resources::without_overhead(spec, Side::Requests),
            limits: resources::without_overhead(spec, Side::Limits),
        }],
        ("Pod", "Container") => {
            let containers = spec.containers().iter().chain(spec.init_containers());
            let usages = containers.map(|container| Usage {
                requests: totals(container.resources().requests()),
                limits: totals(container.resources().limits()),
            });
            usages.collect()
        }
        ("PersistentVolumeClaim", "PersistentVolumeClaim") => {
            let resources = PersistentVolumeClaim::of(object).spec().resources();
            vec![Usage {
                requests: totals(resources.requests()),
                limits: Totals::new(),
            }]
        }
        _ => Vec::new(),
    }
}

/// Upstream's message for each constraint of the item that the object violates.
fn violations(item: LimitRangeItem<'_>, object: &Value) -> Vec<String> {
    const REQUEST_FIRST: [Side; 2] = [Side::Requests, Side::Limits];
    const LIMIT_FIRST: [Side; 2] = [Side::Limits, Side::Requests];

    let per = item.r#type().get();
    // A PVC has no limit, so its request is what a maximum bounds.
    let capped = if per == "PersistentVolumeClaim" {
        REQUEST_FIRST
    } else {
        LIMIT_FIRST
    };
    let mut violations = Vec::new();
    for usage in usages(item, object) {
        for (resource, min) in item.min().iter() {
            let min = min.get();
            if let Some(how) = beyond_bound(&usage, REQUEST_FIRST, resource, Ordering::Less, min) {
                violations.push(format!("minimum {resource} usage per {per} is {min}{how}"));
            }
        }
        for (resource, max) in item.max().iter() {
            let max = max.get();
            if let Some(how) = beyond_bound(&usage, capped, resource, Ordering::Greater, max) {
                violations.push(format!("maximum {resource} usage per {per} is {max}{how}"));
            }
        }
        for (resource, max) in item.max_limit_request_ratio().iter() {
            let max = max.get();
            if let Some(how) = beyond_ratio(&usage, resource, max) {
                violations.push(format!(
                    "{resource} max limit to request ratio per {per} is {max}{how}"
                ));
            }
        }
    }
    violations
}

/// Checks a resource's request and limit against a minimum (`beyond` is `Less`) or a maximum
/// (`Greater`). On a violation, returns the end of the message, such as `, but limit is 2`. It is
/// also a violation if `usage` has no amount for `sides[0]`.
fn beyond_bound(
    usage: &Usage,
    sides: [Side; 2],
    resource: &str,
    beyond: Ordering,
    bound: Quantity,
) -> Option<String> {
    if usage.amount(sides[0], resource).is_none() {
        return Some(format!(".  No {} is specified", noun(sides[0])));
    }
    sides.into_iter().find_map(|side| {
        let amount = usage.amount(side, resource)?;
        (amount.cmp(&bound) == beyond).then(|| format!(", but {} is {amount}", noun(side)))
    })
}

/// Checks `maxLimitRequestRatio`. Returns the end of the violation's message if the limit is more
/// than `max` times the request, or if either is unset or 0.
fn beyond_ratio(usage: &Usage, resource: &str, max: Quantity) -> Option<String> {
    let nanos = |side| {
        usage
            .amount(side, resource)
            .map_or(0, |amount| amount.nanos())
    };
    let request = nanos(Side::Requests);
    let limit = nanos(Side::Limits);
    if request == 0 || limit == 0 {
        return Some(", which needs both a request and a limit above 0".to_owned());
    }
    let ratio = limit as f64 / request as f64;
    let is_too_high = ratio * 1000.0 > max.millis() as f64;
    is_too_high.then(|| format!(", but provided ratio is {ratio:.6}"))
}
