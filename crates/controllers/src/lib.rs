//! The controllers of kube-controller-manager, each in a module that is named after upstream's.
//!
//! A controller is a `run` function. It takes a `Context`, says which kinds it watches, and hands
//! its `reconcile` function to a `skeg_runtime::Controller`. Each is an ordinary client, with the
//! service account that it has upstream. The table `CONTROLLERS` lists them all, and a
//! [`Selection`] starts those that `--controllers` asks for.

#![warn(missing_docs)]

mod admission_policy_status;
mod all_resources;
mod bootstrap_signer;
mod certificates;
mod cluster_role_aggregation;
mod cluster_trust_bundle;
mod context;
mod device_taint_eviction;
mod garbage_collector;
mod legacy_token_cleaner;
mod namespace;
mod nodes;
mod pod_certificate_cleaner;
mod pod_group_protection;
mod protection;
mod resource_claim;
mod resource_quota;
mod root_ca;
mod service_account_tokens;
mod service_accounts;
mod service_cidrs;
mod services;
mod storage;
mod storage_version_migrator;
#[cfg(test)]
mod timer_tests;
mod token_cleaner;
mod util;
mod workloads;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use skeg_release::Feature;
use skeg_runtime::Manager;
use tokio::task::JoinSet;

use self::context::Context;
pub use self::context::Settings;

/// One controller that can be started.
struct Descriptor {
    /// Its name in `--controllers`, and that of its health check.
    name: &'static str,
    /// Its older name in `--controllers`.
    alias: &'static str,
    /// The service account in `kube-system` whose rights it has.
    account: &'static str,
    /// The feature gate without which it does not run.
    gate: Option<Feature>,
    run: fn(Context) -> BoxFuture<'static, ()>,
}

macro_rules! gate {
    () => {
        None
    };
    ($gate:ident) => {
        Some(Feature::$gate)
    };
}

macro_rules! controllers {
    ($($name:literal $alias:literal $account:literal $(if $gate:ident)? => $run:path,)*) => {
        &[$(Descriptor {
            name: $name,
            alias: $alias,
            account: $account,
            gate: gate!($($gate)?),
            run: |context| Box::pin($run(context)),
        },)*]
    };
}

/// Each row has a controller's name, alias and service account, any feature gate that it needs, and
/// the function that runs it.
const CONTROLLERS: &[Descriptor] = controllers! {
    "bootstrap-signer-controller" "bootstrapsigner" "bootstrap-signer" => bootstrap_signer::run,
    "certificatesigningrequest-approving-controller" "csrapproving" "certificate-controller"
        => certificates::run_approver,
    "certificatesigningrequest-cleaner-controller" "csrcleaner" "certificate-controller"
        => certificates::run_cleaner,
    "certificatesigningrequest-signing-controller" "csrsigning" "certificate-controller"
        => certificates::run_signer,
    "clusterrole-aggregation-controller" "clusterrole-aggregation"
        "clusterrole-aggregation-controller"
        => cluster_role_aggregation::run,
    "endpoints-controller" "endpoint" "endpoint-controller" => services::endpoints::run,
    "endpointslice-controller" "endpointslice" "endpointslice-controller"
        => services::endpoint_slice::run,
    "endpointslice-mirroring-controller" "endpointslicemirroring"
        "endpointslicemirroring-controller"
        => services::endpoint_slice_mirroring::run,
    "cronjob-controller" "cronjob" "cronjob-controller" => workloads::cron_job::run,
    "daemonset-controller" "daemonset" "daemon-set-controller" => workloads::daemon_set::run,
    "deployment-controller" "deployment" "deployment-controller" => workloads::deployment::run,
    "device-taint-eviction-controller" "device-taint-eviction-controller"
        "device-taint-eviction-controller" if DRADeviceTaints
        => device_taint_eviction::run,
    "ephemeral-volume-controller" "ephemeral-volume" "ephemeral-volume-controller"
        => storage::ephemeral::run,
    "disruption-controller" "disruption" "disruption-controller" => workloads::disruption::run,
    "garbage-collector-controller" "garbagecollector" "generic-garbage-collector"
        => garbage_collector::run,
    "horizontal-pod-autoscaler-controller" "horizontalpodautoscaling" "horizontal-pod-autoscaler"
        => workloads::horizontal_pod_autoscaler::run,
    "job-controller" "job" "job-controller" => workloads::job::run,
    "kube-apiserver-serving-clustertrustbundle-publisher-controller"
        "kube-apiserver-serving-clustertrustbundle-publisher-controller"
        "kube-apiserver-serving-clustertrustbundle-publisher" if ClusterTrustBundle
        => cluster_trust_bundle::run,
    "legacy-serviceaccount-token-cleaner-controller" "legacy-service-account-token-cleaner"
        "legacy-service-account-token-cleaner"
        => legacy_token_cleaner::run,
    "namespace-controller" "namespace" "namespace-controller" => namespace::run,
    "node-ipam-controller" "nodeipam" "node-controller" => nodes::node_ipam::run,
    "node-lifecycle-controller" "nodelifecycle" "node-controller" => nodes::node_lifecycle::run,
    "persistentvolume-attach-detach-controller" "attachdetach" "attachdetach-controller"
        => storage::attach_detach::run,
    "persistentvolume-binder-controller" "persistentvolume-binder" "persistent-volume-binder"
        => storage::persistent_volume::run,
    "persistentvolume-expander-controller" "persistentvolume-expander" "expand-controller"
        => storage::expand::run,
    "persistentvolume-protection-controller" "pv-protection" "pv-protection-controller"
        => storage::protection::run_for_volumes,
    "persistentvolumeclaim-protection-controller" "pvc-protection" "pvc-protection-controller"
        => storage::protection::run_for_claims,
    "pod-garbage-collector-controller" "podgc" "pod-garbage-collector" => nodes::pod_gc::run,
    "podcertificaterequest-cleaner-controller" "podcertificaterequest-cleaner-controller"
        "podcertificaterequestcleaner" if PodCertificateRequest
        => pod_certificate_cleaner::run,
    "podgroup-protection-controller" "podgroup-protection-controller"
        "podgroup-protection-controller" if GenericWorkload
        => pod_group_protection::run,
    "replicaset-controller" "replicaset" "replicaset-controller" => workloads::replica_set::run,
    "replicationcontroller-controller" "replicationcontroller" "replication-controller"
        => workloads::replica_set::run_for_replication_controllers,
    "resourceclaim-controller" "resource-claim-controller" "resource-claim-controller"
        => resource_claim::run,
    "resourcequota-controller" "resourcequota" "resourcequota-controller" => resource_quota::run,
    "root-ca-certificate-publisher-controller" "root-ca-cert-publisher" "root-ca-cert-publisher"
        => root_ca::run,
    "serviceaccount-controller" "serviceaccount" "service-account-controller"
        => service_accounts::run,
    "serviceaccount-token-controller" "serviceaccount-token" "" => service_account_tokens::run,
    "service-cidr-controller" "service-cidr-controller" "service-cidrs-controller"
        => service_cidrs::run,
    "statefulset-controller" "statefulset" "statefulset-controller" => workloads::stateful_set::run,
    "storage-version-migrator-controller" "storage-version-migrator-controller"
        "storage-version-migrator-controller" if StorageVersionMigrator
        => storage_version_migrator::run,
    "taint-eviction-controller" "taint-eviction-controller" "node-controller"
        => nodes::taint_eviction::run,
    "token-cleaner-controller" "tokencleaner" "token-cleaner" => token_cleaner::run,
    "ttl-after-finished-controller" "ttl-after-finished" "ttl-after-finished-controller"
        => workloads::job::ttl_after_finished::run,
    "ttl-controller" "ttl" "ttl-controller" => nodes::ttl::run,
    "validatingadmissionpolicy-status-controller" "validatingadmissionpolicy-status-controller"
        "validatingadmissionpolicy-status-controller"
        => admission_policy_status::run,
    "volumeattributesclass-protection-controller" "volumeattributesclass-protection-controller"
        "volumeattributesclass-protection-controller"
        => storage::protection::run_for_attributes_classes,
};

/// The names of upstream's controllers that Skeg does not have. A flag may still turn them off.
const ABSENT: [&str; 10] = [
    "cloud-node-lifecycle",
    "cloud-node-lifecycle-controller",
    "node-route-controller",
    "resourcepoolstatusrequest-controller",
    "route",
    "selinux-warning-controller",
    "service",
    "service-lb-controller",
    "storage-version-gc",
    "storageversion-garbage-collector-controller",
];

/// Which controllers run, as `--controllers` says.
#[derive(Clone, Debug, Default)]
pub struct Selection(Vec<usize>);

/// The error for a name in `--controllers` that Skeg cannot honour.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no controller {0:?} in Skeg")]
pub struct UnknownController(String);

impl Descriptor {
    fn is_any_of(&self, names: &[&str]) -> bool {
        names.contains(&self.name) || names.contains(&self.alias)
    }
}

impl Selection {
    /// `*` selects all controllers, `NAME` selects one, and `-NAME` leaves one out. The first word
    /// about a controller counts. A name may go without its ending `-controller`.
    pub fn new(words: &[impl AsRef<str>]) -> Result<Self, UnknownController> {
        let mut choices = vec![None; CONTROLLERS.len()];
        for word in words.iter().map(AsRef::as_ref) {
            if word == "*" || word.is_empty() {
                continue;
            }
            let name = word.strip_prefix('-').unwrap_or(word);
            let is_enabled = name == word;
            let is_meant =
                |full: &str| full == name || full.strip_suffix("-controller") == Some(name);
            let index = CONTROLLERS
                .iter()
                .position(|controller| is_meant(controller.name) || is_meant(controller.alias));
            if let Some(index) = index {
                choices[index].get_or_insert(is_enabled);
            } else if is_enabled || !ABSENT.into_iter().any(is_meant) {
                return Err(UnknownController(name.to_owned()));
            }
        }
        let by_default = words.iter().any(|word| word.as_ref() == "*");
        let enabled = (0..choices.len()).filter(|&index| choices[index].unwrap_or(by_default));
        Ok(Self(enabled.collect()))
    }

    /// Leaves out the controllers that have these names or aliases.
    pub fn without(mut self, names: &[&str]) -> Self {
        self.0.retain(|&index| !CONTROLLERS[index].is_any_of(names));
        self
    }

    /// The names of the selected controllers, which are also those of their tasks.
    pub fn names(&self) -> Vec<&'static str> {
        self.controllers()
            .map(|controller| controller.name)
            .collect()
    }

    fn controllers(&self) -> impl Iterator<Item = &'static Descriptor> {
        self.0.iter().map(|&index| &CONTROLLERS[index])
    }

    /// Whether the garbage collector runs.
    pub fn collects_garbage(&self) -> bool {
        self.controllers()
            .any(|controller| controller.alias == "garbagecollector")
    }

    /// Whether no controller runs.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Spawns a task for each controller into `tasks`. They run until they are dropped.
    pub fn start(&self, manager: &Manager, settings: &Arc<Settings>, tasks: &mut JoinSet<()>) {
        for &Descriptor {
            name,
            account,
            gate,
            run,
            ..
        } in self.controllers()
        {
            if gate.is_some_and(|gate| !manager.connection().release().is_enabled(gate)) {
                continue;
            }
            let connection = manager.connection().clone();
            let settings = settings.clone();
            manager.spawn(tasks, name, move || {
                run(Context::new(name, account, &connection, settings.clone()))
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_controller_is_selected_by_any_of_its_names() {
        for (index, Descriptor { name, alias, .. }) in CONTROLLERS.iter().enumerate() {
            for word in [name, alias, &name.trim_end_matches("-controller")] {
                assert_eq!(Selection::new(&[word]).unwrap().0, [index], "{word}");
            }
        }
        assert!(Selection::new(&["-node-route"]).unwrap().is_empty());
        assert_eq!(
            Selection::new(&["node-route"]).unwrap_err(),
            UnknownController("node-route".into())
        );
    }
}
