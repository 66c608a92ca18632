//! What each kind contributes to the request pipeline: defaults, validation, update rules, table columns and
//! selectable fields. There is a module for each API group. Nothing here does I/O.

pub mod amounts;
pub mod apiextensions;
mod apps;
mod autoscaling;
mod check;
pub mod conditions;
pub mod core;
mod custom;
mod deletion;
mod jsonpath;
mod metadata;
pub mod net;
mod rbac;
mod rules;
mod selectors;
mod strategy;
mod table;
mod url;
mod webhook;
mod workload;

pub use custom::CustomStrategy;
pub use deletion::{Disposal, Propagation};
pub use metadata::{MAX_MANAGER_LENGTH, validate_manager};
pub use rules::Rules;
use skeg_object::{Value, split_api_version};
pub use strategy::{Dependents, Ownable, ScalePaths, Settings, Strategy, Traits, Write};
pub use table::{Column, Row};

/// For a kind with no rules of its own.
struct Plain;

impl Strategy for Plain {}

/// The strategy of a built-in kind.
pub fn strategy(api_version: &str, kind: &str) -> &'static dyn Strategy {
    match (split_api_version(api_version).0, kind) {
        ("", "ConfigMap") => &core::config::ConfigMaps,
        ("", "Event") => &core::event::CoreEvents,
        ("", "Namespace") => &core::namespace::Namespaces,
        ("", "PersistentVolumeClaim") => &core::claim::Claims,
        ("", "Pod") => &core::pod::Pods,
        ("", "PodTemplate") => &core::template::PodTemplates,
        ("", "ReplicationController") => &core::replication::ReplicationControllers,
        ("", "Secret") => &core::config::Secrets,
        ("", "ServiceAccount") => &core::config::ServiceAccounts,
        ("apiextensions.k8s.io", "CustomResourceDefinition") => &apiextensions::Definitions,
        ("apps", "ControllerRevision") => &apps::revision::Revisions,
        ("apps", "DaemonSet") => &apps::daemon_set::DaemonSets,
        ("apps", "Deployment") => &apps::deployment::Deployments,
        ("apps", "ReplicaSet") => &apps::replica_set::ReplicaSets,
        ("apps", "StatefulSet") => &apps::stateful_set::StatefulSets,
        ("autoscaling", "Scale") => &autoscaling::scale::Scales,
        ("events.k8s.io", "Event") => &core::event::Events,
        ("rbac.authorization.k8s.io", "ClusterRole") => &rbac::Roles { namespaced: false },
        ("rbac.authorization.k8s.io", "ClusterRoleBinding") => &rbac::Bindings { namespaced: false },
        ("rbac.authorization.k8s.io", "Role") => &rbac::Roles { namespaced: true },
        ("rbac.authorization.k8s.io", "RoleBinding") => &rbac::Bindings { namespaced: true },
        _ => &Plain,
    }
}

/// An object of a built-in kind in another of its versions. The result has yet to be brought into canonical form.
pub fn convert(object: Value, api_version: &str) -> Value {
    let mut converted = match object.kind() {
        _ if object.api_version() == api_version => object,
        "Event" => core::event::convert(object, api_version),
        _ => object,
    };
    converted.set("apiVersion", api_version);
    converted
}
