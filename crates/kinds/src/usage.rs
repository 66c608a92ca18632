//! What objects count for in a ResourceQuota.

use skeg_object::{GroupName, Quantity, Time, Value};
use skeg_schema::View;
use skeg_schema::api::core::v1::{
    PersistentVolumeClaim, Pod, PodAffinity, PodSpec, ResourceQuotaSpec, Service,
};
use skeg_schema::api::resource::v1::{DeviceSubRequest, ResourceClaim};

use crate::amounts::{HUGE_PAGES, is_extended};
use crate::core::claim::class_of;
use crate::core::pod::resources::{self, Side, Totals};

const COMPUTE: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
const STORAGE_CLASS: &str = ".storageclass.storage.k8s.io/";
const DEVICES: &str = ".deviceclass.resource.k8s.io/devices";
/// What a request for all the devices of a class counts for: the most that a claim can get.
const ALL_DEVICES: i64 = 32;

/// Measures the objects of one resource.
#[derive(Clone, Copy)]
pub struct Meter<'a>(pub GroupName<'a>);

impl Meter<'_> {
    /// The plural of a resource in the core group.
    fn core(&self) -> &str {
        if self.0.group.is_empty() {
            self.0.name
        } else {
            ""
        }
    }

    fn is_of_device_claims(self) -> bool {
        self.0.group == "resource.k8s.io" && self.0.name == "resourceclaims"
    }

    /// The names under which each object counts as one.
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
        let alias = aliased
            .contains(&self.core())
            .then(|| self.core().to_owned());
        std::iter::once(format!("count/{}", self.0))
            .chain(alias)
            .collect()
    }

    /// Whether an update of a subresource, or of the object if that is empty, can change what it
    /// counts for.
    pub fn changes_through(self, subresource: &str) -> bool {
        matches!(
            (self.core(), subresource),
            ("pods", "" | "resize") | ("persistentvolumeclaims", "" | "status") | ("services", "")
        )
    }

    /// Whether the objects can count towards a quota's limit of this name.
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
                _ => self.is_of_device_claims() && name.ends_with(DEVICES),
            }
    }

    pub fn usage(self, object: &Value) -> Totals {
        let mut usage: Totals = self
            .counts()
            .into_iter()
            .map(|name| (name.into(), 1.into()))
            .collect();
        match self.core() {
            "pods" if has_finished(Pod::of(object)) => drop(usage.remove("pods")),
            "pods" => add_pod(Pod::of(object).spec(), &mut usage),
            "services" => add_service(Service::of(object), &mut usage),
            "persistentvolumeclaims" => add_storage(object, &mut usage),
            _ if self.is_of_device_claims() => add_devices(ResourceClaim::of(object), &mut usage),
            _ => {}
        }
        usage
    }

    /// Whether a quota's scopes all take the object.
    pub fn is_in_scope(self, object: &Value, quota: ResourceQuotaSpec<'_>) -> bool {
        let names = |scope| match self.core() {
            "pods" => pod_scope(Pod::of(object), scope),
            "persistentvolumeclaims" if scope == "VolumeAttributesClass" => {
                Some(attribute_classes(object))
            }
            _ => None,
        };
        quota
            .scopes()
            .strs()
            .all(|scope| names(scope).is_some_and(|names| !names.is_empty()))
            && quota
                .scope_selector()
                .match_expressions()
                .iter()
                .all(|term| {
                    names(term.scope_name().get()).is_some_and(|names| {
                        match term.operator().get() {
                            "In" => names.iter().any(|name| term.values().contains(name)),
                            "NotIn" => {
                                names.is_empty()
                                    || names.iter().any(|name| !term.values().contains(name))
                            }
                            operator => names.is_empty() == (operator == "DoesNotExist"),
                        }
                    })
                })
    }

    /// Where processors or memory are limited, each container must say what it needs. Names those
    /// that do not.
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
            let silent = containers
                .filter(|container| !side.of(container.resources()).contains_key(resource));
            let silent: Vec<_> = silent.map(|container| container.name().get()).collect();
            (matches!(resource, "cpu" | "memory") && !silent.is_empty())
                .then(|| format!("{name} for: {}", silent.join(",")))
        });
        Some(gaps.collect::<Vec<_>>().join("; ")).filter(|gaps| !gaps.is_empty())
    }
}

/// When a deleted pod stops counting, though it is still there. One on a lost node is never
/// removed.
pub fn counts_until(pod: Pod<'_>) -> Option<Time> {
    let deleted = pod.metadata().deletion_timestamp().opt()?;
    Some(deleted.plus_seconds(pod.metadata().deletion_grace_period_seconds().get()))
}

fn has_finished(pod: Pod<'_>) -> bool {
    matches!(pod.status().phase().get(), "Failed" | "Succeeded")
        || counts_until(pod).is_some_and(|end| end < Time::now())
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
    let sizes = [
        claim.spec().resources().requests(),
        claim.status().allocated_resources(),
    ]
    .map(|list| list.get("storage").get());
    let size = sizes[0].max(sizes[1]);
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

fn add_devices(claim: ResourceClaim<'_>, usage: &mut Totals) {
    for request in claim.spec().devices().requests() {
        // Any one of the alternatives may be chosen, so each class is charged for its largest.
        let mut most = Totals::new();
        for wish in request
            .first_available()
            .iter()
            .chain(request.exactly().cast::<DeviceSubRequest<'_>>().present())
        {
            let devices = Quantity::from(if wish.allocation_mode() == "All" {
                ALL_DEVICES
            } else {
                wish.count().get()
            });
            let known = most
                .entry(format!("{}{DEVICES}", wish.device_class_name().get()).into())
                .or_default();
            *known = devices.max(*known);
        }
        for (name, devices) in most {
            let total = usage.entry(name).or_default();
            *total = *total + devices;
        }
    }
}

/// The names that a pod has in a scope, or `None` if the scope is not about pods.
fn pod_scope<'a>(pod: Pod<'a>, scope: &'a str) -> Option<Vec<&'a str>> {
    let spec = pod.spec();
    let holds = match scope {
        "PriorityClass" => return Some(spec.priority_class_name().opt().into_iter().collect()),
        "Terminating" | "NotTerminating" => {
            spec.active_deadline_seconds().is_set() == (scope == "Terminating")
        }
        "BestEffort" | "NotBestEffort" => {
            (resources::quality_of_service(spec) == "BestEffort") == (scope == "BestEffort")
        }
        "CrossNamespacePodAffinity" => [
            spec.affinity().pod_affinity(),
            spec.affinity().pod_anti_affinity().cast(),
        ]
        .into_iter()
        .any(crosses_namespaces),
        _ => return None,
    };
    Some(holds.then_some(scope).into_iter().collect())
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

/// Those that a claim has, asks for, or is on its way to.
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
