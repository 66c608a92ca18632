//! The admission plugins that run only if `--enable-admission-plugins` names them. `chain` says in
//! which order, and `configuration` reads their settings.

mod always;
mod always_pull_images;
mod anti_affinity;
mod event_rate_limit;
mod external_ips;
mod image_policy;
mod namespaces;
mod node_selector;
mod owner_references;
mod tolerations;

pub(crate) use self::always::{AlwaysAdmit, AlwaysDeny};
pub(crate) use self::always_pull_images::AlwaysPullImages;
pub(crate) use self::anti_affinity::LimitPodHardAntiAffinityTopology;
pub(crate) use self::event_rate_limit::{EventLimit, EventRateLimit};
pub(crate) use self::external_ips::DenyServiceExternalIPs;
pub(crate) use self::image_policy::{ImagePolicy, ImagePolicyWebhook};
pub(crate) use self::namespaces::{NamespaceAutoProvision, NamespaceExists};
pub(crate) use self::node_selector::{NodeSelectors, PodNodeSelector};
pub(crate) use self::owner_references::OwnerReferencesPermissionEnforcement;
pub(crate) use self::tolerations::{
    ExtendedResourceToleration, PodTolerationRestriction, TolerationSettings,
};
