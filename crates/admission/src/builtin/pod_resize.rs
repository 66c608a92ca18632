//! The plugins NodeDeclaredFeatureValidator and PodResizeValidator. They refuse a change to a pod
//! that its node could never carry out.

use async_trait::async_trait;
use skeg_kinds::core::pod::is_sidecar;
use skeg_kinds::core::pod::resources::{self, Side};
use skeg_object::{Cause, Quantity, Value};
use skeg_registry::{Admission, Attempt};
use skeg_release::{Minor, Release};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Container, Node, Pod, Volume};

use crate::{Result, fetch, updates};

/// The new and the old pod, if the write changes the spec of a pod that has a node.
fn changed_on_node<'a>(
    attempt: &Attempt<'a>,
    object: Option<&'a Value>,
) -> Option<(Pod<'a>, Pod<'a>)> {
    let new = Pod::of(object?);
    let old = Pod::of(attempt.old?);
    let has_changed = new.metadata().generation().get() != old.metadata().generation().get();
    (has_changed && !new.spec().node_name().is_empty()).then_some((new, old))
}

async fn node_of(attempt: &Attempt<'_>, pod: Pod<'_>) -> Result<Value> {
    let name = pod.spec().node_name().get();
    match fetch(attempt, "v1", "nodes", "", name).await {
        Err(error) if error.code == 404 => {
            Err(attempt.forbidden(format_args!("node {name:?} not found")))
        }
        outcome => outcome,
    }
}

/// A node must have declared, in `status.declaredFeatures`, each feature that an update needs.
pub(crate) struct NodeDeclaredFeatureValidator;

/// The declared features that an update of a pod needs, sorted.
fn features_for_update(new: Pod<'_>, old: Pod<'_>, release: Release) -> Vec<&'static str> {
    let is_guaranteed = old.status().qos_class() == "Guaranteed";
    let new = new.spec();
    let old = old.spec();
    let cpu = |container: Container<'_>| container.resources().requests().get("cpu").get();
    let mut containers = new.containers().iter().zip(old.containers());
    let resizes_cpu = containers.any(|(new, old)| cpu(new) != cpu(old));

    let mut init_containers = new.init_containers().iter().zip(old.init_containers());
    let resizes_init_container = init_containers
        .any(|(new, old)| !is_sidecar(old) && !new.resources().same(old.resources()));

    let size = |volume: Volume<'_>| volume.empty_dir().size_limit().opt();
    let resizes_volume = new.volumes().iter().zip(old.volumes()).any(|(new, old)| {
        let sizes = size(new).zip(size(old));
        new.empty_dir().medium() == "Memory" && sizes.is_some_and(|(new, old)| new != old)
    });

    let features = [
        (
            "GuaranteedQoSPodCPUResize",
            is_guaranteed && resizes_cpu && !release.is_at_least(Minor::V1_36),
        ),
        (
            "InPlacePodLevelResourcesVerticalScaling",
            !new.resources().same(old.resources()),
        ),
        (
            "InPlacePodVerticalScalingInitContainers",
            resizes_init_container,
        ),
        (
            "InPlacePodVerticalScalingMemoryBackedVolumes",
            resizes_volume,
        ),
    ];
    let needed = features.into_iter().filter(|(_, is_needed)| *is_needed);
    needed.map(|(name, _)| name).collect()
}

#[async_trait]
impl Admission for NodeDeclaredFeatureValidator {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        updates(attempt, "", "pods") || updates(attempt, "", "pods/resize")
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let Some((new, old)) = changed_on_node(attempt, object) else {
            return Ok(());
        };
        let mut missing = features_for_update(new, old, attempt.call.release());
        if missing.is_empty() {
            return Ok(());
        }
        let node = node_of(attempt, new).await?;
        missing.retain(|name| !Node::of(&node).status().declared_features().contains(name));
        if missing.is_empty() {
            return Ok(());
        }
        Err(attempt.forbidden(format_args!(
            "pod update requires features {} which are not available on node {:?}",
            missing.join(", "),
            node.name()
        )))
    }
}

/// A pod can be resized only on a Linux node, and only to what that node could hold at all.
pub(crate) struct PodResizeValidator;

#[async_trait]
impl Admission for PodResizeValidator {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        updates(attempt, "", "pods/resize")
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let Some((pod, _)) = changed_on_node(attempt, object) else {
            return Ok(());
        };
        let node = node_of(attempt, pod).await?;
        let refuse = |reason: &str, why: String| {
            Err(attempt
                .forbidden(why)
                .caused_by([Cause::new(reason, "", "")]))
        };
        if let Some(os) = node.label("kubernetes.io/os").filter(|os| *os != "linux") {
            let name = node.name();
            let why =
                format!("pod resize is only supported on linux nodes, node {name:?} is {os:?}");
            return refuse("UnsupportedPlatform", why);
        }
        let shortages = shortages(pod, Node::of(&node));
        if shortages.is_empty() {
            return Ok(());
        }
        let shortages = shortages.join("; ");
        let why = format!("node didn't have enough allocatable resources: {shortages}");
        refuse("NodeCapacity", why)
    }
}

/// Describes each resource of which a pod asks for more than a node has for all its pods.
fn shortages(pod: Pod<'_>, node: Node<'_>) -> Vec<String> {
    let requests = resources::of_pod(pod.spec(), Side::Requests);
    let mut shortages = Vec::new();
    for name in ["cpu", "memory"] {
        let requested = requests.get(name).copied().unwrap_or_default();
        let allocatable = node.status().allocatable().get(name).get();
        let show = |amount: Quantity| match name {
            "cpu" => amount.millis(),
            _ => amount.units(),
        };
        if requested > allocatable {
            shortages.push(format!(
                "{name}, requested: {}, allocatable: {}",
                show(requested),
                show(allocatable)
            ));
        }
    }
    shortages
}
