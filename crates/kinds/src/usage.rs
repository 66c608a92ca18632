//! Computes how much of a ResourceQuota an object uses. Quota admission and the quota controller
//! both call it, so that they agree. Upstream's counterparts are the quota evaluators.

mod device_classes;

use skeg_object::{GroupName, Quantity, Time, Value};
use skeg_schema::View;
use skeg_schema::api::core::v1::{
    PersistentVolumeClaim, Pod, PodAffinity, PodSpec, ResourceQuotaSpec,
    ScopedResourceSelectorRequirement, Service,
};
use skeg_schema::api::resource::v1::{DeviceSubRequest, ResourceClaim};

pub use self::device_classes::{ExtendedResources, has_paid_for, requesting_pod};
use crate::amounts::{HUGE_PAGES, is_extended};
use crate::core::claim::class_of;
use crate::core::pod::resources::{self, Side, Totals};

const COMPUTE: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
const STORAGE_CLASS: &str = ".storageclass.storage.k8s.io/";
const DEVICES: &str = ".deviceclass.resource.k8s.io/devices";
/// What a request with `allocationMode: All` is charged: the most devices that a claim can get.
const ALL_DEVICES: i64 = 32;

/// The quota evaluator for the objects of one resource.
#[derive(Clone, Copy)]
pub struct QuotaEvaluator<'a>(pub GroupName<'a>);

impl QuotaEvaluator<'_> {
    /// The resource's plural name if it is in the core group, and otherwise `""`.
    fn core(&self) -> &str {
        if self.0.group.is_empty() {
            self.0.name
        } else {
            ""
        }
    }

    fn is_resource_claims(self) -> bool {
        self.0.group == "resource.k8s.io" && self.0.name == "resourceclaims"
    }

    /// The quota names that count these objects, such as `count/pods` and `pods`.
    fn counts(self) -> Vec<String> {
        let aliased = [
            "configmaps",
            "persistentvolumeclaims",
            "pods",
            "replicationcontrollers",
            "resourcequotas",
            "secrets",
            "services",
        ];
        let mut names = vec![format!("count/{}", self.0)];
        if aliased.contains(&self.core()) {
            names.push(self.core().to_owned());
        }
        names
    }

    /// Whether an update of `subresource` can change an object's usage. An empty `subresource`
    /// means the object itself.
    pub fn usage_changes_through(self, subresource: &str) -> bool {
        matches!(
            (self.core(), subresource),
            ("pods", "" | "resize") | ("persistentvolumeclaims", "" | "status") | ("services", "")
        )
    }

    /// Whether these objects can count towards the quota limit called `name`.
    pub fn measures(self, name: &str) -> bool {
        let requested = name.strip_prefix("requests.");
        self.counts().iter().any(|count| count == name)
            || match self.core() {
                "pods" => {
                    COMPUTE.contains(&name.strip_prefix("limits.").or(requested).unwrap_or(name))
                        || requested.unwrap_or(name).starts_with(HUGE_PAGES)
                        || requested.is_some_and(is_extended)
                }
                "services" => matches!(name, "services.loadbalancers" | "services.nodeports"),
                "persistentvolumeclaims" => {
                    let in_any_class = name
                        .split_once(STORAGE_CLASS)
                        .map_or(name, |(_, rest)| rest);
                    matches!(in_any_class, "persistentvolumeclaims" | "requests.storage")
                }
                _ => self.is_resource_claims() && name.ends_with(DEVICES),
            }
    }

    /// The object's usage, by quota name. A finished pod counts only towards `count/pods`.
    pub fn usage(self, object: &Value) -> Totals {
        let mut usage: Totals = self
            .counts()
            .into_iter()
            .map(|name| (name.into(), 1.into()))
            .collect();
        match self.core() {
            "pods" if has_finished(Pod::of(object)) => {
                usage.remove("pods");
            }
            "pods" => add_pod(Pod::of(object).spec(), &mut usage),
            "services" => add_service(Service::of(object), &mut usage),
            "persistentvolumeclaims" => add_storage(object, &mut usage),
            _ if self.is_resource_claims() => add_devices(object, &mut usage),
            _ => {}
        }
        usage
    }

    /// Whether the object matches all of a quota's `scopes` and its `scopeSelector`.
    pub fn is_in_scope(self, object: &Value, quota: ResourceQuotaSpec<'_>) -> bool {
        let values_in = |scope| match self.core() {
            "pods" => pod_scope(Pod::of(object), scope),
            "persistentvolumeclaims" if scope == "VolumeAttributesClass" => {
                Some(attribute_classes(object))
            }
            _ => None,
        };
        let has_scope = |scope| values_in(scope).is_some_and(|values| !values.is_empty());
        let mut terms = quota.scope_selector().match_expressions().iter();
        quota.scopes().strs().all(has_scope)
            && terms.all(|term| {
                values_in(term.scope_name().get()).is_some_and(|values| matches_term(term, &values))
            })
    }

    /// A quota on CPU or memory requires every container to set that resource. Lists the containers
    /// that do not, for each name in `limited`, or returns `None` if all do.
    pub fn unspecified(self, object: &Value, limited: &[&str]) -> Option<String> {
        let spec = Pod::of(object).spec();
        if self.core() != "pods"
            || !spec.resources().requests().is_empty()
            || !spec.resources().limits().is_empty()
        {
            return None;
        }
        let gaps = limited.iter().filter_map(|name| {
            let (side, resource) = match name.strip_prefix("limits.") {
                Some(resource) => (Side::Limits, resource),
                None => (
                    Side::Requests,
                    name.strip_prefix("requests.").unwrap_or(name),
                ),
            };
            let containers = spec.containers().iter().chain(spec.init_containers());
            let unset = containers
                .filter(|container| !side.of(container.resources()).contains_key(resource));
            let unset: Vec<_> = unset.map(|container| container.name().get()).collect();
            (matches!(resource, "cpu" | "memory") && !unset.is_empty())
                .then(|| format!("{name} for: {}", unset.join(",")))
        });
        Some(gaps.collect::<Vec<_>>().join("; ")).filter(|gaps| !gaps.is_empty())
    }
}

fn matches_term(term: ScopedResourceSelectorRequirement<'_>, values: &[&str]) -> bool {
    match term.operator().get() {
        "In" => values.iter().any(|value| term.values().contains(value)),
        "NotIn" => values.is_empty() || values.iter().any(|value| !term.values().contains(value)),
        "DoesNotExist" => values.is_empty(),
        _ => !values.is_empty(),
    }
}

/// The time at which a terminating pod stops counting towards quota, even if it still exists.
/// Without this limit a pod on a lost node, which is never removed, would count forever.
pub fn quota_usage_ends_at(pod: Pod<'_>) -> Option<Time> {
    let deleted = pod.metadata().deletion_timestamp().opt()?;
    Some(deleted.plus_seconds(pod.metadata().deletion_grace_period_seconds().get()))
}

fn has_finished(pod: Pod<'_>) -> bool {
    matches!(pod.status().phase().get(), "Failed" | "Succeeded")
        || quota_usage_ends_at(pod).is_some_and(|end| end < Time::now())
}

fn add_pod(spec: PodSpec<'_>, usage: &mut Totals) {
    for (name, amount) in resources::of_pod(spec, Side::Requests) {
        usage.insert(format!("requests.{name}").into(), amount);
        if !is_extended(&name) {
            usage.insert(name, amount);
        }
    }
    let limits = resources::of_pod(spec, Side::Limits)
        .into_iter()
        .filter(|(name, _)| COMPUTE.contains(&name.as_str()));
    usage.extend(limits.map(|(name, amount)| (format!("limits.{name}").into(), amount)));
}

fn add_service(service: Service<'_>, usage: &mut Totals) {
    let spec = service.spec();
    let kind = service.spec().r#type().get();
    let allocates = kind == "NodePort"
        || (kind == "LoadBalancer"
            && spec.allocate_load_balancer_node_ports().opt() != Some(false));
    let ports = spec
        .ports()
        .iter()
        .filter(|port| allocates || port.node_port().get() != 0);
    usage.insert(
        "services.nodeports".into(),
        ports.map(|_| 1).sum::<i64>().into(),
    );
    usage.insert(
        "services.loadbalancers".into(),
        i64::from(kind == "LoadBalancer").into(),
    );
}

fn add_storage(object: &Value, usage: &mut Totals) {
    let claim = PersistentVolumeClaim::of(object);
    let requested = claim.spec().resources().requests().get("storage").get();
    let allocated = claim.status().allocated_resources().get("storage").get();
    let size = requested.max(allocated);
    let size = if size.is_whole() {
        size
    } else {
        size.units().into()
    };
    usage.insert("requests.storage".into(), size);
    let class = class_of(object);
    if !class.is_empty() {
        usage.insert(
            format!("{class}{STORAGE_CLASS}persistentvolumeclaims").into(),
            1.into(),
        );
        usage.insert(
            format!("{class}{STORAGE_CLASS}requests.storage").into(),
            size,
        );
    }
}

fn add_devices(claim: &Value, usage: &mut Totals) {
    // v1beta1 has a request's fields in another place.
    let claim = crate::convert(claim.clone(), "resource.k8s.io/v1");
    let claim = ResourceClaim::of(&claim);
    for request in claim.spec().devices().requests() {
        // Any one of the alternatives may be chosen, so each class is charged for its largest.
        let mut most = Totals::new();
        for alternative in request
            .first_available()
            .iter()
            .chain(request.exactly().cast::<DeviceSubRequest<'_>>().present())
        {
            let devices = Quantity::from(if alternative.allocation_mode() == "All" {
                ALL_DEVICES
            } else {
                alternative.count().get()
            });
            let largest = most
                .entry(format!("{}{DEVICES}", alternative.device_class_name().get()).into())
                .or_default();
            *largest = devices.max(*largest);
        }
        for (name, devices) in most {
            let total = usage.entry(name).or_default();
            *total = *total + devices;
        }
    }
}

/// The values that a pod has for a quota scope, or `None` if the scope is not about pods. A scope
/// such as `BestEffort` has its own name as its value if the pod is in it, and no value otherwise.
fn pod_scope<'a>(pod: Pod<'a>, scope: &'a str) -> Option<Vec<&'a str>> {
    let spec = pod.spec();
    let holds = match scope {
        "PriorityClass" => return Some(spec.priority_class_name().opt().into_iter().collect()),
        "Terminating" | "NotTerminating" => {
            spec.active_deadline_seconds().is_set() == (scope == "Terminating")
        }
        "BestEffort" | "NotBestEffort" => {
            (resources::qos_class(spec) == "BestEffort") == (scope == "BestEffort")
        }
        "CrossNamespacePodAffinity" => [
            spec.affinity().pod_affinity(),
            spec.affinity().pod_anti_affinity().cast(),
        ]
        .into_iter()
        .any(crosses_namespaces),
        _ => return None,
    };
    Some(if holds { vec![scope] } else { Vec::new() })
}

fn crosses_namespaces(affinity: PodAffinity<'_>) -> bool {
    let preferred = affinity
        .preferred_during_scheduling_ignored_during_execution()
        .iter()
        .map(|term| term.pod_affinity_term());
    let mut terms = affinity
        .required_during_scheduling_ignored_during_execution()
        .iter()
        .chain(preferred);
    terms.any(|term| !term.namespaces().is_empty() || term.namespace_selector().is_set())
}

/// The VolumeAttributesClasses that a PVC asks for, has now, or is being modified to.
fn attribute_classes(claim: &Value) -> Vec<&str> {
    let spec = PersistentVolumeClaim::of(claim).spec();
    let status = PersistentVolumeClaim::of(claim).status();
    let target = status
        .modify_volume_status()
        .target_volume_attributes_class_name();
    let names = [
        spec.volume_attributes_class_name(),
        status.current_volume_attributes_class_name(),
        target,
    ];
    names
        .into_iter()
        .map(|name| name.get())
        .filter(|name| !name.is_empty())
        .collect()
}
