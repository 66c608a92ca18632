//! The plugin AlwaysPullImages. A pod pulls each of its images, so that it cannot run a private one
//! that another pod has left on the node.

use std::collections::HashSet;

use async_trait::async_trait;
use skeg_kinds::core::pod::all_containers;
use skeg_object::Value;
use skeg_registry::{Admission, Attempt};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Pod, PodMut};

use crate::{Result, writes};

pub(crate) struct AlwaysPullImages;

/// The images of a pod's containers and volumes.
fn images(pod: &Value) -> HashSet<&str> {
    let spec = Pod::of(pod).spec();
    let of_containers = all_containers(spec).map(|container| container.image().get());
    let volumes = spec.volumes().iter();
    let of_volumes = volumes.filter_map(|volume| volume.image().reference().opt());
    of_containers.chain(of_volumes).collect()
}

/// A pod that is older than the plugin stays editable, as long as it gets no new image.
fn has_new_image(attempt: &Attempt<'_>, pod: &Value) -> bool {
    attempt
        .old
        .is_none_or(|old| !images(pod).is_subset(&images(old)))
}

#[async_trait]
impl Admission for AlwaysPullImages {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        writes(attempt, "", "pods")
    }

    async fn mutate(&self, attempt: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        let Some(pod) = object.filter(|pod| has_new_image(attempt, pod)) else {
            return Ok(());
        };
        for list in ["initContainers", "containers", "ephemeralContainers"] {
            let containers = pod.entry("spec").get_mut(list).and_then(Value::as_list_mut);
            for container in containers.into_iter().flatten() {
                container.set("imagePullPolicy", "Always");
            }
        }
        for mut volume in PodMut::of(pod).spec().volumes().iter() {
            if let Some(mut image) = volume.image().existing() {
                image.pull_policy().set("Always");
            }
        }
        Ok(())
    }

    /// A webhook may have changed a policy since.
    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let Some(pod) = object.filter(|pod| has_new_image(attempt, pod)) else {
            return Ok(());
        };
        let spec = Pod::of(pod).spec();
        let of_containers = all_containers(spec).map(|container| container.image_pull_policy());
        let volumes = spec.volumes().iter();
        let images = volumes.filter_map(|volume| volume.image().present());
        let mut policies = of_containers.chain(images.map(|image| image.pull_policy()));
        match policies.find(|policy| policy.get() != "Always") {
            Some(policy) => Err(attempt.forbidden(policy.not_supported(&["Always"]))),
            None => Ok(()),
        }
    }
}
