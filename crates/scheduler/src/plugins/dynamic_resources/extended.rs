//! Extended resources that DRA provides. A container may ask for `example.com/gpu: 1` in the old
//! way. On a node where no device plugin offers that resource, the scheduler makes a ResourceClaim
//! for it, from the DeviceClass that has this `extendedResourceName`.

use std::cmp::Reverse;

use skeg_client::Owner;
use skeg_kinds::core::pod::is_sidecar;
use skeg_kinds::devices::{EXTENDED_RESOURCE_CLAIM, IMPLICIT_RESOURCE_PREFIX};
use skeg_object::{Value, names, value};
use skeg_schema::api::core::v1::{Container, Pod};
use skeg_schema::api::resource::v1::DeviceClass;

use crate::snapshot::objects::Objects;

/// An extended resource of a pod, and the DeviceClass that provides it.
#[derive(Clone, Copy)]
pub(super) struct Backed<'a> {
    pub resource: &'a str,
    class: &'a str,
}

/// The ResourceClaim to create for a pod's extended resources.
#[derive(Clone, Debug)]
pub(crate) struct ExtendedClaim {
    /// The claim.
    pub object: Value,
    /// The pod's `extendedResourceClaimStatus`, which tells the kubelet which devices each
    /// container gets.
    pub pod_status: Value,
}

/// One request of the claim.
#[derive(Clone)]
struct Request {
    name: String,
    count: i64,
    /// The index of its container, counting the init containers first.
    container: usize,
}

impl<'a> Backed<'a> {
    /// Finds the class for a resource. Of several, the newest counts, and then the first by name.
    pub(super) fn find(resource: &'a str, objects: &'a Objects) -> Option<Self> {
        let provides = |class: &&Value| {
            resource.strip_prefix(IMPLICIT_RESOURCE_PREFIX) == Some(class.name())
                || DeviceClass::of(class).spec().extended_resource_name() == resource
        };
        let precedence = |class: &&'a Value| {
            let created = DeviceClass::of(class).metadata().creation_timestamp();
            (created.opt(), Reverse(class.name()))
        };
        let classes = objects.device_classes.all().filter(provides);
        let class = classes.max_by_key(precedence)?.name();
        Some(Self { resource, class })
    }
}

impl ExtendedClaim {
    pub(super) fn new(pod: &Value, resources: &[Backed<'_>]) -> Self {
        let spec = Pod::of(pod).spec();
        let init = spec.init_containers();
        let containers: Vec<_> = init.iter().chain(spec.containers()).collect();
        let mut requests = Vec::new();
        let mut mappings = Vec::new();
        for Backed { resource, class } in resources {
            let uses = assign(&containers, init.len(), resource);
            for (container, request) in &uses {
                mappings.push(value!({
                    "containerName": (containers[*container].name().get()),
                    "resourceName": (*resource),
                    "requestName": (request.name.as_str()),
                }));
                if request.container == *container {
                    let exactly = value!({
                        "deviceClassName": (*class),
                        "allocationMode": "ExactCount",
                        "count": (request.count),
                    });
                    requests.push(value!({"name": (request.name.as_str()), "exactly": exactly}));
                }
            }
        }
        requests.sort_by(|a, b| a["name"].text().cmp(b["name"].text()));
        let prefix = format!("{}-extended-resources-", pod.name());
        let name = names::generate(&prefix);
        let mut owner = Owner::reference(pod);
        // The scheduler may not block a pod's deletion.
        owner.remove("blockOwnerDeletion");
        let metadata = value!({
            "namespace": (pod.namespace()),
            "name": (name.as_str()),
            "annotations": {EXTENDED_RESOURCE_CLAIM: "true"},
            "ownerReferences": [owner],
        });
        Self {
            object: value!({"metadata": metadata, "spec": {"devices": {"requests": requests}}}),
            pod_status: value!({"resourceClaimName": name, "requestMappings": mappings}),
        }
    }
}

/// Says which requests each container uses for one resource, by the container's index.
///
/// A container that runs for the pod's whole life has devices of its own. A plain init container
/// has ended before those that follow it start, so it borrows theirs. What the init containers still
/// lack then comes from one request that they all share.
fn assign(
    containers: &[Container<'_>],
    init_count: usize,
    resource: &str,
) -> Vec<(usize, Request)> {
    let runs_alone =
        |need: &Request| need.container < init_count && !is_sidecar(containers[need.container]);
    let needs = containers.iter().enumerate();
    let (passing, lasting): (Vec<_>, Vec<_>) = needs
        .filter_map(|(index, container)| need_of(index, *container, resource))
        .partition(runs_alone);

    let lacks = |need: &Request| {
        let later = lasting
            .iter()
            .filter(|other| other.container > need.container);
        need.count - later.map(|other| other.count).sum::<i64>()
    };
    let neediest = passing.iter().min_by_key(|need| Reverse(lacks(need)));
    let shared = neediest.map(|need| Request {
        count: lacks(need),
        ..need.clone()
    });

    let mut uses: Vec<_> = lasting
        .iter()
        .map(|own| (own.container, own.clone()))
        .collect();
    for need in &passing {
        let later = lasting
            .iter()
            .filter(|other| other.container > need.container);
        let mut missing = need.count;
        for source in later.chain(&shared) {
            if missing <= 0 {
                break;
            }
            missing -= source.count;
            uses.push((need.container, source.clone()));
        }
    }
    uses
}

/// The request for all that a container asks of a resource, if it asks for any.
fn need_of(index: usize, container: Container<'_>, resource: &str) -> Option<Request> {
    let mut amounts = container.resources().requests().iter().enumerate();
    let (position, (_, amount)) = amounts.find(|(_, (name, _))| *name == resource)?;
    let count = amount.get().units();
    (count > 0).then(|| Request {
        name: format!("container-{index}-request-{position}"),
        count,
        container: index,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn init_containers_borrow_the_devices_of_later_containers_and_share_the_rest() {
        let container = |name: &str, count: &str| value!({"name": name, "resources": {"requests": {"cpu": "1", "x.io/gpu": count}}});
        let pod = value!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "uid": "u"},
            "spec": {
                "initContainers": [(container("small", "1")), (container("big", "5"))],
                "containers": [(container("a", "1")), (container("b", "2"))],
            },
        });
        let gpu = Backed {
            resource: "x.io/gpu",
            class: "gpu",
        };
        let claim = ExtendedClaim::new(&pod, &[gpu]);
        let requests = claim.object["spec"]["devices"]["requests"].items().iter();
        let requests =
            requests.map(|it| format!("{} {}", it["name"].text(), it["exactly"]["count"]));
        assert_eq!(
            Vec::from_iter(requests),
            [
                "container-1-request-1 2",
                "container-2-request-1 1",
                "container-3-request-1 2"
            ]
        );
        let mappings = claim.pod_status["requestMappings"].items().iter();
        let mappings = mappings.map(|it| {
            format!(
                "{} {}",
                it["containerName"].text(),
                &it["requestName"].text()[10..11]
            )
        });
        assert_eq!(
            Vec::from_iter(mappings),
            ["a 2", "b 3", "small 2", "big 2", "big 3", "big 1"]
        );
    }
}
