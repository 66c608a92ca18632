//! The admission plugins that are compiled into kube-apiserver and on by default. `chain` says in
//! which order they run.

mod certificates;
mod default_class;
mod limit_ranger;
mod namespace_lifecycle;
mod node_restriction;
mod pod_group;
mod pod_resize;
mod pod_security;
mod priority;
mod quota;
mod runtime_class;
mod service_account;
mod storage;
mod taints;
mod topology_labels;

pub(crate) use self::certificates::{
    CertificateSubjectRestriction, ClusterTrustBundleAttest, SignerPermission, may_act_for_signer,
};
pub(crate) use self::default_class::DefaultClass;
pub(crate) use self::limit_ranger::LimitRanger;
pub(crate) use self::namespace_lifecycle::NamespaceLifecycle;
pub(crate) use self::node_restriction::NodeRestriction;
pub(crate) use self::pod_group::PodGroupProtection;
pub(crate) use self::pod_resize::{NodeDeclaredFeatureValidator, PodResizeValidator};
pub(crate) use self::pod_security::{PodSecurity, PodSecuritySettings};
pub(crate) use self::priority::Priority;
pub(crate) use self::quota::{LimitedResource, Quotas};
pub(crate) use self::runtime_class::{RuntimeClasses, includes, without_redundant};
pub(crate) use self::service_account::ServiceAccounts;
pub(crate) use self::storage::{PersistentVolumeClaimResize, StorageObjectInUseProtection};
pub use self::taints::TolerationSeconds;
pub(crate) use self::taints::{DefaultTolerationSeconds, TaintNodesByCondition};
pub(crate) use self::topology_labels::PodTopologyLabels;
