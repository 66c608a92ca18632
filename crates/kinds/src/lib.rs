//! What each kind contributes to the request pipeline: defaults, validation, update rules, table
//! columns and selectable fields. Nothing here does I/O.
//!
//! Start at [`Strategy`], which each kind implements, and [`Rules`], through which the registry
//! calls it. [`strategy()`] maps a built-in kind to its implementation, and there is a module for
//! each API group. Upstream spreads the same rules over `pkg/registry/*/strategy.go`,
//! `pkg/apis/*/validation`, `defaults.go` and `pkg/printers`.
//!
//! The public modules hold pure helpers that admission, the scheduler and the controllers share.

#![warn(missing_docs)]

pub mod admissionregistration;
pub mod amounts;
pub mod apiextensions;
mod apiregistration;
mod apiserverinternal;
mod apps;
mod autoscaling;
pub mod batch;
mod certificates;
mod check;
pub mod conditions;
mod coordination;
pub mod core;
mod custom;
mod declarative;
mod deletion;
pub mod devices;
mod discovery;
pub mod flowcontrol;
mod gates;
pub mod jsonpath;
mod lifecycle;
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
pub mod semver;
pub mod simulation;
pub mod storage;
mod storagemigration;
mod strategy;
mod table;
pub mod taints;
pub mod usage;
mod webhook;
mod wording;
mod workload;

pub use custom::CustomStrategy;
pub use deletion::{DeletionAction, Propagation};
pub use metadata::{MAX_MANAGER_LENGTH, validate_labels_and_annotations, validate_manager};
pub use rules::Rules;
use skeg_object::{Value, split_api_version};
pub use strategy::{Decorator, Dependents, Ownable, ScalePaths, Settings, Strategy, Traits, Write};
pub use table::{Column, Releases, Row};

/// The strategy of a kind that has no rules of its own.
struct Plain;

impl Strategy for Plain {}

/// Returns the strategy of a built-in kind.
pub fn strategy(api_version: &str, kind: &str) -> &'static dyn Strategy {
    match (split_api_version(api_version).0, kind) {
        ("", "ComponentStatus") => &core::component::ComponentStatuses,
        ("", "ConfigMap") => &core::config::ConfigMaps,
        ("", "Endpoints") => &core::endpoints::EndpointLists,
        ("", "Event") => &core::event::CoreEvents,
        ("", "LimitRange") => &core::limit_range::LimitRanges,
        ("", "Namespace") => &core::namespace::Namespaces,
        ("", "Node") => &core::node::Nodes,
        ("", "PersistentVolume") => &core::volume::PersistentVolumes,
        ("", "PersistentVolumeClaim") => &core::claim::PersistentVolumeClaims,
        ("", "Pod") => &core::pod::Pods,
        ("", "PodTemplate") => &core::template::PodTemplates,
        ("", "ReplicationController") => &core::replication::ReplicationControllers,
        ("", "ResourceQuota") => &core::quota::ResourceQuotas,
        ("", "Secret") => &core::config::Secrets,
        ("", "Service") => &core::service::Services,
        ("", "ServiceAccount") => &core::config::ServiceAccounts,
        ("admissionregistration.k8s.io", "MutatingAdmissionPolicy") => {
            &admissionregistration::mutating_policy::MutatingAdmissionPolicies
        }
        ("admissionregistration.k8s.io", "MutatingAdmissionPolicyBinding") => {
            &admissionregistration::binding::PolicyBindings { mutating: true }
        }
        ("admissionregistration.k8s.io", "MutatingWebhookConfiguration") => {
            &admissionregistration::webhooks::WebhookConfigurations { mutating: true }
        }
        ("admissionregistration.k8s.io", "ValidatingAdmissionPolicy") => {
            &admissionregistration::policy::ValidatingAdmissionPolicies
        }
        ("admissionregistration.k8s.io", "ValidatingAdmissionPolicyBinding") => {
            &admissionregistration::binding::PolicyBindings { mutating: false }
        }
        ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration") => {
            &admissionregistration::webhooks::WebhookConfigurations { mutating: false }
        }
        ("apiextensions.k8s.io", "CustomResourceDefinition") => {
            &apiextensions::CustomResourceDefinitions
        }
        ("apiregistration.k8s.io", "APIService") => &apiregistration::ApiServices,
        ("apps", "ControllerRevision") => &apps::revision::ControllerRevisions,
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
            &autoscaling::legacy::HorizontalPodAutoscalersV1
        }
        ("autoscaling", "HorizontalPodAutoscaler") => {
            &autoscaling::autoscaler::HorizontalPodAutoscalers
        }
        ("autoscaling", "Scale") => &autoscaling::scale::Scales,
        ("batch", "CronJob") => &batch::cron_job::CronJobs,
        ("batch", "Job") => &batch::job::Jobs,
        ("certificates.k8s.io", kind) => certificates::strategy(kind),
        ("coordination.k8s.io", "Lease") => &coordination::Leases,
        ("coordination.k8s.io", "LeaseCandidate") => &coordination::LeaseCandidates,
        ("discovery.k8s.io", "EndpointSlice") => &discovery::EndpointSlices,
        ("events.k8s.io", "Event") => &core::event::Events,
        ("flowcontrol.apiserver.k8s.io", "FlowSchema") => &flowcontrol::FlowSchemas,
        ("flowcontrol.apiserver.k8s.io", "PriorityLevelConfiguration") => {
            &flowcontrol::PriorityLevels
        }
        ("internal.apiserver.k8s.io", "StorageVersion") => &apiserverinternal::StorageVersions,
        ("lifecycle.k8s.io", "Eviction") => &lifecycle::Evictions,
        ("lifecycle.k8s.io", "EvictionRequest") => &lifecycle::EvictionRequests,
        ("networking.k8s.io", "IPAddress") => &networking::IpAddresses,
        ("networking.k8s.io", "Ingress") => &networking::Ingresses,
        ("networking.k8s.io", "IngressClass") => &networking::IngressClasses,
        ("networking.k8s.io", "NetworkPolicy") => &networking::NetworkPolicies,
        ("networking.k8s.io", "ServiceCIDR") => &networking::ServiceCidrs,
        ("node.k8s.io", "RuntimeClass") => &node::RuntimeClasses,
        ("policy", "Eviction") => &policy::Evictions,
        ("policy", "PodDisruptionBudget") => &policy::PodDisruptionBudgets,
        ("rbac.authorization.k8s.io", "ClusterRole") => &rbac::Roles { namespaced: false },
        ("rbac.authorization.k8s.io", "ClusterRoleBinding") => {
            &rbac::RoleBindings { namespaced: false }
        }
        ("rbac.authorization.k8s.io", "Role") => &rbac::Roles { namespaced: true },
        ("rbac.authorization.k8s.io", "RoleBinding") => &rbac::RoleBindings { namespaced: true },
        ("resource.k8s.io", kind) => resource::strategy(api_version, kind),
        ("scheduling.k8s.io", kind) => scheduling::strategy(kind),
        ("storage.k8s.io", kind) => storage::strategy(kind),
        ("storagemigration.k8s.io", "StorageVersionMigration") => {
            &storagemigration::StorageVersionMigrations
        }
        _ => &Plain,
    }
}

/// Converts an object of a built-in kind to another of its API versions. The caller must still
/// bring the result into canonical form, with [`Rules::complete`].
pub fn convert(object: Value, api_version: &str) -> Value {
    let mut converted = match object.kind() {
        _ if object.api_version() == api_version => object,
        "Event" => core::event::convert(object, api_version),
        "HorizontalPodAutoscaler" => autoscaling::legacy::convert(object, api_version),
        "ResourceClaim" | "ResourceClaimTemplate" | "ResourceSlice" => {
            resource::v1beta1::convert(object, api_version)
        }
        _ => object,
    };
    converted.set("apiVersion", api_version);
    converted
}
