//! The `NodeDeclaredFeatures` plugin. A kubelet that is too old for a field of a pod would ignore
//! it, so such a pod goes only to a node that has declared the feature in its status.

use skeg_kinds::core::pod::all_containers;
use skeg_release::{Feature, Release};
use skeg_schema::api::core::v1::PodSpec;

use crate::Host;
use crate::reasons::{Reason, Verdict};

/// The features that a pod needs of its node.
pub(crate) struct NodeDeclaredFeatures(Vec<Feature>);

impl NodeDeclaredFeatures {
    pub(crate) fn new(spec: PodSpec<'_>, release: Release) -> Self {
        let mut needed = Vec::new();
        if !release.is_enabled(Feature::NodeDeclaredFeatures) {
            return Self(needed);
        }
        let mut rules = all_containers(spec).flat_map(|container| container.restart_policy_rules());
        if rules.any(|rule| rule.action() == "RestartAllContainers") {
            needed.push(Feature::RestartAllContainersOnContainerExits);
        }
        if spec.host_network().get() && spec.host_users().opt() == Some(false) {
            needed.push(Feature::UserNamespacesHostNetworkSupport);
        }
        let mut mounts = all_containers(spec).flat_map(|container| container.volume_mounts());
        if mounts.any(|mount| !mount.bind_mount_options().is_empty()) {
            needed.push(Feature::VolumeBindMountOptions);
        }
        Self(needed)
    }

    pub(crate) fn filter(&self, host: &Host) -> Verdict {
        let declared = &host.node.declared_features;
        let is_declared = |feature: &Feature| declared.iter().any(|name| name == feature.name());
        Reason::UndeclaredFeature.unless(self.0.iter().all(is_declared))
    }
}
