//! The `binding` subresource, by which a scheduler assigns a pod to a node.

use async_trait::async_trait;
use skeg_kinds::conditions::Condition;
use skeg_object::{GroupName, Status, Value, names};
use skeg_registry::{Action, Attempt, DeleteOptions, Result};
use skeg_release::{Feature, Minor};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Binding, Pod, PodMut};

use super::{check_name, success};

/// The action behind `pods/binding` and the older `bindings` resource. It sets the pod's
/// `spec.nodeName` and its PodScheduled condition, and copies the Binding's annotations and labels.
pub struct Bindings;

#[async_trait]
impl Action for Bindings {
    async fn perform(&self, attempt: &Attempt<'_>, object: Value) -> Result<Value> {
        check_name(attempt, &object)?;
        let metadata = Binding::of(&object).metadata();
        let target = Binding::of(&object).target();
        // Upstream responds to a bad target kind or a missing name with 500, not the usual 422.
        if !matches!(target.kind().get(), "" | "Node") {
            return Err(Status::unclassified(
                target.kind().not_supported(&["Node", "<empty>"]),
            ));
        }
        let node = target
            .name()
            .opt()
            .ok_or_else(|| Status::unclassified(target.name().required("")))?;
        let release = attempt.call.release();
        if release.is_at_least(Minor::V1_37)
            && let Err(why) = names::dns_subdomain(node)
        {
            return Err(Status::unclassified(target.name().invalid(why)));
        }

        let pods =
            attempt
                .call
                .registry()
                .system("v1", "pods", attempt.call.namespace(), attempt.name)?;
        let preconditions = DeleteOptions {
            uid: metadata.uid().opt().map(str::to_owned),
            resource_version: metadata.resource_version().opt().map(str::to_owned),
            ..DeleteOptions::default()
        };
        let bind = |pod: &mut Value| {
            let stale = |error: Status| error.about(pods.resource().group_resource(), attempt.name);
            pods.check_preconditions(pod, &preconditions)
                .map_err(stale)?;
            if let Some(why) = why_not_bindable(Pod::of(pod)) {
                return Err(Status::conflict(
                    GroupName::new("", "pods/binding"),
                    attempt.name,
                    format_args!("pod {} {why}", attempt.name),
                ));
            }
            let mut edit = PodMut::of(pod);
            edit.spec().node_name().set(node);
            for (key, text) in metadata.annotations().strs() {
                edit.metadata().annotations().insert(key, text);
            }
            // The plugin PodTopologyLabels hands a pod its labels through the Binding.
            if release.is_enabled(Feature::PodTopologyLabelsAdmission) {
                for (key, text) in metadata.labels().strs() {
                    edit.metadata().labels().insert(key, text);
                }
            }
            if release.is_enabled(Feature::ClearingNominatedNodeNameAfterBinding) {
                edit.status().nominated_node_name().clear();
            }
            Condition {
                kind: "PodScheduled",
                holds: true,
                reason: "",
                message: "",
            }
            .set(pod, attempt.call.registry().now());
            Ok(())
        };
        pods.bypass_update(attempt.dry_run, bind)
            .await
            .map(|_| success())
    }
}

/// Returns the reason why a pod cannot be bound, if there is one.
fn why_not_bindable(pod: Pod<'_>) -> Option<String> {
    if pod.metadata().deletion_timestamp().is_set() {
        Some("is being deleted, cannot be assigned to a host".to_owned())
    } else if let Some(node) = pod.spec().node_name().opt() {
        Some(format!("is already assigned to node {node:?}"))
    } else {
        (!pod.spec().scheduling_gates().is_empty())
            .then(|| "has non-empty .spec.schedulingGates".to_owned())
    }
}
