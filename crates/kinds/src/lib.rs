//! What each kind contributes to the request pipeline: defaults, validation, update rules, table
//! columns and selectable fields. There is a module for each API group. Nothing here does I/O.

mod admissionregistration;
pub mod amounts;
pub mod apiextensions;
mod apiregistration;
mod apps;
mod autoscaling;
pub mod batch;
mod certificates;
mod check;
pub mod conditions;
mod coordination;
pub mod core;
mod custom;
mod deletion;
mod discovery;
pub mod flowcontrol;
mod gates;
pub mod jsonpath;
mod metadata;
pub mod net;
mod networking;
mod node;
pub mod placement;
mod policy;
mod rbac;
mod resource;
mod reviews;
mod rules;
pub mod scheduling;
mod selectors;
pub mod simulation;
pub mod storage;
mod strategy;
mod table;
pub mod taints;
pub mod usage;
mod webhook;
mod workload;

pub use custom::CustomStrategy;
pub use deletion::{Disposal, Propagation};
pub use metadata::{MAX_MANAGER_LENGTH, validate_labelling, validate_manager};
pub use rules::Rules;
use skeg_object::{Value, split_api_version, url};
pub use strategy::{Dependents, Ownable, ScalePaths, Settings, Strategy, Traits, Write};
pub use table::{Column, Row};

/// For a kind with no rules of its own.
struct Plain;

impl Strategy for Plain {}

/// The strategy of a built-in kind.
pub fn strategy(api_version: &str, kind: &str) -> &'static dyn Strategy {
    match (split_api_version(api_version).0, kind) {
        ("", "ComponentStatus") => &core::component::Components,
        ("", "ConfigMap") => &core::config::ConfigMaps,
        ("", "Endpoints") => &core::endpoints::EndpointLists,
        ("", "Event") => &core::event::CoreEvents,
        ("", "LimitRange") => &core::limit_range::LimitRanges,
        ("", "Namespace") => &core::namespace::Namespaces,
        ("", "Node") => &core::node::Nodes,
        ("", "PersistentVolume") => &core::volume::Volumes,
        ("", "PersistentVolumeClaim") => &core::claim::Claims,
        ("", "Pod") => &core::pod::Pods,
        ("", "PodTemplate") => &core::template::PodTemplates,
        ("", "ReplicationController") => &core::replication::ReplicationControllers,
        ("", "ResourceQuota") => &core::quota::Quotas,
        ("", "Secret") => &core::config::Secrets,
        ("", "Service") => &core::service::Services,
        ("", "ServiceAccount") => &core::config::ServiceAccounts,
        ("admissionregistration.k8s.io", "MutatingWebhookConfiguration") => {
            &admissionregistration::webhooks::Configurations { mutating: true }
        }
        ("admissionregistration.k8s.io", "ValidatingAdmissionPolicy") => {
            &admissionregistration::policy::Policies
        }
        ("admissionregistration.k8s.io", "ValidatingAdmissionPolicyBinding") => {
            &admissionregistration::binding::Bindings
        }
        ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration") => {
            &admissionregistration::webhooks::Configurations { mutating: false }
        }
        ("apiextensions.k8s.io", "CustomResourceDefinition") => &apiextensions::Definitions,
        ("apiregistration.k8s.io", "APIService") => &apiregistration::ApiServices,
        ("apps", "ControllerRevision") => &apps::revision::Revisions,
        ("apps", "DaemonSet") => &apps::daemon_set::DaemonSets,
        ("apps", "Deployment") => &apps::deployment::Deployments,
        ("apps", "ReplicaSet") => &apps::replica_set::ReplicaSets,
        ("apps", "StatefulSet") => &apps::stateful_set::StatefulSets,
        ("authentication.k8s.io", "TokenRequest") => &reviews::TokenRequests,
        ("authorization.k8s.io", "LocalSubjectAccessReview") => {
            &reviews::AccessReviews::InNamespace
        }
        ("authorization.k8s.io", "SelfSubjectAccessReview") => &reviews::AccessReviews::Oneself,
        ("authorization.k8s.io", "SubjectAccessReview") => &reviews::AccessReviews::Anyone,
        ("autoscaling", "HorizontalPodAutoscaler") if api_version == "autoscaling/v1" => {
            &autoscaling::legacy::LegacyAutoscalers
        }
        ("autoscaling", "HorizontalPodAutoscaler") => &autoscaling::autoscaler::Autoscalers,
        ("autoscaling", "Scale") => &autoscaling::scale::Scales,
        ("batch", "CronJob") => &batch::cron_job::CronJobs,
        ("batch", "Job") => &batch::job::Jobs,
        ("certificates.k8s.io", "CertificateSigningRequest") => &certificates::SigningRequests,
        ("coordination.k8s.io", "Lease") => &coordination::Leases,
        ("discovery.k8s.io", "EndpointSlice") => &discovery::Slices,
        ("events.k8s.io", "Event") => &core::event::Events,
        ("flowcontrol.apiserver.k8s.io", "FlowSchema") => &flowcontrol::Schemas,
        ("flowcontrol.apiserver.k8s.io", "PriorityLevelConfiguration") => &flowcontrol::Levels,
        ("networking.k8s.io", "IPAddress") => &networking::Addresses,
        ("networking.k8s.io", "Ingress") => &networking::Ingresses,
        ("networking.k8s.io", "IngressClass") => &networking::IngressClasses,
        ("networking.k8s.io", "NetworkPolicy") => &networking::Policies,
        ("networking.k8s.io", "ServiceCIDR") => &networking::ServiceRanges,
        ("node.k8s.io", "RuntimeClass") => &node::RuntimeClasses,
        ("policy", "Eviction") => &policy::Evictions,
        ("policy", "PodDisruptionBudget") => &policy::Budgets,
        ("rbac.authorization.k8s.io", "ClusterRole") => &rbac::Roles { namespaced: false },
        ("rbac.authorization.k8s.io", "ClusterRoleBinding") => {
            &rbac::Bindings { namespaced: false }
        }
        ("rbac.authorization.k8s.io", "Role") => &rbac::Roles { namespaced: true },
        ("rbac.authorization.k8s.io", "RoleBinding") => &rbac::Bindings { namespaced: true },
        ("resource.k8s.io", "DeviceClass") => &resource::Classes,
        ("resource.k8s.io", "ResourceClaim") => &resource::Claims,
        ("resource.k8s.io", "ResourceClaimTemplate") => &resource::Templates,
        ("resource.k8s.io", "ResourceSlice") => &resource::Slices,
        ("scheduling.k8s.io", "PriorityClass") => &scheduling::PriorityClasses,
        ("storage.k8s.io", "CSIDriver") => &storage::Drivers,
        ("storage.k8s.io", "CSINode") => &storage::Nodes,
        ("storage.k8s.io", "CSIStorageCapacity") => &storage::Capacities,
        ("storage.k8s.io", "StorageClass") => &storage::Classes,
        ("storage.k8s.io", "VolumeAttachment") => &storage::Attachments,
        ("storage.k8s.io", "VolumeAttributesClass") => &storage::AttributeClasses,
        _ => &Plain,
    }
}

/// An object of a built-in kind in another of its versions. The result has yet to be brought into
/// canonical form.
pub fn convert(object: Value, api_version: &str) -> Value {
    let mut converted = match object.kind() {
        _ if object.api_version() == api_version => object,
        "Event" => core::event::convert(object, api_version),
        "HorizontalPodAutoscaler" => autoscaling::legacy::convert(object, api_version),
        _ => object,
    };
    converted.set("apiVersion", api_version);
    converted
}
