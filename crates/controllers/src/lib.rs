//! The controllers, a module for each. They are ordinary clients, and each has an identity of its
//! own.

mod aggregation;
mod bootstrap_tokens;
mod certificates;
mod context;
mod device_claims;
mod everything;
mod garbage;
mod legacy_tokens;
mod namespace;
mod nodes;
mod pacing;
mod quota;
mod root_ca;
mod service_accounts;
mod service_cidrs;
mod services;
mod storage;
#[cfg(test)]
mod timer_tests;
mod tokens;
mod workloads;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use skeg_runtime::Manager;
use tokio::task::JoinSet;

use self::context::Context;
pub use self::context::Settings;

type Start = fn(Context) -> BoxFuture<'static, ()>;

macro_rules! controllers {
    ($($name:literal $alias:literal $account:literal => $run:path,)*) => {
        &[$(([$name, $alias], $account, |context| Box::pin($run(context))),)*]
    };
}

/// Each with its two names in `--controllers`, and the service account in `kube-system` whose
/// rights it has.
const CONTROLLERS: &[([&str; 2], &str, Start)] = controllers! {
    "certificatesigningrequest-approving-controller" "csrapproving" "certificate-controller" => certificates::approve,
    "certificatesigningrequest-cleaner-controller" "csrcleaner" "certificate-controller" => certificates::clean,
    "certificatesigningrequest-signing-controller" "csrsigning" "certificate-controller" => certificates::sign,
    "clusterrole-aggregation-controller" "clusterrole-aggregation" "clusterrole-aggregation-controller" => aggregation::run,
    "endpoints-controller" "endpoint" "endpoint-controller" => services::endpoints::run,
    "endpointslice-controller" "endpointslice" "endpointslice-controller" => services::slices::run,
    "endpointslice-mirroring-controller" "endpointslicemirroring" "endpointslicemirroring-controller"
        => services::mirroring::run,
    "cronjob-controller" "cronjob" "cronjob-controller" => workloads::cron_job::run,
    "daemonset-controller" "daemonset" "daemon-set-controller" => workloads::daemon_set::run,
    "deployment-controller" "deployment" "deployment-controller" => workloads::deployment::run,
    "ephemeral-volume-controller" "ephemeral-volume" "ephemeral-volume-controller" => storage::ephemeral::run,
    "disruption-controller" "disruption" "disruption-controller" => workloads::disruption::run,
    "garbage-collector-controller" "garbagecollector" "generic-garbage-collector" => garbage::run,
    "horizontal-pod-autoscaler-controller" "horizontalpodautoscaling" "horizontal-pod-autoscaler" => workloads::autoscaler::run,
    "job-controller" "job" "job-controller" => workloads::job::run,
    "legacy-serviceaccount-token-cleaner-controller" "legacy-service-account-token-cleaner"
        "legacy-service-account-token-cleaner" => legacy_tokens::clean,
    "namespace-controller" "namespace" "namespace-controller" => namespace::run,
    "node-ipam-controller" "nodeipam" "node-controller" => nodes::ranges::run,
    "node-lifecycle-controller" "nodelifecycle" "node-controller" => nodes::lifecycle::run,
    "persistentvolume-attach-detach-controller" "attachdetach" "attachdetach-controller" => storage::attachments::run,
    "persistentvolume-binder-controller" "persistentvolume-binder" "persistent-volume-binder" => storage::binder::run,
    "persistentvolume-expander-controller" "persistentvolume-expander" "expand-controller" => storage::expansion::run,
    "persistentvolume-protection-controller" "pv-protection" "pv-protection-controller" => storage::protection::volumes,
    "persistentvolumeclaim-protection-controller" "pvc-protection" "pvc-protection-controller"
        => storage::protection::claims,
    "pod-garbage-collector-controller" "podgc" "pod-garbage-collector" => nodes::pod_garbage::run,
    "replicaset-controller" "replicaset" "replicaset-controller" => workloads::replicas::run_sets,
    "replicationcontroller-controller" "replicationcontroller" "replication-controller" => workloads::replicas::run_legacy,
    "resourceclaim-controller" "resource-claim-controller" "resource-claim-controller" => device_claims::run,
    "resourcequota-controller" "resourcequota" "resourcequota-controller" => quota::run,
    "root-ca-certificate-publisher-controller" "root-ca-cert-publisher" "root-ca-cert-publisher" => root_ca::run,
    "serviceaccount-controller" "serviceaccount" "service-account-controller" => service_accounts::run,
    "serviceaccount-token-controller" "serviceaccount-token" "" => tokens::run,
    "service-cidr-controller" "service-cidr-controller" "service-cidrs-controller" => service_cidrs::run,
    "statefulset-controller" "statefulset" "statefulset-controller" => workloads::stateful_set::run,
    "taint-eviction-controller" "taint-eviction-controller" "node-controller" => nodes::eviction::run,
    "token-cleaner-controller" "tokencleaner" "token-cleaner" => bootstrap_tokens::clean,
    "ttl-after-finished-controller" "ttl-after-finished" "ttl-after-finished-controller" => workloads::job::expiry::run,
    "volumeattributesclass-protection-controller" "volumeattributesclass-protection-controller"
        "volumeattributesclass-protection-controller" => storage::protection::attribute_classes,
};

/// Upstream has these too. They can be left out, as they are not built.
const ABSENT: [&str; 18] = [
    "bootstrap-signer-controller",
    "bootstrapsigner",
    "cloud-node-lifecycle",
    "cloud-node-lifecycle-controller",
    "device-taint-eviction-controller",
    "kube-apiserver-serving-clustertrustbundle-publisher-controller",
    "node-route-controller",
    "podcertificaterequest-cleaner-controller",
    "route",
    "selinux-warning-controller",
    "service",
    "service-lb-controller",
    "storage-version-gc",
    "storage-version-migrator-controller",
    "storageversion-garbage-collector-controller",
    "ttl",
    "ttl-controller",
    "validatingadmissionpolicy-status-controller",
];

/// Which controllers run.
#[derive(Clone, Debug, Default)]
pub struct Selection(Vec<usize>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no controller {0:?} in Skeg")]
pub struct UnknownController(String);

impl Selection {
    /// `*` selects all, `NAME` one, and `-NAME` leaves one out. The first word about a controller
    /// counts. A name may go without its ending `-controller`.
    pub fn new(words: &[impl AsRef<str>]) -> Result<Self, UnknownController> {
        let mut choices = vec![None; CONTROLLERS.len()];
        for word in words
            .iter()
            .map(AsRef::as_ref)
            .filter(|word| !["*", ""].contains(word))
        {
            let name = word.strip_prefix('-').unwrap_or(word);
            let is_it =
                |known: &&str| *known == name || known.strip_suffix("-controller") == Some(name);
            match CONTROLLERS
                .iter()
                .position(|(names, ..)| names.iter().any(is_it))
            {
                Some(index) => _ = choices[index].get_or_insert(name == word),
                None if name != word && ABSENT.iter().any(is_it) => {}
                None => return Err(UnknownController(name.to_owned())),
            }
        }
        let all = words.iter().any(|word| word.as_ref() == "*");
        Ok(Self(
            (0..choices.len())
                .filter(|&index| choices[index].unwrap_or(all))
                .collect(),
        ))
    }

    /// Leaves out the controllers that have these names.
    pub fn without(mut self, names: &[&str]) -> Self {
        self.0
            .retain(|&index| !CONTROLLERS[index].0.iter().any(|name| names.contains(name)));
        self
    }

    pub fn collects_garbage(&self) -> bool {
        self.0
            .iter()
            .any(|&index| CONTROLLERS[index].0.contains(&"garbagecollector"))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each controller is a task, and runs until that is dropped.
    pub fn start(&self, manager: &Manager, settings: &Arc<Settings>, tasks: &mut JoinSet<()>) {
        for &([name, _], account, run) in self.0.iter().map(|&index| &CONTROLLERS[index]) {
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
        for (index, ([name, alias], ..)) in CONTROLLERS.iter().enumerate() {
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
